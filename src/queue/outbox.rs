//! What a queue publishes itself: its dead letters, or the messages that pass a gate.
//!
//! They wait in a lane like any other, and leave it only when every queue that they reach has confirmed them.

use std::collections::VecDeque;

use super::dead_letter::queues_in_cycle;
use super::deduplication::identify;
use super::lanes::OUTBOX;
use super::receipt::Receipt;
use super::{Context, Queue};
use crate::mail::{Confirm, Scope, Scopes, Sender};
use crate::routing::{Entry, QueueId, Unroutable};
use crate::store::Tally;
use crate::topology::QueueType;

/// How much may be on its way, or waiting for another try, at once.
const WINDOW: Tally = Tally { count: 8192, bytes: 4 << 20 };
/// How long a message waits after nobody took it, or it could not be routed, in milliseconds.
const RETRY_DELAY: u64 = 1000;
const FUEL_PER_MESSAGE: i32 = 4;

#[derive(Default)]
pub struct Outbox {
    /// The confirm number of the first flight.
    first: u64,
    flights: VecDeque<Flight>,
    /// The flights and the retries together.
    open: Tally,
    retries: Vec<Receipt>,
    retry_at: Option<u64>,
    /// The head took too many topic steps. Nobody is left to refuse it to, so it waits for other bindings.
    stuck_until: Option<u64>,
    targets: Vec<QueueId>,
}

struct Flight {
    receipt: Receipt,
    /// How many queues have yet to answer.
    awaited: u32,
    scopes: Scopes,
    taken: bool,
    refused: bool,
}

impl Queue {
    /// Returns when there will be something to try again.
    pub(super) fn forward(&mut self, cx: &mut Context) -> Option<u64> {
        self.lanes.get(OUTBOX)?;
        let outbox = self.outbox.get_or_insert_default();
        if outbox.retry_at.take_if(|at| *at <= cx.now).is_some() {
            for receipt in outbox.retries.drain(..) {
                outbox.open -= receipt.tally();
                self.lanes.of(receipt).requeue(receipt);
            }
        }
        let may_launch = outbox.stuck_until.is_none_or(|until| until <= cx.now || cx.common.quiet);
        while may_launch && cx.fuel > 0 && self.launch(cx).is_some() {
            cx.fuel -= FUEL_PER_MESSAGE;
            self.land(cx);
        }
        let outbox = self.outbox.as_ref()?;
        outbox.retry_at.into_iter().chain(outbox.stuck_until.filter(|&until| until > cx.now)).min()
    }

    /// Publishes the head of the outbox, if it may go.
    fn launch(&mut self, cx: &mut Context) -> Option<()> {
        let outbox = self
            .outbox
            .as_mut()
            .filter(|outbox| outbox.open.count < WINDOW.count && outbox.open.bytes < WINDOW.bytes)?;
        let vhost = cx.topology.vhost(&self.definition.vhost).ok()?;
        let lane = self.lanes.lane(OUTBOX);
        let (written, restarted_at) = (lane.written(), lane.restarted_at());
        let found = lane.head()?;
        let (receipt, message) = (found.receipt, found.message);

        // A gate must not pass a message twice. So it sends only what a restart will find under the same number,
        // and the receiver skips numbers that it has seen.
        let is_gate = self.definition.queue_type == QueueType::Gate;
        let number = outbox.first + outbox.flights.len() as u64;
        let serial_offset = (is_gate && receipt.kept).then(|| receipt.seq.wrapping_sub(number));
        if serial_offset.is_some() && receipt.seq >= written {
            return None;
        }
        let (exchange, entry) = if is_gate {
            (self.definition.name.as_bytes(), Entry::PastGate)
        } else {
            (message.exchange(), Entry::DeadLetter)
        };
        let routed = match vhost.routes().route(exchange, entry, message.envelope(), &mut cx.common.routing) {
            Err(Unroutable::TooCostly) if self.callers.as_ref().is_some_and(|it| it.awaits(receipt.seq)) => None,
            Err(Unroutable::TooCostly) if self.ending.is_none() => return self.get_stuck(cx),
            routed => Some(routed.unwrap_or_default()),
        };
        outbox.stuck_until = None;
        if is_gate && receipt.seq < restarted_at {
            self.callers.get_or_insert_default().stand_in(receipt.seq, identify(message, &self.settings));
        }
        outbox.targets.clear();
        outbox.targets.extend_from_slice(routed.unwrap_or_default());
        for queue in queues_in_cycle(message).filter_map(|name| vhost.queue(name)) {
            outbox.targets.retain(|&target| target != queue.id);
        }
        cx.post.publish(
            &outbox.targets,
            Sender::Queue { id: self.definition.id, serial_offset },
            Some(number),
            &found.run,
        );
        let awaited = outbox.targets.len() as u32;
        outbox.flights.push_back(Flight {
            receipt,
            awaited,
            scopes: cx.post.scopes(&outbox.targets),
            taken: routed.is_some_and(|queues| !queues.is_empty()),
            refused: routed.is_none(),
        });
        outbox.open += receipt.tally();
        lane.take(receipt);
        cx.fuel -= cx.common.routing.take_effort();
        Some(())
    }

