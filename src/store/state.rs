//! What a store's writing, reading and housekeeping share, and the writing itself.

use parking_lot::Mutex;

use super::block::{self, Block};
use super::catalog::Catalog;
use super::error::Result;
use super::files::Files;
use super::log::{Log, Pressure};
use super::reader::Reader;
use super::record::{Extent, Record};
use super::{Batch, FileKind, Keep, LaneId};

/// The catalog is locked last, and never while the disk is at work.
pub struct State {
    pub files: Files,
    /// Locked for the whole of a write: whoever holds it sees a catalog that matches the log.
    pub log: Mutex<Log>,
    /// Locked for the whole of a read.
    pub reader: Mutex<Reader>,
    pub catalog: Mutex<Catalog>,
}

impl State {
    /// Can be called again with the same batch after a shortage.
    pub fn write(&self, batch: &Batch) -> Result<()> {
        let mut log = self.log.lock();
        let (mut logged, mut spilled) = (false, 0);
        for (record, run) in batch.records() {
            match record {
                Record::Append { count: 0, .. } => {}
                Record::Append { lane, keep: Keep::Nothing, first, count, .. } => {
                    self.spill(lane, first, count, run)?;
                    spilled += run.len();
                }
                Record::Settle { .. } | Record::Drop { .. } => {
                    logged = logged || self.catalog.lock().keeps(record.queue());
                }
                _ => logged = true,
            }
        }
        let kept = batch.records().filter(|(record, _)| {
            !matches!(record, Record::Append { keep: Keep::Nothing, .. } | Record::Append { count: 0, .. })
        });
        let mut records = Vec::new();
        if logged {
            records = log.append(&self.files, (batch.len() - spilled) as u64, |frame| {
                kept.for_each(|(record, run)| match record {
                    Record::Append { lane, keep, first, count, .. } => frame.push_run(lane, keep, first, count, run),
                    record => frame.push(&record),
                });
            })?;
        } else {
            kept.for_each(|(record, _)| record.encode(&mut records));
        }
        if batch.requires_sync() {
            log.sync()?;
        }
        let mut catalog = self.catalog.lock();
        Record::decode_all(&records).for_each(|record| catalog.apply(record));
        Ok(())
    }

    /// What need not survive a restart goes straight to a segment, which is never synced.
    fn spill(&self, lane: LaneId, first: u64, count: u32, run: &[u8]) -> Result<()> {
        let (disk, keep) = (&self.files.disk, Keep::Nothing);
        let open = match self.catalog.lock().lane(lane) {
            Some(known) if known.live.contains(first) => return Ok(()),
            Some(known) => {
                let len = (block::HEADER_LEN + run.len()) as u64;
                known.open_segment(known.extents.len(), len, &self.files.limits).cloned()
            }
            None => None,
        };
        let segment = open.unwrap_or_else(|| Extent::empty(self.files.new_id(FileKind::Spill)));
        let file = if segment.len == 0 { disk.create(segment.file) } else { disk.require(segment.file) }?;
        let written = Block::new(lane, keep, first, count, run).append(run, &*file, &segment);
        if written.is_err() && segment.len == 0 {
            disk.remove(segment.file)?;
        }
        self.catalog.lock().apply(Record::Stored { lane, keep, extent: written? });
        Ok(())
    }

    /// How the number of runs in the log stands to its limit.
    pub fn crowding(&self) -> Pressure {
        let limit = self.files.limits.logged_runs as u64;
        Pressure::of(self.catalog.lock().logged_runs() as u64, limit, 2 * limit)
    }

    pub fn pressure(&self) -> Pressure {
        self.log.lock().pressure(&self.files).max(self.crowding())
    }

    /// Waits out a read that looked its files up before they left the catalog.
    pub fn outwait_reader(&self) {
        drop(self.reader.lock());
    }
}
