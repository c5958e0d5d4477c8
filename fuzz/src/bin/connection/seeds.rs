//! Scripts that are valid, and reach each feature.

use leveret::protocol::method::*;
use leveret::protocol::{ArrayBuf, LongStr, PROTOCOL_HEADER, Property, TableBuf, Value};
use leveret_fuzz::{properties, sample_properties};

use crate::script::{Script, Step};

const ONE: u8 = 0x01;
const OTHER: u8 = 0x11;
const STRANGER: u8 = 0x20;

type Arguments<'a> = &'a [(&'a str, Value<'a>)];

pub fn all() -> Vec<Vec<u8>> {
    let n = Value::I64;
    let queues: [Arguments; _] = [
        &[],
        &[("x-message-ttl", n(9)), ("x-expires", n(5000)), ("x-dead-letter-exchange", "e".into())],
        &[("x-max-length", n(1)), ("x-overflow", "reject-publish-dlx".into()), ("x-dead-letter-exchange", "".into())],
        &[("x-max-priority", n(3)), ("x-single-active-consumer", true.into()), ("x-max-length-bytes", n(9))],
        &[("x-queue-type", "quorum".into()), ("x-delivery-limit", n(1)), ("x-consumer-timeout", n(900))],
        &[("x-delayed-retry-min", n(5)), ("x-delayed-retry-multiplier", n(2)), ("x-delayed-retry-max", n(99))],
        &[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "r".into())],
        &[("x-message-deduplication", true.into()), ("x-cache-size", n(2)), ("x-cache-ttl", n(50))],
        &[("x-queue-type", "stream".into()), ("x-max-age", "1s".into()), ("x-max-length-bytes", n(400))],
    ];
    let exchanges: [(&str, Arguments); _] = [
        ("direct", &[("alternate-exchange", "amq.fanout".into())]),
        ("topic", &[]),
        ("headers", &[]),
        ("fanout", &[("x-message-deduplication", true.into())]),
        ("x-consistent-hash", &[("hash-header", "x-delay".into())]),
        ("x-delayed-message", &[("x-delayed-type", "fanout".into())]),
    ];
    let of_queues = queues.map(|arguments| declare(arguments, ("fanout", &[])));
    let of_exchanges = exchanges.map(|exchange| declare(&[], exchange));
    let stories = of_queues.into_iter().chain(of_exchanges).map(|start| tidy_up(work(start)));
    stories.chain([handshake(), transaction(), direct_reply()]).map(|script| script.0).collect()
}

fn table(arguments: Arguments) -> TableBuf {
    arguments.iter().copied().collect()
}

fn declare(of_queue: Arguments, (kind, of_exchange): (&str, Arguments)) -> Script {
    let [of_queue, of_exchange, of_binding] = [of_queue, of_exchange, &[("x-match", "any".into())]].map(table);
    let [of_queue, of_exchange, arguments] = [&of_queue, &of_exchange, &of_binding].map(TableBuf::as_table);
    let key = if kind == "topic" { "*.#" } else { "1" };
    Script::default()
        .send(ONE, QueueDeclare { queue: "q", durable: true, arguments: of_queue, ..Default::default() })
        .send(ONE, QueueDeclare { queue: "r", auto_delete: true, ..Default::default() })
        .send(ONE, ExchangeDeclare { exchange: "e", kind, durable: true, arguments: of_exchange, ..Default::default() })
        .send(ONE, QueueBind { queue: "q", exchange: "e", key, arguments, ..Default::default() })
        .send(ONE, ExchangeBind { destination: "e", source: "amq.fanout", ..Default::default() })
}

fn publish(script: Script, properties: &[u8]) -> Script {
    let method = BasicPublish { exchange: b"e", key: b"1", mandatory: true, ..Default::default() };
    script.send(ONE, method).content(ONE, properties, b"body")
}

fn work(script: Script) -> Script {
    let copies = ArrayBuf::from_iter(["r"]);
    let headers = table(&[("x-delay", Value::I64(5)), ("x-deduplication-header", "a".into())]).with("BCC", &copies);
    let plain = properties(&[(Property::Headers, headers.as_table().as_bytes()), (Property::DeliveryMode, &[2])]);
    let arguments = table(&[("x-stream-offset", "first".into()), ("x-priority", Value::I64(1))]);
    [&plain, &plain, &sample_properties()]
        .into_iter()
        .fold(script.send(ONE, ConfirmSelect::default()), |script, properties| publish(script, properties))
        .wait(2)
        .send(OTHER, BasicQos { size: 0, count: 2, global: false })
        .send(OTHER, BasicConsume { queue: "q", consumer: "c", arguments: arguments.as_table(), ..Default::default() })
        .wait(0)
        .send(OTHER, BasicNack { tag: 1, multiple: true, requeue: true })
        .wait(3)
        .send(OTHER, BasicReject { tag: 2, requeue: false })
        .send(OTHER, BasicRecover { requeue: true })
        .wait(11)
        .send(OTHER, BasicCancel { consumer: "c", nowait: false })
        .step(Step::Restart, 1, &[])
}

fn tidy_up(script: Script) -> Script {
    script
        .send(ONE, BasicGet { queue: "q", ..Default::default() })
        .send(ONE, QueuePurge { queue: "q", ..Default::default() })
        .send(ONE, QueueUnbind { queue: "q", exchange: "e", key: "1", ..Default::default() })
        .send(ONE, ExchangeUnbind { destination: "e", source: "amq.fanout", ..Default::default() })
        .send(ONE, QueueDelete { queue: "q", ..Default::default() })
        .send(ONE, ExchangeDelete { exchange: "e", ..Default::default() })
        .send(ONE, ChannelClose::default())
        .send(ONE - 1, ConnectionClose::default())
}

fn handshake() -> Script {
    let properties = TableBuf::new().with("capabilities", &table(&[("authentication_failure_close", true.into())]));
    let (properties, response) = (properties.as_table(), LongStr(b"\0guest\0guest"));
    Script::default()
        .step(Step::Raw, STRANGER, PROTOCOL_HEADER)
        .send(STRANGER, ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" })
        .send(STRANGER, ConnectionTuneOk { channel_max: 2, frame_max: 4096, heartbeat: 1 })
        .send(STRANGER, ConnectionOpen { vhost: "/", ..Default::default() })
        .send(STRANGER + 2, ChannelOpen::default())
        .send(STRANGER + 2, QueueDeclare { exclusive: true, ..Default::default() })
        .wait(20)
}

fn transaction() -> Script {
    let start = declare(&[], ("fanout", &[]))
        .send(ONE, BasicQos { size: 0, count: 1, global: true })
        .send(ONE, BasicConsume { queue: "q", consumer: "c", ..Default::default() })
        .send(ONE, TxSelect {});
    publish(publish(start, &sample_properties()).send(ONE, TxCommit {}).wait(0), &properties(&[]))
        .send(ONE, BasicAck { tag: 1, multiple: false })
        .send(ONE, TxRollback {})
        .send(ONE, BasicAck { tag: 0, multiple: true })
        .send(ONE, TxCommit {})
        .step(Step::Run, 3, &[])
        .step(Step::Vanish, ONE, &[])
}

fn direct_reply() -> Script {
    let queue = "amq.rabbitmq.reply-to";
    let start = declare(&[], ("fanout", &[])).send(ONE, BasicConsume { queue, no_ack: true, ..Default::default() });
    publish(start, &properties(&[(Property::ReplyTo, queue.as_bytes())]))
}
