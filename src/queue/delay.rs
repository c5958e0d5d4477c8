//! Delayed messages, at the gate of their exchange.
//!
//! A delayed message waits in lane 0, from which only its due time and its number stay in memory: 16 bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::expiry::after;
use super::lanes::OUTBOX;
use super::rewrite::Revision;
use super::{Context, Queue};
use crate::mail::Run;
use crate::routing::delay_of;
use crate::store::Message;

const WAITING_ROOM: u16 = 0;
/// Releasing stops while this many messages wait to be forwarded.
const MAX_RELEASED: u64 = 8192;

/// Due times and sequence numbers, soonest first.
#[derive(Default)]
pub struct Delays(BinaryHeap<Reverse<(u64, u64)>>);

impl Queue {
    /// Returns false if it is to pass at once.
    pub(super) fn delay(&mut self, message: Message, run: &Run, cx: &mut Context) -> bool {
        let waits = self.delays.is_some() && delay_of(message.properties()).is_some();
        if waits {
            self.lanes.lane(WAITING_ROOM).append(run, cx.common);
        }
        waits
    }

    /// Moves the messages that are due to the outbox, and returns when the next one is.
    pub(super) fn release_delayed(&mut self, cx: &mut Context) -> Option<u64> {
        let Delays(delays) = &mut **self.delays.as_mut()?;
        // New messages, and after a restart all of them, are read once to learn their due times.
        let lane = self.lanes.lane(WAITING_ROOM);
        while cx.fuel > 0
            && let Some(found) = lane.head()
        {
            let receipt = found.receipt;
            let due = after(found.message.arrival(), delay_of(found.message.properties()).unwrap_or(0));
            delays.push(Reverse((due, receipt.seq)));
            lane.take(receipt);
            cx.fuel -= 2;
        }
        while let Some(&Reverse((due, seq))) = delays.peek() {
            if due > cx.now {
                return Some(due);
            }
            if cx.fuel <= 0 || self.lanes.lane(OUTBOX).ready().count >= MAX_RELEASED {
                return None;
            }
            let found = self.lanes.lane(WAITING_ROOM).fetch(seq)?;
            let (receipt, message) = (found.receipt, found.message);
            // As RabbitMQ's plugin does, which also keeps a second delayed exchange from delaying it again.
            let waited = -delay_of(message.properties()).unwrap_or(0).cast_signed();
            let revision = Revision { arrival: cx.now, ..Revision::none(message) };
            let mut rewriter = std::mem::take(&mut cx.common.rewriter);
            let released = rewriter.revise(
                message,
                revision,
                |name| name == b"x-delay",
                |headers| headers.push("x-delay", waited),
            );
            self.lanes.lane(OUTBOX).append(&released, cx.common);
            cx.common.rewriter = rewriter;
            self.lanes.of(receipt).settle(receipt);
            delays.pop();
            cx.fuel -= 8;
        }
        delays.shrink_to(64);
        None
    }
}
