//! The one form that a message has between shards, in a queue's memory and on disk.
//!
//! ```text
//! 0        4                8      9         10        16
//! | length | body's offset  | flags | priority | arrival | exchange | key | properties | body |
//! ```
//!
//! Numbers are little-endian, and the arrival is 48 bits of milliseconds since 1970. The exchange and the key are
//! short strings. Messages lie back to back in a run, so that moving many of them is one copy.

use serde::{Deserialize, Serialize};

use crate::protocol::Properties;
use crate::routing::Envelope;

pub const MAX_BODY_BYTES: usize = 16 << 20;

const HEADER_LEN: usize = 16;
const KEEP_BYTES: usize = 128 << 10;

/// What a queue needs to know of a message without reading its properties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags(u8);

impl Flags {
    /// Its delivery mode is 2.
    pub const PERSISTENT: Self = Self(1);
    /// It has an `expiration` property.
    pub const EXPIRES: Self = Self(2);
    /// It has a `BCC` header, which consumers must not see.
    pub const BLIND_COPY: Self = Self(4);
    /// The broker wrote its `x-death` header, so that history can be trusted.
    pub const DEAD_LETTER: Self = Self(8);

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    #[must_use]
    pub fn with(self, flag: Self, set: bool) -> Self {
        Self(if set { self.0 | flag.0 } else { self.0 & !flag.0 })
    }
}

/// A view of one encoded message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// The first message of a run that the broker wrote.
    #[inline]
    pub fn first(run: &'a [u8]) -> Self {
        Self(&run[..Self(run).word(0)])
    }

    /// The first message of a run that another node sent, if its parts lie within it.
    pub fn parse(run: &'a [u8]) -> Option<Self> {
        let header = Self(run.get(..HEADER_LEN)?);
        let message = run.get(..header.word(0))?;
        let described = message.get(..header.word(4))?;
        let key_at = HEADER_LEN + 1 + usize::from(*described.get(HEADER_LEN)?);
        let properties_at = key_at + 1 + usize::from(*described.get(key_at)?);
        (properties_at + Properties::EMPTY.as_bytes().len() <= described.len()).then_some(Self(message))
    }

    #[inline]
    fn word(self, at: usize) -> usize {
        u32::from_le_bytes(self.0[at..at + 4].try_into().expect("four bytes")) as usize
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn flags(self) -> Flags {
        Flags(self.0[8])
    }

    /// The `priority` property, or zero.
    #[inline]
    pub fn priority(self) -> u8 {
        self.0[9]
    }

    /// When the broker took it in, in milliseconds since 1970.
    #[inline]
    pub fn arrival(self) -> u64 {
        u64::from_le_bytes(self.0[8..HEADER_LEN].try_into().expect("eight bytes")) >> 16
    }

    #[inline]
    pub fn exchange(self) -> &'a [u8] {
        self.short_string(HEADER_LEN)
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.short_string(HEADER_LEN + 1 + self.exchange().len())
    }

    /// The exchange and the key as two short strings, which is how they stand in a method too.
    #[inline]
    pub fn route(self) -> &'a [u8] {
        let key_at = HEADER_LEN + 1 + usize::from(self.0[HEADER_LEN]);
        &self.0[HEADER_LEN..key_at + 1 + usize::from(self.0[key_at])]
    }

    #[inline]
    pub fn properties(self) -> Properties<'a> {
        Properties::trusted(&self.0[HEADER_LEN + self.route().len()..self.word(4)])
    }

    /// The route and the properties together.
    #[inline]
    pub fn head(self) -> &'a [u8] {
        &self.0[HEADER_LEN..self.word(4)]
    }

    #[inline]
    pub fn envelope(self) -> Envelope<'a> {
        Envelope { key: self.key(), properties: self.properties() }
    }

    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.0[self.word(4)..]
    }

    #[inline]
    fn short_string(self, at: usize) -> &'a [u8] {
        &self.0[at + 1..][..self.0[at].into()]
    }
}

/// The messages of a run, in order.
#[derive(Debug, Clone)]
pub struct Messages<'a>(pub &'a [u8]);

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        let message = (!self.0.is_empty()).then(|| Message::first(self.0))?;
        self.0 = &self.0[message.0.len()..];
        Some(message)
    }
}

