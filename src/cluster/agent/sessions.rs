//! Where mail goes, and when it has stopped getting there.
//!
//! Two parties have a session for as long as the link between their nodes and the reigns of both last. Each node
//! sees any of those end before it sees a successor begin, and tells its side before it passes on more mail. So mail
//! has no gaps between two [`Item::Lost`], and both sides hear of every gap.

use std::sync::Arc;
use std::time::Duration;

use super::{Agent, HOLD_FROM, Leader, Neighbour};
use crate::cluster::link::{Envelope, Frame, Line, Peer};
use crate::mail::{Batch, Hold, Item, Publish, Scope, Sender};
use crate::routing::ShardId;

/// How long mail waits for a group to have a leader, which is longer than an election takes, and for a node.
const GROUP_PATIENCE: Duration = Duration::from_secs(4);
const NODE_PATIENCE: Duration = Duration::from_secs(1);
/// How long mail waits for this node to get the topology that it assumes.
const TOPOLOGY_PATIENCE: Duration = Duration::from_secs(10);

impl Agent {
    /// The node that a scope is on, and its reign there.
    fn route(&self, scope: Scope) -> Option<(u8, u64)> {
        match scope {
            Scope::Node(node) => (scope == self.home || self.neighbours.contains_key(&node)).then_some((node, 0)),
            Scope::Group(group) => self.leaders.get(usize::from(group)).and_then(|it| Some((it.node?, it.reign))),
        }
    }

    /// Sends a party's batch on its way. Returns an empty one for its sender to reuse, if there is one.
    pub(super) fn forward(&mut self, from: Scope, batch: Box<Batch>) -> Option<Box<Batch>> {
        let (to, from_reign) = (batch.to.scope(), self.parties.get(&from)?.reign);
        if self.parties[&from].is_void(&batch) || self.route(from) != Some((self.node.number, from_reign)) {
            return Some(batch);
        }
        match (self.route(to), to) {
            (Some((node, to_reign)), _) if node != self.node.number => {
                self.neighbours[&node].peer.send_mail(Envelope { from, from_reign, to_reign }, &batch);
                Some(batch)
            }
            (Some((_, reign)), _) => {
                let party = self.party(to, reign).filter(|party| !party.closed)?;
                party.push(batch, None);
                party.link.take_empty()
            }
            // A client can make up a reply address. A shard of this node answers that there is no such queue.
            (None, Scope::Node(node))
                if from == self.home && !self.node.registry.roster().nodes.contains_key(&node) =>
            {
                self.own().push(batch, None);
                None
            }
            (None, _) => {
                self.parties.get_mut(&from)?.keep(batch);
                None
            }
        }
    }

    /// Passes a neighbour's mail on, as far as this node knows the topology that it assumes.
    pub(super) fn admit_mail(&mut self, number: u8) {
        while let Some(neighbour) = self.neighbours.get_mut(&number)
            && let Some((_, envelope, batch, permit)) = neighbour.early.pop_front_if(|it| it.2.version <= self.version)
        {
            if self.route(envelope.from) == Some((number, envelope.from_reign))
                && let Some(party) = self.party(batch.to.scope(), envelope.to_reign).filter(|party| !party.closed)
            {
                party.push(batch, Some(permit));
            }
        }
    }

    fn lose(&mut self, scope: Scope) {
        self.parties.iter_mut().filter(|(own, _)| **own != scope).for_each(|(_, party)| party.lose(scope));
    }

    /// Sends what has waited for a scope that has come within reach.
    fn regain(&mut self, scope: Scope) {
        let waiting = self.parties.iter_mut().filter_map(|(&from, party)| Some((from, party.waiting.remove(&scope)?)));
        for (from, waiting) in waiting.collect::<Vec<_>>() {
            waiting.batches.into_iter().for_each(|batch| drop(self.forward(from, batch)));
        }
    }

