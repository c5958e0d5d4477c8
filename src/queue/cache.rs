//! The part of a lane that is in memory.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::mail::{Run, SHARE_FROM};
use crate::store::{self, Message, RangeSet};

/// Small messages are packed into chunks of up to this size.
const CHUNK_BYTES: usize = 64 << 10;
const MAX_SPARE_BYTES: usize = 16 * CHUNK_BYTES;

/// Chunks in order of sequence number. They do not overlap, and may leave gaps.
#[derive(Default)]
pub struct Cache {
    chunks: VecDeque<Chunk>,
    /// The memory that they hold.
    bytes: usize,
    /// The chunk that was read last, which is nearly always the one wanted next.
    recent: usize,
    births: u64,
}

pub struct Chunk {
    pub seqs: Range<u64>,
    data: Data,
    /// Where reading and where storing last were, so that neither has to walk from the start.
    read: Place,
    stored: Place,
    pub birth: u64,
}

enum Data {
    /// Can still grow.
    Packed(Vec<u8>),
    Shared(Bytes),
}

#[derive(Clone, Copy)]
struct Place {
    seq: u64,
    offset: usize,
}

/// Buffers of consumed chunks, so that a steady flow allocates nothing and an idle queue holds nothing.
#[derive(Default)]
pub struct SpareBuffers {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl SpareBuffers {
    #[inline]
    fn take(&mut self) -> Vec<u8> {
        self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity()).unwrap_or_default()
    }

    fn keep(&mut self, mut buffer: Vec<u8>) {
        if self.bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

impl Chunk {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Packed(buffer) => buffer,
            Data::Shared(bytes) => bytes,
        }
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.data {
                Data::Packed(buffer) => buffer.capacity(),
                Data::Shared(bytes) => bytes.len(),
            }
    }

    #[inline]
    fn find(&self, seq: u64, hint: Place) -> Place {
        let start = if hint.seq <= seq { hint } else { Place { seq: self.seqs.start, offset: 0 } };
        Place { seq, offset: start.offset + length_of(&self.bytes()[start.offset..], seq - start.seq) }
    }
}

/// The bytes that the first `count` messages of a run take.
#[inline]
fn length_of(run: &[u8], count: u64) -> usize {
    (0..count).fold(0, |offset, _| offset + Message::first(&run[offset..]).as_bytes().len())
}

