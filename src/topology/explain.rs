//! The way that a message would take, exchange by exchange, and why.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Binding, ExchangeDefinition, Name, Settings, Target, Vhost};
use crate::routing::{Envelope, Hop, Kind, Miss, delay_of};

const MAX_NEAREST: usize = 5;
/// Of all steps together.
const MAX_MATCHED: usize = 1000;
/// How many pairs of bytes, of a binding and of the message, may be compared. The queues do not depend on it.
const MAX_EFFORT: usize = 100_000_000;

#[derive(Default)]
pub struct Explanation {
    pub queues: BTreeSet<Name>,
    /// Each exchange once, in the order in which the message reaches them.
    pub steps: Vec<Step>,
    /// Not all bindings were looked at for `matched` and `nearest`.
    pub truncated: bool,
    effort: usize,
    matched: usize,
}

pub struct Step {
    pub exchange: Arc<ExchangeDefinition>,
    /// The step that first led here.
    pub from: Option<usize>,
    /// How long the message would wait here, in milliseconds.
    pub delay: Option<u64>,
    /// The header by which it would be dropped here as a duplicate. That is tried once on its way.
    pub deduplication_header: Option<Name>,
    pub bindings: usize,
    pub matched: Vec<Arc<Binding>>,
    /// Set if no binding matched and the exchange names one. It need not exist.
    pub alternate: Option<Name>,
    /// If no binding matched, the nearest first.
    pub nearest: Vec<Arc<Binding>>,
}

impl Step {
    pub fn miss<'a>(&self, binding: &'a Binding, envelope: Envelope<'a>) -> Option<Miss<'a>> {
        self.exchange.kind().ok()?.miss(&binding.key, binding.arguments.as_table(), envelope)
    }
}

impl Vhost {
    /// Follows the message past every gate, to where it would end up.
    pub fn explain(&self, first: Arc<ExchangeDefinition>, envelope: Envelope) -> Explanation {
        let (mut explanation, mut seen) = (Explanation::default(), BTreeSet::from([first.name.clone()]));
        let mut pending = VecDeque::from([(first, None)]);
        while let Some((exchange, from)) = pending.pop_front() {
            let hop = self.routes().hop(&exchange.name, envelope);
            let next = hop.exchanges.iter().filter(|name| seen.insert(Name::clone(name)));
            let here = Some(explanation.steps.len());
            pending.extend(next.filter_map(|name| Some((self.exchange(name)?.clone(), here))));
            explanation.add_step(self, exchange, from, &hop, envelope);
        }
        explanation
    }
}

impl Explanation {
    fn add_step(
        &mut self,
        vhost: &Vhost,
        exchange: Arc<ExchangeDefinition>,
        from: Option<usize>,
        hop: &Hop,
        envelope: Envelope,
    ) {
        let (kind, bindings) = (exchange.kind().unwrap_or(Kind::Direct), vhost.all_bindings_from(&exchange.name));
        let Settings { alternate_exchange, deduplication, .. } = exchange.settings();
        let alternate = alternate_exchange.filter(|_| !hop.matched);
        let delay = delay_of(envelope.properties).filter(|_| exchange.delays());
        let mut earlier = std::iter::successors(from, |&step| self.steps[step].from);
        let deduplication_header = deduplication.map(|it| it.header).filter(|header| {
            envelope.properties.headers().get(&**header).is_some()
                && earlier.all(|step| self.steps[step].deduplication_header.is_none())
        });
        let (mut matched, mut nearest) = (Vec::new(), Vec::new());
        for binding in &bindings {
            let is_reached = match &binding.target {
                Target::Queue(name) => {
                    vhost.queue(name).is_some_and(|queue| hop.queues.binary_search(&queue.id).is_ok())
                }
                Target::Exchange(name) => hop.exchanges.contains(name),
            };
            if let (Target::Queue(name), true) = (&binding.target, is_reached) {
                self.queues.insert(name.clone());
            }
            if (hop.matched && !is_reached) || !self.can_afford(binding, envelope) {
                continue;
            }
            let (key, arguments) = (&binding.key, binding.arguments.as_table());
            if !hop.matched {
                nearest.extend(kind.miss(key, arguments, envelope).map(|miss| (miss.distance, binding)));
            } else if kind.matches_alone(key, arguments, &envelope) {
                matched.push(binding.clone());
                self.matched += 1;
            }
        }
        nearest.sort_by_key(|(distance, _)| *distance);
        let nearest = nearest.into_iter().take(MAX_NEAREST).map(|(_, binding)| binding.clone()).collect();
        self.steps.push(Step {
            exchange,
            from,
            delay,
            deduplication_header,
            bindings: bindings.len(),
            matched,
            alternate,
            nearest,
        });
    }

    fn can_afford(&mut self, binding: &Binding, envelope: Envelope) -> bool {
        let ours = 8 + binding.key.len() + binding.arguments.as_table().as_bytes().len();
        self.effort += ours * (8 + envelope.key.len() + envelope.properties.headers().as_bytes().len());
        self.truncated |= self.effort > MAX_EFFORT || self.matched == MAX_MATCHED;
        !self.truncated
    }
}
