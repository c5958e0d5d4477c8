//! One virtual host's things, and the routing tables that follow from them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::{Binding, ExchangeDefinition, Name, Policy, QueueDefinition, QueueType, Target};
use crate::protocol::{Exception, ReplyCode};
use crate::routing::{
    Destination, Entry, Envelope, Gate, MAX_TOPIC_STEPS, Options, QueueId, Routes, Scratch, Unroutable, delay_of,
};

pub struct Vhost {
    pub definition: Arc<VhostDefinition>,
    // Ordered, so that long jobs and listings can stop and go on by name.
    exchanges: BTreeMap<Name, Node<ExchangeDefinition>>,
    queues: BTreeMap<Name, Node<QueueDefinition>>,
    policies: Vec<Arc<Policy>>,
    routes: Routes,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct VhostDefinition {
    pub name: Name,
    pub description: String,
    pub tags: Vec<Name>,
    pub default_queue_type: QueueType,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
    /// How many connections are open on all of this node's shards.
    #[serde(skip)]
    pub connections: Arc<AtomicU64>,
}

/// An exchange or a queue, with its bindings.
struct Node<T> {
    definition: Arc<T>,
    incoming: BTreeSet<Arc<Binding>>,
    outgoing: BTreeSet<Arc<Binding>>,
}

impl<T> Node<T> {
    /// Returns true if the name is new.
    fn put(entries: &mut BTreeMap<Name, Self>, name: &Name, definition: &Arc<T>) -> bool {
        let definition = definition.clone();
        if let Some(entry) = entries.get_mut(name) {
            entry.definition = definition;
            return false;
        }
        entries.insert(name.clone(), Self { definition, incoming: BTreeSet::new(), outgoing: BTreeSet::new() });
        true
    }

    fn after<'a>(
        entries: &'a BTreeMap<Name, Self>,
        name: Option<&str>,
    ) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        let start = name.map_or(Bound::Unbounded, Bound::Excluded);
        entries.range::<str, _>((start, Bound::Unbounded)).map(|(_, entry)| &entry.definition)
    }
}

impl Vhost {
    pub(super) fn new(definition: Arc<VhostDefinition>) -> Self {
        Self {
            definition,
            exchanges: BTreeMap::new(),
            queues: BTreeMap::new(),
            policies: Vec::new(),
            routes: Routes::default(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.definition.name
    }

    #[inline]
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// The queues that get a client's message.
    #[inline]
    pub fn route<'s>(
        &self,
        exchange: &[u8],
        envelope: Envelope,
        mandatory: bool,
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], Exception> {
        // A gate that only looks for duplicates must not hide that nothing is behind it.
        let entry = match mandatory && self.ends_at_gate(exchange, envelope, scratch) {
            true => Entry::PastGate,
            false => Entry::Publish,
        };
        self.routes.route(exchange, entry, envelope, scratch).map_err(|error| {
            let name = String::from_utf8_lossy(exchange);
            match error {
                Unroutable::NoExchange => self.missing("exchange", &name),
                Unroutable::TooCostly => ReplyCode::PreconditionFailed.because(format_args!(
                    "matching the message against the topic patterns behind exchange '{name}' takes more than \
                     {MAX_TOPIC_STEPS} steps"
                )),
                Unroutable::Internal => ReplyCode::AccessRefused
                    .because(format_args!("cannot publish to internal exchange '{name}' in vhost '{}'", self.name())),
            }
        })
    }

    fn ends_at_gate(&self, exchange: &[u8], envelope: Envelope, scratch: &mut Scratch) -> bool {
        let gated = |name| self.exchange(name).filter(|exchange| exchange.gate.is_some() && !exchange.internal);
        !envelope.properties.headers().is_empty()
            && str::from_utf8(exchange)
                .ok()
                .and_then(gated)
                .is_some_and(|gated| !gated.delays() || delay_of(envelope.properties).is_none())
            && self.routes.route(exchange, Entry::PastGate, envelope, scratch).is_ok_and(<[_]>::is_empty)
    }

    pub fn exchange(&self, name: &str) -> Option<&Arc<ExchangeDefinition>> {
        self.exchanges.get(name).map(|entry| &entry.definition)
    }

    pub fn queue(&self, name: &str) -> Option<&Arc<QueueDefinition>> {
        self.queues.get(name).map(|entry| &entry.definition)
    }

    pub fn require_exchange(&self, name: &str) -> Result<&Arc<ExchangeDefinition>, Exception> {
        self.exchange(name).ok_or_else(|| self.missing("exchange", name))
    }

    pub fn require_queue(&self, name: &str) -> Result<&Arc<QueueDefinition>, Exception> {
        self.queue(name).ok_or_else(|| self.missing("queue", name))
    }

    pub fn missing(&self, what: &str, name: &str) -> Exception {
        ReplyCode::NotFound.because(format_args!("no {what} '{name}' in vhost '{}'", self.name()))
    }

    /// In order of name, starting after `after`. The default exchange is not among them.
    pub fn exchanges<'a>(&'a self, after: Option<&str>) -> impl Iterator<Item = &'a Arc<ExchangeDefinition>> + use<'a> {
        Node::after(&self.exchanges, after)
    }