/// Builds a message in the order that its frames arrive: route, properties, body. More of the same route and
/// properties may follow it, which makes a run.
#[derive(Debug, Default)]
pub struct Draft {
    bytes: Vec<u8>,
    /// Where the first message's properties end.
    head_len: usize,
    /// Where the last message starts, and where it will end.
    last: usize,
    end: usize,
}

impl Draft {
    /// Forgets what the draft held, and starts again. Neither name exceeds 255 bytes.
    #[inline]
    pub fn start(&mut self, exchange: &[u8], key: &[u8]) {
        debug_assert!(exchange.len() <= 255 && key.len() <= 255);
        let mut header = [0; HEADER_LEN + 1];
        header[HEADER_LEN] = exchange.len() as u8;
        self.bytes.clear();
        self.bytes.extend_from_slice(&header);
        self.bytes.extend_from_slice(exchange);
        self.bytes.push(key.len() as u8);
        self.bytes.extend_from_slice(key);
    }

    /// Adds the properties, and with them all that the header holds.
    #[inline]
    pub fn describe(&mut self, properties: Properties, flags: Flags, arrival: u64, body_len: usize) {
        debug_assert_eq!(self.bytes.len(), HEADER_LEN + Message(&self.bytes).route().len(), "it has just been started");
        self.bytes.extend_from_slice(properties.as_bytes());
        (self.head_len, self.last, self.end) = (self.bytes.len(), 0, self.bytes.len() + body_len);
        let stamp = arrival << 16 | u64::from(properties.priority().unwrap_or(0)) << 8 | u64::from(flags.0);
        let header = &mut self.bytes[..HEADER_LEN];
        header[..4].copy_from_slice(&(self.end as u32).to_le_bytes());
        header[4..8].copy_from_slice(&(self.head_len as u32).to_le_bytes());
        header[8..].copy_from_slice(&stamp.to_le_bytes());
    }

    /// Begins another message that differs from the first only in its body.
    #[inline]
    pub fn repeat(&mut self, body_len: usize) {
        self.last = self.bytes.len();
        self.end = self.last + self.head_len + body_len;
        self.bytes.extend_from_within(..self.head_len);
        self.bytes[self.last..][..4].copy_from_slice(&((self.head_len + body_len) as u32).to_le_bytes());
    }

    /// Adds a part of the body. Memory follows what has arrived, not what was announced.
    #[inline]
    pub fn append(&mut self, part: &[u8]) {
        if self.last == 0 && self.bytes.capacity() - self.bytes.len() < part.len() {
            // Moving megabytes later would stall the shard, and pages cost nothing until they are written.
            let arrived = self.bytes.len() + part.len();
            self.bytes.reserve_exact(if arrived < KEEP_BYTES {
                self.missing().min(4 * arrived)
            } else {
                self.missing()
            });
        }
        self.bytes.extend_from_slice(part);
    }

    /// How many bytes of the described body have yet to be appended.
    #[inline]
    pub fn missing(&self) -> usize {
        self.end - self.bytes.len()
    }

    /// The memory that it holds. Room for the rest of a large body has never been written to.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len().max(self.bytes.capacity().min(KEEP_BYTES))
    }

    /// The messages of which nothing is missing.
    #[inline]
    pub fn run(&self) -> &[u8] {
        &self.bytes[..if self.missing() == 0 { self.end } else { self.last }]
    }

    /// The first message, once nothing of it is missing.
    #[inline]
    pub fn message(&self) -> Message<'_> {
        Message::first(&self.bytes)
    }

    /// Forgets all messages but the last.
    pub fn keep_last(&mut self) {
        self.bytes.drain(..self.last);
        self.end -= std::mem::take(&mut self.last);
    }

    /// Gives the buffer away, which spares a large message a copy.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Lets go of the room that a large message took.
    #[inline]
    pub fn shrink(&mut self) {
        if self.bytes.capacity() > KEEP_BYTES {
            self.bytes = Vec::new();
        }
    }
}
