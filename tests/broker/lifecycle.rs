//! Starting and stopping.

use std::net::TcpListener;
use std::process::Command;

use futures_util::StreamExt;
use lapin::ErrorKind;
use lapin::options::BasicAckOptions;
use rustix::process::Signal;

use crate::support::*;

/// What a broker that does not start says.
fn complaint(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_port_in_use_is_a_clear_error() {
    for setting in ["LEVERET_AMQP_LISTEN", "LEVERET_HTTP_LISTEN"] {
        let (data, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (mut command, address) = (leveret(data.path(), 1), taken.local_addr().unwrap().to_string());
        command.env(setting, &address);
        let complaint = complaint(command);
        assert!(
            complaint.contains(&format!("cannot listen on {address}")) && complaint.contains("in use"),
            "{complaint}"
        );
    }
}

#[tokio::test]
async fn a_second_process_on_the_directory_is_refused_and_harms_nothing() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(leveret(data.path(), 2));
    let client = broker.client().await;
    client.declare("jobs").await;
    client.publish_confirmed("jobs", b"a").await;

    let complaint = complaint(leveret(data.path(), 1));
    assert!(complaint.contains(data.path().to_str().unwrap()) && complaint.contains("another"), "{complaint}");
    drop(broker);
    let broker = Broker::start(leveret(data.path(), 1));
    assert_eq!(broker.client().await.drain("jobs").await, [b"a"]);
}

#[tokio::test]
async fn a_directory_that_has_lost_its_definitions_is_refused_and_keeps_its_messages() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(leveret(data.path(), 1));
    let client = broker.client().await;
    client.declare("jobs").await;
    client.publish_confirmed("jobs", b"a").await;
    drop(broker);

    let (path, aside) = (data.path().join("topology.redb"), data.path().join("aside"));
    std::fs::rename(&path, &aside).unwrap();
    assert!(complaint(leveret(data.path(), 1)).contains("topology.redb\" is missing or empty"));
    std::fs::write(&path, "").unwrap();
    assert!(complaint(leveret(data.path(), 1)).contains("topology.redb\" is missing or empty"));
    std::fs::rename(&aside, &path).unwrap();
    let broker = Broker::start(leveret(data.path(), 1));
    assert_eq!(broker.client().await.drain("jobs").await, [b"a"]);
}

#[tokio::test]
async fn sigterm_and_ctrl_c_close_clients_with_320_keep_everything_and_exit_with_zero() {
    for signal in [Signal::TERM, Signal::INT] {
        let data = tempfile::tempdir().unwrap();
        let broker = Broker::start(leveret(data.path(), 3));
        let client = broker.client().await;
        client.declare("jobs").await;
        client.publish_confirmed("jobs", b"acked").await;
        client.publish_confirmed("jobs", b"held").await;
        let mut consumer = client.consume("jobs", false).await;
        next(&mut consumer).await.ack(BasicAckOptions::default()).await.unwrap();
        next(&mut consumer).await;

        broker.signal(signal);
        let error = in_time(consumer.next()).await.expect("the consumer hears why it ends").unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::ProtocolError(close) if close.get_id() == 320), "{error}");
        assert_eq!(broker.exit_status().await.code(), Some(0));

        let broker = Broker::start(leveret(data.path(), 2));
        assert_eq!(broker.client().await.drain("jobs").await, [b"held"]);
    }
}
