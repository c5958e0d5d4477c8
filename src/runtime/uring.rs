//! A shard as a task of a glommio executor, which parks it and keeps its timer.
//!
//! Each way through the executor's loop cancels and sets two io_uring timers, which costs more than a whole turn with
//! one message. So the executor waits on the shard's set of sockets as one descriptor, and only when all is quiet.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use glommio::io::{PollState, PollableFd};
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use super::epoll::Epoll;
use super::worker::{Patience, Worker};

/// An executor whose preemption timer fires before it has run a task goes to sleep with that task runnable. There is
/// nothing to preempt for, and a tick bounds any such sleep that remains.
const NEVER: Duration = Duration::from_secs(86_400);
const TICK: Duration = Duration::from_secs(10);

/// The thread is placed by its starter, who unlike glommio respects `taskset`.
pub fn executor() -> io::Result<LocalExecutor> {
    Ok(LocalExecutorBuilder::new(Placement::Unbound).io_memory(0).preempt_timer(NEVER).make()?)
}

pub fn run(worker: &mut Worker) -> io::Result<()> {
    executor()?.run(async {
        let _tick = glommio::spawn_local(async {
            loop {
                Timer::new(TICK).await;
            }
        });
        let mut epoll = Epoll::new(worker)?;
        let (sockets, mut alarm) = (PollableFd::new(epoll.as_raw_fd())?, Alarm::default());
        while let Some(patience) = worker.turn(&epoll) {
            if !epoll.wait_briefly(patience, worker)? {
                alarm.park(&sockets, patience).await?;
                epoll.poll(Some(Duration::ZERO), worker)?;
            }
        }
        Ok(())
    })
}

/// The executor scans all its timers each time round, and sets one anew whenever it is polled. So there is one, which
/// is polled once and stays unless it would be late.
#[derive(Default)]
struct Alarm {
    timer: Option<(Instant, Timer)>,
    /// It outlasts a park that the timer ends. Cancelling it would end the next park at once, and so on for ever.
    readable: PollState,
}

impl Alarm {
    async fn park(&mut self, sockets: &PollableFd<RawFd>, patience: Patience) -> io::Result<()> {
        let mut parked = false;
        let woken = poll_fn(|cx| match sockets.poll_readable(cx, &mut self.readable) {
            Poll::Pending if std::mem::replace(&mut parked, true) => {
                self.timer = None;
                Poll::Ready(Ok(()))
            }
            Poll::Pending => self.set(patience, cx).map(Ok),
            ready => ready,
        });
        Ok(woken.await?)
    }

    fn set(&mut self, patience: Patience, cx: &mut Context) -> Poll<()> {
        let (Patience::Until(deadline), now) = (patience, Instant::now()) else { return Poll::Pending };
        if self.timer.as_ref().is_some_and(|(due, _)| now < *due && *due <= deadline) {
            return Poll::Pending;
        }
        let (_, timer) = self.timer.insert((deadline, Timer::new(deadline.saturating_duration_since(now))));
        Pin::new(timer).poll(cx).map(drop)
    }
}
