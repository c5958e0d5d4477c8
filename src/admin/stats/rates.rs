//! Counts and their rates, in RabbitMQ's shape: beside each `x` stands `x_details.rate`.

use std::ops::AddAssign;

use serde_json::{Value as Json, json};

use crate::admin::http::Fields;
use crate::mail::{Counter, Counters, Depth, QueueReport};

/// To so many parts of one, and never to minus zero.
pub fn rounded(number: f64, parts: f64) -> f64 {
    (number * parts).round() / parts + 0.0
}

/// The seconds between two readings.
#[derive(Clone, Copy)]
pub struct Span(pub f64);

impl Span {
    /// At least one second, so that the first moments after a start show no wild rates.
    pub fn between(then: u64, now: u64) -> Self {
        Self((now.saturating_sub(then) as f64 / 1000.0).max(1.0))
    }

    pub fn rate(self, now: u64, then: u64) -> f64 {
        rounded((now as f64 - then as f64) / self.0, 10.0)
    }

    /// From each counter's name, value and earlier value. One that has fallen belongs to a newer thing of that name.
    pub fn counters(self, counters: impl IntoIterator<Item = (&'static str, u64, u64)>) -> Json {
        let fields = counters.into_iter().flat_map(|(name, now, then)| {
            let rate = self.rate(now, if then > now { 0 } else { then });
            [(name.to_owned(), json!(now)), (format!("{name}_details"), json!({ "rate": rate }))]
        });
        fields.collect()
    }
}

pub const DELIVERIES: &[Counter] = &[Counter::Delivered, Counter::DeliveredNoAck, Counter::Got, Counter::GotNoAck];

/// Each statistic, and the counters that add up to it.
pub const STATISTICS: [(&str, &[Counter]); 13] = {
    use Counter::*;
    [
        ("publish", &[Published]),
        ("confirm", &[Confirmed]),
        ("return_unroutable", &[Returned]),
        ("drop_unroutable", &[Dropped]),
        ("deliver", &[Delivered]),
        ("deliver_no_ack", &[DeliveredNoAck]),
        ("get", &[Got]),
        ("get_no_ack", &[GotNoAck]),
        ("get_empty", &[GotEmpty]),
        ("deliver_get", DELIVERIES),
        ("redeliver", &[Redelivered]),
        ("ack", &[Acked]),
        ("dead_letter", &[DeadLettered]),
    ]
};

pub fn sum(counters: &Counters, parts: &[Counter]) -> u64 {
    parts.iter().map(|&part| counters.get(part)).sum()
}

pub fn message_stats(now: &Counters, then: &Counters, span: Span) -> Json {
    span.counters(STATISTICS.map(|(name, parts)| (name, sum(now, parts), sum(then, parts))))
}

/// What has passed through one queue or many, and what is in there.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flow {
    pub counters: Counters,
    pub ready: u64,
    pub unacked: u64,
    pub consumers: u64,
}

impl Flow {
    pub fn new(counters: Counters, depth: Depth) -> Self {
        Self { counters, ready: depth.ready.count, unacked: depth.taken.count, consumers: depth.consumers }
    }

    pub fn of(report: &QueueReport) -> Self {
        Self::new(report.counters, report.depth)
    }
}

impl AddAssign for Flow {
    fn add_assign(&mut self, other: Self) {
        self.counters += &other.counters;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.consumers += other.consumers;
    }
}

pub struct Progress {
    pub now: Flow,
    pub then: Flow,
    pub span: Span,
}

impl Progress {
    pub fn message_stats(&self) -> Json {
        message_stats(&self.now.counters, &self.then.counters, self.span)
    }

    #[inline]
    pub fn put_depth(&self, fields: &mut Fields) {
        let Self { now, then, span } = self;
        for (name, details, now, then) in [
            ("messages", "messages_details", now.ready + now.unacked, then.ready + then.unacked),
            ("messages_ready", "messages_ready_details", now.ready, then.ready),
            ("messages_unacknowledged", "messages_unacknowledged_details", now.unacked, then.unacked),
        ] {
            fields.put(name, || now);
            fields.put(details, || json!({ "rate": span.rate(now, then) }));
        }
    }
}
