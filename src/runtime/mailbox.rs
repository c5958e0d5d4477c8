//! How other threads reach a shard's, and wake it only if it sleeps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use super::sockets::Socket;
use crate::shard::{Event, Migrant};
use crate::sync::{AtomicBool, Ordering, SegQueue, fence};

pub enum Letter {
    Event(Event),
    Client(Socket),
    Migrant(Socket, Box<Migrant>),
    /// Every shard has stopped.
    Exit,
}

pub struct Mailbox {
    letters: SegQueue<Letter>,
    asleep: AtomicBool,
    bell: OwnedFd,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { letters: SegQueue::new(), asleep: false.into(), bell })
    }

    pub fn send(&self, letter: Letter) {
        self.letters.push(letter);
        self.wake();
    }

    /// To be called after leaving it work. The fence pairs with the one in [`Mailbox::try_sleep`]: either the owner
    /// sees the work, or this sees that it sleeps.
    pub fn wake(&self) {
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            rustix::io::write(&self.bell, &1u64.to_ne_bytes()).expect("the count is far from overflowing");
        }
    }

    /// Returns true if the owner may wait for the bell.
    pub fn try_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.letters.is_empty() && !has_work()
    }

    pub fn get_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    pub fn take(&self) -> Option<Letter> {
        self.letters.pop()
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn silence(&self) {
        _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }
}
