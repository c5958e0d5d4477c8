//! A reading of every queue, exchange, connection and channel. Those that nothing has passed through take no room.

use std::sync::Arc;

use ahash::HashMap;

use super::{Flow, Progress, Span};
use crate::admin::Admin;
use crate::admin::error::Result;
use crate::mail::{ConnectionReport, Counters, Query, QueueReport};
use crate::topology::{ConnectionId, Name, QueueDefinition};

/// For each vhost.
const MAX_NOTABLE: usize = 20;

#[derive(Default)]
pub struct Census {
    pub time: u64,
    /// The shards' totals when it was taken.
    pub flow: Flow,
    /// How many things it has looked at.
    pub things: usize,
    queues: HashMap<u64, Flow>,
    /// By vhost and name.
    pub exchanges: HashMap<(Name, Name), [u64; 2]>,
    /// The bytes received and sent.
    pub connections: HashMap<ConnectionId, [u64; 2]>,
    pub channels: HashMap<(ConnectionId, u16), Counters>,
    /// Queues without consumers that have grown since the census before, with their rates.
    pub growing: Vec<(Arc<QueueDefinition>, f64)>,
}

impl Census {
    pub fn queue(&self, uid: u64) -> Flow {
        self.queues.get(&uid).copied().unwrap_or_default()
    }

    fn add_connection(&mut self, connection: ConnectionReport) {
        self.things += 1 + connection.channels.len();
        self.connections.insert(connection.id, [connection.bytes_in, connection.bytes_out]);
        for channel in connection.channels.iter().filter(|channel| channel.counters != Counters::default()) {
            self.channels.insert((connection.id, channel.number), channel.counters);
        }
    }
}

impl Admin {
    /// Shows each of a vhost's queues, a page at a time.
    pub async fn visit_queues(
        &self,
        vhost: &str,
        mut visit: impl FnMut(&Arc<QueueDefinition>, QueueReport),
    ) -> Result<()> {
        let (mut page, size) = (Vec::<Arc<QueueDefinition>>::new(), Query::MAX_NAMED * self.office.hosts().len());
        loop {
            let after = page.last().map(|queue| &*queue.name);
            page = (self.topology().vhost(vhost))
                .map_or_else(|_| Vec::new(), |vhost| vhost.queues(after).take(size).cloned().collect());
            if page.is_empty() {
                return Ok(());
            }
            let reports = self.office.queue_reports(&Vec::from_iter(page.iter().map(|queue| queue.id))).await?;
            page.iter().zip(reports).for_each(|(queue, report)| report.into_iter().for_each(|it| visit(queue, it)));
        }
    }

    pub async fn sum_queues(&self, vhosts: &[Name]) -> Result<Progress> {
        let (then, span) = self.baseline();
        let mut sum = Progress { now: Flow::default(), then: Flow::default(), span };
        for vhost in vhosts {
            let add = |_: &_, report: QueueReport| {
                sum.now += Flow::of(&report);
                sum.then += then.queue(report.uid);
            };
            self.visit_queues(vhost, add).await?;
        }
        Ok(sum)
    }

    /// The one `before` held at the time `since`.
    pub(super) async fn take_census(&self, flow: Flow, before: &Census, since: u64) -> Result<Census> {
        let mut census = Census { time: self.now(), flow, ..Census::default() };
        let span = Span::between(since, census.time);
        let vhosts = Vec::from_iter(self.topology().vhosts().map(|vhost| vhost.name().clone()));
        for vhost in vhosts {
            let mut growing = Vec::new();
            let add = |queue: &Arc<QueueDefinition>, report: QueueReport| {
                let (now, then) = (Flow::of(&report), before.queue(report.uid));
                census.things += 1;
                census
                    .queues
                    .extend((now != Flow { consumers: now.consumers, ..Flow::default() }).then_some((report.uid, now)));
                if before.time > 0 && now.consumers == 0 && now.ready > then.ready {
                    growing.push((queue.clone(), span.rate(now.ready, then.ready)));
                }
            };
            self.visit_queues(&vhost, add).await?;
            growing.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            census.growing.extend(growing.into_iter().take(MAX_NOTABLE));

            let mut names = vec![Name::from("")];
            if let Ok(vhost) = self.topology().vhost(&vhost) {
                names.extend(vhost.exchanges(None).map(|exchange| exchange.name.clone()));
            }
            census.things += names.len();
            let traffic = self.office.traffic(&vhost, &names).await?;
            let used = names.into_iter().zip(traffic).filter(|(_, traffic)| *traffic != [0; 2]);
            census.exchanges.extend(used.map(|(name, traffic)| ((vhost.clone(), name), traffic)));
        }
        self.office.visit_connections(|connection| census.add_connection(connection)).await?;
        Ok(census)
    }
}
