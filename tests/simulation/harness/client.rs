//! A small AMQP client. A request that is not answered by the time the broker is at rest fails the test.

use std::cell::{RefCell, RefMut};

use leveret::protocol::method::*;
use leveret::protocol::{Encode, LongStr, PROTOCOL_HEADER, Properties, TableBuf, Value, frame};

use super::endpoint::{Channel, Endpoint, Wire};
use super::{Delivery, Message, Simulation, Tuning};

pub type Arguments<'a> = &'a [(&'a str, Value<'a>)];

/// One channel of a connection.
pub struct Client {
    broker: Simulation,
    wire: Wire,
    channel: u16,
}

#[derive(Clone, Copy, Default)]
pub struct Consume<'a> {
    /// The queue's name, unless this says otherwise.
    pub tag: Option<&'a str>,
    pub no_ack: bool,
    pub arguments: Arguments<'a>,
}

pub(super) fn table(arguments: Arguments) -> TableBuf {
    arguments.iter().copied().collect()
}

impl Simulation {
    /// A socket on which nothing has been said.
    pub fn open_socket(&self, tuning: Tuning) -> Client {
        let wire = Endpoint::new(tuning, self.now());
        self.0.borrow_mut().connect(wire.clone());
        Client { broker: self.clone(), wire, channel: 0 }
    }

    /// Each connection is on the next shard, as is each queue.
    pub fn connect(&self) -> Client {
        self.connect_with(Tuning::default())
    }

    pub fn connect_with(&self, tuning: Tuning) -> Client {
        let socket = self.open_socket(tuning);
        let capabilities = ["connection.blocked", "consumer_cancel_notify"].map(|name| (name, tuning.capable.into()));
        let properties = TableBuf::new().with("capabilities", &table(&capabilities)).with("product", tuning.product);
        let (properties, response) = (properties.as_table(), LongStr(b"\0guest\0guest"));
        let Tuning { frame_max, heartbeat_seconds: heartbeat, .. } = tuning;
        self.unnoticed(|| {
            socket.greet();
            socket.ask(&ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" });
            socket.send(&ConnectionTuneOk { channel_max: 0, frame_max, heartbeat });
            socket.ask(&ConnectionOpen { vhost: "/", ..Default::default() });
        });
        socket.open_channel()
    }

    /// A connection whose channel is in confirm mode.
    pub fn publisher(&self) -> Client {
        self.connect().confirming()
    }

    /// A connection that consumes a queue. A prefetch of zero is no limit.
    pub fn consumer(&self, queue: &str, prefetch: u16) -> Client {
        let client = self.connect();
        client.prefetch(prefetch, false);
        client.consume(queue);
        client
    }
}

impl Client {
    pub fn socket(&self) -> RefMut<'_, Endpoint> {
        RefCell::borrow_mut(&self.wire)
    }

