//! All that the admin asks of shards.

use std::time::Duration;

use ahash::HashMap;

use super::error::{Error, Result};
use super::office::{Answer, Fetched, Office};
use crate::mail::{Command, ConnectionReport, Item, Query, QueueReport, Reply, Report, Run, Sender, Totals, Verdict};
use crate::routing::{QueueId, ShardId};
use crate::topology::{Change, ConnectionId, Name};

/// A get ends early once it has taken this much.
const MAX_GET_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// For a question that a shard answers at once, if it is well.
pub async fn in_time<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, answer).await.map_err(|_| Error::unavailable("a shard does not answer"))?
}

impl Office {
    async fn ask(&self, shard: ShardId, query: Query) -> Result<Reply> {
        let mut call = self.call([shard]);
        call.post(|post, from| post.send(shard, Item::Query { from, query }));
        call.reply().await
    }

    /// The reports come in the order of the queries.
    async fn ask_all(&self, queries: impl IntoIterator<Item = (ShardId, Query)>) -> Result<Vec<Report>> {
        let send = |(shard, query)| {
            let call = self.call([shard]);
            call.post(|post, from| post.send(shard, Item::Query { from, query }));
            call
        };
        let (calls, mut reports) = (Vec::from_iter(queries.into_iter().map(send)), Vec::new());
        for mut call in calls {
            if let Reply::Report(report) = call.reply().await? {
                reports.push(report);
            }
        }
        Ok(reports)
    }

    /// Afterwards the topology holds every change that any client has had an answer to.
    pub async fn catch_up(&self) -> Result<()> {
        let mut call = self.call([]);
        call.post(|post, from| post.send(post.writer(), Item::Query { from, query: Query::Ping }));
        call.reply().await.map(drop)
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        self.change_all([change]).await
    }

    /// Carries out changes in order without waiting for the disk after each. A refusal does not stop the rest.
    pub async fn change_all(&self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        /// So many make a turn of the writer about a millisecond long.
        const AT_ONCE: usize = 128;
        let (mut call, mut changes, mut sent) = (self.call([]), changes.into_iter().peekable(), 0);
        while changes.peek().is_some() {
            if sent > 0 {
                self.catch_up().await?;
            }
            call.post(|post, from| {
                for change in changes.by_ref().take(AT_ONCE) {
                    post.change(change, Some(from), None);
                    sent += 1;
                }
            });
        }
        for _ in 0..sent {
            call.reply().await?;
        }
        Ok(())
    }

    pub async fn command(&self, queue: QueueId, command: Command) -> Result<Reply> {
        let mut call = self.call([queue.shard]);
        call.post(|post, from| post.command(queue, from, command));
        match call.reply().await? {
            Reply::Gone => Err(Error::not_found()),
            reply => Ok(reply),
        }
    }

    /// Returns true once every queue has confirmed the message, and false if one has refused it.
    pub async fn publish(&self, queues: &[QueueId], message: &Run<'_>) -> Result<bool> {
        if queues.iter().any(|queue| self.is_held(queue.shard)) {
            return Err(Error::unavailable("publishers are blocked until there is disk space"));
        }
        let (mut call, mut all_accepted) = (self.call(queues.iter().map(|queue| queue.shard)), true);
        call.post(|post, from| _ = post.publish(queues, Sender::Channel(from), Some(0), message));
        for _ in queues {
            all_accepted &= matches!(call.answer().await?, Answer::Confirm { accepted: true });
        }
        Ok(all_accepted)
    }

    /// Takes up to `count` messages, and then gives each the verdict. Without one, they need no acknowledgement.
    pub async fn get(&self, queue: QueueId, count: usize, verdict: Option<Verdict>) -> Result<Vec<Fetched>> {
        let (mut call, mut messages, mut consumers, mut bytes) = (self.call([queue.shard]), Vec::new(), Vec::new(), 0);
        while messages.len() < count && bytes < MAX_GET_BYTES {
            let consumer = self.new_consumer();
            call.post(|post, from| post.command(queue, from, Command::Get { consumer, no_ack: verdict.is_none() }));
            let message = match call.answer().await {
                Ok(Answer::Message(message)) => message,
                Ok(_) => break,
                // Those already taken must still be shown and settled, and this one go back.
                Err(error) => {
                    call.post(|post, from| post.command(queue, from, Command::Detach(consumer)));
                    if messages.is_empty() { return Err(error) } else { break }
                }
            };
            bytes += message.bytes.len();
            messages.push(message);
            consumers.push(consumer);
        }
        if let Some(verdict) = verdict {
            call.post(|post, from| {
                consumers.into_iter().for_each(|consumer| post.settle(queue, from, consumer, 0..1, verdict));
            });
        }
        Ok(messages)
    }

