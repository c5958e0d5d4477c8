//! The reactor for where io_uring is denied.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::reactor::{Direction, Patience, Reactor, Ready};
use super::worker::Worker;

const EVENTS_PER_TURN: usize = 256;

/// Edge-triggered, so a descriptor is registered once and never armed.
struct Epoll(Poll);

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

pub fn run(worker: &mut Worker) -> io::Result<()> {
    let (mut epoll, mut events) = (Epoll(Poll::new()?), Events::with_capacity(EVENTS_PER_TURN));
    worker.begin(&mut epoll)?;
    while let Some(patience) = worker.turn(&mut epoll) {
        let timeout = match patience {
            Patience::None => Some(Duration::ZERO),
            Patience::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Patience::Endless => None,
        };
        match epoll.0.poll(&mut events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            let (token, last) = (event.token().0, event.is_read_closed() || event.is_error());
            if event.is_readable() || last {
                worker.note(Ready { token, direction: Direction::Read, last });
            }
            if event.is_writable() || last {
                worker.note(Ready { token, direction: Direction::Write, last });
            }
        }
    }
    Ok(())
}
