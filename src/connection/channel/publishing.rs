//! From the frames of a `basic.publish` to the mail for its queues.
//!
//! Neighbouring messages that differ only in their bodies are checked, routed and posted once, as a run.

use bytes::Bytes;

use super::{Channel, Confirms, State, reply_to};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Address, Counter, Counters, MAX_RUN_BYTES, Run, SHARE_FROM, Sender, flags_of};
use crate::protocol::frame::BASIC_CLASS;
use crate::protocol::heading::Heading;
use crate::protocol::method::{BasicPublish, BasicReturn};
use crate::protocol::{ContentHeader, Exception, Properties, Property, ReplyCode};
use crate::routing::QueueId;
use crate::store::Message;
use crate::store::message::{Draft, MAX_BODY_BYTES};
use crate::topology::Vhost;

/// The messages that have arrived and are not posted yet.
#[derive(Default)]
pub struct Incoming {
    pub draft: Draft,
    /// How many are whole, and the bytes of their bodies. None is when the channel is not reading.
    count: u32,
    body_bytes: u32,
    /// The size of the body that is arriving.
    body_size: u32,
    mandatory: bool,
    /// The bytes of an incomplete one that count against the connection's limit.
    pub held: usize,
}

impl Channel {
    #[inline]
    pub(super) fn begin_message(
        &mut self,
        payload: &[u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        self.post_run(vhost, session, cx)?;
        let publish = BasicPublish::parse(payload)?;
        if publish.immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        session.permits.publish(publish.exchange, publish.key, vhost)?;
        self.incoming.draft.start(publish.exchange, publish.key);
        self.incoming.mandatory = publish.mandatory;
        self.state = State::Header;
        Ok(())
    }

    /// Returns the properties as they were sent.
    #[inline]
    pub(super) fn describe_message<'a>(
        &mut self,
        payload: &'a [u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<Properties<'a>, Exception> {
        let ContentHeader { class, body_size, properties: sent } = ContentHeader::parse(payload)?;
        if class != BASIC_CLASS {
            return Err(ReplyCode::UnexpectedFrame
                .because(format_args!("expected a content header for class 60, got one for {class}")));
        }
        if body_size > MAX_BODY_BYTES as u64 {
            let reason = format_args!("message size {body_size} is larger than max size {MAX_BODY_BYTES}");
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        let flags = flags_of(sent, &session.permits.user)?;
        let properties = match sent.get(Property::ReplyTo) == Some(reply_to::PSEUDO_QUEUE.as_bytes()) {
            true => self.with_reply_address(sent, &mut cx.common.properties)?,
            false => sent,
        };
        self.incoming.draft.describe(properties, flags, cx.now, body_size as usize);
        self.await_body(body_size as u32, vhost, session, cx).map(|()| sent)
    }

    /// Begins one more message of the run, if `input` starts with a small one under the run's `heading`.
    #[inline(always)]
    pub(super) fn repeat_message(
        &mut self,
        heading: Heading,
        input: &mut &[u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        // Only one without a body ends here.
        while self.state == State::Method
            && self.incoming.count > 0
            && let Some((body_size, rest)) = heading.strip(input)
            && body_size.saturating_add((input.len() - rest.len()) as u64) < SHARE_FROM as u64 / 2
        {
            *input = rest;
            self.incoming.draft.repeat(body_size as usize);
            self.await_body(body_size as u32, vhost, session, cx)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn await_body(
        &mut self,
        size: u32,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        (self.state, self.incoming.body_size) = (State::Body, size);
        if size == 0 { self.finish_message(vhost, session, cx) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn extend_message(
        &mut self,
        part: &[u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let missing = self.incoming.draft.missing();
        if part.len() > missing {
            return Err(ReplyCode::UnexpectedFrame.because("the body is longer than its header says"));
        }
        self.incoming.draft.append(part);
        if part.len() < missing { Ok(()) } else { self.finish_message(vhost, session, cx) }
    }

    #[inline(always)]
    fn finish_message(&mut self, vhost: &Vhost, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        self.state = State::Method;
        session.unfinished.release(&mut self.incoming.held);
        self.incoming.count += 1;
        self.incoming.body_bytes += self.incoming.body_size;
        cx.fuel -= 1;
        let full = if self.incoming.count == 1 { SHARE_FROM } else { MAX_RUN_BYTES - SHARE_FROM };
        if self.incoming.draft.run().len() >= full { self.post_run(vhost, session, cx) } else { Ok(()) }
    }

    /// Sends the whole messages on their way.
    #[inline]
    pub(super) fn post_run(&mut self, vhost: &Vhost, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        if self.incoming.count == 0 { Ok(()) } else { self.route_run(vhost, session, cx) }
    }

    fn route_run(&mut self, vhost: &Vhost, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        let Incoming { draft, count, body_bytes, mandatory, .. } = &mut self.incoming;
        let (count, body_bytes) = (std::mem::take(count), std::mem::take(body_bytes));
        let owner = (count == 1 && draft.run().len() >= SHARE_FROM).then(|| Bytes::from(draft.take()));
        let bytes = owner.as_deref().unwrap_or_else(|| draft.run());
        let message = Message::first(bytes);
        let run = Run { bytes, owner: owner.as_ref(), count, body_bytes, flags: message.flags() };

        let mut routing = cx.common.routing.take().unwrap_or_default();
        let requester;
        let mut queues = vhost.route(message.exchange(), message.envelope(), *mandatory, &mut routing)?;
        if count > 1 {
            vhost.routes().count_more(message.exchange(), (count - 1).into(), !queues.is_empty());
        }
        if queues.is_empty() && message.exchange().is_empty() {
            requester = reply_to::queue_at(message.key(), vhost, cx.post);
            queues = requester.as_slice();
        }
        cx.fuel -= 2 + (queues.len() / 4) as i32;
        match &mut self.transaction {
            Some(transaction) => transaction.publish(&run, queues, *mandatory, session)?,
            None => Outlet { from: self.address, confirms: self.confirms.as_mut(), counters: &mut self.counters }
                .publish(&run, queues, *mandatory, session, cx),
        }
        cx.fuel -= routing.take_effort();
        cx.common.routing = Some(routing);
        if self.state == State::Body {
            draft.keep_last();
        }
        Ok(())
    }
}

/// The parts of a channel that routed messages pass on their way out.
pub struct Outlet<'a> {
    pub from: Address,
    pub confirms: Option<&'a mut Confirms>,
    pub counters: &'a mut Counters,
}

impl Outlet<'_> {
    #[inline]
    pub fn publish(&mut self, run: &Run, queues: &[QueueId], mandatory: bool, session: &mut Session, cx: &mut Context) {
        cx.common.count(self.counters, Counter::Published, run.count.into());
        if queues.is_empty() {
            self.give_up(run, mandatory, session, cx);
        }
        let first = self.confirms.as_mut().map(|confirms| {
            confirms.expect(run.count, queues.len(), cx.post.scopes(queues), self.from.channel, session)
        });
        if let Some(shard) = cx.post.publish(queues, Sender::Channel(self.from), first, run) {
            session.flow.congested = Some(shard);
        }
    }

    #[cold]
    fn give_up(&mut self, run: &Run, mandatory: bool, session: &mut Session, cx: &mut Context) {
        cx.common.note_unrouted(&session.permits.vhost.name, Message::first(run.bytes), cx.now);
        cx.common.count(self.counters, if mandatory { Counter::Returned } else { Counter::Dropped }, run.count.into());
        for message in run.messages().take_while(|_| mandatory) {
            let code = ReplyCode::NoRoute;
            let method =
                BasicReturn { code: code as u16, text: code.name(), exchange: message.exchange(), key: message.key() };
            session.send(self.from.channel, &method);
            session.output.content(self.from.channel, message, run.owner, session.frame_max);
        }
    }
}
