//! The exchange kinds, and the one place that tells them apart.

use super::consistent_hash::{ConsistentHash, HashOn, parse_weight};
use super::destinations::{Destination, Destinations};
use super::direct::Direct;
use super::envelope::Envelope;
use super::fanout::Fanout;
use super::headers::{self, Headers};
use super::topic::{self, Topic};
use crate::protocol::{Exception, ReplyCode, Table};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash(HashOn),
}

impl Kind {
    /// From the type and arguments of an `exchange.declare`.
    pub fn parse(name: &str, arguments: Table) -> Result<Self, Exception> {
        match name {
            "direct" => Ok(Self::Direct),
            "fanout" => Ok(Self::Fanout),
            "topic" => Ok(Self::Topic),
            "headers" => Ok(Self::Headers),
            "x-consistent-hash" => HashOn::parse(arguments).map(Self::ConsistentHash),
            _ => Err(ReplyCode::PreconditionFailed.because(format_args!("unknown exchange type '{name}'"))),
        }
    }

    pub fn check_binding(&self, key: &str, arguments: Table) -> Result<(), Exception> {
        match self {
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
            Self::Headers => headers::Mode::parse(arguments).map(drop),
            Self::ConsistentHash(_) => parse_weight(key).map(drop),
        }
    }
}

/// The bindings of one exchange, in the form that its kind searches.
pub(super) enum Bindings {
    Direct(Direct),
    Fanout(Fanout),
    Topic(Box<Topic>),
    Headers(Box<Headers>),
    ConsistentHash(Box<ConsistentHash>),
}

/// Working memory for the kinds that need some.
#[derive(Default)]
pub(super) struct Searches {
    pub topic: topic::Search,
    headers: headers::Search,
}

impl Bindings {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Direct => Self::Direct(Direct::default()),
            Kind::Fanout => Self::Fanout(Fanout::default()),
            Kind::Topic => Self::Topic(Box::default()),
            Kind::Headers => Self::Headers(Box::default()),
            Kind::ConsistentHash(on) => Self::ConsistentHash(Box::new(ConsistentHash::new(on))),
        }
    }

    pub fn bind(&mut self, key: &str, arguments: Table, to: Destination) {
        match self {
            Self::Direct(direct) => direct.bind(key, to),
            Self::Fanout(fanout) => fanout.bind(to),
            Self::Topic(topic) => topic.bind(key, to),
            Self::Headers(headers) => headers.bind(arguments, to),
            Self::ConsistentHash(hash) => hash.bind(key, to),
        }
    }

    pub fn unbind(&mut self, key: &str, arguments: Table, to: Destination) {
        match self {
            Self::Direct(direct) => direct.unbind(key, to),
            Self::Fanout(fanout) => fanout.unbind(to),
            Self::Topic(topic) => topic.unbind(key, to),
            Self::Headers(headers) => headers.unbind(arguments, to),
            Self::ConsistentHash(hash) => hash.unbind(key, to),
        }
    }

    /// Visits the destinations of the bindings that match. A visit may be a repeat, or have no destinations.
    #[inline]
    pub fn matches(&self, envelope: &Envelope, searches: &mut Searches, mut visit: impl FnMut(&Destinations)) {
        match self {
            Self::Direct(direct) => envelope.for_each_key(|key| direct.matches(key, &mut visit)),
            Self::Fanout(fanout) => fanout.matches(visit),
            Self::Topic(topic) => envelope.for_each_key(|key| topic.matches(key, &mut searches.topic, &mut visit)),
            Self::Headers(headers) => headers.matches(envelope.properties.headers(), &mut searches.headers, visit),
            Self::ConsistentHash(hash) => hash.matches(*envelope, visit),
        }
    }
}