    /// In order of name, starting after `after`.
    pub fn queues<'a>(&'a self, after: Option<&str>) -> impl Iterator<Item = &'a Arc<QueueDefinition>> + use<'a> {
        Node::after(&self.queues, after)
    }

    pub fn exchange_count(&self) -> usize {
        self.exchanges.len()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// In order of name.
    pub fn policies(&self) -> &[Arc<Policy>] {
        &self.policies
    }

    pub fn bindings_from<'a>(&'a self, exchange: &str) -> impl Iterator<Item = &'a Arc<Binding>> + use<'a> {
        self.exchanges.get(exchange).into_iter().flat_map(|entry| &entry.outgoing)
    }

    /// The same, but the default exchange has a binding to each queue.
    pub fn all_bindings_from(&self, exchange: &str) -> Vec<Arc<Binding>> {
        match exchange {
            "" => self.queues(None).map(|queue| queue.default_binding()).collect(),
            _ => self.bindings_from(exchange).cloned().collect(),
        }
    }

    /// By source.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.values().flat_map(|entry| &entry.outgoing)
    }

    pub fn bindings_to<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a Arc<Binding>> + use<'a> {
        let incoming = match target {
            Target::Queue(name) => self.queues.get(name).map(|entry| &entry.incoming),
            Target::Exchange(name) => self.exchanges.get(name).map(|entry| &entry.incoming),
        };
        incoming.into_iter().flatten()
    }

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.exchanges.get(&binding.source).is_some_and(|entry| entry.outgoing.contains(binding))
    }

    /// A binding survives a restart if both its ends do.
    pub(super) fn is_durable(&self, binding: &Binding) -> bool {
        let durable = |name| self.exchange(name).is_some_and(|exchange| exchange.durable);
        durable(&binding.source)
            && match &binding.target {
                Target::Queue(name) => self.queue(name).is_some_and(|queue| queue.survives_restart()),
                Target::Exchange(name) => durable(name),
            }
    }

    pub(super) fn put_policy(&mut self, policy: &Arc<Policy>) {
        self.drop_policy(policy);
        self.policies.insert(self.policies.partition_point(|other| other.name < policy.name), policy.clone());
    }

    pub(super) fn drop_policy(&mut self, policy: &Policy) {
        self.policies.retain(|other| (&other.name, other.operator) != (&policy.name, policy.operator));
    }

    pub(super) fn put_exchange(&mut self, exchange: &Arc<ExchangeDefinition>) {
        if Node::put(&mut self.exchanges, &exchange.name, exchange) {
            self.routes.add_exchange(exchange.name.clone(), exchange.kind().expect("checked when declared"));
        }
        let settings = exchange.settings();
        let deduplication_header = settings.deduplication.map(|deduplication| deduplication.header);
        let gate = exchange.gate.map(|queue| Gate { queue, delays: exchange.delays(), deduplication_header });
        let options = Options { internal: exchange.internal, alternate: settings.alternate_exchange, gate };
        self.routes.set_options(&exchange.name, options);
    }

    pub(super) fn drop_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.routes.remove_exchange(name);
    }

    pub(super) fn put_queue(&mut self, queue: &Arc<QueueDefinition>) {
        if Node::put(&mut self.queues, &queue.name, queue) {
            self.routes.add_queue(queue.name.clone(), queue.id);
        }
    }

    pub(super) fn drop_queue(&mut self, name: &str) {
        self.queues.remove(name);
        self.routes.remove_queue(name);
    }

    pub(super) fn bind(&mut self, binding: &Arc<Binding>) {
        let destination = self.at_both_ends(binding, |bindings| bindings.insert(binding.clone()));
        self.routes.bind(&binding.source, &binding.key, binding.arguments.as_table(), destination);
    }

    pub(super) fn unbind(&mut self, binding: &Binding) {
        let destination = self.at_both_ends(binding, |bindings| bindings.remove(binding));
        self.routes.unbind(&binding.source, &binding.key, binding.arguments.as_table(), destination);
    }

    fn at_both_ends<'b>(
        &mut self,
        binding: &'b Binding,
        mut change: impl FnMut(&mut BTreeSet<Arc<Binding>>) -> bool,
    ) -> Destination<'b> {
        const ENDS_EXIST: &str = "a binding does not outlive its ends";
        change(&mut self.exchanges.get_mut(&binding.source).expect(ENDS_EXIST).outgoing);
        match &binding.target {
            Target::Queue(name) => {
                let queue = self.queues.get_mut(name).expect(ENDS_EXIST);
                change(&mut queue.incoming);
                Destination::Queue(queue.definition.id)
            }
            Target::Exchange(name) => {
                change(&mut self.exchanges.get_mut(name).expect(ENDS_EXIST).incoming);
                Destination::Exchange(name)
            }
        }
    }
}
