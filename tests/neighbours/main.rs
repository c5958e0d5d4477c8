//! Clients that misbehave, on the one shard of a broker that must go on serving a resident within a cap on its memory.
//!
//! `docs/testing.md` says how to run them at full size, and to see their figures.

#[path = "../admin/amqp.rs"]
mod amqp;
#[expect(dead_code)]
#[path = "../admin/broker.rs"]
mod broker;
mod hoarders;
mod patterns;
mod process;
mod requests;
mod strangers;
mod street;
