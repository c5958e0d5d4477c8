//! The topology's one writer. A change is answered when every shard has applied it and, if it is durable, when it
//! is on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Effect, Shard, World};
use crate::mail::{Address, Item, Post, Reply};
use crate::routing::ShardId;
use crate::topology::{Change, Edit, Outcome};

pub struct Writer {
    /// By shard, the version that it has reached.
    applied: Vec<u64>,
    /// The last version with a durable edit, and the last on disk.
    durable: u64,
    saved: u64,
    /// Answers that wait for the shards alone, and those that wait for the disk too.
    answers: [VecDeque<Answer>; 2],
    /// What is left of large changes.
    jobs: VecDeque<(Change, Option<Address>, Option<Reply>)>,
}

struct Answer {
    version: u64,
    durable: u64,
    to: Address,
    reply: Reply,
}

impl Writer {
    pub fn new(world: &World) -> Self {
        // The last run may have ended in the middle of applying a policy.
        let unfinished =
            world.topology.vhosts().map(|vhost| Change::ApplyPolicies { vhost: vhost.name().clone(), after: None });
        let jobs = unfinished.map(|change| (change, None, None)).collect();
        Self {
            applied: world.post.shards().map(|_| 0).collect(),
            durable: 0,
            saved: 0,
            answers: Default::default(),
            jobs,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn is_saved(&self) -> bool {
        self.saved >= self.durable
    }

    fn answer(&mut self, post: &mut Post) {
        let applied = self.applied.iter().copied().min().expect("there is a shard");
        for answers in &mut self.answers {
            while let Some(Answer { to, reply, .. }) =
                answers.pop_front_if(|answer| answer.version <= applied && answer.durable <= self.saved)
            {
                post.reply(to, reply);
            }
        }
    }
}

impl Shard {
    fn writer(writer: &mut Option<Writer>) -> &mut Writer {
        writer.as_mut().expect("changes go to the writer's shard")
    }

    /// `answer` stands in for the change's own outcome.
    pub(super) fn change(&mut self, change: Change, from: Option<Address>, answer: Option<Reply>) {
        let mut edits = Vec::new();
        let outcome = self.world.topology.execute(change, &mut edits);
        if !edits.is_empty() {
            self.announce(edits.into());
        }
        let writer = Self::writer(&mut self.writer);
        let (reply, durable) = match outcome {
            Ok(Outcome::Continue(rest)) => return writer.jobs.push_back((*rest, from, answer)),
            Ok(Outcome::Done { durable }) => (answer.unwrap_or(Reply::Done), durable),
            Ok(Outcome::Declared(queue)) => (Reply::Declared(queue.clone()), queue.survives_restart()),
            Err(refusal) => (Reply::Refused(refusal), false),
        };
        if let Some(to) = from {
            let answer =
                Answer { version: self.world.version, durable: if durable { writer.durable } else { 0 }, to, reply };
            writer.answers[usize::from(durable)].push_back(answer);
            writer.answer(&mut self.world.post);
        }
    }

    fn announce(&mut self, edits: Arc<[Edit]>) {
        let (version, post, writer) = (self.world.version + 1, &mut self.world.post, Self::writer(&mut self.writer));
        for other in self.link.others() {
            post.send(other, Item::Edits { version, edits: edits.clone() });
        }
        writer.applied[post.home().index()] = version;
        if edits.iter().any(Edit::is_durable) {
            writer.durable = version;
            self.effects.push(Effect::Save { version, edits: edits.clone() });
        }
        self.follow(version, &edits);
    }

    /// Does one step of one large change.
    pub(super) fn continue_change(&mut self) {
        if let Some((change, from, answer)) = self.writer.as_mut().and_then(|writer| writer.jobs.pop_front()) {
            self.change(change, from, answer);
        }
    }

    pub(super) fn applied(&mut self, by: ShardId, version: u64) {
        let writer = Self::writer(&mut self.writer);
        writer.applied[by.index()] = version;
        writer.answer(&mut self.world.post);
    }

    pub(super) fn saved(&mut self, version: u64) {
        self.host.common.journal.topology_saved(version, self.world.now, &mut self.world.post);
        if let Some(writer) = &mut self.writer {
            writer.saved = version;
            writer.answer(&mut self.world.post);
        }
    }
}