    pub async fn browse(&self, queue: QueueId, offset: u64, limit: u32) -> Result<Vec<Fetched>> {
        let (mut call, consumer, mut messages) = (self.call([queue.shard]), self.new_consumer(), Vec::new());
        call.post(|post, from| post.command(queue, from, Command::Browse { consumer, offset, limit }));
        while let Answer::Message(message) = call.answer().await? {
            messages.push(message);
        }
        Ok(messages)
    }

    /// Returns false if it has gone, or has moved and so has another id.
    pub async fn close(&self, connection: ConnectionId, reason: &str) -> Result<bool> {
        let reply = self.ask(connection.shard, Query::Close { connection, reason: reason.into() }).await?;
        Ok(matches!(reply, Reply::Done))
    }

    /// Of this node's shards in order, and then of the groups that it leads.
    pub async fn totals(&self) -> Result<Vec<Totals>> {
        self.totals_of(|is_here| is_here).await
    }

    /// The same, with those of the other nodes behind this node's shards.
    pub async fn all_totals(&self) -> Result<Vec<Totals>> {
        self.totals_of(|_| true).await
    }

    async fn totals_of(&self, wanted: fn(bool) -> bool) -> Result<Vec<Totals>> {
        let hosts = self.hosts().into_iter().filter(|(_, is_here)| wanted(*is_here));
        let reports = self.ask_all(Vec::from_iter(hosts.map(|(shard, _)| (shard, Query::Totals)))).await?;
        let totals = |report| if let Report::Totals(totals) = report { Some(*totals) } else { None };
        Ok(reports.into_iter().filter_map(totals).collect())
    }

    /// In the order of `queues`, with `None` for one that has been deleted or is out of reach.
    pub async fn queue_reports(&self, queues: &[QueueId]) -> Result<Vec<Option<QueueReport>>> {
        let mut by_shard: HashMap<_, _> = self.hosts().into_iter().map(|(shard, _)| (shard, Vec::new())).collect();
        for queue in queues {
            by_shard.entry(queue.shard).and_modify(|uids| uids.push(queue.uid));
        }
        let places: HashMap<_, _> = queues.iter().enumerate().map(|(place, queue)| (queue.uid, place)).collect();
        let mut ordered = vec![None; queues.len()];
        // Each round wakes every shard, and gives none more than a short turn's work.
        for round in 0..by_shard.values().map(|uids| uids.len().div_ceil(Query::MAX_NAMED)).max().unwrap_or(0) {
            let pages = by_shard.iter().filter_map(|(&shard, uids)| {
                Some((shard, Query::Queues(uids.chunks(Query::MAX_NAMED).nth(round)?.into())))
            });
            for report in self.ask_all(Vec::from_iter(pages)).await? {
                let Report::Queues(reports) = report else { continue };
                for report in reports {
                    let place = places[&report.uid];
                    ordered[place] = Some(report);
                }
            }
        }
        Ok(ordered)
    }

    /// For each exchange, how many messages came in, and how many of those reached a queue.
    pub async fn traffic(&self, vhost: &Name, names: &[Name]) -> Result<Vec<[u64; 2]>> {
        // What is published through the API is routed, and so counted, here.
        let own = |name: &Name| self.topology().vhost(vhost).map_or([0; 2], |vhost| vhost.routes().traffic(name));
        let mut sums = Vec::from_iter(names.iter().map(own));
        for (names, sums) in names.chunks(Query::MAX_NAMED).zip(sums.chunks_mut(Query::MAX_NAMED)) {
            let query = |shard| (shard, Query::Exchanges { vhost: vhost.clone(), names: names.to_vec() });
            for report in self.ask_all(self.shards().into_iter().map(query)).await? {
                let Report::Exchanges(counts) = report else { continue };
                sums.as_flattened_mut().iter_mut().zip(counts.as_flattened()).for_each(|(sum, count)| *sum += count);
            }
        }
        Ok(sums)
    }

    /// Shows every open connection, a page at a time.
    pub async fn visit_connections(&self, mut visit: impl FnMut(ConnectionReport)) -> Result<()> {
        for shard in self.shards() {
            let mut next = Some(0);
            while let Some(from) = next
                && let Reply::Report(Report::Connections(page, after)) =
                    self.ask(shard, Query::Connections { from }).await?
            {
                page.into_iter().for_each(&mut visit);
                next = after;
            }
        }
        Ok(())
    }
}
