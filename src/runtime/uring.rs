//! The reactor on glommio. The shard is one task, and each wait for a descriptor or a deadline is another.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

use glommio::io::PollableFd;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, Task};
use rustix::event::{EventfdFlags, eventfd};

use super::reactor::{Direction, Patience, Reactor, Ready};
use super::worker::Worker;

#[derive(Default)]
struct Uring {
    /// By token and direction. Dropping a task cancels its wait.
    waits: Vec<[Option<Task<()>>; 2]>,
    timer: Option<(Instant, Task<()>)>,
    inbox: Rc<Inbox>,
}

#[derive(Default)]
struct Inbox {
    events: RefCell<Vec<Ready>>,
    timed_out: Cell<bool>,
    sleeper: Cell<Option<Waker>>,
}

impl Inbox {
    fn wake(&self) {
        self.sleeper.take().into_iter().for_each(Waker::wake);
    }
}

impl Reactor for Uring {
    fn add(&mut self, token: usize, _: BorrowedFd) -> io::Result<()> {
        self.waits.resize_with(self.waits.len().max(token + 1), Default::default);
        Ok(())
    }

    fn arm(&mut self, token: usize, fd: BorrowedFd, direction: Direction) {
        let (fd, inbox) = (PollableFd::new(fd.as_raw_fd()).expect("this runs on an executor"), self.inbox.clone());
        self.waits[token][direction as usize] = Some(glommio::spawn_local(async move {
            // The read or write that follows reports any error.
            _ = match direction {
                Direction::Read => fd.readable().await,
                Direction::Write => fd.writable().await,
            };
            inbox.events.borrow_mut().push(Ready { token, direction, last: false });
            inbox.wake();
        }));
    }

    fn remove(&mut self, token: usize) {
        self.waits[token] = Default::default();
    }
}

impl Uring {
    /// A timer that is due too early stays, as it costs less than replacing it.
    fn set_timer(&mut self, deadline: Instant) {
        if self.timer.as_ref().is_none_or(|(current, _)| deadline < *current) {
            let inbox = self.inbox.clone();
            let task = glommio::spawn_local(async move {
                Timer::new(deadline.saturating_duration_since(Instant::now())).await;
                inbox.timed_out.set(true);
                inbox.wake();
            });
            self.timer = Some((deadline, task));
        }
    }

    async fn sleep(&mut self) {
        let inbox = &self.inbox;
        poll_fn(|cx| {
            if inbox.timed_out.get() || !inbox.events.borrow().is_empty() {
                return Poll::Ready(());
            }
            inbox.sleeper.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
    }
}

/// The thread is placed by its starter, who unlike glommio respects `taskset`.
pub fn executor() -> io::Result<LocalExecutor> {
    Ok(LocalExecutorBuilder::new(Placement::Unbound).io_memory(0).make()?)
}

pub fn run(worker: &mut Worker) -> io::Result<()> {
    executor()?.run(async {
        let mut uring = Uring::default();
        // Yielding does not make glommio look at its rings. Waiting for what is always ready does.
        let always_ready = PollableFd::new(eventfd(0, EventfdFlags::CLOEXEC)?)?;
        worker.begin(&mut uring)?;
        while let Some(patience) = worker.turn(&mut uring) {
            match patience {
                Patience::None => always_ready.writable().await?,
                Patience::Until(deadline) => {
                    uring.set_timer(deadline);
                    uring.sleep().await;
                }
                Patience::Endless => uring.sleep().await,
            }
            uring.timer.take_if(|_| uring.inbox.timed_out.take());
            uring.inbox.events.borrow_mut().drain(..).for_each(|ready| worker.note(ready));
        }
        Ok(())
    })
}
