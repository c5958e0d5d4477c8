//! A directory of the real filesystem.

use std::fs;
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, AtFlags, FallocateFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::{Disk, File, FileId, FileKind, Space};
use crate::store::error::Result;
use crate::store::{Limits, StoreError};

/// The `statfs` types of ext4, XFS, Btrfs and tmpfs. FUSE, for one, does not pass `syncfs` on.
const SYNCFS_FILESYSTEMS: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];
/// `syncfs` reports write errors since this version of Linux.
const SYNCFS_KERNEL: [u32; 2] = [5, 8];
const UNCACHE_BYTES: NonZeroU64 = NonZeroU64::new(512 << 10).unwrap();

pub struct RealDisk {
    path: Arc<Path>,
    directory: fs::File,
    /// How the last sync of the directory went, and the last of the whole filesystem.
    outcomes: [Mutex<Result<(), Errno>>; 2],
    limits: Limits,
    can_sync_all: bool,
    /// Keeps other processes out for as long as any store can write.
    _lock: fs::File,
}

struct RealFile {
    file: fs::File,
    directory: Arc<Path>,
    id: FileId,
}

impl RealDisk {
    pub fn open(path: &Path, limits: Limits, lock: fs::File) -> io::Result<Self> {
        let directory = fs::File::open(path)?;
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let can_sync_all = SYNCFS_FILESYSTEMS.contains(&(rustix::fs::fstatfs(&directory)?.f_type as u32))
            && release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(SYNCFS_KERNEL);
        let outcomes = [Ok(()); 2].map(Mutex::new);
        Ok(Self { path: path.into(), directory, outcomes, limits, can_sync_all, _lock: lock })
    }

    fn open_with(&self, id: FileId, action: &'static str, flags: OFlags) -> Result<Box<dyn File>> {
        let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.directory, id.to_string(), flags, Mode::RUSR | Mode::WUSR)
            .map_err(|errno| failed(action, self.path(id), errno))?;
        Ok(Box::new(RealFile { file: file.into(), directory: self.path.clone(), id }))
    }

    /// Removing a file frees its cached pages in one go, which keeps a shard from the core for milliseconds.
    fn uncache(&self, id: FileId) -> io::Result<()> {
        let file = fs::File::open(self.path(id))?;
        for offset in (0..file.metadata()?.len()).step_by(UNCACHE_BYTES.get() as usize) {
            rustix::fs::fadvise(&file, offset, Some(UNCACHE_BYTES), Advice::DontNeed)?;
            self.give_way();
        }
        Ok(())
    }

    /// The kernel reports a write error once, to whichever shard asks first. The others must hear of it too.
    fn sync_in_turn(&self, last: &Mutex<Result<(), Errno>>, sync: impl Fn() -> Result<(), Errno>) -> Result<()> {
        let mut outcome = last.lock();
        *outcome = outcome.and_then(|()| retry_on_intr(sync));
        outcome.map_err(|errno| StoreError::Sync { path: self.path.to_path_buf(), source: errno.into() })
    }
}

fn failed(action: &'static str, path: PathBuf, source: impl Into<io::Error>) -> StoreError {
    StoreError::Io { action, path, source: source.into() }
}

impl Disk for RealDisk {
    fn list(&self) -> Result<Vec<FileId>> {
        let list = || {
            let ids = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_str().and_then(FileId::parse)));
            ids.filter_map(io::Result::transpose).collect::<io::Result<_>>()
        };
        list().map_err(|error| failed("list", self.path.to_path_buf(), error))
    }

    fn open(&self, id: FileId) -> Result<Box<dyn File>> {
        self.open_with(id, "open", OFlags::empty())
    }

    fn create(&self, id: FileId) -> Result<Box<dyn File>> {
        self.open_with(id, "create", OFlags::CREATE | OFlags::TRUNC)
    }

    fn rename(&self, from: FileId, to: FileId) -> Result<()> {
        rustix::fs::renameat(&self.directory, from.to_string(), &self.directory, to.to_string())
            .map_err(|errno| failed("rename", self.path(from), errno))
    }

    fn remove(&self, id: FileId) -> Result<()> {
        if matches!(id.kind(), FileKind::Log | FileKind::Segment) {
            _ = self.uncache(id);
        }
        match rustix::fs::unlinkat(&self.directory, id.to_string(), AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(failed("remove", self.path(id), errno)),
        }
    }

    fn sync_directory(&self) -> Result<()> {
        self.sync_in_turn(&self.outcomes[0], || rustix::fs::fsync(&self.directory))
    }

    fn sync_all(&self) -> Result<()> {
        self.sync_in_turn(&self.outcomes[1], || rustix::fs::syncfs(&self.directory))
    }

    fn can_sync_all(&self) -> bool {
        self.can_sync_all
    }

    fn space(&self) -> Result<Space> {
        let stat = rustix::fs::fstatvfs(&self.directory)
            .map_err(|errno| failed("measure the free space of", self.path.to_path_buf(), errno))?;
        Ok(match stat.f_blocks {
            // A filesystem without a size, such as ramfs.
            0 => Space { free: u64::MAX, total: u64::MAX },
            blocks => Space { free: stat.f_bavail * stat.f_frsize, total: blocks * stat.f_frsize },
        })
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn give_way(&self) {
        std::thread::yield_now();
    }

    fn path(&self, id: FileId) -> PathBuf {
        self.path.join(id.to_string())
    }
}

impl RealFile {
    fn path(&self) -> PathBuf {
        self.directory.join(self.id.to_string())
    }
}

impl File for RealFile {
    fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|error| failed("measure", self.path(), error))?.len())
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset + bytes.len() as u64;
            match rustix::io::pread(&self.file, spare_capacity(&mut bytes), at) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(failed("read", self.path(), errno)),
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    fn write(&self, mut offset: u64, mut parts: &mut [IoSlice]) -> Result<()> {
        while !parts.is_empty() {
            let written = retry_on_intr(|| rustix::io::pwritev(&self.file, parts, offset))
                .map_err(|errno| failed("write", self.path(), errno))?;
            IoSlice::advance_slices(&mut parts, written);
            offset += written as u64;
        }
        Ok(())
    }

    fn allocate(&self, len: u64) -> Result<()> {
        rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len)
            .map_err(|errno| failed("allocate", self.path(), errno))
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|source| StoreError::Sync { path: self.path(), source })
    }

    fn forget_cached(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    fn prefetch(&self, offset: u64, len: u64) {
        let _ = rustix::fs::fadvise(&self.file, offset, NonZeroU64::new(len), Advice::WillNeed);
    }
}
