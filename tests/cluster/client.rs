//! Just enough of an AMQP client: one channel, and blocking calls.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use leveret::protocol::frame::{write_content, write_method};
use leveret::protocol::method::*;
use leveret::protocol::{Encode, Frame, FrameKind, LongStr, PROTOCOL_HEADER, Properties, TableBuf};

use crate::rig::{PATIENCE, amqp_address};

const FRAME_MAX: u32 = 128 << 10;
/// A delivery mode of 2, and nothing else.
const PERSISTENT: &[u8] = &[0x10, 0, 2];

pub struct Client {
    socket: TcpStream,
    input: Vec<u8>,
    published: u64,
    /// The delivery whose body comes next.
    delivery: Option<(String, u64, bool)>,
}

pub enum Incoming {
    Delivery { queue: String, tag: u64, redelivered: bool, body: Vec<u8> },
    Confirm { tag: u64, multiple: bool, accepted: bool },
    Declared { messages: u32 },
    Blocked,
    Cancelled,
    Answer,
}

impl Client {
    pub fn connect(node: u8) -> io::Result<Self> {
        Self::connect_in_mode(node, &ConfirmSelect::default())
    }

    pub fn connect_in_mode(node: u8, select: &impl Encode) -> io::Result<Self> {
        let mut socket = TcpStream::connect_timeout(&amqp_address(node), Duration::from_secs(1))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_millis(2)))?;
        socket.write_all(PROTOCOL_HEADER)?;
        let mut client = Self { socket, input: Vec::new(), published: 0, delivery: None };
        client.next()?;
        let response = LongStr(b"\0tester\0tester");
        let (mut capabilities, mut properties) = (TableBuf::new(), TableBuf::new());
        capabilities.push("connection.blocked", true);
        capabilities.push("consumer_cancel_notify", true);
        properties.push("capabilities", &capabilities);
        let properties = properties.as_table();
        client.send(0, &ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" })?;
        client.next()?;
        client.send(0, &ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 })?;
        client.send(0, &ConnectionOpen { vhost: "/", ..Default::default() })?;
        client.next()?;
        client.call(&ChannelOpen::default())?;
        client.call(select)?;
        client.call(&BasicQos { count: 64, ..Default::default() })?;
        Ok(client)
    }

    fn send(&mut self, channel: u16, method: &impl Encode) -> io::Result<()> {
        let mut frame = Vec::new();
        write_method(&mut frame, channel, method);
        self.socket.write_all(&frame)
    }

    pub fn call(&mut self, method: &impl Encode) -> io::Result<Incoming> {
        self.send(1, method)?;
        self.next()
    }

    /// Declares a durable queue of the type that its name ends in, and returns how many messages it has ready.
    pub fn declare(&mut self, queue: &str) -> io::Result<u32> {
        let (mut arguments, kind) = (TableBuf::new(), queue.rsplit('-').next().unwrap());
        arguments.push("x-queue-type", kind);
        if kind == "quorum" {
            arguments.push("x-delivery-limit", -1i64);
        }
        match self.call(&QueueDeclare {
            queue,
            durable: true,
            arguments: arguments.as_table(),
            ..Default::default()
        })? {
            Incoming::Declared { messages } => Ok(messages),
            _ => Err(io::Error::other("no answer to a declaration")),
        }
    }

    pub fn consume(&mut self, queue: &str) -> io::Result<()> {
        let mut arguments = TableBuf::new();
        if queue.ends_with("stream") {
            arguments.push("x-stream-offset", "first");
        }
        let arguments = arguments.as_table();
        self.send(1, &BasicConsume { queue, consumer: queue, nowait: true, arguments, ..Default::default() })
    }

    pub fn publish(&mut self, queue: &str, body: &[u8]) -> io::Result<()> {
        let mut frames = Vec::new();
        write_method(&mut frames, 1, &BasicPublish { key: queue.as_bytes(), mandatory: true, ..Default::default() });
        write_content(&mut frames, 1, Properties::parse(PERSISTENT).unwrap(), body, FRAME_MAX);
        self.published += 1;
        self.socket.write_all(&frames)
    }

    /// Publishes, and waits until all are confirmed.
    pub fn fill(&mut self, messages: impl IntoIterator<Item = (impl AsRef<str>, Vec<u8>)>) {
        let mut open = BTreeSet::new();
        for (queue, body) in messages {
            self.publish(queue.as_ref(), &body).unwrap();
            open.insert(self.published);
        }
        while !open.is_empty() {
            let Incoming::Confirm { tag, multiple, accepted } = self.next().unwrap() else { continue };
            assert!(accepted, "publish {tag} was nacked");
            open.retain(|&number| number > tag || (number < tag && !multiple));
        }
    }

    /// The next deliveries, each with whether it is marked redelivered. They stay unacknowledged unless `ack`.
    pub fn receive(&mut self, count: usize, ack: bool) -> Vec<(Vec<u8>, bool)> {
        let mut received = Vec::new();
        while received.len() < count {
            if let Incoming::Delivery { tag, redelivered, body, .. } = self.next().unwrap() {
                ack.then(|| self.ack(tag).unwrap());
                received.push((body, redelivered));
            }
        }
        received
    }

    pub fn ack(&mut self, tag: u64) -> io::Result<()> {
        self.send(1, &BasicAck { tag, multiple: false })
    }

    /// What it holds is back in its queues afterwards.
    pub fn close(mut self) -> io::Result<()> {
        self.send(0, &ConnectionClose::default())?;
        while !matches!(self.next()?, Incoming::Answer) {}
        Ok(())
    }

    pub fn next(&mut self) -> io::Result<Incoming> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(incoming) = self.poll()? {
                return Ok(incoming);
            }
        }
        panic!("a node has left a client without an answer")
    }

    /// `None` after a few milliseconds of silence. A close by the broker is an error.
    pub fn poll(&mut self) -> io::Result<Option<Incoming>> {
        loop {
            let Some(frame) = Frame::parse(&self.input, FRAME_MAX).unwrap() else {
                let mut buffer = [0; 16 << 10];
                match self.socket.read(&mut buffer) {
                    Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Ok(len) => self.input.extend_from_slice(&buffer[..len]),
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                        return Ok(None);
                    }
                    Err(error) => return Err(error),
                }
                continue;
            };
            let incoming = match frame.kind {
                FrameKind::Method => match Method::parse(frame.payload).unwrap() {
                    Method::BasicDeliver(it) => {
                        self.delivery = Some((String::from_utf8_lossy(it.consumer).into(), it.tag, it.redelivered));
                        None
                    }
                    Method::BasicAck(BasicAck { tag, multiple }) => {
                        Some(Incoming::Confirm { tag, multiple, accepted: true })
                    }
                    Method::BasicNack(BasicNack { tag, multiple, .. }) => {
                        Some(Incoming::Confirm { tag, multiple, accepted: false })
                    }
                    Method::QueueDeclareOk(it) => Some(Incoming::Declared { messages: it.messages }),
                    Method::ConnectionBlocked(_) => Some(Incoming::Blocked),
                    Method::BasicCancel(_) => Some(Incoming::Cancelled),
                    Method::ConnectionClose(ConnectionClose { code, text, .. }) => {
                        return Err(io::Error::other(format!("{code} {text}")));
                    }
                    Method::ChannelClose(it) if (it.class, it.method) == (TxCommit::ID.class, TxCommit::ID.method) => {
                        return Err(io::Error::other(format!("{} {}", it.code, it.text)));
                    }
                    method @ (Method::ChannelClose(_) | Method::BasicReturn(_)) => {
                        panic!("a queue has gone: {method:?}")
                    }
                    _ => Some(Incoming::Answer),
                },
                FrameKind::Body => self.delivery.take().map(|(queue, tag, redelivered)| Incoming::Delivery {
                    queue,
                    tag,
                    redelivered,
                    body: frame.payload.into(),
                }),
                FrameKind::Header | FrameKind::Heartbeat => None,
            };
            self.input.drain(..frame.wire_len());
            if incoming.is_some() {
                return Ok(incoming);
            }
        }
    }
}
