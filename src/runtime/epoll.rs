//! The reactor for where io_uring is denied.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::reactor::{Direction, Patience, Reactor, Ready};
use super::worker::Worker;

const EVENTS_PER_TURN: usize = 256;

/// Edge-triggered, so a descriptor is registered once and never armed.
pub struct Epoll(Poll, Events);

impl Reactor for Epoll {
    fn add(&mut self, token: usize, fd: BorrowedFd) -> io::Result<()> {
        self.0.registry().register(
            &mut SourceFd(&fd.as_raw_fd()),
            Token(token),
            Interest::READABLE | Interest::WRITABLE,
        )
    }

    fn arm(&mut self, _: usize, _: BorrowedFd, _: Direction) {}

    /// Closing it is enough, as it is never duplicated.
    fn remove(&mut self, _: usize) {}
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Poll::new()?, Events::with_capacity(EVENTS_PER_TURN)))
    }

    /// Readable when there are events.
    pub fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Tells the worker what is ready, and returns whether anything is.
    pub fn poll(&mut self, timeout: Option<Duration>, worker: &mut Worker) -> io::Result<bool> {
        match self.0.poll(&mut self.1, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
            outcome => outcome?,
        }
        for event in &self.1 {
            let (token, last) = (event.token().0, event.is_read_closed() || event.is_error());
            if event.is_readable() || last {
                worker.note(Ready { token, direction: Direction::Read, last });
            }
            if event.is_writable() || last {
                worker.note(Ready { token, direction: Direction::Write, last });
            }
        }
        Ok(!self.1.is_empty())
    }
}

pub fn run(worker: &mut Worker) -> io::Result<()> {
    let mut epoll = Epoll::new()?;
    worker.begin(&mut epoll)?;
    while let Some(patience) = worker.turn(&mut epoll) {
        let timeout = match patience {
            Patience::None => Some(Duration::ZERO),
            Patience::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Patience::Endless => None,
        };
        epoll.poll(timeout, worker)?;
    }
    Ok(())
}
