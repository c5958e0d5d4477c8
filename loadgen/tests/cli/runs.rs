//! A correct broker passes, and gets the load that the flags describe.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::mock::{Mock, Quirk};
use crate::{Relay, against, command, loadgen, scratch_dir, wait};

#[test]
fn every_size_and_way_of_writing_passes_through_the_relay() {
    let relay = Relay::start();
    // A probe of the port must not be paired with the next client.
    let probe = TcpStream::connect(relay.uri.trim_start_matches("relay://")).unwrap();
    drop(probe);
    for (size, count) in [(0, 999), (15, 999), (16, 20_000), (4112, 999), (131_064, 50), (131_065, 50), (16 << 20, 3)] {
        for flags in ["transient", "acked", "acked --writes frame"] {
            let line = format!("{flags} --uri {} --size {size} --pmessages {count} --json", relay.uri);
            assert_eq!(loadgen(&line).json()["verified"], count, "{line}");
        }
    }
}

#[test]
fn messages_of_many_publishers_and_channels_all_arrive_and_the_queues_are_deleted() {
    let mock = Mock::start(Quirk::None);
    let report = against(&mock, "-x 3 -X 2 -y 2 -Y 2 --queues 4 --confirm 5 --size 10k").json();
    assert_eq!((&report["verified"], &report["confirm_latency_ns"]["count"]), (&120.into(), &120.into()));
    let state = mock.state();
    assert_eq!((state.acks, state.queues.len()), (120, 0));
}

#[test]
fn acks_and_commits_come_in_the_given_batches_and_the_rest_at_the_end() {
    let mock = Mock::start(Quirk::None);
    against(&mock, "--multi-ack-every 6 --ptxsize 8").json();
    let state = mock.state();
    assert_eq!((state.acks, state.commits), (4, 3));
}

#[test]
fn a_publisher_keeps_to_its_cap_on_messages_in_flight() {
    let mock = Mock::start(Quirk::Block);
    against(&mock, "--in-flight 5 --timeout 1").assert_fails(1, "stalled");
    assert_eq!(mock.state().published, 3 + 5);
}

#[test]
fn heartbeats_go_out_and_a_blocked_run_goes_on_when_it_is_unblocked() {
    let mock = Mock::start(Quirk::BlockUntilHeartbeat);
    assert_eq!(against(&mock, "--heartbeat 1 --in-flight 1").json()["verified"], 20);
}

#[test]
fn an_open_loop_sends_all_that_was_due() {
    let mock = Mock::start(Quirk::None);
    assert_eq!(against(&mock, "--rate 1000 --producers 3").json()["latency_ns"]["count"], 60);
}

#[test]
fn answers_to_requests_are_what_counts() {
    let mock = Mock::start(Quirk::None);
    assert_eq!(against(&mock, "--rpc queue --producers 2 --in-flight 1").json()["verified"], 40);
    assert_eq!(mock.state().published, 80);
}

#[test]
fn churn_leaves_nothing_behind() {
    let mock = Mock::start(Quirk::None);
    for scenario in ["churn-queues", "churn-connections"] {
        loadgen(&format!("{scenario} --uri {} --warmup 0 --time 0.1 --json", mock.uri())).json();
    }
    let state = mock.state();
    assert!(state.queues.is_empty() && state.declared.len() > 2 && state.connections > 4);
}

#[test]
fn connections_spread_over_the_nodes() {
    let nodes = [Mock::start(Quirk::None), Mock::start(Quirk::None)];
    against(&nodes[0], &format!("--uri {} -x 0 -y 0 --idle-connections 6", nodes[1].uri())).json();
    // With one to declare and one to clean up.
    assert_eq!(nodes.map(|node| node.state().connections), [4, 4]);
}

