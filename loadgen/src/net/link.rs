//! One AMQP connection: the handshake, heartbeats, and requests that wait for a reply.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use leveret::protocol::method::*;
use leveret::protocol::{Frame, FrameKind, LongStr, PROTOCOL_HEADER, ReplyCode, Table, TableBuf, frame};
use mio::event::Event;
use mio::{Interest, Registry, Token};
use rustls::{ClientConfig, ClientConnection};

use super::socket::{Socket, tls_config};
use super::{Scheme, Uri, Wire};
use crate::clock::SECOND;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::units::printable;

/// Requests are pipelined this deep, so that a broker has little left to do when a run is cut short.
const MAX_OPEN_CALLS: usize = 64;
const FIRST_INBOX: usize = 1024;
const NOT_AMQP: &str = "the broker sent something that is not AMQP 0-9-1";

/// Opens connections to the nodes of one broker, in turn.
pub struct Dialer {
    nodes: Vec<(Rc<Uri>, Vec<SocketAddr>)>,
    next: usize,
    tls: Option<Arc<ClientConfig>>,
    registry: Registry,
    settings: Settings,
}

impl Dialer {
    pub fn new(uris: &[Uri], ca_file: Option<&Path>, registry: &Registry, settings: &Settings) -> Result<Self> {
        let resolve = |uri: &Uri| {
            let addresses = (&*uri.host, uri.port).to_socket_addrs().with_context(|| format!("cannot find {uri}"))?;
            Ok((Rc::new(uri.clone()), addresses.collect()))
        };
        Ok(Self {
            nodes: uris.iter().map(resolve).collect::<Result<_>>()?,
            next: 0,
            tls: uris.iter().any(|uri| uri.scheme == Scheme::Amqps).then(|| tls_config(ca_file)).transpose()?,
            registry: registry.try_clone()?,
            settings: settings.clone(),
        })
    }

    pub fn is_relay(&self) -> bool {
        self.nodes[0].0.scheme == Scheme::Relay
    }

    pub fn dial(&mut self, token: Token) -> Result<Link> {
        let (uri, addresses) = &self.nodes[self.next % self.nodes.len()];
        self.next += 1;
        let timeout = Duration::from_secs_f64(self.settings.timeout);
        let mut stream = Err(ErrorKind::NotFound.into());
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, timeout));
        }
        let stream = stream.with_context(|| format!("cannot connect to {uri}"))?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut stream = mio::net::TcpStream::from_std(stream);
        self.registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let tls = match self.tls.clone().filter(|_| uri.scheme == Scheme::Amqps) {
            Some(config) => Some(ClientConnection::new(config, uri.host.clone().try_into()?)?),
            None => None,
        };
        let mut wire = Wire::new(Socket::new(stream, tls), self.settings.writes, self.settings.framemax as u32);
        let state = if uri.scheme == Scheme::Relay { State::Relayed } else { State::Opening };
        if state == State::Opening {
            wire.out.extend_from_slice(PROTOCOL_HEADER);
        }
        Ok(Link {
            wire,
            inbox: vec![0; FIRST_INBOX],
            filled: 0,
            inbox_goal: 2 * self.settings.batch,
            readable: false,
            hung_up: false,
            peer: Peer::default(),
            uri: uri.clone(),
            state,
            heartbeat: self.settings.heartbeat,
            next_beat: 0,
            calls: VecDeque::new(),
            open_calls: 0,
        })
    }
}

/// What the broker has said on a connection.
#[derive(Debug, Default)]
pub struct Peer {
    pub product: String,
    pub version: String,
    /// Why it blocks publishers, while it does.
    pub blocked: Option<String>,
    pub replies: u64,
    /// The sum of the message counts in every `queue.declare-ok`.
    pub messages: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Opening,
    Open,
    Closed,
    /// There is no broker at the other end, and so no handshake and no requests.
    Relayed,
}

/// The frames of one read.
pub struct Frames<'a> {
    rest: &'a [u8],
    frame_max: u32,
}

