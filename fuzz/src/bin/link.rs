//! What another node sends: frames, the batches of mail in them, and the store's records in Raft's entries.

#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use leveret::cluster::{Envelope, Frame, read_frame};
use leveret::mail::{Address, Batch, Command, ConsumerId, Item, Post, Reply, Run, Scope, Sender, mesh};
use leveret::protocol::{Properties, ReplyCode};
use leveret::routing::{QueueId, ShardId};
use leveret::store::message::{Draft, Flags};
use leveret::store::{self, Keep, LaneId, Messages, NoteKey, Progress};
use leveret::topology::ConnectionId;
use leveret_fuzz::{sample_properties, seed, within};

libfuzzer_sys::fuzz_target!(init: seed("link", seeds()), |bytes: &[u8]| {
    // A frame may have a regular expression to compile.
    within(64 << 20, || {
        _ = read(bytes);
        read(&with_length(bytes)).into_iter().for_each(check_frame);
    });
    check_records(bytes);
});

fn with_length(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 + 4).to_le_bytes(), content].concat()
}

fn read(mut bytes: &[u8]) -> Option<Frame> {
    match pin!(read_frame(&mut bytes, &mut Vec::new())).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(frame) => frame.ok(),
        Poll::Pending => unreachable!("all the bytes are there"),
    }
}

fn encode(frame: &Frame) -> Vec<u8> {
    postcard::to_stdvec(frame).unwrap()
}

/// Maps may come out in another order, so only the lengths are compared.
fn check_frame(frame: Frame) {
    let written = encode(&frame);
    assert_eq!(encode(&read(&with_length(&written)).unwrap()).len(), written.len());
    if let Frame::Mail(_, batch) = frame
        && batch.is_sound()
    {
        open(&batch);
    }
}

/// Looks at all that a shard would.
fn open(batch: &Batch) {
    for item in &batch.items {
        let run = match item {
            Item::Publish(publish) => batch.unpack(publish).1.bytes,
            Item::Deliver(delivery) => batch.bytes(delivery.payload).0,
            _ => continue,
        };
        assert!(run.len() <= batch.weight(), "its weight bounds what waits to be read");
        for message in Messages(run) {
            assert_eq!(message.route().len(), 2 + message.exchange().len() + message.key().len());
            let (properties, mut copy) = (message.properties(), Vec::new());
            properties.rewrite(&[], &mut copy);
            _ = (properties.priority(), properties.headers().iter().count(), message.body());
        }
    }
}

fn check_records(bytes: &[u8]) {
    let mut written = Vec::new();
    for (record, run) in store::Batch::decode(bytes) {
        record.encode(&mut written);
        written.extend(run);
    }
    assert!(within(0, || store::Batch::decode(&written).eq(store::Batch::decode(bytes))));
}

fn mail(write: impl FnOnce(&mut Post)) -> Frame {
    let mut post = mesh(1, 0, 1)[0].new_post();
    write(&mut post);
    Frame::Mail(Envelope { from: Scope::Node(1), from_reign: 0, to_reign: 1 }, post.take_local().unwrap())
}

fn seeds() -> Vec<Vec<u8>> {
    let (shard, consumer) = (ShardId(0), ConsumerId(1));
    let from = Address { connection: ConnectionId { shard, slot: 1, serial: 2 }, channel: 1, epoch: 1 };
    let queue = QueueId { shard, uid: 7 };
    let publish = |body: &[u8]| {
        let mut draft = Draft::default();
        draft.start(b"exchange", b"key");
        draft.describe(Properties::trusted(&sample_properties()), Flags::PERSISTENT, 1, body.len());
        draft.append(body);
        mail(|post| _ = post.publish(&[queue], Sender::Channel(from), Some(1), &Run::of(draft.message(), None)))
    };
    let frames = [
        Frame::Status(Default::default()),
        Frame::Applied(3),
        Frame::Response(1, None),
        Frame::Reign { group: 1, reign: 2, serving: true },
        publish(b"small"),
        publish(&[0; leveret::mail::SHARE_FROM]),
        mail(|post| post.command(queue, from, Command::Get { consumer, no_ack: true })),
        mail(|post| post.reply(from, Reply::Refused(ReplyCode::NotFound.because("no queue")))),
    ];
    let (mut records, lane) = (store::Batch::default(), LaneId { queue: 7, lane: 1 });
    records.append(lane, Keep::All, 5, 1, b"a run");
    records.settle(lane, 1..300);
    records.progress(lane, Progress::default());
    records.note(7, NoteKey { kind: 1, key: u64::MAX }, Some([1, 2, 3]));
    records.drop_queue(7);
    frames.iter().map(encode).chain([records.take_encoded().into()]).collect()
}
