//! Messages coming in, and their confirms.

use super::deduplication::identify;
use super::serials::Resent;
use super::{Context, Queue};
use crate::mail::{Counter, Outcome, Run, Sender};
use crate::store::Message;
use crate::store::message::Flags;
use crate::topology::QueueType;

/// What became of a published message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Accepted,
    /// Dropped, as the queue has had it before.
    Duplicate,
    Refused,
    /// The queue is being deleted.
    Gone,
    /// A gate has it, and confirms it when the queues behind have.
    Passing,
}

/// A published message pays for the work that it may set off, such as pushing another out as a dead letter.
const FUEL_PER_MESSAGE: i32 = 32;

impl Queue {
    /// `confirm` is the first message's number, if the sender wants confirms.
    #[inline]
    pub fn publish(&mut self, run: &Run, from: Sender, confirm: Option<u64>, cx: &mut Context) {
        let kept = self.lanes.keep().keeps(run.flags);
        self.counters.add(Counter::Published, run.count.into());
        if run.flags.has(Flags::EXPIRES) {
            self.note_expirations(cx);
        }
        let resent = if kept { self.count_resent(from, confirm, run.count, cx) } else { Resent::default() };
        // A queue that forwards has no socket to stop reading, so late confirms slow it instead.
        let after_sync = kept || (!matches!(from, Sender::Channel(_)) && self.is_on_disk());

        // A crash may have taken a forwarded message from this queue after a consumer had seen it.
        let maybe_seen = matches!(from, Sender::Queue { .. }) && Message::first(run.bytes).arrival() <= self.revived_at;

        if resent.count == 0 && !maybe_seen && !self.looks_at_each_message() {
            self.append(0, run, cx);
            confirm.into_iter().for_each(|first| cx.confirm(from, first, run.count, Outcome::Taken, after_sync));
            return;
        }
        for (index, message) in (0..).zip(run.messages()) {
            let ticket = confirm.map(|first| (from, first + index));
            cx.fuel += FUEL_PER_MESSAGE;
            let admission = match () {
                () if index < resent.doubtful => Admission::Refused,
                () if index < resent.count => Admission::Duplicate,
                () => {
                    if maybe_seen {
                        self.lanes.lane(self.lane_for(message)).expect_redelivery();
                    }
                    self.admit(message, &Run::of(message, run.owner), ticket, cx)
                }
            };
            if admission == Admission::Refused && kept {
                self.note_refusal(from, ticket.map(|(_, number)| number), cx);
            }
            let (outcome, after_sync) = match admission {
                Admission::Accepted => (Outcome::Taken, after_sync),
                Admission::Gone => (Outcome::Gone, after_sync),
                // The original may be persistent, and not synced yet.
                Admission::Duplicate => (Outcome::Taken, self.definition.survives_restart()),
                Admission::Refused => (Outcome::Refused, false),
                Admission::Passing => continue,
            };
            ticket.into_iter().for_each(|(to, number)| cx.confirm(to, number, 1, outcome, after_sync));
        }
    }

    #[inline]
    fn looks_at_each_message(&self) -> bool {
        self.has_priorities()
            || self.may_expire()
            || self.is_limited()
            || self.settings.deduplication.is_some()
            || self.definition.queue_type == QueueType::Gate
            || self.ending.is_some()
    }

    fn admit(&mut self, message: Message, run: &Run, ticket: Option<(Sender, u64)>, cx: &mut Context) -> Admission {
        if self.ending.is_some() {
            return Admission::Gone;
        }
        let replayed = matches!(ticket, Some((Sender::Replay(_), _)));
        let identity = identify(message, &self.settings).filter(|_| !replayed && !self.has_had(message));
        let duplicate = identity.is_some_and(|identity| self.remembers(identity, cx.now));
        let queue_type = self.definition.queue_type;
        let admission = match queue_type {
            QueueType::Gate => self.enter_gate(message, run, ticket, identity, duplicate, cx),
            _ if duplicate => Admission::Duplicate,
            _ if self.refuses(message, replayed, cx) => Admission::Refused,
            _ => {
                self.enqueue(message, run, cx);
                Admission::Accepted
            }
        };
        if let Some(identity) = identity.filter(|_| !duplicate && admission != Admission::Refused) {
            self.remember(identity, message, cx);
        }
        admission
    }

    fn enqueue(&mut self, message: Message, run: &Run, cx: &mut Context) {
        let lane = self.lane_for(message);
        self.append(lane, run, cx);
        if self.may_expire() || self.is_limited() {
            self.offer_newest(lane, cx);
            self.enforce_limits(cx);
            if self.deadline(message).is_some_and(|deadline| deadline <= cx.now) {
                self.expire_messages(cx);
            }
        }
    }

    #[inline]
    fn append(&mut self, lane: u16, run: &Run, cx: &mut Context) {
        self.lanes.lane(lane).append(run, cx.common);
        if self.stream.is_some() {
            self.extend_stream(run, cx);
        }
    }
}
