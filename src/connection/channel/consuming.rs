//! Consumers, `basic.get`, and the deliveries to both.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;
use slab::Slab;

use super::acknowledgements::Unacked;
use super::declarations::generated_name;
use super::waiting::Awaited;
use super::{Channel, Fault, reply_to};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Address, Command, ConsumerId, Delivery, Item, Post, StreamStart, Subscription};
use crate::protocol::method::{BasicCancel, BasicCancelOk, BasicConsume, BasicGet, BasicGetOk};
use crate::protocol::{Exception, ReplyCode, TableBuf, Value};
use crate::store::{Message, Messages};
use crate::topology::{Access, Name, QueueDefinition, QueueType, Vhost, check_consumer_arguments, parse_interval};

const MAX_CONSUMERS: usize = 100_000;

/// Anything that holds deliveries: a consumer, one that was cancelled, or a `basic.get`.
pub struct Consumer {
    pub id: ConsumerId,
    pub tag: Name,
    pub queue: Arc<QueueDefinition>,
    pub no_ack: bool,
    /// `None` for a `basic.get`.
    pub wish: Option<Box<(Subscription, TableBuf)>>,
    /// Deliveries may still come.
    subscribed: bool,
    /// How many it has been given to acknowledge, and how many of those are open.
    delivered: u64,
    open: usize,
}

impl Consumer {
    /// Remembers where in its stream a successor would go on.
    fn note_position(&mut self, run: &[u8]) {
        let offset =
            Messages(run).last().and_then(|last| last.properties().headers().get("x-stream-offset")?.as_integer());
        if let (Some(wish), Some(offset)) = (&mut self.wish, offset) {
            wish.0.start = StreamStart::Offset(offset.cast_unsigned() + 1);
        }
    }
}

#[derive(Default)]
pub struct Consumers {
    slots: Slab<Consumer>,
    by_id: HashMap<ConsumerId, usize>,
    by_tag: HashMap<Name, usize>,
    /// The open deliveries of all but `basic.get`s.
    pub open: usize,
    /// The consumer of direct replies.
    pub requester: Option<usize>,
}

impl Consumers {
    pub fn subscribed(&self) -> impl Iterator<Item = &Consumer> {
        self.slots
            .iter()
            .map(|(_, consumer)| consumer)
            .filter(|consumer| consumer.subscribed && consumer.wish.is_some())
    }

    #[inline]
    pub fn slot_of(&self, id: ConsumerId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    fn add(
        &mut self,
        id: ConsumerId,
        tag: Name,
        queue: Arc<QueueDefinition>,
        no_ack: bool,
        wish: Option<Box<(Subscription, TableBuf)>>,
    ) -> usize {
        let slot = self.slots.vacant_key();
        self.by_id.insert(id, slot);
        if wish.is_some() {
            self.by_tag.insert(tag.clone(), slot);
        }
        self.slots.insert(Consumer { id, tag, queue, no_ack, wish, subscribed: true, delivered: 0, open: 0 })
    }

    /// No more deliveries will come.
    pub fn unsubscribe(&mut self, slot: usize) {
        let consumer = &mut self.slots[slot];
        consumer.subscribed = false;
        if consumer.wish.is_some() {
            self.by_tag.remove(&consumer.tag);
        }
        self.requester.take_if(|requester| *requester == slot);
        self.forget_if_done(slot);
    }

    /// Some of its deliveries have been settled.
    #[inline]
    pub fn settled(&mut self, slot: usize, count: usize) {
        let consumer = &mut self.slots[slot];
        consumer.open -= count;
        self.open -= if consumer.wish.is_some() { count } else { 0 };
        self.forget_if_done(slot);
    }

    #[inline]
    fn forget_if_done(&mut self, slot: usize) {
        if self.slots[slot].open == 0 && !self.slots[slot].subscribed {
            self.by_id.remove(&self.slots.remove(slot).id);
        }
    }

    /// Has every queue take back what these hold. Returns how many will answer.
    pub fn detach(self, from: Address, post: &mut Post) -> usize {
        self.slots.iter().for_each(|(_, consumer)| post.command(consumer.queue.id, from, Command::Detach(consumer.id)));
        self.slots.len()
    }
}

impl Index<usize> for Consumers {
    type Output = Consumer;

