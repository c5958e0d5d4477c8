//! Declaring and deleting exchanges and queues.

use std::fmt::Display;
use std::sync::Arc;

use super::{Editor, Ruling, go_on};
use crate::protocol::{Exception, ReplyCode};
use crate::topology::{
    Change, Edit, Effective, ExchangeDefinition, Name, Outcome, QueueDefinition, QueueType, Target, arguments,
};

impl Editor<'_> {
    pub(super) fn declare_exchange(&mut self, wanted: ExchangeDefinition) -> Ruling {
        let vhost = self.topology.vhost(&wanted.vhost)?;
        let durable = wanted.durable;
        refuse_default_exchange(&wanted.name)?;
        if let Some(current) = vhost.exchange(&wanted.name) {
            same("type", &wanted.type_name, &current.type_name, current)?;
            same("durable", wanted.durable, current.durable, current)?;
            same("auto_delete", wanted.auto_delete, current.auto_delete, current)?;
            same("internal", wanted.internal, current.internal, current)?;
            arguments::compare(QueueType::Gate, wanted.arguments.as_table(), current.arguments.as_table(), current)?;
        } else {
            wanted.kind()?;
            refuse_reserved("exchange", &wanted.name)?;
            arguments::check(QueueType::Gate, wanted.arguments.as_table(), &wanted)?;
            let policy = Effective::of(vhost.policies(), &wanted.name, QueueType::Gate);
            self.put_exchange(ExchangeDefinition { policy, ..wanted });
        }
        Ok(Outcome::Done { durable })
    }

    /// A gate, once there, stays for the exchange's life, as it may still hold messages.
    pub(super) fn put_exchange(&mut self, mut exchange: ExchangeDefinition) {
        if exchange.gate.is_none() && (exchange.delays() || exchange.settings().deduplication.is_some()) {
            exchange.gate = Some(self.new_queue_id(true));
        }
        self.edit(Edit::PutExchange(Arc::new(exchange)));
    }

    pub(super) fn delete_exchange(&mut self, vhost: Name, name: Name, if_unused: bool) -> Ruling {
        let host = self.topology.vhost(&vhost)?;
        refuse_default_exchange(&name)?;
        if name.starts_with("amq.") {
            let reason = format_args!("deletion of system exchange '{name}' in vhost '{vhost}' not allowed");
            return Err(ReplyCode::AccessRefused.because(reason));
        }
        let Some(exchange) = host.exchange(&name).cloned() else { return Ok(Outcome::Done { durable: false }) };
        if if_unused && host.bindings_from(&name).next().is_some() {
            return Err(ReplyCode::PreconditionFailed.because(format_args!("{exchange} in use")));
        }
        Ok(match self.drop_exchange(&exchange) {
            true => Outcome::Done { durable: exchange.durable },
            false => go_on(Change::DeleteExchange { vhost, name, if_unused: false }),
        })
    }

    /// Returns false if bindings remain for another step.
    pub(super) fn drop_exchange(&mut self, exchange: &Arc<ExchangeDefinition>) -> bool {
        let unbound = self.unbind_all(&exchange.vhost, &Target::Exchange(exchange.name.clone()));
        // Losing its last binding may have auto-deleted it.
        if unbound && self.topology.vhosts[&exchange.vhost].exchange(&exchange.name).is_some() {
            self.edit(Edit::DropExchange(exchange.clone()));
        }
        unbound
    }

    pub(super) fn declare_queue(&mut self, mut wanted: QueueDefinition) -> Ruling {
        let vhost = self.topology.vhost(&wanted.vhost)?;
        let current = vhost.queue(&wanted.name);
        if let Some(current) = current
            && current.owner != wanted.owner
        {
            return Err(current.locked());
        }
        // The vhost's default applies only where the other types are possible.
        let shared = wanted.survives_restart() && !wanted.auto_delete && !wanted.name.starts_with("amq.");
        let default = if shared { vhost.definition.default_queue_type } else { QueueType::Classic };
        wanted.queue_type = arguments::queue_type(wanted.arguments.as_table(), &wanted)?.unwrap_or(default);

        if let Some(current) = current {
            same("durable", wanted.survives_restart(), current.survives_restart(), current)?;
            same("auto_delete", wanted.auto_delete, current.auto_delete, current)?;
            same("x-queue-type", wanted.queue_type.name(), current.queue_type.name(), current)?;
            arguments::compare(current.queue_type, wanted.arguments.as_table(), current.arguments.as_table(), current)?;
            return Ok(Outcome::Declared(current.clone()));
        }
        arguments::check(wanted.queue_type, wanted.arguments.as_table(), &wanted)?;
        if wanted.queue_type != QueueType::Classic && !shared {
            return Err(ReplyCode::PreconditionFailed.because(format_args!(
                "invalid property for {wanted}: a {} queue is durable, named by its client, and neither exclusive nor auto-delete",
                wanted.queue_type.name()
            )));
        }
        if let Some(limit) = vhost.definition.max_queues.filter(|&limit| vhost.queue_count() as u64 >= limit) {
            let reason = format_args!("cannot declare {wanted}: the vhost's queue limit ({limit}) is reached");
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        wanted.policy = Effective::of(vhost.policies(), &wanted.name, wanted.queue_type);
        wanted.id = self.new_queue_id(wanted.survives_restart());
        if let Some(owner) = wanted.owner {
            wanted.id.shard = owner.shard;
        }
        let queue = Arc::new(wanted);
        self.edit(Edit::AddQueue(queue.clone()));
        Ok(Outcome::Declared(queue))
    }

    pub(super) fn forget_queue(&mut self, queue: Arc<QueueDefinition>) -> Outcome {
        let current = self.topology.vhosts.get(&queue.vhost).and_then(|vhost| vhost.queue(&queue.name));
        if current.is_some_and(|current| current.id == queue.id) && !self.drop_queue(&queue) {
            return go_on(Change::ForgetQueue(queue));
        }
        Outcome::Done { durable: queue.survives_restart() }
    }

    /// Returns false if bindings remain for another step.
    pub(super) fn drop_queue(&mut self, queue: &Arc<QueueDefinition>) -> bool {
        let unbound = self.unbind_all(&queue.vhost, &Target::Queue(queue.name.clone()));
        if unbound {
            self.edit(Edit::DropQueue(queue.clone()));
        }
        unbound
    }
}

pub fn refuse_default_exchange(name: &str) -> Result<(), Exception> {
    match name {
        "" => Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange")),
        _ => Ok(()),
    }
}

/// Names that start with `amq.` are the broker's to give.
pub fn refuse_reserved(what: &str, name: &str) -> Result<(), Exception> {
    if name.starts_with("amq.") {
        let reason = format_args!("{what} name '{name}' contains reserved prefix 'amq.*'");
        return Err(ReplyCode::AccessRefused.because(reason));
    }
    Ok(())
}

fn same<T: PartialEq + Display>(name: &str, received: T, current: T, subject: &impl Display) -> Result<(), Exception> {
    if received == current {
        return Ok(());
    }
    Err(arguments::inequivalent(name, format_args!("'{received}'"), format_args!("'{current}'"), subject))
}
