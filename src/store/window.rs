//! Reading a file in small pieces without a system call for each.

use bytes::Bytes;

use super::disk::File;
use super::error::Result;
use super::{Disk, FileId, StoreError};

/// Up to here the allocator keeps half a megabyte for each size that a thread asks for, so reads have few sizes.
const ROUNDED_BELOW: usize = 64 << 10;

pub struct Window<'a> {
    disk: &'a dyn Disk,
    pub id: FileId,
    pub file: Box<dyn File>,
    least_read: usize,
    start: u64,
    bytes: Bytes,
}

impl<'a> Window<'a> {
    /// For a few blocks here and there.
    pub fn narrow(disk: &'a dyn Disk, id: FileId) -> Result<Self> {
        Ok(Self { disk, id, file: disk.require(id)?, least_read: 1 << 10, start: 0, bytes: Bytes::new() })
    }

    /// For all of a file.
    pub fn wide(disk: &'a dyn Disk, id: FileId) -> Result<Self> {
        Ok(Self { least_read: 1 << 20, ..Self::narrow(disk, id)? })
    }

    /// The window in `slot`, which is replaced first if it is on another file.
    pub fn reuse<'s>(slot: &'s mut Option<Self>, disk: &'a dyn Disk, id: FileId) -> Result<&'s mut Self> {
        let window = match slot.take().filter(|window| window.id == id) {
            Some(window) => window,
            None => Self::narrow(disk, id)?,
        };
        Ok(slot.insert(window))
    }

    /// Gives fewer bytes only at the end of the file.
    pub fn get(&mut self, offset: u64, len: usize) -> Result<Bytes> {
        if offset < self.start || offset + len as u64 > self.start + self.bytes.len() as u64 {
            let wanted = self.least_read.max(if len < ROUNDED_BELOW { len.next_power_of_two() } else { len });
            self.bytes.clear();
            (self.start, self.bytes) = (offset, self.file.read(offset, wanted)?.into());
        }
        let at = (offset - self.start) as usize;
        Ok(self.bytes.slice(at..self.bytes.len().min(at + len)))
    }

    pub fn damaged(&self, offset: u64, problem: &'static str) -> StoreError {
        self.disk.damage(self.id, offset, problem).into()
    }
}
