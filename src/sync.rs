//! What threads hand mail over with. `tests/wakeups` builds the same code on a model of these.

pub use std::sync::atomic::{AtomicBool, Ordering, fence};

pub use crossbeam_queue::{ArrayQueue, SegQueue};
