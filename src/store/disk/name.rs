//! The names of the store's files, which are made of numbers alone.

use std::fmt;

/// A kind and a number, in eight bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(in crate::store) u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// Says which checkpoints count.
    Manifest,
    Checkpoint,
    /// A manifest or checkpoint that is still being written.
    Draft,
    Log,
    Segment,
    /// A segment of a lane that keeps nothing over a restart.
    Spill,
    /// Space that is held back for when the disk is full.
    Reserve,
    /// A copy that a repair kept. The store never reads or removes it.
    Damaged,
}

/// In the order of their numbers.
const KINDS: [(FileKind, &str); 8] = [
    (FileKind::Manifest, "manifest"),
    (FileKind::Checkpoint, "checkpoint"),
    (FileKind::Draft, "draft"),
    (FileKind::Log, "log"),
    (FileKind::Segment, "segment"),
    (FileKind::Spill, "spill"),
    (FileKind::Reserve, "reserve"),
    (FileKind::Damaged, "damaged"),
];

impl FileId {
    pub const MANIFEST: Self = Self::new(FileKind::Manifest, 0);
    pub const RESERVE: Self = Self::new(FileKind::Reserve, 0);

    pub const fn new(kind: FileKind, number: u64) -> Self {
        Self(number << 3 | kind as u64)
    }

    pub fn kind(self) -> FileKind {
        KINDS[self.0 as usize & 7].0
    }

    pub fn number(self) -> u64 {
        self.0 >> 3
    }

    /// `None` for a name that the store would not give.
    pub fn parse(name: &str) -> Option<Self> {
        let (number, extension) = name.split_once('.')?;
        let (kind, _) = KINDS.iter().find(|(_, known)| *known == extension)?;
        Some(Self::new(*kind, number.parse().ok()?)).filter(|id| id.to_string() == name)
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:08}.{}", self.number(), KINDS[self.kind() as usize].1)
    }
}

impl fmt::Debug for FileId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