impl Cache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The index of the first chunk that holds `seq` or anything later.
    #[inline]
    fn index_from(&self, seq: u64) -> usize {
        match self.chunks.get(self.recent) {
            Some(chunk) if chunk.seqs.contains(&seq) => self.recent,
            _ => self.chunks.partition_point(|chunk| chunk.seqs.end <= seq),
        }
    }

    pub fn chunks_from(&self, seq: u64) -> impl Iterator<Item = &Chunk> {
        self.chunks.range(self.index_from(seq)..)
    }

    /// Moves to a message, for [`Cache::current`] to show. Returns false if it is not in memory.
    #[inline]
    pub fn seek(&mut self, seq: u64) -> bool {
        self.recent = self.index_from(seq);
        let Some(chunk) = self.chunks.get_mut(self.recent).filter(|chunk| chunk.seqs.start <= seq) else {
            return false;
        };
        chunk.read = chunk.find(seq, chunk.read);
        true
    }

    #[inline]
    pub fn current(&self) -> (Message<'_>, Option<&Bytes>) {
        let chunk = &self.chunks[self.recent];
        let owner = if let Data::Shared(bytes) = &chunk.data { Some(bytes) } else { None };
        (Message::first(&chunk.bytes()[chunk.read.offset..]), owner)
    }

    /// The current message, and those behind it in its chunk.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        let chunk = &self.chunks[self.recent];
        &chunk.bytes()[chunk.read.offset..]
    }

    /// Moves past some of [`Cache::rest`].
    #[inline]
    pub fn pass(&mut self, count: u32, bytes: usize) {
        let read = &mut self.chunks[self.recent].read;
        *read = Place { seq: read.seq + u64::from(count), offset: read.offset + bytes };
    }

    /// Adds messages that are newer than all others.
    #[inline]
    pub fn append(&mut self, first: u64, run: &Run, spare: &mut SpareBuffers) {
        let seqs = first..first + u64::from(run.count);
        match run.is_large() || (run.owner.is_some() && run.bytes.len() >= SHARE_FROM) {
            true => self.insert(self.chunks.len(), seqs, Data::Shared(run.share())),
            false => self.pack(self.chunks.len(), seqs, run.bytes, spare),
        }
    }

    /// Adds those messages of a run from the store that are not here already.
    pub fn load(&mut self, run: store::Run, spare: &mut SpareBuffers) {
        let (mut seq, end, mut rest) = (run.first, run.first + u64::from(run.count), run.bytes);
        while seq < end {
            let at = self.index_from(seq);
            let next = self.chunks.get(at).map_or(end..end, |chunk| chunk.seqs.clone());
            let present = next.contains(&seq);
            let until = end.min(if present { next.end } else { next.start });
            let part = rest.split_to(if until == end { rest.len() } else { length_of(&rest, until - seq) });
            match part.len() {
                _ if present => {}
                ..SHARE_FROM => self.pack(at, seq..until, &part, spare),
                _ => self.insert(at, seq..until, Data::Shared(part)),
            }
            seq = until;
        }
    }

    /// Copies messages to the end of the chunk before `at` if they fit there, and otherwise into a new one.
    #[inline]
    fn pack(&mut self, at: usize, seqs: Range<u64>, bytes: &[u8], spare: &mut SpareBuffers) {
        let mut capacity = if bytes.len() < SHARE_FROM { bytes.len() } else { bytes.len().next_power_of_two() };
        if let Some(Chunk { seqs: before, data: Data::Packed(buffer), .. }) = self.chunks.get_mut(at.wrapping_sub(1))
            && before.end == seqs.start
        {
            let needed = buffer.len() + bytes.len();
            if needed <= CHUNK_BYTES {
                if needed > buffer.capacity() {
                    self.bytes -= buffer.capacity();
                    buffer.reserve_exact(needed.next_power_of_two() - buffer.len());
                    self.bytes += buffer.capacity();
                }
                buffer.extend_from_slice(bytes);
                before.end = seqs.end;
                return;
            }
            // A queue that has filled one chunk will fill the next.
            capacity = CHUNK_BYTES;
        }
        let mut buffer = spare.take();
        buffer.reserve_exact(capacity);
        buffer.extend_from_slice(bytes);
        self.insert(at, seqs, Data::Packed(buffer));
    }

    fn insert(&mut self, at: usize, seqs: Range<u64>, data: Data) {
        let start = Place { seq: seqs.start, offset: 0 };
        self.births += 1;
        let chunk = Chunk { seqs, data, read: start, stored: start, birth: self.births };
        self.bytes += chunk.weight();
        self.chunks.insert(at, chunk);
    }

    /// Puts the messages from `seq` to the end of its chunk into a batch, and returns where they end.
    pub fn store(&mut self, seq: u64, mut append: impl FnMut(u32, Result<Bytes, &[u8]>)) -> u64 {
        let at = self.index_from(seq);
        let chunk = &mut self.chunks[at];
        let offset = chunk.find(seq, chunk.stored).offset;
        chunk.stored = Place { seq: chunk.seqs.end, offset: chunk.bytes().len() };
        // Sharing closes a chunk, so it pays only for a large part of one that is mostly full.
        if let Data::Packed(buffer) = &mut chunk.data
            && buffer.len() - offset >= SHARE_FROM.max(buffer.capacity() / 3 * 2)
        {
            self.bytes -= buffer.capacity() - buffer.len();
            chunk.data = Data::Shared(std::mem::take(buffer).into());
        }
        let count = (chunk.seqs.end - seq) as u32;
        match &chunk.data {
            Data::Shared(bytes) if bytes.len() - offset >= SHARE_FROM => append(count, Ok(bytes.slice(offset..))),
            _ => append(count, Err(&chunk.bytes()[offset..])),
        }
        chunk.seqs.end
    }

    /// Drops the chunks that touch `seqs` and hold nothing of `wanted`.
    pub fn release(&mut self, seqs: Range<u64>, wanted: &RangeSet, spare: &mut SpareBuffers) {
        let mut at = self.index_from(seqs.start);
        while let Some(chunk) = self.chunks.get(at).filter(|chunk| chunk.seqs.start < seqs.end) {
            if wanted.intersects(chunk.seqs.clone()) {
                at += 1;
                continue;
            }
            self.bytes -= chunk.weight();
            if let Some(Chunk { data: Data::Packed(buffer), .. }) = self.chunks.remove(at) {
                spare.keep(buffer);
            }
        }
        if self.chunks.is_empty() {
            self.chunks.shrink_to(4);
        }
    }
}
