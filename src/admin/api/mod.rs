//! What each endpoint does. `docs/http-api.md` describes them.

pub mod attention;
pub mod bindings;
pub mod cluster;
pub mod connections;
pub mod definitions;
pub mod exchanges;
pub mod explain;
pub mod health;
pub mod messages;
pub mod metrics;
pub mod overview;
pub mod permissions;
pub mod policies;
pub mod queues;
pub mod users;
pub mod vhosts;
