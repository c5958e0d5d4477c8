//! The changes that a batch can hold, and their encoding.

use std::ops::Range;

use super::{Keep, LaneId, Note, NoteKey, Progress};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Record {
    /// The `len` bytes of the run follow it.
    Append {
        lane: LaneId,
        keep: Keep,
        first: u64,
        count: u32,
        len: u32,
    },
    Settle {
        lane: LaneId,
        range: Range<u64>,
    },
    Progress {
        lane: LaneId,
        progress: Progress,
    },
    Note {
        queue: u64,
        key: NoteKey,
        note: Option<Note>,
    },
    Drop {
        queue: u64,
    },
}

impl Record {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |numbers: &[u64]| numbers.iter().for_each(|number| out.extend(number.to_le_bytes()));
        match *self {
            Self::Append { lane, keep, first, count, len } => {
                put(&[1, lane.queue, lane.lane.into(), keep as u64, first, count.into(), len.into()]);
            }
            Self::Settle { lane, ref range } => put(&[2, lane.queue, lane.lane.into(), range.start, range.end]),
            Self::Progress { lane, progress: Progress { next, delivered, kept } } => {
                put(&[3, lane.queue, lane.lane.into(), next, delivered, kept.count, kept.bytes]);
            }
            Self::Note { queue, key, note: Some([a, b, c]) } => put(&[4, queue, key.kind.into(), key.key, a, b, c]),
            Self::Note { queue, key, note: None } => put(&[5, queue, key.kind.into(), key.key]),
            Self::Drop { queue } => put(&[6, queue]),
        }
    }
}
