//! What channels ask of a queue.

use super::consumers::Consumer;
use super::dead_letter::{Doomed, Reason};
use super::lanes::OUTBOX;
use super::receipt::{Receipt, Span};
use super::{Context, Queue};
use crate::mail::{Address, Command, ConsumerId, Counter, Item, Notice, Post, Reply, Subscription, Verdict};
use crate::protocol::ReplyCode;
use crate::topology::QueueType;

impl Queue {
    pub fn handle(&mut self, from: Address, command: Command, cx: &mut Context) {
        // Whoever looks at the queue sees the effect of all that came before. But what one consumer of a closing
        // channel gives back must not go to the next.
        if !matches!(
            command,
            Command::Settle { .. }
                | Command::Meter { .. }
                | Command::Allow { .. }
                | Command::Deny(_)
                | Command::Detach(_)
        ) {
            self.advance(cx);
        }
        match command {
            // Told now that it is gone, the channel would declare it again and again until the topology agrees.
            Command::Status if self.ending.is_some() => self.postponed.push((from, command)),
            _ if self.ending.is_some() => Self::answer_for_deleted(from, command, cx.post),
            Command::Settle { consumer, first, count, verdict } => self.settle(consumer, first, count, verdict, cx),
            Command::Status => {
                self.last_used = cx.now;
                cx.post.reply(from, self.counts());
            }
            Command::Purge => {
                let counts = self.counts();
                self.purge(cx);
                self.reply_after_sync(from, counts, cx);
            }
            Command::Delete { if_unused, if_empty } => self.delete(from, if_unused, if_empty, cx),
            Command::Consume(wish) => {
                let reply = self.subscribe(from, &wish, cx);
                wish.answer(from, reply, cx.post);
            }
            Command::Get { consumer, no_ack } => {
                self.last_used = cx.now;
                self.getters.push_back(Consumer::new(consumer, from, no_ack));
                self.dispatch(cx);
            }
            Command::Browse { consumer, offset, limit } => self.begin_browsing(from, consumer, offset, limit),
            Command::Replay(request) => self.begin_replay(from, *request, cx),
            Command::Cancel(consumer) => self.cancel(from, consumer, false, cx),
            Command::Detach(consumer) => self.cancel(from, consumer, true, cx),
            Command::Sync if self.doomed.is_empty() => self.reply_after_sync(from, Reply::Done, cx),
            Command::Sync => self.doomed.push_back(Doomed::Sync(from)),
            Command::Meter { consumer, metered } => self.set_allowance(consumer, |_| metered.then_some(0)),
            // By the time of another allowance, the message might have left memory again, or another might be first.
            Command::Allow { .. } if self.head_is_on_disk() || self.awaits_sync() => {
                self.postponed.push((from, command))
            }
            Command::Allow { consumer, count } => {
                self.set_allowance(consumer, |allowance| allowance.map(|_| count));
                self.dispatch(cx);
                if let Some(slot) = self.consumers.slot_of(consumer) {
                    // If it asks again at once, it has had all the room that there was.
                    self.consumers.close_question(slot);
                    let allowance = &mut self.consumers.get(slot).allowance;
                    *allowance = allowance.map(|_| 0);
                }
                cx.post.notify(from, Notice::Spent(count));
            }
            Command::Deny(consumer) => {
                self.consumers.slot_of(consumer).into_iter().for_each(|slot| self.consumers.close_question(slot));
            }
        }
    }

    /// Ends the wait of a channel whose queue is no more.
    pub fn answer_for_deleted(from: Address, command: Command, post: &mut Post) {
        match command {
            Command::Settle { .. } | Command::Meter { .. } | Command::Deny(_) => {}
            Command::Allow { count, .. } => post.notify(from, Notice::Spent(count)),
            Command::Consume(wish) => wish.answer(from, Reply::Gone, post),
            _ => post.reply(from, Reply::Gone),
        }
    }

    /// The consumer's connection has room again.
    pub fn wake(&mut self, consumer: ConsumerId, cx: &mut Context) {
        self.set_allowance(consumer, |allowance| allowance);
        self.advance(cx);
    }

    fn head_is_on_disk(&mut self) -> bool {
        self.lane_to_serve().is_some_and(|lane| self.lanes.lane(lane).head().is_none())
    }

    fn set_allowance(&mut self, consumer: ConsumerId, change: impl FnOnce(Option<u32>) -> Option<u32>) {
        if let Some(slot) = self.consumers.slot_of(consumer) {
            let allowance = &mut self.consumers.get(slot).allowance;
            *allowance = change(*allowance);
            self.consumers.wake(slot);
        }
    }

    pub fn ready_count(&self) -> u32 {
        self.lanes.ready().count.try_into().unwrap_or(u32::MAX)
    }

    fn counts(&self) -> Reply {
        Reply::Counts { messages: self.ready_count(), consumers: self.consumers.count() as u32 }
    }

    pub(super) fn reply_after_sync(&self, to: Address, reply: Reply, cx: &mut Context) {
        match self.definition.survives_restart() {
            true => cx.common.journal.defer(to.connection.shard, Item::Reply { to, reply }),
            false => cx.post.reply(to, reply),
        }
    }

    fn subscribe(&mut self, from: Address, wish: &Subscription, cx: &mut Context) -> Reply {
        let alone = self.consumers.count() == 0 && !self.consumers.single_active;
        if self.consumers.exclusive || (wish.exclusive && !alone) {
            return Reply::Refused(
                ReplyCode::AccessRefused.because(format_args!("{} in exclusive use", self.definition)),
            );
        }
        let position = self.stream_position(wish.start);
        self.consumers.subscribe(from, wish, position, &mut cx.common.outlets);
        Reply::Done
    }

