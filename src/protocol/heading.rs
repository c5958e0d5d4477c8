//! The method and header frames that come before a body.
//!
//! Neighbouring messages often have the same heading but for the size of the body. It is then compared on the way in,
//! and copied on the way out, instead of being taken apart and put together again.

use std::ops::Range;

use super::Properties;
use super::frame::{END, PREFIX_LEN, write_header, write_method};
use super::method::BasicDeliver;

const SIZE_LEN: usize = size_of::<u64>();

/// The body's size stands before the properties, which end the heading.
#[inline]
fn size_at(heading_len: usize, properties: Properties) -> usize {
    heading_len - size_of_val(&END) - properties.as_bytes().len() - SIZE_LEN
}

/// A heading that has been read.
#[derive(Clone, Copy)]
pub struct Heading<'a> {
    before_size: &'a [u8],
    after_size: &'a [u8],
}

impl<'a> Heading<'a> {
    /// `properties` are those in `frames`.
    #[inline]
    pub fn new(frames: &'a [u8], properties: Properties) -> Self {
        let (before_size, rest) = frames.split_at(size_at(frames.len(), properties));
        Self { before_size, after_size: &rest[SIZE_LEN..] }
    }

    /// If `input` starts with the same heading, the body's size there and the input that follows.
    #[inline]
    pub fn strip(self, input: &[u8]) -> Option<(u64, &[u8])> {
        let (size, rest) = input.strip_prefix(self.before_size)?.split_first_chunk()?;
        Some((u64::from_be_bytes(*size), rest.strip_prefix(self.after_size)?))
    }
}

/// Writes the headings of deliveries to one consumer.
#[derive(Default)]
pub struct DeliveryHeadings {
    channel: u16,
    /// A `basic.deliver` frame as far as its exchange.
    prefix: Vec<u8>,
}

/// Where a heading has been written, and where its body's size is within it.
pub struct Written {
    frames: Range<usize>,
    size_at: usize,
}

impl DeliveryHeadings {
    pub fn address(&mut self, channel: u16, consumer: &[u8], redelivered: bool) {
        self.channel = channel;
        self.prefix.clear();
        write_method(&mut self.prefix, channel, &BasicDeliver { consumer, redelivered, ..BasicDeliver::default() });
        // Less two empty names and the end.
        self.prefix.truncate(self.prefix.len() - 3);
    }

    #[inline]
    pub fn channel(&self) -> u16 {
        self.channel
    }

    /// `route` is the exchange and the key, as two short strings.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, tag: u64, route: &[u8], properties: Properties, size: usize) -> Written {
        let (start, payload_len) = (out.len(), self.prefix.len() - PREFIX_LEN + route.len());
        out.extend_from_slice(&self.prefix);
        out[start + 3..start + PREFIX_LEN].copy_from_slice(&(payload_len as u32).to_be_bytes());
        self.set_tag(&mut out[start..], tag);
        out.extend_from_slice(route);
        out.push(END);
        write_header(out, self.channel, properties, size);
        Written { frames: start..out.len(), size_at: size_at(out.len() - start, properties) }
    }

    /// Another with the route and the properties of an `earlier` one.
    #[inline]
    pub fn repeat(&self, out: &mut Vec<u8>, earlier: &Written, tag: u64, size: usize) {
        let start = out.len();
        out.extend_from_within(earlier.frames.clone());
        let heading = &mut out[start..];
        self.set_tag(heading, tag);
        heading[earlier.size_at..][..SIZE_LEN].copy_from_slice(&(size as u64).to_be_bytes());
    }

    /// Only the `redelivered` flag follows it in the prefix.
    #[inline]
    fn set_tag(&self, heading: &mut [u8], tag: u64) {
        heading[self.prefix.len() - 9..][..8].copy_from_slice(&tag.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERSISTENT: &[u8] = &[0x10, 0, 2];

    fn plain(tag: u64, key: &[u8], properties: &[u8], size: usize) -> Vec<u8> {
        let mut frames = Vec::new();
        write_method(&mut frames, 7, &BasicDeliver { consumer: b"c", tag, redelivered: true, exchange: b"", key });
        write_header(&mut frames, 7, Properties::trusted(properties), size);
        frames
    }

    #[test]
    fn a_heading_is_recognised_whatever_the_size_but_by_nothing_less() {
        let first = plain(1, b"key", PERSISTENT, 5);
        let heading = Heading::new(&first, Properties::trusted(PERSISTENT));
        let next = [plain(1, b"key", PERSISTENT, 70_000), b"body".into()].concat();
        assert_eq!(heading.strip(&next), Some((70_000, &b"body"[..])));
        for other in [&plain(1, b"kex", PERSISTENT, 5), &plain(1, b"key", &[0x10, 0, 1], 5), &first[..first.len() - 1]]
        {
            assert_eq!(heading.strip(other), None);
        }
    }

    #[test]
    fn written_and_repeated_headings_are_those_of_the_plain_encoders() {
        let (mut headings, mut out) = (DeliveryHeadings::default(), b"before".to_vec());
        headings.address(7, b"c", true);
        let written = headings.write(&mut out, 1, b"\0\x03key", Properties::trusted(PERSISTENT), 5);
        headings.repeat(&mut out, &written, 1 << 40, 70_000);
        let expected = [b"before".into(), plain(1, b"key", PERSISTENT, 5), plain(1 << 40, b"key", PERSISTENT, 70_000)];
        assert_eq!(out, expected.concat());
    }
}