    pub fn heard(&self) -> RefMut<'_, Channel> {
        RefMut::map(self.socket(), |socket| socket.channels.entry(self.channel).or_default())
    }

    pub fn write(&self, bytes: &[u8]) {
        self.socket().write(bytes);
        self.broker.react();
    }

    pub fn send(&self, method: &impl Encode) {
        self.socket().send(self.channel, method);
        self.broker.react();
    }

    #[track_caller]
    pub fn ask(&self, method: &impl Encode) {
        self.heard().asked += 1;
        self.socket().send(self.channel, method);
        if self.broker.react() {
            assert!(!self.is_waiting(), "no answer came; the channel's close is {:?}", self.heard().closed);
        }
    }

    pub fn is_waiting(&self) -> bool {
        let heard = self.heard();
        heard.answered < heard.asked
    }

    pub fn greet(&self) {
        self.heard().asked += 1;
        self.write(PROTOCOL_HEADER);
    }

    /// Another channel of the same connection.
    pub fn open_channel(&self) -> Self {
        let channel = self.socket().channels.keys().last().map_or(1, |last| last + 1);
        let client = Self { broker: self.broker.clone(), wire: self.wire.clone(), channel };
        client.ask(&ChannelOpen::default());
        client
    }

    pub fn close_channel(&self) {
        self.ask(&ChannelClose { code: 200, ..Default::default() });
    }

    pub fn close(&self) {
        let connection = Self { broker: self.broker.clone(), wire: self.wire.clone(), channel: 0 };
        connection.ask(&ConnectionClose { code: 200, ..Default::default() });
    }

    /// Closes the socket without a word.
    pub fn vanish(&self) {
        self.socket().hung_up = true;
        self.broker.react();
    }

    /// Vanishes, and only so many of the bytes that are on their way arrive.
    pub fn vanish_after(&self, bytes: usize) {
        self.socket().to_broker.truncate(bytes);
        self.vanish();
    }

    pub fn stop_reading(&self) {
        self.socket().deaf = true;
    }

    pub fn resume_reading(&self) {
        self.socket().deaf = false;
        self.broker.react();
    }

    pub fn is_connected(&self) -> bool {
        let socket = self.socket();
        !socket.cut_off && !socket.hung_up && socket.close_code.is_none()
    }

    /// The code with which the broker has closed the channel.
    pub fn close_code(&self) -> Option<u16> {
        self.heard().closed.as_ref().map(|(code, _)| *code)
    }

    /// A durable queue.
    #[track_caller]
    pub fn declare(&self, queue: &str, arguments: Arguments) {
        self.declare_as(QueueDeclare { queue, durable: true, ..Default::default() }, arguments);
    }

    #[track_caller]
    pub fn declare_transient(&self, queue: &str, arguments: Arguments) {
        self.declare_as(QueueDeclare { queue, ..Default::default() }, arguments);
    }

    #[track_caller]
    pub fn declare_as(&self, declare: QueueDeclare, arguments: Arguments) {
        self.ask(&QueueDeclare { arguments: table(arguments).as_table(), ..declare });
    }

    /// A durable queue, and another into which its dead letters go.
    #[track_caller]
    pub fn declare_with_dead_letters(&self, queue: &str, dead_letters: &str, arguments: Arguments) {
        self.declare(dead_letters, &[]);
        let route = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", dead_letters.into())];
        self.declare(queue, &[arguments, &route].concat());
    }

    /// A durable exchange, bound to `queues` with the empty key.
    #[track_caller]
    pub fn declare_exchange(&self, exchange: &str, kind: &str, arguments: Arguments, queues: &[&str]) {
        let arguments = table(arguments);
        let arguments = arguments.as_table();
        self.ask(&ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() });
        queues.iter().for_each(|queue| self.bind(queue, exchange, ""));
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.ask(&QueueBind { queue, exchange, key, ..Default::default() });
    }

    pub fn delete_exchange(&self, exchange: &str) {
        self.ask(&ExchangeDelete { exchange, ..Default::default() });
    }

    pub fn delete(&self, queue: &str) {
        self.ask(&QueueDelete { queue, ..Default::default() });
    }

    pub fn purge(&self, queue: &str) {
        self.ask(&QueuePurge { queue, ..Default::default() });
    }

    pub fn confirming(self) -> Self {
        self.ask(&ConfirmSelect::default());
        self.heard().published = Some(0);
        self
    }

    pub fn transactional(self) -> Self {
        self.ask(&TxSelect {});
        self
    }

    pub fn commit(&self) {
        self.ask(&TxCommit {});
    }

    pub fn publish(&self, queue: &str, message: impl Into<Message>) {
        self.publish_to("", queue, message);
    }

    pub fn publish_all(&self, queue: &str, messages: impl IntoIterator<Item = impl Into<Message>>) {
        self.broker.at_once(|| messages.into_iter().for_each(|message| self.publish(queue, message)));
    }

    pub fn publish_to(&self, exchange: &str, key: &str, message: impl Into<Message>) {
        let mut heard = self.heard();
        heard.published =
            heard.published.map(|published| published + 1).inspect(|&it| _ = heard.unconfirmed.insert(it));
        drop(heard);
        self.write(&self.frames(exchange, key, &message.into()));
    }

    /// The frames that publish a message.
    pub fn frames(&self, exchange: &str, key: &str, message: &Message) -> Vec<u8> {
        let (mut bytes, frame_max) = (Vec::new(), self.socket().tuning.frame_max);
        let publish = BasicPublish { exchange: exchange.as_bytes(), key: key.as_bytes(), ..Default::default() };
        frame::write_method(&mut bytes, self.channel, &publish);
        let properties = message.properties();
        frame::write_content(&mut bytes, self.channel, Properties::trusted(&properties), &message.body(), frame_max);
        bytes
    }

    /// The numbers of the messages that have been confirmed, from 1, in the order of their confirms.
    pub fn confirmed(&self) -> Vec<u64> {
        self.heard().confirmed.clone()
    }

    pub fn refused(&self) -> Vec<u64> {
        self.heard().refused.clone()
    }

    pub fn prefetch(&self, count: u16, global: bool) {
        self.ask(&BasicQos { size: 0, count, global });
    }

    #[track_caller]
    pub fn consume(&self, queue: &str) {
        self.consume_with(queue, Consume::default());
    }

    #[track_caller]
    pub fn consume_with(&self, queue: &str, Consume { tag, no_ack, arguments }: Consume) {
        let (consumer, arguments) = (tag.unwrap_or(queue), table(arguments));
        self.ask(&BasicConsume { queue, consumer, no_ack, arguments: arguments.as_table(), ..Default::default() });
    }

    pub fn cancel(&self, consumer: &str) {
        self.ask(&BasicCancel { consumer, nowait: false });
    }

    pub fn ask_for(&self, queue: &str, no_ack: bool) {
        self.ask(&BasicGet { queue, no_ack, ..Default::default() });
    }

    /// The next message, to be acknowledged.
    #[track_caller]
    pub fn get(&self, queue: &str) -> Delivery {
        self.ask_for(queue, false);
        self.heard().deliveries.pop().expect("the queue has a message")
    }

    /// What has been delivered since the last call.
    pub fn received(&self) -> Vec<Delivery> {
        std::mem::take(&mut self.heard().deliveries)
    }

    #[track_caller]
    pub fn received_one(&self) -> Delivery {
        let [delivery] = self.received().try_into().expect("exactly one message has come");
        delivery
    }

    /// Acknowledges deliveries until no more come, and returns them.
    pub fn work(&self) -> Vec<Delivery> {
        let mut done = Vec::new();
        while let Some(tag) = { self.heard().deliveries.last().map(|last| last.tag) } {
            done.append(&mut self.received());
            self.send(&BasicAck { tag, multiple: true });
        }
        done
    }

    pub fn ack(&self, delivery: &Delivery) {
        self.send(&BasicAck { tag: delivery.tag, multiple: false });
    }

    /// Refuses it for good.
    pub fn reject(&self, delivery: &Delivery) {
        self.send(&BasicReject { tag: delivery.tag, requeue: false });
    }

    /// Gives it back with `basic.nack`.
    pub fn requeue(&self, delivery: &Delivery) {
        self.send(&BasicNack { tag: delivery.tag, multiple: false, requeue: true });
    }
}
