//! HTTP requests that are too large, or larger than they look.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use crate::amqp::socket;
use crate::process::MIB;
use crate::street::{Street, scaled};

const PUBLISH: &str = "exchanges/%2F/amq.default/publish";
const GUEST: &str = "authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n";

fn begin(street: &Street, path: &str, headers: &str) -> TcpStream {
    let mut socket = socket(&street.broker, "http");
    _ = socket.write_all(format!("POST /api/{path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n").as_bytes());
    socket
}

fn status(socket: &TcpStream) -> u16 {
    let line = BufReader::new(socket).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_body_without_end_is_cut_off_and_a_strangers_is_not_read() {
    let street = Street::allowing(64 * MIB);
    let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
    let cases = [(PUBLISH, GUEST, 413), (PUBLISH, "", 401), ("session", "", 413), ("definitions", "", 401)];
    for (path, login, refusal) in cases.repeat(scaled(10)) {
        let mut socket = begin(&street, path, &format!("{login}transfer-encoding: chunked\r\n"));
        assert!((0..1000).any(|_| socket.write_all(chunk.as_bytes()).is_err()), "the broker reads a gigabyte");
        assert_eq!(status(&socket), refusal);
    }
    assert_eq!(status(&begin(&street, "session", &format!("padding: {}\r\n", "a".repeat(MIB)))), 431);
    street.finish();
}

#[test]
fn large_bodies_take_turns() {
    let size = scaled(23).min(23) * MIB;
    let street = Street::allowing(8 * size);
    let offer = || begin(&street, PUBLISH, &format!("{GUEST}content-length: {MIB}\r\nexpect: 100-continue\r\n"));
    let first: [_; 4] = std::array::from_fn(|_| offer());
    assert_eq!(first.each_ref().map(status), [100; 4]);
    let fifth = offer();
    street.broker.api().publish("amq.default", "nowhere", "a small body waits for nobody");
    fifth.set_nonblocking(true).unwrap();
    assert!(fifth.peek(&mut [0]).is_err(), "it is asked for its body");
    fifth.set_nonblocking(false).unwrap();
    drop(first);
    assert_eq!(status(&fifth), 100);

    // Blanks take the least time to read.
    let body = r#"{"routing_key":"nowhere","payload":""}"#.to_owned() + &" ".repeat(size);
    let headers = format!("{GUEST}content-length: {}\r\n", body.len());
    thread::scope(|scope| {
        for _ in 0..scaled(20).max(40) {
            scope.spawn(|| {
                let mut socket = begin(&street, PUBLISH, &headers);
                socket.write_all(body.as_bytes()).unwrap();
                assert_eq!(status(&socket), 200);
            });
        }
    });
    street.finish();
}

#[test]
fn properties_that_could_never_be_sent_are_not_unpacked() {
    let street = Street::allowing(96 * MIB);
    let list = r#"{"":0},"#.repeat(scaled(3_000_000).min(3_000_000));
    let body = format!(r#"{{"routing_key":"","payload":"","properties":{{"headers":{{"a":[{list}0]}}}}}}"#);
    street.broker.api().send("POST", PUBLISH, body).is(400, "properties");
    assert!(!street.broker.api().publish("amq.default", "nowhere", &r#"\",[:"#.repeat(200_000)), "text is no value");
    street.finish();
}
