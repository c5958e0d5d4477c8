//! What each endpoint does. `docs/http-api.md` describes them.

pub mod bindings;
pub mod connections;
pub mod exchanges;
pub mod health;
pub mod messages;
pub mod overview;
pub mod permissions;
pub mod policies;
pub mod queues;
pub mod users;
pub mod vhosts;
