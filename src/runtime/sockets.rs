//! A shard's sockets: which to read next, and sending what its connections have written.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;

use mio::Interest;
use mio::event::Event;

use super::balance::Move;
use super::epoll::Epoll;
use super::gateway::Seat;
use super::tls::Session;
use crate::connection::Output;
use crate::mail::Peer;
use crate::shard::Shard;

/// The tokens below this are the worker's own.
pub const FIRST_TOKEN: usize = 2;
const READ_BYTES: usize = 256 << 10;
/// A socket that gave this much at once waits behind those that did not.
const HEAVY_FROM: usize = 8 << 10;
/// What a read costs beside its bytes, as so many bytes.
const BYTES_PER_READ: usize = 2 << 10;
const SLICES_PER_WRITE: usize = 64;
/// A socket is offered about this much in one turn.
const WRITE_BYTES: usize = 384 << 10;

pub struct Socket {
    pub stream: TcpStream,
    pub tls: Option<Box<Session>>,
    pub peer: Peer,
    pub _seat: Seat,
    pub _move: Option<Move>,
}

struct Open {
    socket: Socket,
    readable: bool,
    /// No event will follow, so it is read until it says that it has ended.
    closing: bool,
    heavy: bool,
    listed: bool,
    /// It waits for an event before it is written to again.
    full: bool,
}

pub struct Sockets {
    /// By their connections' slots.
    open: Vec<Option<Open>>,
    /// Those to read: the light, and the heavy.
    lines: [VecDeque<usize>; 2],
    /// Those to write to although their connections have nothing new.
    writable: VecDeque<usize>,
    buffer: Box<[u8]>,
    /// What TLS makes of the buffer.
    decrypted: Vec<u8>,
}

impl Sockets {
    pub fn new() -> Self {
        Self {
            open: Vec::new(),
            lines: Default::default(),
            writable: VecDeque::new(),
            buffer: vec![0; READ_BYTES].into(),
            decrypted: Vec::new(),
        }
    }

    pub fn add(&mut self, slot: usize, socket: Socket, shard: &mut Shard, epoll: &Epoll) {
        if let Err(error) =
            epoll.add(FIRST_TOKEN + slot, socket.stream.as_fd(), Interest::READABLE | Interest::WRITABLE)
        {
            tracing::warn!(peer = %socket.peer.remote, %error, "cannot watch a socket");
            shard.hang_up(slot);
        }
        self.open.resize_with(self.open.len().max(slot + 1), || None);
        self.open[slot] =
            Some(Open { socket, readable: true, closing: false, heavy: false, listed: false, full: false });
        self.list(slot, shard);
    }

    /// For a connection that has left the shard.
    pub fn remove(&mut self, slot: usize, epoll: &Epoll) -> Socket {
        let Open { socket, .. } = self.open[slot].take().expect("a connection has a socket");
        // It fails only for a socket that could not be added.
        _ = epoll.remove(socket.stream.as_fd());
        socket
    }

    pub fn note(&mut self, event: &Event, shard: &Shard) {
        let slot = event.token().0 - FIRST_TOKEN;
        let Some(open) = &mut self.open[slot] else { return };
        open.closing |= event.is_read_closed() || event.is_error();
        open.readable |= event.is_readable() || open.closing;
        if (event.is_writable() || open.closing) && std::mem::take(&mut open.full) {
            self.writable.push_back(slot);
        }
        self.list(slot, shard);
    }

    fn list(&mut self, slot: usize, shard: &Shard) {
        if let Some(open) = &mut self.open[slot]
            && open.readable
            && !open.listed
            && shard.connection(slot).wants_input()
        {
            open.listed = true;
            self.lines[usize::from(open.heavy)].push_back(slot);
        }
    }

    pub fn is_busy(&self) -> bool {
        self.lines.iter().any(|line| !line.is_empty()) || !self.writable.is_empty()
    }

