//! Every argument that means something: what it takes, where it applies and how it meets a policy.
//!
//! A policy key is the argument's name less its `x-`. Arguments that are not listed are kept and ignored.

use std::fmt::{self, Display};

use super::{Effective, MAX_MILLIS, QueueType};
use crate::protocol::{Exception, ReplyCode, Table, Value};

pub(super) struct Argument {
    pub name: &'static str,
    expect: Expect,
    /// The queue types on which it has an effect. [`QueueType::Gate`] stands for exchanges.
    applies: u8,
    /// The queue types that refuse it. The rest ignore it.
    refused: u8,
    policy: Precedence,
}

#[derive(Clone, Copy)]
enum Expect {
    Integer(i64, i64),
    Bool,
    ShortString,
    OneOf(&'static [&'static str]),
    Interval,
}

/// Which wins when both an argument and a policy give a value.
#[derive(Clone, Copy, PartialEq)]
enum Precedence {
    Lower,
    Argument,
    Policy,
    /// It is fixed when the queue is declared.
    NoPolicy,
}

const fn bit(queue_type: QueueType) -> u8 {
    1 << queue_type as u8
}

const CLASSIC: u8 = bit(QueueType::Classic);
const QUORUM: u8 = bit(QueueType::Quorum);
const STREAM: u8 = bit(QueueType::Stream);
const EXCHANGE: u8 = bit(QueueType::Gate);
const FIFO: u8 = CLASSIC | QUORUM;
const MILLIS: Expect = Expect::Integer(0, MAX_MILLIS as i64);
const POSITIVE_MILLIS: Expect = Expect::Integer(1, MAX_MILLIS as i64);
const COUNT: Expect = Expect::Integer(0, i64::MAX);
const POSITIVE: Expect = Expect::Integer(1, i64::MAX);

#[rustfmt::skip]
const ARGUMENTS: &[Argument] = {
    use Expect::{Bool, Integer, Interval, OneOf, ShortString};
    use Precedence::{Argument as ArgumentWins, Lower, NoPolicy, Policy as PolicyWins};
    const fn row(name: &'static str, expect: Expect, applies: u8, refused: u8, policy: Precedence) -> Argument {
        Argument { name, expect, applies, refused, policy }
    }
    &[
        row("x-message-ttl", MILLIS, FIFO, STREAM, Lower),
        row("x-expires", POSITIVE_MILLIS, FIFO, STREAM, Lower),
        row("x-max-length", COUNT, FIFO, STREAM, Lower),
        row("x-max-length-bytes", COUNT, FIFO | STREAM, 0, Lower),
        row("x-overflow", OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]), FIFO, STREAM, ArgumentWins),
        row("x-dead-letter-exchange", ShortString, FIFO, STREAM, ArgumentWins),
        row("x-dead-letter-routing-key", ShortString, FIFO, STREAM, ArgumentWins),
        row("x-dead-letter-strategy", OneOf(&["at-most-once", "at-least-once"]), QUORUM, CLASSIC | STREAM, ArgumentWins),
        row("x-max-priority", Integer(0, 255), CLASSIC, QUORUM | STREAM, NoPolicy),
        row("x-single-active-consumer", Bool, FIFO, STREAM, NoPolicy),
        row("x-consumer-timeout", MILLIS, FIFO | STREAM, 0, Lower),
        row("x-delivery-limit", Integer(i64::MIN, i64::MAX), FIFO, STREAM, Lower),
        row("x-delayed-retry-type", OneOf(&["disabled", "all", "failed", "returned"]), FIFO, STREAM, PolicyWins),
        row("x-delayed-retry-min", POSITIVE_MILLIS, FIFO, STREAM, Lower),
        row("x-delayed-retry-max", POSITIVE_MILLIS, FIFO, STREAM, Lower),
        row("x-delayed-retry-multiplier", POSITIVE, FIFO, STREAM, ArgumentWins),
        row("x-message-deduplication", Bool, FIFO | STREAM | EXCHANGE, 0, ArgumentWins),
        row("x-deduplication-header", ShortString, FIFO | STREAM | EXCHANGE, 0, ArgumentWins),
        row("x-cache-size", Integer(1, 100_000_000), FIFO | STREAM | EXCHANGE, 0, ArgumentWins),
        row("x-cache-ttl", MILLIS, FIFO | STREAM | EXCHANGE, 0, ArgumentWins),
        row("x-max-age", Interval, STREAM, FIFO, PolicyWins),
        row("x-stream-max-segment-size-bytes", POSITIVE, STREAM, FIFO, ArgumentWins),
        row("alternate-exchange", ShortString, EXCHANGE, 0, ArgumentWins),
        // Checked as RabbitMQ checks them, and without effect here.
        row("x-queue-mode", OneOf(&["default", "lazy"]), CLASSIC, QUORUM | STREAM, ArgumentWins),
        row("x-queue-version", Integer(1, 2), CLASSIC, QUORUM | STREAM, ArgumentWins),
        row("x-max-in-memory-length", COUNT, QUORUM, CLASSIC | STREAM, Lower),
        row("x-max-in-memory-bytes", COUNT, QUORUM, CLASSIC | STREAM, Lower),
        row("x-quorum-initial-group-size", POSITIVE, QUORUM, CLASSIC | STREAM, NoPolicy),
        row("x-initial-cluster-size", POSITIVE, STREAM, FIFO, ArgumentWins),
        row("x-stream-filter-size-bytes", COUNT, STREAM, FIFO, ArgumentWins),
        row("x-queue-leader-locator", OneOf(&["client-local", "balanced", "random", "least-leaders"]), FIFO | STREAM, 0, ArgumentWins),
    ]
};

