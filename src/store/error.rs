//! Why the store cannot go on.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

pub(super) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// Final whatever its cause: the kernel forgets the pages that it could not write, so a second try would lie.
    #[error("cannot sync {path:?}: {source}")]
    Sync { path: PathBuf, source: io::Error },
    #[error("{0}; `leveret check` shows what is affected, and with `--repair` salvages the rest")]
    Damaged(#[from] Damage),
    #[error("the data directory {0:?} is in use by another process")]
    Locked(PathBuf),
    #[error("the data directory {path:?} has format {found}, but this version of leveret reads only format {known}")]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("{0:?} is not a leveret data directory: its `format` file is missing or unreadable")]
    NotADataDir(PathBuf),
    #[error(
        "{0:?} is missing or empty, and without it the stored messages have no queues: put it back, or start with another data directory"
    )]
    LostDefinitions(PathBuf),
    #[error(
        "{0:?} is older than the stored messages: put the newer one back, or see with `leveret check` what `--repair` would give up"
    )]
    OlderDefinitions(PathBuf),
    #[error("{path:?} is damaged, and cannot be repaired: {source}")]
    DamagedDefinitions { path: PathBuf, source: io::Error },
    #[error("the store has a batch that it could not write")]
    Unwritten,
}

/// A place where synced data is not what was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{path:?} is damaged at offset {offset}: {problem}")]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub problem: &'static str,
}

impl StoreError {
    /// Whether it is a lack of disk space or of file descriptors, which can pass.
    pub fn is_shortage(&self) -> bool {
        matches!(self.errno(), Some(Errno::NOSPC | Errno::DQUOT | Errno::MFILE | Errno::NFILE))
    }

    pub(super) fn is_missing_file(&self) -> bool {
        self.errno() == Some(Errno::NOENT)
    }

    fn errno(&self) -> Option<Errno> {
        match self {
            Self::Io { source, .. } => Errno::from_io_error(source),
            _ => None,
        }
    }
}
