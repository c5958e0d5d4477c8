//! What every application does, on both kinds of I/O.

use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation, ExchangeKind};

use crate::support::*;

#[tokio::test]
async fn a_message_is_routed_confirmed_delivered_requeued_and_acked() {
    for io in ["auto", "epoll"] {
        let data = tempfile::tempdir().unwrap();
        let mut command = leveret(data.path(), 2);
        command.args(["--io", io]);
        let broker = Broker::start(command);
        let (publisher, worker) = (broker.client().await, broker.client().await);
        let (channel, none) = (&publisher.channel, FieldTable::default);
        publisher.declare("orders").await;
        channel.exchange_declare("shop".into(), ExchangeKind::Topic, Default::default(), none()).await.unwrap();
        channel.queue_bind("orders".into(), "shop".into(), "order.#".into(), Default::default(), none()).await.unwrap();

        let mut headers = none();
        headers.insert("attempt".into(), AMQPValue::LongLongInt(7));
        let properties = BasicProperties::default().with_headers(headers).with_message_id("m1".into());
        let body: Vec<u8> = (0..1_000_000u32).map(|at| (at % 251) as u8).collect();
        let publish = async |key: &str| {
            let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
            let confirm = channel.basic_publish("shop".into(), key.into(), mandatory, &body, properties.clone());
            in_time(confirm.await.unwrap()).await.unwrap()
        };
        assert!(matches!(publish("order.paid").await, Confirmation::Ack(None)));
        assert!(matches!(publish("refund").await, Confirmation::Ack(Some(returned)) if returned.reply_code == 312));

        let mut consumer = worker.consume("orders", false).await;
        let first = next(&mut consumer).await;
        assert!(first.data == body && !first.redelivered);
        assert_eq!((first.routing_key.as_str(), &first.properties), ("order.paid", &properties));
        first.nack(BasicNackOptions { multiple: false, requeue: true }).await.unwrap();
        let second = next(&mut consumer).await;
        assert!(second.redelivered);
        second.ack(BasicAckOptions::default()).await.unwrap();
        worker.connection.close(200, "".into()).await.unwrap();
        assert_eq!(publisher.declare("orders").await, 0);
    }
}

#[tokio::test]
async fn an_error_closes_its_channel_and_the_connection_goes_on() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(leveret(data.path(), 1));
    let client = broker.client().await;
    let other = client.connection.create_channel().await.unwrap();
    let error = other.basic_get("missing".into(), BasicGetOptions::default()).await.unwrap_err();
    assert!(error.to_string().contains("no queue 'missing'"), "{error}");
    assert_eq!(client.declare("jobs").await, 0);
}

#[tokio::test]
async fn a_wrong_password_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(leveret(data.path(), 1));
    let uri = format!("amqp://guest:wrong@{}/%2f", broker.amqp);
    let error = in_time(lapin::Connection::connect(&uri, Default::default())).await.unwrap_err();
    assert!(error.to_string().contains("Login was refused"), "{error}");
}
