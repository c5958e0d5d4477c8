//! A disk in memory that does the worst that a real one may, as a seed decides.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::io::Errno;

use super::{Disk, File, FileId, Space};
use crate::store::error::Result;
use crate::store::{Limits, StoreError};

/// A write is torn only at multiples of this.
const SECTOR_BYTES: usize = 32;

/// The line of the store that asked for a sync.
pub type SyncSite = &'static Location<'static>;

/// Clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk {
    machine: Arc<Mutex<Machine>>,
    /// Every sync passes through it.
    gate: Arc<Mutex<()>>,
}

struct SimulatedFile {
    disk: SimulatedDisk,
    id: FileId,
    inode: usize,
}

struct Machine {
    random: SmallRng,
    limits: Limits,
    can_sync_all: bool,
    inodes: BTreeMap<usize, Inode>,
    next_inode: usize,
    names: BTreeMap<FileId, usize>,
    synced_names: BTreeMap<FileId, usize>,
    /// Changes to the directory since its last sync.
    changes: Vec<Change>,
    capacity: u64,
    operations: u64,
    written: u64,
    syncs: u64,
    /// From this operation on, all fail.
    halt_at: u64,
    /// This operation alone fails.
    fail_at: u64,
    sync_sites: BTreeSet<SyncSite>,
    ignored_sync: Option<SyncSite>,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

/// Happens whole or not at all.
struct Change {
    removed: Option<FileId>,
    added: Option<(FileId, usize)>,
}

impl Change {
    fn apply(&self, names: &mut BTreeMap<FileId, usize>) {
        self.removed.and_then(|id| names.remove(&id));
        names.extend(self.added);
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    if file.len() < offset + bytes.len() {
        file.extend_from_slice(&vec![0; offset + bytes.len() - file.len()]);
    }
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Inode {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(offset, bytes)| overwrite(&mut self.synced, offset, &bytes));
    }

    /// Lets some of the unsynced sectors reach the device, in any order, and forgets the others.
    fn tear(&mut self, random: &mut SmallRng) {
        self.unsynced.shuffle(random);
        for (mut offset, bytes) in self.unsynced.drain(..) {
            let chance = [0.0, 0.5, 0.9, 1.0, 1.0][random.random_range(0..5)];
            let (head, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            for sector in [head].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                if random.random_bool(chance) {
                    overwrite(&mut self.synced, offset, sector);
                }
                offset += sector.len();
            }
        }
    }
}

impl Machine {
    fn used(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    fn inode(&mut self, inode: usize) -> &mut Inode {
        self.inodes.entry(inode).or_default()
    }

    fn find(&self, id: FileId) -> Result<usize, Errno> {
        self.names.get(&id).copied().ok_or(Errno::NOENT)
    }

    fn count_operation(&mut self) -> Result<(), Errno> {
        self.operations += 1;
        if self.operations >= self.halt_at || self.operations == self.fail_at { Err(Errno::IO) } else { Ok(()) }
    }

    fn change(&mut self, removed: Option<FileId>, added: Option<(FileId, usize)>) {
        let change = Change { removed, added };
        change.apply(&mut self.names);
        self.changes.push(change);
    }

    fn sync_directory(&mut self) {
        self.changes.clear();
        self.synced_names.clone_from(&self.names);
        let named: BTreeSet<_> = self.names.values().collect();
        self.inodes.retain(|inode, _| named.contains(inode));
    }

    fn write(&mut self, inode: usize, offset: usize, mut bytes: Vec<u8>) -> Result<(), Errno> {
        let end = (self.inode(inode).cached.len() as u64).saturating_add(self.free());
        let fits = (offset + bytes.len()) as u64 <= end;
        if !fits {
            bytes.truncate((end as usize / SECTOR_BYTES * SECTOR_BYTES).saturating_sub(offset));
        }
        if !bytes.is_empty() {
            self.written += bytes.len() as u64;
            overwrite(&mut self.inode(inode).cached, offset, &bytes);
            self.inode(inode).unsynced.push((offset, bytes));
        }
        if fits { Ok(()) } else { Err(Errno::NOSPC) }
    }
}

impl SimulatedDisk {
    /// An empty disk with room to spare, and with [`Limits::TINY`].
    pub fn new(seed: u64) -> Self {
        Self::with_limits(seed, Limits::TINY)
    }

