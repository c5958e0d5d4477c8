//! What routing reads from a message.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::protocol::{Properties, Property, Value};

/// The parts of a message that decide where it goes.
#[derive(Debug, Clone, Copy)]
pub struct Envelope<'a> {
    pub key: &'a [u8],
    pub properties: Properties<'a>,
}

/// A routing key is a short string, wherever it stands.
const MAX_KEY_LEN: usize = 255;

/// False if there is surely no `CC` or `BCC` among these headers. Looking for the name is quicker than decoding them.
#[inline]
pub fn may_name_copies(headers: &[u8]) -> bool {
    static NAME: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"CC"));
    NAME.find(headers).is_some()
}

impl<'a> Envelope<'a> {
    /// Visits the routing key, and then the keys in the `CC` and `BCC` headers.
    #[inline(always)]
    pub(super) fn for_each_key(&self, mut visit: impl FnMut(&'a [u8])) {
        visit(self.key);
        if let Some(headers) = self.properties.get(Property::Headers)
            && may_name_copies(headers)
        {
            self.for_each_copy(visit);
        }
    }

    #[cold]
    fn for_each_copy(&self, mut visit: impl FnMut(&'a [u8])) {
        for header in self.properties.headers().iter() {
            if let (b"CC" | b"BCC", Value::Array(keys)) = header {
                keys.iter().filter_map(Value::as_bytes).filter(|key| key.len() <= MAX_KEY_LEN).for_each(&mut visit);
            }
        }
    }
}

/// The `x-delay` header in milliseconds, if that is at least one. It may be an integer, a float or a string of digits.
pub fn delay_of(properties: Properties) -> Option<u64> {
    // Casts from floats drop the fraction, and turn NaN and negative numbers into zero.
    let millis = match properties.headers().get("x-delay")? {
        Value::F32(millis) => millis as u64,
        Value::F64(millis) => millis as u64,
        text @ Value::Str(_) => text.as_str()?.parse().ok()?,
        other => other.as_integer()?.try_into().ok()?,
    };
    (millis > 0).then_some(millis)
}

/// The types that routing tells apart. Clients differ in the widths that they pick, so those do not count.
#[derive(Clone, Copy)]
pub(super) enum Class {
    Void,
    Bool,
    Integer,
    Float,
    Decimal,
    Text,
    Array,
    Table,
}

impl Class {
    pub const COUNT: u64 = Self::Table as u64 + 1;
}

/// Passes on a header value as a class and bytes, which are the same for just the values that count as equal.
#[inline]
pub(super) fn with_canonical<R>(value: Value, then: impl FnOnce(Class, &[u8]) -> R) -> R {
    let number;
    let (class, bytes) = match value {
        Value::Str(bytes) | Value::Bytes(bytes) => (Class::Text, bytes),
        Value::Array(array) => (Class::Array, array.as_bytes()),
        Value::Table(table) => (Class::Table, table.as_bytes()),
        Value::Void => (Class::Void, &[][..]),
        scalar => {
            let (class, bits) = match scalar {
                Value::Bool(flag) => (Class::Bool, flag.into()),
                Value::F32(float) => (Class::Float, f64::from(float).to_bits()),
                Value::F64(float) => (Class::Float, float.to_bits()),
                Value::Decimal { scale, digits } => {
                    (Class::Decimal, u64::from(scale) << 32 | u64::from(digits.cast_unsigned()))
                }
                Value::Timestamp(seconds) => (Class::Integer, seconds),
                integer => (Class::Integer, integer.as_integer().expect("no other type is left") as u64),
            };
            number = bits.to_be_bytes();
            (class, &number[..])
        }
    };
    then(class, bytes)
}