    /// Reads one turn's worth.
    pub fn read(&mut self, shard: &mut Shard) {
        let mut spent = 0;
        for heavy in [false, true].into_iter().take(if shard.is_behind() { 1 } else { 2 }) {
            for _ in 0..self.lines[usize::from(heavy)].len() {
                let Some(slot) = self.lines[usize::from(heavy)].pop_front() else { break };
                spent += BYTES_PER_READ + self.read_one(slot, shard);
                if spent >= READ_BYTES {
                    break;
                }
            }
        }
    }

    fn read_one(&mut self, slot: usize, shard: &mut Shard) -> usize {
        let Some(open) = self.open[slot].as_mut().filter(|open| open.listed) else { return 0 };
        open.listed = false;
        if !shard.connection(slot).wants_input() {
            return 0;
        }
        let room = self.buffer.len().min(shard.connection(slot).appetite());
        let count = match open.socket.read(&mut self.buffer[..room]) {
            Ok(count @ 1..) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Ok(0) | Err(_) => {
                shard.hang_up(slot);
                return 0;
            }
        };
        open.heavy = count >= HEAVY_FROM;
        let mut received = &self.buffer[..count];
        if let Some(tls) = &mut open.socket.tls {
            received = tls.open(received, &mut self.decrypted);
            open.closing |= tls.ended;
        }
        // A short read has emptied the socket, which saves asking again.
        open.readable = count == room || open.closing;
        match received {
            // No turn of the connection will bring it back into line.
            [] => self.list(slot, shard),
            _ => shard.receive(slot, received),
        }
        count
    }

    /// Sends what can be sent, and closes the sockets of connections that have finished.
    pub fn write(&mut self, shard: &mut Shard) {
        let mut earlier = self.writable.len();
        let mut next_writable = |writable: &mut VecDeque<_>| {
            earlier.checked_sub(1).inspect(|&left| earlier = left).and_then(|_| writable.pop_front())
        };
        while let Some(slot) = shard.next_touched().or_else(|| next_writable(&mut self.writable)) {
            let Some(open) = &mut self.open[slot] else { continue };
            match shard.transmit(slot, |output| open.send(output)) {
                Ok(true) if !self.writable.contains(&slot) => self.writable.push_back(slot),
                Ok(_) => {}
                Err(_) => shard.hang_up(slot),
            }
            if shard.connection(slot).is_finished() {
                open.socket.tls.iter_mut().for_each(|tls| tls.close(&mut open.socket.stream));
                self.open[slot] = None;
                shard.disconnect(slot);
            }
            self.list(slot, shard);
        }
    }
}

impl Socket {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.tls.as_ref().is_some_and(|tls| tls.ended) { Ok(0) } else { self.stream.read(buffer) }
    }

    #[inline]
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match (&mut self.tls, slices) {
            // `send` skips the file layer that `writev` goes through.
            (None, [slice]) => self.stream.write(slice),
            (None, _) => self.stream.write_vectored(slices),
            (Some(tls), _) => tls.write(&mut self.stream, slices),
        }
    }
}

impl Open {
    /// Returns true if it should be given another turn.
    fn send(&mut self, output: &mut Output) -> io::Result<bool> {
        let until = output.total() + WRITE_BYTES as u64;
        while !self.full && !output.is_empty() {
            if output.total() >= until {
                return Ok(true);
            }
            let (mut slices, mut count, mut offered) = ([IoSlice::new(&[]); SLICES_PER_WRITE], 0, 0);
            for (place, slice) in slices.iter_mut().zip(output.slices()) {
                (*place, count, offered) = (IoSlice::new(slice), count + 1, offered + slice.len());
                if offered >= WRITE_BYTES {
                    break;
                }
            }
            let written = match self.socket.write(&slices[..count]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                outcome => outcome?,
            };
            output.advance(written);
            // TLS takes a few records at a time, however much room the socket has.
            self.full = written < offered && (written == 0 || self.socket.tls.is_none());
        }
        Ok(false)
    }
}
