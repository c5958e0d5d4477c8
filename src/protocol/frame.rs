//! Frames: a type, a channel, a payload and an end marker.

use super::wire::{DecodeError, Reader};
use super::{Encode, Properties};

/// The bytes before a frame's payload.
pub const PREFIX_LEN: usize = 7;
/// The byte after it.
pub const END: u8 = 0xCE;
/// The bytes of a frame that are not payload. They count towards `frame_max`.
pub const OVERHEAD: usize = PREFIX_LEN + 1;
pub const HEARTBEAT: [u8; OVERHEAD] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, END];
/// The only class that has content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// A view of one frame in a read buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` until all of it is there.
    ///
    /// An oversized frame is refused from its prefix alone, so nobody buffers it.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, DecodeError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameKind(other)),
        };
        // Like RabbitMQ, tolerate clients that fill `frame_max` with payload and forget the overhead.
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > frame_max {
            return Err(DecodeError::FrameTooLarge { size: u64::from(size) + OVERHEAD as u64, max: frame_max });
        }
        match rest.get(size as usize) {
            None => Ok(None),
            Some(&END) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload: &rest[..size as usize] }))
            }
            Some(&other) => Err(DecodeError::BadFrameEnd(other)),
        }
    }

    /// How many bytes of the input this frame took.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + OVERHEAD
    }
}

/// The payload of a content header frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    pub properties: Properties<'a>,
}

impl<'a> ContentHeader<'a> {
    /// Class, weight and body size.
    const FIXED_LEN: usize = 12;

    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_size): (u16, u16, u64) = (reader.read()?, reader.read()?, reader.read()?);
        Ok(Self { class, body_size, properties: Properties::parse(&payload[Self::FIXED_LEN..])? })
    }
}

#[inline]
pub fn prefix(kind: FrameKind, channel: u16, payload_len: usize) -> [u8; PREFIX_LEN] {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (payload_len as u32).to_be_bytes());
    [kind as u8, c0, c1, s0, s1, s2, s3]
}

#[inline]
pub fn write_method(out: &mut Vec<u8>, channel: u16, method: &impl Encode) {
    let start = out.len();
    out.extend_from_slice(&prefix(FrameKind::Method, channel, 0));
    method.encode(out);
    let payload_len = (out.len() - start - PREFIX_LEN) as u32;
    out[start + 3..start + PREFIX_LEN].copy_from_slice(&payload_len.to_be_bytes());
    out.push(END);
}

#[inline(always)]
pub fn write_header(out: &mut Vec<u8>, channel: u16, properties: Properties, body_size: usize) {
    let properties = properties.as_bytes();
    let mut fixed = [0; PREFIX_LEN + ContentHeader::FIXED_LEN];
    fixed[..7].copy_from_slice(&prefix(FrameKind::Header, channel, ContentHeader::FIXED_LEN + properties.len()));
    fixed[7..9].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    fixed[11..].copy_from_slice(&(body_size as u64).to_be_bytes());
    out.extend_from_slice(&fixed);
    out.extend_from_slice(properties);
    out.push(END);
}

/// Splits a body into the payloads of its frames.
#[inline]
pub fn body_parts(body: &[u8], frame_max: u32) -> impl Iterator<Item = &[u8]> {
    body.chunks(frame_max as usize - OVERHEAD)
}

/// Writes the header and body frames that follow a method with content.
#[inline(always)]
pub fn write_content(out: &mut Vec<u8>, channel: u16, properties: Properties, body: &[u8], frame_max: u32) {
    write_header(out, channel, properties, body.len());
    write_body(out, channel, body, frame_max);
}

#[inline(always)]
pub fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for part in body_parts(body, frame_max) {
        out.extend_from_slice(&prefix(FrameKind::Body, channel, part.len()));
        out.extend_from_slice(part);
        out.push(END);
    }
}
