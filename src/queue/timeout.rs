//! The consumer time-out: a channel that holds a delivery for too long is closed.

use super::{Context, Queue};
use crate::mail::Notice;

impl Queue {
    /// A consumer with this time-out of its own was given a message.
    #[inline]
    pub(super) fn watch_for_timeout(&mut self, timeout: Option<u64>, now: u64) {
        let deadline = now + timeout.unwrap_or(self.settings.consumer_timeout) + 1;
        self.timeout_check = Some(self.timeout_check.map_or(deadline, |check| check.min(deadline)));
    }

    /// Returns when to look again.
    pub(super) fn check_timeouts(&mut self, cx: &mut Context) -> Option<u64> {
        if self.timeout_check? <= cx.now {
            let deadlines = self.consumers.iter().filter_map(|consumer| {
                let after = consumer.timeout.unwrap_or(self.settings.consumer_timeout);
                let deadline = consumer.held.oldest()?.1.since + after + 1;
                if deadline <= cx.now {
                    cx.post.notify(consumer.address, Notice::TimedOut { after });
                }
                (deadline > cx.now).then_some(deadline)
            });
            self.timeout_check = deadlines.min();
        }
        self.timeout_check
    }
}
