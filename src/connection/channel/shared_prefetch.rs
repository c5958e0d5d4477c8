//! `basic.qos`, and its global form: one limit for consumers whose queues may be on different shards.
//!
//! A queue that has a message for such a consumer says so, and the channel lends it a part of what is free.

use std::collections::VecDeque;

use super::Channel;
use super::consuming::Consumer;
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Command, ConsumerId};
use crate::protocol::Exception;
use crate::protocol::method::{BasicQos, BasicQosOk};
use crate::topology::QueueType;

#[derive(Default)]
pub struct SharedPrefetch {
    /// Zero is no limit.
    pub limit: u16,
    pub lent: u32,
    starved: VecDeque<ConsumerId>,
    /// How many of those, from the front, have been told that they must wait.
    denied: usize,
}

impl SharedPrefetch {
    pub fn is_limited(&self) -> bool {
        self.limit > 0
    }
}

impl Channel {
    /// As in RabbitMQ, a limit for each consumer ends the shared one.
    pub(super) fn set_prefetch(
        &mut self,
        qos: BasicQos,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let was_limited = self.shared.is_limited();
        (self.prefetch, self.shared.limit) = if qos.global { (self.prefetch, qos.count) } else { (qos.count, 0) };
        let metered = self.shared.is_limited();
        if metered != was_limited {
            self.shared.starved.clear();
            self.shared.denied = 0;
            let can_share = |it: &&Consumer| !it.no_ack && it.queue.queue_type == QueueType::Classic;
            for consumer in self.consumers.subscribed().filter(can_share) {
                cx.post.command(consumer.queue.id, self.address, Command::Meter { consumer: consumer.id, metered });
            }
        }
        self.share_out(cx);
        self.answer(false, &BasicQosOk {}, session)
    }

    pub(super) fn starved(&mut self, consumer: ConsumerId, cx: &mut Context) {
        if self.shared.is_limited() {
            self.shared.starved.push_back(consumer);
            self.answer_starved(cx);
        }
    }

    pub(super) fn spent(&mut self, count: u32, cx: &mut Context) {
        self.shared.lent = self.shared.lent.saturating_sub(count);
        self.answer_starved(cx);
    }

    /// Those who get nothing hear so, unless some of what was lent may yet come back.
    fn answer_starved(&mut self, cx: &mut Context) {
        self.share_out(cx);
        let SharedPrefetch { lent: 0, starved, denied, .. } = &mut self.shared else { return };
        for &consumer in starved.range(std::mem::replace(denied, starved.len())..) {
            if let Some(slot) = self.consumers.slot_of(consumer) {
                cx.post.command(self.consumers[slot].queue.id, self.address, Command::Deny(consumer));
            }
        }
    }

    #[inline]
    pub(super) fn share_out(&mut self, cx: &mut Context) {
        let shared = &mut self.shared;
        while let Some(&consumer) = shared.starved.front()
            && let free @ 1.. = usize::from(shared.limit).saturating_sub(self.consumers.open + shared.lent as usize)
        {
            let count = free.div_ceil(shared.starved.len()) as u32;
            shared.starved.pop_front();
            shared.denied = shared.denied.saturating_sub(1);
            if let Some(slot) = self.consumers.slot_of(consumer) {
                shared.lent += count;
                cx.post.command(self.consumers[slot].queue.id, self.address, Command::Allow { consumer, count });
            }
        }
    }
}
