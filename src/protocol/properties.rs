//! A message's properties, kept as the bytes that they arrived in.

use super::Table;
use super::wire::{DecodeError, LongStr, Reader, Writer};

/// The properties of class `basic`, in wire order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

impl Property {
    pub const ALL: [Self; 14] = [
        Self::ContentType,
        Self::ContentEncoding,
        Self::Headers,
        Self::DeliveryMode,
        Self::Priority,
        Self::CorrelationId,
        Self::ReplyTo,
        Self::Expiration,
        Self::MessageId,
        Self::Timestamp,
        Self::Type,
        Self::UserId,
        Self::AppId,
        Self::ClusterId,
    ];

    #[inline]
    const fn flag(self) -> u16 {
        0x8000 >> self as u16
    }

    #[inline]
    fn read<'a>(self, reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
        match self {
            Self::Headers => Ok(reader.read::<LongStr>()?.0),
            Self::DeliveryMode | Self::Priority => reader.take(1),
            Self::Timestamp => reader.take(8),
            _ => reader.read(),
        }
    }

    fn write(self, value: &[u8], writer: &mut Writer) {
        match self {
            Self::Headers => writer.write(LongStr(value)),
            Self::DeliveryMode | Self::Priority | Self::Timestamp => writer.put(value),
            _ => writer.write(value),
        }
    }
}

/// Well-formed property flags and the values that follow them. A value is found only when asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    pub const EMPTY: Properties<'static> = Properties(&[0, 0]);

    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let flags: u16 = reader.read()?;
        if flags & (Property::ClusterId.flag() - 1) != 0 {
            return Err(DecodeError::UnknownProperties(flags));
        }
        for property in flagged(flags) {
            let value = property.read(&mut reader)?;
            if property == Property::Headers {
                Table::parse(value)?;
            }
        }
        reader.finish()?;
        Ok(Self(bytes))
    }

    /// For bytes that have passed [`Properties::parse`], or that [`Properties::rewrite`] wrote.
    #[inline]
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn flags(self) -> u16 {
        u16::from_be_bytes([self.0[0], self.0[1]])
    }

    /// The properties that are present, each with its value's bytes less any length prefix.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (Property, &'a [u8])> {
        let mut reader = Reader::new(&self.0[2..]);
        flagged(self.flags()).map_while(move |property| Some((property, property.read(&mut reader).ok()?)))
    }

    #[inline]
    pub fn get(self, wanted: Property) -> Option<&'a [u8]> {
        if self.flags() & wanted.flag() == 0 {
            return None;
        }
        self.iter().find(|(property, _)| *property == wanted).map(|(_, value)| value)
    }

    /// The headers; an empty table if there are none.
    #[inline]
    pub fn headers(self) -> Table<'a> {
        Table::trusted(self.get(Property::Headers).unwrap_or_default())
    }

    #[inline]
    pub fn priority(self) -> Option<u8> {
        self.get(Property::Priority).map(|value| value[0])
    }

    /// Appends a copy to `out` in which each of `changes` is set or, with `None`, left out.
    pub fn rewrite(self, changes: &[(Property, Option<&[u8]>)], out: &mut Vec<u8>) {
        let mut values = [None; Property::ALL.len()];
        for (property, value) in
            self.iter().map(|(property, value)| (property, Some(value))).chain(changes.iter().copied())
        {
            values[property as usize] = value;
        }
        let present = || Property::ALL.into_iter().zip(values).filter_map(|(property, value)| Some((property, value?)));
        let mut writer = Writer::new(out);
        writer.write(present().fold(0, |flags, (property, _)| flags | property.flag()));
        present().for_each(|(property, value)| property.write(value, &mut writer));
    }
}

#[inline]
fn flagged(mut flags: u16) -> impl Iterator<Item = Property> {
    std::iter::from_fn(move || {
        let property = *Property::ALL.get(flags.leading_zeros() as usize)?;
        flags ^= property.flag();
        Some(property)
    })
}
