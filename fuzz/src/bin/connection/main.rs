//! Whatever three clients send, a whole broker answers in well-formed frames, comes to rest in bounded memory, starts
//! again on what it has stored, and serves the next client.

#![no_main]

#[expect(dead_code, unused_imports)]
#[path = "../../../../tests/simulation/harness/mod.rs"]
mod harness;
mod script;
mod seeds;

use harness::{Client, Ending, KIB, MIB, Setup, Simulation, Tuning};
use leveret::protocol::{ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, frame};
use leveret_fuzz::{seed, within};
use script::Step;

libfuzzer_sys::fuzz_target!(init: seed("connection", seeds::all()), |script: &[u8]| within(64 * MIB, || play(script)));

fn play(script: &[u8]) {
    let broker = Setup { shards: 2, memory: 16 * KIB, ..Setup::default() }.start();
    let mut clients = connect(&broker);
    for (step, who, payload) in script::parse(script) {
        let (client, channel) = (&clients[usize::from(who >> 4) % clients.len()], u16::from(who & 15));
        let send = |kind| {
            let prefix = frame::prefix(kind, channel, payload.len());
            client.socket().write(&[&prefix, payload, &[frame::END]].concat());
        };
        match step {
            Step::Method => send(FrameKind::Method),
            Step::Header => send(FrameKind::Header),
            Step::Body => send(FrameKind::Body),
            Step::Raw => client.socket().write(payload),
            Step::Vanish => client.socket().hung_up = true,
            Step::Run => broker.run(who.into(), 0),
            Step::Wait => broker.advance(u64::from(who).pow(3)),
            Step::Restart => {
                broker.end([Ending::Stop, Ending::Kill, Ending::PowerCut][usize::from(who) % 3]);
                let jump = payload.first().map_or(0, |&root| i64::from(root.cast_signed()).pow(5));
                broker.set_clock(broker.now().saturating_add_signed(jump));
                broker.start();
                std::mem::replace(&mut clients, connect(&broker)).iter().for_each(check_output);
            }
        }
    }
    broker.advance(0);
    clients.iter().for_each(check_output);
    clients.iter().for_each(Client::vanish);

    let client = broker.publisher();
    let name = "a name that no script has room for ".repeat(7);
    client.declare(&name, &[]);
    client.publish(&name, "still here");
    assert_eq!((client.confirmed(), broker.depth(&name)), (vec![1], (1, 0)));
}

/// Two on different shards that have opened channel 1, and one that has said nothing.
fn connect(broker: &Simulation) -> [Client; 3] {
    let tuning = Tuning { socket_bytes: 64 * KIB, ..Tuning::default() };
    let clients = [broker.connect_with(tuning), broker.connect_with(tuning), broker.open_socket(tuning)];
    // A listening client would take the answers to a script for errors.
    clients.iter().for_each(Client::stop_reading);
    clients
}

fn check_output(client: &Client) {
    let socket = client.socket();
    let mut rest = socket.to_client.strip_prefix(PROTOCOL_HEADER).unwrap_or(&socket.to_client);
    let mut missing = 0;
    while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
        rest = &rest[frame.wire_len()..];
        assert_eq!(missing > 0, frame.kind == FrameKind::Body, "a body is as long as its header says");
        match frame.kind {
            FrameKind::Method => _ = Method::parse(frame.payload).unwrap(),
            FrameKind::Header => missing = ContentHeader::parse(frame.payload).unwrap().body_size,
            FrameKind::Body => missing -= frame.payload.len() as u64,
            FrameKind::Heartbeat => {}
        }
    }
    assert!(rest.is_empty() || socket.room() == 0, "only a full socket ends within a frame");
}
