//! What a load's settings come to: its names, and what each message must look like and where it must arrive.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use leveret::protocol::method::BasicPublish;
use leveret::protocol::{Properties, Property, TableBuf, frame};

use super::message::{HEX_LEN, Head, STAMP_LEN, Stamp};
use super::routes::{self, Route};
use crate::settings::{self, Chore, ExchangeType, Flag, Rpc, Settings};

/// Stands where each message has its own stamp.
const BLANK: &str = "<the stamp of each message here>";
const _: () = assert!(BLANK.len() == HEX_LEN);

/// PerfTest's names for the properties.
const PROPERTY_NAMES: [(&str, Property); 13] = [
    ("contentType", Property::ContentType),
    ("contentEncoding", Property::ContentEncoding),
    ("deliveryMode", Property::DeliveryMode),
    ("priority", Property::Priority),
    ("correlationId", Property::CorrelationId),
    ("replyTo", Property::ReplyTo),
    ("expiration", Property::Expiration),
    ("messageId", Property::MessageId),
    ("timestamp", Property::Timestamp),
    ("type", Property::Type),
    ("userId", Property::UserId),
    ("appId", Property::AppId),
    ("clusterId", Property::ClusterId),
];

pub struct Plan {
    pub settings: Settings,
    /// Starts the name of all that this load declares.
    pub prefix: String,
    /// Where messages are published.
    pub exchange: String,
    pub queues: Vec<String>,
    addresses: Vec<Address>,
    /// Each publisher keeps to one address. Otherwise it takes them all in turn.
    pinned: bool,
}

pub struct Address {
    pub number: usize,
    head: Head,
    /// Offsets of [`BLANK`] in the head.
    blanks: Box<[usize]>,
    /// The queue that it leads to, if there is one. A hashed key is held to the queue that it first reaches.
    pub queue: Cell<Option<u32>>,
    pub priority: u8,
}

impl Plan {
    pub fn new(settings: Settings) -> Result<Self> {
        settings.validate()?;
        let prefix = format!("lg-{:06x}", fastrand::u32(..1 << 24));
        let queue = |n| match &settings.queue {
            Some(name) if settings.queues == 1 => name.clone(),
            name => format!("{}-{n}", name.as_ref().unwrap_or(&prefix)),
        };
        let queues = (0..settings.queues).map(queue).collect();
        let exchange = if settings.exchange_type.is_some() { prefix.clone() } else { String::new() };
        let one_each = settings.exchange_type.is_none() && settings.publisher_count() >= settings.queues;
        let pinned = settings.rpc.is_some() || (one_each && settings.priorities.is_none());
        let mut plan = Self { settings, prefix, exchange, queues, addresses: Vec::new(), pinned };
        plan.addresses = (0..plan.address_count()).map(|n| plan.make_address(n)).collect::<Result<_>>()?;
        Ok(plan)
    }

    fn route_count(&self) -> usize {
        let settings = &self.settings;
        match settings.exchange_type {
            Some(ExchangeType::XConsistentHash) => settings.keys.unwrap_or(100 * settings.queues),
            Some(ExchangeType::Fanout) => settings.keys.unwrap_or(1),
            _ => settings.keys.unwrap_or(routes::binding_count(settings)),
        }
    }

    fn address_count(&self) -> usize {
        match self.settings.publisher_count() {
            publishers if publishers == 0 || self.settings.rpc.is_some() => publishers,
            _ => self.route_count() * self.priorities(),
        }
    }

    pub fn priorities(&self) -> usize {
        self.settings.priorities.map_or(1, usize::from)
    }

    fn make_address(&self, n: usize) -> Result<Address> {
        let settings = &self.settings;
        let (variant, priority) = (n / self.priorities(), (n % self.priorities()) as u8);
        let (binding, (mut key, headers)): (usize, Route) = match settings.exchange_type {
            None => (variant, (self.queues[variant % settings.queues].clone(), TableBuf::new())),
            Some(_) if settings.match_all => {
                (0, (routes::common(settings.queues, 0, &variant.to_string()), TableBuf::new()))
            }
            Some(kind) => {
                let binding = routes::scatter(variant, routes::binding_count(settings));
                (binding, routes::message(kind, binding, variant))
            }
        };
        if settings.random_routing_key {
            key = key.trim_end_matches(|c: char| c.is_ascii_digit()).to_string() + BLANK;
        }
        let mandatory = settings.flag.contains(&Flag::Mandatory);
        let method =
            BasicPublish { exchange: self.exchange.as_bytes(), key: key.as_bytes(), mandatory, ..Default::default() };
        let head = Head::new(&method, &self.make_properties(headers, priority, n)?, settings.size);
        ensure!(head.header().len() + frame::OVERHEAD <= settings.framemax, "the properties do not fit in a frame");
        let is_known = settings.copies() == 1 && settings.exchange_type != Some(ExchangeType::XConsistentHash);
        Ok(Address {
            number: n,
            blanks: memchr::memmem::find_iter(&head.frames, BLANK).collect(),
            head,
            queue: Cell::new(is_known.then_some((binding % settings.queues) as u32)),
            priority,
        })
    }

