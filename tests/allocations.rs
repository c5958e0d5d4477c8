//! A warm shard allocates nothing for a message.

#[path = "../benches/rig/mod.rs"]
mod rig;

use rig::{Load, Rig};

#[test]
fn a_warm_shard_makes_no_allocation_for_a_message() {
    for (shards, messages, queues, acked) in [
        (1, 1, 1, false),
        (1, 1, 1, true),
        (1, 500, 1, true),
        (2, 500, 1, true),
        (2, 50, 4, false),
        (1, 10, 100, false),
    ] {
        let mut rig = Rig::new(shards);
        let mut flow = rig.flow("orders", 0, &Load { body_bytes: 64, messages, queues, acked });
        (0..20).for_each(|_| flow.round(&mut rig.0));
        let allocations = allocation_counter::measure(|| (0..20).for_each(|_| flow.round(&mut rig.0))).count_total;
        assert_eq!(allocations, 0, "{shards} shards, {messages} messages at a time, {queues} queues, acked: {acked}");
    }
}
