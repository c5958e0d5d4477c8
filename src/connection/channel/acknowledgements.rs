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
            while let Some((tag, unacked)) = self.unacked.take_through(last) {
                self.judge(tag, unacked, verdict, cx);
            }
        } else {
            let unacked = self.unacked.take(tag).ok_or_else(unknown)?;
            self.judge(tag, unacked, verdict, cx);
        }
        self.share_out(cx);
        Ok(())
    }

    #[inline]
    fn judge(&mut self, tag: u64, unacked: Unacked, verdict: Verdict, cx: &mut Context) {
        match &mut self.transaction {
            Some(transaction) => transaction.settlements.push((tag, unacked, verdict)),
            None => self.tell_queue(unacked, verdict, cx),
        }
    }

    #[inline]
    pub(super) fn tell_queue(&mut self, Unacked { slot, number }: Unacked, verdict: Verdict, cx: &mut Context) {
        let consumer = &self.consumers[slot as usize];
        cx.post.settle(consumer.queue.id, self.address, consumer.id, number, verdict);
        self.consumers.settled(slot as usize);
        cx.common.count(&mut self.counters, Counter::Acked, u64::from(verdict == Verdict::Ack));
    }

    /// As in RabbitMQ, it is no part of a transaction.
    pub(super) fn recover(&mut self, cx: &mut Context) {
        while let Some((_, unacked)) = self.unacked.take_through(u64::MAX) {
            self.tell_queue(unacked, Verdict::Return, cx);
        }
        self.share_out(cx);
    }
}