    pub(super) fn give_up_waiting(&mut self) {
        for party in self.parties.values_mut() {
            let patience = |scope| if let Scope::Group(_) = scope { GROUP_PATIENCE } else { NODE_PATIENCE };
            let overdue = party.waiting.iter().filter(|(scope, it)| it.since.elapsed() >= patience(**scope));
            overdue.map(|(scope, _)| *scope).collect::<Vec<_>>().into_iter().for_each(|scope| party.lose(scope));
        }
        for Neighbour { peer, early, .. } in self.neighbours.values() {
            if early.front().is_some_and(|(since, ..)| since.elapsed() >= TOPOLOGY_PATIENCE) {
                peer.close("this node is behind with the topology");
            }
        }
    }

    pub(super) fn link(&mut self, peer: Arc<Peer>) {
        let number = peer.number;
        self.unlink(number);
        peer.send(Line::Control, &Frame::Applied(self.changes.reported));
        for (&scope, party) in &self.parties {
            if let Scope::Group(group) = scope {
                peer.send(Line::Mail, &Frame::Reign { group, reign: party.reign, serving: true });
            }
        }
        self.neighbours.insert(number, Neighbour { peer, applied: u64::MAX, early: Default::default() });
        self.regain(Scope::Node(number));
    }

    pub(super) fn unlink(&mut self, number: u8) {
        self.admit_mail(number);
        if self.neighbours.remove(&number).is_some() {
            self.lose(Scope::Node(number));
            for (group, leader) in (0..).zip(self.leaders) {
                self.note_reign(number, group, leader.reign, false);
            }
        }
    }

    pub(super) fn note_reign(&mut self, node: u8, group: u8, reign: u64, serving: bool) {
        let Some(leader) = self.leaders.get_mut(usize::from(group)) else { return };
        let next = match serving {
            true if reign > leader.reign || (reign == leader.reign && leader.node.is_none()) => Some(node),
            false if (reign, Some(node)) == (leader.reign, leader.node) => None,
            _ => return,
        };
        if std::mem::replace(leader, Leader { reign, node: next }).node.is_some() {
            self.lose(Scope::Group(group));
        }
        if serving {
            self.regain(Scope::Group(group));
        }
    }

    /// Tells every node of a reign here, ahead of all its mail or behind it.
    pub(super) fn proclaim(&mut self, group: u8, reign: u64, serving: bool) {
        self.neighbours.values().for_each(|it| it.peer.send(Line::Mail, &Frame::Reign { group, reign, serving }));
        self.note_reign(self.node.number, group, reign, serving);
    }

    pub(super) fn abdicate(&mut self, group: u8) {
        self.collect_mail(Scope::Group(group));
        if let Some(party) = self.parties.remove(&Scope::Group(group)) {
            self.proclaim(group, party.reign, false);
        }
    }

    /// How much of this node's mail has yet to leave for there.
    fn backlog(&self, to: ShardId) -> usize {
        match self.route(to.scope()) {
            Some((node, _)) if node != self.node.number => self.neighbours[&node].peer.unsent_mail(),
            Some(_) => self.parties.get(&to.scope()).map_or(0, |party| party.backlog(to)),
            None => self.parties[&self.home].waiting.get(&to.scope()).map_or(0, |waiting| waiting.weight),
        }
    }

    /// The agent never refuses a ring, which would stall the mail for everybody else. It stops the source instead.
    pub(super) fn hold_publishers(&mut self, batch: &Batch) {
        if self.backlog(batch.to) < HOLD_FROM {
            return;
        }
        for item in &batch.items {
            if let Item::Publish(Publish { from: Sender::Channel(from), .. }) = item
                && self.held.insert(from.connection, batch.to).is_none()
            {
                let (connection, hold) = (from.connection, Some(Hold::Congested));
                self.own().tell(connection.shard, Item::Hold { connection, by: ShardId::AGENT, hold });
            }
        }
    }

    pub(super) fn release_publishers(&mut self) {
        let free = self.held.iter().filter(|(_, to)| self.backlog(**to) < HOLD_FROM / 2);
        for connection in free.map(|(connection, _)| *connection).collect::<Vec<_>>() {
            self.held.remove(&connection);
            self.own().tell(connection.shard, Item::Hold { connection, by: ShardId::AGENT, hold: None });
        }
    }
}
