//! What a channel does when a part of its cluster is out of reach: it asks again, and nacks what is in doubt.

use super::waiting::Awaited;
use super::{Channel, Fault};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Command, Reply, Scope};
use crate::protocol::ReplyCode;
use crate::protocol::method::TxCommit;
use crate::topology::QueueDefinition;

fn exists(queue: &QueueDefinition, cx: &Context) -> bool {
    cx.topology
        .vhost(&queue.vhost)
        .ok()
        .and_then(|vhost| vhost.queue(&queue.name))
        .is_some_and(|current| current.id == queue.id)
}

impl Channel {
    pub fn lose(&mut self, scope: Scope, session: &mut Session, cx: &mut Context) -> Result<(), Fault> {
        let doubtful =
            self.confirms.as_mut().is_some_and(|confirms| confirms.give_up(scope, self.address.channel, session));
        self.shared.lent = 0;
        let awaited = self.wait.as_ref().map(|wait| &wait.awaited);
        let asking = match awaited {
            Some(&(Awaited::Subscription(slot) | Awaited::Cancellation(slot))) => Some(self.consumers[slot].id),
            Some(&Awaited::Commit { queues, scopes }) if doubtful || (queues > 0 && scopes.may_hold(scope)) => {
                let exception =
                    ReplyCode::PreconditionFailed.because("partial tx completion: a queue's node is out of reach");
                return Err(Fault { exception, blame: TxCommit::ID });
            }
            Some(Awaited::Release { .. }) => {
                self.await_release(0, session);
                return Ok(());
            }
            _ => None,
        };
        let cut_off = self
            .consumers
            .subscribed()
            .filter(|consumer| consumer.queue.id.shard.scope() == scope && Some(consumer.id) != asking);
        for (id, queue) in cut_off.map(|consumer| (consumer.id, consumer.queue.clone())).collect::<Vec<_>>() {
            if exists(&queue, cx) { self.resubscribe(id, cx) } else { self.cancelled(id, session) }
        }
        self.share_out(cx);
        match self
            .wait
            .as_ref()
            .and_then(|wait| wait.question.clone())
            .filter(|(queue, _)| queue.id.shard.scope() == scope)
        {
            Some((queue, command)) if exists(&queue, cx) && !matches!(command, Command::Cancel(_)) => {
                cx.post.command(queue.id, self.address, command);
                Ok(())
            }
            Some(_) => self.reply(Reply::Gone, session, cx),
            None => Ok(()),
        }
    }
}
