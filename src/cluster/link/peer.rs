//! One link to another node, for as long as it lasts.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use ahash::HashMap;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::hello::{Hello, admit};
use super::tls::Stream;
use super::wire::{self, Envelope, Frame};
use crate::cluster::agent::{Event, Tidings};
use crate::cluster::identity::Boot;
use crate::cluster::node::Node;
use crate::cluster::raft::{self, Request, Response};
use crate::cluster::status::Status;
use crate::cluster::vault::wrap;
use crate::mail::Batch;

/// A peer sends its status ten times a second. After this long without a word, it counts as gone.
const SILENCE: Duration = raft::LEASE;
/// How much of a peer's mail may wait for this node's shards before the rest is left in the socket.
const UNREAD_MAIL_BYTES: usize = 16 << 20;

/// A link has a connection for each, so that neither kind of bulk delays a heartbeat, nor mail the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Control,
    Bulk,
    Mail,
}

impl Line {
    pub const ALL: [Self; 3] = [Self::Control, Self::Bulk, Self::Mail];
}

pub struct Peer {
    pub number: u8,
    pub boot: Boot,
    pub version: String,
    status: Mutex<Arc<Status>>,
    lines: [mpsc::UnboundedSender<Bytes>; 3],
    unsent_mail: AtomicUsize,
    last_call: AtomicU64,
    /// `None` once the link has ended.
    calls: Mutex<Option<HashMap<u64, oneshot::Sender<Option<Response>>>>>,
    closer: mpsc::Sender<String>,
}

/// The ends of a peer's channels that its connections read.
pub struct Feeds {
    lines: [mpsc::UnboundedReceiver<Bytes>; 3],
    closed: mpsc::Receiver<String>,
}

impl Peer {
    pub fn new(Hello { number, boot, version, status, .. }: Hello) -> (Arc<Self>, Feeds) {
        let [(control, a), (bulk, b), (mail, c)] = Line::ALL.map(|_| mpsc::unbounded_channel());
        let (closer, closed) = mpsc::channel(1);
        let peer = Self {
            number,
            boot,
            version,
            status: Arc::new(status).into(),
            lines: [control, bulk, mail],
            unsent_mail: 0.into(),
            last_call: 0.into(),
            calls: Some(HashMap::default()).into(),
            closer,
        };
        (Arc::new(peer), Feeds { lines: [a, b, c], closed })
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.lock().clone()
    }

    pub fn send(&self, line: Line, frame: &Frame) {
        let size_hint = if let Frame::Request(_, request) = frame { request.size_hint() } else { 0 };
        self.push(line, wrap(frame, size_hint));
    }

    pub fn send_mail(&self, envelope: Envelope, batch: &Batch) {
        self.push(Line::Mail, wrap(&Frame::Mail(envelope, batch), batch.weight()));
    }

    fn push(&self, line: Line, bytes: Bytes) {
        if line == Line::Mail {
            self.unsent_mail.fetch_add(bytes.len(), Relaxed);
        }
        _ = self.lines[line as usize].send(bytes);
    }

    pub fn unsent_mail(&self) -> usize {
        self.unsent_mail.load(Relaxed)
    }

    /// `None` if the peer could not do it, or the link has ended.
    pub async fn call(&self, line: Line, request: Request) -> Option<Response> {
        let (id, (sender, response)) = (self.last_call.fetch_add(1, Relaxed), oneshot::channel());
        self.calls.lock().as_mut()?.insert(id, sender);
        self.send(line, &Frame::Request(id, request));
        response.await.ok()?
    }

    pub fn close(&self, reason: impl ToString) {
        _ = self.closer.try_send(reason.to_string());
    }

    /// Carries the link until one of its lines fails, and returns why.
    pub async fn run(self: &Arc<Self>, node: &Arc<Node>, streams: [Stream; 3], mut feeds: Feeds) -> String {
        let mut tasks = JoinSet::new();
        for ((line, stream), feed) in Line::ALL.into_iter().zip(streams).zip(feeds.lines) {
            let (peer, node, (reader, writer)) = (self.clone(), node.clone(), tokio::io::split(stream));
            tasks.spawn(async move {
                tokio::try_join!(peer.read(&node, line, reader), peer.write(&node, line, writer, feed))
            });
        }
        let reason = tokio::select! {
            Some(reason) = feeds.closed.recv() => reason,
            ended = tasks.join_next() => match ended {
                Some(Ok(Err(error))) if error.kind() != io::ErrorKind::UnexpectedEof => error.to_string(),
                _ => "it closed the link".into(),
            },
        };
        self.calls.lock().take();
        reason
    }

    async fn write(
        &self,
        node: &Node,
        line: Line,
        mut stream: WriteHalf<Stream>,
        mut feed: mpsc::UnboundedReceiver<Bytes>,
    ) -> io::Result<()> {
        // Small frames that are waiting share a record and a system call.
        let mut stream = tokio::io::BufWriter::with_capacity(16 << 10, &mut stream);
        while let Some(bytes) = feed.recv().await {
            stream.write_all(&bytes).await?;
            if feed.is_empty() {
                stream.flush().await?;
            }
            if line == Line::Mail {
                let before = self.unsent_mail.fetch_sub(bytes.len(), Relaxed);
                node.agent.note_drained(before, before - bytes.len());
            }
        }
        Ok(())
    }

    async fn read(self: &Arc<Self>, node: &Arc<Node>, line: Line, mut stream: ReadHalf<Stream>) -> io::Result<()> {
        let (mut buffer, room) = (Vec::new(), Arc::new(Semaphore::new(UNREAD_MAIL_BYTES)));
        let tell = |tidings| node.agent.send(Event::Heard(self.clone(), tidings));
        loop {
            let read = wire::read::<Frame>(&mut stream, &mut buffer);
            let frame = match line {
                Line::Control => timeout(SILENCE, read).await.map_err(|_| io::Error::other("it has fallen silent"))?,
                Line::Bulk | Line::Mail => read.await,
            };
            match frame? {
                Frame::Status(status) => {
                    admit(node, self.number, self.boot, &status).map_err(io::Error::other)?;
                    *self.status.lock() = status;
                }
                Frame::Request(id, request) => {
                    let (peer, node) = (self.clone(), node.clone());
                    tokio::spawn(async move {
                        let response = raft::serve(&node, request).await;
                        peer.send(Line::Control, &Frame::Response(id, response));
                    });
                }
                Frame::Response(id, response) => {
                    let caller = self.calls.lock().as_mut().and_then(|calls| calls.remove(&id));
                    _ = caller.map(|caller| caller.send(response));
                }
                Frame::Applied(version) => tell(Tidings::Applied(version)),
                Frame::Reign { group, reign, serving } => tell(Tidings::Reign { group, reign, serving }),
                Frame::Mail(_, batch) if !batch.is_sound() => return Err(io::Error::other("it sent a bad batch")),
                Frame::Mail(envelope, batch) => {
                    let weight = batch.weight().min(UNREAD_MAIL_BYTES) as u32;
                    let permit = room.clone().acquire_many_owned(weight).await.map_err(io::Error::other)?;
                    tell(Tidings::Mail(envelope, batch, permit));
                }
            }
        }
    }
}
