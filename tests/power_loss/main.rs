//! The store against a model, on a simulated disk and from seeds.

mod crashes;
mod damage;
mod model;
mod process;
mod upkeep;
mod world;
