//! Dead letters, and the headers that record their deaths.
//!
//! A message that dies is settled and its copy enters the outbox in one batch, so a crash finds it in one or the other.

use super::lanes::OUTBOX;
use super::receipt::Receipt;
use super::rewrite::{Revision, Rewriter};
use super::{Context, Queue};
use crate::mail::{Address, Counter, Reply, Run};
use crate::protocol::{ArrayBuf, Property, Table, TableBuf, Value};
use crate::store::Message;
use crate::store::message::Flags;
use crate::topology::DeadLettering;

const FUEL_PER_BURIAL: i32 = 4;
const FUEL_PER_DEAD_LETTER: i32 = 13;
/// With this many messages doomed, consumers get no more to reject.
const MAX_DOOMED: usize = 4096;
/// With this much waiting for the store, no more dead letters are made. Nobody publishes them who could be held.
const MAX_STORE_BACKLOG: usize = 16 << 20;
/// How soon a queue looks again, in milliseconds.
const STORE_PATIENCE: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// What waits for messages to come from the disk, in order.
#[derive(Clone, Copy)]
pub enum Doomed {
    Message(Receipt, Reason),
    /// A commit, which covers the rejections before it.
    Sync(Address),
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

impl Queue {
    /// Ends the head of a lane, which is in memory.
    pub(super) fn bury_head(&mut self, receipt: Receipt, reason: Reason, cx: &mut Context) {
        self.lanes.of(receipt).take(receipt);
        let buried = self.bury(receipt, reason, cx);
        debug_assert!(buried);
    }

    /// Ends a taken message, which may be on disk only.
    pub(super) fn doom(&mut self, receipt: Receipt, reason: Reason, cx: &mut Context) {
        match self.settings.dead_lettering {
            Some(_) => self.doomed.push_back(Doomed::Message(receipt, reason)),
            None => self.finish(receipt, cx),
        }
    }

    #[inline]
    pub(super) fn has_many_doomed(&self) -> bool {
        self.doomed.len() >= MAX_DOOMED
    }

    /// If messages must wait to die, when to ask again.
    #[inline]
    pub(super) fn reprieve(&self, cx: &Context) -> Option<u64> {
        let is_behind = cx.common.journal.backlog() >= MAX_STORE_BACKLOG && !cx.common.quiet;
        (is_behind && self.settings.dead_lettering.is_some()).then(|| cx.now + STORE_PATIENCE)
    }

    pub(super) fn bury_doomed(&mut self, cx: &mut Context) {
        while cx.fuel > 0
            && self.reprieve(cx).is_none()
            && let Some(&next) = self.doomed.front()
        {
            match next {
                Doomed::Message(receipt, reason) if !self.bury(receipt, reason, cx) => break,
                Doomed::Message(..) => {}
                Doomed::Sync(from) => self.reply_after_sync(from, Reply::Done, cx),
            }
            self.doomed.pop_front();
        }
        if self.doomed.is_empty() {
            self.doomed.shrink_to(64);
        }
    }

    /// Returns false if the message must come from the disk first.
    fn bury(&mut self, receipt: Receipt, reason: Reason, cx: &mut Context) -> bool {
        cx.fuel -= FUEL_PER_BURIAL;
        if let Some(to) = &self.settings.dead_lettering {
            let Some(found) = self.lanes.of(receipt).fetch(receipt.seq) else { return false };
            let mut rewriter = std::mem::take(&mut cx.common.rewriter);
            let letter = record_death(found.message, &self.definition.name, reason, to, cx.now, &mut rewriter);
            self.send_dead_letter(&letter, cx);
            cx.common.rewriter = rewriter;
        }
        self.finish(receipt, cx);
        true
    }

    /// Dead-letters a message that was refused at the door.
    pub(super) fn dead_letter_unqueued(&mut self, message: Message, reason: Reason, cx: &mut Context) {
        if let Some(to) = &self.settings.dead_lettering {
            let mut rewriter = std::mem::take(&mut cx.common.rewriter);
            let letter = record_death(message, &self.definition.name, reason, to, cx.now, &mut rewriter);
            self.send_dead_letter(&letter, cx);
            cx.common.rewriter = rewriter;
        }
    }

