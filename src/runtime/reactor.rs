//! What a shard's thread needs of the kernel: to be told when a descriptor is ready.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

pub trait Reactor {
    fn add(&mut self, token: usize, fd: BorrowedFd) -> io::Result<()>;

    /// Asks for an event. The last read, or write, must have come up short.
    fn arm(&mut self, token: usize, fd: BorrowedFd, direction: Direction);

    /// To be called before the descriptor is closed.
    fn remove(&mut self, token: usize);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// It may be spurious.
#[derive(Debug, Clone, Copy)]
pub struct Ready {
    pub token: usize,
    pub direction: Direction,
    /// The peer has closed its side, and no event will say so again.
    pub last: bool,
}

/// How long a reactor may wait for an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Until(Instant),
    Endless,
}
