//! Time to live, of messages and of the queue itself.
//!
//! As in RabbitMQ, a message expires only when it is at the head, and an expired one is never delivered.

use super::dead_letter::Reason;
use super::recovery::Fact;
use super::{Context, Queue};
use crate::mail::parse_expiration;
use crate::protocol::Property;
use crate::store::Message;
use crate::store::message::Flags;
use crate::topology::{MAX_MILLIS, QueueType};

/// The first millisecond in which `delay` has surely passed since some moment in millisecond `start`.
#[inline]
pub(super) fn after(start: u64, delay: u64) -> u64 {
    start + delay.min(MAX_MILLIS) + u64::from(delay > 0)
}

#[inline]
pub(super) fn deadline(message: Message, queue_ttl: Option<u64>) -> Option<u64> {
    let own =
        message.flags().has(Flags::EXPIRES).then(|| parse_expiration(message.properties().get(Property::Expiration)?));
    own.flatten().into_iter().chain(queue_ttl).min().map(|ttl| after(message.arrival(), ttl))
}

impl Queue {
    #[inline]
    pub(super) fn may_expire(&self) -> bool {
        self.has_expirations || self.settings.message_ttl.is_some()
    }

    pub(super) fn deadline(&self, message: Message) -> Option<u64> {
        deadline(message, self.settings.message_ttl)
    }

    /// After a restart, only queues with this note read their heads to see when they expire.
    pub(super) fn note_expirations(&mut self, cx: &mut Context) {
        if !self.has_expirations && matches!(self.definition.queue_type, QueueType::Classic | QueueType::Quorum) {
            self.has_expirations = true;
            self.note(Fact::HasExpirations, 0, Some([0; 3]), cx);
        }
    }

    /// Returns when the next message expires.
    pub(super) fn expire_messages(&mut self, cx: &mut Context) -> Option<u64> {
        if !self.may_expire() || self.grace.is_running() {
            return None;
        }
        let (mut earliest, mut below) = (None, u16::MAX);
        while let Some(number) = { self.lanes.occupied().map(|lane| lane.number()).find(|&number| number < below) } {
            earliest = earliest.into_iter().chain(self.expire_lane(number, cx)).min();
            below = number;
        }
        earliest
    }

    fn expire_lane(&mut self, number: u16, cx: &mut Context) -> Option<u64> {
        while cx.fuel > 0 && self.reprieve(cx).is_none() {
            let lane = self.lanes.lane(number);
            match lane.head_deadline {
                Some((seq, deadline)) if Some(seq) == lane.head_seq() && deadline > cx.now => {
                    return Some(deadline).filter(|&deadline| deadline != u64::MAX);
                }
                _ => {}
            }
            let found = lane.head()?;
            let (receipt, deadline) = (found.receipt, deadline(found.message, self.settings.message_ttl));
            match deadline {
                Some(deadline) if deadline <= cx.now => self.bury_head(receipt, Reason::Expired, cx),
                _ => lane.head_deadline = Some((receipt.seq, deadline.unwrap_or(u64::MAX))),
            }
        }
        None
    }

    /// Deletes a queue that has gone unused for its `x-expires`, or returns when that will be.
    pub(super) fn expire_queue(&mut self, cx: &mut Context) -> Option<u64> {
        let unused = self.consumers.count() == 0 && self.ending.is_none();
        let deadline = after(self.last_used, self.settings.expires.filter(|_| unused)?);
        if deadline > cx.now {
            return Some(deadline);
        }
        self.end(None, cx);
        None
    }
}
