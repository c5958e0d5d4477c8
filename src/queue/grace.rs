//! A consumer that has room gets a new message even with a TTL or a length limit of zero.
//!
//! Whether one under global prefetch has room, only its channel knows, and a deduplicating queue must sync the message
//! first. Meanwhile nothing expires and nothing is pushed out.

use smallvec::SmallVec;

use super::receipt::Found;
use super::{Context, Queue};

/// By lane, the first of the messages that consumers have yet to pass over.
#[derive(Default)]
pub struct Grace(SmallVec<[(u16, u64); 1]>);

impl Grace {
    #[inline]
    pub fn is_running(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    pub fn covers(&self, found: &Found) -> bool {
        !found.redelivered
            && self.0.iter().any(|&(lane, first)| lane == found.receipt.lane && first <= found.receipt.seq)
    }
}

impl Queue {
    /// Gives consumers their chance at the message that has just been added to a lane.
    pub(super) fn offer_newest(&mut self, lane: u16, cx: &mut Context) {
        if self.grace.0.iter().all(|&(other, _)| other != lane) {
            self.grace.0.push((lane, self.lanes.lane(lane).next_seq() - 1));
        }
        self.offer(cx);
    }

    #[inline]
    pub(super) fn offer(&mut self, cx: &mut Context) {
        self.dispatch(cx);
        let is_undecided = self.consumers.has_open_question() || (self.awaits_sync() && self.has_takers());
        if !is_undecided {
            self.grace.0.clear();
        }
    }
}
