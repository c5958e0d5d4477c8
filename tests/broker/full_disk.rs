//! A small filesystem that really fills.

use std::process::Command;

use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicQosOptions};

use crate::support::*;

const MESSAGES: u32 = 600;

/// Together they are more than twice what the filesystem holds.
fn body(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(16 << 10)
}

#[tokio::test]
#[ignore = "mounts a tmpfs with `unshare`, which not every machine allows: cargo test --test broker -- --ignored"]
async fn a_full_disk_blocks_the_publisher_until_a_consumer_has_made_room_and_loses_nothing() {
    let data = tempfile::tempdir().unwrap();
    let mut unshare = Command::new("unshare");
    let script = r#"mount -t tmpfs -o size=16m leveret "$LEVERET_DATA_DIR" && exec "$0""#;
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, BINARY]);
    let broker = Broker::start(configured(unshare, data.path(), 2));
    let (publisher, worker) = (broker.client().await, broker.client().await);
    publisher.declare("jobs").await;

    let publishing = async {
        for number in 0..MESSAGES {
            publisher.publish_confirmed("jobs", &body(number)).await;
        }
    };
    let consuming = async {
        until(|| publisher.connection.status().blocked().then_some(())).await;
        assert!(!worker.connection.status().blocked());
        worker.channel.basic_qos(10, BasicQosOptions::default()).await.unwrap();
        let mut deliveries = worker.consume("jobs", false).await.take(MESSAGES as usize).enumerate();
        while let Some((number, delivery)) = in_time(deliveries.next()).await {
            let delivery = delivery.unwrap();
            assert!(delivery.data == body(number as u32), "message {number} is not what was published");
            delivery.ack(BasicAckOptions::default()).await.unwrap();
        }
    };
    tokio::join!(publishing, consuming);
    until(|| (!publisher.connection.status().blocked()).then_some(())).await;
}
