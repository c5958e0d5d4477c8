//! Where clients come in, and are dealt out to the shards.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use socket2::{Domain, Type};

use super::Error;
use super::mailbox::{Letter, Mailbox};
use super::sockets::Socket;
use crate::mail::Peer;

const BACKLOG: i32 = 4096;

pub struct Gateway {
    mailboxes: Arc<[Mailbox]>,
    next: AtomicUsize,
    taken: Arc<AtomicUsize>,
    seats: usize,
    refused: AtomicUsize,
}

/// One socket's share of the process's file descriptors.
pub struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = || {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    bind().map_err(|source| Error::Listen { address, source })
}

impl Gateway {
    pub fn new(mailboxes: Arc<[Mailbox]>, seats: usize) -> Self {
        Self { mailboxes, next: 0.into(), taken: Arc::default(), seats, refused: 0.into() }
    }

    /// `None` if another socket would leave the store short of descriptors.
    pub fn seat(&self) -> Option<Seat> {
        let seat = Seat(self.taken.clone());
        if self.taken.fetch_add(1, Relaxed) < self.seats {
            return Some(seat);
        }
        let refused = self.refused.fetch_add(1, Relaxed) + 1;
        if refused.is_power_of_two() {
            tracing::warn!(limit = self.seats, refused, "refusing clients: raise the limit on open files");
        }
        None
    }

    pub fn admit(&self, stream: TcpStream, remote: SocketAddr) -> io::Result<()> {
        let Some(seat) = self.seat() else { return Ok(()) };
        stream.set_nonblocking(true)?;
        let peer = Peer { remote, local: stream.local_addr()?, tls: None, certified: None };
        self.deal(Socket { stream, peer, _seat: seat });
        Ok(())
    }

    fn deal(&self, socket: Socket) {
        self.mailboxes[self.next.fetch_add(1, Relaxed) % self.mailboxes.len()].send(Letter::Client(socket));
    }
}
