//! The totals of all shards at one moment.

use serde_json::{Value as Json, json};

use super::rates::{STATISTICS, rounded, sum};
use super::{Flow, Resources, Span};
use crate::admin::Admin;
use crate::admin::error::Result;
use crate::admin::office::QueueChurn;
use crate::mail::{Churn, Effort, Totals};

#[derive(Clone, Default)]
pub struct Sample {
    /// Milliseconds since 1970.
    pub time: u64,
    pub flow: Flow,
    pub churn: Churn,
    pub queues: QueueChurn,
    pub low_disk: bool,
    pub resources: Resources,
    pub shards: Vec<ShardSample>,
}

#[derive(Clone, Copy, Default)]
pub struct ShardSample {
    /// The bytes of messages in memory.
    pub resident: u64,
    pub connections: u64,
    pub effort: Effort,
}

impl Admin {
    /// The sums are the whole cluster's, and the shards and resources this node's.
    pub async fn sample(&self) -> Result<Sample> {
        Ok(self.sample_of(self.office.all_totals().await?))
    }

    pub fn sample_of(&self, totals: Vec<Totals>) -> Sample {
        let mut sample = Sample { time: self.now(), queues: self.office.queue_churn(), ..Sample::default() };
        sample.resources = Resources::read(&self.data_dir);
        sample.flow.counters = self.stats.lock().counters;
        for shard in totals {
            let churn = shard.churn;
            sample.flow += Flow::new(shard.counters, shard.depth);
            sample.churn.connections_opened += churn.connections_opened;
            sample.churn.connections_closed += churn.connections_closed;
            sample.churn.channels_opened += churn.channels_opened;
            sample.churn.channels_closed += churn.channels_closed;
            sample.low_disk |= shard.low_disk;
            let taken_on = churn.connections_opened.saturating_add_signed(churn.connections_gained);
            let connections = taken_on.saturating_sub(churn.connections_closed);
            sample.shards.push(ShardSample { resident: shard.resident, connections, effort: shard.effort });
        }
        sample.shards.truncate(self.office.own_shards().len());
        sample
    }
}

impl Sample {
    pub fn channels(&self) -> u64 {
        self.churn.channels_opened.saturating_sub(self.churn.channels_closed)
    }

    pub fn churn_rates(&self, then: &Self, span: Span) -> Json {
        span.counters([
            ("connection_created", self.churn.connections_opened, then.churn.connections_opened),
            ("connection_closed", self.churn.connections_closed, then.churn.connections_closed),
            ("channel_created", self.churn.channels_opened, then.churn.channels_opened),
            ("channel_closed", self.churn.channels_closed, then.churn.channels_closed),
            ("queue_created", self.queues.created, then.queues.created),
            ("queue_declared", self.queues.created, then.queues.created),
            ("queue_deleted", self.queues.deleted, then.queues.deleted),
        ])
    }

    pub fn describe_shards(&self, then: &Self, span: Span) -> Json {
        let describe = |(index, now): (usize, &ShardSample)| {
            let (effort, before) = (now.effort, then.shards.get(index).map(|then| then.effort).unwrap_or_default());
            let [syncs, synced] = [effort, before].map(|effort| effort.syncs.iter().sum::<u64>());
            let waited = effort.syncing.saturating_sub(before.syncing).as_secs_f64();
            json!({
                "shard": index,
                "load": rounded((effort.busy.saturating_sub(before.busy).as_secs_f64() / span.0).min(1.0), 1e3),
                "sync_rate": span.rate(syncs, synced),
                "sync_ms": (syncs > synced).then(|| rounded(1e3 * waited / (syncs - synced) as f64, 1e3)),
                "message_memory": now.resident,
                "connections": now.connections,
            })
        };
        self.shards.iter().enumerate().map(describe).collect()
    }

    /// For a chart.
    pub fn point(&self, then: &Self) -> Json {
        let span = Span::between(then.time, self.time);
        let rate = |parts| span.rate(sum(&self.flow.counters, parts), sum(&then.flow.counters, parts));
        json!({
            "time": self.time,
            "rates": Json::from_iter(STATISTICS.map(|(name, parts)| (name, rate(parts)))),
            "messages_ready": self.flow.ready,
            "messages_unacknowledged": self.flow.unacked,
            "mem_used": self.resources.memory_used,
            "disk_free": self.resources.disk_free,
            "shards": self.describe_shards(then, span),
        })
    }
}
