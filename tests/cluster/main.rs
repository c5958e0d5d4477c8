//! Clusters of real processes under faults, with a checker over what their clients saw.
//!
//! `cargo test --test cluster -- --include-ignored`, as root. `LEVERET_FAULTS` and `LEVERET_SEED` set the schedule,
//! and `LEVERET` names another binary.

mod client;
mod copies;
mod failover;
mod faults;
mod history;
mod membership;
mod rig;
mod workload;
