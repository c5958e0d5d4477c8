//! The limit on what connections hold of messages that are incomplete or uncommitted.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::protocol::{Exception, ReplyCode};
use crate::store::message::MAX_BODY_BYTES;

/// Enough for any one message, so that no neighbour can make an ordinary publish fail.
const OWN_BYTES: usize = MAX_BODY_BYTES + (1 << 20);

/// What the connections of a shard may hold beyond their own room, together.
#[derive(Default)]
pub struct SharedRoom {
    bytes: usize,
    taken: AtomicUsize,
}

impl SharedRoom {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, taken: 0.into() }
    }
}

/// One connection's. Each part of it that holds something also keeps a `total` of its own.
pub struct Unfinished {
    bytes: usize,
    shared: Arc<SharedRoom>,
}

impl Unfinished {
    pub fn new(shared: Arc<SharedRoom>) -> Self {
        Self { bytes: 0, shared }
    }

    fn excess(&self) -> usize {
        self.bytes.saturating_sub(OWN_BYTES)
    }

    /// The bytes count even if they are refused, until the channel's close releases them.
    pub fn hold(&mut self, total: &mut usize, bytes: usize) -> Result<(), Exception> {
        let before = self.excess();
        *total += bytes;
        self.bytes += bytes;
        let more = self.excess() - before;
        if more > 0 && self.shared.taken.fetch_add(more, Relaxed) + more > self.shared.bytes {
            let [own, shared] = [OWN_BYTES, self.shared.bytes].map(|bytes| bytes >> 20);
            return Err(ReplyCode::PreconditionFailed.because(format_args!(
                "this connection's uncommitted and incomplete messages exceed {own} MiB, and the {shared} MiB that it \
                 shares with others are taken"
            )));
        }
        Ok(())
    }

    #[inline]
    pub fn release(&mut self, total: &mut usize) {
        let before = self.excess();
        self.bytes -= std::mem::take(total);
        if before > 0 {
            self.shared.taken.fetch_sub(before - self.excess(), Relaxed);
        }
    }
}
