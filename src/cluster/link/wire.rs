//! What linked nodes say to each other. A frame is its length in four bytes, which count themselves, and postcard.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::cluster::raft::{Request, Response};
use crate::cluster::status::Status;
use crate::mail::{Batch, Scope};

/// Nodes link only if this is the same. It rises with any change to what crosses a link, or to the topology's rules.
pub const PROTOCOL: u32 = 1;

const MAX_FRAME_BYTES: usize = 1 << 30;
/// A reader's buffer shrinks back to this after a larger frame.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub enum Frame<B = Box<Batch>> {
    Status(Arc<Status>),
    /// The sender's shards all have this version of the topology.
    Applied(u64),
    Request(u64, Request),
    Response(u64, Option<Response>),
    /// The sender has begun or ceased to serve a group.
    Reign {
        group: u8,
        reign: u64,
        serving: bool,
    },
    Mail(Envelope, B),
}

/// The session that a batch belongs to. A node's reign is always 0, since its link stands for its session.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Envelope {
    pub from: Scope,
    pub from_reign: u64,
    pub to_reign: u64,
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<T> {
    let len = (stream.read_u32_le().await? as usize).wrapping_sub(4);
    if len > MAX_FRAME_BYTES {
        return Err(io::Error::other("it sent a frame of more than 1 GiB"));
    }
    buffer.clear();
    buffer.reserve(len.min(KEPT_BYTES));
    while buffer.len() < len {
        if (&mut *stream).take((len - buffer.len()) as u64).read_buf(buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let value = postcard::from_bytes(buffer).map_err(|error| io::Error::other(format!("it sent a bad frame: {error}")));
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
    value
}
