//! Reading everything that a stopped broker has stored, and making a damaged directory usable again.
//!
//! A repair writes a new generation, as a start does, so a crash in the middle of one costs nothing.

mod report;
mod salvage;
mod scan;

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::sync::Arc;

pub use report::{AffectedLane, Declared, Report};

use super::catalog::{Catalog, Lane};
use super::checkpoint::{Checkpoint, Generation};
use super::error::Result;
use super::files::{Files, Room, Unsynced};
use super::message::Flags;
use super::record::{Extent, Record};
use super::recovery::Listing;
use super::replay::split;
use super::transfer::Transfer;
use super::{Disk, FileId, FileKind, Keep, LaneId, Messages, NoteKey, Progress, RangeSet, Tally};

const COPY_BYTES: usize = 1 << 20;

/// Verifies all that is stored. Changes it only if `repair` is set and it is not sound.
pub fn check_disk(disk: Arc<dyn Disk>, declared: Declared, repair: bool) -> Result<Report> {
    let listing = Listing::read(&*disk)?;
    let mut report = Report { declared, ..Report::default() };
    let generation = match split(listing.generation(&*disk))? {
        Ok(generation) => generation,
        Err(damage) => {
            report.add(damage);
            guess_generation(&*disk, &listing)?
        }
    };

    let (mut found, mut incomplete) = (Catalog::default(), generation.is_none() && !report.damage.is_empty());
    for id in generation.into_iter().flat_map(Generation::checkpoints) {
        match split(Checkpoint::load(&*disk, id))? {
            Ok((checkpoint, mut catalog)) => {
                listing.replay(&*disk, id, &checkpoint, &mut catalog, &mut |damage| {
                    report.add(damage);
                    Ok(())
                })?;
                catalog.deal_out(std::slice::from_mut(&mut found), |_| Some(0));
            }
            Err(damage) => {
                report.add(damage);
                incomplete = true;
            }
        }
    }
    let mut salvaged = salvage::Salvage::default();
    if incomplete {
        salvaged.gather(&*disk, &listing, generation, &mut found)?;
    }

    let generation = listing.next_generation(1);
    let checkpoint = FileId::new(FileKind::Checkpoint, generation.base);
    let files = Files::new(disk.clone(), generation, checkpoint, Room::measure(&*disk)?);
    let mut audit = Audit { files, repair, report, sound: Catalog::default(), unsynced: Unsynced::default() };
    found.lanes().try_for_each(|(id, lane)| audit.examine(id, lane))?;
    salvaged.lanes().try_for_each(|(id, lane)| audit.examine(id, &lane))?;
    // A gate that has lost its place, or that older definitions bring back, gives its numbers again.
    let is_own = |note: &Record| matches!(note, Record::Note { key, .. } if key.kind < NoteKey::ABOUT_ANOTHER);
    found.notes().filter(is_own).for_each(|note| audit.sound.apply(note));

    let Audit { mut report, sound, mut unsynced, .. } = audit;
    if repair && !report.is_sound() {
        let damaged = report.damage.iter().filter_map(|damage| FileId::parse(damage.path.file_name()?.to_str()?));
        for id in damaged.collect::<BTreeSet<_>>().intersection(&listing.0) {
            report.copies.push(disk.path(keep_copy(&*disk, *id, &mut unsynced)?));
        }
        unsynced.sync(&*disk)?;
        listing.commit(&*disk, generation, &[sound], false)?;
        report.repaired = true;
    }
    Ok(report)
}

/// What a lost manifest said. A newer generation with all its checkpoints holds the same as the one that it was to
/// replace.
fn guess_generation(disk: &dyn Disk, listing: &Listing) -> Result<Option<Generation>> {
    let mut named = Vec::new();
    for id in listing.of_kind(FileKind::Checkpoint) {
        named.extend(split(Checkpoint::load(disk, id))?.map(|(checkpoint, _)| checkpoint.generation));
    }
    let is_whole =
        |generation: &Generation| named.iter().filter(|other| *other == generation).count() as u64 == generation.shards;
    let newest_file = listing.of_kind(FileKind::Log).chain(listing.of_kind(FileKind::Segment)).max();
    let was_used = |generation: &Generation| newest_file.is_some_and(|file| file.number() >= generation.base);
    Ok(named.iter().copied().max_by_key(|generation| (is_whole(generation) || was_used(generation), *generation)))
}

