//! What a queue or an exchange does, once its arguments and its policy are taken together.

use super::arguments::{Argument, parse_interval};
use super::{Effective, Name, QueueType};
use crate::protocol::{Table, Value};

/// The longest time that an argument, an expiration or a delay can name: a hundred years.
pub const MAX_MILLIS: u64 = 100 * 365 * 86_400_000;

const DEFAULT_CONSUMER_TIMEOUT: u64 = 30 * 60_000;
const DEFAULT_QUORUM_DELIVERY_LIMIT: u64 = 20;
const DEFAULT_CACHE_SIZE: u64 = 128;
const DEFAULT_SEGMENT_BYTES: u64 = 16 << 20;

/// Times are in milliseconds.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub message_ttl: Option<u64>,
    pub expires: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_lettering: Option<DeadLettering>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    pub consumer_timeout: u64,
    pub delivery_limit: Option<u64>,
    pub retry: Option<Retry>,
    pub deduplication: Option<Deduplication>,
    pub max_age: Option<u64>,
    /// How much of a stream is dropped at a time.
    pub segment_bytes: u64,
    pub alternate_exchange: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeadLettering {
    pub exchange: Name,
    pub key: Option<Name>,
    /// Keep a dead letter until some queue takes it.
    pub at_least_once: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retry {
    /// After `basic.reject`, or the loss of the consumer.
    pub when_failed: bool,
    /// After `basic.nack` or `basic.recover`.
    pub when_returned: bool,
    pub min: u64,
    pub max: u64,
    /// Without one, the delay grows linearly.
    pub multiplier: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Deduplication {
    pub header: Name,
    pub size: u64,
    pub ttl: Option<u64>,
}

impl Settings {
    pub(super) fn resolve(queue_type: QueueType, arguments: Table, policy: Option<&Effective>) -> Self {
        let value = |name| Argument::named(name).resolve(queue_type, arguments, policy);
        let number = |name| value(name).and_then(Value::as_integer).and_then(|number| u64::try_from(number).ok());
        let text = |name| value(name).and_then(Value::as_str);
        let flag = |name| value(name).and_then(Value::as_bool).unwrap_or(false);

        let overflow = match text("x-overflow") {
            Some("reject-publish") => Overflow::Reject,
            Some("reject-publish-dlx") => Overflow::RejectAndDeadLetter,
            _ => Overflow::DropHead,
        };
        let dead_lettering = text("x-dead-letter-exchange").map(|exchange| DeadLettering {
            exchange: exchange.into(),
            key: text("x-dead-letter-routing-key").map(Name::from),
            // As in RabbitMQ: beside drop-head, nothing would bound the dead letters that wait.
            at_least_once: text("x-dead-letter-strategy") == Some("at-least-once") && overflow != Overflow::DropHead,
        });
        let (retry_type, multiplier) = (text("x-delayed-retry-type"), number("x-delayed-retry-multiplier"));
        let retry = number("x-delayed-retry-min").filter(|_| retry_type != Some("disabled")).map(|min| Retry {
            when_failed: retry_type != Some("returned"),
            when_returned: retry_type != Some("failed"),
            min,
            // RabbitMQ's arguments without a maximum mean a constant delay. LavinMQ's have no type, and mean no cap.
            max: number("x-delayed-retry-max").unwrap_or(if retry_type.is_some() && multiplier.is_none() {
                min
            } else {
                MAX_MILLIS
            }),
            multiplier,
        });
        let deduplication = flag("x-message-deduplication").then(|| Deduplication {
            header: text("x-deduplication-header").unwrap_or("x-deduplication-header").into(),
            size: number("x-cache-size").unwrap_or(DEFAULT_CACHE_SIZE),
            ttl: number("x-cache-ttl"),
        });
        Self {
            message_ttl: number("x-message-ttl"),
            expires: number("x-expires"),
            max_length: number("x-max-length"),
            max_bytes: number("x-max-length-bytes"),
            overflow,
            dead_lettering,
            max_priority: number("x-max-priority").map_or(0, |priority| priority as u8),
            single_active_consumer: flag("x-single-active-consumer"),
            consumer_timeout: number("x-consumer-timeout").unwrap_or(DEFAULT_CONSUMER_TIMEOUT),
            delivery_limit: match value("x-delivery-limit") {
                Some(_) => number("x-delivery-limit"),
                None => (queue_type == QueueType::Quorum).then_some(DEFAULT_QUORUM_DELIVERY_LIMIT),
            },
            retry,
            deduplication,
            max_age: text("x-max-age").and_then(parse_interval),
            segment_bytes: number("x-stream-max-segment-size-bytes").unwrap_or(DEFAULT_SEGMENT_BYTES),
            alternate_exchange: text("alternate-exchange").map(Name::from),
        }
    }
}
