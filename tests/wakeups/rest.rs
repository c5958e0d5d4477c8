//! The least that the mailbox and the mesh need of the rest of the broker.

use crate::mesh::Layout;

pub struct Event;
pub struct Migrant;
pub struct Socket;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShardId(pub u16);

impl ShardId {
    pub const AGENT: Self = Self(u16::MAX);
}

pub struct Batch {
    pub to: ShardId,
    pub version: u64,
}

impl Batch {
    pub fn clear(&mut self) {}
}

/// Has one batch open at most.
pub struct Post(pub Option<Box<Batch>>);

impl Post {
    pub const WRITER: ShardId = ShardId(0);

    pub fn new(_: ShardId, _: Layout) -> Self {
        Self(None)
    }

    pub fn addressed(&self) -> impl Iterator<Item = ShardId> {
        self.0.iter().map(|batch| batch.to)
    }

    pub fn dispatch(&mut self, send: impl FnMut(Box<Batch>) -> Option<Box<Batch>>) {
        self.0 = self.0.take().and_then(send);
    }

    pub fn recycle(&mut self, _: Box<Batch>) {}
}
