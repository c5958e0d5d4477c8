//! Metrics for Prometheus, under RabbitMQ's names where it has the same figure.

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use super::overview::CLUSTER_NAME;
use crate::admin::Admin;
use crate::admin::http::{Answer, Request};
use crate::admin::stats::{DELIVERIES, Resources, Sample, ShardSample, sum};
use crate::cluster::{CopyState, NodeState, Overview, Presence};
use crate::connection::RABBITMQ_VERSION;
use crate::mail::{Counter, Effort, QueueReport};
use crate::topology::QueueDefinition;

/// A name that ends in `_total` is a counter's.
type Row<T> = (&'static str, &'static str, T);
type OfQueue = fn(&QueueReport) -> u64;
type OfShard = fn(&ShardSample) -> f64;

#[rustfmt::skip]
const MESSAGES: [Row<&[Counter]>; 12] = [
    ("received", "Messages received from publishers", &[Counter::Published]),
    ("confirmed", "Messages confirmed to publishers", &[Counter::Confirmed]),
    ("unroutable_dropped", "Unroutable messages that were dropped", &[Counter::Dropped]),
    ("unroutable_returned", "Unroutable messages that were returned", &[Counter::Returned]),
    ("delivered", "Messages delivered in any way", DELIVERIES),
    ("delivered_consume_manual_ack", "Messages delivered to consumers that acknowledge", &[Counter::Delivered]),
    ("delivered_consume_auto_ack", "Messages delivered to consumers that do not acknowledge", &[Counter::DeliveredNoAck]),
    ("delivered_get_manual_ack", "Messages got with an acknowledgement", &[Counter::Got]),
    ("delivered_get_auto_ack", "Messages got without an acknowledgement", &[Counter::GotNoAck]),
    ("get_empty", "Gets from an empty queue", &[Counter::GotEmpty]),
    ("redelivered", "Messages delivered again", &[Counter::Redelivered]),
    ("acknowledged", "Messages acknowledged by consumers", &[Counter::Acked]),
];

#[rustfmt::skip]
const QUEUES: [Row<OfQueue>; 14] = [
    ("rabbitmq_queue_messages", "Messages ready or unacknowledged", |it| it.depth.ready.count + it.depth.taken.count),
    ("rabbitmq_queue_messages_ready", "Messages ready for delivery", |it| it.depth.ready.count),
    ("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acknowledged", |it| it.depth.taken.count),
    ("rabbitmq_queue_messages_persistent", "Messages that a restart would find", |it| it.persistent.count),
    ("rabbitmq_queue_messages_bytes", "Size of all message bodies", |it| it.depth.ready.bytes + it.depth.taken.bytes),
    ("rabbitmq_queue_messages_ready_bytes", "Size of the ready message bodies", |it| it.depth.ready.bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "Size of the unacknowledged message bodies", |it| it.depth.taken.bytes),
    ("rabbitmq_queue_messages_ram_bytes", "Size of the messages in memory", |it| it.resident),
    ("rabbitmq_queue_consumers", "Consumers of the queue", |it| it.depth.consumers),
    ("rabbitmq_queue_messages_published_total", "Messages put in", |it| it.counters.get(Counter::Published)),
    ("rabbitmq_queue_messages_acked_total", "Messages acknowledged", |it| it.counters.get(Counter::Acked)),
    ("rabbitmq_queue_messages_redelivered_total", "Messages delivered again", |it| it.counters.get(Counter::Redelivered)),
    ("leveret_queue_deliveries_total", "Messages delivered in any way", |it| sum(&it.counters, DELIVERIES)),
    ("leveret_queue_dead_letters_total", "Messages dead-lettered", |it| it.counters.get(Counter::DeadLettered)),
];

#[rustfmt::skip]
const SHARDS: [Row<OfShard>; 3] = [
    ("leveret_shard_busy_seconds_total", "Time that the shard has worked", |it| it.effort.busy.as_secs_f64()),
    ("leveret_shard_message_memory_bytes", "Size of the shard's messages in memory", |it| it.resident as f64),
    ("leveret_shard_connections", "Connections on the shard", |it| it.connections as f64),
];

/// With `?queues=false`, each gauge of queues is one sum, and their counters are left out.
pub async fn metrics(request: Request) -> Answer {
    let (admin, mut text, mut queues) = (&request.admin, Text::default(), Vec::new());
    let vhosts = Vec::from_iter(admin.topology().vhosts().map(|vhost| vhost.name().clone()));
    for vhost in vhosts {
        admin.visit_queues(&vhost, |queue, report| queues.push((queue.clone(), report))).await?;
    }
    // Each node reports what runs on it, so that sums over the nodes are right.
    let hosts = admin.office.hosts();
    queues.retain(|(queue, _)| hosts.contains(&(queue.id.shard, true)));
    let sample = admin.sample_of(admin.office.totals().await?);
    admin.office.cluster.iter().for_each(|cluster| text.cluster(&cluster.overview()));
    text.node(admin, &sample, queues.len());
    text.shards(&sample.shards);
    let each_queue = request.query("queues")?.unwrap_or(true);
    for (name, help, value) in QUEUES {
        let series = |(queue, report): &(Arc<QueueDefinition>, _)| {
            (labels([("vhost", &queue.vhost), ("queue", &queue.name)]), value(report) as f64)
        };
        match each_queue {
            true => text.numbers(name, help, queues.iter().map(series)),
            false if name.ends_with("_total") => {}
            false => text.number(name, help, queues.iter().map(|(_, report)| value(report)).sum()),
        }
        tokio::task::yield_now().await;
    }
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text.0).into_response())
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Vec<LabelPair> {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    pairs.map(pair).into()
}

#[derive(Default)]
struct Text(String);

