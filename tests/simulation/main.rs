//! The broker's promises, told as stories on a simulated machine.

mod backlogs;
mod clock;
mod connections;
mod dead_lettering;
mod deduplication;
mod delays;
mod delivery;
mod durability;
mod harness;
mod operating;
mod pressure;
mod queues;
mod random;
mod retries;
mod stopping;
mod streams;
mod transactions;