impl Argument {
    pub fn named(name: &str) -> &'static Self {
        ARGUMENTS.iter().find(|argument| argument.name == name).expect("settings read only listed arguments")
    }

    pub fn of_policy_key(key: &[u8]) -> Option<&'static Self> {
        ARGUMENTS
            .iter()
            .find(|argument| argument.policy != Precedence::NoPolicy && argument.policy_key().as_bytes() == key)
    }

    fn policy_key(&self) -> &'static str {
        self.name.trim_start_matches("x-")
    }

    pub fn applies_to(&self, queue_type: QueueType) -> bool {
        self.applies & bit(queue_type) != 0
    }

    pub fn check(&self, shown_as: impl Display, value: Value, subject: &impl Display) -> Result<(), Exception> {
        self.expect.check(shown_as, value, subject)
    }

    /// The value in force.
    pub fn resolve<'a>(
        &self,
        queue_type: QueueType,
        arguments: Table<'a>,
        policy: Option<&'a Effective>,
    ) -> Option<Value<'a>> {
        if !self.applies_to(queue_type) {
            return None;
        }
        match (arguments.get(self.name), policy.and_then(|policy| policy.definition.as_table().get(self.policy_key())))
        {
            (Some(argument), Some(policy)) => Some(match self.policy {
                Precedence::Lower => lower(argument, policy),
                Precedence::Policy => policy,
                Precedence::Argument | Precedence::NoPolicy => argument,
            }),
            (argument, policy) => argument.or(policy),
        }
    }
}

/// The stricter of two limits, of which a negative one is none. Of other values, the second.
pub(super) fn lower<'a>(first: Value<'a>, second: Value<'a>) -> Value<'a> {
    match (first.as_integer(), second.as_integer()) {
        (Some(a), Some(b)) if a.cast_unsigned() < b.cast_unsigned() => first,
        _ => second,
    }
}

impl Expect {
    fn check(self, name: impl Display, value: Value, subject: &impl Display) -> Result<(), Exception> {
        let valid = match self {
            Self::Integer(min, max) => value.as_integer().is_some_and(|number| (min..=max).contains(&number)),
            Self::Bool => value.as_bool().is_some(),
            Self::ShortString => value.as_str().is_some_and(|text| text.len() <= 255),
            Self::OneOf(words) => value.as_str().is_some_and(|text| words.contains(&text)),
            Self::Interval => value.as_str().and_then(parse_interval).is_some(),
        };
        if valid { Ok(()) } else { Err(invalid(name, subject, format_args!("expected {self}, got {value}"))) }
    }
}

