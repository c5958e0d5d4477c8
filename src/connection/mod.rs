//! A connection's state machine: bytes and mail in, mail and bytes out.
//!
//! Frames are handled strictly in order. One that cannot be handled yet, because its channel awaits an answer or
//! publishers must wait, stalls those behind it. The socket is then left unread, and TCP slows the client.

mod channel;
mod closing;
mod context;
mod flow;
mod handshake;
mod heartbeat;
mod input;
mod output;
mod permits;
mod report;
mod roaming;
mod sasl;
mod session;
mod unfinished;

use std::sync::Arc;

use ahash::HashMap;

pub use context::{Common, Context};
pub use handshake::{FRAME_MAX, Login, RABBITMQ_VERSION, REFUSAL_DELAY};
pub use output::Output;
pub use unfinished::SharedRoom;

use crate::mail::{Address, Batch, Confirm, Delivery, Notice, Peer, Reply, Scope};
use crate::protocol::method::{ChannelOpenOk, ConnectionUpdateSecretOk};
use crate::protocol::{Exception, Frame, FrameKind, Method, PROTOCOL_HEADER, ReplyCode, TableBuf};
use crate::topology::ConnectionId;
use channel::{Channel, Fault};
use handshake::Step;
use heartbeat::Heartbeat;
use input::Input;
use roaming::Roaming;
use session::Session;

pub struct Connection {
    peer: Peer,
    phase: Phase,
    /// When the phase must be over.
    deadline: Option<u64>,
    input: Input,
    session: Session,
    channels: HashMap<u16, Box<Channel>>,
    channel_max: u16,
    heartbeat: Heartbeat,
    roaming: Roaming,
    /// What the client has said of itself.
    properties: TableBuf,
    mechanism: &'static str,
    connected_at: u64,
}

enum Phase {
    Handshake(Step),
    Open,
    /// The broker has sent `connection.close` or `close-ok`, and discards frames until the answer or the end.
    Closing,
    /// The same, but frames cannot be told apart any more.
    Garbled,
    /// The client has sent `connection.close`. It is answered once this many queues have let go of it, or at the deadline.
    Leaving(usize),
    /// Only output is left.
    Done,
}