impl<'a> Frames<'a> {
    #[inline]
    fn peek(&self) -> Result<Option<Frame<'a>>> {
        Frame::parse(self.rest, self.frame_max).context(NOT_AMQP)
    }

    /// The next frame, if all of it is there and it is for this channel.
    #[inline]
    pub fn next_on(&mut self, channel: u16) -> Result<Option<Frame<'a>>> {
        let frame = self.peek()?.filter(|frame| frame.channel == channel);
        self.rest = &self.rest[frame.map_or(0, |frame| frame.wire_len())..];
        Ok(frame)
    }
}

pub struct Link {
    pub wire: Wire,
    pub peer: Peer,
    inbox: Vec<u8>,
    filled: usize,
    /// The inbox doubles up to this size when reads fill it, and beyond only for a larger frame.
    inbox_goal: usize,
    readable: bool,
    hung_up: bool,
    uri: Rc<Uri>,
    state: State,
    heartbeat: Option<u16>,
    next_beat: u64,
    calls: VecDeque<Vec<u8>>,
    open_calls: usize,
}

impl Link {
    /// Queues a request that the broker answers with one method.
    pub fn call(&mut self, channel: u16, method: &impl Encode) {
        if self.state != State::Relayed {
            let mut request = Vec::new();
            frame::write_method(&mut request, channel, method);
            self.calls.push_back(request);
        }
    }

    pub fn close(&mut self) {
        if self.state != State::Closed {
            self.call(0, &ConnectionClose { code: ReplyCode::Success as u16, ..Default::default() });
        }
    }

    /// Whether every request has been answered and every byte has gone.
    pub fn is_settled(&self) -> bool {
        self.state != State::Opening && self.open_calls == 0 && self.calls.is_empty() && self.wire.unsent() == 0
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.wire.writable |= event.is_writable();
    }

    /// Queues a heartbeat if one is due, and says so.
    pub fn beat(&mut self, now: u64) -> bool {
        let interval = u64::from(self.heartbeat.unwrap_or(0)) * SECOND / 2;
        let due = self.state == State::Open && interval > 0 && now >= self.next_beat;
        if due {
            if self.next_beat > 0 {
                self.wire.out.extend_from_slice(&frame::HEARTBEAT);
            }
            self.next_beat = now + interval;
        }
        due
    }

    pub fn flush(&mut self) -> Result<()> {
        while self.state == State::Open && self.open_calls < MAX_OPEN_CALLS {
            let Some(request) = self.calls.pop_front() else { break };
            self.wire.out.extend_from_slice(&request);
            self.open_calls += 1;
        }
        if self.state == State::Closed {
            return Ok(());
        }
        self.wire.flush().with_context(|| format!("lost the connection to {}", self.uri))
    }

