//! What a message holds: a stamp, and then bytes that follow from the stamp.

use std::fmt;
use std::io;
use std::sync::LazyLock;

use leveret::protocol::Properties;
use leveret::protocol::frame::{self, FrameKind};
use leveret::protocol::method::BasicPublish;

use crate::net::Wire;

pub const STAMP_LEN: usize = 16;
pub const HEX_LEN: usize = 2 * STAMP_LEN;
const SEQUENCE_BITS: u32 = 44;
const DUE_MASK: u64 = (1 << 48) - 1;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// Prime, so that no two frames of a body are alike; and small, so that the pattern stays in the cache.
const PERIOD: usize = 16_381;

/// Two periods, so that a whole one starts at every offset. The seed is fixed: a later run checks the same bytes.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut period);
    period.repeat(2)
});

/// Who sent a message, which of theirs it is, and when it was due, with a checksum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    id: u64,
    due: u64,
}

impl Stamp {
    #[inline]
    pub fn new(publisher: usize, sequence: u64, due: u64) -> Self {
        Self { id: (publisher as u64) << SEQUENCE_BITS | sequence, due: due & DUE_MASK }
    }

    #[inline]
    pub fn publisher(self) -> usize {
        (self.id >> SEQUENCE_BITS) as usize
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.id & ((1 << SEQUENCE_BITS) - 1)
    }

    /// Nanoseconds since the message was due. Wraps after 78 hours.
    #[inline]
    pub fn age(self, now: u64) -> u64 {
        now.wrapping_sub(self.due) & DUE_MASK
    }

    #[inline]
    fn to_bits(self) -> u128 {
        let checksum = (self.id.wrapping_mul(GOLDEN) ^ !self.due).wrapping_mul(GOLDEN) & !DUE_MASK;
        u128::from(self.id) << 64 | u128::from(checksum | self.due)
    }

    #[inline]
    fn from_bits(bits: u128) -> Option<Self> {
        Some(Self { id: (bits >> 64) as u64, due: bits as u64 & DUE_MASK }).filter(|stamp| stamp.to_bits() == bits)
    }

    #[inline]
    pub fn from_body(body: &[u8]) -> Option<Self> {
        Self::from_bits(u128::from_le_bytes(*body.first_chunk()?))
    }

    /// The first half names the message, and the second holds its time.
    pub fn to_hex(self) -> [u8; HEX_LEN] {
        let mut hex = [0; HEX_LEN];
        for (pair, byte) in hex.as_chunks_mut().0.iter_mut().zip(self.to_bits().to_be_bytes()) {
            *pair = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
        }
        hex
    }

    pub fn from_hex(hex: &[u8]) -> Option<Self> {
        Self::from_bits(u128::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()?)
    }

    /// The bytes of this message's body in `from..to`, which is past any stamp.
    #[inline]
    fn filler(self, mut from: usize, to: usize) -> impl Iterator<Item = &'static [u8]> {
        std::iter::from_fn(move || {
            let len = (from < to).then(|| PERIOD.min(to - from))?;
            let start = ((self.id.wrapping_mul(GOLDEN) >> 40) as usize + from) % PERIOD;
            from += len;
            Some(&PATTERN[start..start + len])
        })
    }

    /// Whether `part` is what this message's body holds at `offset`.
    #[inline(never)]
    pub fn matches(self, offset: usize, mut part: &[u8]) -> bool {
        self.filler(offset, offset + part.len()).all(|expected| part.split_off(..expected.len()) == Some(expected))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "message {} of publisher {}", self.sequence(), self.publisher())
    }
}

/// The method and header frames of a message, encoded once for any channel.
#[derive(Default)]
pub struct Head {
    pub frames: Vec<u8>,
    key_at: usize,
    header_at: usize,
}

impl Head {
    /// What follows the routing key in its frame: the flags and the end marker.
    const AFTER_KEY: usize = 2;

    pub fn new(method: &BasicPublish, properties: &[u8], size: usize) -> Self {
        let mut frames = Vec::new();
        frame::write_method(&mut frames, 0, method);
        let header_at = frames.len();
        frame::write_header(&mut frames, 0, Properties::trusted(properties), size);
        frames.shrink_to_fit();
        Self { frames, key_at: header_at - Self::AFTER_KEY - method.key.len(), header_at }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.frames.clone_from(&other.frames);
        (self.key_at, self.header_at) = (other.key_at, other.header_at);
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.frames[self.key_at..self.header_at - Self::AFTER_KEY]
    }

    /// The payload of the header frame.
    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.frames[self.header_at + frame::PREFIX_LEN..self.frames.len() - 1]
    }
}

/// Sends one message. A body too small for the stamp has it in its properties.
#[inline(always)]
pub fn publish(wire: &mut Wire, channel: u16, head: &Head, stamp: Stamp, size: usize) -> io::Result<()> {
    let start = wire.out.len();
    wire.out.extend_from_slice(&head.frames);
    let frames = &mut wire.out[start..];
    frames[1..3].copy_from_slice(&channel.to_be_bytes());
    frames[head.header_at..][1..3].copy_from_slice(&channel.to_be_bytes());
    wire.end_frame(head.frames.len() - head.header_at)?;
    let mut offset = 0;
    while offset < size {
        wire.end_frame(0)?;
        let end = size.min(offset + wire.frame_max as usize - frame::OVERHEAD);
        wire.out.extend_from_slice(&frame::prefix(FrameKind::Body, channel, end - offset));
        if offset == 0 && size >= STAMP_LEN {
            wire.out.extend_from_slice(&stamp.to_bits().to_le_bytes());
            offset = STAMP_LEN;
        }
        if offset < end {
            put_filler(wire, stamp, offset, end);
        }
        wire.out.push(frame::END);
        offset = end;
    }
    wire.end_message()
}

/// Out of line, which spares the smallest messages its set-up.
#[inline(never)]
fn put_filler(wire: &mut Wire, stamp: Stamp, from: usize, to: usize) {
    stamp.filler(from, to).for_each(|bytes| wire.put_static(bytes));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_with_any_bit_flipped_is_refused() {
        let stamp = Stamp::new(4999, 123_456_789, 987_654_321_000);
        assert_eq!(Stamp::from_hex(&stamp.to_hex()), Some(stamp));
        assert!((0..128).all(|bit| Stamp::from_bits(stamp.to_bits() ^ 1 << bit).is_none()));
        assert_eq!(Stamp::from_body(&[0; STAMP_LEN]), None);
    }

    #[test]
    fn a_body_matches_only_its_own_stamp_and_place() {
        let stamp = Stamp::new(0, 7, 0);
        let part = stamp.filler(100, 50_000).collect::<Vec<_>>().concat();
        assert!(stamp.matches(100, &part) && stamp.matches(20_100, &part[20_000..]));
        assert!(!stamp.matches(101, &part) && !Stamp::new(0, 8, 0).matches(100, &part));
    }
}
