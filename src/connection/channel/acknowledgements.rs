//! `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use super::Channel;
use crate::connection::Context;
use crate::mail::{Counter, Verdict};
use crate::protocol::{Exception, ReplyCode};

/// A delivery as its queue knows it: by its consumer, and its number among that consumer's.
#[derive(Debug, Clone, Copy)]
pub struct Unacked {
    pub slot: u32,
    pub number: u64,
}

impl Channel {
    #[inline]
    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        verdict: Verdict,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let unknown = || ReplyCode::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"));
        cx.fuel -= 1;
        if multiple {
            let last =
                if tag == 0 { u64::MAX } else { self.unacked.contains(tag).then_some(tag).ok_or_else(unknown)? };
            match &mut self.transaction {
                Some(transaction) => {
                    let settled = std::iter::from_fn(|| self.unacked.take_through(last));
                    transaction.settlements.extend(settled.map(|(tag, unacked)| (tag, unacked, verdict)));
                }
                None => self.settle_through(last, verdict, cx),
            }
        } else {
            let unacked = self.unacked.take(tag).ok_or_else(unknown)?;
            match &mut self.transaction {
                Some(transaction) => transaction.settlements.push((tag, unacked, verdict)),
                None => self.tell_queue(unacked, 1, verdict, cx),
            }
        }
        self.share_out(cx);
        Ok(())
    }

    fn settle_through(&mut self, last: u64, verdict: Verdict, cx: &mut Context) {
        while let Some((_, first)) = self.unacked.take_through(last) {
            let mut count = 1;
            while self
                .unacked
                .take_oldest_if(|tag, next| {
                    tag <= last && (next.slot, next.number) == (first.slot, first.number + count)
                })
                .is_some()
            {
                count += 1;
            }
            self.tell_queue(first, count, verdict, cx);
        }
    }

    /// Settles `count` consecutive deliveries of one consumer.
    #[inline]
    pub(super) fn tell_queue(
        &mut self,
        Unacked { slot, number }: Unacked,
        count: u64,
        verdict: Verdict,
        cx: &mut Context,
    ) {
        let consumer = &self.consumers[slot as usize];
        cx.post.settle(consumer.queue.id, self.address, consumer.id, number..number + count, verdict);
        self.consumers.settled(slot as usize, count as usize);
        cx.common.count(&mut self.counters, Counter::Acked, if verdict == Verdict::Ack { count } else { 0 });
    }

    /// As in RabbitMQ, it is no part of a transaction.
    pub(super) fn recover(&mut self, cx: &mut Context) {
        self.settle_through(u64::MAX, Verdict::Return, cx);
        self.share_out(cx);
    }
}
