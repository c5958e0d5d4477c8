//! A batch as it lies in the log: a whole number of pages.
//!
//! ```text
//! 0      8        16       24       32                40         44
//! | salt | number | synced | length | records' length | checksum | blocks | zeros | records | number | checksum |
//! ```
//!
//! The last checksum covers the records and the number after them. As it ends the frame, a write that was cut short
//! never looks whole, whatever the file held before.

use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes};

use super::block::Block;
use super::checksum::{CHECKSUM_LEN, seal, unseal};
use super::disk::File;
use super::error::Result;
use super::record::Record;
use super::window::Window;
use super::{FileId, Keep, LaneId};

const HEADER_LEN: usize = 44;
const TRAILER_LEN: usize = 8 + CHECKSUM_LEN;
/// A shorter run is cheaper to copy than to hand to the kernel on its own.
const BORROW_FROM: usize = 512;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    /// Random for each log, so that no message's body can pass for a frame.
    pub salt: u64,
    /// Counts a log's frames from 1, so that those left in a reused file are known to be old.
    pub number: u64,
    /// The last frame that had been synced when this one was written.
    pub synced: u64,
    pub len: u64,
    records_len: u64,
}

impl Header {
    pub fn read(window: &mut Window, offset: u64) -> Result<Option<Self>> {
        let bytes = window.get(offset, HEADER_LEN)?;
        Ok(bytes.get(..HEADER_LEN).and_then(unseal).map(|mut fields| {
            let [salt, number, synced, len, records_len] = std::array::from_fn(|_| fields.get_u64_le());
            Self { salt, number, synced, len, records_len }
        }))
    }

    /// The encoded records of the frame at `offset`.
    pub fn records(&self, window: &mut Window, offset: u64) -> Result<Bytes> {
        let len = self.records_len as usize + TRAILER_LEN;
        let at = offset + self.len - len as u64;
        let bytes = window.get(at, len)?;
        match unseal(&bytes).filter(|content| content.ends_with(&self.number.to_le_bytes())) {
            Some(_) if bytes.len() == len => Ok(bytes.slice(..len - TRAILER_LEN)),
            _ => Err(window.damaged(at, "the records of a batch do not match their checksum")),
        }
    }
}

/// A frame that is being put together for a known place in the log.
pub struct Frame<'a> {
    file: FileId,
    offset: u64,
    /// All before the records, except for the borrowed runs.
    copied: Vec<u8>,
    /// Each with the place in `copied` where it belongs.
    borrowed: Vec<(usize, &'a [u8])>,
    len: u64,
    records: Vec<u8>,
}

impl<'a> Frame<'a> {
    pub fn new(file: FileId, offset: u64, page: u64) -> Self {
        let mut copied = Vec::with_capacity(2 * page as usize);
        copied.resize(HEADER_LEN, 0);
        Self { file, offset, copied, borrowed: Vec::new(), len: HEADER_LEN as u64, records: Vec::with_capacity(256) }
    }

    pub fn push(&mut self, record: &Record) {
        record.encode(&mut self.records);
    }

    pub fn push_run(&mut self, lane: LaneId, keep: Keep, first: u64, count: u32, run: &'a [u8]) {
        let block = Block::new(lane, keep, first, count, run);
        self.push(&Record::Stored { lane, keep, extent: block.placed(self.file, self.offset + self.len) });
        self.len += block.size();
        self.copied.extend_from_slice(&block.header());
        match run.len() {
            ..BORROW_FROM => self.copied.extend_from_slice(run),
            _ => self.borrowed.push((self.copied.len(), run)),
        }
    }

    /// Returns the frame's length and its encoded records.
    pub fn write(mut self, file: &dyn File, salt: u64, number: u64, synced: u64, page: u64) -> Result<(u64, Vec<u8>)> {
        let records_len = self.records.len();
        self.records.put_u64_le(number);
        self.records.put_u32_le(0);
        seal(&mut self.records);

        let unpadded = self.len + self.records.len() as u64;
        let len = unpadded.next_multiple_of(page);
        self.copied.put_bytes(0, (len - unpadded) as usize);
        let mut header = &mut self.copied[..HEADER_LEN];
        [salt, number, synced, len, records_len as u64].into_iter().for_each(|field| header.put_u64_le(field));
        seal(&mut self.copied[..HEADER_LEN]);

        let (mut parts, mut from) = (Vec::with_capacity(2 * self.borrowed.len() + 2), 0);
        for (at, run) in self.borrowed {
            parts.extend([&self.copied[from..at], run].map(IoSlice::new));
            from = at;
        }
        parts.extend([&self.copied[from..], &self.records].map(IoSlice::new));
        file.write(self.offset, &mut parts)?;
        self.records.truncate(records_len);
        Ok((len, self.records))
    }
}
