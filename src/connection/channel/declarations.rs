//! Declaring, deleting and binding: the checks that depend on who asks. The topology makes the rest.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::waiting::Awaited;
use super::{Channel, reply_to};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::Command;
use crate::protocol::method::{
    ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete, ExchangeDeleteOk, ExchangeUnbindOk,
    QueueBindOk, QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge, QueueUnbindOk,
};
use crate::protocol::{Exception, Method, ReplyCode};
use crate::topology::{
    Access, Binding, Change, ExchangeDefinition, Name, QueueDefinition, Target, Vhost, refuse_default_exchange,
    refuse_reserved,
};

/// A name that nobody can guess.
pub fn generated_name(prefix: &str) -> String {
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>()))
}

/// RabbitMQ drops line breaks from the names in declarations.
fn cleaned(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

impl Channel {
    /// The empty name stands for the queue that the channel declared last.
    fn queue_name<'a>(&'a self, name: &'a str) -> Result<&'a str, Exception> {
        match name {
            "" => self.last_queue.as_deref().ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue")),
            name => Ok(name),
        }
    }

    /// A queue that this connection may take messages from.
    pub(super) fn readable_queue<'v>(
        &self,
        name: &str,
        vhost: &'v Vhost,
        session: &Session,
    ) -> Result<&'v Arc<QueueDefinition>, Exception> {
        let name = self.queue_name(name)?;
        session.permits.queue(Access::Read, name)?;
        let queue = vhost.require_queue(name)?;
        queue.admit(Some(session.id))?;
        Ok(queue)
    }

    pub(super) fn declare_exchange(
        &mut self,
        declare: ExchangeDeclare,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let ExchangeDeclare { durable, auto_delete, internal, nowait, .. } = declare;
        let name = cleaned(declare.exchange);
        if declare.passive {
            refuse_default_exchange(&name)?;
            vhost.require_exchange(&name)?;
            return self.answer(nowait, &ExchangeDeclareOk {}, session);
        }
        let blank = ExchangeDefinition::new(vhost.name().clone(), &name, declare.kind);
        let exchange =
            ExchangeDefinition { durable, auto_delete, internal, arguments: declare.arguments.to_buf(), ..blank };
        self.change(Change::DeclareExchange(exchange), vhost, session, cx)?;
        self.wait_for(Awaited::Change(&Method::ExchangeDeclareOk(ExchangeDeclareOk {})), ExchangeDeclare::ID, nowait);
        Ok(())
    }

    pub(super) fn delete_exchange(
        &mut self,
        delete: ExchangeDelete,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let name = cleaned(delete.exchange).into();
        self.change(
            Change::DeleteExchange { vhost: vhost.name().clone(), name, if_unused: delete.if_unused },
            vhost,
            session,
            cx,
        )?;
        self.wait_for(
            Awaited::Change(&Method::ExchangeDeleteOk(ExchangeDeleteOk {})),
            ExchangeDelete::ID,
            delete.nowait,
        );
        Ok(())
    }

    fn change(
        &mut self,
        change: Change,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        session.permits.user.check_change(&change, vhost)?;
        self.request(change, session, cx);
        Ok(())
    }

    pub(super) fn declare_queue(
        &mut self,
        declare: QueueDeclare,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let QueueDeclare { durable, auto_delete, nowait, .. } = declare;
        let name = match declare.queue {
            reply_to::PSEUDO_QUEUE => {
                return self.answer(
                    nowait,
                    &QueueDeclareOk { queue: declare.queue, messages: 0, consumers: 1 },
                    session,
                );
            }
            "" if !declare.passive => generated_name("amq.gen-").into(),
            name => cleaned(name),
        };
        let requester = reply_to::queue_at(name.as_bytes(), vhost, cx.post);
        if declare.passive || requester.is_some() {
            let queue = match requester {
                Some(id) => Arc::new(QueueDefinition { id, ..QueueDefinition::new(vhost.name().clone(), &name) }),
                None => vhost.require_queue(&name)?.clone(),
            };
            queue.admit(Some(session.id))?;
            self.wait_for(Awaited::Status(queue.clone(), None), QueueDeclare::ID, nowait);
            self.ask(queue, Command::Status, cx);
            return Ok(());
        }
        if !declare.queue.is_empty() && vhost.queue(&name).is_none() {
            refuse_reserved("queue", &name)?;
        }
        let (owner, arguments) = (declare.exclusive.then_some(session.id), declare.arguments.to_buf());
        let wanted = QueueDefinition {
            durable,
            auto_delete,
            owner,
            arguments,
            ..QueueDefinition::new(vhost.name().clone(), &name)
        };
        session.permits.user.check_declaration(&wanted)?;
        self.request_queue(Box::new(wanted), nowait, session, cx);
        Ok(())
    }

    pub(super) fn delete_queue(
        &mut self,
        delete: QueueDelete,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let QueueDelete { if_unused, if_empty, nowait, .. } = delete;
        let name = cleaned(self.queue_name(delete.queue)?);
        session.permits.queue(Access::Configure, &name)?;
        let Some(queue) = vhost.queue(&name) else {
            return self.answer(nowait, &QueueDeleteOk { messages: 0 }, session);
        };
        queue.admit(Some(session.id))?;
        session.changing = Some(self.number());
        self.wait_for(Awaited::Deletion(Vec::new()), QueueDelete::ID, nowait);
        self.ask(queue.clone(), Command::Delete { if_unused, if_empty }, cx);
        Ok(())
    }

    pub(super) fn purge_queue(
        &mut self,
        purge: QueuePurge,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let queue = self.readable_queue(purge.queue, vhost, session)?;
        queue.refuse_stream("queue.purge")?;
        self.wait_for(Awaited::Purge(queue.clone()), QueuePurge::ID, purge.nowait);
        self.ask(queue.clone(), Command::Purge, cx);
        Ok(())
    }

    pub(super) fn change_binding(
        &mut self,
        method: Method,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let exchange = |name, key| Ok((Target::Exchange(cleaned(name).into()), Name::from(key)));
        // Without a queue's name, an empty key stands for that name too.
        let queue = |name: &str, key: &str| {
            let queue = self.queue_name(name)?;
            Ok::<_, Exception>((
                Target::Queue(cleaned(queue).into()),
                Name::from(if name.is_empty() && key.is_empty() { queue } else { key }),
            ))
        };
        let (source, end, arguments, nowait, done) = match method {
            Method::QueueBind(m) => {
                (m.exchange, queue(m.queue, m.key), m.arguments, m.nowait, &Method::QueueBindOk(QueueBindOk {}))
            }
            Method::QueueUnbind(m) => {
                (m.exchange, queue(m.queue, m.key), m.arguments, false, &Method::QueueUnbindOk(QueueUnbindOk {}))
            }
            Method::ExchangeBind(m) => (
                m.source,
                exchange(m.destination, m.key),
                m.arguments,
                m.nowait,
                &Method::ExchangeBindOk(ExchangeBindOk {}),
            ),
            Method::ExchangeUnbind(m) => (
                m.source,
                exchange(m.destination, m.key),
                m.arguments,
                m.nowait,
                &Method::ExchangeUnbindOk(ExchangeUnbindOk {}),
            ),
            _ => unreachable!("{} changes no binding", method.name()),
        };
        let (target, key) = end?;
        let binding = Binding {
            source: cleaned(source).into(),
            target,
            key,
            arguments: arguments.sorted(),
            vhost: vhost.name().clone(),
        };
        let (binding, by) = (Arc::new(binding), Some(session.id));
        let change = match method {
            Method::QueueBind(_) | Method::ExchangeBind(_) => Change::Bind { binding, by },
            _ => Change::Unbind { binding, by },
        };
        self.change(change, vhost, session, cx)?;
        self.wait_for(Awaited::Change(done), method.id(), nowait);
        Ok(())
    }
}
