//! A channel that consumes, and checks what it gets frame by frame.

use anyhow::Result;
use leveret::protocol::method::{BasicAck, BasicGet, BasicNack, BasicPublish, BasicReject, TxCommit};
use leveret::protocol::{ContentHeader, Properties, Property};

use super::ledger::Ledger;
use super::message::{self, Head, STAMP_LEN, Stamp};
use super::plan::{Address, Plan, properties_survive};
use crate::clock::MILLISECOND;
use crate::failure::{check, fault};
use crate::net::Wire;
use crate::settings::{ExchangeType, Settings};

/// Brokers round their deadlines to a millisecond or two.
const EARLY_SLACK_MS: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// The end of a message's way.
    Accept,
    /// Sends each message on to the dead-letter queue.
    Reject,
    /// Sends each message back to its reply-to.
    Answer,
    /// Accepts the answers to one publisher.
    AwaitAnswers { publisher: usize },
}

/// All that a consumer needs besides itself.
pub struct Context<'a> {
    pub wire: &'a mut Wire,
    pub plan: &'a Plan,
    pub ledger: &'a mut Ledger,
    pub now: u64,
}

#[derive(Debug, Clone, Copy)]
enum Expect {
    Method,
    Header,
    Body { offset: usize },
}

pub struct Consumer {
    pub client: usize,
    pub channel: u16,
    pub duty: Duty,
    pub queue: usize,
    pub queue_name: String,
    pub is_polling: bool,
    expect: Expect,
    /// The delivery that is arriving, or else the last one.
    pub tag: u64,
    redelivered: bool,
    key: Vec<u8>,
    /// The payload of its header frame.
    header: Vec<u8>,
    /// The address that this key and header are known to be right for. Most deliveries repeat all three.
    checked_for: Option<usize>,
    stamp: Stamp,
    /// For each publisher and priority, one more than the last sequence number.
    next_in_order: Vec<u64>,
    stride: usize,
    keeps_order: bool,
    /// Nanoseconds from when a message is due to the earliest that it may arrive.
    least_age: u64,
    /// Deliveries that the next ack will cover.
    unacked: u64,
    uncommitted: u64,
    held: Vec<u64>,
    requeue_to: Option<u64>,
    scratch: Head,
}

impl Consumer {
    pub fn new(plan: &Plan, client: usize, channel: u16, duty: Duty, queue: usize, queue_name: String) -> Self {
        let settings = &plan.settings;
        // Answers overtake each other when several consumers send them.
        let has_rivals = settings.rpc.is_some() && settings.consumer_count() > settings.queues;
        Self {
            client,
            channel,
            duty,
            queue,
            queue_name,
            is_polling: false,
            expect: Expect::Method,
            tag: 0,
            redelivered: false,
            key: Vec::new(),
            header: Vec::new(),
            checked_for: None,
            stamp: Stamp::default(),
            next_in_order: Vec::new(),
            stride: plan.publisher_stride(),
            keeps_order: !(settings.requeue || settings.delay.is_some() || has_rivals),
            least_age: settings.least_delay_ms().saturating_sub(EARLY_SLACK_MS) * MILLISECOND,
            unacked: 0,
            uncommitted: 0,
            held: Vec::new(),
            requeue_to: None,
            scratch: Head::default(),
        }
    }

    pub fn acks(&self, settings: &Settings) -> bool {
        match self.duty {
            Duty::Accept | Duty::Answer => !settings.autoack,
            Duty::Reject => true,
            Duty::AwaitAnswers { .. } => false,
        }
    }

    #[inline(always)]
    pub fn poll(&self, wire: &mut Wire, settings: &Settings) -> Result<()> {
        if self.is_polling {
            wire.send(self.channel, &BasicGet { queue: &self.queue_name, no_ack: !self.acks(settings), ticket: 0 })?;
        }
        Ok(())
    }

