//! Bytes for the socket.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::mail::SHARE_FROM;
use crate::protocol::frame::{self, END};
use crate::protocol::heading::DeliveryHeadings;
use crate::protocol::{Encode, FrameKind};
use crate::store::{Message, Messages};

/// Frames in one buffer, with large bodies spliced in instead of copied.
#[derive(Default)]
pub struct Output {
    frames: Vec<u8>,
    /// How much of `frames` has been sent.
    start: usize,
    /// Each goes before that offset in `frames`.
    bodies: VecDeque<(usize, Bytes)>,
    body_bytes: usize,
    /// Nothing may follow what is there.
    muted: bool,
    total: u64,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len() - self.start + self.body_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many bytes have been sent.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// What is to be sent, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.start;
        let spliced =
            self.bodies.iter().flat_map(move |(at, body)| [&self.frames[std::mem::replace(&mut from, *at)..*at], body]);
        let tail = &self.frames[self.bodies.back().map_or(self.start, |(at, _)| *at)..];
        spliced.chain([tail]).filter(|slice| !slice.is_empty())
    }

    /// The socket has taken this many bytes.
    pub fn advance(&mut self, mut count: usize) {
        self.total += count as u64;
        while let Some((at, body)) = self.bodies.front_mut()
            && count > *at - self.start
        {
            count -= *at - std::mem::replace(&mut self.start, *at);
            let taken = count.min(body.len());
            body.advance(taken);
            (count, self.body_bytes) = (count - taken, self.body_bytes - taken);
            if body.is_empty() {
                self.bodies.pop_front();
            }
        }
        self.start += count;
        if self.start >= self.frames.len() / 2 {
            self.bodies.iter_mut().for_each(|(at, _)| *at -= self.start);
            self.frames.drain(..std::mem::take(&mut self.start));
        }
    }

    /// Takes a buffer if it has none.
    #[inline]
    pub fn borrow(&mut self, lender: impl FnOnce() -> Vec<u8>) {
        if self.frames.capacity() == 0 {
            self.frames = lender();
        }
    }

    /// Gives its buffer up if all has been sent, so that an idle connection holds none.
    pub fn give_back(&mut self) -> Option<Vec<u8>> {
        self.is_empty().then(|| std::mem::take(&mut self.frames))
    }

    pub(super) fn mute(&mut self) {
        self.muted = true;
    }

    pub(super) fn is_muted(&self) -> bool {
        self.muted
    }

    pub(super) fn discard(&mut self) {
        *self = Self { muted: self.muted, total: self.total, ..Self::default() };
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        if !self.muted {
            self.frames.extend_from_slice(bytes);
        }
    }

    #[inline]
    pub(super) fn method(&mut self, channel: u16, method: &impl Encode) {
        if !self.muted {
            frame::write_method(&mut self.frames, channel, method);
        }
    }

    /// Delivers a run under the tags after `tag`, and returns the last of them.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        headings: &DeliveryHeadings,
        mut tag: u64,
        run: &[u8],
        owner: Option<&Bytes>,
        frame_max: u32,
    ) -> u64 {
        if self.muted {
            return tag + Messages(run).count() as u64;
        }
        let mut last = None;
        for message in Messages(run) {
            tag += 1;
            let (head, body) = (message.head(), message.body());
            match &last {
                Some((same, written)) if *same == head => headings.repeat(&mut self.frames, written, tag, body.len()),
                _ => {
                    let (route, properties) = (message.route(), message.properties());
                    last = Some((head, headings.write(&mut self.frames, tag, route, properties, body.len())));
                }
            }
            self.body(headings.channel(), body, owner, frame_max);
        }
        tag
    }

    /// The header and body frames of a message. `owner` is what the message lies in, if that can be shared.
    pub(super) fn content(&mut self, channel: u16, message: Message, owner: Option<&Bytes>, frame_max: u32) {
        if !self.muted {
            frame::write_header(&mut self.frames, channel, message.properties(), message.body().len());
            self.body(channel, message.body(), owner, frame_max);
        }
    }

    #[inline(always)]
    fn body(&mut self, channel: u16, body: &[u8], owner: Option<&Bytes>, frame_max: u32) {
        match owner.filter(|_| body.len() >= SHARE_FROM && frame_max as usize > SHARE_FROM) {
            None => frame::write_body(&mut self.frames, channel, body, frame_max),
            Some(owner) => self.splice(channel, body, owner, frame_max),
        }
    }

    fn splice(&mut self, channel: u16, body: &[u8], owner: &Bytes, frame_max: u32) {
        for part in frame::body_parts(body, frame_max) {
            self.frames.extend_from_slice(&frame::prefix(FrameKind::Body, channel, part.len()));
            self.bodies.push_back((self.frames.len(), owner.slice_ref(part)));
            self.frames.push(END);
        }
        self.body_bytes += body.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Properties;
    use crate::store::message::{Draft, Flags};

    #[test]
    fn spliced_bodies_come_out_as_copied_ones_however_the_socket_takes_them() {
        let body: Vec<u8> = (0..50_000u32).map(|at| (at % 251) as u8).collect();
        let mut draft = Draft::default();
        draft.start(b"", b"");
        draft.describe(Properties::EMPTY, Flags::default(), 0, body.len());
        draft.append(&body);
        let owner = Bytes::from(draft.take());
        let mut expected = Vec::new();
        (0..3).for_each(|_| frame::write_content(&mut expected, 1, Properties::EMPTY, &body, 16_384));

        for step in [1, 7, 8, 16_376, 16_384, 1 << 20] {
            let (mut output, mut sent) = (Output::default(), Vec::<u8>::new());
            (0..3).for_each(|_| output.content(1, Message::first(&owner), Some(&owner), 16_384));
            while !output.is_empty() {
                let before = sent.len();
                sent.extend(output.slices().flatten().take(step));
                output.advance(sent.len() - before);
            }
            assert!(sent == expected, "in steps of {step}");
        }
    }
}