    pub fn with_limits(seed: u64, limits: Limits) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let machine = Machine {
            can_sync_all: random.random(),
            random,
            limits,
            inodes: BTreeMap::new(),
            next_inode: 0,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            changes: Vec::new(),
            capacity: 1 << 40,
            operations: 0,
            written: 0,
            syncs: 0,
            halt_at: u64::MAX,
            fail_at: u64::MAX,
            sync_sites: BTreeSet::new(),
            ignored_sync: None,
        };
        Self { machine: Arc::new(machine.into()), gate: Arc::default() }
    }

    /// Lets so many operations pass and fails all later ones, as if the process had died there.
    pub fn halt_after(&self, operations: u64) {
        let mut machine = self.machine.lock();
        machine.halt_at = machine.operations + operations + 1;
    }

    /// Lets so many operations pass and fails the next with `EIO`. If that is a sync, its writes stay readable but
    /// may never reach the device, as on Linux.
    pub fn fail_after(&self, operations: u64) {
        let mut machine = self.machine.lock();
        machine.fail_at = machine.operations + operations + 1;
    }

    /// The process ends and the machine goes on: unsynced writes stay, and stay at risk. Calls off planned faults.
    pub fn kill(&self) {
        let mut machine = self.machine.lock();
        (machine.halt_at, machine.fail_at) = (u64::MAX, u64::MAX);
    }

    /// As [`kill`](Self::kill), and drops, tears and reorders whatever was not synced.
    pub fn power_cut(&self) {
        self.kill();
        let machine = &mut *self.machine.lock();
        for inode in machine.inodes.values_mut() {
            inode.tear(&mut machine.random);
            inode.cached.clone_from(&inode.synced);
        }
        machine.names.clone_from(&machine.synced_names);
        for change in machine.changes.iter().filter(|_| machine.random.random()) {
            change.apply(&mut machine.names);
        }
        machine.sync_directory();
    }

    /// Writes that would take the files beyond this many bytes meet `ENOSPC`.
    pub fn set_capacity(&self, bytes: u64) {
        self.machine.lock().capacity = bytes;
    }

    /// Until the result is dropped, a thread that syncs is blocked.
    pub fn stall_syncs(&self) -> impl Sized {
        self.gate.lock()
    }

    /// Makes the syncs of one site succeed without doing anything.
    pub fn ignore_syncs(&self, site: SyncSite) {
        self.machine.lock().ignored_sync = Some(site);
    }

    /// Every site that has asked for a sync.
    pub fn sync_sites(&self) -> BTreeSet<SyncSite> {
        self.machine.lock().sync_sites.clone()
    }

    pub fn used_bytes(&self) -> u64 {
        self.machine.lock().used()
    }

    pub fn written_bytes(&self) -> u64 {
        self.machine.lock().written
    }

    pub fn operations(&self) -> u64 {
        self.machine.lock().operations
    }

    pub fn syncs(&self) -> u64 {
        self.machine.lock().syncs
    }

    fn operate<T>(
        &self,
        action: &'static str,
        id: Option<FileId>,
        operation: impl FnOnce(&mut Machine) -> Result<T, Errno>,
    ) -> Result<T> {
        let mut machine = self.machine.lock();
        let outcome = machine.count_operation().and_then(|()| operation(&mut machine));
        outcome.map_err(|errno| StoreError::Io { action, path: path(id), source: errno.into() })
    }

    fn file(&self, id: FileId, inode: usize) -> Box<dyn File> {
        Box::new(SimulatedFile { disk: self.clone(), id, inode })
    }