    fn cancel(&mut self, from: Address, consumer: ConsumerId, take_back: bool, cx: &mut Context) {
        if take_back {
            self.getters.retain(|getter| {
                let waits = getter.id == consumer;
                if waits {
                    cx.post.reply(getter.address, Reply::Done);
                }
                !waits
            });
        }
        if self.dismiss_consumer(consumer, take_back, cx) && self.is_abandoned() {
            return self.end(Some((from, Reply::Done)), cx);
        }
        cx.post.reply(from, Reply::Done);
    }

    /// Returns true if it was still subscribed.
    pub(super) fn dismiss_consumer(&mut self, consumer: ConsumerId, take_back: bool, cx: &mut Context) -> bool {
        let Some(slot) = self.consumers.slot_of(consumer) else { return false };
        let was_subscribed = self.consumers.unsubscribe(slot, &mut cx.common.outlets);
        while take_back && let Some((_, held)) = self.consumers.get(slot).held.take_through(u64::MAX) {
            self.judge(held.receipt.into(), Verdict::Fail, cx);
        }
        self.consumers.review(slot);
        self.last_used = cx.now;
        was_subscribed
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.definition.auto_delete && self.consumers.count() == 0
    }

    #[inline]
    fn settle(&mut self, consumer: ConsumerId, first: u64, count: u32, verdict: Verdict, cx: &mut Context) {
        let Some(slot) = self.consumers.slot_of(consumer) else { return };
        let mut numbers = first..first + u64::from(count);
        while let Some(number) = numbers.next() {
            let held = &mut self.consumers.get(slot).held;
            let Some(mut span) = held.take(number).map(|held| Span::from(held.receipt)) else { continue };
            while verdict == Verdict::Ack
                && !numbers.is_empty()
                && held.take_if(numbers.start, |next| span.absorb(next.receipt)).is_some()
            {
                numbers.start += 1;
            }
            self.judge(span, verdict, cx);
        }
        self.consumers.review(slot);
    }

    /// Only an ack is about more than one message.
    #[inline]
    fn judge(&mut self, span: Span, verdict: Verdict, cx: &mut Context) {
        self.counters.add(Counter::Acked, if verdict == Verdict::Ack { span.tally.count } else { 0 });
        let receipt =
            Receipt { seq: span.first, lane: span.lane, kept: span.kept, body_bytes: span.tally.bytes as u32 };
        match verdict {
            // Reading a stream removes nothing, so a verdict only makes room.
            _ if self.stream.is_some() => {}
            Verdict::Ack => self.finish(span, cx),
            Verdict::Discard => self.doom(receipt, Reason::Rejected, cx),
            Verdict::Return | Verdict::Fail => self.give_back(receipt, verdict, cx),
        }
    }

    fn purge(&mut self, cx: &mut Context) {
        self.cancel_retries();
        self.lanes.iter_mut().filter(|lane| lane.number() != OUTBOX).for_each(|lane| lane.purge());
        self.tidy(cx);
        self.forget_settled_attempts(cx);
    }

    fn delete(&mut self, from: Address, if_unused: bool, if_empty: bool, cx: &mut Context) {
        let obstacle = match () {
            () if if_empty && self.ready_count() > 0 => "not empty",
            () if if_unused && self.consumers.count() > 0 => "in use",
            () => return self.end(Some((from, self.counts())), cx),
        };
        cx.post.reply(
            from,
            Reply::Refused(ReplyCode::PreconditionFailed.because(format_args!("{} {obstacle}", self.definition))),
        );
    }

    /// Starts the queue's deletion. `answer` is sent when every shard has forgotten it.
    pub(super) fn end(&mut self, answer: Option<(Address, Reply)>, cx: &mut Context) {
        self.dismiss_clients(cx);
        self.purge(cx);
        self.ending = Some(answer);
    }

    /// Tells everybody who waits for this queue that it is gone.
    pub fn dismiss(mut self, cx: &mut Context) {
        self.dismiss_clients(cx);
        self.turn_callers_away(cx);
        self.postponed.drain(..).for_each(|(from, command)| Self::answer_for_deleted(from, command, cx.post));
        if let Some(Some((to, reply))) = self.ending.take() {
            cx.post.reply(to, reply);
        }
        if self.definition.queue_type == QueueType::Gate && self.definition.survives_restart() {
            // A crash may yet undo the deletion. If the gate then counted from zero again, the queues behind it
            // would take new messages for old ones.
            self.flush(cx);
            cx.common.journal.drop_when_saved(self.uid());
        } else if self.definition.survives_restart() || self.lanes.iter().any(|lane| lane.has_used_disk()) {
            cx.common.journal.lazy(cx.now).drop_queue(self.uid());
        }
    }

    fn dismiss_clients(&mut self, cx: &mut Context) {
        for consumer in std::mem::take(&mut self.consumers).iter() {
            if let Some(outlet) = consumer.outlet {
                cx.common.outlets.leave(outlet);
                cx.post.notify(consumer.address, Notice::Cancelled(consumer.id));
            }
        }
        let askers = self.getters.drain(..).chain(self.browsers.drain(..).map(|browser| browser.viewer));
        let replay = self.replay.take().map(|replay| replay.from);
        askers.map(|asker| asker.address).chain(replay).for_each(|to| cx.post.reply(to, Reply::Gone));
    }
}

impl Subscription {
    fn answer(&self, to: Address, reply: Reply, post: &mut Post) {
        match (self.resumed, reply) {
            (false, reply) => post.reply(to, reply),
            (true, Reply::Done) => {}
            (true, _) => post.notify(to, Notice::Cancelled(self.consumer)),
        }
    }
}
