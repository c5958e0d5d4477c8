//! Messages as tests write and read them. Each is known by a label, from which its whole body follows.

use std::fmt;
use std::ops::Range;

use leveret::protocol::{Properties, Property, TableBuf, Value};

#[derive(Clone)]
pub struct Message {
    label: String,
    size: usize,
    persistent: bool,
    priority: Option<u8>,
    expiration: Option<String>,
    headers: TableBuf,
}

/// A persistent message.
pub fn message(label: impl ToString) -> Message {
    let (label, headers) = (label.to_string(), TableBuf::new());
    Message { label, size: 0, persistent: true, priority: None, expiration: None, headers }
}

pub fn numbered(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}

fn body(label: &str, size: usize) -> Vec<u8> {
    let unit = format!("{label}|{size}|");
    unit.repeat(size.div_ceil(unit.len()).max(1)).into_bytes()
}

impl From<&str> for Message {
    fn from(label: &str) -> Self {
        message(label)
    }
}

impl Message {
    pub fn transient(self) -> Self {
        self.persistent_if(false)
    }

    pub fn persistent_if(self, persistent: bool) -> Self {
        Self { persistent, ..self }
    }

    /// Makes the body about this long.
    pub fn sized(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    pub fn expiration(self, millis: u64) -> Self {
        Self { expiration: Some(millis.to_string()), ..self }
    }

    pub fn header<'v>(self, name: &str, value: impl Into<Value<'v>>) -> Self {
        Self { headers: self.headers.with(name, value), ..self }
    }

    pub fn delay(self, millis: u64) -> Self {
        self.header("x-delay", millis.cast_signed())
    }

    /// What deduplication knows it by.
    pub fn id(self, id: &str) -> Self {
        self.header("x-deduplication-header", id)
    }

    pub(super) fn body(&self) -> Vec<u8> {
        body(&self.label, self.size)
    }

    pub(super) fn properties(&self) -> Vec<u8> {
        let values = [
            (Property::Headers, Some(self.headers.as_table().as_bytes()).filter(|headers| !headers.is_empty())),
            (Property::DeliveryMode, self.persistent.then_some(&[2][..])),
            (Property::Priority, self.priority.as_ref().map(std::slice::from_ref)),
            (Property::Expiration, self.expiration.as_ref().map(String::as_bytes)),
        ];
        let mut properties = Vec::new();
        Properties::EMPTY.rewrite(&values, &mut properties);
        properties
    }
}

/// It equals its label, and also [`fresh`] or [`redelivered`] of that.
#[derive(Clone, Default)]
pub struct Delivery {
    pub label: String,
    pub consumer: String,
    pub tag: u64,
    pub redelivered: bool,
    pub headers: TableBuf,
    /// When the client read it.
    pub at: u64,
}

impl Delivery {
    /// Fails the test unless the body is whole.
    pub(super) fn with_content(self, properties: Properties, content: &[u8]) -> Self {
        let mut fields = content.splitn(3, |&byte| byte == b'|').map(String::from_utf8_lossy);
        let label = fields.next().unwrap_or_default().into_owned();
        let size = fields.next().and_then(|size| size.parse().ok());
        assert!(size.is_some_and(|size| content == body(&label, size)), "the body of {label:.20} is damaged");
        Self { label, headers: properties.headers().to_buf(), ..self }
    }

    pub fn number(&self, header: &str) -> Option<i64> {
        self.headers.as_table().get(header)?.as_integer()
    }

    /// The queue, the reason and the count of each death, latest first.
    pub fn deaths(&self) -> Vec<(&str, &str, i64)> {
        let history = self.headers.as_table().get("x-death").and_then(Value::as_array).unwrap_or_default();
        let deaths = history.iter().map(|death| {
            let death = death.as_table()?;
            Some((death.get("queue")?.as_str()?, death.get("reason")?.as_str()?, death.get("count")?.as_integer()?))
        });
        deaths.collect::<Option<_>>().expect("a death has a queue, a reason and a count")
    }
}

pub fn labels(deliveries: &[Delivery]) -> Vec<String> {
    deliveries.iter().map(|delivery| delivery.label.clone()).collect()
}

#[derive(Debug)]
pub struct Marked(&'static str, bool);

pub fn fresh(label: &'static str) -> Marked {
    Marked(label, false)
}

pub fn redelivered(label: &'static str) -> Marked {
    Marked(label, true)
}

impl PartialEq<Marked> for Delivery {
    fn eq(&self, Marked(label, redelivered): &Marked) -> bool {
        self == label && self.redelivered == *redelivered
    }
}

impl PartialEq<&str> for Delivery {
    fn eq(&self, label: &&str) -> bool {
        self.label == *label
    }
}

impl PartialEq<String> for Delivery {
    fn eq(&self, label: &String) -> bool {
        self.label == *label
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.label, if self.redelivered { " (redelivered)" } else { "" })
    }
}
