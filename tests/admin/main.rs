//! What an operator sees of a broker: each test starts the binary, and uses its API, its commands and its listeners.

mod access;
mod amqp;
mod api;
mod broker;
mod commands;
mod definitions;
mod explain;
mod logins;
mod messages;
mod monitoring;
mod roles;
mod settings;
mod shards;
mod tls;
mod tools;
