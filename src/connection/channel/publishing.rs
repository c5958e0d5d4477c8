//! From the frames of a `basic.publish` to the mail for its queues.

use bytes::Bytes;

use super::{Channel, Confirms, State, reply_to};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Address, Counter, Counters, Run, SHARE_FROM, Sender};
use crate::protocol::frame::BASIC_CLASS;
use crate::protocol::method::{BasicPublish, BasicReturn};
use crate::protocol::{ContentHeader, Exception, Property, ReplyCode};
use crate::queue::flags_of;
use crate::routing::QueueId;
use crate::store::Message;
use crate::store::message::{Draft, MAX_BODY_BYTES};
use crate::topology::Vhost;

/// The message whose frames are arriving.
#[derive(Default)]
pub struct Incoming {
    draft: Draft,
    mandatory: bool,
    /// The bytes of it that count against the connection's limit.
    pub held: usize,
}

impl Channel {
    #[inline]
    pub(super) fn begin_message(
        &mut self,
        payload: &[u8],
        vhost: &Vhost,
        session: &mut Session,
    ) -> Result<(), Exception> {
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

    #[inline]
    pub(super) fn describe_message(
        &mut self,
        payload: &[u8],
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let ContentHeader { class, body_size, mut properties } = ContentHeader::parse(payload)?;
        if class != BASIC_CLASS {
            return Err(ReplyCode::UnexpectedFrame
                .because(format_args!("expected a content header for class 60, got one for {class}")));
        }
        if body_size > MAX_BODY_BYTES as u64 {
            let reason = format_args!("message size {body_size} is larger than max size {MAX_BODY_BYTES}");
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        let flags = flags_of(properties, &session.permits.user)?;
        if properties.get(Property::ReplyTo) == Some(reply_to::PSEUDO_QUEUE.as_bytes()) {
            properties = self.with_reply_address(properties, &mut cx.common.properties)?;
        }
        self.incoming.draft.describe(properties, flags, cx.now, body_size as usize);
        self.state = State::Body;
        if body_size == 0 { self.finish_message(vhost, session, cx) } else { Ok(()) }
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
        if part.len() < missing {
            session.hold(&mut self.incoming.held, part.len())
        } else {
            self.finish_message(vhost, session, cx)
        }
    }

    #[inline]
    fn finish_message(&mut self, vhost: &Vhost, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        self.state = State::Method;
        session.release(&mut self.incoming.held);
        let Incoming { draft, mandatory, .. } = &mut self.incoming;
        let owner = (draft.message().as_bytes().len() >= SHARE_FROM).then(|| Bytes::from(draft.take()));
        let message = owner.as_deref().map_or_else(|| draft.message(), Message::first);

        let mut routing = cx.common.routing.take().unwrap_or_default();
        let requester;
        let mut queues = vhost.route(message.exchange(), message.envelope(), *mandatory, &mut routing)?;
        if queues.is_empty() && message.exchange().is_empty() {
            requester = reply_to::queue_at(message.key(), vhost, cx.post);
            queues = requester.as_slice();
        }
        cx.fuel -= 1 + (queues.len() / 16) as i32;
        let run = Run::of(message, owner.as_ref());
        match &mut self.transaction {
            Some(transaction) => transaction.publish(&run, queues, *mandatory, session)?,
            None => Outlet { from: self.address, confirms: self.confirms.as_mut(), counters: &mut self.counters }
                .publish(&run, queues, *mandatory, session, cx),
        }
        cx.common.routing = Some(routing);
        Ok(())
    }
}

/// The parts of a channel that a routed message passes on its way out.
pub struct Outlet<'a> {
    pub from: Address,
    pub confirms: Option<&'a mut Confirms>,
    pub counters: &'a mut Counters,
}

impl Outlet<'_> {
    #[inline]
    pub fn publish(&mut self, run: &Run, queues: &[QueueId], mandatory: bool, session: &mut Session, cx: &mut Context) {
        cx.common.count(self.counters, Counter::Published, 1);
        if queues.is_empty() {
            self.give_up(run, mandatory, session, cx);
        }
        let number = self
            .confirms
            .as_mut()
            .map(|confirms| confirms.expect(queues.len(), cx.post.scopes(queues), self.from.channel, session));
        if let Some(shard) = cx.post.publish(queues, Sender::Channel(self.from), number, run) {
            session.flow.congested = Some(shard);
        }
    }

    #[cold]
    fn give_up(&mut self, run: &Run, mandatory: bool, session: &mut Session, cx: &mut Context) {
        let (message, code) = (Message::first(run.bytes), ReplyCode::NoRoute);
        cx.common.note_unrouted(&session.permits.vhost.name, message, cx.now);
        cx.common.count(self.counters, if mandatory { Counter::Returned } else { Counter::Dropped }, 1);
        if mandatory {
            let method =
                BasicReturn { code: code as u16, text: code.name(), exchange: message.exchange(), key: message.key() };
            session.send(self.from.channel, &method);
            session.output.content(self.from.channel, message, run.owner, session.frame_max);
        }
    }
}
