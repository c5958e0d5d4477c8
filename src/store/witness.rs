//! A record, outside the definitions' own file, of how far they have come.
//!
//! It exposes a file that was put back from a backup, with which a start would delete the messages of newer queues.
//! It is written after each commit and never synced, so a crash can leave it behind the truth but not ahead.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::StoreError;
use super::checksum::{CHECKSUM_LEN, seal, unseal};
use super::error::Result;

/// Room for two numbers of any size, so that each write covers the last.
const CONTENT_LEN: usize = 20;

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub struct Age {
    pub runs: u64,
    pub saves: u64,
}

pub struct Witness(pub(super) PathBuf);

impl Witness {
    /// One that a crash tore has seen nothing.
    pub fn read(&self) -> Result<Age> {
        match fs::read(&self.0) {
            Ok(bytes) => Ok(unseal(&bytes).and_then(|content| postcard::from_bytes(content).ok()).unwrap_or_default()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Age::default()),
            Err(source) => Err(StoreError::Io { action: "read", path: self.0.clone(), source }),
        }
    }

    pub fn write(&self, age: Age) -> Result<()> {
        let mut bytes = [0; CONTENT_LEN + CHECKSUM_LEN];
        postcard::to_slice(&age, &mut bytes[..CONTENT_LEN]).expect("there is room");
        seal(&mut bytes);
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&self.0);
        let written = file.and_then(|mut file| file.write_all(&bytes));
        written.map_err(|source| StoreError::Io { action: "write", path: self.0.clone(), source })
    }
}
