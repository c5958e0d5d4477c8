//! One flat directory of files: all that the store asks of a filesystem.

mod name;
mod real;
mod simulated;

use std::io::IoSlice;
use std::path::PathBuf;

pub use name::{FileId, FileKind};
pub(super) use real::RealDisk;
pub use simulated::{SimulatedDisk, SyncSite};

use super::error::Result;
use super::{Damage, Limits};

/// Creating, renaming and removing are certain to outlast a power cut only after [`Disk::sync_directory`].
pub trait Disk: Send + Sync {
    /// In no particular order.
    fn list(&self) -> Result<Vec<FileId>>;
    fn open(&self, id: FileId) -> Result<Box<dyn File>>;
    /// Empties the file if it exists.
    fn create(&self, id: FileId) -> Result<Box<dyn File>>;
    /// Replaces `to` in one step.
    fn rename(&self, from: FileId, to: FileId) -> Result<()>;
    /// Succeeds if there is no such file.
    fn remove(&self, id: FileId) -> Result<()>;
    #[track_caller]
    fn sync_directory(&self) -> Result<()>;
    /// Syncs the contents of every file, open or not. Only if [`Disk::can_sync_all`].
    #[track_caller]
    fn sync_all(&self) -> Result<()>;
    fn can_sync_all(&self) -> bool;
    fn space(&self) -> Result<Space>;
    fn limits(&self) -> Limits;
    /// A number that no client can guess.
    fn random(&self) -> u64;
    /// Between the pieces of a long job: lets a shard that shares the core take a turn.
    fn give_way(&self) {}
    /// For messages to the operator.
    fn path(&self, id: FileId) -> PathBuf;
}

/// Writes are certain to outlast a power cut only after [`File::sync`].
pub trait File: Send {
    fn size(&self) -> Result<u64>;
    /// Gives fewer bytes only at the end of the file.
    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>>;
    /// A write that fails may have written a part.
    fn write(&self, offset: u64, parts: &mut [IoSlice]) -> Result<()>;
    /// Takes disk space without writing it.
    fn allocate(&self, len: u64) -> Result<()>;
    #[track_caller]
    fn sync(&self) -> Result<()>;
    /// Makes reads of what was synced come from the device, not from memory.
    fn forget_cached(&self);
    /// A hint that these bytes will be read soon.
    fn prefetch(&self, _offset: u64, _len: u64) {}
}

/// The bytes of a filesystem.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

impl dyn Disk + '_ {
    pub(super) fn damage(&self, id: FileId, offset: u64, problem: &'static str) -> Damage {
        Damage { path: self.path(id), offset, problem }
    }

    /// Opens a file that synced data refers to, so that its absence is damage.
    pub(super) fn require(&self, id: FileId) -> Result<Box<dyn File>> {
        self.open(id).map_err(|error| if error.is_missing_file() { self.missing(id).into() } else { error })
    }

    pub(super) fn missing(&self, id: FileId) -> Damage {
        self.damage(id, 0, "the file is missing")
    }
}