impl Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(i64::MIN, i64::MAX) => write!(f, "an integer"),
            Self::Integer(min, i64::MAX) => write!(f, "an integer of at least {min}"),
            Self::Integer(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Bool => write!(f, "a boolean"),
            Self::ShortString => write!(f, "a string of at most 255 bytes"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::Interval => write!(f, "an interval such as 7D (units Y, M, D, h, m, s)"),
        }
    }
}

/// The milliseconds in a text such as `7D`.
pub fn parse_interval(text: &str) -> Option<u64> {
    const DAY: u64 = 86_400_000;
    let units = [('s', 1000), ('m', 60_000), ('h', 3_600_000), ('D', DAY), ('M', 30 * DAY), ('Y', 365 * DAY)];
    let (count, unit) = units.into_iter().find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    count.parse::<u64>().ok().filter(|&count| count > 0)?.checked_mul(unit)
}

fn invalid(name: impl Display, subject: &impl Display, why: impl Display) -> Exception {
    ReplyCode::PreconditionFailed.because(format_args!("invalid arg '{name}' for {subject}: {why}"))
}

pub(super) fn inequivalent(
    name: &str,
    received: impl Display,
    current: impl Display,
    subject: &impl Display,
) -> Exception {
    ReplyCode::PreconditionFailed
        .because(format_args!("inequivalent arg '{name}' for {subject}: received {received} but current is {current}"))
}

pub(super) fn queue_type(arguments: Table, subject: &impl Display) -> Result<Option<QueueType>, Exception> {
    let Some(value) = arguments.get("x-queue-type") else { return Ok(None) };
    Expect::OneOf(&["classic", "quorum", "stream"]).check("x-queue-type", value, subject)?;
    Ok(value.as_str().and_then(QueueType::parse))
}

pub(super) fn check(queue_type: QueueType, arguments: Table, subject: &impl Display) -> Result<(), Exception> {
    for argument in ARGUMENTS {
        let Some(value) = arguments.get(argument.name) else { continue };
        if argument.refused & bit(queue_type) != 0 {
            return Err(invalid(
                argument.name,
                subject,
                format_args!("a {} queue does not take it", queue_type.name()),
            ));
        }
        if argument.applies_to(queue_type) {
            argument.check(argument.name, value, subject)?;
        }
    }
    let has = |name| Argument::named(name).resolve(queue_type, arguments, None).is_some();
    if has("x-dead-letter-routing-key") && !has("x-dead-letter-exchange") {
        return Err(invalid("x-dead-letter-routing-key", subject, "expected x-dead-letter-exchange beside it"));
    }
    Ok(())
}

/// Refuses a second declaration whose arguments mean something else than the first one's.
pub(super) fn compare(
    queue_type: QueueType,
    received: Table,
    current: Table,
    subject: &impl Display,
) -> Result<(), Exception> {
    let listed = ARGUMENTS.iter().filter(|argument| argument.applies_to(queue_type)).map(|argument| argument.name);
    for name in listed.chain((queue_type == QueueType::Gate).then_some("x-delayed-type")) {
        let widened = |value: Value<'_>| value.as_integer().map_or(value, Value::I64).to_string();
        let (received, current) = (received.get(name).map(widened), current.get(name).map(widened));
        if received != current {
            let shown = |value: Option<String>| value.unwrap_or_else(|| "none".into());
            return Err(inequivalent(name, shown(received), shown(current), subject));
        }
    }
    Ok(())
}

pub fn check_consumer_arguments(arguments: Table, subject: &impl Display) -> Result<(), Exception> {
    for (name, expect) in [("x-priority", Expect::Integer(i64::MIN, i64::MAX)), ("x-consumer-timeout", MILLIS)] {
        arguments.get(name).map_or(Ok(()), |value| expect.check(name, value, subject))?;
    }
    Ok(())
}
