//! What it costs to parse a publish from its frames, and to encode a delivery.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use leveret::protocol::method::{BasicDeliver, BasicPublish};
use leveret::protocol::{ContentHeader, Frame, FrameKind, Method, Properties, Property, TableBuf, frame};

const FRAME_MAX: u32 = 131_072;
/// Messages in a buffer, as in one read or write of a busy socket.
const BATCH: u64 = 64;

struct Sample {
    name: &'static str,
    properties: Vec<u8>,
    body: Vec<u8>,
}

fn samples() -> [Sample; 3] {
    let headers: TableBuf = (0..10).map(|n| (format!("header-{n}"), "a short value".into())).collect();
    let mut realistic = Vec::new();
    let properties = [
        (Property::ContentType, &b"application/json"[..]),
        (Property::Headers, headers.as_table().as_bytes()),
        (Property::DeliveryMode, &[2]),
        (Property::MessageId, b"8d5e957f-2970-4a6c-9f0e-3b1c5a7d2e44"),
    ];
    Properties::EMPTY.rewrite(&properties.map(|(property, value)| (property, Some(value))), &mut realistic);
    let bare = || Properties::EMPTY.as_bytes().to_vec();
    [
        Sample { name: "16 B", properties: bare(), body: vec![7; 16] },
        Sample { name: "1 KiB", properties: bare(), body: vec![7; 1024] },
        Sample { name: "1 KiB, ten headers", properties: realistic, body: vec![7; 1024] },
    ]
}

impl Sample {
    fn write_content(&self, out: &mut Vec<u8>) {
        frame::write_content(out, 1, Properties::trusted(&self.properties), &self.body, FRAME_MAX);
    }
}

/// Returns the number of body bytes.
fn parse_all(mut input: &[u8]) -> usize {
    let mut body_bytes = 0;
    while let Some(frame) = Frame::parse(input, FRAME_MAX).unwrap() {
        match frame.kind {
            FrameKind::Method => _ = black_box(&Method::parse(frame.payload).unwrap()),
            FrameKind::Header => _ = black_box(&ContentHeader::parse(frame.payload).unwrap()),
            FrameKind::Body | FrameKind::Heartbeat => body_bytes += frame.payload.len(),
        }
        input = &input[frame.wire_len()..];
    }
    body_bytes
}

fn parse(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parse 64 publishes");
    group.throughput(Throughput::Elements(BATCH));
    for sample in samples() {
        let mut input = Vec::new();
        for _ in 0..BATCH {
            frame::write_method(
                &mut input,
                1,
                &BasicPublish { exchange: b"events", key: b"jobs", ..Default::default() },
            );
            sample.write_content(&mut input);
        }
        assert_eq!(parse_all(&input), BATCH as usize * sample.body.len());
        group.bench_function(sample.name, |bencher| bencher.iter(|| parse_all(black_box(&input))));
    }
}

fn encode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("encode 64 deliveries");
    group.throughput(Throughput::Elements(BATCH));
    let deliver = BasicDeliver { consumer: b"worker-1", exchange: b"events", key: b"jobs", ..Default::default() };
    let mut out = Vec::new();
    for sample in samples() {
        group.bench_function(sample.name, |bencher| {
            bencher.iter(|| {
                out.clear();
                for tag in 1..=BATCH {
                    frame::write_method(&mut out, 1, &BasicDeliver { tag, ..*black_box(&deliver) });
                    black_box(&sample).write_content(&mut out);
                }
                black_box(&out);
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .nresamples(2_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400));
    targets = parse, encode
}
criterion_main!(benches);
