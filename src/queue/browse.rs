//! Showing messages to an operator. It changes neither their order nor their redelivered flag.

use super::consumers::Consumer;
use super::walk::{Step, Walk};
use super::{Context, Queue};
use crate::mail::{Address, ConsumerId, Counters, Reply};

/// One request ends early once it has been shown this much.
const MAX_BYTES: usize = 32 << 20;

pub struct Browser {
    pub viewer: Consumer,
    walk: Walk,
    /// How many ready messages lie behind the next one.
    remaining: u64,
    wanted: u32,
    bytes: usize,
}

impl Queue {
    pub(super) fn begin_browsing(&mut self, from: Address, consumer: ConsumerId, offset: u64, wanted: u32) {
        let (viewer, remaining) =
            (Consumer::new(consumer, from, true), self.lanes.ready().count.saturating_sub(offset));
        self.browsers.push(Browser { viewer, walk: Walk::new(&self.lanes, offset), remaining, wanted, bytes: 0 });
    }

    pub(super) fn browse(&mut self, cx: &mut Context) {
        while cx.fuel > 0
            && let Some(browser) = self.browsers.first_mut()
        {
            let step = if browser.wanted > 0 && browser.bytes < MAX_BYTES {
                browser.walk.next(&mut self.lanes)
            } else {
                Step::End
            };
            match step {
                Step::Found(mut found) => {
                    let annotation = match &self.stream {
                        Some(_) => Some(("x-stream-offset", found.receipt.seq.cast_signed())),
                        None => self.retries.as_ref().and_then(|retries| retries.annotation(found.receipt)),
                    };
                    found.redelivered &= self.stream.is_none();
                    browser.remaining = browser.remaining.saturating_sub(1);
                    (browser.wanted, browser.bytes) = (browser.wanted - 1, browser.bytes + found.run.bytes.len());
                    let remaining = browser.remaining.try_into().unwrap_or(u32::MAX);
                    browser.viewer.hand_over(&found, annotation, Some(remaining), &mut Counters::default(), cx);
                }
                Step::Skipped => cx.fuel -= 1,
                Step::Pending => return,
                Step::End => cx.post.reply(self.browsers.remove(0).viewer.address, Reply::Done),
            }
        }
    }
}
