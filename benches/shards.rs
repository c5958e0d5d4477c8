//! Whole shards in process: all that the broker does for a message, less the kernel.

mod rig;

use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use leveret::mail::{Item, mesh};
use leveret::routing::ShardId;
use rig::{Load, Rig};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRANSIENT: Load = Load { body_bytes: 16, messages: 1000, queues: 1, by_topic: false, acked: false };

fn one_thread(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("shards");
    let loads = [
        ("transient", 1, TRANSIENT),
        ("transient, every hop crossing", 2, TRANSIENT),
        ("one at a time", 1, Load { messages: 1, ..TRANSIENT }),
        ("acked", 1, Load { body_bytes: 1024, messages: 200, acked: true, ..TRANSIENT }),
        ("fanout", 1, Load { queues: 16, ..TRANSIENT }),
    ];
    for (name, shards, load) in loads {
        let mut rig = Rig::new(shards);
        let mut flow = rig.flow("orders", 0, &load);
        group.throughput(Throughput::Elements(load.messages * load.queues as u64));
        group.bench_function(name, |bencher| bencher.iter(|| flow.round(&mut rig.0)));
    }
}

/// To be held against `shards/transient`.
fn two_threads(criterion: &mut Criterion) {
    let mut rig = Rig::new(2);
    let mut flows = [1, 0].map(|shard| rig.flow(&format!("orders-{shard}"), shard, &TRANSIENT));
    flows.reverse();
    let mut group = criterion.benchmark_group("shards");
    group.throughput(Throughput::Elements(2 * TRANSIENT.messages)).bench_function("two independent", |bencher| {
        bencher.iter_custom(|rounds| {
            let start = Instant::now();
            std::thread::scope(|scope| {
                for (shard, flow) in rig.0.chunks_mut(1).zip(&mut flows) {
                    scope.spawn(move || (0..rounds).for_each(|_| flow.round(shard)));
                }
            });
            start.elapsed()
        });
    });
}

/// A batch's way there and back, without a wake-up.
fn rings(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rings");
    for items in [1, 100] {
        let [mut sender, mut receiver] = mesh(2, 0, 4).try_into().ok().expect("two ends");
        let mut post = sender.new_post();
        group.throughput(Throughput::Elements(items)).bench_function(format!("{items} a batch"), |bencher| {
            bencher.iter(|| {
                (0..items).for_each(|version| post.send(ShardId(1), Item::Saved { version }));
                sender.send(&mut post, 0);
                sender.to_wake().for_each(drop);
                let batch = receiver.receive(ShardId(0), 0).expect("it was sent");
                receiver.give_back(ShardId(0), batch);
            });
        });
    }
}

criterion_group!(benches, one_thread, two_threads, rings);
criterion_main!(benches);
