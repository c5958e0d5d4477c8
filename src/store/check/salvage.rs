//! Rebuilding the lanes of a lost checkpoint from the segments and logs themselves.
//!
//! Every block names its lane, so no message is lost. But a settlement is known only while its batch is still in the
//! log, so consumed messages may return.

use std::collections::{BTreeMap, BTreeSet};

use super::scan;
use crate::store::catalog::{Catalog, Lane};
use crate::store::checkpoint::Generation;
use crate::store::error::Result;
use crate::store::frame::Header;
use crate::store::record::{Extent, Record};
use crate::store::recovery::Listing;
use crate::store::replay::{split, survey};
use crate::store::window::Window;
use crate::store::{Disk, FileId, FileKind, Keep, LaneId};

#[derive(Default)]
pub struct Salvage {
    lanes: BTreeMap<LaneId, Lane>,
}

impl Salvage {
    /// Finds the lanes of the queues that `known` lacks, and adds their notes to it.
    pub fn gather(
        &mut self,
        disk: &dyn Disk,
        listing: &Listing,
        generation: Option<Generation>,
        known: &mut Catalog,
    ) -> Result<()> {
        let known_queues: BTreeSet<_> = known.queues(|_| true).into_iter().map(|(uid, _)| uid).collect();
        let known_files: BTreeSet<_> = known.files().collect();
        for id in listing.of_kind(FileKind::Segment).filter(|id| !known_files.contains(id)) {
            self.add_segment(disk, id)?;
        }
        // The logs of earlier generations may go on beyond where their recovery cut them off, with sequence numbers
        // that were given again since. Their messages are of use, their settlements are not.
        let is_current = |id: FileId| generation.is_none_or(|generation| id.number() >= generation.base);
        let mut changes = Vec::new();
        for id in listing.of_kind(FileKind::Log) {
            let mut window = Window::narrow(disk, id)?;
            let Some(Header { salt, .. }) = Header::read(&mut window, 0)? else { continue };
            for frame in survey(disk, id, 0, salt)? {
                let records = split(frame.header.records(&mut window, frame.offset))?.unwrap_or_default();
                for record in Record::decode_all(&records).filter(|record| !known_queues.contains(&record.queue())) {
                    match record {
                        Record::Stored { lane, keep, extent } => self.add(lane, keep, extent),
                        change => changes.extend(is_current(id).then_some((frame.header.number, change))),
                    }
                }
            }
        }
        changes.sort_by_key(|(number, _)| *number);
        for (_, change) in changes {
            match change {
                Record::Settle { lane, range } => self.lanes.entry(lane).or_default().live.remove(range),
                Record::Progress { lane, progress } => self.lanes.entry(lane).or_default().progress = progress,
                Record::Drop { queue } => {
                    self.lanes.retain(|id, _| id.queue != queue);
                    known.apply(change);
                }
                note => known.apply(note),
            }
        }
        // An id that came back although its message was refused would keep that message out.
        self.lanes.retain(|id, _| !known_queues.contains(&id.queue) && id.lane != LaneId::PRELOADED);
        Ok(())
    }

    /// Damage in it is reported when the lane is examined.
    fn add_segment(&mut self, disk: &dyn Disk, file: FileId) -> Result<()> {
        let whole = Extent { seqs: 0..u64::MAX, len: disk.open(file)?.size()? as u32, ..Extent::empty(file) };
        let mut found: Option<(LaneId, Extent)> = None;
        scan::blocks(disk, None, &whole, |block, place, _| {
            let lane = self.lanes.entry(block.lane).or_default();
            lane.keep = block.keep;
            lane.live.insert(block.seqs());
            let (_, segment) = found.get_or_insert((block.lane, Extent { seqs: block.seqs(), ..Extent::empty(file) }));
            (segment.seqs.end, segment.count) = (place.seqs.end, segment.count + place.count);
            segment.len = place.end() as u32;
        })?;
        if let Some((lane, segment)) = found {
            self.lanes.entry(lane).or_default().extents.push_back(segment);
        }
        Ok(())
    }

    fn add(&mut self, id: LaneId, keep: Keep, run: Extent) {
        let lane = self.lanes.entry(id).or_default();
        lane.keep = keep;
        // A run that falls among a segment's messages was moved there, but for those that had been settled.
        let moved = lane.extents.iter().take_while(|extent| !extent.is_logged()).map(|segment| segment.seqs.end).max();
        lane.live.insert(run.seqs.start.max(moved.unwrap_or(0))..run.seqs.end);
        lane.extents.push_back(run);
    }

    /// Each with the extents that have a live message, in order.
    pub fn lanes(self) -> impl Iterator<Item = (LaneId, Lane)> {
        self.lanes.into_iter().map(|(id, mut lane)| {
            let end = lane.extents.iter().map(|extent| extent.seqs.end).max();
            lane.progress.next = lane.progress.next.max(end.unwrap_or(0));
            lane.extents.retain(|extent| lane.live.intersects(extent.seqs.clone()));
            let order = |extent: &Extent| (extent.is_logged(), extent.seqs.start, std::cmp::Reverse(extent.file));
            lane.extents.make_contiguous().sort_by_key(order);
            (id, lane)
        })
    }
}
