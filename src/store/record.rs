//! The changes that a store applies, and their encoding: a tag, then numbers of seven bits a byte.

use std::ops::Range;

use super::{FileId, FileKind, Keep, LaneId, Note, NoteKey, Progress, RangeSet, Tally};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    /// Only in a batch, where the `len` bytes of the run follow it.
    Append {
        lane: LaneId,
        keep: Keep,
        first: u64,
        count: u32,
        len: u32,
    },
    /// What an append becomes once its run has a place in a file.
    Stored {
        lane: LaneId,
        keep: Keep,
        extent: Extent,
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

/// Blocks of one lane, back to back: a single block in the log, or a whole segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    /// Every live message in this range is here.
    pub seqs: Range<u64>,
    pub file: FileId,
    pub offset: u64,
    pub len: u32,
    /// How many messages it holds, live or not.
    pub count: u32,
}

const _: () = assert!(size_of::<Extent>() == 40);

impl Extent {
    /// A file that has no block yet.
    pub fn empty(file: FileId) -> Self {
        Self { seqs: 0..0, file, offset: 0, len: 0, count: 0 }
    }

    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    pub fn is_logged(&self) -> bool {
        self.file.kind() == FileKind::Log
    }

    /// Takes in the blocks that were written at its end.
    pub fn extend(&mut self, next: &Self) {
        debug_assert_eq!((self.file, self.end()), (next.file, next.offset));
        self.seqs = if self.len == 0 { next.seqs.start } else { self.seqs.start }..next.seqs.end;
        self.len += next.len;
        self.count += next.count;
    }
}

/// Indexed by the number that stands for each on disk.
pub(super) const KEEPS: [Keep; 3] = [Keep::Nothing, Keep::Persistent, Keep::All];

#[inline]
pub(super) fn put(out: &mut Vec<u8>, numbers: &[u64]) {
    for mut number in numbers.iter().copied() {
        while number >= 0x80 {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }
}

#[inline]
pub(super) fn take<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return number.try_into().ok();
        }
        shift += 7;
    }
}

fn take_lane(bytes: &mut &[u8], queue: u64) -> Option<LaneId> {
    Some(LaneId { queue, lane: take(bytes)? })
}

fn take_keep(bytes: &mut &[u8]) -> Option<Keep> {
    KEEPS.get(take::<usize>(bytes)?).copied()
}

fn take_range(bytes: &mut &[u8]) -> Option<Range<u64>> {
    let start: u64 = take(bytes)?;
    Some(start..start.checked_add(take(bytes)?)?)
}

impl Record {
    /// The records that add an extent of which only `live` is unsettled.
    pub fn restore(lane: LaneId, keep: Keep, extent: &Extent, live: &RangeSet) -> impl Iterator<Item = Self> {
        let settled = live.gaps(extent.seqs.clone()).map(move |range| Self::Settle { lane, range });
        std::iter::once(Self::Stored { lane, keep, extent: extent.clone() }).chain(settled)
    }

    pub fn queue(&self) -> u64 {
        match self {
            Self::Append { lane, .. }
            | Self::Stored { lane, .. }
            | Self::Settle { lane, .. }
            | Self::Progress { lane, .. } => lane.queue,
            Self::Note { queue, .. } | Self::Drop { queue } => *queue,
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Append { lane, keep, first, count, len } => {
                put(out, &[1, lane.queue, lane.lane.into(), keep as u64, first, count.into(), len.into()]);
            }
            Self::Settle { lane, range: Range { start, end } } => {
                put(out, &[2, lane.queue, lane.lane.into(), start, end.saturating_sub(start)]);
            }
            Self::Progress { lane, progress: Progress { next, delivered, kept } } => {
                put(out, &[3, lane.queue, lane.lane.into(), next, delivered, kept.count, kept.bytes]);
            }
            Self::Note { queue, key, note: Some([a, b, c]) } => {
                put(out, &[4, queue, key.kind.into(), key.key, a, b, c])
            }
            Self::Note { queue, key, note: None } => put(out, &[5, queue, key.kind.into(), key.key]),
            Self::Drop { queue } => put(out, &[6, queue]),
            Self::Stored { lane, keep, extent: Extent { seqs: Range { start, end }, file, offset, len, count } } => {
                put(out, &[7, lane.queue, lane.lane.into(), keep as u64, start, end - start]);
                put(out, &[file.0, offset, len.into(), count.into()]);
            }
        }
    }

    /// Takes one record off the front. `None` if there is none.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (tag, queue) = (take::<u8>(bytes)?, take(bytes)?);
        Some(match tag {
            1 => Self::Append {
                lane: take_lane(bytes, queue)?,
                keep: take_keep(bytes)?,
                first: take(bytes)?,
                count: take(bytes)?,
                len: take(bytes)?,
            },
            2 => Self::Settle { lane: take_lane(bytes, queue)?, range: take_range(bytes)? },
            3 => Self::Progress {
                lane: take_lane(bytes, queue)?,
                progress: Progress {
                    next: take(bytes)?,
                    delivered: take(bytes)?,
                    kept: Tally { count: take(bytes)?, bytes: take(bytes)? },
                },
            },
            4 | 5 => Self::Note {
                queue,
                key: NoteKey { kind: take(bytes)?, key: take(bytes)? },
                note: if tag == 4 { Some([take(bytes)?, take(bytes)?, take(bytes)?]) } else { None },
            },
            6 => Self::Drop { queue },
            7 => Self::Stored {
                lane: take_lane(bytes, queue)?,
                keep: take_keep(bytes)?,
                extent: Extent {
                    seqs: take_range(bytes)?,
                    file: FileId(take(bytes)?),
                    offset: take(bytes)?,
                    len: take(bytes)?,
                    count: take(bytes)?,
                },
            },
            _ => return None,
        })
    }

    /// The records of a frame or checkpoint whose checksum was right.
    pub fn decode_all(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| Self::decode(&mut bytes).expect("checksummed records of this format decode"))
        })
    }
}
