//! What a route, a bind and an unbind cost, for each exchange kind and with few and many bindings.

#[path = "../src/routing/tests/naive.rs"]
mod naive;

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use leveret::protocol::{Properties, Property, Table, TableBuf, Value};
use leveret::routing::{Destination, Entry, Envelope, HashOn, Kind, QueueId, Routes, Scratch, ShardId};

const SIZES: [usize; 4] = [10, 1_000, 10_000, 100_000];
/// Enough different messages that neither the branch predictor nor the first cache levels can learn them.
const MESSAGES: usize = 100_000;
/// The bindings that a message matches in the `many` case, or all if there are fewer.
const MANY: usize = 100;
const EXCHANGE: &str = "events";

/// A binding's key and arguments, or a message's key and headers.
type Address = (String, TableBuf);

/// Binding `n` leads to queue `n`. Message `n` matches binding `n`, so one with a greater number matches none.
struct Workload {
    name: &'static str,
    /// `None` for the default exchange, whose bindings are the names of queues.
    kind: Option<Kind>,
    binding: fn(usize) -> Address,
    message: fn(usize) -> Address,
    cases: &'static [Case],
    scan: Option<fn(&Address, &Address) -> bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Case {
    Hit,
    Miss,
    Many,
}

const WORKLOADS: [Workload; 7] = [
    Workload {
        name: "default",
        kind: None,
        binding: plain,
        message: plain,
        cases: &[Case::Hit, Case::Miss],
        scan: None,
    },
    Workload {
        name: "direct",
        kind: Some(Kind::Direct),
        binding: plain,
        message: plain,
        cases: &[Case::Hit, Case::Miss, Case::Many],
        scan: None,
    },
    Workload {
        name: "direct-with-headers",
        kind: Some(Kind::Direct),
        binding: plain,
        message: with_ten_headers,
        cases: &[Case::Hit],
        scan: None,
    },
    Workload {
        name: "fanout",
        kind: Some(Kind::Fanout),
        binding: plain,
        message: plain,
        cases: &[Case::Hit],
        scan: None,
    },
    Workload {
        name: "topic",
        kind: Some(Kind::Topic),
        binding: topic_pattern,
        message: topic_key,
        cases: &[Case::Hit, Case::Miss, Case::Many],
        scan: Some(|binding, message| naive::topic_matches(&binding.0, &message.0)),
    },
    Workload {
        name: "headers",
        kind: Some(Kind::Headers),
        binding: header_conditions,
        message: header_values,
        cases: &[Case::Hit, Case::Miss, Case::Many],
        scan: Some(|binding, message| naive::headers_match(binding.1.as_table(), message.1.as_table())),
    },
    Workload {
        name: "consistent-hash",
        kind: Some(Kind::ConsistentHash(HashOn::RoutingKey)),
        binding: |_| keyed("1".into()),
        message: plain,
        cases: &[Case::Hit],
        scan: None,
    },
];

fn keyed(key: String) -> Address {
    (key, TableBuf::new())
}

fn plain(n: usize) -> Address {
    keyed(format!("jobs-{n}"))
}

/// Any of them could be `CC`, so even a direct exchange has to look.
fn with_ten_headers(n: usize) -> Address {
    (plain(n).0, (0..10).map(|n| (format!("header-{n}"), "a short value".into())).collect())
}

fn topic_pattern(n: usize) -> Address {
    let (region, device) = (n % 10, n / 10);
    keyed(match device % 4 {
        0 => format!("region{region}.device{device}.*.*"),
        1 => format!("region{region}.device{device}.#"),
        2 => format!("*.device{device}.metric{region}.*"),
        _ => format!("#.device{device}.metric{region}.#"),
    })
}

fn topic_key(n: usize) -> Address {
    keyed(format!("region{0}.device{1}.metric{0}.{n}", n % 10, n / 10))
}

fn header_conditions(n: usize) -> Address {
    let arguments = if n.is_multiple_of(2) {
        TableBuf::new()
            .with("x-match", "all")
            .with("region", &*format!("region{}", n % 10))
            .with("device", n as i64 / 10)
    } else {
        TableBuf::new().with("x-match", "any").with("order", n as i64).with("invoice", n as i64)
    };
    (String::new(), arguments)
}

fn header_values(n: usize) -> Address {
    let headers = TableBuf::new().with("region", &*format!("region{}", n % 10)).with("device", n as i64 / 10);
    (String::new(), headers.with("order", n as i64).with("trace", "4bf92f3577b34da6"))
}

/// Spreads numbers below `limit` without a pattern that a prefetcher would follow.
fn scatter(n: usize, limit: usize) -> usize {
    (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % limit
}

fn queue(n: usize) -> QueueId {
    QueueId { shard: ShardId(n as u16 % 4), uid: n as u64 }
}

impl Workload {
    /// In the `many` case, [`MANY`] queues have the same binding.
    fn bindings(&self, size: usize, case: Case) -> Vec<Address> {
        (0..size).map(|n| (self.binding)(if case == Case::Many { n / MANY } else { n })).collect()
    }

    fn messages(&self, size: usize, case: Case) -> Vec<Address> {
        let number = |n| match case {
            Case::Hit => scatter(n, size),
            Case::Miss => size + n,
            Case::Many => scatter(n, size) / MANY,
        };
        (0..MESSAGES).map(number).map(self.message).collect()
    }

    fn routes(&self, bindings: &[Address]) -> Routes {
        let mut routes = Routes::default();
        self.kind.iter().for_each(|kind| routes.add_exchange(EXCHANGE.into(), kind.clone()));
        for (n, (key, arguments)) in bindings.iter().enumerate() {
            match self.kind {
                None => routes.add_queue(key.as_str().into(), queue(n)),
                Some(_) => routes.bind(EXCHANGE, key, arguments.as_table(), Destination::Queue(queue(n))),
            }
        }
        routes
    }

    fn expected_matches(&self, size: usize, case: Case) -> usize {
        match case {
            Case::Hit if self.kind == Some(Kind::Fanout) => size,
            Case::Hit => 1,
            Case::Miss => 0,
            Case::Many => size.min(MANY),
        }
    }
}

/// A message's key and encoded properties.
fn encode((key, headers): &Address) -> (Vec<u8>, Vec<u8>) {
    let headers = Some(headers.as_table().as_bytes()).filter(|bytes| !bytes.is_empty());
    let mut properties = Vec::new();
    Properties::EMPTY.rewrite(&[(Property::Headers, headers)], &mut properties);
    (key.clone().into_bytes(), properties)
}

fn route(criterion: &mut Criterion) {
    for workload in &WORKLOADS {
        let mut group = criterion.benchmark_group(workload.name);
        let exchange = if workload.kind.is_some() { EXCHANGE } else { "" }.as_bytes();
        for (&case, size) in workload.cases.iter().flat_map(|case| SIZES.map(|size| (case, size))) {
            // Lazy, so that a filter on the command line skips the setting up as well.
            let bindings = LazyCell::new(|| workload.bindings(size, case));
            let messages = LazyCell::new(|| workload.messages(size, case));
            let routes = LazyCell::new(|| workload.routes(&bindings));
            let encoded = LazyCell::new(|| Vec::from_iter(messages.iter().map(encode)));
            let (name, expected) = (format!("{case:?}").to_lowercase(), workload.expected_matches(size, case));

            let (mut scratch, mut turn) = (Scratch::default(), (0..MESSAGES).cycle());
            group.bench_function(BenchmarkId::new(&name, size), |bencher| {
                let (routes, encoded) = (&*routes, &*encoded);
                bencher.iter(|| {
                    let (key, properties) = &encoded[turn.next().unwrap()];
                    let envelope = Envelope { key, properties: Properties::trusted(properties) };
                    let queues = routes.route(black_box(exchange), Entry::Publish, envelope, &mut scratch).unwrap();
                    assert_eq!(black_box(queues).len(), expected);
                });
            });

            let Some(matches) = workload.scan.filter(|_| case == Case::Hit) else { continue };
            group.bench_function(BenchmarkId::new("scan", size), |bencher| {
                let (bindings, messages) = (&*bindings, &*messages);
                bencher.iter(|| {
                    let message = &messages[turn.next().unwrap()];
                    assert_eq!(bindings.iter().filter(|binding| matches(binding, message)).count(), expected);
                });
            });
        }
    }
}

/// Takes one binding out of a full exchange and puts it back.
fn unbind_and_bind(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("unbind-and-bind");
    for workload in WORKLOADS.iter().filter(|workload| workload.kind.is_some()) {
        for size in SIZES {
            let (mut state, mut turn) = (None, 0..);
            group.bench_function(BenchmarkId::new(workload.name, size), |bencher| {
                let (routes, bindings) = state.get_or_insert_with(|| {
                    let bindings = workload.bindings(size, Case::Hit);
                    (workload.routes(&bindings), bindings)
                });
                bencher.iter(|| {
                    let n = scatter(turn.next().unwrap(), size);
                    let ((key, arguments), to) = (&bindings[n], Destination::Queue(queue(n)));
                    routes.unbind(EXCHANGE, key, arguments.as_table(), to);
                    routes.bind(EXCHANGE, key, arguments.as_table(), to);
                });
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .nresamples(2_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400));
    targets = route, unbind_and_bind
}
criterion_main!(benches);
