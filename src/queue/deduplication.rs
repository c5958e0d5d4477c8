//! Remembering the ids of recent messages, so that a second copy is dropped.
//!
//! An id is stored in the same batch as its message, so after a crash the queue has both or neither.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::dead_letter::deaths;
use super::expiry::after;
use super::identities::{Identity, NEVER};
use super::lane::Lane;
use super::{Context, Queue};
use crate::protocol::Value;
use crate::store::Message;
use crate::topology::{QueueType, Settings};

#[inline]
pub(super) fn identify(message: Message, settings: &Settings) -> Option<Identity> {
    let header = &settings.deduplication.as_ref()?.header;
    let value = message.properties().headers().get(&**header)?;
    let hash = match (value, value.as_integer()) {
        (Value::Str(bytes) | Value::Bytes(bytes), _) => xxh3_128_with_seed(bytes, 0),
        (_, Some(number)) => xxh3_128_with_seed(&number.to_le_bytes(), 1),
        _ => xxh3_128_with_seed(crate::protocol::ArrayBuf::from_iter([value]).as_array().as_bytes(), 2),
    };
    Some([hash as u64, (hash >> 64) as u64])
}

impl Queue {
    /// Whether it is a dead letter on its way back, as in a loop of retries, and so no duplicate of itself.
    pub(super) fn has_had(&self, message: Message) -> bool {
        let is_gate = self.definition.queue_type == QueueType::Gate;
        deaths(message).any(|death| is_gate || death.get("queue") == Some(Value::Str(self.definition.name.as_bytes())))
    }

    /// The messages of a lane that are not handed out yet, because a crash could take them with their ids. Their
    /// publishers would then send them again, and consumers would get them twice as new.
    #[inline]
    pub(super) fn withheld(&self, lane: u16) -> Option<Range<u64>> {
        self.settings.deduplication.as_ref().and_then(|_| self.lanes.get(lane)?.unsynced())
    }

    /// [`Queue::next_lane`], or another while the head of that is withheld.
    #[inline]
    pub(super) fn lane_to_serve(&self) -> Option<u16> {
        let next = self.next_lane()?;
        if self.settings.deduplication.is_none() {
            return Some(next);
        }
        let is_free =
            |lane: &&Lane| lane.unsynced().zip(lane.head_seq()).is_none_or(|(seqs, head)| !seqs.contains(&head));
        self.lanes.get(next).into_iter().chain(self.lanes.occupied()).find(is_free).map(Lane::number)
    }

    /// Whether it has ready messages, and can hand out none of them before a sync.
    #[inline]
    pub(super) fn awaits_sync(&self) -> bool {
        self.settings.deduplication.is_some() && self.next_lane().is_some() && self.lane_to_serve().is_none()
    }

    pub(super) fn remembers(&self, identity: Identity, now: u64) -> bool {
        self.identities.as_ref().is_some_and(|known| known.contains(identity, now))
    }

    pub(super) fn remember(&mut self, identity: Identity, message: Message, cx: &mut Context) {
        let Some(settings) = &self.settings.deduplication else { return };
        let own_ttl =
            message.properties().headers().get("x-cache-ttl").and_then(|ttl| u64::try_from(ttl.as_integer()?).ok());
        let (size, expiry) = (settings.size, own_ttl.or(settings.ttl).map_or(NEVER, |ttl| after(cx.now, ttl)));
        // A transient message is gone after a restart, so sending it again must work then.
        let lasting = self.lanes.keep().keeps(message.flags());
        self.identities.get_or_insert_default().insert(identity, expiry, lasting, size, cx.now);
    }

    pub(super) fn forget_identity(&mut self, identity: Identity) {
        self.identities.iter_mut().for_each(|known| known.withdraw(identity));
    }
}
