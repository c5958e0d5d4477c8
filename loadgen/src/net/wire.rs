//! The sending half of a connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use leveret::protocol::{Encode, frame};

use super::socket::Socket;
use crate::settings::Writes;

/// From this size on, bytes are cheaper to gather in the kernel than to copy first.
const GATHER_FROM: usize = 4096;
const MAX_SLICES: usize = 64;

pub struct Wire {
    pub(super) socket: Socket,
    /// Frames to send. Append only.
    pub out: Vec<u8>,
    /// How much of `out` has gone.
    sent: usize,
    /// Long runs of bytes that belong before the given offsets of `out`.
    gathered: VecDeque<(usize, &'static [u8])>,
    gathered_len: usize,
    pub(super) writable: bool,
    writes: Writes,
    pub frame_max: u32,
}

impl Wire {
    pub(super) fn new(socket: Socket, writes: Writes, frame_max: u32) -> Self {
        let gathered = VecDeque::new();
        Self { socket, out: Vec::new(), sent: 0, gathered, gathered_len: 0, writable: true, writes, frame_max }
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.out.len() - self.sent + self.gathered_len
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    #[inline]
    pub fn put_static(&mut self, bytes: &'static [u8]) {
        if bytes.len() < GATHER_FROM {
            self.out.extend_from_slice(bytes);
        } else {
            self.gathered.push_back((self.out.len(), bytes));
            self.gathered_len += bytes.len();
        }
    }

    /// Sends a method that has no content.
    #[inline]
    pub fn send(&mut self, channel: u16, method: &impl Encode) -> io::Result<()> {
        frame::write_method(&mut self.out, channel, method);
        self.end_message()
    }

    /// Marks the end of a frame, which the last `following` bytes of `out` are not part of.
    #[inline]
    pub fn end_frame(&mut self, following: usize) -> io::Result<()> {
        if self.writes == Writes::Frame { self.flush_but(following) } else { Ok(()) }
    }

    #[cold]
    fn flush_but(&mut self, following: usize) -> io::Result<()> {
        let following = self.out.split_off(self.out.len() - following);
        self.flush()?;
        self.out.extend_from_slice(&following);
        Ok(())
    }

    #[inline]
    pub fn end_message(&mut self) -> io::Result<()> {
        if self.writes == Writes::Batch { Ok(()) } else { self.flush() }
    }

    /// Writes until all has gone or the socket is full.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.writable {
            match self.write_some() {
                Ok(0) => break,
                Ok(len) => self.advance(len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn write_some(&mut self) -> io::Result<usize> {
        self.socket.flush()?;
        if self.unsent() == 0 {
            return Ok(0);
        }
        if self.gathered.is_empty() {
            return self.socket.write(&[IoSlice::new(&self.out[self.sent..])]);
        }
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let (mut from, mut used) = (self.sent, 0);
        let tail = (self.out.len(), &[][..]);
        for (at, bytes) in self.gathered.iter().copied().chain([tail]).take(MAX_SLICES / 2) {
            slices[used] = IoSlice::new(&self.out[from..at]);
            slices[used + 1] = IoSlice::new(bytes);
            (from, used) = (at, used + 2);
        }
        self.socket.write(&slices[..used])
    }

    fn advance(&mut self, mut len: usize) {
        while let Some((at, bytes)) = self.gathered.front_mut().filter(|(at, _)| self.sent + len > *at) {
            len -= *at - self.sent;
            self.sent = *at;
            let taken = len.min(bytes.len());
            *bytes = &bytes[taken..];
            len -= taken;
            self.gathered_len -= taken;
            if bytes.is_empty() {
                self.gathered.pop_front();
            }
        }
        self.sent += len;
        if self.unsent() == 0 {
            self.out.clear();
            self.sent = 0;
        }
    }
}