    fn send_dead_letter(&mut self, letter: &Run, cx: &mut Context) {
        self.lanes.lane(OUTBOX).append(letter, cx.common);
        self.counters.add(Counter::DeadLettered, 1);
        cx.fuel -= FUEL_PER_DEAD_LETTER;
    }
}

/// A dead letter's earlier deaths, latest first. A client's own `x-death` header counts for nothing.
pub(super) fn deaths(message: Message<'_>) -> impl Iterator<Item = Table<'_>> + Clone {
    let history =
        message.flags().has(Flags::DEAD_LETTER).then(|| message.properties().headers().get("x-death")?.as_array());
    history.flatten().unwrap_or_default().iter().filter_map(Value::as_table)
}

/// The queues in which a dead letter has died since a client last rejected it. Sending it to one of them again would
/// go round for ever.
pub(super) fn queues_in_cycle(message: Message<'_>) -> impl Iterator<Item = &str> {
    let unattended = deaths(message).take_while(|death| death.get("reason") != Some(Reason::Rejected.name().into()));
    unattended.filter_map(|death| death.get("queue")?.as_str())
}

fn record_death<'r>(
    message: Message,
    queue: &str,
    reason: Reason,
    to: &DeadLettering,
    now: u64,
    rewriter: &'r mut Rewriter,
) -> Run<'r> {
    const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
    const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];
    let summary = [Value::Str(message.exchange()), queue.into(), reason.name().into()];
    let is_first = !message.flags().has(Flags::DEAD_LETTER);

    let is_same = |death: &Table| (death.get("queue"), death.get("reason")) == (Some(summary[1]), Some(summary[2]));
    let death = match deaths(message).find(is_same) {
        Some(earlier) => counted_again(earlier),
        None => first_entry(message, queue, reason, now),
    };
    let others = deaths(message).filter(|death| !is_same(death));
    let history: ArrayBuf = [death.as_table()].into_iter().chain(others).map(Value::Table).collect();

    let replaced = |name: &[u8]| match name {
        b"x-death" => true,
        // A key of the queue's own replaces all of the message's.
        b"CC" | b"BCC" => to.key.is_some(),
        _ => name.starts_with(b"x-last-death-") || (is_first && name.starts_with(b"x-first-death-")),
    };
    let flags = message.flags().with(Flags::DEAD_LETTER, true).with(Flags::EXPIRES, false);
    let revision = Revision {
        exchange: to.exchange.as_bytes(),
        key: to.key.as_deref().map_or(message.key(), str::as_bytes),
        flags: flags.with(Flags::BLIND_COPY, flags.has(Flags::BLIND_COPY) && to.key.is_none()),
        arrival: now,
    };
    rewriter.revise(message, revision, replaced, |headers| {
        headers.push("x-death", &history);
        headers.extend(FIRST.into_iter().zip(summary).filter(|_| is_first));
        headers.extend(LAST.into_iter().zip(summary));
    })
}

fn first_entry(message: Message, queue: &str, reason: Reason, now: u64) -> TableBuf {
    let properties = message.properties();
    let copies = properties.headers().get("CC").and_then(Value::as_array).unwrap_or_default();
    let keys: ArrayBuf =
        [Value::Str(message.key())].into_iter().chain(copies.iter().filter(|key| key.as_bytes().is_some())).collect();
    let entry = [
        ("count", Value::I64(1)),
        ("reason", reason.name().into()),
        ("queue", queue.into()),
        ("time", Value::Timestamp(now / 1000)),
        ("exchange", Value::Str(message.exchange())),
        ("routing-keys", (&keys).into()),
    ];
    let expiration = properties.get(Property::Expiration).map(|text| ("original-expiration", Value::Str(text)));
    entry.into_iter().chain(expiration).collect()
}

fn counted_again(entry: Table) -> TableBuf {
    let bumped = |(name, value)| match value {
        Value::I64(count) if name == b"count" => (name, Value::I64(count + 1)),
        _ => (name, value),
    };
    entry.iter().map(bumped).collect()
}
