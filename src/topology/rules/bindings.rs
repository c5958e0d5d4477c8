//! Binding and unbinding, and the exchanges that go with their last binding.

use std::sync::Arc;

use super::declarations::refuse_default_exchange;
use super::{Editor, Ruling, step_of};
use crate::protocol::Exception;
use crate::topology::{Binding, ConnectionId, Edit, Outcome, Target, Vhost};

impl Editor<'_> {
    pub(super) fn bind(&mut self, binding: Arc<Binding>, by: Option<ConnectionId>) -> Ruling {
        let vhost = self.vhost_of(&binding, by)?;
        let source = vhost.require_exchange(&binding.source)?;
        match &binding.target {
            Target::Queue(name) => drop(vhost.require_queue(name)?),
            Target::Exchange(name) => drop(vhost.require_exchange(name)?),
        }
        source.kind()?.check_binding(&binding.key, binding.arguments.as_table())?;
        let durable = vhost.is_durable(&binding);
        if !vhost.has_binding(&binding) {
            self.edit(Edit::Bind { binding, durable });
        }
        Ok(Outcome::Done { durable })
    }

    pub(super) fn unbind(&mut self, binding: &Arc<Binding>, by: Option<ConnectionId>) -> Ruling {
        // As in RabbitMQ, anybody may remove a binding that is not there.
        let exists = self.topology.vhost(&binding.vhost)?.has_binding(binding);
        let durable = self.vhost_of(binding, by.filter(|_| exists))?.is_durable(binding);
        self.remove(vec![binding.clone()]);
        Ok(Outcome::Done { durable })
    }

    /// Removes one step's worth of the bindings to and from a thing. Returns true if none is left.
    pub(super) fn unbind_all(&mut self, vhost: &str, target: &Target) -> bool {
        let vhost = &self.topology.vhosts[vhost];
        let outgoing = if let Target::Exchange(name) = target { Some(vhost.bindings_from(name)) } else { None };
        let (bindings, more) = step_of(vhost.bindings_to(target).chain(outgoing.into_iter().flatten()));
        self.remove(bindings);
        !more
    }

    /// Removes bindings, and each auto-delete exchange that this leaves unused, with the bindings that lead to it.
    fn remove(&mut self, mut bindings: Vec<Arc<Binding>>) {
        let mut unused = Vec::new();
        while let Some(binding) = bindings.pop() {
            let vhost = &self.topology.vhosts[&binding.vhost];
            if !vhost.has_binding(&binding) {
                continue;
            }
            let source = vhost.exchange(&binding.source).expect("a binding has a source");
            if source.auto_delete && vhost.bindings_from(&source.name).nth(1).is_none() {
                bindings.extend(vhost.bindings_to(&Target::Exchange(source.name.clone())).cloned());
                unused.push(source.clone());
            }
            self.edit(Edit::Unbind { durable: vhost.is_durable(&binding), binding });
        }
        unused.into_iter().for_each(|exchange| self.edit(Edit::DropExchange(exchange)));
    }

    /// The checks that binding and unbinding share.
    fn vhost_of(&self, binding: &Binding, by: Option<ConnectionId>) -> Result<&Vhost, Exception> {
        let vhost = self.topology.vhost(&binding.vhost)?;
        refuse_default_exchange(&binding.source)?;
        match &binding.target {
            Target::Queue(name) => vhost.queue(name).map_or(Ok(()), |queue| queue.admit(by))?,
            Target::Exchange(name) => refuse_default_exchange(name)?,
        }
        Ok(vhost)
    }
}
