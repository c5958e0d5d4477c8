//! The one checksum of the format, CRC-32.

pub const CHECKSUM_LEN: usize = 4;

pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// Overwrites the last four bytes with the checksum of the others.
pub fn seal(bytes: &mut [u8]) {
    let (content, sum) = bytes.split_last_chunk_mut().expect("room for a checksum");
    *sum = checksum(content).to_le_bytes();
}

/// What [`seal`] covered, if it is unchanged.
pub fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (content, sum) = bytes.split_last_chunk()?;
    (!content.is_empty() && checksum(content).to_le_bytes() == *sum).then_some(content)
}