    #[inline]
    pub fn on_delivery(&mut self, tag: u64, redelivered: bool, key: &[u8]) -> Result<()> {
        check!(matches!(self.expect, Expect::Method), "corrupt: delivery {} was cut short by the next", self.tag);
        // Answers are never acked, and LavinMQ gives every direct reply the same tag.
        check!(
            tag == self.tag + 1 || matches!(self.duty, Duty::AwaitAnswers { .. }),
            "delivery tag {tag} follows {}",
            self.tag
        );
        (self.expect, self.tag, self.redelivered) = (Expect::Header, tag, redelivered);
        if key != self.key {
            key.clone_into(&mut self.key);
            self.checked_for = None;
        }
        Ok(())
    }

    /// Says whether the message is whole.
    #[inline]
    pub fn on_header(&mut self, payload: &[u8], size: usize) -> Result<bool> {
        check!(matches!(self.expect, Expect::Header), "corrupt: a content header is out of place");
        if payload != self.header || payload.is_empty() {
            let ContentHeader { body_size, properties, .. } = ContentHeader::parse(payload)?;
            check!(body_size == size as u64, "corrupt: a body has {body_size} bytes instead of {size}");
            if size < STAMP_LEN {
                self.stamp = properties.get(Property::MessageId).and_then(Stamp::from_hex).ok_or_else(bad_stamp)?;
            }
            payload.clone_into(&mut self.header);
            self.checked_for = None;
        }
        self.expect = Expect::Body { offset: 0 };
        Ok(size == 0)
    }

    /// Says whether the message is whole.
    #[inline]
    pub fn on_body(&mut self, mut part: &[u8], size: usize) -> Result<bool> {
        let Expect::Body { mut offset } = self.expect else {
            return Err(fault(format_args!("corrupt: a body frame is out of place")));
        };
        let end = offset + part.len();
        if offset == 0 && size >= STAMP_LEN {
            self.stamp = Stamp::from_body(part).ok_or_else(bad_stamp)?;
            (offset, part) = (STAMP_LEN, &part[STAMP_LEN..]);
        }
        check!(
            end <= size && (part.is_empty() || self.stamp.matches(offset, part)),
            "corrupt: the body of {} has changed",
            self.stamp
        );
        self.expect = Expect::Body { offset: end };
        Ok(end == size)
    }

    #[inline]
    pub fn on_message(&mut self, context: &mut Context) -> Result<()> {
        self.expect = Expect::Method;
        let (stamp, settings) = (self.stamp, &context.plan.settings);
        check!(context.ledger.was_sent(stamp), "invented: {stamp} was never sent");
        let address = context.plan.address(stamp);
        if self.checked_for != Some(address.number) {
            self.check_head(address, context.plan)?;
            self.checked_for = address.is_fixed().then_some(address.number);
        }
        match self.duty {
            Duty::Reject => context.wire.send(self.channel, &BasicReject { tag: self.tag, requeue: false })?,
            Duty::Accept | Duty::Answer if settings.requeue && !self.redelivered => self.requeue_to = Some(self.tag),
            duty => {
                if duty == Duty::Answer {
                    self.answer(context)?;
                } else {
                    self.accept(address, context)?;
                }
                if self.acks(settings) {
                    self.ack(context.wire, settings)?;
                }
            }
        }
        self.poll(context.wire, settings)
    }

    #[inline(never)]
    fn check_head(&mut self, address: &Address, plan: &Plan) -> Result<()> {
        let (stamp, queue) = (self.stamp, self.queue as u32);
        let sent = address.head(stamp, &mut self.scratch);
        check!(
            sent.header() == self.header || properties_survive(properties(sent.header())?, properties(&self.header)?),
            "corrupt: the properties of {stamp} have changed"
        );
        let is_right_queue = match (self.duty, address.queue.get()) {
            (Duty::AwaitAnswers { publisher }, _) => publisher == stamp.publisher(),
            (_, expected) => {
                check!(sent.key() == self.key, "corrupt: the routing key of {stamp} has changed");
                let settings = &plan.settings;
                if settings.exchange_type == Some(ExchangeType::XConsistentHash) && !settings.random_routing_key {
                    address.queue.set(Some(queue));
                }
                expected.is_none_or(|expected| expected == queue)
            }
        };
        check!(is_right_queue, "misrouted: {stamp} arrived in {}", self.queue_name);
        Ok(())
    }

