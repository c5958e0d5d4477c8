//! Starting the broker's process, and talking to it with lapin.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, PublisherConfirm};
use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_leveret");
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it kills the process.
pub struct Broker {
    process: Child,
    pub amqp: String,
}

/// Has the kernel choose the ports, and leaves out the user's own settings.
pub fn configured(mut command: Command, data: &Path, shards: u16) -> Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LEVERET_")) {
        command.env_remove(name);
    }
    command.env("LEVERET_DATA_DIR", data).env("LEVERET_SHARDS", shards.to_string());
    command.env("LEVERET_AMQP_LISTEN", "127.0.0.1:0").env("LEVERET_HTTP_LISTEN", "127.0.0.1:0");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

pub fn leveret(data: &Path, shards: u16) -> Command {
    configured(Command::new(BINARY), data, shards)
}

impl Broker {
    /// Returns when it says that it is ready.
    pub fn start(mut command: Command) -> Self {
        let mut broker = Self { process: command.spawn().unwrap(), amqp: String::new() };
        let mut log = BufReader::new(broker.process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut before = Vec::new();
        let ready = log.by_ref().inspect(|line| before.push(line.clone())).find(|line| line.contains("is ready"));
        let ready = ready.unwrap_or_else(|| panic!("the broker did not start: {before:#?}"));
        let (_, address) = ready.split_once("amqp=").expect("the log names the listener");
        broker.amqp = address.split([' ', '"']).next().unwrap().into();
        std::thread::spawn(move || log.for_each(|line| println!("{line}")));
        broker
    }

    pub async fn connect(&self) -> Connection {
        let uri = format!("amqp://guest:guest@{}/%2f", self.amqp);
        in_time(Connection::connect(&uri, ConnectionProperties::default())).await.unwrap()
    }

    /// A connection of its own, with a channel in confirm mode.
    pub async fn client(&self) -> Client {
        let connection = self.connect().await;
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
        Client { connection, channel }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub async fn exit_status(mut self) -> ExitStatus {
        until(|| self.process.try_wait().unwrap()).await
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
}

impl Client {
    /// Declares a durable queue, and returns how many messages it has.
    pub async fn declare(&self, queue: &str) -> u32 {
        let declared = self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), FieldTable::default());
        in_time(declared).await.unwrap().message_count()
    }

    /// A persistent message.
    pub async fn publish(&self, queue: &str, body: &[u8]) -> lapin::Result<PublisherConfirm> {
        let properties = BasicProperties::default().with_delivery_mode(2);
        self.channel.basic_publish("".into(), queue.into(), BasicPublishOptions::default(), body, properties).await
    }

    pub async fn publish_confirmed(&self, queue: &str, body: &[u8]) {
        assert!(in_time(self.publish(queue, body).await.unwrap()).await.unwrap().is_ack());
    }

    pub async fn consume(&self, queue: &str, no_ack: bool) -> Consumer {
        let options = BasicConsumeOptions { no_ack, ..BasicConsumeOptions::default() };
        self.channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await.unwrap()
    }

    /// Takes all that a queue has.
    pub async fn drain(&self, queue: &str) -> Vec<Vec<u8>> {
        let count = self.declare(queue).await as usize;
        let bodies = self.consume(queue, true).await.take(count).map(|delivery| delivery.unwrap().data);
        in_time(bodies.collect()).await
    }
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    in_time(consumer.next()).await.expect("the consumer goes on").unwrap()
}

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the broker has not answered")
}

/// Waits for something of which there is no event.
pub async fn until<T>(mut check: impl FnMut() -> Option<T>) -> T {
    in_time(async {
        loop {
            match check() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    })
    .await
}
