//! Direct reply-to.
//!
//! The requester gets a queue on its own shard that the topology never hears of. Its address spells out its id, so
//! a reply needs no look-up, and the id is random, so that only who was sent the address can reach it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Channel;
use crate::connection::Context;
use crate::mail::Post;
use crate::protocol::{Exception, Properties, Property, ReplyCode};
use crate::routing::{QueueId, ShardId};
use crate::topology::{QueueDefinition, Vhost};

pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";
/// No uid that the topology gives has this bit.
const ANONYMOUS: u64 = 1 << 63;

pub fn is_reply_queue(id: QueueId) -> bool {
    id.uid & ANONYMOUS != 0
}

/// Makes an address mean nothing in another vhost.
fn mask(vhost: &Vhost) -> u64 {
    xxh3_64(vhost.name().as_bytes())
}

/// The queue behind an address, if it is one.
pub fn queue_at(address: &[u8], vhost: &Vhost, post: &Post) -> Option<QueueId> {
    let digits = address.strip_prefix(PSEUDO_QUEUE.as_bytes())?.strip_prefix(b".")?;
    let number = u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    let shard = ShardId((number >> 64).try_into().ok()?);
    post.reaches(shard).then(|| QueueId { shard, uid: (number as u64 ^ mask(vhost)) | ANONYMOUS })
}

impl Channel {
    pub(super) fn define_reply_queue(
        &self,
        no_ack: bool,
        vhost: &Vhost,
        cx: &Context,
    ) -> Result<Arc<QueueDefinition>, Exception> {
        if !no_ack {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.consumers.requester.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
        }
        let id = QueueId { shard: cx.post.home(), uid: rand::random::<u64>() | ANONYMOUS };
        let address = format!("{PSEUDO_QUEUE}.{:04x}{:016x}", id.shard.0, id.uid ^ mask(vhost));
        Ok(Arc::new(QueueDefinition { id, auto_delete: true, ..QueueDefinition::new(vhost.name().clone(), &address) }))
    }

    /// Puts this channel's own address in the place of the pseudo-queue's name.
    pub(super) fn with_reply_address<'b>(
        &self,
        properties: Properties,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Properties<'b>, Exception> {
        let slot = self
            .consumers
            .requester
            .ok_or_else(|| ReplyCode::PreconditionFailed.because("fast reply consumer does not exist"))?;
        buffer.clear();
        properties.rewrite(&[(Property::ReplyTo, Some(self.consumers[slot].queue.name.as_bytes()))], buffer);
        Ok(Properties::trusted(buffer))
    }
}
