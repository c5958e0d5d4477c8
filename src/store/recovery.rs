//! Start-up: reads what the last run left, deals its queues out to the shards, and begins a new generation.
//!
//! Until the manifest is replaced nothing of the old generation changes, so a crash here costs nothing. No message is
//! copied: the new shards inherit the old log files, and empty them in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::catalog::Catalog;
use super::checkpoint::{self, Checkpoint, Generation, Position};
use super::error::Result;
use super::files::{Files, Room, Unsynced};
use super::log::{Log, LogFile};
use super::replay::{OnDamage, replay};
use super::{Disk, FileId, FileKind, RecoveredQueue, Store};

pub struct Recovered {
    /// For each shard, its store and the queues that have something in it, in order of uid.
    pub shards: Vec<(Store, Vec<(u64, RecoveredQueue)>)>,
    /// Every store of the last run was closed, or there was none.
    pub clean: bool,
}

/// Opens a store for each of `shards`. `placement` gives the shard of a queue, or `None` to drop its data.
pub fn recover(disk: Arc<dyn Disk>, shards: usize, placement: impl Fn(u64) -> Option<usize>) -> Result<Recovered> {
    let listing = Listing::read(&*disk)?;
    let mut catalogs: Vec<_> = (0..shards).map(|_| Catalog::default()).collect();
    let mut clean = true;
    let last = listing.generation(&*disk)?;
    if last.is_none() {
        // The manifest comes before all other files, so that its loss is never taken for a first start.
        Generation { base: 0, shards: 0 }.commit(&*disk)?;
    }
    for id in last.into_iter().flat_map(Generation::checkpoints) {
        let (checkpoint, mut catalog) = Checkpoint::load(&*disk, id)?;
        clean &= checkpoint.clean;
        listing.replay(&*disk, id, &checkpoint, &mut catalog, &mut |damage| Err(damage.into()))?;
        catalog.deal_out(&mut catalogs, &placement);
    }
    let needed: BTreeSet<_> = catalogs.iter().flat_map(Catalog::files).collect();
    if let Some(&missing) = needed.difference(&listing.0).next() {
        return Err(disk.missing(missing).into());
    }

    let generation = listing.next_generation(shards);
    let salts = listing.commit(&*disk, generation, &catalogs, false)?;
    let room = Room::measure(&*disk)?;
    if room.is_ample() {
        room.reserve(&*disk);
    }

    let mut inherited = BTreeMap::new();
    for &id in needed.iter().filter(|id| id.kind() == FileKind::Log) {
        inherited.insert(id, LogFile::inherited(id, disk.open(id)?.size()?));
    }
    let mut garbage = listing.disposable().filter(|id| !needed.contains(id)).collect();
    let stores = generation.checkpoints().zip(salts).zip(catalogs).map(|((checkpoint, salt), catalog)| {
        let own: BTreeSet<_> = catalog.files().collect();
        let log = Log::new(salt, own.iter().filter_map(|id| inherited.get(id).cloned()).collect());
        let (files, mut queues) = (Files::new(disk.clone(), generation, checkpoint, room), catalog.queues(|_| true));
        let store = Store::new(files, log, catalog, std::mem::take(&mut garbage));
        queues.iter_mut().try_for_each(|(uid, queue)| store.preload(*uid, queue)).map(|()| (store, queues))
    });
    Ok(Recovered { shards: stores.collect::<Result<_>>()?, clean })
}

/// The files that were there at the start.
pub(super) struct Listing(pub BTreeSet<FileId>);

impl Listing {
    pub fn read(disk: &dyn Disk) -> Result<Self> {
        Ok(Self(disk.list()?.into_iter().collect()))
    }

    pub fn of_kind(&self, kind: FileKind) -> impl Iterator<Item = FileId> {
        self.0.iter().copied().filter(move |id| id.kind() == kind)
    }

    /// The files that a new generation leaves behind, unless they hold its messages.
    pub fn disposable(&self) -> impl Iterator<Item = FileId> {
        use FileKind::{Checkpoint, Draft, Log, Segment, Spill};
        self.0.iter().copied().filter(|id| matches!(id.kind(), Checkpoint | Draft | Log | Segment | Spill))
    }

    /// `None` if no start has got as far as writing a manifest.
    pub fn generation(&self, disk: &dyn Disk) -> Result<Option<Generation>> {
        let used = |id: &FileId| id.kind() != FileKind::Draft;
        self.0.iter().any(used).then(|| Generation::load(disk)).transpose()
    }

    pub fn next_generation(&self, shards: usize) -> Generation {
        Generation { base: self.0.last().map_or(0, |id| id.number()) + 1, shards: shards as u64 }
    }

    /// Brings the catalog of a checkpoint up to the end of its log.
    pub fn replay(
        &self,
        disk: &dyn Disk,
        id: FileId,
        checkpoint: &Checkpoint,
        catalog: &mut Catalog,
        on_damage: OnDamage,
    ) -> Result<()> {
        let log_files = self.of_kind(FileKind::Log).filter(|&file| checkpoint.generation.owns(id, file));
        if checkpoint.clean { Ok(()) } else { replay(disk, checkpoint.position, log_files, catalog, on_damage) }
    }

    /// Makes these catalogs what the disk holds, and returns the salts for their logs.
    pub fn commit(
        &self,
        disk: &dyn Disk,
        generation: Generation,
        catalogs: &[Catalog],
        clean: bool,
    ) -> Result<Vec<u64>> {
        let attempt = || {
            let (mut unsynced, mut salts) = (Unsynced::default(), Vec::new());
            for (id, catalog) in generation.checkpoints().zip(catalogs) {
                let position = Position { salt: disk.random(), number: 1, place: None };
                let bytes = Checkpoint { generation, position, clean }.encode(catalog);
                unsynced.add(disk, id, checkpoint::write(disk, id, bytes)?, true)?;
                salts.push(position.salt);
            }
            unsynced.sync(disk)?;
            generation.commit(disk).map(|()| salts)
        };
        let outcome = match attempt() {
            Err(error) if error.is_shortage() => {
                let worthless = self.of_kind(FileKind::Spill).chain(self.of_kind(FileKind::Draft));
                worthless.chain([FileId::RESERVE]).try_for_each(|id| disk.remove(id))?;
                attempt()
            }
            outcome => outcome,
        };
        if outcome.as_ref().is_err_and(|error| error.is_shortage()) {
            generation.checkpoints().try_for_each(|id| disk.remove(id))?;
        }
        outcome
    }
}
