//! The `x-consistent-hash` exchange: each message goes to one binding, chosen by a hash and the bindings' weights.
//!
//! Every binding has the same number of points on a ring, and every message a few probes. The binding wins that has
//! the least distance from a probe onwards to one of its points, divided by its weight. That score depends on the
//! message and the binding alone, so neither the order of binding nor any other binding can change it.
//!
//! Users rely on a key staying with its queue: a change to a hash or constant here moves keys on an upgrade.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::collections::{Map, Sorted};
use super::destinations::{Destination, Destinations};
use super::envelope::{Envelope, with_canonical};
use crate::protocol::{Exception, Property, ReplyCode, Table, Value};

pub struct ConsistentHash {
    on: HashOn,
    /// The points, by [`ceiling`] of their weight. Among like weights, a search soon knows that no later point can win.
    rings: BTreeMap<u32, Sorted<Point>>,
    members: Map<Member, Destinations>,
}

const MAX_WEIGHT: u32 = 1_000_000;
/// Points cost memory and probes cost time. Shares deviate by about `1 / sqrt(POINTS * (2 * PROBES - 1))`.
const POINTS: u64 = 64;
const PROBES: u64 = 4;

/// Seeds that keep a key, a queue and an exchange apart when their bytes are the same.
enum Domain {
    Message,
    Queue,
    Exchange,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Member {
    identity: u64,
    weight: u32,
}

/// Holds a [`Member`] unpacked, which saves the padding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Point {
    position: u32,
    weight: u32,
    identity: u64,
}

impl ConsistentHash {
    pub fn new(on: HashOn) -> Self {
        Self { on, rings: BTreeMap::new(), members: Map::default() }
    }

    pub fn bind(&mut self, key: &str, to: Destination) {
        let member = Member::new(key, to);
        self.members.get_or_insert_with(member, Destinations::default).insert(to);
        let ring = self.rings.entry(ceiling(member.weight)).or_default();
        for point in member.points() {
            ring.insert(point);
        }
    }

    pub fn unbind(&mut self, key: &str, to: Destination) {
        let member = Member::new(key, to);
        let destinations = self.members.get_mut(&member).expect("the destination is bound");
        destinations.remove(to);
        if destinations.is_empty() {
            self.members.remove(&member);
            let ring = self.rings.get_mut(&ceiling(member.weight)).expect("a member has points");
            member.points().for_each(|point| ring.remove(point));
            self.rings.retain(|_, ring| !ring.is_empty());
        }
    }

    #[inline(never)]
    pub fn matches(&self, envelope: Envelope, visit: impl FnOnce(&Destinations)) {
        let hash = self.on.hash(envelope);
        // The score, and the member to settle a tie.
        let mut best = (u64::MAX, None);
        for (&ceiling, ring) in self.rings.iter().rev() {
            for probe in positions(hash, PROBES) {
                for point in ring.iter_from(|point| point.position < probe).chain(ring.runs().flatten()) {
                    let distance = point.position.wrapping_sub(probe);
                    if score(distance, ceiling) > best.0 {
                        break;
                    }
                    let member = Member { identity: point.identity, weight: point.weight };
                    best = best.min((score(distance, member.weight), Some(member)));
                }
            }
        }
        if let Some(member) = best.1 {
            visit(self.members.get(&member).expect("a point has a member"));
        }
    }
}

#[inline]
fn score(distance: u32, weight: u32) -> u64 {
    (u64::from(distance) << 31) / u64::from(weight)
}

fn ceiling(weight: u32) -> u32 {
    weight.next_power_of_two()
}

#[inline]
fn positions(hash: u64, count: u64) -> impl Iterator<Item = u32> {
    (0..count).map(move |index| xxh3_64_with_seed(&hash.to_be_bytes(), index) as u32)
}

impl Member {
    fn new(key: &str, to: Destination) -> Self {
        let identity = match to {
            Destination::Queue(queue) => xxh3_64_with_seed(&queue.uid.to_be_bytes(), Domain::Queue as u64),
            Destination::Exchange(name) => xxh3_64_with_seed(name.as_bytes(), Domain::Exchange as u64),
        };
        Self { identity, weight: parse_weight(key).expect("the binding was checked") }
    }

    fn points(self) -> impl Iterator<Item = Point> {
        let Self { identity, weight } = self;
        positions(identity, POINTS).map(move |position| Point { position, weight, identity })
    }
}

pub fn parse_weight(key: &str) -> Result<u32, Exception> {
    key.parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight)).ok_or_else(|| {
        ReplyCode::PreconditionFailed
            .because(format_args!("invalid binding key: expected a weight from 1 to {MAX_WEIGHT}, got '{key}'"))
    })
}

/// The part of a message that a consistent-hash exchange looks at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HashOn {
    RoutingKey,
    Header(Box<[u8]>),
    Property(Property),
}

impl HashOn {
    pub(super) fn parse(arguments: Table) -> Result<Self, Exception> {
        let refusal = match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => return Ok(Self::RoutingKey),
            (Some(Value::Str(name)), None) => return Ok(Self::Header(name.into())),
            (None, Some(Value::Str(b"message_id"))) => return Ok(Self::Property(Property::MessageId)),
            (None, Some(Value::Str(b"correlation_id"))) => return Ok(Self::Property(Property::CorrelationId)),
            (None, Some(Value::Str(b"timestamp"))) => return Ok(Self::Property(Property::Timestamp)),
            (Some(other), None) => format!("invalid arg 'hash-header': expected a string, got {other}"),
            (None, Some(other)) => format!(
                "invalid arg 'hash-property': expected 'message_id', 'correlation_id' or 'timestamp', got {other}"
            ),
            (Some(_), Some(_)) => "invalid args 'hash-header' and 'hash-property': expected only one of them".into(),
        };
        Err(ReplyCode::PreconditionFailed.because(refusal))
    }

    /// A missing header or property hashes as an empty one.
    fn hash(&self, Envelope { key, properties }: Envelope) -> u64 {
        let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, Domain::Message as u64);
        match self {
            Self::RoutingKey => hash(key),
            Self::Header(name) => {
                with_canonical(properties.headers().get(name).unwrap_or(Value::Void), |_, bytes| hash(bytes))
            }
            Self::Property(property) => hash(properties.get(*property).unwrap_or_default()),
        }
    }
}
