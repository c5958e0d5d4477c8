//! The client's end of a socket: it reads frames, answers closes, and notes what each channel has heard.
//!
//! It fails the test if the broker breaks the protocol, such as by confirming a message twice.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::BytesMut;
use leveret::protocol::method::{ChannelCloseOk, ConnectionCloseOk};
use leveret::protocol::{ContentHeader, Encode, Frame, FrameKind, Method, Properties, frame};

use super::Delivery;

pub type Wire = Rc<RefCell<Endpoint>>;

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    /// Whether it announces that it understands `connection.blocked` and `basic.cancel`.
    pub capable: bool,
    /// How much the socket holds for a client that does not read.
    pub socket_bytes: usize,
    pub product: &'static str,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { frame_max: 131_072, heartbeat_seconds: 0, capable: true, socket_bytes: 256 << 10, product: "simulation" }
    }
}

#[derive(Default)]
pub struct Endpoint {
    pub tuning: Tuning,
    pub to_broker: BytesMut,
    pub to_client: BytesMut,
    /// The start of a frame that has been read.
    partial: BytesMut,
    pub deaf: bool,
    /// It sends no heartbeats.
    pub silent: bool,
    last_heartbeat: u64,
    /// The client has closed the socket, or the broker has.
    pub hung_up: bool,
    pub cut_off: bool,
    /// The code of the broker's `connection.close`.
    pub close_code: Option<u16>,
    pub blocked: bool,
    pub heartbeats: usize,
    pub channels: BTreeMap<u16, Channel>,
}

#[derive(Default)]
pub struct Channel {
    pub asked: usize,
    pub answered: usize,
    pub deliveries: Vec<Delivery>,
    last_tag: u64,
    /// The delivery whose content is arriving: its properties, its size and its body so far.
    incoming: Option<(Delivery, Vec<u8>, usize, Vec<u8>)>,
    /// How many messages it has published in confirm mode.
    pub published: Option<u64>,
    pub unconfirmed: BTreeSet<u64>,
    pub confirmed: Vec<u64>,
    pub refused: Vec<u64>,
    pub cancelled: Vec<String>,
    /// The code and the text of the broker's `channel.close`.
    pub closed: Option<(u16, String)>,
}

impl Endpoint {
    pub fn new(tuning: Tuning, now: u64) -> Wire {
        Rc::new(RefCell::new(Self { tuning, last_heartbeat: now, ..Self::default() }))
    }

    pub fn room(&self) -> usize {
        self.tuning.socket_bytes - self.to_client.len()
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if !self.hung_up && self.close_code.is_none() {
            self.to_broker.extend_from_slice(bytes);
        }
    }

    pub fn send(&mut self, channel: u16, method: &impl Encode) {
        let mut bytes = Vec::new();
        frame::write_method(&mut bytes, channel, method);
        self.write(&bytes);
    }

    pub fn next_heartbeat(&self) -> Option<u64> {
        let interval = u64::from(self.tuning.heartbeat_seconds) * 500;
        (interval > 0 && !self.silent).then_some(self.last_heartbeat + interval)
    }

    fn can_read(&self) -> bool {
        !self.deaf && !self.hung_up && !self.to_client.is_empty()
    }

    pub fn wants_to_act(&self, now: u64) -> bool {
        self.can_read() || self.next_heartbeat().is_some_and(|due| due <= now)
    }

    pub fn act(&mut self, now: u64) {
        if self.next_heartbeat().is_some_and(|due| due <= now) {
            self.last_heartbeat = now;
            self.write(&frame::HEARTBEAT);
        }
        if !self.can_read() {
            return;
        }
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.unsplit(self.to_client.split());
        let mut rest = &bytes[..];
        while let Some(frame) = Frame::parse(rest, self.tuning.frame_max).expect("the broker's frames are well formed")
        {
            rest = &rest[frame.wire_len()..];
            self.hear(frame, now);
        }
        self.partial = rest.into();
    }

    /// The broker has closed the socket. What it wrote before still arrives.
    pub fn cut_off(&mut self, now: u64) {
        self.act(now);
        self.cut_off = true;
    }

    fn hear(&mut self, frame: Frame, now: u64) {
        let channel = self.channels.entry(frame.channel).or_default();
        if frame.kind == FrameKind::Heartbeat {
            return self.heartbeats += 1;
        } else if frame.kind != FrameKind::Method {
            return channel.hear_content(frame, now);
        }
        assert!(channel.incoming.is_none(), "a method came in the middle of a message");
        match Method::parse(frame.payload).expect("the broker's methods are well formed") {
            Method::ConnectionClose(close) => {
                self.send(0, &ConnectionCloseOk {});
                self.close_code = Some(close.code);
            }
            Method::ConnectionCloseOk(_) => {
                channel.answer(frame);
                self.hung_up = true;
            }
            Method::ConnectionBlocked(_) => assert!(!std::mem::replace(&mut self.blocked, true), "blocked twice"),
            Method::ConnectionUnblocked(_) => assert!(std::mem::take(&mut self.blocked), "it was not blocked"),
            Method::ChannelClose(close) => {
                channel.closed = Some((close.code, close.text.into()));
                self.send(frame.channel, &ChannelCloseOk {});
            }
            Method::BasicDeliver(it) => channel.expect_content(it.consumer, it.tag, it.redelivered),
            Method::BasicGetOk(it) => channel.expect_content(b"", it.tag, it.redelivered),
            Method::BasicAck(it) => channel.conclude(it.tag, it.multiple, true),
            Method::BasicNack(it) => channel.conclude(it.tag, it.multiple, false),
            Method::BasicCancel(it) => channel.cancelled.push(it.consumer.into()),
            _ => channel.answer(frame),
        }
    }
}

impl Channel {
    fn answer(&mut self, frame: Frame) {
        assert!(self.answered < self.asked, "nobody asked for {:?}", Method::parse(frame.payload));
        self.answered += 1;
    }

    fn expect_content(&mut self, consumer: &[u8], tag: u64, redelivered: bool) {
        self.last_tag += 1;
        assert_eq!(tag, self.last_tag, "delivery tags count up");
        let consumer = String::from_utf8_lossy(consumer).into();
        self.incoming = Some((Delivery { consumer, tag, redelivered, ..Delivery::default() }, vec![], 0, vec![]));
    }

    fn hear_content(&mut self, frame: Frame, now: u64) {
        let (_, properties, size, body) = self.incoming.as_mut().expect("content follows its method");
        if frame.kind == FrameKind::Header {
            let header = ContentHeader::parse(frame.payload).expect("the broker's headers are well formed");
            (*properties, *size) = (header.properties.as_bytes().into(), header.body_size as usize);
        } else {
            body.extend_from_slice(frame.payload);
        }
        if let Some((delivery, properties, _, body)) = self.incoming.take_if(|(_, _, size, body)| body.len() >= *size) {
            // A `basic.get` is answered once its message is whole.
            self.answered += usize::from(delivery.consumer.is_empty());
            self.deliveries
                .push(Delivery { at: now, ..delivery }.with_content(Properties::trusted(&properties), &body));
        }
    }

    fn conclude(&mut self, tag: u64, multiple: bool, accepted: bool) {
        assert!(self.unconfirmed.contains(&tag), "message {tag} awaits no confirm");
        let covered = self.unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_| true);
        if accepted { &mut self.confirmed } else { &mut self.refused }.extend(covered);
    }
}
