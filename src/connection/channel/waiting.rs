//! The question that a channel has open, and what it does with the answer.

use std::sync::Arc;

use super::{Channel, Fault, State};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Command, ConsumerId, Counter, Reply, Scopes};
use crate::protocol::method::{
    BasicCancelOk, BasicConsumeOk, BasicGetEmpty, QueueDeclare, QueueDeclareOk, QueueDeleteOk, QueuePurgeOk,
};
use crate::protocol::{Encode, Exception, Method, MethodId};
use crate::topology::{Change, QueueDefinition};

pub struct Wait {
    pub awaited: Awaited,
    /// What a queue was asked, in case it must be asked again.
    pub question: Option<(Arc<QueueDefinition>, Command)>,
    blame: MethodId,
    nowait: bool,
}

pub enum Awaited {
    /// A change of the topology, and how to acknowledge it.
    Change(&'static Method<'static>),
    Declaration(Box<QueueDefinition>),
    /// With what to declare if the queue has just been deleted.
    Status(Arc<QueueDefinition>, Option<Box<QueueDefinition>>),
    Purge(Arc<QueueDefinition>),
    /// With the consumers that it has cancelled. Clients expect to hear of those after the answer.
    Deletion(Vec<ConsumerId>),
    /// These three have the consumer's slot.
    Subscription(usize),
    Cancellation(usize),
    Message(usize),
    /// How many queues have yet to sync its acks.
    Commit {
        queues: usize,
        scopes: Scopes,
    },
    Release {
        queues: usize,
    },
}

impl Channel {
    pub(super) fn answer(&self, nowait: bool, method: &impl Encode, session: &mut Session) -> Result<(), Exception> {
        if !nowait {
            session.send(self.number(), method);
        }
        Ok(())
    }

    pub(super) fn wait_for(&mut self, awaited: Awaited, blame: MethodId, nowait: bool) {
        self.wait = Some(Wait { awaited, question: None, blame, nowait });
        self.state = State::Waiting;
    }

    /// Puts the question of the wait that has just begun.
    pub(super) fn ask(&mut self, queue: Arc<QueueDefinition>, command: Command, cx: &mut Context) {
        cx.post.command(queue.id, self.address, command.clone());
        self.wait.as_mut().expect("it waits for the answer").question = Some((queue, command));
    }

    pub(super) fn end_wait(&mut self) -> Option<Wait> {
        self.state = State::Method;
        self.wait.take()
    }

    /// Asks the topology's writer. The whole connection waits, so that its later frames see the change.
    pub(super) fn request(&mut self, change: Change, session: &mut Session, cx: &mut Context) {
        session.changing = Some(self.number());
        cx.post.change(change, Some(self.address), None);
    }

    pub(super) fn request_queue(
        &mut self,
        wanted: Box<QueueDefinition>,
        nowait: bool,
        session: &mut Session,
        cx: &mut Context,
    ) {
        self.request(Change::DeclareQueue(QueueDefinition::clone(&wanted)), session, cx);
        self.wait_for(Awaited::Declaration(wanted), QueueDeclare::ID, nowait);
    }

    pub fn reply(&mut self, reply: Reply, session: &mut Session, cx: &mut Context) -> Result<(), Fault> {
        // A channel that the broker has closed does not wait for its queues.
        if self.wait.is_none() {
            return Ok(());
        }
        let Wait { awaited, blame, nowait, .. } = self.end_wait().expect("checked above");
        session.changing.take_if(|channel| *channel == self.address.channel);
        self.conclude(awaited, reply, nowait, session, cx).map_err(|exception| Fault { exception, blame })
    }

    fn conclude(
        &mut self,
        awaited: Awaited,
        reply: Reply,
        nowait: bool,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        match (awaited, reply) {
            (_, Reply::Refused(exception)) => return Err(exception),
            (Awaited::Change(done), _) => return self.answer(nowait, done, session),

            (Awaited::Declaration(wanted), Reply::Declared(queue)) => {
                self.wait_for(Awaited::Status(queue.clone(), Some(wanted)), QueueDeclare::ID, nowait);
                self.ask(queue, Command::Status, cx);
            }
            (Awaited::Status(queue, _), Reply::Counts { messages, consumers }) => {
                self.last_queue = Some(queue.name.clone());
                return self.answer(nowait, &QueueDeclareOk { queue: &queue.name, messages, consumers }, session);
            }
            (Awaited::Declaration(wanted) | Awaited::Status(_, Some(wanted)), _) => {
                self.request_queue(wanted, nowait, session, cx)
            }
            (Awaited::Purge(_), Reply::Counts { messages, .. }) => {
                return self.answer(nowait, &QueuePurgeOk { messages }, session);
            }
            (Awaited::Status(queue, None) | Awaited::Purge(queue), _) => return Err(queue.not_found()),
            (Awaited::Deletion(cancelled), reply) => {
                let messages = if let Reply::Counts { messages, .. } = reply { messages } else { 0 };
                self.answer(nowait, &QueueDeleteOk { messages }, session)?;
                cancelled.into_iter().for_each(|consumer| self.cancelled(consumer, session));
            }

            (Awaited::Subscription(slot) | Awaited::Message(slot), Reply::Gone) => {
                return Err(self.consumers[slot].queue.not_found());
            }
            (Awaited::Subscription(slot), _) => {
                return self.answer(nowait, &BasicConsumeOk { consumer: &self.consumers[slot].tag }, session);
            }
            (Awaited::Cancellation(slot), _) => {
                self.answer(nowait, &BasicCancelOk { consumer: &self.consumers[slot].tag }, session)?;
                self.consumers.unsubscribe(slot);
            }
            (Awaited::Message(slot), _) => {
                self.consumers.unsubscribe(slot);
                cx.common.count(&mut self.counters, Counter::GotEmpty, 1);
                session.send(self.number(), &BasicGetEmpty::default());
            }

            (Awaited::Commit { queues, scopes }, _) => return self.await_commit(queues - 1, scopes, session, cx),
            (Awaited::Release { queues }, _) => self.await_release(queues - 1, session),
        }
        Ok(())
    }
}
