//! The store against a model, on a simulated disk and from seeds.

mod crashes;
mod damage;
mod model;
mod real_disk;
mod upkeep;
mod world;
