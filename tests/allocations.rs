//! A warm shard allocates nothing for a message.

#[path = "../benches/rig/mod.rs"]
mod rig;

use rig::{Load, Rig};

#[test]
fn a_warm_shard_makes_no_allocation_for_a_message() {
    let plain = Load { body_bytes: 64, messages: 500, queues: 1, by_topic: false, acked: false };
    for (shards, load) in [
        (1, Load { messages: 1, ..plain }),
        (1, Load { messages: 1, acked: true, ..plain }),
        (1, Load { acked: true, ..plain }),
        (2, Load { acked: true, ..plain }),
        (2, Load { messages: 50, queues: 4, ..plain }),
        (1, Load { messages: 10, queues: 100, ..plain }),
        (2, Load { by_topic: true, acked: true, ..plain }),
    ] {
        let mut rig = Rig::new(shards);
        let mut flow = rig.flow("orders", 0, &load);
        (0..20).for_each(|_| flow.round(&mut rig.0));
        let allocations = allocation_counter::measure(|| (0..20).for_each(|_| flow.round(&mut rig.0))).count_total;
        assert_eq!(allocations, 0, "{shards} shards, {load:?}");
    }
}