    fn make_properties(&self, mut headers: TableBuf, priority: u8, publisher: usize) -> Result<Vec<u8>> {
        let settings = &self.settings;
        let mut values = Vec::new();
        for pair @ (name, text) in &settings.message_properties {
            match PROPERTY_NAMES.iter().find(|(known, _)| known == name) {
                Some(&(_, property)) => {
                    values.push((property, encode(property, text).with_context(|| format!("bad {name} property"))?));
                }
                None => headers.extend(settings::table([pair]).as_table().iter()),
            }
        }
        if let Some(delay) = settings.delay {
            headers.push("x-delay", i64::from(delay));
        }
        if settings.deduplicate {
            headers.push("x-deduplication-header", BLANK);
        }
        let headers = headers.as_table();
        let implied = [
            (Property::Headers, (!headers.is_empty()).then(|| headers.as_bytes().to_vec())),
            (Property::DeliveryMode, settings.is_persistent().then(|| vec![2])),
            (Property::Priority, settings.priorities.map(|_| vec![priority])),
            (Property::ReplyTo, self.reply_queue(publisher).map(String::into_bytes)),
            (Property::Expiration, (settings.chore == Some(Chore::Expire)).then(|| b"1".into())),
            (Property::MessageId, (settings.size < STAMP_LEN).then(|| BLANK.into())),
        ];
        values.extend(implied.into_iter().filter_map(|(property, value)| Some((property, value?))));
        let changes: Vec<_> = values.iter().map(|(property, value)| (*property, Some(&value[..]))).collect();
        let mut properties = Vec::new();
        Properties::EMPTY.rewrite(&changes, &mut properties);
        Ok(properties)
    }

    pub fn reply_queue(&self, publisher: usize) -> Option<String> {
        self.settings.rpc.map(|rpc| match rpc {
            Rpc::Direct => "amq.rabbitmq.reply-to".into(),
            Rpc::Queue => format!("{}-reply-{publisher}", self.prefix),
        })
    }

    /// Publishers whose numbers differ by less than this never reach the same consumer.
    pub fn publisher_stride(&self) -> usize {
        if self.pinned { self.addresses.len().max(1) } else { 1 }
    }

    #[inline]
    pub fn address(&self, stamp: Stamp) -> &Address {
        let turn = stamp.publisher() + if self.pinned { 0 } else { stamp.sequence() as usize };
        let len = self.addresses.len();
        &self.addresses[if turn < len { turn } else { turn % len }]
    }
}

impl Address {
    /// Whether all its messages have the same head.
    #[inline]
    pub fn is_fixed(&self) -> bool {
        self.blanks.is_empty()
    }

    /// The head of one message. It is made in `scratch` if it holds the stamp.
    #[inline]
    pub fn head<'a>(&'a self, stamp: Stamp, scratch: &'a mut Head) -> &'a Head {
        if self.is_fixed() {
            return &self.head;
        }
        scratch.copy_from(&self.head);
        let hex = stamp.to_hex();
        self.blanks.iter().for_each(|&at| scratch.frames[at..at + HEX_LEN].copy_from_slice(&hex));
        scratch
    }
}

fn encode(property: Property, text: &str) -> Result<Vec<u8>> {
    ensure!(text.len() <= 255, "it has at most 255 bytes");
    Ok(match property {
        Property::DeliveryMode | Property::Priority => vec![text.parse()?],
        Property::Timestamp => text.parse::<u64>()?.to_be_bytes().into(),
        _ => text.into(),
    })
}

/// Whether all that was sent is still there. Brokers add and reorder headers, and rewrite the three exceptions.
pub fn properties_survive(sent: Properties, received: Properties) -> bool {
    sent.iter().all(|(property, value)| match property {
        Property::Expiration | Property::ReplyTo => true,
        Property::Headers => {
            let headers = received.headers();
            sent.headers().iter().all(|(name, value)| name == b"x-delay" || headers.get(name) == Some(value))
        }
        _ => received.get(property) == Some(value),
    })
}