fn keep_copy(disk: &dyn Disk, id: FileId, unsynced: &mut Unsynced) -> Result<FileId> {
    let copy_id = FileId::new(FileKind::Damaged, id.number());
    let (original, copy) = (disk.open(id)?, disk.create(copy_id)?);
    for offset in (0..original.size()?).step_by(COPY_BYTES) {
        copy.write(offset, &mut [IoSlice::new(&original.read(offset, COPY_BYTES)?)])?;
    }
    unsynced.add(disk, copy_id, copy, true).map(|()| copy_id)
}

struct Audit {
    files: Files,
    repair: bool,
    report: Report,
    /// What could be read.
    sound: Catalog,
    unsynced: Unsynced,
}

impl Audit {
    /// Reads a lane's messages and counts them afresh. Its extents are in order, and overlap only if it was salvaged.
    fn examine(&mut self, id: LaneId, lane: &Lane) -> Result<()> {
        let (mut lost, mut kept, mut covered) = (lane.live.clone(), Tally::default(), 0);
        for extent in &lane.extents {
            let (mut blocks, mut readable) = (Vec::new(), RangeSet::default());
            let damage = scan::blocks(&*self.files.disk, Some(id), extent, |block, place, run| {
                blocks.push(place);
                for (seq, message) in block.seqs().zip(Messages(&run.bytes)) {
                    if seq >= covered && lane.live.contains(seq) {
                        readable.insert(seq..seq + 1);
                        if lane.keep == Keep::All || message.flags().has(Flags::PERSISTENT) {
                            kept = Tally { count: kept.count + 1, bytes: kept.bytes + message.body().len() as u64 };
                        }
                    }
                }
            })?;
            let is_sound = damage.is_empty() && covered <= extent.seqs.start;
            damage.into_iter().for_each(|damage| self.report.add(damage));
            readable.iter().for_each(|range| lost.remove(range));
            covered = covered.max(extent.seqs.end);
            if self.repair && !readable.is_empty() {
                self.keep(id, lane.keep, is_sound.then_some(extent), blocks, readable)?;
            }
        }
        let progress = Progress { next: lane.progress.next.max(covered), kept, ..lane.progress };
        self.sound.apply(Record::Progress { lane: id, progress });
        if id.lane == LaneId::PRELOADED {
            return Ok(());
        }
        self.report.count(id.queue, kept.count);
        if !self.report.damage.is_empty() && (!lost.is_empty() || kept != lane.progress.kept) {
            let (expected, found) = (lane.progress.kept.count, kept.count);
            self.report.affected.push(AffectedLane { lane: id, lost, expected, found });
        }
        Ok(())
    }

    /// Takes over an extent if it is sound, and otherwise copies what is live in its good blocks.
    fn keep(
        &mut self,
        lane: LaneId,
        keep: Keep,
        sound: Option<&Extent>,
        blocks: Vec<Extent>,
        live: RangeSet,
    ) -> Result<()> {
        let extent = match sound {
            Some(extent) => extent.clone(),
            None => {
                let target = Extent::empty(self.files.new_id(FileKind::Segment));
                let transfer = Transfer { lane, keep, sources: blocks, target, len: 0, live: live.clone() };
                let (segment, file) = transfer.copy(&self.files)?;
                self.unsynced.add(&*self.files.disk, segment.file, file, true)?;
                segment
            }
        };
        Record::restore(lane, keep, &extent, &live).for_each(|record| self.sound.apply(record));
        Ok(())
    }
}
