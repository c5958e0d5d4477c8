//! The primitive types that methods, tables and properties are made of.

use super::{MAX_NESTING, MethodId};

/// Why bytes from a peer are not AMQP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("unknown frame type {0}")]
    UnknownFrameKind(u8),
    #[error("frame of {size} bytes is larger than the negotiated maximum of {max}")]
    FrameTooLarge { size: u64, max: u32 },
    #[error("invalid frame end marker {0:#04x}")]
    BadFrameEnd(u8),
    #[error("unknown method {}.{}", .0.class, .0.method)]
    UnknownMethod(MethodId),
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("unknown property flags {0:#06x}")]
    UnknownProperties(u16),
    #[error("malformed UTF-8 in a short string")]
    NotUtf8,
}

/// Bytes with a 32-bit length. A plain `&[u8]` or `&str` in a method is a short string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

#[derive(Clone)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    bits: u8,
    /// The next bit to read from `bits`; zero when a fresh octet is due.
    mask: u8,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: 0, mask: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let (taken, rest) = self.rest.split_at_checked(len).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        self.mask = 0;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        Ok(self.take(N)?.try_into().expect("take returns N bytes"))
    }

    #[inline(always)]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }
}

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The next bit to set in the last octet of `out`; zero when a fresh octet is due.
    mask: u8,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, mask: 0 }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
        self.mask = 0;
    }

    #[inline]
    pub fn write<'f, T: Field<'f>>(&mut self, field: T) {
        field.write(self);
    }
}

pub(super) trait Field<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn write(self, writer: &mut Writer);
}

macro_rules! big_endian_fields {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(self, writer: &mut Writer) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian_fields!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// Neighbouring flags share an octet, lowest bit first.
impl Field<'_> for bool {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        if reader.mask == 0 {
            reader.bits = reader.read()?;
            reader.mask = 1;
        }
        let set = reader.bits & reader.mask != 0;
        reader.mask <<= 1;
        Ok(set)
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        if writer.mask == 0 {
            writer.out.push(u8::from(self));
            writer.mask = 1;
        } else if self {
            *writer.out.last_mut().expect("the first flag wrote an octet") |= writer.mask;
        }
        writer.mask <<= 1;
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u8 = reader.read()?;
        reader.take(len.into())
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.write(u8::try_from(self.len()).expect("a short string has at most 255 bytes"));
        writer.put(self);
    }
}

impl<'a> Field<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        str::from_utf8(reader.read()?).map_err(|_| DecodeError::NotUtf8)
    }

    /// Text that is too long, such as an error about a long name, is cut at a character.
    fn write(self, writer: &mut Writer) {
        writer.write(&self.as_bytes()[..self.floor_char_boundary(255)]);
    }
}

impl<'a> Field<'a> for LongStr<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u32 = reader.read()?;
        reader.take(len as usize).map(Self)
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.write(u32::try_from(self.0.len()).expect("a long string has less than 4 GiB"));
        writer.put(self.0);
    }
}
