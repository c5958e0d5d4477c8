//! Work other than messages, done one request at a time by the control connection.

use anyhow::{Result, ensure};
use leveret::protocol::method::*;
use leveret::protocol::{Properties, TableBuf, frame};
use mio::Token;

use super::plan::Plan;
use super::routes;
use super::topology::{self, CHANNEL};
use crate::clock::{self, MILLISECOND};
use crate::net::{Dialer, Link};
use crate::settings::{Chore, ExchangeType};

const POLL_INTERVAL: u64 = 10 * MILLISECOND;

pub struct Worker {
    chore: Chore,
    step: usize,
    started: u64,
    not_before: u64,
    /// While a backlog expires: how much was left, and since when.
    left: (u64, u64),
    /// How long a chore that does not repeat took.
    pub took: Option<u64>,
}

/// Messages expire at the head of a queue, so one that never does holds back all behind it until it is taken.
pub fn publish_plug(link: &mut Link, plan: &Plan) {
    let Link { wire, .. } = link;
    frame::write_method(&mut wire.out, CHANNEL, &BasicPublish { key: plan.queues[0].as_bytes(), ..Default::default() });
    frame::write_header(&mut wire.out, CHANNEL, Properties::EMPTY, 0);
}

impl Worker {
    pub fn new(chore: Chore, now: u64) -> Self {
        Self { chore, step: 0, started: now, not_before: 0, left: (u64::MAX, now), took: None }
    }

    pub fn is_ready(&self, link: &Link, now: u64) -> bool {
        self.took.is_none() && now >= self.not_before && link.is_settled()
    }

    /// Makes the next request, and says whether the last one completed a cycle.
    pub fn advance(
        &mut self,
        link: &mut Link,
        plan: &Plan,
        dialer: &mut Dialer,
        token: Token,
        now: u64,
    ) -> Result<bool> {
        let (step, queue) = (self.step, &*plan.queues[0]);
        self.step += 1;
        let (exchange, kind) = match plan.settings.exchange_type {
            Some(kind) => (plan.bound_exchange(), kind),
            None => ("amq.direct".into(), ExchangeType::Direct),
        };
        // No message matches these.
        let spare_route = |n| routes::binding(kind, routes::binding_count(&plan.settings) + n);
        let steps = if self.chore == Chore::Bindings { 2 } else { 3 };
        match (self.chore, if self.chore.repeats() { step % steps } else { step }) {
            (Chore::Queues, 0) => plan.declare_queue(link, &plan.chore_queue(), TableBuf::new()),
            (Chore::Queues, 1) => topology::bind(link, &plan.chore_queue(), &exchange, &spare_route(step / steps)),
            (Chore::Queues, _) => topology::delete(link, &plan.chore_queue()),
            (Chore::Connections, 0) => link.close(),
            (Chore::Connections, 1) => *link = dialer.dial(token)?,
            (Chore::Connections, _) => link.call(CHANNEL, &ChannelOpen::default()),
            (Chore::Bindings, 0) => topology::bind(link, queue, &exchange, &spare_route(step / steps)),
            (Chore::Bindings, _) => {
                let (key, arguments) = spare_route(step / steps);
                let arguments = arguments.as_table();
                link.call(CHANNEL, &QueueUnbind { queue, exchange: &exchange, key: &key, arguments, ticket: 0 });
            }
            (Chore::Purge, 0) => link.call(CHANNEL, &QueuePurge { queue, ..Default::default() }),
            (Chore::Delete, 0) => topology::delete(link, queue),
            (Chore::Expire, 0) => link.call(CHANNEL, &BasicGet { queue, no_ack: true, ticket: 0 }),
            (Chore::Expire, _) if step == 1 || link.peer.messages > 0 => {
                let left = std::mem::take(&mut link.peer.messages);
                if left != self.left.0 {
                    self.left = (left, now);
                }
                ensure!(
                    now - self.left.1 < clock::nanos(plan.settings.timeout),
                    "stalled: {left} messages do not expire"
                );
                topology::count(link, CHANNEL, queue);
                self.not_before = now + POLL_INTERVAL;
            }
            (Chore::Purge | Chore::Delete | Chore::Expire, _) => self.took = Some(now - self.started),
        }
        Ok(self.chore.repeats() && step > 0 && step % steps == 0)
    }

    /// Whether it may stop here and leave the control connection open and nothing half done.
    pub fn is_between_cycles(&self) -> bool {
        match self.chore {
            _ if self.step == 0 => false,
            Chore::Bindings => self.step.is_multiple_of(2),
            Chore::Queues | Chore::Connections => self.step.is_multiple_of(3),
            Chore::Purge | Chore::Delete | Chore::Expire => self.took.is_some(),
        }
    }
}
