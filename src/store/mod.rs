//! What queues keep: the form of a message, and the log and segments that hold it on disk.
//!
//! [`recover`] gives each shard a [`Store`]. `docs/storage-format.md` describes the files, and why they are safe.

mod batch;
mod block;
mod catalog;
mod check;
mod checkpoint;
mod checksum;
mod data_dir;
mod definitions;
mod disk;
mod engine;
mod error;
mod files;
mod frame;
mod janitor;
mod lane;
mod limits;
mod log;
pub mod message;
mod ranges;
mod reader;
mod record;
mod recovery;
mod replay;
mod request;
mod state;
mod transfer;
mod window;
mod witness;

pub use batch::Batch;
pub use check::{AffectedLane, Declared, Report, check_disk};
pub use data_dir::DataDir;
pub use definitions::Definitions;
pub use disk::{Disk, File, FileId, FileKind, SimulatedDisk, Space, SyncSite};
pub use engine::{Due, Store};
pub use error::{Damage, StoreError};
pub use lane::{Keep, LaneId, Note, NoteKey, Progress, RecoveredLane, RecoveredQueue, Run, Tally};
pub use limits::Limits;
pub use message::{Message, Messages};
pub use ranges::RangeSet;
pub use record::Record;
pub use recovery::{Recovered, recover};
pub use request::{Reply, Request};
