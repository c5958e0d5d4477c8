//! The only place that names threads, sockets and the clock.

pub mod storage;
