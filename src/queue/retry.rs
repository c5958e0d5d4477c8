//! Messages that come back from a consumer: delivery counts, the delivery limit, and retries with back-off.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::HashMap;

use super::dead_letter::Reason;
use super::delivery::Annotation;
use super::expiry::after;
use super::receipt::Receipt;
use super::recovery::Fact;
use super::{Context, Queue};
use crate::mail::Verdict;
use crate::store::Note;
use crate::topology::{QueueType, Retry};

#[derive(Default)]
pub struct Retries {
    /// How often each message that has come back did so, by [`key`].
    attempts: HashMap<u64, u32>,
    /// Messages that sit out their back-off, soonest first. They are neither ready nor held by a consumer.
    waiting: BinaryHeap<Reverse<(u64, Receipt)>>,
}

const LANE_SHIFT: u32 = 56;

fn key(receipt: Receipt) -> u64 {
    u64::from(receipt.lane) << LANE_SHIFT | receipt.seq
}

fn lane_and_seq(key: u64) -> (u16, u64) {
    ((key >> LANE_SHIFT) as u16, key & ((1 << LANE_SHIFT) - 1))
}

impl Retries {
    #[inline]
    pub fn annotation(&self, receipt: Receipt) -> Annotation {
        self.attempts.get(&key(receipt)).map(|&count| ("x-delivery-count", count.into()))
    }

    pub fn is_counting(&self) -> bool {
        !self.attempts.is_empty()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}

fn back_off(retry: Retry, attempt: u32) -> u64 {
    let factor = retry.multiplier.map_or(attempt.into(), |multiplier| multiplier.saturating_pow(attempt - 1));
    retry.min.saturating_mul(factor).min(retry.max)
}

impl Queue {
    fn counts_deliveries(&self) -> bool {
        self.settings.delivery_limit.is_some()
            || self.settings.retry.is_some()
            || self.definition.queue_type == QueueType::Quorum
    }

    #[inline]
    pub(super) fn give_back(&mut self, receipt: Receipt, verdict: Verdict, cx: &mut Context) {
        if !self.counts_deliveries() {
            return self.lanes.of(receipt).requeue(receipt);
        }
        let retries = self.retries.get_or_insert_default();
        let attempt =
            *retries.attempts.entry(key(receipt)).and_modify(|count| *count = count.saturating_add(1)).or_insert(1);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(attempt) > limit) {
            return self.doom(receipt, Reason::DeliveryLimit, cx);
        }
        let applies = |retry: &Retry| if verdict == Verdict::Fail { retry.when_failed } else { retry.when_returned };
        let due = self.settings.retry.filter(applies).map(|retry| after(cx.now, back_off(retry, attempt)));
        match due {
            Some(due) => retries.waiting.push(Reverse((due, receipt))),
            None => self.lanes.of(receipt).requeue(receipt),
        }
        if receipt.kept {
            self.note(
                Fact::Attempts,
                key(receipt),
                Some([attempt.into(), due.unwrap_or(0), receipt.body_bytes.into()]),
                cx,
            );
        }
    }

    /// Makes ready the messages whose back-off is over, and returns when the next one's will be.
    pub(super) fn release_retries(&mut self, cx: &mut Context) -> Option<u64> {
        let waiting = &mut self.retries.as_mut()?.waiting;
        while let Some(&Reverse((due, receipt))) = waiting.peek() {
            if due > cx.now || cx.fuel <= 0 {
                return Some(due);
            }
            waiting.pop();
            self.lanes.of(receipt).requeue(receipt);
            cx.fuel -= 4;
        }
        None
    }

    /// Makes all waiting messages ready.
    pub(super) fn cancel_retries(&mut self) {
        let waiting = self.retries.as_mut().map(|retries| std::mem::take(&mut retries.waiting));
        waiting.into_iter().flatten().for_each(|Reverse((_, receipt))| self.lanes.of(receipt).requeue(receipt));
    }

    pub(super) fn forget_attempts(&mut self, receipt: Receipt, cx: &mut Context) {
        let counted = self.retries.as_mut().and_then(|retries| retries.attempts.remove(&key(receipt)));
        if counted.is_some() && receipt.kept {
            self.note(Fact::Attempts, key(receipt), None, cx);
        }
        // After a storm, the table's room goes back.
        self.retries.take_if(|retries| retries.attempts.is_empty() && retries.attempts.capacity() > 1024);
    }

    pub(super) fn forget_settled_attempts(&mut self, cx: &mut Context) {
        let Some(retries) = &mut self.retries else { return };
        let is_settled = |key: &u64, _: &mut u32| {
            let (lane, seq) = lane_and_seq(*key);
            self.lanes.get(lane).is_none_or(|lane| !lane.live().contains(seq))
        };
        let settled: Vec<_> = retries.attempts.extract_if(is_settled).collect();
        settled.into_iter().for_each(|(key, _)| self.note(Fact::Attempts, key, None, cx));
    }

    pub(super) fn recover_attempts(&mut self, key: u64, [attempt, due, body_bytes]: Note, now: u64) {
        let (lane, seq) = lane_and_seq(key);
        let receipt = Receipt { seq, lane, kept: true, body_bytes: body_bytes as u32 };
        if !self.lanes.of(receipt).live().contains(seq) {
            // A repair has given the message up.
            return;
        }
        let retries = self.retries.get_or_insert_default();
        retries.attempts.insert(key, attempt as u32);
        if due > now {
            self.lanes.of(receipt).withhold(receipt);
            retries.waiting.push(Reverse((due, receipt)));
        }
    }
}