#[test]
fn a_named_queue_is_kept_is_never_drained_by_accident_and_can_be_checked_by_a_later_run() {
    let mock = Mock::start(Quirk::None);
    let backlog = "--queue kept --backlog 100 --pmessages 0 --size 40";
    assert_eq!(against(&mock, &format!("{backlog} --consumers 0")).json()["fill"]["count"], 100);
    against(&mock, "--queue kept").assert_fails(1, "already hold 100 messages");
    assert_eq!(against(&mock, &format!("{backlog} --prefilled")).json()["verified"], 100);
    assert!(mock.state().queues.contains_key("kept"));
}

#[test]
fn a_scenario_brings_the_flag_that_another_requires() {
    let mock = Mock::start(Quirk::None);
    let flags = format!("--uri {} --queue empty --prefilled --timeout 0.5", mock.uri());
    loadgen(&flags).assert_fails(2, "--backlog");
    loadgen(&format!("backlog {flags}")).assert_fails(1, "5000000 did not arrive");
}

#[test]
fn synced_means_a_quorum_queue_on_rabbitmq_only() {
    for (product, kind) in [("RabbitMQ", Some("quorum")), ("Mock", None)] {
        let mock = Mock::named(product, Quirk::None);
        against(&mock, "durable").json();
        assert_eq!(mock.state().declared[0].as_table().get("x-queue-type").and_then(|value| value.as_str()), kind);
    }
}

#[test]
fn an_interrupted_run_cleans_up() {
    let mock = Mock::start(Quirk::None);
    let child = command(&format!("--uri {} --rate 100 --time 600", mock.uri())).spawn().unwrap();
    mock.wait_for_a_message();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGINT).unwrap();
    wait(child).assert_fails(130, "interrupted");
    assert!(mock.state().queues.is_empty());
}

#[test]
fn settings_that_cannot_work_are_refused_before_connecting() {
    let mock = Mock::start(Quirk::None);
    against(&mock, "--qos 5 --multi-ack-every 10").assert_fails(1, "a prefetch of 5 would stall");
    against(&mock, "--queues 3").assert_fails(1, "3 queues need as many consumers");
    against(&mock, "--message-properties priority=high").assert_fails(1, "bad priority property");
    against(&mock, "--rate 0").assert_fails(2, "at least 0.001");
    against(&mock, "transeint").assert_fails(1, "no scenario \"transeint\"");
    against(&mock, "tls").assert_fails(4, "needs an amqps:// address");
    assert_eq!(mock.state().connections, 0);
}

#[test]
fn tls_works_with_a_trusted_certificate_and_with_no_other() {
    let (mock, dir) = (Mock::start(Quirk::None), scratch_dir("tls"));
    let [own, other] = ["own", "other"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        std::fs::write(dir.join(name), made.cert.pem()).unwrap();
        (made, dir.join(name))
    });
    let port = terminate_tls(&own.0, mock.port);
    let run = |ca_file| {
        let line = format!("--uri amqps://127.0.0.1:{port} --json --pmessages 20 --size 100k --confirm 5 --ca-file");
        wait(command(&line).arg(ca_file).spawn().unwrap())
    };
    assert_eq!(run(own.1).json()["verified"], 20);
    run(other.1).assert_fails(1, "invalid peer certificate");
}

/// Serves TLS on the port that it returns, in front of `backend`.
fn terminate_tls(made: &rcgen::CertifiedKey<rcgen::KeyPair>, backend: u16) -> u16 {
    let key = made.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for front in listener.incoming().flatten() {
            let mut back = TcpStream::connect(("127.0.0.1", backend)).unwrap();
            // One thread serves both directions, so neither may block it.
            for stream in [&front, &back] {
                stream.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
            }
            let mut front = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), front);
            thread::spawn(move || while pass(&mut front, &mut back) && pass(&mut back, &mut front) {});
        }
    });
    port
}

/// Passes on all that has arrived, and says whether more may come.
fn pass(from: &mut impl Read, to: &mut impl Write) -> bool {
    let mut bytes = Vec::new();
    let is_open = from.read_to_end(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    (bytes.is_empty() || to.write_all(&bytes).and_then(|()| to.flush()).is_ok()) && is_open
}
