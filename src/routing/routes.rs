//! A vhost's routing tables, and the changes to them.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::collections::Map;
use super::destinations::{Destination, QueueId};
use super::kind::{Bindings, Kind};
use crate::protocol::Table;

/// One vhost's tables on one shard. The default exchange is built in, and routes by queue name.
///
/// The caller keeps the rules: a binding has passed [`Kind::check_binding`], is bound once, is unbound only if bound,
/// and is unbound before either of its ends is removed.
#[derive(Default)]
pub struct Routes {
    pub(super) queues: Map<Name, QueueId>,
    pub(super) exchanges: Map<Name, Exchange>,
    pub(super) default_traffic: Traffic,
}

pub(super) struct Exchange {
    pub bindings: Bindings,
    pub options: Options,
    pub traffic: Traffic,
}

/// How many messages came in, and how many of them reached a queue. Only the table's owner writes it.
#[derive(Default)]
pub(super) struct Traffic([AtomicU64; 2]);

impl Traffic {
    #[inline]
    pub fn count(&self, messages: u64, routed: bool) {
        for (total, count) in self.0.iter().zip([messages, if routed { messages } else { 0 }]) {
            total.store(total.load(Relaxed) + count, Relaxed);
        }
    }
}

/// What can change about an exchange while it exists.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Clients may not publish to it.
    pub internal: bool,
    /// Takes the messages that match no binding. It need not exist.
    pub alternate: Option<Arc<str>>,
    pub gate: Option<Gate>,
}

/// A queue that stands before an exchange's bindings, to delay messages or drop duplicates.
#[derive(Debug, Clone)]
pub struct Gate {
    pub queue: QueueId,
    /// Takes the messages for which [`delay_of`](super::delay_of) gives a delay.
    pub delays: bool,
    /// Takes the messages that have this header.
    pub deduplication_header: Option<Arc<str>>,
}

impl Routes {
    pub fn add_queue(&mut self, name: Arc<str>, id: QueueId) {
        self.queues.insert(Name(name), id);
    }

    pub fn remove_queue(&mut self, name: &str) {
        self.queues.remove(name.as_bytes());
    }

    pub fn add_exchange(&mut self, name: Arc<str>, kind: Kind) {
        self.exchanges.insert(
            Name(name),
            Exchange { bindings: Bindings::new(kind), options: Options::default(), traffic: Traffic::default() },
        );
    }

    pub fn set_options(&mut self, name: &str, options: Options) {
        self.exchange_mut(name).options = options;
    }

    pub fn remove_exchange(&mut self, name: &str) {
        self.exchanges.remove(name.as_bytes());
    }

    pub fn bind(&mut self, source: &str, key: &str, arguments: Table, to: Destination) {
        self.exchange_mut(source).bindings.bind(key, arguments, to);
    }

    pub fn unbind(&mut self, source: &str, key: &str, arguments: Table, to: Destination) {
        self.exchange_mut(source).bindings.unbind(key, arguments, to);
    }

    /// How many messages were published to an exchange by these tables, and how many of them reached a queue.
    pub fn traffic(&self, name: &str) -> [u64; 2] {
        self.traffic_of(name.as_bytes()).map_or([0; 2], |traffic| traffic.0.each_ref().map(|total| total.load(Relaxed)))
    }

    /// Counts messages that went the way of one that was routed.
    pub fn count_more(&self, name: &[u8], messages: u64, routed: bool) {
        self.traffic_of(name).into_iter().for_each(|traffic| traffic.count(messages, routed));
    }

    fn traffic_of(&self, name: &[u8]) -> Option<&Traffic> {
        if name.is_empty() {
            Some(&self.default_traffic)
        } else {
            self.exchanges.get(name).map(|exchange| &exchange.traffic)
        }
    }

    fn exchange_mut(&mut self, name: &str) -> &mut Exchange {
        self.exchanges.get_mut(name.as_bytes()).expect("the exchange was added")
    }
}

/// A name that is looked up by bytes, because those in a publish are not checked to be UTF-8.
#[derive(PartialEq, Eq)]
pub(super) struct Name(pub Arc<str>);

impl Borrow<[u8]> for Name {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_bytes().hash(state);
    }
}