impl Connection {
    pub fn new(id: ConnectionId, peer: Peer, room: Arc<SharedRoom>, now: u64) -> Self {
        Self {
            peer,
            phase: Phase::Handshake(Step::Greeting),
            deadline: Some(now + handshake::TIMEOUT),
            input: Input::default(),
            session: Session::new(id, room),
            channels: HashMap::default(),
            channel_max: 0,
            heartbeat: Heartbeat::off(now),
            roaming: Roaming::Free,
            properties: TableBuf::new(),
            mechanism: "",
            connected_at: now,
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.session.id
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.session.output
    }

    /// Handles whole frames from the start of `input`, and leaves it at the first that must wait or is incomplete.
    fn process(&mut self, input: &mut &[u8], cx: &mut Context) {
        self.input.stalled = false;
        while !input.is_empty() && !self.input.stalled {
            let paused = self.must_pause(cx);
            match self.phase {
                Phase::Handshake(Step::Greeting) => {
                    let Some((header, rest)) = input.split_first_chunk() else { return };
                    *input = rest;
                    self.greet(header == PROTOCOL_HEADER, cx);
                }
                Phase::Handshake(Step::Verifying { .. } | Step::Refused) => self.input.stalled = true,
                Phase::Garbled | Phase::Leaving(_) | Phase::Done => *input = &[],
                Phase::Open if paused => self.input.stalled = true,
                _ => match Frame::parse(input, self.session.frame_max) {
                    Ok(Some(frame)) if self.asks_to_move(frame, cx) => self.input.stalled = true,
                    Ok(Some(frame)) => self.dispatch(frame, input, cx),
                    Ok(None) => return,
                    Err(error) => self.lose_framing(error.into(), cx),
                },
            }
        }
    }

    /// `input` starts with `frame`.
    #[inline]
    fn dispatch(&mut self, frame: Frame, input: &mut &[u8], cx: &mut Context) {
        if let Some(channel) = self.channels.get_mut(&frame.channel) {
            let outcome = channel.read(input, &mut self.session, cx);
            self.input.stalled = matches!(outcome, Ok(channel::Stop::Stalled));
            return self.after_channel(frame.channel, outcome.map(drop), cx);
        }
        *input = &input[frame.wire_len()..];
        cx.fuel -= Context::FUEL_PER_METHOD;
        if let Err(exception) = self.control(frame, cx) {
            self.close(exception, Fault::blame(frame), cx);
        }
    }

    /// A frame that belongs to no open channel.
    fn control(&mut self, frame: Frame, cx: &mut Context) -> Result<(), Exception> {
        let method = match frame.kind {
            FrameKind::Heartbeat if frame.channel == 0 => return Ok(()),
            FrameKind::Method => Method::parse(frame.payload).map_err(Exception::from),
            kind if frame.channel == 0 => {
                Err(ReplyCode::UnexpectedFrame.because(format_args!("{kind:?} frame on channel 0")))
            }
            _ => Err(ReplyCode::ChannelError.because("expected 'channel.open'")),
        };
        match (&self.phase, frame.channel, method) {
            (_, 0, Ok(Method::ConnectionClose(_))) => self.leave(cx),
            (_, 0, Ok(Method::ConnectionCloseOk(_))) if self.has_said_goodbye() => self.end(cx),
            (Phase::Closing, ..) => {}
            (.., Err(exception)) => return Err(exception),
            (Phase::Handshake(_), 0, Ok(method)) => self.shake_hands(method, cx)?,
            (Phase::Open, 0, Ok(Method::ConnectionUpdateSecret(_))) => {
                self.session.send(0, &ConnectionUpdateSecretOk {})
            }
            (Phase::Open, 1.., Ok(Method::ChannelOpen(_))) => self.open_channel(frame.channel, cx)?,
            // The late answer to a close that crossed the client's own.
            (Phase::Open, 1.., Ok(Method::ChannelCloseOk(_))) => {}
            (_, channel, Ok(method)) => {
                let reason =
                    format_args!("unexpected method '{}' on channel {channel}, which is not open", method.name());
                return Err(ReplyCode::ChannelError.because(reason));
            }
        }
        Ok(())
    }

    fn open_channel(&mut self, number: u16, cx: &mut Context) -> Result<(), Exception> {
        if self.channels.len() >= self.channel_max.into() {
            let reason =
                format_args!("number of channels opened has reached the negotiated channel_max ({})", self.channel_max);
            return Err(ReplyCode::NotAllowed.because(reason));
        }
        self.channels.insert(number, Box::new(Channel::new(self.session.new_address(number))));
        self.session.send(number, &ChannelOpenOk::default());
        cx.common.churn.channels_opened += 1;
        Ok(())
    }

    /// Closes what a channel's fault says, and forgets a channel that has ended.
    #[inline]
    fn after_channel(&mut self, number: u16, outcome: Result<(), Fault>, cx: &mut Context) {
        match outcome {
            Ok(()) if std::mem::take(&mut self.session.channel_ended) => {
                self.channels.remove(&number);
                cx.common.churn.channels_closed += 1;
            }
            Ok(()) => {}
            Err(Fault { exception, blame }) if exception.code().is_soft() => {
                tracing::info!(peer = %self.peer.remote, channel = number, reason = ?exception.to_string(), "closing a channel");
                let channel = self.channels.get_mut(&number).expect("a channel outlives its fault");
                channel.close(&exception, blame, &mut self.session, cx);
                // What was refused may have been refused for its cost.
                cx.fuel = 0;
            }
            Err(Fault { exception, blame }) => self.close(exception, blame, cx),
        }
    }

    /// Hands mail to its channel, unless that has closed since.
    #[inline]
    fn with_channel(
        &mut self,
        to: Address,
        cx: &mut Context,
        handle: impl FnOnce(&mut Channel, &mut Session, &mut Context) -> Result<(), Fault>,
    ) {
        if let Some(channel) = self.channels.get_mut(&to.channel).filter(|channel| channel.address() == to) {
            let outcome = handle(channel, &mut self.session, cx);
            self.after_channel(to.channel, outcome, cx);
        }
    }

    #[inline]
    pub fn deliver(&mut self, delivery: &Delivery, batch: &Batch, cx: &mut Context) {
        let (run, owner) = batch.bytes(delivery.payload);
        if delivery.remaining.is_none() {
            self.session.flow.took(delivery.from, run.len());
        }
        self.with_channel(delivery.to, cx, |channel, session, cx| {
            channel.deliver(delivery, run, owner, session, cx);
            Ok(())
        });
    }

    #[inline]
    pub fn confirm(&mut self, to: Address, confirm: &Confirm, cx: &mut Context) {
        self.with_channel(to, cx, |channel, session, cx| channel.confirm(confirm, session, cx));
    }

    pub fn reply(&mut self, to: Address, reply: Reply, cx: &mut Context) {
        match to.channel {
            0 => self.released(cx),
            _ => self.with_channel(to, cx, |channel, session, cx| channel.reply(reply, session, cx)),
        }
    }

    pub fn notice(&mut self, to: Address, notice: Notice, cx: &mut Context) {
        self.with_channel(to, cx, |channel, session, cx| channel.notice(notice, session, cx));
    }

    /// A part of the cluster is out of reach.
    pub fn lose(&mut self, scope: Scope, cx: &mut Context) {
        self.session.flow.lose(scope);
        self.with_each_channel(cx, |channel, session, cx| channel.lose(scope, session, cx));
        if let Phase::Leaving(_) = self.phase {
            self.answer_close(cx);
        }
    }

    fn with_each_channel(
        &mut self,
        cx: &mut Context,
        handle: impl Fn(&mut Channel, &mut Session, &mut Context) -> Result<(), Fault>,
    ) {
        let mut addresses: Vec<_> = self.channels.values().map(|channel| channel.address()).collect();
        addresses.sort_unstable_by_key(|address| address.channel);
        addresses.into_iter().for_each(|address| self.with_channel(address, cx, &handle));
    }

    /// Writes what is cheaper said once a turn than for each message.
    fn flush(&mut self, cx: &mut Context) {
        while let Some(number) = self.session.confirming.pop() {
            self.channels
                .get_mut(&number)
                .into_iter()
                .for_each(|channel| channel.report_confirms(&mut self.session, cx));
        }
        self.announce_blocking(cx);
    }

    /// When [`Connection::tick`] is next due.
    pub fn deadline(&self) -> Option<u64> {
        self.deadline.into_iter().chain(self.heartbeat.deadline().filter(|_| self.is_open())).min()
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if self.deadline.take_if(|deadline| *deadline <= cx.now).is_some() {
            match self.phase {
                Phase::Handshake(Step::Refused) => self.refuse_login(cx),
                Phase::Handshake(_) => self.abandon("the handshake took too long", cx),
                Phase::Leaving(_) => self.answer_close(cx),
                _ => self.abandon("it did not finish closing", cx),
            }
        } else if self.is_open() {
            self.beat(cx);
        }
    }
}
