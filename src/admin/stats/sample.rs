//! The totals of all shards at one moment.

use serde_json::{Value as Json, json};

use super::{Flow, Span};
use crate::admin::Admin;
use crate::admin::error::Result;
use crate::admin::office::QueueChurn;
use crate::mail::Churn;

#[derive(Clone, Default)]
pub struct Sample {
    /// Milliseconds since 1970.
    pub time: u64,
    pub flow: Flow,
    pub churn: Churn,
    pub queues: QueueChurn,
    pub low_disk: bool,
    pub shards: Vec<ShardSample>,
}

#[derive(Clone, Copy, Default)]
pub struct ShardSample {
    /// The bytes of messages in memory.
    pub resident: u64,
    pub connections: u64,
}

impl Admin {
    pub async fn sample(&self) -> Result<Sample> {
        let totals = self.office.totals().await?;
        let mut sample = Sample { time: self.now(), queues: self.office.queue_churn(), ..Sample::default() };
        sample.flow.counters = self.stats.lock().counters;
        for shard in totals {
            let churn = shard.churn;
            sample.flow += Flow::new(shard.counters, shard.depth);
            sample.churn.connections_opened += churn.connections_opened;
            sample.churn.connections_closed += churn.connections_closed;
            sample.churn.channels_opened += churn.channels_opened;
            sample.churn.channels_closed += churn.channels_closed;
            sample.low_disk |= shard.low_disk;
            let connections = churn.connections_opened.saturating_sub(churn.connections_closed);
            sample.shards.push(ShardSample { resident: shard.resident, connections });
        }
        Ok(sample)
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

    pub fn describe_shards(&self, _then: &Self, _span: Span) -> Json {
        let describe = |now: &ShardSample| json!({ "message_memory": now.resident, "connections": now.connections });
        self.shards.iter().map(describe).collect()
    }
}