impl Text {
    #[rustfmt::skip]
    fn node(&mut self, admin: &Admin, sample: &Sample, queues: usize) {
        let build = labels([("rabbitmq_version", RABBITMQ_VERSION), ("leveret_version", env!("CARGO_PKG_VERSION"))]);
        self.numbers("rabbitmq_build_info", "The versions", [(build, 1.0)]);
        let identity = [("rabbitmq_node", &*admin.node), ("rabbitmq_cluster", CLUSTER_NAME), ("rabbitmq_endpoint", "aggregated")];
        self.numbers("rabbitmq_identity_info", "The names of the node and its cluster", [(labels(identity), 1.0)]);
        let Sample { churn, resources, .. } = sample;
        for (name, help, value) in [
            ("rabbitmq_erlang_uptime_seconds", "Time since the start", (sample.time - admin.started) / 1000),
            ("rabbitmq_connections", "Open connections", churn.connections_opened.saturating_sub(churn.connections_closed)),
            ("rabbitmq_connections_opened_total", "Connections opened", churn.connections_opened),
            ("rabbitmq_connections_closed_total", "Connections closed", churn.connections_closed),
            ("rabbitmq_channels", "Open channels", sample.channels()),
            ("rabbitmq_channels_opened_total", "Channels opened", churn.channels_opened),
            ("rabbitmq_channels_closed_total", "Channels closed", churn.channels_closed),
            ("rabbitmq_consumers", "Consumers", sample.flow.consumers),
            ("rabbitmq_queues", "Queues", queues as u64),
            ("rabbitmq_queues_created_total", "Queues created", sample.queues.created),
            ("rabbitmq_queues_deleted_total", "Queues deleted", sample.queues.deleted),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", resources.memory_used),
            ("rabbitmq_resident_memory_limit_bytes", "Memory of the machine", resources.memory_total),
            ("rabbitmq_disk_space_available_bytes", "Free space under the data directory", resources.disk_free),
            ("rabbitmq_disk_space_available_limit_bytes", "Free space below which publishers wait", resources.disk_free_limit()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 while publishers wait for disk space", sample.low_disk.into()),
            ("rabbitmq_process_open_fds", "Open file descriptors", Resources::open_files() as u64),
            ("rabbitmq_process_max_fds", "The limit on file descriptors", Resources::open_files_limit()),
        ] {
            self.number(name, help, value);
        }
        for (name, help, parts) in MESSAGES {
            let series = (labels([("protocol", "amqp091")]), sum(&sample.flow.counters, parts) as f64);
            self.numbers(&format!("rabbitmq_global_messages_{name}_total"), help, [series]);
        }
    }

    /// Lag is reported by each group's leader.
    fn cluster(&mut self, cluster: &Overview) {
        let up =
            |it: &NodeState| (labels([("node", &it.id.to_string())]), f64::from(it.state != Presence::Unreachable));
        self.numbers("leveret_cluster_node_up", "1 if this node reaches that one", cluster.nodes.iter().map(up));
        let groups = cluster.groups.iter().enumerate().map(|(number, group)| (number.to_string(), group));
        let groups = Vec::from_iter(groups.chain([("topology".into(), &cluster.topology)]));
        let leaders = groups.iter().map(|(name, it)| (labels([("group", name)]), it.leader.unwrap_or(0).into()));
        self.numbers("leveret_cluster_group_leader", "The node that leads the group, or 0", leaders);
        let led = groups.iter().filter(|(_, group)| group.leader == Some(cluster.node));
        let lags = led.flat_map(|(name, group)| {
            let series =
                |it: &CopyState| Some((labels([("group", name), ("node", &it.node.to_string())]), it.lag? as f64));
            group.copies.iter().filter(|copy| copy.voter).filter_map(series)
        });
        self.numbers("leveret_cluster_copy_lag_entries", "Entries of the group's log that a copy lacks", lags);
    }

    fn shards(&mut self, shards: &[ShardSample]) {
        let labelled = || shards.iter().enumerate().map(|(index, it)| (labels([("shard", &index.to_string())]), it));
        for (name, help, value) in SHARDS {
            self.numbers(name, help, labelled().map(|(labels, shard)| (labels, value(shard))));
        }
        let syncs = labelled().map(|(labels, shard)| {
            let mut metric = Metric::from_label(labels);
            metric.set_histogram(histogram(&shard.effort));
            metric
        });
        let help = "Time from handing a batch to the store until it is synced";
        self.family("leveret_shard_sync_duration_seconds", help, MetricType::HISTOGRAM, syncs.collect());
    }

    fn number(&mut self, name: &str, help: &str, value: u64) {
        self.numbers(name, help, [(Vec::new(), value as f64)]);
    }

    fn numbers(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Vec<LabelPair>, f64)>) {
        let metric = |(labels, value)| {
            let (mut metric, mut gauge, mut counter) =
                (Metric::from_label(labels), proto::Gauge::default(), proto::Counter::default());
            gauge.set_value(value);
            counter.set_value(value);
            // The family's type says which of the two is written.
            metric.set_gauge(gauge);
            metric.set_counter(counter);
            metric
        };
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        self.family(name, help, kind, series.into_iter().map(metric).collect());
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            TextEncoder.encode_utf8(&[family], &mut self.0).expect("the family has a name and metrics");
        }
    }
}

fn histogram(effort: &Effort) -> proto::Histogram {
    let bucket = |(index, micros): (usize, u32)| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(f64::from(micros) / 1e6);
        bucket.set_cumulative_count(effort.syncs[..=index].iter().sum());
        bucket
    };
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(Effort::SYNC_BOUNDS.into_iter().enumerate().map(bucket).collect());
    histogram.set_sample_count(effort.syncs.iter().sum());
    histogram.set_sample_sum(effort.syncing.as_secs_f64());
    histogram
}
