//! How connections, queues and the topology's writer talk to each other.
//!
//! None of them calls another. Each posts [`Item`]s, which gather in one [`Batch`] for each shard, the sender's own
//! included. Neighbouring publishes, deliveries, acks and confirms merge into one item, so the cost of a look-up or
//! a crossing is paid for a run of messages and not for each.

mod admission;
mod batch;
mod counters;
mod item;
mod mesh;
mod post;
mod report;
mod scope;

pub use admission::{flags_of, parse_expiration};
pub use batch::{Batch, Payload, Run, SHARE_FROM};
pub use counters::{Counter, Counters};
pub use item::{
    Address, Command, Confirm, ConsumerId, Delivery, Hold, Item, Notice, Outcome, Publish, ReplayRequest, Reply,
    Sender, Stage, StreamStart, Subscription, Verdict,
};
pub use mesh::{Layout, Link, mesh};
pub use post::{MAX_RUN_BYTES, Post};
pub use report::{
    ChannelReport, Churn, ConnectionReport, ConsumerReport, Depth, Effort, Peer, Query, QueueReport, Replay, Report,
    Totals, Unrouted,
};
pub use scope::{Scope, Scopes};
