//! Bytes from the socket. They are parsed where they lie, and only what cannot be handled yet is copied.

use super::{Connection, Context, Phase};
use crate::protocol::frame::{OVERHEAD, PREFIX_LEN};

/// A stalled connection reads this far ahead, which is how it notices that its client has gone.
const READ_AHEAD: usize = 16 << 10;
/// Its frames wait while its password is checked, and whatever has been read by then must be kept.
const HANDSHAKE_READ_BYTES: usize = 4 << 10;
const KEEP_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Input {
    kept: Vec<u8>,
    /// How much of `kept` has been handled.
    start: usize,
    /// The next frame is whole, and must wait.
    pub stalled: bool,
    /// The socket has nothing more.
    pub ended: bool,
    pub total: u64,
}

impl Input {
    fn pending(&self) -> &[u8] {
        &self.kept[self.start..]
    }

    /// How many bytes the kept frame lacks. The protocol header is as long as an empty frame.
    fn missing(&self) -> usize {
        let size = self
            .pending()
            .first_chunk::<OVERHEAD>()
            .map_or(0, |prefix| u32::from_be_bytes(prefix[3..PREFIX_LEN].try_into().expect("four bytes")) as usize);
        size + OVERHEAD - self.pending().len()
    }

    fn keep(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.kept.drain(..std::mem::take(&mut self.start));
            self.kept.extend_from_slice(bytes);
        }
    }
}

impl Connection {
    pub fn wants_input(&self) -> bool {
        !self.input.ended && (!self.input.stalled || self.input.pending().len() < READ_AHEAD)
    }

    /// The most that it should be given at once.
    #[inline]
    pub fn appetite(&self) -> usize {
        if matches!(self.phase, Phase::Handshake(_)) { HANDSHAKE_READ_BYTES } else { usize::MAX }
    }

    pub fn receive(&mut self, mut bytes: &[u8], cx: &mut Context) {
        self.heartbeat.heard = cx.now;
        self.input.total += bytes.len() as u64;
        while !self.input.pending().is_empty() && !self.input.stalled && !bytes.is_empty() {
            let (completion, rest) = bytes.split_at(self.input.missing().min(bytes.len()));
            self.input.keep(completion);
            self.process_kept(cx);
            bytes = rest;
        }
        if self.input.pending().is_empty() {
            self.process(&mut bytes, cx);
            if bytes.len() > READ_AHEAD {
                (self.input.kept, self.input.start) = (std::mem::take(&mut cx.common.spare_input), 0);
            }
        }
        self.input.keep(bytes);
    }

    /// The socket has closed or failed. Frames that have arrived still count.
    pub fn hang_up(&mut self, cx: &mut Context) {
        self.input.ended = true;
        self.session.output.mute();
        self.session.output.discard();
        self.resume(cx);
    }

    /// Tries a stalled frame again.
    pub fn resume(&mut self, cx: &mut Context) {
        if self.input.stalled {
            self.process_kept(cx);
        }
        if self.input.ended && !self.has_work_left(cx) {
            self.abandon("the client went away without closing it", cx);
        }
    }

    /// Whether it has frames that will be handled, or a commit that would else take effect only in part.
    fn has_work_left(&self, cx: &Context) -> bool {
        let has_frames = self.input.stalled && !self.session.flow.is_blocked(cx.common);
        self.is_open() && (has_frames || self.channels.values().any(|channel| channel.is_committing()))
    }

    fn process_kept(&mut self, cx: &mut Context) {
        let mut kept = std::mem::take(&mut self.input.kept);
        let mut rest = &kept[self.input.start..];
        self.process(&mut rest, cx);
        self.input.start = kept.len() - rest.len();
        if rest.is_empty() && kept.capacity() > KEEP_BYTES {
            self.input.start = 0;
            if kept.capacity() > cx.common.spare_input.capacity() {
                kept.clear();
                cx.common.spare_input = kept;
            }
        } else {
            self.input.kept = kept;
        }
    }
}
