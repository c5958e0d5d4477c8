//! A channel's state machine.
//!
//! A channel asks one thing at a time of a queue or of the topology, and reads no frame until the answer has come.
//! That is why replies keep the order of requests, wherever the queues are.

mod acknowledgements;
mod confirms;
mod consuming;
mod declarations;
mod publishing;
mod reply_to;
mod report;
mod separation;
mod shared_prefetch;
mod transaction;
mod waiting;

use super::Context;
use super::session::Session;
use crate::ledger::Ledger;
use crate::mail::{Address, Counters, Notice, Verdict};
use crate::protocol::heading::Heading;
use crate::protocol::method::{
    AccessRequestOk, BasicAck, BasicPublish, BasicRecoverOk, ChannelClose, ChannelCloseOk, ChannelFlowOk,
};
use crate::protocol::{Exception, Frame, FrameKind, Method, MethodId, ReplyCode};
use crate::topology::{ConnectionId, Name, Vhost};
use acknowledgements::Unacked;
use confirms::Confirms;
use consuming::Consumers;
use publishing::Incoming;
use shared_prefetch::SharedPrefetch;
use transaction::Transaction;
use waiting::{Awaited, Wait};

pub struct Channel {
    address: Address,
    state: State,
    wait: Option<Wait>,
    incoming: Incoming,
    /// In confirm mode, and in a transaction, whose commit waits for the same answers.
    confirms: Option<Confirms>,
    transaction: Option<Box<Transaction>>,
    consumers: Consumers,
    /// By delivery tag.
    unacked: Ledger<Unacked>,
    last_tag: u64,
    /// For consumers yet to come. Zero is no limit.
    prefetch: u16,
    shared: SharedPrefetch,
    /// What an empty queue name stands for.
    last_queue: Option<Name>,
    counters: Counters,
}

/// Which frame it expects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Method,
    Header,
    Body,
    /// None, until a [`Wait`] is over.
    Waiting,
    /// The broker has sent `channel.close`, and discards frames until the answer.
    Closing,
}

/// Why a channel stopped reading.
pub enum Stop {
    /// The next frame is not its own, or its turn is over.
    Done,
    Stalled,
}

/// A refusal, and the method that caused it.
pub struct Fault {
    pub exception: Exception,
    pub blame: MethodId,
}

impl Fault {
    fn of_publish(exception: Exception) -> Self {
        Self { exception, blame: BasicPublish::ID }
    }

    /// The method to name in an error about `frame`.
    pub fn blame(frame: Frame) -> MethodId {
        if frame.kind == FrameKind::Method {
            MethodId::of(frame.payload).unwrap_or_default()
        } else {
            MethodId::default()
        }
    }
}

impl From<Exception> for Fault {
    fn from(exception: Exception) -> Self {
        Self { exception, blame: MethodId::default() }
    }
}

