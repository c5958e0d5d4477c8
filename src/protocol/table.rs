//! Field tables and arrays, kept as the bytes that they arrived in.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::wire::{DecodeError, Field, LongStr, Reader, Writer};

/// How deep tables and arrays may lie inside each other.
pub const MAX_NESTING: usize = 64;

/// A well-formed field table, without its length prefix.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        Value::Table(Self(entries)).check(MAX_NESTING)?;
        Ok(Self(entries))
    }

    /// For bytes that have passed [`Table::parse`] before.
    pub(super) fn trusted(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The entries in wire order. Names may repeat.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || Some((reader.read().ok()?, reader.read().ok()?)),
        )
    }

    /// The first entry of that name.
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(key, _)| *key == name.as_ref()).map(|(_, value)| value)
    }

    pub fn to_buf(self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }

    /// A copy ordered by name, so that tables which differ only in order compare equal.
    pub fn sorted(self) -> TableBuf {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_by_key(|(name, _)| *name);
        entries.into_iter().collect()
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::parse(reader.read::<LongStr>()?.0)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(LongStr(self.0));
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (String::from_utf8_lossy(name), value))).finish()
    }
}

/// An owned [`Table`].
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends an entry. The name has at most 255 bytes.
    pub fn push<'v>(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value<'v>>) {
        let mut writer = Writer::new(&mut self.0);
        writer.write(name.as_ref());
        writer.write(value.into());
    }

    pub fn with<'v>(mut self, name: impl AsRef<[u8]>, value: impl Into<Value<'v>>) -> Self {
        self.push(name, value);
        self
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'v, N: AsRef<[u8]>> Extend<(N, Value<'v>)> for TableBuf {
    fn extend<I: IntoIterator<Item = (N, Value<'v>)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(name, value)| self.push(name, value));
    }
}

impl<'v, N: AsRef<[u8]>> FromIterator<(N, Value<'v>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (N, Value<'v>)>>(entries: I) -> Self {
        let mut table = Self::new();
        table.extend(entries);
        table
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

/// A well-formed field array, without its length prefix.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || reader.read().ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned [`Array`].
#[derive(Debug, Clone, Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn push<'v>(&mut self, value: impl Into<Value<'v>>) {
        Writer::new(&mut self.0).write(value.into());
    }

    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'v, V: Into<Value<'v>>> FromIterator<V> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut array = Self::default();
        values.into_iter().for_each(|value| array.push(value));
        array
    }
}

/// A field value, with the type letters that RabbitMQ uses rather than those of the specification.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        digits: i32,
    },
    /// Usually UTF-8, but nothing checks that.
    Str(&'a [u8]),
    Bytes(&'a [u8]),
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// An integer of any width. Clients differ in which they pick.
    pub fn as_integer(self) -> Option<i64> {
        Some(match self {
            Self::I8(n) => n.into(),
            Self::U8(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I64(n) => n,
            _ => return None,
        })
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    /// The bytes of a string.
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        if let Self::Str(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub fn as_array(self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// Reading a value does not look inside it; this does, `depth` levels down at most.
    fn check(self, depth: usize) -> Result<(), DecodeError> {
        let (Self::Table(Table(inside)) | Self::Array(Array(inside))) = self else { return Ok(()) };
        let depth = depth.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let mut reader = Reader::new(inside);
        while !reader.is_empty() {
            if matches!(self, Self::Table(_)) {
                reader.read::<&[u8]>()?;
            }
            if let nested @ (Self::Table(_) | Self::Array(_)) = reader.read()? {
                nested.check(depth)?;
            }
        }
        Ok(())
    }
}

impl<'a> Field<'a> for Value<'a> {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.read::<u8>()? {
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            b's' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, digits: reader.read()? },
            b'S' => Self::Str(reader.read::<LongStr>()?.0),
            b'x' => Self::Bytes(reader.read::<LongStr>()?.0),
            b'T' => Self::Timestamp(reader.read()?),
            b'A' => Self::Array(Array(reader.read::<LongStr>()?.0)),
            b'F' => Self::Table(Table(reader.read::<LongStr>()?.0)),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    fn write(self, writer: &mut Writer) {
        fn tagged<'f>(writer: &mut Writer, tag: u8, field: impl Field<'f>) {
            writer.write(tag);
            writer.write(field);
        }
        match self {
            Self::Bool(flag) => tagged(writer, b't', u8::from(flag)),
            Self::I8(n) => tagged(writer, b'b', n),
            Self::U8(n) => tagged(writer, b'B', n),
            Self::I16(n) => tagged(writer, b's', n),
            Self::U16(n) => tagged(writer, b'u', n),
            Self::I32(n) => tagged(writer, b'I', n),
            Self::U32(n) => tagged(writer, b'i', n),
            Self::I64(n) => tagged(writer, b'l', n),
            Self::F32(n) => tagged(writer, b'f', n),
            Self::F64(n) => tagged(writer, b'd', n),
            Self::Decimal { scale, digits } => {
                tagged(writer, b'D', scale);
                writer.write(digits);
            }
            Self::Str(bytes) => tagged(writer, b'S', LongStr(bytes)),
            Self::Bytes(bytes) => tagged(writer, b'x', LongStr(bytes)),
            Self::Timestamp(seconds) => tagged(writer, b'T', seconds),
            Self::Array(array) => tagged(writer, b'A', LongStr(array.0)),
            Self::Table(table) => tagged(writer, b'F', table),
            Self::Void => writer.write(b'V'),
        }
    }
}

/// How a value reads in an error message.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self, self.as_integer()) {
            (_, Some(number)) => write!(f, "{number}"),
            (Self::Bool(flag), _) => write!(f, "{flag}"),
            (Self::F32(number), _) => write!(f, "{number:?}"),
            (Self::F64(number), _) => write!(f, "{number:?}"),
            (Self::Str(text), _) => write!(f, "'{}'", String::from_utf8_lossy(text)),
            (other, _) => write!(f, "{other:?}"),
        }
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::I64(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Str(text.as_bytes())
    }
}

impl<'a> From<&'a TableBuf> for Value<'a> {
    fn from(table: &'a TableBuf) -> Self {
        Self::Table(table.as_table())
    }
}

impl<'a> From<&'a ArrayBuf> for Value<'a> {
    fn from(array: &'a ArrayBuf) -> Self {
        Self::Array(array.as_array())
    }
}
