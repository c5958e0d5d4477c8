//! Connections to a broker.

mod link;
mod socket;
mod uri;
mod wire;

pub use link::{Dialer, Link, Peer};
pub use uri::{Scheme, Uri};
pub use wire::Wire;
