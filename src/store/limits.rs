//! The sizes that a store works with.

/// Bounds for each shard's store. The defaults suit a real disk.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Once the log is this long, its older part is moved to segments. It is less where free space is short.
    pub log_bytes: u64,
    /// The same for the number of unsettled runs in the log, each of which takes 40 bytes of memory.
    pub logged_runs: usize,
    /// A batch starts at a multiple of this, so that writing it touches no page of the one before. At least 64.
    pub page_bytes: u64,
    /// Only a segment with a single run is larger.
    pub segment_bytes: u64,
    /// Small runs are joined up to this size on their way to a segment.
    pub block_bytes: usize,
    /// Publishers wait while less than this, or than a quarter of the filesystem, is free.
    pub min_free_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            log_bytes: 96 << 20,
            logged_runs: 24 << 10,
            page_bytes: 4 << 10,
            segment_bytes: 16 << 20,
            block_bytes: 64 << 10,
            min_free_bytes: 128 << 20,
        }
    }
}

impl Limits {
    /// The free bytes below which publishers wait, on a filesystem of this size.
    pub fn low_mark(self, total: u64) -> u64 {
        self.min_free_bytes.min(total / 4)
    }

    /// So small that a few dozen messages reach every limit.
    pub const TINY: Self = Self {
        log_bytes: 6 << 10,
        logged_runs: 24,
        page_bytes: 64,
        segment_bytes: 2 << 10,
        block_bytes: 256,
        min_free_bytes: 16 << 10,
    };
}
