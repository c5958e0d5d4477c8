//! A shard as a task of a glommio executor, which parks it and keeps its timer.
//!
//! Each way through the executor's loop cancels and sets two io_uring timers, which costs more than a whole turn with
//! one message. So the executor waits on the shard's set of sockets as one descriptor, and only when there is time.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use glommio::io::PollableFd;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use super::epoll::Epoll;
use super::worker::{Patience, Worker};

/// About what parking costs. A shard whose last waits were shorter looks for events this long before it parks.
const LINGER: Duration = Duration::from_micros(40);
/// How many waits must be short again after lingering was in vain.
const PROBATION: u32 = 4;
/// An executor whose preemption timer fires before it has run a task goes to sleep with that task runnable. There is
/// nothing to preempt for, and a tick bounds any such sleep that remains.
const NEVER: Duration = Duration::from_secs(86_400);
const TICK: Duration = Duration::from_secs(1);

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
        let (sockets, mut probation) = (PollableFd::new(epoll.as_raw_fd())?, 0u32);
        while let Some(patience) = worker.turn(&epoll) {
            let (mut found, since) = (epoll.poll(Some(Duration::ZERO), worker)?, Instant::now());
            if patience == Patience::None {
                continue;
            }
            while !found && probation == 0 && since.elapsed() < LINGER {
                found = epoll.poll(Some(Duration::ZERO), worker)?;
            }
            if !found {
                park(&sockets, patience).await?;
                probation = if probation == 0 || since.elapsed() > 2 * LINGER { PROBATION } else { probation - 1 };
                epoll.poll(Some(Duration::ZERO), worker)?;
            }
        }
        Ok(())
    })
}

async fn park(sockets: &PollableFd<RawFd>, patience: Patience) -> io::Result<()> {
    let Patience::Until(deadline) = patience else { return Ok(sockets.readable().await?) };
    let (mut readable, mut timer) =
        (pin!(sockets.readable()), pin!(Timer::new(deadline.saturating_duration_since(Instant::now()))));
    Ok(poll_fn(|cx| match readable.as_mut().poll(cx) {
        Poll::Pending => timer.as_mut().poll(cx).map(|_| Ok(())),
        ready => ready,
    })
    .await?)
}
