//! Where clients come in, and are dealt out to the shards.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, Type};
use tokio::sync::Semaphore;

use super::Error;
use super::mailbox::{Letter, Mailbox};
use super::sockets::Socket;
use crate::mail::Peer;

const BACKLOG: i32 = 4096;
/// How long a listener rests after an error such as the lack of a descriptor.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Gateway {
    mailboxes: Arc<[Mailbox]>,
    shards: usize,
    /// The clients that have come before it was opened.
    waiting: Mutex<Option<Vec<Socket>>>,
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

/// On a tokio runtime, gives each client a task, and at most `limit` at a time.
pub async fn accept_each<F: Future + Send + 'static>(
    listener: TcpListener,
    gateway: &Gateway,
    limit: usize,
    serve: impl Fn(tokio::net::TcpStream, SocketAddr, Seat) -> F,
) {
    let listener = tokio::net::TcpListener::from_std(listener).expect("a listener can be watched");
    let permits = Arc::new(Semaphore::new(limit));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, remote)) => {
                let Some(task) = gateway.seat().map(|seat| serve(stream, remote, seat)) else { continue };
                tokio::spawn(async move {
                    task.await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

impl Gateway {
    /// The shards' mailboxes are the first.
    pub fn new(mailboxes: Arc<[Mailbox]>, shards: usize, seats: usize) -> Self {
        let waiting = Mutex::new(Some(Vec::new()));
        Self { mailboxes, shards, waiting, next: 0.into(), taken: Arc::default(), seats, refused: 0.into() }
    }

    /// No client is served before this.
    pub fn open(&self) {
        let waiting = self.waiting.lock().take();
        waiting.into_iter().flatten().for_each(|socket| self.deal(socket));
    }

    /// How many seats are taken, and how many there are.
    pub fn occupancy(&self) -> (usize, usize) {
        (self.taken.load(Relaxed), self.seats)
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
        self.deal(Socket { stream, tls: None, peer, _seat: seat, _move: None });
        Ok(())
    }

    pub(super) fn deal(&self, socket: Socket) {
        if let Some(waiting) = &mut *self.waiting.lock() {
            return waiting.push(socket);
        }
        self.mailboxes[self.next.fetch_add(1, Relaxed) % self.shards].send(Letter::Client(socket));
    }
}