impl Channel {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            state: State::Method,
            wait: None,
            incoming: Incoming::default(),
            confirms: None,
            transaction: None,
            consumers: Consumers::default(),
            unacked: Ledger::default(),
            last_tag: 0,
            prefetch: 0,
            shared: SharedPrefetch::default(),
            last_queue: None,
            counters: Counters::default(),
        }
    }

    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn readdress(&mut self, connection: ConnectionId) {
        self.address.connection = connection;
    }

    /// Whether it would handle a method now.
    pub fn is_ready(&self) -> bool {
        self.state == State::Method
    }

    #[inline]
    fn number(&self) -> u16 {
        self.address.channel
    }

    /// Handles its own frames from the start of `input`.
    pub fn read(&mut self, input: &mut &[u8], session: &mut Session, cx: &mut Context) -> Result<Stop, Fault> {
        let vhost = session.vhost(cx)?;
        // Between messages a channel holds no buffer.
        if !matches!(self.state, State::Header | State::Body) {
            self.incoming.draft = std::mem::take(&mut cx.common.draft);
        }
        let outcome = self.read_frames(input, vhost, session, cx);
        self.post_run(vhost, session, cx).map_err(Fault::of_publish)?;
        let Incoming { draft, held, .. } = &mut self.incoming;
        if matches!(self.state, State::Header | State::Body) {
            let growth = draft.weight().saturating_sub(*held);
            session.unfinished.hold(held, growth).map_err(Fault::of_publish)?;
        } else {
            cx.common.draft = std::mem::take(draft);
        }
        outcome
    }

    #[inline]
    fn read_frames(
        &mut self,
        input: &mut &[u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<Stop, Fault> {
        // The input from the last `basic.publish` on, and that message's heading, if they began in this call.
        let (mut from_publish, mut heading) = (None, None);
        while cx.fuel > 0 {
            if let Some(heading) = heading {
                self.repeat_message(heading, input, vhost, session, cx).map_err(Fault::of_publish)?;
            }
            let Ok(Some(frame)) = Frame::parse(input, session.frame_max) else { break };
            if frame.channel != self.number() {
                break;
            }
            let is_publish = self.state == State::Method && MethodId::of(frame.payload) == Ok(BasicPublish::ID);
            if self.state == State::Waiting || (is_publish && !session.flow.admits_publish(cx)) {
                return Ok(Stop::Stalled);
            }
            let from_frame = *input;
            *input = &input[frame.wire_len()..];
            match (self.state, frame.kind) {
                (State::Method, FrameKind::Method) if is_publish => {
                    (from_publish, heading) = (Some(from_frame), None);
                    self.begin_message(frame.payload, vhost, session, cx)
                }
                (State::Header, FrameKind::Header) => {
                    self.describe_message(frame.payload, vhost, session, cx).map(|sent| {
                        heading = from_publish.map(|from: &[u8]| Heading::new(&from[..from.len() - input.len()], sent));
                    })
                }
                (State::Body, FrameKind::Body) => self.extend_message(frame.payload, vhost, session, cx),
                _ => {
                    self.post_run(vhost, session, cx).map_err(Fault::of_publish)?;
                    let blamed = |exception| Fault { exception, blame: Fault::blame(frame) };
                    if (self.state, frame.kind, MethodId::of(frame.payload))
                        == (State::Method, FrameKind::Method, Ok(BasicAck::ID))
                    {
                        let ack = BasicAck::parse(frame.payload).map_err(Exception::from);
                        ack.and_then(|ack| self.settle(ack.tag, ack.multiple, Verdict::Ack, cx)).map_err(blamed)?;
                        continue;
                    }
                    // Anything else may change what the connection as a whole can do.
                    cx.fuel -= Context::FUEL_PER_METHOD;
                    return self.other_frame(frame, vhost, session, cx).map(|()| Stop::Done).map_err(blamed);
                }
            }
            .map_err(Fault::of_publish)?;
        }
        Ok(Stop::Done)
    }

    fn other_frame(
        &mut self,
        frame: Frame,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        match (self.state, frame.kind) {
            (State::Method, FrameKind::Method) => {
                return self.method(Method::parse(frame.payload)?, vhost, session, cx);
            }
            (State::Closing, FrameKind::Method) => match MethodId::of(frame.payload)? {
                ChannelClose::ID => session.send(self.number(), &ChannelCloseOk {}),
                ChannelCloseOk::ID => session.channel_ended = true,
                _ => {}
            },
            (State::Closing, _) => {}
            (expected, kind) => {
                let reason =
                    format_args!("expected a {expected:?} frame on channel {}, got a {kind:?} frame", self.number());
                return Err(ReplyCode::UnexpectedFrame.because(reason));
            }
        }
        Ok(())
    }

    fn method(
        &mut self,
        method: Method,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let requeued = |requeue, verdict| if requeue { verdict } else { Verdict::Discard };
        let unimplemented = |what| Err(ReplyCode::NotImplemented.because(what));
        match method {
            Method::ChannelOpen(_) => Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            Method::ChannelClose(_) => {
                self.leave(session, cx);
                Ok(())
            }
            Method::ChannelCloseOk(_) => Ok(()),
            Method::ChannelFlow(flow) if flow.active => self.answer(false, &ChannelFlowOk { active: true }, session),
            Method::ChannelFlow(_) => unimplemented("active=false"),
            Method::AccessRequest(_) => self.answer(false, &AccessRequestOk { ticket: 1 }, session),

            Method::ExchangeDeclare(declare) => self.declare_exchange(declare, vhost, session, cx),
            Method::ExchangeDelete(delete) => self.delete_exchange(delete, vhost, session, cx),
            Method::QueueDeclare(declare) => self.declare_queue(declare, vhost, session, cx),
            Method::QueueDelete(delete) => self.delete_queue(delete, vhost, session, cx),
            Method::QueuePurge(purge) => self.purge_queue(purge, vhost, session, cx),
            Method::ExchangeBind(_) | Method::ExchangeUnbind(_) | Method::QueueBind(_) | Method::QueueUnbind(_) => {
                self.change_binding(method, vhost, session, cx)
            }

            Method::BasicQos(qos) if qos.size != 0 => unimplemented("prefetch_size other than 0"),
            Method::BasicQos(qos) => self.set_prefetch(qos, session, cx),
            Method::BasicConsume(consume) => self.consume(consume, vhost, session, cx),
            Method::BasicCancel(cancel) => self.cancel(cancel, session, cx),
            Method::BasicCancelOk(_) => Ok(()),
            Method::BasicGet(get) => self.get(get, vhost, session, cx),
            Method::BasicReject(reject) => self.settle(reject.tag, false, requeued(reject.requeue, Verdict::Fail), cx),
            Method::BasicNack(nack) => {
                self.settle(nack.tag, nack.multiple, requeued(nack.requeue, Verdict::Return), cx)
            }
            Method::BasicRecover(recover) if recover.requeue => {
                self.recover(cx);
                self.answer(false, &BasicRecoverOk {}, session)
            }
            Method::BasicRecoverAsync(recover) if recover.requeue => {
                self.recover(cx);
                Ok(())
            }
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => unimplemented("requeue=false"),

            Method::ConfirmSelect(select) => self.select_confirms(select, session),
            Method::TxSelect(_) => self.select_transactions(session),
            Method::TxCommit(_) => self.commit(session, cx),
            Method::TxRollback(_) => self.roll_back(session),
            _ => Err(ReplyCode::CommandInvalid.because(format_args!("unexpected method '{}'", method.name()))),
        }
    }

    pub fn notice(&mut self, notice: Notice, session: &mut Session, cx: &mut Context) -> Result<(), Fault> {
        match notice {
            Notice::Cancelled(consumer) => self.cancelled(consumer, session),
            Notice::Starved(consumer) => self.starved(consumer, cx),
            Notice::Spent(count) => self.spent(count, cx),
            Notice::TimedOut { after } => {
                let reason = format_args!(
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {after} ms",
                    self.number()
                );
                return Err(ReplyCode::PreconditionFailed.because(reason).into());
            }
        }
        Ok(())
    }

    /// The broker closes it.
    pub fn close(
        &mut self,
        exception: &Exception,
        MethodId { class, method }: MethodId,
        session: &mut Session,
        cx: &mut Context,
    ) {
        self.report_confirms(session, cx);
        self.address = session.new_address(self.number());
        self.detach(self.address, session, cx);
        self.state = State::Closing;
        session.send(
            self.number(),
            &ChannelClose { code: exception.code() as u16, text: &exception.to_string(), class, method },
        );
    }

    /// The client closes it, and hears back when its messages are requeued.
    fn leave(&mut self, session: &mut Session, cx: &mut Context) {
        self.report_confirms(session, cx);
        self.address = session.new_address(self.number());
        let queues = self.detach(self.address, session, cx);
        self.await_release(queues, session);
    }

    fn await_release(&mut self, queues: usize, session: &mut Session) {
        if queues > 0 {
            return self.wait_for(Awaited::Release { queues }, ChannelClose::ID, false);
        }
        session.send(self.number(), &ChannelCloseOk {});
        session.channel_ended = true;
    }

    /// Gives up all that it holds, and returns how many queues will answer `from`.
    pub fn detach(&mut self, from: Address, session: &mut Session, cx: &mut Context) -> usize {
        session.changing.take_if(|channel| *channel == self.address.channel);
        session.unfinished.release(&mut self.incoming.held);
        self.leave_transaction(session);
        let fresh = Self { counters: self.counters, ..Self::new(self.address) };
        let consumers = std::mem::replace(self, fresh).consumers;
        if cx.common.stopping { 0 } else { consumers.detach(from, cx.post) }
    }
}
