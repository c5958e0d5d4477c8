//! Messages going out to consumers.

use super::consumers::{Consumer, Held};
use super::dead_letter::Reason;
use super::receipt::Found;
use super::rewrite::Revision;
use super::{Context, Queue};
use crate::mail::{Counter, Counters, Reply};
use crate::store::message::Flags;

/// A header that only this delivery carries.
pub(super) type Annotation = Option<(&'static str, i64)>;

impl Queue {
    #[inline]
    pub(super) fn has_takers(&self) -> bool {
        self.consumers.in_rotation() > 0 || !self.getters.is_empty()
    }

    /// Hands out ready messages while somebody can take them.
    pub(super) fn dispatch(&mut self, cx: &mut Context) {
        let (uid, may_expire, ttl) = (self.uid(), self.may_expire(), self.settings.message_ttl);
        let paused = cx.common.quiet || self.replay.is_some() || self.has_many_doomed();
        while cx.fuel > 0 && !paused && self.has_takers() && !self.awaits_sync() {
            let Some(lane) = self.lane_to_serve() else {
                self.counters.add(Counter::GotEmpty, self.getters.len() as u64);
                return self.getters.drain(..).for_each(|getter| cx.post.reply(getter.address, Reply::Done));
            };
            let remaining = self.getters.front().map(|_| self.ready_count() - 1);
            let Some(found) = self.lanes.lane(lane).head() else { return };
            let (receipt, flags) = (found.receipt, found.run.flags);
            if may_expire
                && !self.grace.covers(&found)
                && super::expiry::deadline(found.message, ttl).is_some_and(|deadline| deadline <= cx.now)
            {
                if self.reprieve(cx).is_some() {
                    return;
                }
                self.bury_head(receipt, Reason::Expired, cx);
                continue;
            }
            let slot = match self.getters.pop_front() {
                Some(getter) => self.consumers.add(getter),
                None => match self.consumers.next(uid, cx) {
                    Some(slot) => slot,
                    None => return,
                },
            };
            // Messages go in runs unless each needs a look, or others have their turns in between.
            let one_by_one = may_expire
                || flags.has(Flags::BLIND_COPY)
                || self.retries.as_ref().is_some_and(|retries| retries.is_counting());
            let mut most = match one_by_one
                || remaining.is_some()
                || self.consumers.in_rotation() > 1
                || self.lanes_take_turns()
            {
                true => receipt.tally(),
                false => self.consumers.room(slot, cx),
            };
            if let Some(withheld) = self.withheld(lane) {
                most.count = most.count.min(withheld.start.saturating_sub(receipt.seq));
            }
            let found = self.lanes.of(receipt).head_run(receipt.seq, most);
            let consumer = self.consumers.get(slot);
            let annotation = self.retries.as_ref().and_then(|retries| retries.annotation(receipt));
            consumer.hand_over(&found, annotation, remaining, &mut self.counters, cx);
            let (no_ack, timeout, span, bytes) =
                (consumer.no_ack, consumer.timeout, found.span(), found.run.bytes.len());

            let source = self.lanes.of(receipt);
            source.pass(span.tally.count as u32, bytes);
            source.take(span);
            self.served(lane);
            match no_ack {
                true => self.finish(span, cx),
                false => self.watch_for_timeout(timeout, cx.now),
            }
            if remaining.is_some() {
                self.consumers.review(slot);
            }
        }
    }
}

impl Consumer {
    /// `remaining` makes it the answer to a `basic.get`.
    #[inline]
    pub(super) fn hand_over(
        &mut self,
        found: &Found,
        annotation: Annotation,
        remaining: Option<u32>,
        counters: &mut Counters,
        cx: &mut Context,
    ) {
        let mut run = found.run;
        if annotation.is_some() || run.flags.has(Flags::BLIND_COPY) {
            let hidden = |name: &[u8]| name == b"BCC" || annotation.is_some_and(|(own, _)| own.as_bytes() == name);
            run = cx.common.rewriter.revise(found.message, Revision::none(found.message), hidden, |headers| {
                annotation.into_iter().for_each(|(name, value)| headers.push(name, value));
            });
            cx.fuel -= 2;
        }
        cx.post.deliver(self.address, self.id, found.redelivered, remaining, &run);
        cx.fuel -= 1 + run.count as i32;
        if let Some(outlet) = self.outlet {
            cx.common.outlets.spend(outlet, run.bytes.len());
        }
        if !self.no_ack {
            self.held.extend(self.delivered, found.receipts().map(|receipt| Held { receipt, since: cx.now }));
            self.delivered += u64::from(run.count);
            self.allowance = self.allowance.map(|allowance| allowance.saturating_sub(run.count));
        }
        counters.add_deliveries(run.count.into(), remaining.is_some(), self.no_ack, found.redelivered);
    }
}
