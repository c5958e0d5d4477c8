//! A whole topology as edits, and the edits that turn one topology into another.

use std::sync::Arc;

use serde::Serialize;

use super::{Edit, ExchangeDefinition, Policy, Target, Topology, Vhost, VhostDefinition};

impl Topology {
    /// The edits that build it, each thing after those that it needs.
    pub fn image(&self) -> Vec<Edit> {
        let mut edits: Vec<_> = self.users().cloned().map(Edit::PutUser).collect();
        for vhost in self.vhosts() {
            edits.push(Edit::PutVhost(vhost.definition.clone()));
            edits.extend(vhost.policies().iter().cloned().map(Edit::PutPolicy));
            edits.extend(vhost.exchanges(None).cloned().map(Edit::PutExchange));
            edits.extend(vhost.queues(None).cloned().map(Edit::AddQueue));
            let bindings = vhost.exchanges(None).flat_map(|exchange| vhost.bindings_from(&exchange.name));
            edits.extend(bindings.map(|it| Edit::Bind { binding: it.clone(), durable: vhost.is_durable(it) }));
        }
        edits
    }

    /// Becomes what `image` builds, and returns the edits that this took. What is in both is left alone.
    pub fn become_image(&mut self, image: &[Edit]) -> Vec<Edit> {
        let mut target = Self::new(1, 0);
        image.iter().for_each(|edit| target.apply(edit));
        let mut edits: Vec<_> = self.image().into_iter().rev().filter_map(|own| self.removal(own, &target)).collect();
        edits.iter().for_each(|edit| self.apply(edit));
        for wanted in image {
            if let Some(edit) = self.addition(wanted.clone()) {
                self.apply(&edit);
                edits.push(edit);
            }
        }
        edits
    }

    /// The edit that undoes `own`, if its thing is not in `target` or has been deleted and declared again there.
    fn removal(&self, own: Edit, target: &Self) -> Option<Edit> {
        let outlives = |vhost: &str, thing: Target| {
            target.vhosts.get(vhost).is_some_and(|theirs| self.vhosts[vhost].shares(theirs, &thing))
        };
        match own {
            Edit::PutUser(it) if target.user(&it.name).is_none() => Some(Edit::DropUser(it.name.clone())),
            Edit::PutVhost(it) if target.vhost(&it.name).is_err() => Some(Edit::DropVhost(it.name.clone())),
            Edit::PutPolicy(it) if !target.has_policy(&it) => Some(Edit::DropPolicy(it)),
            Edit::PutExchange(it) if !outlives(&it.vhost, Target::Exchange(it.name.clone())) => {
                Some(Edit::DropExchange(it))
            }
            Edit::AddQueue(it) if !outlives(&it.vhost, Target::Queue(it.name.clone())) => Some(Edit::DropQueue(it)),
            Edit::Bind { binding, durable } => {
                let stays = outlives(&binding.vhost, Target::Exchange(binding.source.clone()))
                    && outlives(&binding.vhost, binding.target.clone())
                    && target.vhosts[&binding.vhost].has_binding(&binding);
                (!stays).then_some(Edit::Unbind { binding, durable })
            }
            _ => None,
        }
    }

    /// What is left to do of `wanted`.
    fn addition(&self, wanted: Edit) -> Option<Edit> {
        let is_there = match &wanted {
            Edit::PutUser(it) => self.user(&it.name).is_some_and(|own| same(own, it)),
            Edit::PutVhost(it) => match self.vhosts.get(&it.name).map(|own| &own.definition) {
                Some(own) if !same(own, it) => {
                    let connections = own.connections.clone();
                    return Some(Edit::PutVhost(Arc::new(VhostDefinition { connections, ..(**it).clone() })));
                }
                own => own.is_some(),
            },
            Edit::PutPolicy(it) => self.has_policy(it),
            Edit::PutExchange(it) => self.vhosts[&it.vhost].exchange(&it.name) == Some(it),
            Edit::AddQueue(it) => match self.vhosts[&it.vhost].queue(&it.name) {
                Some(own) if own != it => return Some(Edit::UpdateQueue(it.clone())),
                own => own.is_some(),
            },
            Edit::Bind { binding, .. } => self.vhosts[&binding.vhost].has_binding(binding),
            _ => false,
        };
        (!is_there).then_some(wanted)
    }

