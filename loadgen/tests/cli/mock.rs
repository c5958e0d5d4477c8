//! Just enough of a broker, with the default exchange only, and with one quirk at a time.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use leveret::protocol::method::*;
use leveret::protocol::{ContentHeader, Frame, FrameKind, PROTOCOL_HEADER, Properties, TableBuf, frame};

/// Smaller than loadgen's own, so that bodies are split differently each way.
const DELIVERY_FRAME_MAX: u32 = 4096;
/// The quirks that concern one message concern this one.
const VICTIM: u64 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Quirk {
    #[default]
    None,
    Lose,
    Duplicate,
    /// Counts a message more than it delivers.
    KeepCopy,
    Reorder,
    FlipByte(usize),
    Truncate,
    DropProperties,
    ChangeKey,
    Misroute,
    SkipTag,
    ConfirmTwice,
    ConfirmUnsent,
    NeverConfirm,
    Nack,
    /// Blocks the publisher, and delivers no more.
    Block,
    /// Blocks the publisher until it sends a heartbeat.
    BlockUntilHeartbeat,
    HangUp,
    RefuseQueueArguments,
    /// Answers nothing at all.
    Mute,
}

#[derive(Clone, Default)]
struct Message {
    key: String,
    properties: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Message>,
    /// Its socket, channel and last tag.
    consumer: Option<(TcpStream, u16, u64)>,
}

#[derive(Default)]
pub struct State {
    pub queues: HashMap<String, Queue>,
    /// The arguments of each declaration.
    pub declared: Vec<TableBuf>,
    pub connections: usize,
    pub published: u64,
    pub acks: u64,
    pub commits: u64,
    withheld: Vec<Message>,
}

#[derive(Clone)]
pub struct Mock {
    pub port: u16,
    quirk: Quirk,
    product: &'static str,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Mock {
    pub fn start(quirk: Quirk) -> Self {
        Self::named("Mock", quirk)
    }

    pub fn named(product: &'static str, quirk: Quirk) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), quirk, product, shared: Arc::default() };
        let server = mock.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mock = server.clone();
                thread::spawn(move || Session { mock, stream, channels: HashMap::new() }.serve());
            }
        });
        mock
    }

    pub fn uri(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn wait_for_a_message(&self) {
        let waited = self.shared.1.wait_timeout_while(self.state(), Duration::from_secs(60), |it| it.published == 0);
        assert!(!waited.unwrap().1.timed_out());
    }
}

impl Queue {
    fn push(&mut self, message: Message) {
        self.waiting.push_back(message);
        self.deliver();
    }

    fn deliver(&mut self) {
        let Some((stream, channel, tag)) = &mut self.consumer else { return };
        for Message { key, properties, body } in self.waiting.drain(..) {
            *tag += 1;
            let mut out = Vec::new();
            frame::write_method(
                &mut out,
                *channel,
                &BasicDeliver { tag: *tag, key: key.as_bytes(), ..Default::default() },
            );
            frame::write_content(&mut out, *channel, Properties::trusted(&properties), &body, DELIVERY_FRAME_MAX);
            // A consumer that found a fault has gone.
            let _ = stream.write_all(&out);
        }
    }
}

#[derive(Default)]
struct Channel {
    arriving: Message,
    body_size: usize,
    /// `None` without confirms.
    last_confirm: Option<u64>,
}

struct Session {
    mock: Mock,
    stream: TcpStream,
    channels: HashMap<u16, Channel>,
}

