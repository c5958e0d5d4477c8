//! `x-max-length` and `x-max-length-bytes`. They count ready messages, and of those only the bodies.

use super::dead_letter::Reason;
use super::lanes::OUTBOX;
use super::{Context, Queue};
use crate::store::{Message, Tally};
use crate::topology::Overflow;

impl Queue {
    /// A stream's limit is its retention, which drops whole segments.
    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        (self.settings.max_length.is_some() || self.settings.max_bytes.is_some()) && self.stream.is_none()
    }

    fn exceeds_limit(&self, tally: Tally) -> bool {
        self.settings.max_length.is_some_and(|max| tally.count > max)
            || self.settings.max_bytes.is_some_and(|max| tally.bytes > max)
    }

    /// Whether a new message is turned away. A `replayed` one has a safe place to stay.
    pub(super) fn refuses(&mut self, message: Message, replayed: bool, cx: &mut Context) -> bool {
        let overflow = if replayed { Overflow::Reject } else { self.settings.overflow };
        if overflow == Overflow::DropHead || !self.is_limited() {
            return false;
        }
        self.dispatch(cx);
        let mut tally = self.lanes.ready();
        tally += Tally { count: 1, bytes: message.body().len() as u64 };
        if self.settings.dead_lettering.as_ref().is_some_and(|dead_lettering| dead_lettering.at_least_once) {
            // Dead letters that nobody takes would otherwise pile up without bound.
            tally += self.lanes.get(OUTBOX).map(|lane| lane.ready()).unwrap_or_default();
            tally += self.outbox_retrying();
        }
        let refused = self.exceeds_limit(tally);
        if refused && overflow == Overflow::RejectAndDeadLetter {
            self.dead_letter_unqueued(message, Reason::MaxLength, cx);
        }
        refused
    }

    /// Drops from the head until the queue fits.
    pub(super) fn enforce_limits(&mut self, cx: &mut Context) {
        if self.settings.overflow != Overflow::DropHead || !self.is_limited() || self.grace.is_running() {
            return;
        }
        while cx.fuel > 0
            && self.exceeds_limit(self.lanes.ready())
            && self.reprieve(cx).is_none()
            && let Some(lane) = self.next_lane()
            && let Some(receipt) = self.lanes.lane(lane).head().map(|found| found.receipt)
        {
            self.bury_head(receipt, Reason::MaxLength, cx);
        }
    }
}
