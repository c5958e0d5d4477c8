//! What a queue notes down beside its messages, and how it comes back from both after a restart.

use std::sync::Arc;

use super::identities::Identities;
use super::lane::Lane;
use super::lanes::Lanes;
use super::{Context, Queue};
use crate::store::{LaneId, Note, NoteKey, RecoveredQueue};
use crate::topology::QueueDefinition;

/// The kinds of note. Their numbers are part of the stored format.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Fact {
    HasExpirations = 0,
    /// By lane and sequence number: the delivery count, when the back-off ends, and the body's size.
    Attempts = 1,
    /// By a gate's uid: how far its messages have come, and how far those that were refused.
    Gate = NoteKey::ABOUT_ANOTHER,
    /// By end offset: a stream segment's count, bytes and newest arrival.
    Segment = 2,
}

impl Queue {
    pub(super) fn note(&self, fact: Fact, key: u64, note: Option<Note>, cx: &mut Context) {
        if self.definition.survives_restart() {
            let batch = cx.common.journal.lazy(cx.now);
            batch.note(self.uid(), NoteKey { kind: fact as u8, key }, note);
            batch.require_sync();
        }
    }

    /// `clean` says that the broker was stopped in good order.
    pub fn recover(definition: Arc<QueueDefinition>, mut found: RecoveredQueue, clean: bool, now: u64) -> Self {
        let mut queue = Self::new(definition, now);
        queue.revived_at = if clean { 0 } else { now };
        let (uid, keep) = (queue.uid(), queue.lanes.keep());
        let known = found.lanes.pop_if(|last| last.lane == LaneId::PRELOADED);
        queue.identities = known.map(|lane| Box::new(Identities::recover(lane, found.preloaded)));
        queue.lanes = Lanes::new(
            uid,
            keep,
            found.lanes.into_iter().map(|lane| Lane::recovered(uid, keep, lane, clean)).collect(),
        );
        for (NoteKey { kind, key }, note) in found.notes {
            match kind {
                _ if kind == Fact::HasExpirations as u8 => queue.has_expirations = true,
                _ if kind == Fact::Attempts as u8 => queue.recover_attempts(key, note, now),
                _ if kind == Fact::Gate as u8 => queue.recover_gate(key, note),
                _ if kind == Fact::Segment as u8 => queue.recover_segment(key, note),
                _ => unreachable!("a data directory of this format has no note of kind {kind}"),
            }
        }
        queue.recover_open_segment(now);
        queue
    }
}