    /// Reads once, and says whether anything came.
    pub fn read(&mut self) -> Result<bool> {
        if !self.readable || self.state == State::Closed {
            self.readable = false;
            return Ok(false);
        }
        match self.wire.socket.read(&mut self.inbox[self.filled..]) {
            Ok(0) => bail!("{} hung up", self.uri),
            Ok(len) => self.filled += len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                return Ok(false);
            }
            Err(error) => return Err(error).with_context(|| format!("lost the connection to {}", self.uri)),
        }
        // A short read emptied the socket, which saves the call that would say so.
        self.readable = self.filled == self.inbox.len() || self.hung_up;
        Ok(true)
    }

    /// Lets `traffic` take each channel's run of frames, and deals with any frame that it hands back.
    #[inline]
    pub fn dispatch(
        &mut self,
        mut traffic: impl for<'a> FnMut(u16, &mut Frames<'a>, &mut Wire) -> Result<Option<Frame<'a>>>,
    ) -> Result<()> {
        let mut inbox = std::mem::take(&mut self.inbox);
        let mut frames = Frames { rest: &inbox[..self.filled], frame_max: self.wire.frame_max };
        while let Some(Frame { channel, .. }) = frames.peek()? {
            if let Some(frame) = traffic(channel, &mut frames, &mut self.wire)? {
                self.control(frame)?;
            }
        }
        let (kept, was_full) = (frames.rest.len(), self.filled == inbox.len());
        inbox.copy_within(self.filled - kept..self.filled, 0);
        if was_full && (inbox.len() < self.inbox_goal || kept == inbox.len()) {
            inbox.resize(inbox.len() * 2, 0);
        }
        (self.inbox, self.filled) = (inbox, kept);
        Ok(())
    }

    #[inline(never)]
    fn control(&mut self, frame: Frame) -> Result<()> {
        match frame.kind {
            FrameKind::Method => {}
            FrameKind::Heartbeat => return Ok(()),
            FrameKind::Header | FrameKind::Body => bail!("content arrived on channel {} unasked", frame.channel),
        }
        match Method::parse(frame.payload).context(NOT_AMQP)? {
            Method::ConnectionStart(start) => self.log_in(start.properties)?,
            Method::ConnectionTune(tune) => self.tune(tune)?,
            Method::ConnectionOpenOk(_) => {
                self.state = State::Open;
                self.peer.replies += 1;
            }
            Method::ConnectionBlocked(blocked) => self.peer.blocked = Some(printable(blocked.reason)),
            Method::ConnectionUnblocked(_) => self.peer.blocked = None,
            Method::ConnectionClose(ConnectionClose { code, text, .. }) => {
                // The run is over either way, and the broker's reason matters more than a failed write.
                let _ = self.wire.send(0, &ConnectionCloseOk {}).and_then(|()| self.wire.flush());
                return Err(self.closed("connection", code, text));
            }
            Method::ChannelClose(ChannelClose { code, text, .. }) => return Err(self.closed("channel", code, text)),
            Method::BasicCancel(_) => bail!("the broker cancelled a consumer"),
            reply if reply.name().ends_with("-ok") && self.open_calls > 0 => {
                self.open_calls -= 1;
                self.peer.replies += 1;
                match reply {
                    Method::QueueDeclareOk(declared) => self.peer.messages += u64::from(declared.messages),
                    Method::ConnectionCloseOk(_) => {
                        self.state = State::Closed;
                        self.wire.socket.reset_on_drop()?;
                    }
                    _ => {}
                }
            }
            other => bail!("the broker sent {} unasked", other.name()),
        }
        Ok(())
    }

    fn closed(&self, what: &str, code: u16, text: &str) -> anyhow::Error {
        use ReplyCode::*;
        let reason = format!("the broker closed the {what}: {code} {}", printable(text));
        let refusals = [AccessRefused, PreconditionFailed, CommandInvalid, ResourceError, NotAllowed, NotImplemented];
        if self.state == State::Open && refusals.iter().any(|refusal| *refusal as u16 == code) {
            Failure::Refused(reason).into()
        } else {
            anyhow!(reason)
        }
    }

    fn log_in(&mut self, server: Table) -> Result<()> {
        let text = |name| printable(server.get(name).and_then(|value| value.as_str()).unwrap_or_default());
        // leveret's `version` is that of the RabbitMQ release whose behaviour it follows.
        let version = if server.get("leveret_version").is_some() { "leveret_version" } else { "version" };
        (self.peer.product, self.peer.version) = (text("product"), text(version));
        let capabilities =
            ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];
        let capabilities: TableBuf = capabilities.into_iter().map(|name| (name, true.into())).collect();
        let properties = TableBuf::new().with("product", "loadgen").with("capabilities", &capabilities);
        let response = format!("\0{}\0{}", self.uri.user, self.uri.password);
        let (properties, response) = (properties.as_table(), LongStr(response.as_bytes()));
        Ok(self.wire.send(0, &ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" })?)
    }

    fn tune(&mut self, offer: ConnectionTune) -> Result<()> {
        if offer.frame_max != 0 {
            anyhow::ensure!(offer.frame_max >= 4096, "the broker's frame_max of {} is too small", offer.frame_max);
            self.wire.frame_max = self.wire.frame_max.min(offer.frame_max);
        }
        let heartbeat = *self.heartbeat.get_or_insert(offer.heartbeat);
        let frame_max = self.wire.frame_max;
        self.wire.send(0, &ConnectionTuneOk { channel_max: offer.channel_max, frame_max, heartbeat })?;
        Ok(self.wire.send(0, &ConnectionOpen { vhost: &self.uri.vhost, ..Default::default() })?)
    }
}
