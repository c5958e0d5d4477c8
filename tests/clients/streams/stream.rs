//! The load that ../cost describes, through lapin.

use std::sync::Arc;

use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::{Connection, ConnectionProperties};
use tokio::sync::Semaphore;

const WINDOW: u16 = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("AMQP_URL")?;
    let connect = || Connection::connect(&url, ConnectionProperties::default());
    let connections = (connect().await?, connect().await?);
    let (consumer, publisher) = (connections.0.create_channel().await?, connections.1.create_channel().await?);
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let queue = consumer.queue_declare("".into(), exclusive, Default::default()).await?.name().clone();
    consumer.basic_qos(WINDOW, Default::default()).await?;
    let mut deliveries =
        consumer.basic_consume(queue.clone(), "".into(), Default::default(), Default::default()).await?;

    let room = Arc::new(Semaphore::new(WINDOW.into()));
    let tickets = room.clone();
    tokio::spawn(async move {
        while let Ok(ticket) = tickets.acquire().await {
            ticket.forget();
            let sent =
                publisher.basic_publish("".into(), queue.clone(), Default::default(), &[0; 1024], Default::default());
            sent.await.expect("the broker takes the message");
        }
    });
    while let Some(delivery) = deliveries.next().await.transpose()? {
        delivery.ack(Default::default()).await?;
        room.add_permits(1);
        if delivery.delivery_tag % u64::from(WINDOW) == 0 {
            println!("{}", delivery.delivery_tag);
        }
    }
    Ok(())
}
