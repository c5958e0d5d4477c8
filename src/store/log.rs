//! A shard's write-ahead log: numbered frames in a few files that are written over again and again.
//!
//! A file is synced before the next is begun, so only the last can have a torn tail.

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::checkpoint::Position;
use super::disk::File;
use super::error::Result;
use super::files::Files;
use super::frame::Frame;
use super::{FileId, FileKind, StoreError};

/// How many files make up a log of its intended length.
const FILES: u64 = 6;
/// How many of those are emptied for each checkpoint.
const EMPTIED_FILES: u64 = 4;
/// At this many, writing waits for them to be emptied.
const MAX_FILES: u64 = 10;
/// How far a file is grown ahead of small frames.
const GROWTH_PAGES: u64 = 64;

pub struct Log {
    salt: u64,
    /// The numbers of the last frame that was written, and of the last that was synced.
    written: u64,
    synced: u64,
    /// A sync has failed. Another thread may get here before the store has stopped, and must not try again.
    broken: bool,
    current: Option<Current>,
    /// Oldest first.
    full: Vec<LogFile>,
    /// Needed by nothing, and ready to be written over.
    spare: Vec<LogFile>,
}

struct Current {
    log_file: LogFile,
    file: Box<dyn File>,
    offset: u64,
}

impl Current {
    /// A sync that must also record a file's growth takes nearly twice as long. So small frames are written over
    /// zeros, and one sync pays for many. `fallocate` would not do: its blocks too are marked when first written.
    fn grow_ahead(&mut self, frame_len: u64, step: u64, limit: u64) -> Result<()> {
        let (start, end) = (self.log_file.size, limit.min(self.offset + step));
        if frame_len < step / 4 && self.offset + frame_len >= start && start < end {
            static ZEROS: [u8; 4096] = [0; _];
            let pieces = (start..end).step_by(ZEROS.len()).map(|at| &ZEROS[..ZEROS.len().min((end - at) as usize)]);
            self.file.write(start, &mut Vec::from_iter(pieces.map(IoSlice::new)))?;
            self.log_file.size = end;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct LogFile {
    id: FileId,
    /// How many shards have yet to release it. A file from before the last restart may have messages of several.
    users: Arc<AtomicUsize>,
    size: u64,
    /// To be emptied at once, and removed instead of reused.
    unwanted: bool,
}

impl LogFile {
    /// Of an earlier log, and not yet of any shard.
    pub fn inherited(id: FileId, size: u64) -> Self {
        Self { id, users: Arc::default(), size, unwanted: true }
    }
}

/// How urgently the log needs emptying.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    High,
    /// Writing must wait.
    Critical,
}

impl Pressure {
    pub fn of(level: u64, high: u64, critical: u64) -> Self {
        [Self::Low, Self::High, Self::Critical][usize::from(level >= high) + usize::from(level >= critical)]
    }
}

fn file_bytes(files: &Files) -> u64 {
    files.log_bytes() / FILES
}

fn size_of_all(log_files: &[LogFile]) -> u64 {
    log_files.iter().map(|log_file| log_file.size).sum()
}

impl Log {
    /// An empty log, which takes over its share of these files of earlier logs.
    pub fn new(salt: u64, full: Vec<LogFile>) -> Self {
        full.iter().for_each(|log_file| _ = log_file.users.fetch_add(1, SeqCst));
        Self { salt, written: 0, synced: 0, broken: false, current: None, full, spare: Vec::new() }
    }

    pub fn position(&self) -> Position {
        let place = self.current.as_ref().map(|current| (current.log_file.id, current.offset));
        Position { salt: self.salt, number: self.written + 1, place }
    }

    /// Writes a frame of about `len` bytes, and returns its encoded records. If that fails, the log is as it was.
    pub fn append<'a>(&mut self, files: &Files, len: u64, fill: impl FnOnce(&mut Frame<'a>)) -> Result<Vec<u8>> {
        if self.current.as_ref().is_some_and(|current| current.offset > 0 && current.offset + len > file_bytes(files)) {
            self.finish_file()?;
        }
        let current = match &mut self.current {
            Some(current) => current,
            vacant => vacant.insert(Self::begin_file(&mut self.spare, files)?),
        };
        let page = files.limits.page_bytes;
        current.grow_ahead(len, GROWTH_PAGES * page, file_bytes(files))?;
        let mut frame = Frame::new(current.log_file.id, current.offset, page);
        fill(&mut frame);
        let (len, records) = frame.write(&*current.file, self.salt, self.written + 1, self.synced, page)?;
        self.written += 1;
        current.offset += len;
        current.log_file.size = current.log_file.size.max(current.offset);
        Ok(records)
    }

    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        if let Some(current) = self.current.as_ref().filter(|_| self.synced < self.written) {
            if std::mem::replace(&mut self.broken, true) {
                return Err(StoreError::Unwritten);
            }
            current.file.sync()?;
            self.broken = false;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Follows the last synced frame with an empty one, so that damage to it would not pass for a torn tail.
    pub fn vouch(&mut self, files: &Files) -> Result<()> {
        if self.current.is_some() && self.synced == self.written {
            self.append(files, 0, |_| ())?;
        }
        Ok(())
    }

    fn begin_file(spare: &mut Vec<LogFile>, files: &Files) -> Result<Current> {
        if let Some(log_file) = spare.last() {
            let file = files.disk.open(log_file.id)?;
            return Ok(Current { log_file: spare.remove(spare.len() - 1), file, offset: 0 });
        }
        let id = files.new_id(FileKind::Log);
        let file = files.disk.create(id)?;
        files.disk.sync_directory()?;
        Ok(Current { log_file: LogFile { id, users: Arc::new(1.into()), size: 0, unwanted: false }, file, offset: 0 })
    }

    fn finish_file(&mut self) -> Result<()> {
        self.sync()?;
        self.full.extend(self.current.take().map(|current| current.log_file));
        Ok(())
    }

    /// Sets out to give all its space back, unless that is less than `allowance`. Returns the files to remove now.
    pub fn shrink(&mut self, allowance: u64) -> Result<Vec<FileId>> {
        if !self.full.is_empty() || self.current.as_ref().is_some_and(|current| current.log_file.size >= allowance) {
            self.finish_file()?;
            self.full.iter_mut().for_each(|log_file| log_file.unwanted = true);
        }
        Ok(self.spare.drain(..).map(|log_file| log_file.id).collect())
    }

    pub fn pressure(&self, files: &Files) -> Pressure {
        // A file is finished a little before it is full.
        let (level, file) = (size_of_all(&self.full), file_bytes(files));
        Pressure::of(level + file / 2, FILES * file, MAX_FILES * file)
    }

    /// The oldest files, if it is time to empty them.
    pub fn overdue(&self, files: &Files) -> BTreeSet<FileId> {
        let (pressed, file) = (self.pressure(files) > Pressure::Low, file_bytes(files));
        let mut taken = 0;
        let oldest = self.full.iter().take_while(|log_file| {
            let has_room = taken + file / 2 < EMPTIED_FILES * file;
            taken += log_file.size;
            has_room && (pressed || log_file.unwanted)
        });
        oldest.map(|log_file| log_file.id).collect()
    }

    /// The files that get no more frames.
    pub fn finished(&self) -> BTreeSet<FileId> {
        self.full.iter().map(|log_file| log_file.id).collect()
    }

    /// Lets go of finished files that the checkpoint on disk does not need. Returns those to remove.
    pub fn release(&mut self, files: &Files, ids: &BTreeSet<FileId>) -> Vec<FileId> {
        let released: Vec<_> = self.full.extract_if(.., |log_file| ids.contains(&log_file.id)).collect();
        let (file, mut surplus) = (file_bytes(files), Vec::new());
        for log_file in released {
            let total = size_of_all(&self.full) + size_of_all(&self.spare) + log_file.size;
            match log_file.unwanted || log_file.size > 2 * file || total > MAX_FILES * file {
                true => surplus.extend((log_file.users.fetch_sub(1, SeqCst) == 1).then_some(log_file.id)),
                false => self.spare.push(log_file),
            }
        }
        surplus
    }
}
