//! Rates. Shards only count, so a rate is the difference to an earlier reading.
//!
//! Each second the admin keeps a [`Sample`] of the shards' totals. Less often, and only if those have moved, it takes
//! a [`Census`] of every queue, exchange and connection.

mod census;
mod rates;
mod resources;
mod sample;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::MissedTickBehavior;

pub use census::Census;
pub use rates::{DELIVERIES, Flow, Progress, Span, message_stats, sum};
pub use resources::Resources;
pub use sample::{Sample, ShardSample};

use super::Admin;
use super::error::Result;
use crate::mail::{Counter, Counters, Unrouted};
use crate::store::Message;
use crate::topology::QueueDefinition;

const TICK: Duration = Duration::from_secs(1);
const MAX_SAMPLES: usize = 600;
/// Rates span at least this many milliseconds.
const RATE_SPAN: u64 = 5_000;
/// A census waits a millisecond for so many things, which keeps its cost under a hundredth of a core.
const THINGS_PER_MILLI: usize = 4;
/// Heartbeats move no total, and must not pile up into a rate.
const MAX_CENSUS_AGE: u64 = 60_000;

pub struct Stats {
    /// Oldest first, and never empty.
    pub samples: VecDeque<Sample>,
    /// The last two, each with the time at which it was last known to hold.
    pub censuses: [(Arc<Census>, u64); 2],
    /// What was published and got through the API, which no shard counts.
    pub counters: Counters,
    pub unrouted: VecDeque<Unrouted>,
    /// By uid, the queues whose dead letters are being replayed.
    pub replaying: BTreeMap<u64, Arc<QueueDefinition>>,
}

impl Stats {
    pub fn new(now: u64) -> Self {
        let (samples, empty) = ([Sample { time: now, ..Sample::default() }].into(), (Arc::default(), now));
        Self {
            samples,
            censuses: [empty.clone(), empty],
            counters: Counters::default(),
            unrouted: VecDeque::new(),
            replaying: BTreeMap::new(),
        }
    }

    pub fn count_publish(&mut self, vhost: &str, message: Message, routed: bool) {
        self.counters.add(Counter::Published, 1);
        if !routed {
            self.counters.add(Counter::Returned, 1);
            let (exchange, key, time) = (message.exchange().into(), message.key().into(), message.arrival());
            self.unrouted.push_front(Unrouted { vhost: vhost.into(), exchange, key, time });
            self.unrouted.truncate(Unrouted::MAX_KEPT);
        }
    }
}

impl Admin {
    /// The census that rates are measured from, and how long ago it held.
    pub(super) fn baseline(&self) -> (Arc<Census>, Span) {
        let (census, time) = self.stats.lock().censuses[0].clone();
        (census, Span::between(time, self.now()))
    }

    /// The totals now, those that rates are measured from, and the time between.
    pub(super) async fn sample_with_baseline(&self) -> Result<(Sample, Sample, Span)> {
        let (now, stats) = (self.sample().await?, self.stats.lock());
        let then = stats.samples.iter().rfind(|then| then.time + RATE_SPAN <= now.time).unwrap_or(&stats.samples[0]);
        let span = Span::between(then.time, now.time);
        Ok((now, then.clone(), span))
    }

    /// A failure leaves a gap, and the next tick tries again.
    async fn tick(&self) -> Result<()> {
        let sample = self.sample().await?;
        let (flow, now) = (sample.flow, sample.time);
        let (latest, since) = {
            let mut stats = self.stats.lock();
            if stats.samples.len() == MAX_SAMPLES {
                stats.samples.pop_front();
            }
            stats.samples.push_back(sample);
            stats.censuses[1].clone()
        };
        if now - since >= RATE_SPAN.max((latest.things / THINGS_PER_MILLI) as u64) {
            let holds = latest.flow == flow && now - latest.time < MAX_CENSUS_AGE;
            let next = if holds { latest.clone() } else { Arc::new(self.take_census(flow, &latest, since).await?) };
            self.stats.lock().censuses = [(latest, since), (next, now)];
        }
        Ok(())
    }
}

pub(super) async fn keep(admin: Arc<Admin>) {
    // Recovered backlogs are no growth.
    if let Ok(sample) = admin.sample().await
        && let Ok(census) = admin.take_census(sample.flow, &Census::default(), sample.time).await
    {
        let (census, mut stats) = ((Arc::new(census), sample.time), admin.stats.lock());
        (stats.samples, stats.censuses) = ([sample].into(), [census.clone(), census]);
    }
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        _ = admin.tick().await;
    }
}
