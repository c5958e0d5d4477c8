//! The one task that moves batches between a node's shards, the groups that it leads and other nodes.
//!
//! To the shards it is also the topology's writer.

mod changes;
mod party;
mod sessions;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ahash::HashMap;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};
use tokio::time::MissedTickBehavior;

use super::link::{Envelope, Peer};
use super::node::Node;
use super::{TICK, next_tick};
use crate::mail::{Batch, Link, Scope};
use crate::routing::ShardId;
use crate::topology::{ConnectionId, Edit, GROUPS};
use changes::{Answer, Changes};
use party::Party;

/// With this much mail waiting for one destination, those who publish to it are held until half has gone.
const HOLD_FROM: usize = 4 << 20;
const EVENTS_PER_TURN: usize = 256;

pub enum Event {
    Edits {
        version: u64,
        edits: Arc<[Edit]>,
    },
    /// The node's shards follow the topology from here on, or not any more.
    Attach,
    Detach,
    /// A group's shard begins its reign. Later it takes no more mail, and then it is gone.
    Lead {
        group: u8,
        reign: u64,
        link: Link,
        bell: Arc<Notify>,
    },
    Close {
        group: u8,
        reign: u64,
    },
    Abdicate {
        group: u8,
        reign: u64,
    },
    Linked(Arc<Peer>),
    Unlinked(Arc<Peer>),
    Heard(Arc<Peer>, Tidings),
    Decided(Answer),
}

pub enum Tidings {
    Applied(u64),
    Reign { group: u8, reign: u64, serving: bool },
    Mail(Envelope, Box<Batch>, OwnedSemaphorePermit),
}

/// How others reach the agent.
pub struct Postbox {
    events: mpsc::UnboundedSender<Event>,
    bell: Notify,
}

impl Postbox {
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Event>) {
        let (events, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self { events, bell: Notify::new() }), receiver)
    }

    pub fn send(&self, event: Event) {
        _ = self.events.send(event);
    }

    /// A ring has mail for the agent, or room for its own.
    pub fn ring(&self) {
        self.bell.notify_one();
    }

    /// A link's unsent mail has shrunk.
    pub fn note_drained(&self, before: usize, after: usize) {
        if after < HOLD_FROM / 2 && before >= HOLD_FROM / 2 {
            self.ring();
        }
    }
}

struct Agent {
    node: Arc<Node>,
    home: Scope,
    /// Of the topology that its parties have been sent.
    version: u64,
    parties: HashMap<Scope, Party>,
    neighbours: BTreeMap<u8, Neighbour>,
    leaders: [Leader; GROUPS as usize],
    /// The publishers that it has asked to wait, and for whom.
    held: HashMap<ConnectionId, ShardId>,
    changes: Changes,
}

struct Neighbour {
    peer: Arc<Peer>,
    /// The topology that all its shards have.
    applied: u64,
    /// Its mail, from the first batch that assumes a newer topology than this node has.
    early: VecDeque<(Instant, Envelope, Box<Batch>, OwnedSemaphorePermit)>,
}

/// The latest reign of a group that this node has heard of, and where it is if that is within reach.
#[derive(Clone, Copy, Default)]
struct Leader {
    reign: u64,
    node: Option<u8>,
}

pub async fn run(
    node: Arc<Node>,
    link: Link,
    wake: Box<dyn Fn(ShardId) + Send>,
    mut receiver: mpsc::UnboundedReceiver<Event>,
) {
    let (home, postbox) = (Scope::Node(node.number), node.agent.clone());
    let mut agent = Agent {
        node,
        home,
        version: 0,
        parties: [(home, Party::new(link, wake, 0))].into_iter().collect(),
        neighbours: BTreeMap::new(),
        leaders: Default::default(),
        held: HashMap::default(),
        changes: Changes::default(),
    };
    let (mut events, mut ticks) = (Vec::new(), tokio::time::interval_at(next_tick(), TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = receiver.recv_many(&mut events, EVENTS_PER_TURN) => {}
            () = postbox.bell.notified() => tokio::task::consume_budget().await,
            _ = ticks.tick() => agent.give_up_waiting(),
        }
        events.drain(..).for_each(|event| agent.handle(event));
        agent.turn();
    }
}

