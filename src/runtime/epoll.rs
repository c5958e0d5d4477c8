//! The set of descriptors that a shard's thread watches, and that thread where io_uring is denied.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::worker::{Patience, Worker};

const EVENTS_PER_TURN: usize = 256;

/// Edge-triggered: an event follows a read or a write that came up short. Closing a descriptor takes it out.
pub struct Epoll {
    poll: Poll,
    events: Events,
}

impl Epoll {
    pub fn new(worker: &Worker) -> io::Result<Self> {
        let epoll = Self { poll: Poll::new()?, events: Events::with_capacity(EVENTS_PER_TURN) };
        worker.watched().try_for_each(|(token, fd)| epoll.add(token, fd, Interest::READABLE))?;
        Ok(epoll)
    }

    pub fn add(&self, token: usize, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&fd.as_raw_fd()), Token(token), interest)
    }

    /// Tells the worker what is ready, and returns whether anything is.
    pub fn poll(&mut self, timeout: Option<Duration>, worker: &mut Worker) -> io::Result<bool> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
            outcome => outcome?,
        }
        self.events.iter().for_each(|event| worker.note(event));
        Ok(!self.events.is_empty())
    }
}

/// It is readable when there are events.
impl AsRawFd for Epoll {
    fn as_raw_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }
}

pub fn run(worker: &mut Worker) -> io::Result<()> {
    let mut epoll = Epoll::new(worker)?;
    while let Some(patience) = worker.turn(&epoll) {
        let timeout = match patience {
            Patience::None => Some(Duration::ZERO),
            Patience::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Patience::Endless => None,
        };
        epoll.poll(timeout, worker)?;
    }
    Ok(())
}