    /// Syncs the contents of the files that `covers` picks, and then does `also`.
    #[track_caller]
    fn sync(&self, id: Option<FileId>, covers: impl Fn(usize) -> bool, also: fn(&mut Machine)) -> Result<()> {
        drop(self.gate.lock());
        let (machine, site) = (&mut *self.machine.lock(), Location::caller());
        machine.sync_sites.insert(site);
        machine.syncs += 1;
        let outcome = machine.count_operation();
        let inodes = machine.inodes.iter_mut().filter(|(inode, _)| covers(**inode)).map(|(_, inode)| inode);
        if machine.operations == machine.fail_at {
            inodes.for_each(|inode| inode.tear(&mut machine.random));
        } else if outcome.is_ok() && machine.ignored_sync != Some(site) {
            inodes.for_each(Inode::sync);
            also(machine);
        }
        outcome.map_err(|errno| StoreError::Sync { path: path(id), source: errno.into() })
    }
}

fn path(id: Option<FileId>) -> PathBuf {
    id.map_or_else(|| ".".into(), |id| id.to_string().into())
}

impl Disk for SimulatedDisk {
    fn list(&self) -> Result<Vec<FileId>> {
        self.operate("list", None, |machine| Ok(machine.names.keys().rev().copied().collect()))
    }

    fn open(&self, id: FileId) -> Result<Box<dyn File>> {
        self.operate("open", Some(id), |machine| Ok(self.file(id, machine.find(id)?)))
    }

    fn create(&self, id: FileId) -> Result<Box<dyn File>> {
        self.operate("create", Some(id), |machine| {
            let inode = machine.next_inode;
            machine.next_inode += 1;
            machine.inode(inode);
            machine.change(None, Some((id, inode)));
            Ok(self.file(id, inode))
        })
    }

    fn rename(&self, from: FileId, to: FileId) -> Result<()> {
        self.operate("rename", Some(from), |machine| {
            machine.find(from).map(|inode| machine.change(Some(from), Some((to, inode))))
        })
    }

    fn remove(&self, id: FileId) -> Result<()> {
        self.operate("remove", Some(id), |machine| {
            machine.change(Some(id), None);
            Ok(())
        })
    }

    fn sync_directory(&self) -> Result<()> {
        self.sync(None, |_| false, Machine::sync_directory)
    }

    fn sync_all(&self) -> Result<()> {
        self.sync(None, |_| true, |_| ())
    }

    fn can_sync_all(&self) -> bool {
        self.machine.lock().can_sync_all
    }

    fn space(&self) -> Result<Space> {
        self.operate("measure", None, |machine| Ok(Space { free: machine.free(), total: machine.capacity }))
    }

    fn limits(&self) -> Limits {
        self.machine.lock().limits
    }

    fn random(&self) -> u64 {
        self.machine.lock().random.random()
    }

    fn path(&self, id: FileId) -> PathBuf {
        path(Some(id))
    }
}

impl File for SimulatedFile {
    fn size(&self) -> Result<u64> {
        self.disk.operate("measure", Some(self.id), |machine| Ok(machine.inode(self.inode).cached.len() as u64))
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.disk.operate("read", Some(self.id), |machine| {
            let rest = machine.inode(self.inode).cached.get(offset as usize..).unwrap_or_default();
            Ok(rest[..len.min(rest.len())].to_vec())
        })
    }

    fn write(&self, offset: u64, parts: &mut [IoSlice]) -> Result<()> {
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        self.disk.operate("write", Some(self.id), |machine| machine.write(self.inode, offset as usize, bytes))
    }

    fn allocate(&self, len: u64) -> Result<()> {
        self.disk.operate("allocate", Some(self.id), |machine| {
            let growth = len.saturating_sub(machine.inode(self.inode).cached.len() as u64);
            if growth > machine.free() {
                return Err(Errno::NOSPC);
            }
            let Inode { cached, synced, .. } = machine.inode(self.inode);
            [cached, synced].into_iter().for_each(|bytes| overwrite(bytes, len as usize, &[]));
            Ok(())
        })
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync(Some(self.id), |inode| inode == self.inode, |_| ())
    }

    fn forget_cached(&self) {
        let mut machine = self.disk.machine.lock();
        let Inode { cached, synced, unsynced } = machine.inode(self.inode);
        cached.clone_from(synced);
        unsynced.iter().for_each(|(offset, bytes)| overwrite(cached, *offset, bytes));
    }
}
