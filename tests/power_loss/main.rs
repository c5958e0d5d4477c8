//! The store against a model, on a simulated disk and from seeds.

mod crashes;
mod model;
mod world;
