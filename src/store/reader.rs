//! Finding messages on disk. It never waits for a write or a sync, and keeps no file open.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::block::Block;
use super::catalog::Catalog;
use super::error::Result;
use super::record::Extent;
use super::window::Window;
use super::{Disk, FileId, LaneId, Run};

const MAX_MARKS: usize = 16 << 10;
/// The bytes between two marks that a search leaves.
const MARK_SPACING: u64 = 256 << 10;
const MAX_EXTENTS_PER_READ: usize = 512;
/// A segment is fetched into the page cache in stretches of this size, ahead of its reader.
const PREFETCH_BYTES: u64 = 1 << 20;

/// Segments have no index. A read walks the headers of their blocks from the nearest place that an earlier one marked.
#[derive(Default)]
pub struct Reader {
    /// By segment and sequence number, the offset of the first block with nothing below that number.
    marks: BTreeMap<(FileId, u64), u64>,
}

impl Reader {
    pub fn read(
        &mut self,
        disk: &dyn Disk,
        catalog: &Mutex<Catalog>,
        lane: LaneId,
        seq: u64,
        budget: u64,
    ) -> Result<Vec<Run>> {
        let extents = extents_from(&catalog.lock(), lane, seq, budget);
        let (mut runs, mut loaded, mut slot) = (Vec::new(), 0, None);
        for extent in &extents {
            let window = Window::reuse(&mut slot, disk, extent.file)?;
            let start = self.seek(window, lane, extent, seq)?;
            if start == 0 {
                window.file.prefetch(0, extent.end().min(2 * PREFETCH_BYTES));
            }
            let mut offset = start;
            while offset < extent.end() && loaded < budget {
                let block = Block::read(window, offset, lane, extent)?;
                if runs.is_empty() && !block.seqs().contains(&seq) {
                    break;
                }
                runs.push(block.run(window, offset)?);
                (offset, loaded) = (offset + block.size(), loaded + block.size());
            }
            let Some(last) = runs.last() else { return Err(window.damaged(offset, "a message is missing")) };
            if offset < extent.end() {
                self.mark(extent.file, last.first + u64::from(last.count), offset);
                if start / PREFETCH_BYTES != offset / PREFETCH_BYTES {
                    window.file.prefetch(offset, 2 * PREFETCH_BYTES);
                }
            }
            if loaded >= budget {
                break;
            }
        }
        Ok(runs)
    }

    /// The offset of the first block that holds `seq` or anything later.
    fn seek(&mut self, window: &mut Window, lane: LaneId, extent: &Extent, seq: u64) -> Result<u64> {
        let nearest = self.marks.range((extent.file, 0)..=(extent.file, seq)).next_back();
        let (mut from, mut offset) = nearest.map_or((extent.seqs.start, extent.offset), |(key, at)| (key.1, *at));
        let mut marked = offset;
        while from < seq && offset < extent.end() {
            let block = Block::read(window, offset, lane, extent)?;
            if seq < block.seqs().end {
                break;
            }
            (from, offset) = (block.seqs().end, offset + block.size());
            if offset - marked >= MARK_SPACING {
                self.mark(extent.file, from, offset);
                marked = offset;
            }
        }
        Ok(offset)
    }

    fn mark(&mut self, file: FileId, seq: u64, offset: u64) {
        if self.marks.len() >= MAX_MARKS {
            self.marks.clear();
        }
        self.marks.insert((file, seq), offset);
    }
}

/// The extent that holds `seq`, and enough of the next to fill `budget`. None if `seq` is not live.
fn extents_from(catalog: &Catalog, lane: LaneId, seq: u64, budget: u64) -> Vec<Extent> {
    let Some(lane) = catalog.lane(lane).filter(|lane| lane.live.contains(seq)) else { return Vec::new() };
    let mut extents = lane.extents.range(lane.index_from(seq)..).take(MAX_EXTENTS_PER_READ);
    let mut len = 0;
    let first = extents.next();
    let next = extents.take_while(|extent| {
        let wanted = len < budget;
        len += u64::from(extent.len);
        wanted
    });
    first.into_iter().chain(next).cloned().collect()
}