    fn has_policy(&self, policy: &Arc<Policy>) -> bool {
        self.vhosts.get(&policy.vhost).is_some_and(|vhost| vhost.policies().iter().any(|own| same(own, policy)))
    }
}

impl Vhost {
    /// Whether `later` has the same queue or exchange, but for what a policy can change.
    fn shares(&self, later: &Self, thing: &Target) -> bool {
        match thing {
            Target::Queue(name) => self.queue(name).zip(later.queue(name)).is_some_and(|(own, it)| own.id == it.id),
            Target::Exchange(name) => self.exchange(name).zip(later.exchange(name)).is_some_and(|(own, it)| {
                **it == ExchangeDefinition { policy: it.policy.clone(), gate: own.gate.or(it.gate), ..(**own).clone() }
            }),
        }
    }
}

fn same<T: Serialize>(a: &T, b: &T) -> bool {
    postcard::to_stdvec(a) == postcard::to_stdvec(b)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::TableBuf;
    use crate::topology::{Binding, Change, Password, QueueDefinition, first_edits};

    fn change(topology: &Topology, (kind, a, b): (u8, u8, u8)) -> Option<Change> {
        let (vhost, name, other) = (Arc::<str>::from("/"), a.to_string(), b.to_string());
        let exchange = |kind| Change::DeclareExchange(ExchangeDefinition::new(vhost.clone(), &name, kind));
        let bind = |target| {
            let (source, key, arguments) = (name.as_str().into(), "".into(), TableBuf::new());
            let binding = Arc::new(Binding { source, target, key, arguments, vhost: vhost.clone() });
            Change::Bind { binding, by: None }
        };
        Some(match kind {
            0 => exchange("direct"),
            1 => exchange("fanout"),
            2 => Change::DeleteExchange { vhost, name: name.into(), if_unused: false },
            3 => Change::DeclareQueue(QueueDefinition::new(vhost, &name)),
            4 => Change::ForgetQueue(topology.vhost("/").ok()?.queue(&name)?.clone()),
            5 => bind(Target::Queue(other.into())),
            6 => bind(Target::Exchange(other.into())),
            7 => Change::PutUser { name: name.into(), password: None, tags: vec![other.into()] },
            _ => Change::DeleteUser(name.into()),
        })
    }

    fn described(topology: &Topology) -> Vec<String> {
        let mut things: Vec<_> = topology.image().iter().map(|edit| format!("{edit:?}")).collect();
        things.sort();
        things
    }

    proptest! {
        #[test]
        fn a_copy_that_missed_changes_catches_up_from_an_image(
            steps in prop::collection::vec((0..9u8, 0..3u8, 0..3u8), 0..60),
            seen in 0..40usize,
        ) {
            let [mut ahead, mut behind, mut follower] = [(); 3].map(|()| Topology::new(1, 1));
            let mut edits = first_edits(("guest", Password::public("guest")));
            edits.iter().for_each(|edit| ahead.apply(edit));
            let mut missed = Vec::new();
            for (index, step) in steps.into_iter().enumerate() {
                if let Some(change) = change(&ahead, step) {
                    _ = ahead.execute(change, if index < seen { &mut edits } else { &mut missed });
                }
            }
            edits.iter().for_each(|edit| behind.apply(edit));
            edits.extend(behind.become_image(&ahead.image()));
            edits.iter().for_each(|edit| follower.apply(edit));
            prop_assert_eq!(described(&follower), described(&ahead));
            prop_assert!(behind.become_image(&ahead.image()).is_empty());
        }
    }
}