impl Session {
    fn serve(&mut self) -> io::Result<()> {
        self.stream.set_nodelay(true)?;
        self.stream.read_exact(&mut [0; PROTOCOL_HEADER.len()])?;
        if self.mock.quirk == Quirk::Mute {
            return io::copy(&mut self.stream, &mut io::sink()).map(drop);
        }
        self.mock.state().connections += 1;
        let properties = TableBuf::new().with("product", self.mock.product).with("version", "1.0");
        self.send(0, ConnectionStart { properties: properties.as_table(), ..Default::default() })?;
        let (mut input, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
        while let len @ 1.. = self.stream.read(&mut chunk)? {
            input.extend_from_slice(&chunk[..len]);
            let mut used = 0;
            while let Some(frame) = Frame::parse(&input[used..], 1 << 17).unwrap() {
                used += frame.wire_len();
                let mock = self.mock.clone();
                self.on_frame(frame, &mut mock.state())?;
            }
            input.drain(..used);
        }
        Ok(())
    }

    fn send(&mut self, channel: u16, method: impl Encode) -> io::Result<()> {
        let mut out = Vec::new();
        frame::write_method(&mut out, channel, &method);
        self.stream.write_all(&out)
    }

    fn on_frame(&mut self, Frame { kind, channel, payload }: Frame, state: &mut State) -> io::Result<()> {
        match kind {
            FrameKind::Method => return self.on_method(channel, Method::parse(payload).unwrap(), state),
            FrameKind::Heartbeat if self.channels.values().any(|channel| !channel.arriving.key.is_empty()) => {
                for message in std::mem::take(&mut state.withheld) {
                    state.queues.get_mut(&message.key).unwrap().push(message);
                }
                return self.send(0, ConnectionUnblocked {});
            }
            FrameKind::Heartbeat => return Ok(()),
            _ => {}
        }
        let Channel { arriving, body_size, .. } = self.channels.entry(channel).or_default();
        if kind == FrameKind::Header {
            let header = ContentHeader::parse(payload).unwrap();
            (*body_size, arriving.properties) = (header.body_size as usize, header.properties.as_bytes().into());
        } else {
            arriving.body.extend_from_slice(payload);
        }
        if arriving.body.len() == *body_size {
            let message = arriving.clone();
            self.on_message(channel, message, state)?;
        }
        Ok(())
    }

    fn on_method(&mut self, channel: u16, method: Method, state: &mut State) -> io::Result<()> {
        match method {
            Method::ConnectionStartOk(_) => self.send(0, ConnectionTune { frame_max: 1 << 17, ..Default::default() }),
            Method::ConnectionOpen(_) => self.send(0, ConnectionOpenOk::default()),
            Method::ConnectionClose(_) => self.send(0, ConnectionCloseOk {}),
            Method::ChannelOpen(_) => self.send(channel, ChannelOpenOk::default()),
            Method::BasicQos(_) => self.send(channel, BasicQosOk {}),
            Method::TxSelect(_) => self.send(channel, TxSelectOk {}),
            Method::TxCommit(_) => {
                state.commits += 1;
                self.send(channel, TxCommitOk {})
            }
            Method::ConfirmSelect(_) => {
                self.channels.entry(channel).or_default().last_confirm = Some(0);
                self.send(channel, ConfirmSelectOk {})
            }
            Method::QueueDeclare(QueueDeclare { arguments, .. })
                if self.mock.quirk == Quirk::RefuseQueueArguments && !arguments.is_empty() =>
            {
                self.send(channel, ChannelClose { code: 406, text: "no <b>|\x1b[2J", ..Default::default() })
            }
            Method::QueueDeclare(QueueDeclare { queue, arguments, .. }) => {
                state.declared.push(arguments.to_buf());
                let kept = self.mock.quirk == Quirk::KeepCopy && state.published > 0;
                let messages = state.queues.entry(queue.into()).or_default().waiting.len() as u32 + u32::from(kept);
                self.send(channel, QueueDeclareOk { queue, messages, consumers: 0 })
            }
            Method::QueueBind(_) => self.send(channel, QueueBindOk {}),
            Method::QueueDelete(QueueDelete { queue, .. }) => {
                state.queues.remove(queue);
                self.send(channel, QueueDeleteOk::default())
            }
            Method::BasicConsume(BasicConsume { queue, consumer, .. }) => {
                self.send(channel, BasicConsumeOk { consumer })?;
                let queue = state.queues.get_mut(queue).unwrap();
                queue.consumer =
                    Some((self.stream.try_clone()?, channel, u64::from(self.mock.quirk == Quirk::SkipTag)));
                queue.deliver();
                Ok(())
            }
            Method::BasicPublish(BasicPublish { key, .. }) => {
                let key = String::from_utf8(key.into()).unwrap();
                self.channels.entry(channel).or_default().arriving = Message { key, ..Default::default() };
                Ok(())
            }
            Method::BasicAck(_) => {
                state.acks += 1;
                Ok(())
            }
            Method::ConnectionTuneOk(_) => Ok(()),
            other => panic!("the mock does not serve {}", other.name()),
        }
    }

    fn on_message(&mut self, channel: u16, mut message: Message, state: &mut State) -> io::Result<()> {
        let (number, mut queue) = (state.published, message.key.clone());
        state.published += 1;
        self.mock.shared.1.notify_all();
        let quirk = match self.mock.quirk {
            Quirk::Block if number > VICTIM => Quirk::Lose,
            quirk if number == VICTIM => quirk,
            _ => Quirk::None,
        };
        self.confirm(channel, quirk)?;
        match quirk {
            Quirk::FlipByte(at) => message.body[at] ^= 1,
            Quirk::Truncate => message.body.truncate(message.body.len() - 1),
            Quirk::DropProperties => message.properties = Properties::EMPTY.as_bytes().into(),
            Quirk::ChangeKey => message.key.push('x'),
            Quirk::Misroute => queue = state.queues.keys().find(|other| **other != queue).unwrap().clone(),
            Quirk::Block | Quirk::BlockUntilHeartbeat => self.send(0, ConnectionBlocked { reason: "low on disk" })?,
            Quirk::HangUp => self.stream.shutdown(std::net::Shutdown::Both)?,
            _ => {}
        }
        let Some(queue) = state.queues.get_mut(&queue) else { return Ok(()) };
        match quirk {
            Quirk::Lose | Quirk::Block => {}
            Quirk::Reorder | Quirk::BlockUntilHeartbeat => state.withheld.push(message),
            Quirk::Duplicate => [message.clone(), message].into_iter().for_each(|message| queue.push(message)),
            _ => [message].into_iter().chain(state.withheld.drain(..)).for_each(|message| queue.push(message)),
        }
        Ok(())
    }

    fn confirm(&mut self, channel: u16, quirk: Quirk) -> io::Result<()> {
        let Some(last) = &mut self.channels.entry(channel).or_default().last_confirm else { return Ok(()) };
        *last += 1;
        let ack = BasicAck { tag: *last, multiple: false };
        match quirk {
            Quirk::NeverConfirm => Ok(()),
            Quirk::Nack => self.send(channel, BasicNack { tag: ack.tag, ..Default::default() }),
            Quirk::ConfirmUnsent => self.send(channel, BasicAck { tag: 1 << 40, multiple: true }),
            Quirk::ConfirmTwice => self.send(channel, ack).and(self.send(channel, ack)),
            _ => self.send(channel, ack),
        }
    }
}
