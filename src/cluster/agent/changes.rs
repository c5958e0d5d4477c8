//! The agent as the topology's writer. A change is answered when the shards of all linked nodes have applied it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Agent, Event};
use crate::cluster::MAJORITY_PATIENCE;
use crate::cluster::link::{Frame, Line};
use crate::cluster::registry::Step;
use crate::mail::{Address, Batch, Item, Query, Reply, Scope};
use crate::topology::Change;

/// How long a change's answer waits for a node that is linked, and yet does not get the change.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Changes {
    /// By shard of this node, the version that it has reached. Empty while there are none.
    pub applied: Vec<u64>,
    /// The lowest of those, as the other nodes know it.
    pub reported: u64,
    pub answers: VecDeque<Answer>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { applied: Vec::new(), reported: u64::MAX, answers: VecDeque::new() }
    }
}

pub struct Answer {
    caller: Caller,
    reply: Reply,
    version: u64,
    decided: Instant,
}

/// A queue asks on behalf of a channel. The answer goes in its session with that channel, or not at all: after a loss,
/// the channel has asked again.
#[derive(Clone, Copy)]
struct Caller {
    party: Scope,
    reign: u64,
    epoch: u64,
    to: Address,
}

impl Agent {
    pub(super) fn read_own_mail(&mut self, party: Scope, batch: &mut Batch) {
        let (reign, epoch) = (self.parties[&party].reign, batch.epoch);
        let caller = |to| Caller { party, reign, epoch, to };
        for item in batch.items.drain(..) {
            match item {
                Item::Change { change, from, answer } => self.propose(change, party, from.map(caller), answer),
                Item::Applied { by, version } if party == self.home => {
                    self.changes.applied.get_mut(by.index()).into_iter().for_each(|applied| *applied = version);
                }
                Item::Query { from, query } => {
                    self.reply(caller(from), if let Query::Ping = query { Reply::Done } else { Reply::Gone });
                }
                _ => {}
            }
        }
    }

    /// `answer` stands in for the change's own outcome.
    fn propose(&self, change: Box<Change>, party: Scope, caller: Option<Caller>, answer: Option<Reply>) {
        // A queue that asks to be forgotten has ended already, so that cannot be given up.
        let patience = (!matches!(*change, Change::ForgetQueue(_))).then_some(MAJORITY_PATIENCE);
        let reign = if let Scope::Group(group) = party { Some((group, self.parties[&party].reign)) } else { None };
        let postbox = self.node.agent.clone();
        self.node.registry.submit(Step::Change(change, reign), patience, move |reply, version| {
            let reply = answer.filter(|_| matches!(reply, Reply::Done)).unwrap_or(reply);
            if let Some(caller) = caller {
                postbox.send(Event::Decided(Answer { caller, reply, version, decided: Instant::now() }));
            }
        });
    }

    pub(super) fn answer_changes(&mut self) {
        let here = self.changes.applied.iter().copied().min().unwrap_or(u64::MAX);
        if std::mem::replace(&mut self.changes.reported, here) != here {
            self.neighbours.values().for_each(|it| it.peer.send(Line::Control, &Frame::Applied(here)));
        }
        let elsewhere = self.neighbours.values().map(|neighbour| neighbour.applied).min().unwrap_or(u64::MAX);
        let is_due = |it: &mut Answer| {
            it.version <= here && (it.version <= elsewhere || it.decided.elapsed() >= STRAGGLER_PATIENCE)
        };
        while let Some(Answer { caller, reply, .. }) = self.changes.answers.pop_front_if(is_due) {
            self.reply(caller, reply);
        }
    }

    fn reply(&mut self, Caller { party, reign, epoch, to }: Caller, reply: Reply) {
        let version = self.version;
        let Some(sender) = self.party(party, reign) else { return };
        let mut batch = sender.link.take_empty().unwrap_or_default();
        (batch.to, batch.epoch, batch.version) = (to.connection.shard, epoch, version);
        batch.items.push(Item::Reply { to, reply });
        self.forward(party, batch);
    }
}
