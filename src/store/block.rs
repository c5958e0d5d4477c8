//! A run of messages as it lies in the log or in a segment.
//!
//! ```text
//! 0       8      10     11      19      23       27               31                  35
//! | queue | lane | keep | first | count | length | run's checksum | header's checksum | run |
//! ```

use std::io::IoSlice;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::checksum::{checksum, seal, unseal};
use super::disk::File;
use super::error::Result;
use super::record::{Extent, KEEPS};
use super::window::Window;
use super::{FileId, Keep, LaneId, Run};

pub const HEADER_LEN: usize = 35;

/// What a block's header says.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub lane: LaneId,
    pub keep: Keep,
    first: u64,
    count: u32,
    run_len: u32,
    run_checksum: u32,
}

impl Block {
    pub fn new(lane: LaneId, keep: Keep, first: u64, count: u32, run: &[u8]) -> Self {
        Self { lane, keep, first, count, run_len: run.len() as u32, run_checksum: checksum(run) }
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }

    /// With the header.
    pub fn size(&self) -> u64 {
        HEADER_LEN as u64 + u64::from(self.run_len)
    }

    pub fn placed(&self, file: FileId, offset: u64) -> Extent {
        Extent { seqs: self.seqs(), file, offset, len: self.size() as u32, count: self.count }
    }

    pub fn header(&self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        let mut out = &mut header[..];
        out.put_u64_le(self.lane.queue);
        out.put_u16_le(self.lane.lane);
        out.put_u8(self.keep as u8);
        out.put_u64_le(self.first);
        out.put_u32_le(self.count);
        out.put_u32_le(self.run_len);
        out.put_u32_le(self.run_checksum);
        seal(&mut header);
        header
    }

    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = unseal(header.get(..HEADER_LEN)?)?;
        Some(Self {
            lane: LaneId { queue: fields.get_u64_le(), lane: fields.get_u16_le() },
            keep: *KEEPS.get(usize::from(fields.get_u8()))?,
            first: fields.get_u64_le(),
            count: fields.get_u32_le(),
            run_len: fields.get_u32_le(),
            run_checksum: fields.get_u32_le(),
        })
    }

    /// Writes the block at the end of a segment, and says where that was.
    pub fn append(&self, run: &[u8], file: &dyn File, segment: &Extent) -> Result<Extent> {
        file.write(segment.end(), &mut [IoSlice::new(&self.header()), IoSlice::new(run)])?;
        Ok(self.placed(segment.file, segment.end()))
    }

    /// Reads the header of a block that must be part of `extent`.
    pub fn read(window: &mut Window, offset: u64, lane: LaneId, extent: &Extent) -> Result<Self> {
        let belongs = |block: &Self| {
            block.lane == lane
                && (extent.seqs.start <= block.first && block.seqs().end <= extent.seqs.end)
                && offset + block.size() <= extent.end()
        };
        let block = Self::parse(&window.get(offset, HEADER_LEN)?).filter(belongs);
        block.ok_or_else(|| window.damaged(offset, "the header of a run of messages is not valid"))
    }

    /// Reads the messages of the block at `offset`.
    pub fn run(&self, window: &mut Window, offset: u64) -> Result<Run> {
        let bytes = window.get(offset + HEADER_LEN as u64, self.run_len as usize)?;
        if bytes.len() != self.run_len as usize || checksum(&bytes) != self.run_checksum {
            return Err(window.damaged(offset, "a run of messages does not match its checksum"));
        }
        Ok(Run { first: self.first, count: self.count, bytes })
    }
}
