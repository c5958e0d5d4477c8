//! Copying a lane's live messages into a segment: out of the log, or out of a segment that is mostly settled.

use std::ops::Range;

use super::block::Block;
use super::catalog::Lane;
use super::disk::File;
use super::error::Result;
use super::files::Files;
use super::record::Extent;
use super::window::Window;
use super::{FileKind, Keep, LaneId, Message, RangeSet, Run};

/// How many transfers out of the log fill a segment.
const TRANSFERS_PER_SEGMENT: u64 = 4;
const MAX_SOURCES: usize = 4096;
/// A segment is worth rewriting once no more than one of this many messages is live.
const SPARSENESS: u64 = 4;

/// Planned from the catalog, and carried out without it.
pub struct Transfer {
    pub lane: LaneId,
    pub keep: Keep,
    /// Neighbours in the lane.
    pub sources: Vec<Extent>,
    /// A segment just before them, or an empty one.
    pub target: Extent,
    /// About what it will write.
    pub len: u64,
    /// The messages to copy.
    pub live: RangeSet,
}

pub fn segment_kind(keep: Keep) -> FileKind {
    if keep == Keep::Nothing { FileKind::Spill } else { FileKind::Segment }
}

impl Transfer {
    /// Of the first runs in the log that come before `end`, an index into the lane's extents.
    pub fn out_of_log(files: &Files, id: LaneId, lane: &Lane, end: usize) -> Self {
        let start = lane.extents.partition_point(|extent| !extent.is_logged());
        let mut len = 0;
        let fitting = lane.extents.range(start..end).take(MAX_SOURCES).take_while(|extent| {
            let fits = len == 0 || len + u64::from(extent.len) <= files.limits.segment_bytes / TRANSFERS_PER_SEGMENT;
            len += if fits { u64::from(extent.len) } else { 0 };
            fits
        });
        let indices = start..start + fitting.count();
        Self::new(files, id, lane, indices, len)
    }

    /// Of the segment that starts at `seq`, if that would free enough.
    pub fn compaction(files: &Files, id: LaneId, lane: &Lane, seq: u64) -> Option<Self> {
        let index = lane.index_from(seq);
        let segment = lane.extents.get(index).filter(|extent| extent.seqs.start == seq && !extent.is_logged())?;
        let (len, count) = (u64::from(segment.len), u64::from(segment.count));
        let live = lane.live.within(segment.seqs.clone()).try_fold(0, |live, range| {
            Some(live + range.end - range.start).filter(|live| live * SPARSENESS <= count)
        })?;
        (len > files.limits.block_bytes as u64)
            .then(|| Self::new(files, id, lane, index..index + 1, len * live / count))
    }

    fn new(files: &Files, id: LaneId, lane: &Lane, indices: Range<usize>, len: u64) -> Self {
        // The end of a spill is the writer's.
        let target =
            lane.open_segment(indices.start, len, &files.limits).filter(|_| lane.keep != Keep::Nothing).cloned();
        let target = target.unwrap_or_else(|| Extent::empty(files.new_id(segment_kind(lane.keep))));
        let sources: Vec<_> = lane.extents.range(indices).cloned().collect();
        let live = lane.live.within(sources[0].seqs.start..sources[sources.len() - 1].seqs.end).collect();
        Self { lane: id, keep: lane.keep, sources, target, len, live }
    }

    pub fn creates(&self) -> bool {
        self.target.len == 0
    }

    /// The sequence numbers that the new segment stands for.
    pub fn span(&self) -> Range<u64> {
        let first = if self.creates() { &self.sources[0] } else { &self.target };
        first.seqs.start..self.sources[self.sources.len() - 1].seqs.end
    }

    /// Returns the target with its new blocks, which are not yet synced.
    pub fn copy(&self, files: &Files) -> Result<(Extent, Box<dyn File>)> {
        let (disk, id) = (&*files.disk, self.target.file);
        let file = if self.creates() { disk.create(id) } else { disk.require(id) }?;
        let mut packer = Packer {
            transfer: self,
            file: &*file,
            segment: self.target.clone(),
            block_bytes: files.limits.block_bytes,
            seqs: 0..0,
            gathered: Vec::with_capacity(files.limits.block_bytes),
        };
        let (mut slot, mut unbroken) = (None, 0);
        for source in &self.sources {
            let window = Window::reuse(&mut slot, disk, source.file)?;
            let mut offset = source.offset;
            while offset < source.end() {
                let block = Block::read(window, offset, self.lane, source)?;
                if self.live.intersects(block.seqs()) {
                    packer.add_live(&block, block.run(window, offset)?)?;
                }
                offset += block.size();
                unbroken += block.size();
                if unbroken >= files.limits.block_bytes as u64 {
                    unbroken = 0;
                    disk.give_way();
                }
            }
        }
        packer.flush()?;
        Ok((packer.segment, file))
    }
}

/// Joins small runs into blocks, and writes those.
struct Packer<'a> {
    transfer: &'a Transfer,
    file: &'a dyn File,
    segment: Extent,
    block_bytes: usize,
    seqs: Range<u64>,
    gathered: Vec<u8>,
}

impl Packer<'_> {
    fn add_live(&mut self, block: &Block, run: Run) -> Result<()> {
        let (mut seq, mut rest) = (run.first, &run.bytes[..]);
        let length_of =
            |run: &[u8], count| (0..count).fold(0, |at, _| at + Message::first(&run[at..]).as_bytes().len());
        for live in self.transfer.live.within(block.seqs()) {
            if live == block.seqs() && rest.len() >= self.block_bytes / 2 {
                self.flush()?;
                return self.write(block, rest);
            }
            rest = &rest[length_of(rest, live.start - seq)..];
            let len = if live.end == block.seqs().end { rest.len() } else { length_of(rest, live.end - live.start) };
            if live.start != self.seqs.end || self.gathered.len() + len > self.block_bytes {
                self.flush()?;
                self.seqs.start = live.start;
            }
            self.gathered.extend_from_slice(&rest[..len]);
            (self.seqs.end, seq, rest) = (live.end, live.end, &rest[len..]);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let (Range { start, end }, mut run) = (self.seqs.clone(), std::mem::take(&mut self.gathered));
        if start < end {
            self.write(&Block::new(self.transfer.lane, self.transfer.keep, start, (end - start) as u32, &run), &run)?;
        }
        run.clear();
        (self.seqs.start, self.gathered) = (end, run);
        Ok(())
    }

    fn write(&mut self, block: &Block, run: &[u8]) -> Result<()> {
        let written = block.append(run, self.file, &self.segment)?;
        self.segment.extend(&written);
        Ok(())
    }
}
