use std::hash::{Hash, Hasher};

/// A key of bytes, in a form that is quick to hash and compare when it is short, as most words and names are.
///
/// Up to 16 bytes lie wholly in `ends`. So they take no loop and no call, and in a map no further cache miss.
#[derive(PartialEq, Eq)]
pub struct Text<Middle = Box<[u8]>> {
    len: usize,
    /// The first and the last bytes, which may overlap.
    ends: [u64; 2],
    middle: Middle,
}

impl<'a> Text<&'a [u8]> {
    #[inline(always)]
    pub fn of(bytes: &'a [u8]) -> Self {
        let len = bytes.len();
        let ends = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [*first, *last].map(u64::from_le_bytes)
        } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [*first, *last].map(|half| u32::from_le_bytes(half).into())
        } else if len > 0 {
            [u16::from_le_bytes([bytes[0], bytes[len / 2]]).into(), bytes[len - 1].into()]
        } else {
            [0; 2]
        };
        Self { len, ends, middle: bytes.get(8..len.saturating_sub(8)).unwrap_or_default() }
    }

    pub fn to_owned(&self) -> Text {
        Text { len: self.len, ends: self.ends, middle: self.middle.into() }
    }
}

impl<Middle: AsRef<[u8]>> Hash for Text<Middle> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.ends[0]) << 64 | u128::from(self.ends[1]));
        state.write_usize(self.len);
        if self.len > size_of_val(&self.ends) {
            state.write(self.middle.as_ref());
        }
    }
}

impl hashbrown::Equivalent<Text> for Text<&[u8]> {
    #[inline(always)]
    fn equivalent(&self, other: &Text) -> bool {
        (self.len, self.ends[0], self.ends[1]) == (other.len, other.ends[0], other.ends[1])
            && (self.middle.is_empty() || *self.middle == *other.middle)
    }
}

#[cfg(test)]
mod tests {
    use hashbrown::Equivalent;

    use super::*;

    #[test]
    fn every_byte_and_the_length_tell_texts_apart() {
        for len in 0..40 {
            let plain = vec![0; len];
            let owned = Text::of(&plain).to_owned();
            assert!(Text::of(&plain).equivalent(&owned));
            assert!(!Text::of(&vec![0; len + 1]).equivalent(&owned));
            for at in 0..len {
                let mut other = plain.clone();
                other[at] = 1;
                assert!(!Text::of(&other).equivalent(&owned), "byte {at} of {len}");
            }
        }
    }
}
