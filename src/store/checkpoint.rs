//! The two files that recovery starts from. Each is replaced whole, and is numbers, records, its own file number and a
//! checksum. The file number keeps one shard's checkpoint from passing for another's.

use std::io::IoSlice;
use std::ops::Range;

use super::catalog::Catalog;
use super::checksum::{CHECKSUM_LEN, seal, unseal};
use super::disk::File;
use super::error::Result;
use super::record::{Record, put, take};
use super::{Disk, FileId, FileKind};

/// One run of the broker, which the manifest names. It shares out file numbers from `base` on in turn, so the number
/// of a file tells which shard made it. A shard's first number is that of its checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub base: u64,
    pub shards: u64,
}

/// Where a log goes on.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    pub salt: u64,
    /// Of the next frame.
    pub number: u64,
    /// Where that frame is, unless it starts a file.
    pub place: Option<(FileId, u64)>,
}

/// What a shard's catalog was at a position of its log.
pub struct Checkpoint {
    pub generation: Generation,
    pub position: Position,
    /// The store was closed here.
    pub clean: bool,
}

impl Generation {
    pub fn numbers(self) -> Range<u64> {
        self.base..self.base + self.shards
    }

    pub fn checkpoints(self) -> impl Iterator<Item = FileId> {
        self.numbers().map(|number| FileId::new(FileKind::Checkpoint, number))
    }

    /// Whether the shard with this checkpoint made the file.
    pub fn owns(self, checkpoint: FileId, file: FileId) -> bool {
        file.number().checked_sub(checkpoint.number()).is_some_and(|distance| distance.is_multiple_of(self.shards))
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { base: take(bytes)?, shards: take(bytes)? })
    }

    pub fn load(disk: &dyn Disk) -> Result<Self> {
        load(disk, FileId::MANIFEST, |mut bytes| Self::take(&mut bytes))
    }

    /// Makes this the generation that counts. Its checkpoints must have been synced.
    pub fn commit(self, disk: &dyn Disk) -> Result<()> {
        let mut bytes = Vec::new();
        put(&mut bytes, &[self.base, self.shards]);
        let draft = draft_of(FileId::MANIFEST);
        write(disk, draft, bytes)?.sync()?;
        disk.rename(draft, FileId::MANIFEST)?;
        disk.sync_directory()
    }
}

impl Checkpoint {
    pub fn encode(&self, catalog: &Catalog) -> Vec<u8> {
        let (Generation { base, shards }, Position { salt, number, place }) = (self.generation, self.position);
        let (file, offset) = place.map_or((0, 0), |(file, offset)| (file.0, offset));
        let mut bytes = Vec::new();
        put(&mut bytes, &[base, shards, salt, number, file, offset, self.clean.into()]);
        catalog.snapshot(|record| record.encode(&mut bytes));
        bytes
    }

    pub fn load(disk: &dyn Disk, id: FileId) -> Result<(Self, Catalog)> {
        load(disk, id, |mut bytes| {
            let bytes = &mut bytes;
            let generation = Generation::take(bytes)?;
            let (salt, number, file, offset) = (take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?);
            let position = Position { salt, number, place: (file != 0).then_some((FileId(file), offset)) };
            let checkpoint = Self { generation, position, clean: take::<u8>(bytes)? == 1 };
            let mut catalog = Catalog::default();
            Record::decode_all(bytes).for_each(|record| catalog.apply(record));
            Some((checkpoint, catalog))
        })
    }

    /// Puts an encoded checkpoint in the place of the last. All that it refers to must have been synced.
    pub fn replace(disk: &dyn Disk, id: FileId, bytes: Vec<u8>) -> Result<()> {
        write(disk, draft_of(id), bytes)?.sync()?;
        disk.rename(draft_of(id), id)?;
        disk.sync_directory()
    }
}

pub fn draft_of(id: FileId) -> FileId {
    FileId::new(FileKind::Draft, id.number())
}

/// Creates a file of these bytes, its number and their checksum. It is not yet synced.
pub fn write(disk: &dyn Disk, id: FileId, mut bytes: Vec<u8>) -> Result<Box<dyn File>> {
    bytes.extend(id.number().to_le_bytes());
    bytes.extend([0; CHECKSUM_LEN]);
    seal(&mut bytes);
    let file = disk.create(id)?;
    file.write(0, &mut [IoSlice::new(&bytes)])?;
    Ok(file)
}

fn load<T>(disk: &dyn Disk, id: FileId, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
    let file = disk.require(id)?;
    let bytes = file.read(0, file.size()? as usize)?;
    let content = unseal(&bytes).and_then(|content| content.strip_suffix(&id.number().to_le_bytes()));
    content
        .and_then(decode)
        .ok_or_else(|| disk.damage(id, 0, "the file does not match its checksum or its name").into())
}
