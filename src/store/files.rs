//! A shard's view of the disk: new file names, and how much room there is.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::checkpoint::Generation;
use super::disk::{File, Space};
use super::error::Result;
use super::{Disk, FileId, FileKind, Limits};

/// Beyond this many, files are synced together instead of one by one.
const MAX_OPEN_UNSYNCED: usize = 8;

pub struct Files {
    pub disk: Arc<dyn Disk>,
    pub limits: Limits,
    pub generation: Generation,
    pub checkpoint: FileId,
    last_number: AtomicU64,
    /// As last measured.
    free: AtomicU64,
}

/// How the free space stands to the level at which publishers wait.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub free: u64,
    pub low_mark: u64,
}

impl Room {
    pub fn measure(disk: &dyn Disk) -> Result<Self> {
        let Space { free, total } = disk.space()?;
        Ok(Self { free, low_mark: disk.limits().low_mark(total) })
    }

    pub fn is_low(self) -> bool {
        self.free < self.low_mark
    }

    /// Enough above the low mark that publishers are not stopped again at once.
    pub fn is_ample(self) -> bool {
        self.free >= self.low_mark + self.low_mark / 4
    }

    /// Whether housekeeping may take this much, and still leave room for acks.
    pub fn can_spare(self, bytes: u64) -> bool {
        self.free >= bytes + self.low_mark / 8
    }

    /// Holds some space back for the acks, or the restart, that must work on a disk that something else has filled.
    pub fn reserve(self, disk: &dyn Disk) {
        // The store works without it, on a filesystem that cannot allocate too.
        let _ = disk.create(FileId::RESERVE).and_then(|file| file.allocate((self.low_mark / 32).min(4 << 20)));
    }
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, generation: Generation, checkpoint: FileId, room: Room) -> Self {
        let (last_number, free) = (checkpoint.number().into(), room.free.into());
        Self { limits: disk.limits(), disk, generation, checkpoint, last_number, free }
    }

    /// A name that no file of this generation or the last has had.
    pub fn new_id(&self, kind: FileKind) -> FileId {
        let stride = self.generation.shards;
        FileId::new(kind, self.last_number.fetch_add(stride, Relaxed) + stride)
    }

    pub fn measure(&self) -> Result<Room> {
        Room::measure(&*self.disk).inspect(|room| self.free.store(room.free, Relaxed))
    }

    /// How long the log should be. All shards' logs together take about an eighth of the free space at most.
    pub fn log_bytes(&self) -> u64 {
        let share = self.free.load(Relaxed) / 8 / self.generation.shards;
        share.max(24 * self.limits.page_bytes).min(self.limits.log_bytes)
    }
}

/// Files that were written and must be synced before anything refers to them.
#[derive(Default)]
pub struct Unsynced {
    /// Kept open, because the kernel may forget the write error of a file that nobody has open.
    open: Vec<(FileId, Box<dyn File>)>,
    /// There were too many to keep open.
    overflowed: bool,
    created: bool,
}

impl Unsynced {
    pub fn add(&mut self, disk: &dyn Disk, id: FileId, file: Box<dyn File>, created: bool) -> Result<()> {
        self.created |= created;
        if self.overflowed || self.open.iter().any(|(open, _)| *open == id) {
            return Ok(());
        }
        self.open.push((id, file));
        if self.open.len() <= MAX_OPEN_UNSYNCED {
            return Ok(());
        }
        self.overflowed = disk.can_sync_all();
        if self.overflowed {
            self.open.clear();
        }
        self.sync_open()
    }

    pub fn forget(&mut self, id: FileId) {
        self.open.retain(|(open, _)| *open != id);
    }

    fn sync_open(&mut self) -> Result<()> {
        self.open.drain(..).try_for_each(|(_, file)| file.sync())
    }

    pub fn sync(&mut self, disk: &dyn Disk) -> Result<()> {
        self.sync_open()?;
        if std::mem::take(&mut self.overflowed) {
            disk.sync_all()?;
        }
        if std::mem::take(&mut self.created) {
            disk.sync_directory()?;
        }
        Ok(())
    }
}