    #[inline]
    fn accept(&mut self, address: &Address, Context { plan, ledger, now, .. }: &mut Context) -> Result<()> {
        let (stamp, settings) = (self.stamp, &plan.settings);
        let age = stamp.age(*now);
        ledger.record_delivery(stamp, self.queue, age)?;
        check!(
            age >= self.least_age,
            "early: {stamp} arrived after {} ms instead of {}",
            age / MILLISECOND,
            settings.least_delay_ms()
        );
        if !self.keeps_order {
            return Ok(());
        }
        let lane = (stamp.publisher() as u32 / self.stride as u32) as usize * plan.priorities()
            + usize::from(address.priority);
        if lane >= self.next_in_order.len() {
            self.next_in_order.resize(lane + 1, 0);
        }
        let next = std::mem::replace(&mut self.next_in_order[lane], stamp.sequence() + 1);
        check!(stamp.sequence() >= next, "reordered: {stamp} arrived after message {}", next - 1);
        Ok(())
    }

    #[inline(never)]
    fn answer(&self, context: &mut Context) -> Result<()> {
        let (request, size) = (properties(&self.header)?, context.plan.settings.size);
        let key = request.get(Property::ReplyTo);
        let key = key.ok_or_else(|| fault(format_args!("corrupt: {} has lost its reply-to", self.stamp)))?;
        let mut properties = Vec::new();
        request.rewrite(&[(Property::ReplyTo, None)], &mut properties);
        let head = Head::new(&BasicPublish { key, ..Default::default() }, &properties, size);
        Ok(message::publish(context.wire, self.channel, &head, self.stamp, size)?)
    }

    #[inline]
    fn ack(&mut self, wire: &mut Wire, settings: &Settings) -> Result<()> {
        let ack = if settings.hold > 0 {
            self.held.push(self.tag);
            if self.held.len() <= settings.hold {
                return Ok(());
            }
            BasicAck { tag: self.held.swap_remove(fastrand::usize(..self.held.len())), multiple: false }
        } else {
            self.unacked += 1;
            if self.unacked < settings.multi_ack_every {
                return Ok(());
            }
            BasicAck { tag: self.tag, multiple: std::mem::take(&mut self.unacked) > 1 }
        };
        wire.send(self.channel, &ack)?;
        if let Some(size) = settings.ctxsize {
            self.uncommitted += 1;
            if self.uncommitted == size {
                self.uncommitted = 0;
                wire.send(self.channel, &TxCommit {})?;
            }
        }
        Ok(())
    }

    /// Requeues, with one nack, all first deliveries of the last read.
    pub fn requeue(&mut self, wire: &mut Wire) -> Result<()> {
        if let Some(tag) = self.requeue_to.take() {
            wire.send(self.channel, &BasicNack { tag, multiple: true, requeue: true })?;
        }
        Ok(())
    }

    /// Acks whatever is left, so that nothing returns to the queue.
    pub fn finish(&mut self, wire: &mut Wire, settings: &Settings) -> Result<()> {
        self.is_polling = false;
        if let Some(tag) = self.held.drain(..).max().or((self.unacked > 0).then_some(self.tag)) {
            wire.send(self.channel, &BasicAck { tag, multiple: true })?;
        }
        if settings.ctxsize.is_some() && self.acks(settings) && self.duty != Duty::Reject {
            wire.send(self.channel, &TxCommit {})?;
        }
        Ok(())
    }
}

fn properties(header: &[u8]) -> Result<Properties<'_>> {
    Ok(ContentHeader::parse(header)?.properties)
}

fn bad_stamp() -> anyhow::Error {
    fault(format_args!("corrupt: a message has no valid stamp"))
}
