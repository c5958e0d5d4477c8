//! The set of descriptors that a shard's thread watches, and that thread where io_uring is denied.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::worker::{Patience, Worker};

const EVENTS_PER_TURN: usize = 256;
/// About what a sleep and its waking cost. A shard looks for events this long first, as long as that mostly finds some.
const LINGER: Duration = Duration::from_micros(40);
/// Lingering in vain uses up what so many finds have earned. With too few, the next waits go without.
const FINDS_PER_MISS: i32 = 4;
const WAITS_WITHOUT: i32 = 64;
/// A wait is brief up to here.
const DOZE: Duration = Duration::from_millis(10);

/// Edge-triggered: an event follows a read or a write that came up short. Closing a descriptor takes it out.
pub struct Epoll {
    poll: Poll,
    events: Events,
    /// Below zero, how many waits must pass before it lingers again.
    credit: i32,
}

impl Epoll {
    pub fn new(worker: &Worker) -> io::Result<Self> {
        let epoll = Self { poll: Poll::new()?, events: Events::with_capacity(EVENTS_PER_TURN), credit: 0 };
        worker.watched().try_for_each(|(token, fd)| epoll.add(token, fd, Interest::READABLE))?;
        Ok(epoll)
    }

    pub fn add(&self, token: usize, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&fd.as_raw_fd()), Token(token), interest)
    }

    pub fn remove(&self, fd: BorrowedFd) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&fd.as_raw_fd()))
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

    /// Returns false if it has stopped waiting before the worker's next turn is due.
    pub fn wait_briefly(&mut self, patience: Patience, worker: &mut Worker) -> io::Result<bool> {
        if patience != Patience::None && !worker.awaits_sync() && self.linger(worker)? {
            return Ok(true);
        }
        let brief = patience.timeout().filter(|&timeout| timeout <= DOZE);
        Ok(self.poll(brief.or(Some(DOZE)), worker)? || brief.is_some())
    }

    fn linger(&mut self, worker: &mut Worker) -> io::Result<bool> {
        if self.credit < 0 {
            self.credit += 1;
            return Ok(false);
        }
        let since = Instant::now();
        while since.elapsed() < LINGER {
            if self.poll(Some(Duration::ZERO), worker)? {
                self.credit = (self.credit + 1).min(2 * FINDS_PER_MISS);
                return Ok(true);
            }
        }
        self.credit = if self.credit >= FINDS_PER_MISS { self.credit - FINDS_PER_MISS } else { -WAITS_WITHOUT };
        Ok(false)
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
        if !epoll.wait_briefly(patience, worker)? {
            epoll.poll(patience.timeout(), worker)?;
        }
    }
    Ok(())
}
