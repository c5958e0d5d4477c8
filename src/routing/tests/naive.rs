//! What a match is, written for one binding at a time with no thought for speed.
//!
//! The tests hold the indexes to these, and the benchmarks time a scan with them.

use super::{Table, Value};

pub fn topic_matches(pattern: &str, key: &str) -> bool {
    fn rest_matches<'a>(mut pattern: impl Words<'a>, mut key: impl Words<'a>) -> bool {
        match pattern.next() {
            None => key.next().is_none(),
            Some("#") => loop {
                if rest_matches(pattern.clone(), key.clone()) {
                    return true;
                }
                if key.next().is_none() {
                    return false;
                }
            },
            Some(wanted) => {
                key.next().is_some_and(|word| wanted == "*" || wanted == word) && rest_matches(pattern, key)
            }
        }
    }
    rest_matches(words(pattern), words(key))
}

trait Words<'a>: Iterator<Item = &'a str> + Clone {}
impl<'a, I: Iterator<Item = &'a str> + Clone> Words<'a> for I {}

fn words(text: &str) -> impl Words<'_> {
    text.split('.').skip(usize::from(text.is_empty()))
}

pub fn headers_match(arguments: Table, headers: Table) -> bool {
    let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let mut conditions =
        arguments.iter().filter(|(name, _)| *name != b"x-match" && (mode.ends_with("-x") || !name.starts_with(b"x-")));
    let is_met = |(name, wanted): (&[u8], Value)| {
        name != b"BCC" && headers.iter().any(|(other, value)| other == name && accepts(wanted, value))
    };
    if mode.starts_with("all") { conditions.all(is_met) } else { conditions.any(is_met) }
}

fn accepts(wanted: Value, value: Value) -> bool {
    fn widened(value: Value) -> Value {
        match value {
            Value::F32(float) => Value::F64(float.into()),
            Value::Bytes(bytes) => Value::Str(bytes),
            Value::Timestamp(seconds) => Value::I64(seconds as i64),
            other => other.as_integer().map_or(other, Value::I64),
        }
    }
    wanted == Value::Void || widened(wanted) == widened(value)
}