    #[inline]
    fn index(&self, slot: usize) -> &Consumer {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for Consumers {
    fn index_mut(&mut self, slot: usize) -> &mut Consumer {
        &mut self.slots[slot]
    }
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: BasicConsume,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let tag: Name =
            if consume.consumer.is_empty() { generated_name("amq.ctag-").into() } else { consume.consumer.into() };
        if self.consumers.by_tag.contains_key(&tag) {
            return Err(ReplyCode::NotAllowed.because(format_args!("attempt to reuse consumer tag '{tag}'")));
        }
        if self.consumers.by_tag.len() >= MAX_CONSUMERS {
            return Err(ReplyCode::NotAllowed
                .because(format_args!("reached maximum ({MAX_CONSUMERS}) of consumers per channel")));
        }
        let queue = match consume.queue {
            reply_to::PSEUDO_QUEUE => self.define_reply_queue(consume.no_ack, vhost, cx)?,
            name => self.readable_queue(name, vhost, session)?.clone(),
        };
        let mut wish = self.subscription(consume, &queue, cx)?;
        let question = Command::Consume(Box::new(wish.clone()));
        if wish.start == StreamStart::Next {
            // To a successor, "next" would skip what came in between.
            wish.start = StreamStart::Time(cx.now);
        }
        let slot = self.consumers.add(
            wish.consumer,
            tag,
            queue,
            consume.no_ack,
            Some(Box::new((wish, consume.arguments.to_buf()))),
        );
        if consume.queue == reply_to::PSEUDO_QUEUE {
            self.consumers.requester = Some(slot);
            cx.post.send(cx.post.home(), Item::Adopt(self.consumers[slot].queue.clone()));
        }
        self.wait_for(Awaited::Subscription(slot), BasicConsume::ID, consume.nowait);
        self.ask(self.consumers[slot].queue.clone(), question, cx);
        Ok(())
    }

    fn subscription(
        &self,
        consume: BasicConsume,
        queue: &QueueDefinition,
        cx: &mut Context,
    ) -> Result<Subscription, Exception> {
        let BasicConsume { no_ack, exclusive, arguments, .. } = consume;
        check_consumer_arguments(arguments, queue)?;
        let metered = self.shared.is_limited() && !no_ack;
        if metered && queue.queue_type != QueueType::Classic {
            return Err(ReplyCode::NotImplemented.because(format_args!("{queue} does not support global qos")));
        }
        let mut start = StreamStart::Next;
        if queue.queue_type == QueueType::Stream {
            if self.prefetch == 0 {
                return Err(ReplyCode::PreconditionFailed
                    .because(format_args!("consumer prefetch count is not set for stream {queue}")));
            }
            if no_ack {
                queue.refuse_stream("automatic acknowledgement")?;
            }
            start = arguments.get("x-stream-offset").map_or(Ok(start), |offset| stream_start(offset, queue, cx.now))?;
        }
        let number = |name| arguments.get(name).and_then(Value::as_integer);
        Ok(Subscription {
            consumer: cx.new_consumer_id(),
            no_ack,
            // RabbitMQ's other types ignore the flag, so applications that set it expect no refusal.
            exclusive: exclusive && queue.queue_type == QueueType::Classic,
            prefetch: self.prefetch,
            metered,
            priority: number("x-priority").unwrap_or(0),
            timeout: number("x-consumer-timeout").map(i64::cast_unsigned),
            start,
            resumed: false,
        })
    }

    pub(super) fn cancel(
        &mut self,
        cancel: BasicCancel,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let Some(&slot) = self.consumers.by_tag.get(cancel.consumer) else {
            return self.answer(cancel.nowait, &BasicCancelOk { consumer: cancel.consumer }, session);
        };
        self.wait_for(Awaited::Cancellation(slot), BasicCancel::ID, cancel.nowait);
        self.ask(self.consumers[slot].queue.clone(), Command::Cancel(self.consumers[slot].id), cx);
        Ok(())
    }

    /// Gives a consumer a successor under the same tag. Acks for what it holds then mean nothing to the queue.
    pub(super) fn resubscribe(&mut self, id: ConsumerId, cx: &mut Context) {
        let Some(slot) = self.consumers.slot_of(id) else { return };
        let Consumer { tag, queue, no_ack, wish: Some(wish), .. } = &self.consumers[slot] else { return };
        let (tag, queue, no_ack, mut wish) = (tag.clone(), queue.clone(), *no_ack, wish.clone());
        wish.0 = Subscription {
            consumer: cx.new_consumer_id(),
            metered: self.shared.is_limited() && !no_ack,
            resumed: true,
            ..wish.0
        };
        cx.post.command(queue.id, self.address, Command::Consume(Box::new(wish.0.clone())));
        self.consumers.unsubscribe(slot);
        self.consumers.add(wish.0.consumer, tag, queue, no_ack, Some(wish));
    }

    /// Its queue has been deleted.
    pub(super) fn cancelled(&mut self, id: ConsumerId, session: &mut Session) {
        let Some(slot) = self.consumers.slot_of(id) else { return };
        match self.wait.as_mut().map(|wait| &mut wait.awaited) {
            Some(Awaited::Cancellation(own)) if *own == slot => return,
            Some(Awaited::Deletion(cancelled)) => return cancelled.push(id),
            _ => {}
        }
        if session.capabilities.cancel_notices {
            session.send(self.number(), &BasicCancel { consumer: &self.consumers[slot].tag, nowait: true });
        }
        self.consumers.unsubscribe(slot);
    }

    pub(super) fn get(
        &mut self,
        get: BasicGet,
        vhost: &Vhost,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let queue = self.readable_queue(get.queue, vhost, session)?;
        queue.refuse_stream("basic.get")?;
        let consumer = cx.new_consumer_id();
        let slot = self.consumers.add(consumer, queue.name.clone(), queue.clone(), get.no_ack, None);
        self.wait_for(Awaited::Message(slot), BasicGet::ID, false);
        self.ask(queue.clone(), Command::Get { consumer, no_ack: get.no_ack }, cx);
        Ok(())
    }

    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &Delivery,
        run: &[u8],
        owner: Option<&Bytes>,
        session: &mut Session,
        cx: &mut Context,
    ) {
        let Some(slot) = self.consumers.slot_of(delivery.consumer) else { return };
        let (channel, redelivered, first_tag) = (self.address.channel, delivery.redelivered, self.last_tag);
        let consumer = &mut self.consumers.slots[slot];
        let Session { output, frame_max, .. } = session;
        let tag = match delivery.remaining {
            None => {
                cx.common.headings.address(channel, consumer.tag.as_bytes(), redelivered);
                output.deliver(&cx.common.headings, first_tag, run, owner, *frame_max)
            }
            Some(messages) => {
                let (message, tag) = (Message::first(run), first_tag + 1);
                let (exchange, key) = (message.exchange(), message.key());
                output.method(channel, &BasicGetOk { tag, redelivered, exchange, key, messages });
                output.content(channel, message, owner, *frame_max);
                tag
            }
        };
        self.last_tag = tag;
        if !consumer.no_ack {
            let numbers = consumer.delivered..consumer.delivered + (tag - first_tag);
            consumer.delivered = numbers.end;
            self.unacked.extend(first_tag + 1, numbers.map(|number| Unacked { slot: slot as u32, number }));
        }
        if consumer.queue.queue_type == QueueType::Stream {
            consumer.note_position(run);
        }
        let count = self.last_tag - first_tag;
        let opened = if consumer.no_ack { 0 } else { count as usize };
        consumer.open += opened;
        for counters in [&mut self.counters, &mut cx.common.counters] {
            counters.add_deliveries(count, delivery.remaining.is_some(), consumer.no_ack, redelivered);
        }
        match delivery.remaining {
            None => self.consumers.open += opened,
            Some(_) => {
                self.end_wait();
                self.consumers.unsubscribe(slot);
            }
        }
    }

