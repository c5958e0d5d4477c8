//! No shard sleeps while it has work, in any order that the memory model allows.
//!
//! These are the broker's own `mailbox.rs` and `mesh.rs`, built again on loom's atomics.

#![cfg(test)]

#[expect(dead_code)]
#[path = "../../src/runtime/mailbox.rs"]
mod mailbox;
#[expect(dead_code, clippy::wrong_self_convention)]
#[path = "../../src/mail/mesh.rs"]
mod mesh;
mod rest;
mod sync;

use std::sync::Arc;

use mailbox::{Letter, Mailbox};
use mesh::Link;
use rest::{self as routing, self as shard, self as sockets, Batch, Post, ShardId};

/// A shard's thread, which takes its turns as `runtime::worker` does.
struct Worker {
    link: Link,
    post: Post,
    mailboxes: Arc<[Mailbox; 2]>,
    /// How many more batches it has for the other. Each is posted when the last has gone.
    to_send: usize,
    received: usize,
}

impl Worker {
    fn pair(to_send: [usize; 2]) -> [Self; 2] {
        let mailboxes = Arc::new([(); 2].map(|()| Mailbox::new().unwrap()));
        let mut links = mesh::mesh(2, 0, 1).into_iter();
        to_send.map(|to_send| {
            let link = links.next().unwrap();
            Self { post: link.new_post(), link, mailboxes: mailboxes.clone(), to_send, received: 0 }
        })
    }

    fn mailbox(&self) -> &Mailbox {
        &self.mailboxes[usize::from(self.link.home().0)]
    }

    fn can_post(&self) -> bool {
        self.to_send > 0 && self.post.0.is_none()
    }

    fn work_until_asleep(&mut self) {
        let other = ShardId(1 - self.link.home().0);
        loop {
            self.mailbox().get_up();
            self.received += std::iter::from_fn(|| self.mailbox().take()).count();
            self.received += usize::from(self.link.receive(other, 0).is_some());
            if self.can_post() {
                self.to_send -= 1;
                self.post.0 = Some(Box::new(Batch { to: other, version: 0 }));
            }
            self.link.send(&mut self.post, 0);
            self.link.to_wake().for_each(|shard| self.mailboxes[usize::from(shard.0)].wake());
            if self.mailbox().try_sleep(|| self.can_post() || self.link.is_ready(&self.post, 0)) && !self.was_rung() {
                return;
            }
        }
    }

    fn was_rung(&self) -> bool {
        rustix::io::read(self.mailbox().bell(), &mut [0; 8]).is_ok()
    }
}

/// After the race, lets each go on for as long as its bell rings. Returns what they have received.
fn come_to_rest(mut workers: [Worker; 2]) -> [usize; 2] {
    while let Some(worker) = workers.iter_mut().find(|worker| worker.was_rung()) {
        worker.work_until_asleep();
    }
    workers.map(|worker| worker.received)
}

fn a_thread_sends_letters() -> bool {
    let [mut worker, idle] = Worker::pair([0, 0]);
    let mailboxes = worker.mailboxes.clone();
    let sender = loom::thread::spawn(move || (0..2).for_each(|_| mailboxes[0].send(Letter::Exit)));
    worker.work_until_asleep();
    sender.join().unwrap();
    come_to_rest([worker, idle]) == [2, 0]
}

fn shards_send(counts: [usize; 2]) -> bool {
    let [mut first, mut second] = Worker::pair(counts);
    let thread = loom::thread::spawn(move || {
        second.work_until_asleep();
        second
    });
    first.work_until_asleep();
    come_to_rest([first, thread.join().unwrap()]) == [counts[1], counts[0]]
}

fn a_ring_overflows() -> bool {
    shards_send([2, 0])
}

/// Whether all is delivered in every run of a story, with up to three pre-emptions or `LOOM_MAX_PREEMPTIONS`.
fn always_delivers(story: fn() -> bool) -> bool {
    static LOST: &str = "a wake-up is lost";
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    let check = move || {
        if !story() {
            std::panic::resume_unwind(Box::new(LOST));
        }
    };
    let outcome = std::panic::catch_unwind(move || model.check(check));
    outcome.inspect_err(|cause| assert_eq!(cause.downcast_ref(), Some(&LOST))).is_ok()
}

#[test]
fn a_letter_wakes_a_shard_that_is_falling_asleep() {
    assert!(always_delivers(a_thread_sends_letters));
}

#[test]
fn shards_that_write_to_each_other_wake_each_other() {
    assert!(always_delivers(|| shards_send([1, 1])));
}

#[test]
fn room_in_a_full_ring_wakes_its_writer_and_each_fence_is_needed_for_that() {
    assert!(always_delivers(a_ring_overflows));
    let fences = sync::FENCES.take();
    assert_eq!(fences.len(), 3, "{fences:?}");
    for fence in fences {
        sync::WEAKENED.set(Some(fence));
        assert!(!always_delivers(a_ring_overflows), "no wake-up is lost with a weaker fence at {fence}");
    }
}
