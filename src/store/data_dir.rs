//! The directory that holds all that a broker keeps.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::RealDisk;
use super::error::Result;
use super::witness::Witness;
use super::{Disk, FileKind, Limits, StoreError};

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
const TOPOLOGY_FILE: &str = "topology.redb";
const WITNESS_FILE: &str = "witness";
const MEMBER_FILE: &str = "member";
const MESSAGES_DIRECTORY: &str = "messages";

/// Locked against other processes until it and its disk are dropped.
pub struct DataDir {
    path: PathBuf,
    disk: Arc<dyn Disk>,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::Io { action, path: path.into(), source }
}

fn open_private(path: &Path) -> Result<fs::File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path).map_err(failed("create", path))
}

fn sync_directory(path: &Path) -> Result<()> {
    fs::File::open(path).and_then(|directory| directory.sync_all()).map_err(failed("sync", path))
}

/// Creates a directory and those above it, each for good.
fn create_private(path: &Path) -> Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_private(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create", path))?;
    sync_directory(parent)
}

impl DataDir {
    /// Creates the directory if need be, for its owner alone.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_limits(path, Limits::default())
    }

    pub fn with_limits(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let path = std::path::absolute(&path).map_err(failed("find", path.as_ref()))?;
        create_private(&path)?;
        let lock = open_private(&path.join(LOCK_FILE))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(path.clone()),
            TryLockError::Error(error) => failed("lock", &path)(error),
        })?;
        let messages = path.join(MESSAGES_DIRECTORY);
        if !messages.exists() && read_format(&path).is_none() {
            write_format(&path)?;
        }
        match read_format(&path) {
            Some(FORMAT) => {}
            Some(found @ FORMAT..) => return Err(StoreError::NewerFormat { path, found, known: FORMAT }),
            _ => return Err(StoreError::NotADataDir(path)),
        }
        let topology = path.join(TOPOLOGY_FILE);
        if messages.exists() && !topology.exists() {
            return Err(StoreError::LostDefinitions(topology));
        }
        open_private(&topology)?;
        sync_directory(&path)?;
        create_private(&messages)?;
        let disk = RealDisk::open(&messages, limits, lock).map_err(failed("open", &messages))?;
        Ok(Self { path, disk: Arc::new(disk) })
    }

    /// As [`open`](Self::open), but refuses a directory that no broker has used.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        fs::read_dir(path).map_err(failed("open", path))?;
        read_format(path).ok_or_else(|| StoreError::NotADataDir(path.into()))?;
        Self::open(path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file for the definitions. It exists, private and at first empty.
    pub fn topology_path(&self) -> PathBuf {
        self.path.join(TOPOLOGY_FILE)
    }

    pub(super) fn witness(&self) -> Witness {
        Witness(self.path.join(MESSAGES_DIRECTORY).join(WITNESS_FILE))
    }

    /// Whether a broker has kept its definitions here.
    pub fn has_definitions(&self) -> Result<bool> {
        let path = self.topology_path();
        Ok(fs::metadata(&path).map_err(failed("measure", &path))?.len() > 0)
    }

    /// Taken for a new one, a directory that has messages and no definitions would lose them all.
    pub fn require_definitions(&self) -> Result<()> {
        let has_messages = self.disk.list()?.iter().any(|id| matches!(id.kind(), FileKind::Log | FileKind::Segment));
        if has_messages && !self.is_member() && !self.has_definitions()? {
            return Err(StoreError::LostDefinitions(self.topology_path()));
        }
        Ok(())
    }

    /// Whether it is a cluster node's, and so holds nothing that a broker alone could serve.
    pub fn is_member(&self) -> bool {
        self.path.join(MEMBER_FILE).exists()
    }

    /// Marks it as a cluster node's, and lets go of the definitions, which the cluster has taken over.
    pub fn make_member(&self) -> Result<()> {
        open_private(&self.path.join(MEMBER_FILE))?;
        sync_directory(&self.path)?;
        open_private(&self.topology_path())?.set_len(0).map_err(failed("empty", &self.topology_path()))
    }

    /// Where the messages are.
    pub fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }
}

fn read_format(directory: &Path) -> Option<u32> {
    let text = fs::read_to_string(directory.join(FORMAT_FILE)).ok()?;
    text.trim_start_matches('\u{feff}').trim().strip_prefix("leveret ")?.parse().ok()
}

/// Leaves a file alone that something else has put there.
fn write_format(directory: &Path) -> Result<()> {
    let (draft, path) = (directory.join("format.draft"), directory.join(FORMAT_FILE));
    if path.exists() {
        return Ok(());
    }
    let mut file = open_private(&draft)?;
    writeln!(file, "leveret {FORMAT}").and_then(|()| file.sync_all()).map_err(failed("write", &draft))?;
    fs::rename(&draft, &path).map_err(failed("create", &path))?;
    sync_directory(directory)
}
