//! Sockets that never log in.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use leveret::protocol::method::{ConfirmSelect, ConnectionStartOk, QueueDeclare};
use leveret::protocol::{FrameKind, LongStr, PROTOCOL_HEADER, Properties, frame};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::amqp::{Client, assert_refused, socket};
use crate::broker::eventually;
use crate::process::{KIB, descriptors};
use crate::street::{FRAME_MAX, Street, message, method, scaled};

/// As many of them as this process and the broker have descriptors for.
fn affordable(sockets: usize) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    sockets.min(maximum.map_or(usize::MAX, |maximum| maximum as usize * 9 / 10))
}

fn await_end(mut socket: &TcpStream) {
    socket.set_nonblocking(false).unwrap();
    let outcome = socket.read_to_end(&mut Vec::new());
    assert!(!outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the broker keeps the socket");
}

#[test]
fn sockets_that_never_finish_the_handshake_cost_little_and_are_dropped() {
    let count = affordable(scaled(10_000));
    let street = Street::allowing(count * 16 * KIB);
    let unfinished = |len| [PROTOCOL_HEADER, &frame::prefix(FrameKind::Method, 0, len + 1)[..], &vec![0; len]].concat();
    let login = ConnectionStartOk { mechanism: "PLAIN", response: LongStr(b"\0nobody\0wrong"), ..Default::default() };
    let openings = [
        Vec::new(),
        b"AMQ".into(),
        unfinished(8000),
        unfinished(FRAME_MAX as usize - 1),
        [PROTOCOL_HEADER, &method(0, &login)[..], &[0; 256 * KIB]].concat(),
    ];
    let open = |opening: &Vec<u8>| {
        let mut socket = socket(&street.broker, "amqp");
        socket.set_nonblocking(true).unwrap();
        _ = socket.write(opening);
        socket
    };
    let before = descriptors(street.broker.process.id());
    let sockets: Vec<_> = openings.iter().cycle().take(count).map(open).collect();
    for byte in PROTOCOL_HEADER.iter().chain(&frame::prefix(FrameKind::Method, 0, 100)).chain(&[0; 20]) {
        sockets.iter().step_by(openings.len()).for_each(|mut dribbler| _ = dribbler.write(&[*byte]));
    }
    sockets.iter().for_each(await_end);
    eventually(|| (descriptors(street.broker.process.id()) <= before).then_some(()));
    street.finish();
}

#[test]
fn a_frame_before_the_login_is_refused_from_its_length() {
    let street = Street::allowing(0);
    let log_in = |len| Client::open(socket(&street.broker, "amqp"), "PLAIN", &format!("\0a\0{}", "b".repeat(len)), "/");
    assert_refused(log_in(8000), 403, "Login was refused");
    assert_refused(log_in(8200), 501, "8192");
    street.finish();
}

#[test]
fn clients_that_take_every_descriptor_leave_the_store_its_own() {
    let street = Street::new(64 << 20, Some(256));
    let mut tenant = street.broker.client();
    tenant.call(&ConfirmSelect::default()).unwrap();
    // Tenants, because strangers would lose their seats after ten seconds.
    let crowd: Vec<_> = std::iter::from_fn(|| street.broker.connect("guest", "guest", "/").ok()).collect();
    assert_eq!(crowd.len() + 2, 256 - 64 - 48);
    street.broker.await_log("raise the limit on open files");
    (0..scaled(10_000)).for_each(|_| await_end(&socket(&street.broker, "amqp")));
    assert!(street.broker.api().try_send("GET", "overview", b"").is_err());

    // Each queue has more than it keeps in memory.
    let (body, persistent) = (vec![7; 600 * KIB], Properties::parse(&[0x10, 0, 2]).unwrap());
    let queues = Vec::from_iter((0..scaled(300).min(600)).map(|number| format!("queue {number}")));
    for queue in &queues {
        tenant.call(&QueueDeclare { queue, durable: true, ..Default::default() }).unwrap();
        tenant.write(&message("", queue, persistent, &body)).unwrap();
        assert_eq!(tenant.next(), Ok("basic.ack"));
    }
    for queue in &queues {
        tenant.consume(queue, queue).unwrap();
        assert!(tenant.receive() == body);
    }

    drop(crowd);
    eventually(|| street.broker.api().try_send("GET", "overview", b"").ok());
    assert_eq!(street.broker.api().get("health/checks/ready-to-serve-clients")["status"], json!("ok"));
    street.finish();
}
