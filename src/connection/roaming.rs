//! A connection's one chance to move to the shard of its queue.
//!
//! That is just before it first publishes, consumes or gets. Until then no queue knows its address and no message of
//! its own is on the way, so a new address breaks no order.

use super::{Connection, Context};
use crate::protocol::method::{BasicAck, BasicConsume, BasicGet, BasicPublish};
use crate::protocol::{Frame, FrameKind, Method, MethodId, Properties};
use crate::routing::{Entry, Envelope, ShardId};
use crate::topology::{ConnectionId, Vhost};

/// An ack is among them because a channel goes straight on to the publishes behind it.
const USES: [MethodId; 4] = [BasicPublish::ID, BasicConsume::ID, BasicGet::ID, BasicAck::ID];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Roaming {
    Free,
    /// It has asked to move, and handles no frame until [`Connection::settle`].
    Asking,
    Over,
}

impl Connection {
    /// Returns true if the frame must wait.
    #[inline]
    pub(super) fn asks_to_move(&mut self, frame: Frame, cx: &mut Context) -> bool {
        if self.roaming == Roaming::Free && self.would_use_a_queue(frame) {
            let destination = self.destination(frame, cx);
            cx.common.restless.extend(destination.map(|shard| (self.id(), shard)));
            self.roaming = if destination.is_some() { Roaming::Asking } else { Roaming::Over };
        }
        self.roaming == Roaming::Asking
    }

    fn would_use_a_queue(&self, frame: Frame) -> bool {
        frame.kind == FrameKind::Method
            && MethodId::of(frame.payload).is_ok_and(|id| USES.contains(&id))
            && self.channels.get(&frame.channel).is_some_and(|channel| channel.is_ready())
    }

    fn destination(&self, frame: Frame, cx: &mut Context) -> Option<ShardId> {
        let vhost = self.session.vhost(cx).ok()?;
        let shard = match Method::parse(frame.payload).ok()? {
            Method::BasicConsume(BasicConsume { queue, .. }) | Method::BasicGet(BasicGet { queue, .. }) => {
                vhost.queue(queue)?.id.shard
            }
            Method::BasicPublish(publish) => only_shard_for(publish, vhost, cx)?,
            _ => return None,
        };
        let is_neighbour = shard != cx.post.home() && cx.post.shards().any(|neighbour| neighbour == shard);
        let is_known = cx.topology.queues_owned_by(self.id()).next().is_some()
            || self.channels.values().any(|channel| !channel.is_ready());
        (is_neighbour && !is_known).then_some(shard)
    }

    /// Goes on under this id, which is its old one if it stays.
    pub fn settle(&mut self, id: ConnectionId, cx: &mut Context) {
        (self.session.id, self.roaming) = (id, Roaming::Over);
        self.channels.values_mut().for_each(|channel| channel.readdress(id));
        if self.has_stale_access(cx.topology) {
            self.review_access(cx);
        }
        self.resume(cx);
    }
}

/// A guess, as the message's headers have not been read. It counts as no traffic.
fn only_shard_for(publish: BasicPublish, vhost: &Vhost, cx: &mut Context) -> Option<ShardId> {
    if publish.exchange.is_empty() {
        return Some(vhost.queue(str::from_utf8(publish.key).ok()?)?.id.shard);
    }
    let (envelope, scratch) =
        (Envelope { key: publish.key, properties: Properties::EMPTY }, cx.common.routing.get_or_insert_default());
    let queues = vhost.routes().route(publish.exchange, Entry::PastGate, envelope, scratch).ok()?;
    let (first, last) = queues.first().zip(queues.last())?;
    (first.shard == last.shard).then_some(first.shard)
}
