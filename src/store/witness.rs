//! How many commits the definitions have had, noted beside the messages.
//!
//! It exposes definitions that were put back from a backup, with which a start would delete the messages of newer
//! queues. It is written after each commit and never synced, so a crash can leave it behind the truth but not ahead.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::StoreError;
use super::checksum::{CHECKSUM_LEN, seal, unseal};
use super::error::Result;

pub struct Witness(pub(super) PathBuf);

impl Witness {
    /// One that a crash tore has seen nothing.
    pub fn read(&self) -> Result<u64> {
        match fs::read(&self.0) {
            Ok(bytes) => Ok(unseal(&bytes).and_then(|count| count.try_into().ok()).map_or(0, u64::from_le_bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            Err(source) => Err(StoreError::Io { action: "read", path: self.0.clone(), source }),
        }
    }

    /// A witness that is behind accuses nobody falsely, so a full disk need not stop the broker here.
    pub fn write(&self, commits: u64) {
        let mut bytes = [&commits.to_le_bytes()[..], &[0; CHECKSUM_LEN]].concat();
        seal(&mut bytes);
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&self.0);
        if let Err(error) = file.and_then(|mut file| file.write_all(&bytes)) {
            tracing::warn!(%error, path = ?self.0, "cannot count a change to the definitions");
        }
    }
}