impl Agent {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Edits { version, edits } => {
                self.version = version;
                self.parties.values_mut().filter(|it| it.following).for_each(|party| party.follow(version, &edits));
            }
            Event::Attach => {
                let version = self.version;
                self.own().follow(version, &Arc::default());
                self.changes.applied = vec![version; self.node.shards.into()];
            }
            Event::Detach => {
                self.own().following = false;
                self.changes.applied.clear();
            }
            Event::Lead { group, reign, link, bell } => {
                let mut party = Party::new(link, Box::new(move |_| bell.notify_one()), reign);
                party.follow(self.version, &Arc::default());
                self.abdicate(group);
                self.parties.insert(Scope::Group(group), party);
                self.proclaim(group, reign, true);
            }
            Event::Close { group, reign } => {
                self.party(Scope::Group(group), reign).into_iter().for_each(|it| it.closed = true)
            }
            Event::Abdicate { group, reign } => {
                if self.party(Scope::Group(group), reign).is_some() {
                    self.abdicate(group);
                }
            }
            Event::Linked(peer) => self.link(peer),
            Event::Unlinked(peer) => {
                if self.neighbour(&peer).is_some() {
                    self.unlink(peer.number);
                }
            }
            Event::Heard(peer, tidings) => match (self.neighbour(&peer), tidings) {
                (None, _) => {}
                (Some(from), Tidings::Applied(version)) => from.applied = version,
                (Some(from), Tidings::Mail(envelope, batch, permit)) => {
                    from.early.push_back((Instant::now(), envelope, batch, permit));
                }
                (Some(_), Tidings::Reign { group, reign, serving }) => {
                    self.admit_mail(peer.number);
                    self.note_reign(peer.number, group, reign, serving);
                }
            },
            Event::Decided(answer) => self.changes.answers.push_back(answer),
        }
    }

    fn turn(&mut self) {
        self.neighbours.keys().copied().collect::<Vec<_>>().into_iter().for_each(|number| self.admit_mail(number));
        self.parties.keys().copied().collect::<Vec<_>>().into_iter().for_each(|scope| self.collect_mail(scope));
        self.answer_changes();
        self.release_publishers();
        self.parties.values_mut().for_each(Party::flush);
    }

    fn own(&mut self) -> &mut Party {
        self.parties.get_mut(&self.home).expect("the node is always a party")
    }

    fn party(&mut self, scope: Scope, reign: u64) -> Option<&mut Party> {
        self.parties.get_mut(&scope).filter(|party| party.reign == reign)
    }

    /// Unless that link has ended.
    fn neighbour(&mut self, peer: &Arc<Peer>) -> Option<&mut Neighbour> {
        self.neighbours.get_mut(&peer.number).filter(|neighbour| Arc::ptr_eq(&neighbour.peer, peer))
    }

    /// Takes what a party's ends have posted.
    fn collect_mail(&mut self, scope: Scope) {
        let Some(link) = self.parties.get(&scope).map(|party| &party.link) else { return };
        let capacity = link.capacity();
        for end in link.others() {
            for _ in 0..capacity {
                let Some(mut batch) = self.parties.get_mut(&scope).and_then(|it| it.link.receive(end, u64::MAX)) else {
                    break;
                };
                let spent = if batch.to == ShardId::AGENT {
                    self.read_own_mail(scope, &mut batch);
                    Some(batch)
                } else {
                    self.hold_publishers(&batch);
                    self.forward(scope, batch)
                };
                if let (Some(spent), Some(party)) = (spent, self.parties.get_mut(&scope)) {
                    party.link.give_back(end, spent);
                }
            }
        }
    }
}