    /// Refuses to go on if the user may not read a queue that is being consumed any more.
    pub fn review_access(&self, session: &Session) -> Result<(), Fault> {
        let mut named = self.consumers.subscribed().filter(|consumer| !reply_to::is_reply_queue(consumer.queue.id));
        Ok(named.try_for_each(|consumer| session.permits.queue(Access::Read, &consumer.queue.name))?)
    }
}

fn stream_start(offset: Value, queue: &QueueDefinition, now: u64) -> Result<StreamStart, Exception> {
    let start = match (offset, offset.as_str()) {
        (_, Some("first")) => Some(StreamStart::First),
        (_, Some("last")) => Some(StreamStart::Last),
        (_, Some("next")) => Some(StreamStart::Next),
        (_, Some(interval)) => parse_interval(interval).map(|age| StreamStart::Time(now.saturating_sub(age))),
        (Value::Timestamp(seconds), _) => Some(StreamStart::Time(seconds.saturating_mul(1000))),
        _ => offset.as_integer().map(|offset| StreamStart::Offset(offset.max(0).cast_unsigned())),
    };
    start.ok_or_else(|| {
        ReplyCode::PreconditionFailed.because(format_args!(
            "invalid arg 'x-stream-offset' for {queue}: expected first, last, next, an offset, a timestamp or an interval, got {offset}"
        ))
    })
}
