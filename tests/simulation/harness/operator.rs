//! What an operator can ask, through an observer in the mesh as the HTTP API does.

use std::sync::Arc;

use leveret::mail::{
    Address, Command, ConnectionReport, ConsumerId, Item, Link, Post, Query, QueueReport, Replay, ReplayRequest, Reply,
    Report, Totals,
};
use leveret::routing::{QueueId, ShardId};
use leveret::shard::Effect;
use leveret::store::Messages;
use leveret::topology::{ApplyTo, Change, ConnectionId, Edit, Pattern, Policy, Topology, User};

use super::client::table;
use super::{Arguments, Delivery, Simulation};

pub struct Operator {
    link: Link,
    post: Post,
    topology: Topology,
    version: u64,
    /// By the epoch of the address that asked.
    answers: Vec<Answer>,
}

#[derive(Default)]
struct Answer {
    shown: Vec<Delivery>,
    reply: Option<Reply>,
}

impl Operator {
    pub fn new(link: Link, edits: &[Edit]) -> Self {
        let mut topology = Topology::new(link.shards(), 0);
        edits.iter().for_each(|edit| topology.apply(edit));
        Self { post: link.new_post(), link, topology, version: 0, answers: Vec::new() }
    }

    pub fn has_mail(&self) -> bool {
        self.link.is_ready(&self.post, self.version)
    }

    pub fn turn(&mut self, now: u64) -> Vec<Effect> {
        for from in self.link.others() {
            while let Some(mut batch) = self.link.receive(from, self.version) {
                for item in std::mem::take(&mut batch.items) {
                    match item {
                        Item::Edits { version, edits } => {
                            edits.iter().for_each(|edit| self.topology.apply(edit));
                            self.version = version;
                        }
                        Item::Reply { to, reply } => self.answers[to.epoch as usize].reply = Some(reply),
                        Item::Deliver(it) => {
                            let shown = Messages(batch.bytes(it.payload).0).map(|message| {
                                let blank = Delivery { redelivered: it.redelivered, at: now, ..Delivery::default() };
                                blank.with_content(message.properties(), message.body())
                            });
                            self.answers[it.to.epoch as usize].shown.extend(shown);
                        }
                        other => panic!("an observer was sent {other:?}"),
                    }
                }
                self.link.give_back(from, batch);
            }
        }
        self.link.send(&mut self.post, self.version);
        self.link.to_wake().map(Effect::Wake).collect()
    }
}

impl Simulation {
    fn operator<R>(&self, act: impl FnOnce(&mut Operator) -> R) -> Option<R> {
        self.0.borrow_mut().process.as_mut().map(|process| act(&mut process.operator))
    }

    /// The answer has no reply if none comes before the broker is at rest.
    fn ask(&self, question: impl FnOnce(&mut Post, Address)) -> Answer {
        let epoch = self.operator(|operator| {
            let connection = ConnectionId { shard: operator.post.home(), slot: 0, serial: 0 };
            question(&mut operator.post, Address { connection, channel: 1, epoch: operator.answers.len() as u32 });
            operator.answers.push(Answer::default());
            operator.answers.len() - 1
        });
        self.react();
        epoch.and_then(|epoch| self.operator(|it| std::mem::take(&mut it.answers[epoch]))).unwrap_or_default()
    }

    fn command(&self, queue: &str, command: Command) -> Answer {
        let ask = |id| self.ask(|post, from| post.command(id, from, command));
        self.queue_id(queue).map(ask).unwrap_or_default()
    }

    fn query(&self, shard: ShardId, query: Query) -> Report {
        match self.ask(|post, from| post.send(shard, Item::Query { from, query })).reply {
            Some(Reply::Report(report)) => report,
            other => panic!("a query was answered with {other:?}"),
        }
    }

    fn query_all(&self, query: &Query) -> Vec<Report> {
        let shards = self.0.borrow().shards;
        (0..shards).map(|shard| self.query(ShardId(shard), query.clone())).collect()
    }

    pub fn queue_id(&self, queue: &str) -> Option<QueueId> {
        self.operator(|operator| Some(operator.topology.vhost("/").ok()?.queue(queue)?.id))?
    }

    pub fn report(&self, queue: &str) -> QueueReport {
        let id = self.queue_id(queue).expect("there is such a queue");
        let Report::Queues(mut reports) = self.query(id.shard, Query::Queues(vec![id.uid])) else { unreachable!() };
        reports.pop().expect("its shard has the queue")
    }

    /// How many messages are ready, and how many are with consumers or waiting.
    pub fn depth(&self, queue: &str) -> (u64, u64) {
        let depth = self.report(queue).depth;
        (depth.ready.count, depth.taken.count)
    }

    /// The sum of a figure over all shards.
    pub fn total(&self, figure: impl Fn(&Totals) -> u64) -> u64 {
        let of_shard = |report| if let Report::Totals(totals) = report { figure(&totals) } else { unreachable!() };
        self.query_all(&Query::Totals).into_iter().map(of_shard).sum()
    }

    pub fn connections(&self) -> Vec<ConnectionReport> {
        let page = |report| if let Report::Connections(page, None) = report { page } else { unreachable!() };
        self.query_all(&Query::Connections { from: 0 }).into_iter().flat_map(page).collect()
    }

    pub fn browse(&self, queue: &str, offset: u64, limit: u32) -> Vec<Delivery> {
        let consumer = ConsumerId(u64::MAX - self.operator(|it| it.answers.len() as u64).unwrap_or(0));
        self.command(queue, Command::Browse { consumer, offset, limit }).shown
    }

    /// `None` unless it ends before the broker is at rest.
    pub fn replay(&self, queue: &str, count: Option<u64>, reason: Option<&str>) -> Option<Replay> {
        let request = ReplayRequest { user: User::GUEST.into(), count, reason: reason.map(Into::into) };
        match self.command(queue, Command::Replay(Box::new(request))).reply {
            Some(Reply::Report(Report::Replayed(replay))) => Some(replay),
            _ => None,
        }
    }

    /// Sets the one policy, for whatever has exactly this name.
    pub fn set_policy(&self, name: &str, definition: Arguments) {
        let policy = Policy {
            vhost: "/".into(),
            name: "policy".into(),
            operator: false,
            pattern: Pattern::new(&format!("^{name}$")).expect("the name is plain"),
            apply_to: ApplyTo::All,
            priority: 0,
            definition: table(definition),
        };
        let reply = self.ask(|post, from| post.change(Change::PutPolicy(Arc::new(policy)), Some(from), None)).reply;
        assert!(matches!(reply, Some(Reply::Done)), "a policy was answered with {reply:?}");
    }
}