    #[cold]
    fn get_stuck(&mut self, cx: &mut Context) -> Option<()> {
        if self.outbox.as_mut()?.stuck_until.replace(cx.now + RETRY_DELAY).is_none() {
            let from = self.definition.to_string();
            tracing::warn!(from, "dead letters or delayed messages wait: topic patterns take too many steps over one");
        }
        cx.fuel -= cx.common.routing.take_effort();
        self.turn_callers_away(cx);
        None
    }

    /// A queue has answered for messages that this one forwarded.
    pub fn confirmed(&mut self, confirm: &Confirm, cx: &mut Context) {
        if let Sender::Replay(_) = confirm.to {
            return self.replay_confirmed(confirm, cx);
        }
        let Some(outbox) = &mut self.outbox else { return };
        // Answers below the first flight are for messages that have been sent again.
        let [start, end] =
            [0, confirm.count.into()].map(|offset: u64| (confirm.first + offset).saturating_sub(outbox.first) as usize);
        for flight in outbox.flights.range_mut(start..end) {
            flight.awaited -= 1;
            flight.refused |= confirm.is_refusal();
        }
        self.land(cx);
    }

    /// If any message on its way may have been lost, all go again, which keeps their order.
    pub(super) fn resend_flights(&mut self, lost: Scope) {
        let Some(outbox) = &mut self.outbox else { return };
        if outbox.flights.iter().any(|flight| flight.awaited > 0 && flight.scopes.may_hold(lost)) {
            outbox.first += outbox.flights.len() as u64;
            for Flight { receipt, .. } in outbox.flights.drain(..) {
                outbox.open -= receipt.tally();
                self.lanes.of(receipt).requeue(receipt);
            }
        }
    }

    /// Deals with the flights that have all their answers, in order.
    fn land(&mut self, cx: &mut Context) {
        let at_least_once = self.settings.dead_lettering.as_ref().is_some_and(|to| to.at_least_once);
        while let Some(outbox) = &mut self.outbox
            && let Some(&Flight { receipt, awaited: 0, taken, refused, .. }) = outbox.flights.front()
        {
            outbox.flights.pop_front();
            outbox.first += 1;
            if at_least_once && (refused || !taken) && self.ending.is_none() {
                outbox.retries.push(receipt);
                outbox.retry_at.get_or_insert(cx.now + RETRY_DELAY);
                continue;
            }
            outbox.open -= receipt.tally();
            self.lanes.of(receipt).settle(receipt);
            // A duplicate may wait behind the numbers of transient messages that a restart took.
            self.answer_callers(if self.outbox_is_drained() { u64::MAX } else { receipt.seq + 1 }, refused, cx);
        }
    }

    pub(super) fn outbox_is_stuck(&self) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.stuck_until.is_some())
    }

    /// Whether all that can be forwarded has been.
    pub(super) fn outbox_is_drained(&self) -> bool {
        self.lanes.get(OUTBOX).is_none_or(|lane| lane.ready().count == 0)
            && self.outbox.as_ref().is_none_or(|outbox| outbox.flights.is_empty())
    }

    pub(super) fn outbox_retrying(&self) -> Tally {
        self.outbox.as_ref().filter(|outbox| !outbox.retries.is_empty()).map(|outbox| outbox.open).unwrap_or_default()
    }
}
