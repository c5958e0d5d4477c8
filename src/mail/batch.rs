//! What one shard has for another: items, and the bytes that they point into.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Item, MAX_RUN_BYTES, Publish};
use crate::routing::ShardId;
use crate::store::message::Flags;
use crate::store::{Message, Messages, Tally};

/// From this size on, counting references to a message costs less than copying it.
pub const SHARE_FROM: usize = 8 << 10;

/// A buffer that has grown past this is not kept for reuse.
const KEEP_BYTES: usize = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub to: ShardId,
    /// That of the last [`Item::Lost`] that the sender had read.
    pub epoch: u64,
    /// The sender's topology when it let the batch go. The receiver reads it only once it knows as much.
    pub version: u64,
    pub items: Vec<Item>,
    pub(super) queues: Vec<u64>,
    #[serde(with = "serde_bytes")]
    pub(super) bytes: Vec<u8>,
    pub(super) shared: Vec<Bytes>,
    pub(super) shared_len: usize,
}

/// Where a run of messages is in its batch.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Payload {
    Inline {
        start: usize,
        len: u32,
    },
    /// One large message.
    Shared(u32),
}

/// Messages back to back, all with the same flags.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    /// What `bytes` lie in, if that can be shared.
    pub owner: Option<&'a Bytes>,
    pub count: u32,
    pub body_bytes: u32,
    pub flags: Flags,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn of(message: Message<'a>, owner: Option<&'a Bytes>) -> Self {
        Self {
            bytes: message.as_bytes(),
            owner,
            count: 1,
            body_bytes: message.body().len() as u32,
            flags: message.flags(),
        }
    }

    #[inline]
    pub fn messages(&self) -> Messages<'a> {
        Messages(self.bytes)
    }

    /// Takes in the small messages with the same flags that follow it in `rest`, which starts with the run. It ends
    /// at `count` messages, or with the one that reaches `bytes`.
    #[inline]
    pub fn grow(&mut self, rest: &'a [u8], count: u64, bytes: usize) {
        let (mut len, bytes) = (self.bytes.len(), bytes.min(MAX_RUN_BYTES - SHARE_FROM).min(rest.len()));
        while len < bytes && u64::from(self.count) < count {
            let next = Message::first(&rest[len..]);
            if next.flags() != self.flags || next.as_bytes().len() >= SHARE_FROM {
                break;
            }
            len += next.as_bytes().len();
            self.count += 1;
            self.body_bytes += next.body().len() as u32;
        }
        self.bytes = &rest[..len];
    }

    #[inline]
    pub fn is_large(&self) -> bool {
        self.count == 1 && self.bytes.len() >= SHARE_FROM
    }

    pub fn share(&self) -> Bytes {
        self.owner.map_or_else(|| Bytes::copy_from_slice(self.bytes), |owner| owner.slice_ref(self.bytes))
    }
}

impl Batch {
    #[inline]
    pub fn bytes(&self, payload: Payload) -> (&[u8], Option<&Bytes>) {
        match payload {
            Payload::Inline { start, len } => (&self.bytes[start..][..len as usize], None),
            Payload::Shared(index) => (&self.shared[index as usize], Some(&self.shared[index as usize])),
        }
    }

    /// The uids of the queues that a publish is for, and its messages.
    #[inline]
    pub fn unpack(&self, publish: &Publish) -> (&[u64], Run<'_>) {
        let (bytes, owner) = self.bytes(publish.payload);
        let run = Run { bytes, owner, count: publish.count, body_bytes: publish.body_bytes, flags: publish.flags };
        (&self.queues[publish.queues.start as usize..publish.queues.end as usize], run)
    }

    #[inline]
    pub(super) fn add(&mut self, run: &Run) -> Payload {
        if run.is_large() {
            self.shared_len += run.bytes.len();
            self.shared.push(run.share());
            return Payload::Shared(self.shared.len() as u32 - 1);
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(run.bytes);
        Payload::Inline { start, len: run.bytes.len() as u32 }
    }

    /// Whether a shard can open a batch that another node sent: it has only what may cross nodes, and whole messages.
    pub fn is_sound(&self) -> bool {
        if self.shared_len != self.shared.iter().map(Bytes::len).sum::<usize>() {
            return false;
        }
        self.items.iter().all(|item| match item {
            Item::Publish(Publish { queues, count, body_bytes, payload, .. }) => {
                self.queues.get(queues.start as usize..queues.end as usize).is_some()
                    && self.tally(*payload) == Some(Tally { count: (*count).into(), bytes: (*body_bytes).into() })
            }
            Item::Deliver(delivery) => self.tally(delivery.payload).is_some(),
            Item::Command { .. } | Item::Credit { .. } | Item::Query { .. } => true,
            Item::Reply { .. } | Item::Notice { .. } | Item::Hold { .. } | Item::Confirm(_) => true,
            _ => false,
        })
    }

    fn tally(&self, payload: Payload) -> Option<Tally> {
        let mut run = match payload {
            Payload::Inline { start, len } => self.bytes.get(start..)?.get(..len as usize)?,
            Payload::Shared(index) => self.shared.get(index as usize)?,
        };
        let mut tally = Tally::default();
        while !run.is_empty() {
            let message = Message::parse(run)?;
            tally += Tally { count: 1, bytes: message.body().len() as u64 };
            run = &run[message.as_bytes().len()..];
        }
        Some(tally)
    }

    /// The memory that it holds.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() + self.shared_len + size_of_val(&self.items[..]) + size_of_val(&self.queues[..])
    }

    pub fn clear(&mut self) {
        fn empty<T>(list: &mut Vec<T>) {
            list.clear();
            list.shrink_to(KEEP_BYTES / size_of::<T>());
        }
        empty(&mut self.items);
        empty(&mut self.queues);
        empty(&mut self.bytes);
        empty(&mut self.shared);
        self.shared_len = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_misstates_its_weight_is_not_sound() {
        let batch = |shared_len| Batch { shared: vec![Bytes::from("large")], shared_len, ..Batch::default() };
        assert_eq!([0, 5, usize::MAX].map(|len| batch(len).is_sound()), [false, true, false]);
    }
}
