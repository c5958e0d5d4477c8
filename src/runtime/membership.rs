//! What a broker and its cluster need of each other.

use std::sync::{Arc, mpsc};

use super::{Clock, Error, Signal};
use crate::mail::Link;
use crate::routing::ShardId;
use crate::store::DataDir;
use crate::topology::Edit;

/// Makes a broker a node of a cluster.
pub struct Joining<'a> {
    pub node: u8,
    /// Returns at once. [`Signal::Joined`] follows.
    pub begin: Box<dyn FnOnce(Premises) -> Begun + 'a>,
}

type Begun = Result<Box<dyn Membership>, Error>;

pub struct Premises {
    pub directory: Arc<DataDir>,
    /// The agent's end of the node's mesh, and how to wake the other ends.
    pub link: Link,
    pub wake: Box<dyn Fn(ShardId) + Send>,
    pub clock: Clock,
    /// How many bytes of messages the queues of one shard may keep in memory.
    pub memory: usize,
    /// The topology of a cluster that this node founds from nothing.
    pub first: Box<dyn FnOnce() -> Vec<Edit> + Send>,
    pub signals: mpsc::Sender<Signal>,
}

pub trait Membership {
    /// What tells the agent that a ring has mail for it, or room for its own.
    fn bell(&self) -> Box<dyn Fn() + Send + Sync>;
    /// The first part of a stop: other nodes take over what this one leads.
    fn hand_over(&self);
    /// The last part, once the shards have stopped.
    fn leave(&self) -> Result<(), Error>;
}
