//! Clients that make the broker hold something for them, and never let go.

use std::io::Write;
use std::time::Duration;

use leveret::protocol::method::*;
use leveret::protocol::{FrameKind, Properties, Property, TableBuf, frame};

use crate::amqp::{Client, Refusal, assert_refused};
use crate::broker::eventually;
use crate::process::{KIB, MIB};
use crate::street::{Street, message, method, scaled};

const CHANNELS: u16 = 2047;
/// What a connection may hold unfinished whatever others do, and what all of a shard share beyond that.
const OWN: usize = 17 * MIB;
const SHARED: usize = 256 * MIB;
const MAX_UNACKED: usize = 1_000_000;

/// On each channel but the first, begins the largest message that there is.
fn announce(client: &mut Client, properties: Properties, part: &[u8]) -> Result<&'static str, Refusal> {
    for channel in 2..=CHANNELS {
        let mut bytes = [method(channel, &ChannelOpen::default()), method(channel, &BasicPublish::default())].concat();
        frame::write_header(&mut bytes, channel, properties, 16 * MIB);
        bytes.extend([&frame::prefix(FrameKind::Body, channel, part.len()), part, &[frame::END]].concat());
        client.write(&bytes)?;
    }
    client.send(1, &BasicQos::default())?;
    std::iter::repeat_with(|| client.next()).find(|name| *name != Ok("channel.open-ok")).unwrap()
}

#[test]
fn bodies_that_are_announced_and_never_sent_take_no_memory() {
    let street = Street::allowing(scaled(10) * 2 * MIB);
    let mut clients = Vec::from_iter((0..scaled(10)).map(|_| street.broker.client()));
    for client in &mut clients {
        assert_eq!(announce(client, Properties::EMPTY, b"a"), Ok("basic.qos-ok"));
    }
    street.finish();
}

#[test]
fn messages_that_are_never_finished_are_refused_at_a_limit_that_connections_share() {
    let count = scaled(4).max(2);
    let street = Street::allowing((SHARED + count * OWN) * 5 / 4);
    let (filling, mut large) = ("a".repeat(120 * KIB), Vec::new());
    let headers = TableBuf::new().with("filling", &*filling);
    Properties::EMPTY.rewrite(&[(Property::Headers, Some(headers.as_table().as_bytes()))], &mut large);
    let mut clients = Vec::from_iter((0..count).map(|_| street.broker.client()));
    for (number, client) in clients.iter_mut().enumerate() {
        let outcome = match number % 2 {
            0 => announce(client, Properties::EMPTY, filling.as_bytes()),
            _ => announce(client, Properties::trusted(&large), b"a"),
        };
        match number {
            0 => assert_eq!(outcome, Ok("basic.qos-ok")),
            _ => assert_refused(outcome, 406, "uncommitted and incomplete"),
        }
    }
    assert_eq!(street.broker.client().publish("", "nowhere", &vec![0; 16 * MIB]), Ok("basic.qos-ok"));
    street.finish();
}

#[test]
fn transactions_that_never_commit_are_refused_at_the_same_limit_and_give_it_back() {
    let count = scaled(4).max(2);
    let street = Street::allowing((SHARED + count * OWN) * 5 / 4);
    let fill = |mebibytes: usize| {
        let mut client = street.broker.client();
        client.call(&TxSelect {}).unwrap();
        let publish = |_| client.publish_many("", "nowhere", Properties::EMPTY, &[0; 100 * KIB], 10).map(drop);
        (0..mebibytes).try_for_each(publish).map(|()| client)
    };
    let mut first = fill(270).unwrap();
    let _modest: Vec<_> = (1..count).map(|_| fill(15).unwrap()).collect();
    (1..count).for_each(|_| assert_refused(fill(270), 406, "uncommitted and incomplete"));
    first.call(&TxRollback {}).unwrap();
    fill(30).unwrap();
    street.finish();
}

#[test]
fn a_consumer_without_a_prefetch_limit_that_never_acks_is_given_a_million() {
    let street = Street::allowing(MAX_UNACKED * 140);
    let (mut publisher, (mut consumer, mut socket)) = (street.broker.client(), street.client_with_socket());
    let count = scaled(2_000_000).max(MAX_UNACKED + 1000);
    publisher.declare("jobs");
    consumer.consume("jobs", "greedy").unwrap();
    std::thread::spawn(move || std::io::copy(&mut socket, &mut std::io::sink()));
    (0..count / 1000).for_each(|_| _ = publisher.publish_many("", "jobs", Properties::EMPTY, b"job", 1000).unwrap());
    eventually(|| (publisher.declare("jobs") <= count - MAX_UNACKED).then_some(()));
    consumer.send(1, &BasicAck { tag: 5, multiple: true }).unwrap();
    eventually(|| (publisher.declare("jobs") == count - MAX_UNACKED - 5).then_some(()));
    street.finish();
}

#[test]
fn a_client_that_never_reads_its_replies_is_not_read_either_and_loses_none() {
    let street = Street::allowing(scaled(10) * 24 * MIB);
    let mut returned = method(1, &BasicPublish { key: b"nowhere", mandatory: true, ..Default::default() });
    frame::write_content(&mut returned, 1, Properties::EMPTY, &[0; 10 * KIB], 4096);
    let queue = "q".repeat(255);
    let declare = method(1, &QueueDeclare { queue: &queue, ..Default::default() });
    let get = method(1, &BasicGet { queue: &queue, no_ack: true, ..Default::default() });
    let round = [declare, returned, message("", &queue, Properties::EMPTY, &[0; 10 * KIB]), get].concat();
    let clog = |_| {
        let (client, mut socket) = street.client_with_socket();
        socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let sent = (0..20_000).position(|_| socket.write_all(&round).is_err());
        (client, sent.expect("the broker stops reading"))
    };
    let mut clients: Vec<_> = (0..scaled(10)).map(clog).collect();
    let (client, sent) = &mut clients[0];
    let mut methods = std::iter::repeat_with(|| client.frame().unwrap()).filter(|(kind, _)| *kind == FrameKind::Method);
    for _ in 0..*sent {
        let replies = std::array::from_fn(|_| MethodId::of(&methods.next().unwrap().1).unwrap());
        assert_eq!(replies, [QueueDeclareOk::ID, BasicReturn::ID, BasicGetOk::ID]);
    }
    street.finish();
}
