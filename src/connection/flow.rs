//! Back-pressure: on a client that publishes too fast, and on the queues of one that reads too slowly.

use smallvec::SmallVec;

use super::session::Session;
use super::{Common, Connection, Context, Output};
use crate::mail::{Hold, Item, Post, Scope};
use crate::protocol::method::{ConnectionBlocked, ConnectionUnblocked};
use crate::routing::ShardId;
use crate::store::message::MAX_BODY_BYTES;

/// Queues get credit back only while less output than this waits for the socket.
const GRANT_BELOW: usize = 128 << 10;
/// And not for less than this, a quarter of what they may send, so that a trickle needs no mail.
const GRANT_FROM: usize = 64 << 10;
/// A client that leaves this much unread, deliveries aside, is not listened to until it reads.
const MAX_UNREAD: usize = 4 << 20;
/// A shard's window and one message. More is owed only by a client that got new windows by subscribing again.
const MAX_OWED: usize = MAX_BODY_BYTES + (1 << 20);

#[derive(Default)]
pub struct Flow {
    /// For each shard, the bytes of deliveries that it has no credit back for.
    owed: SmallVec<[(ShardId, usize); 1]>,
    /// The shards that have asked this publisher to wait.
    holds: Vec<(ShardId, Hold)>,
    /// A shard that has not yet taken what this connection published.
    pub congested: Option<ShardId>,
    /// The client has been told that it is blocked.
    announced: bool,
    /// The last publish that it tried had to wait.
    refused: bool,
    /// It has used up its turn.
    yielded: bool,
}

impl Flow {
    #[inline]
    pub fn took(&mut self, from: ShardId, bytes: usize) {
        match self.owed.iter_mut().find(|(shard, _)| *shard == from) {
            Some((_, owed)) => *owed += bytes,
            None => self.owed.push((from, bytes)),
        }
    }

    pub fn lose(&mut self, scope: Scope) {
        self.owed.retain(|(shard, _)| shard.scope() != scope);
        self.holds.retain(|(shard, _)| shard.scope() != scope);
    }

    /// Whether a publish may start now.
    #[inline]
    pub fn admits_publish(&mut self, cx: &Context) -> bool {
        self.refused = self.congested.is_some() || !self.holds.is_empty() || cx.common.alarms > 0;
        !self.refused
    }

    /// Whether it waits for something that an operator may have to fix.
    pub fn is_blocked(&self, common: &Common) -> bool {
        self.holds.iter().any(|(_, hold)| *hold == Hold::LowDisk) || (self.refused && common.alarms > 0)
    }

    pub fn is_slowed(&self) -> bool {
        self.refused
    }
}

impl Connection {
    pub fn hold(&mut self, by: ShardId, hold: Option<Hold>) {
        let holds = &mut self.session.flow.holds;
        holds.retain(|(shard, _)| *shard != by);
        holds.extend(hold.map(|hold| (by, hold)));
    }

    /// Whether no frame at all may be handled now.
    #[inline]
    pub(super) fn must_pause(&mut self, cx: &Context) -> bool {
        let session = &mut self.session;
        session.flow.yielded = cx.fuel <= 0;
        // A client that publishes and consumes on one thread cannot read while it is stuck writing.
        let deliveries = || session.flow.owed.iter().map(|&(_, bytes)| 2 * bytes.min(MAX_OWED)).sum::<usize>();
        session.flow.yielded
            || session.changing.is_some()
            || (session.output.len() > MAX_UNREAD && session.output.len() > MAX_UNREAD + deliveries())
    }

    /// Whether it is stalled by something of which no mail will tell it. Its shard must then poll
    /// [`Connection::can_resume`].
    pub fn has_yielded(&self) -> bool {
        self.input.stalled && (self.session.flow.yielded || self.session.flow.congested.is_some())
    }

    pub fn can_resume(&self, post: &Post) -> bool {
        self.session.flow.congested.is_none_or(|shard| !post.is_congested(shard))
    }

    /// Goes on after having yielded.
    pub fn take_turn(&mut self, cx: &mut Context) {
        self.session.flow.congested = None;
        self.resume(cx);
    }

    pub(super) fn announce_blocking(&mut self, cx: &Context) {
        let blocked = self.is_open() && self.session.flow.is_blocked(cx.common);
        if std::mem::replace(&mut self.session.flow.announced, blocked) != blocked
            && self.session.capabilities.blocked_notices
        {
            match blocked {
                true => self.session.send(0, &ConnectionBlocked { reason: "low on disk" }),
                false => self.session.send(0, &ConnectionUnblocked {}),
            }
        }
    }

    /// Lets `send` take what it can of the output.
    pub fn transmit<R>(&mut self, send: impl FnOnce(&mut Output) -> R, cx: &mut Context) -> R {
        self.flush(cx);
        let Session { id, output, flow, .. } = &mut self.session;
        let (before, result) = (output.len(), send(output));
        if output.len() < before {
            self.heartbeat.spoke = cx.now;
            // Its input may have been waiting for this.
            flow.yielded |= before > MAX_UNREAD;
        }
        if output.len() < GRANT_BELOW {
            for (shard, owed) in flow.owed.iter_mut().filter(|(_, owed)| *owed >= GRANT_FROM) {
                cx.post.send(*shard, Item::Credit { connection: *id, bytes: std::mem::take(owed) });
            }
        }
        result
    }
}
