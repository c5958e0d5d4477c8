//! One load: its connections, the publishers and consumers on them, and the turn that moves them all.

mod chore;
mod consumer;
mod ledger;
mod message;
mod pace;
mod plan;
mod publisher;
mod routes;
mod stages;
mod topology;

use anyhow::{Result, bail};
use leveret::protocol::method::*;
use leveret::protocol::{Frame, FrameKind};
use mio::Token;
use mio::event::Event;

use self::chore::Worker;
use self::consumer::{Consumer, Context};
pub use self::ledger::{Counts, Latencies, Ledger};
use self::pace::Pace;
pub use self::plan::Plan;
use self::publisher::Publisher;
pub use self::publisher::REPEAT_EVERY;
use crate::clock;
use crate::failure::fault;
use crate::net::{Dialer, Link};
use crate::settings::Death;
use crate::units::printable;

/// A token holds the load's number above this bit, and the client's below.
const LOAD_SHIFT: u32 = 32;
/// The client that declares, counts and does the chore. A relay has none.
const CONTROL: usize = 0;

pub struct Load {
    pub plan: Plan,
    pub ledger: Ledger,
    number: usize,
    dialer: Dialer,
    clients: Vec<Client>,
    /// Clients with something to read or write.
    busy: Vec<usize>,
    /// Takes the place of a list while that is walked.
    spare: Vec<usize>,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    pace: Option<Pace>,
    worker: Option<Worker>,
    is_consuming: bool,
    is_stopping: bool,
    /// What had happened when it last changed, and when that was.
    progress: ((Counts, u64), u64),
}

struct Client {
    link: Link,
    /// By channel number.
    roles: Vec<Roles>,
    /// Publishers that wait for room in the socket.
    parked: Vec<usize>,
    is_busy: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Roles {
    publisher: Option<usize>,
    consumer: Option<usize>,
}

impl Load {
    pub fn new(number: usize, plan: Plan, dialer: Dialer) -> Self {
        Self {
            ledger: Ledger::new(plan.settings.publisher_count(), plan.settings.copies()),
            plan,
            number,
            dialer,
            clients: Vec::new(),
            busy: Vec::new(),
            spare: Vec::new(),
            publishers: Vec::new(),
            consumers: Vec::new(),
            pace: None,
            worker: None,
            is_consuming: false,
            is_stopping: false,
            progress: (Default::default(), clock::now()),
        }
    }

    pub fn number_of(event: &Event) -> usize {
        event.token().0 >> LOAD_SHIFT
    }

    fn token(&self, client: usize) -> Token {
        Token(self.number << LOAD_SHIFT | client)
    }

    pub fn notice(&mut self, event: &Event) {
        self.link(event.token().0 & ((1 << LOAD_SHIFT) - 1)).notice(event);
    }

    /// A client's link, which the next turn will serve.
    fn link(&mut self, index: usize) -> &mut Link {
        let client = &mut self.clients[index];
        if !std::mem::replace(&mut client.is_busy, true) {
            self.busy.push(index);
        }
        &mut client.link
    }

    /// When the next turn is due, if no socket asks for one sooner.
    pub fn next_turn(&self) -> u64 {
        if self.busy.is_empty() && self.ledger.awake.is_empty() {
            self.pace.as_ref().filter(|_| !self.is_stopping).map_or(u64::MAX, Pace::next_release)
        } else {
            0
        }
    }

    /// Gives each client one read and each publisher one batch, so that no turn is long.
    pub fn turn(&mut self) -> Result<()> {
        self.serve_clients(true)?;
        let now = clock::now();
        if let Some(pace) = self.pace.as_mut().filter(|_| !self.is_stopping) {
            pace.release(now).for_each(|publisher| self.ledger.wake(publisher));
        }
        let mut awake = std::mem::replace(&mut self.ledger.awake, std::mem::take(&mut self.spare));
        for publisher in awake.drain(..) {
            self.publish(publisher, now)?;
        }
        self.spare = awake;
        self.work(now)?;
        self.serve_clients(false)
    }

    fn serve_clients(&mut self, reading: bool) -> Result<()> {
        let mut busy = std::mem::replace(&mut self.busy, std::mem::take(&mut self.spare));
        for index in busy.drain(..) {
            if reading && self.clients[index].link.read()? {
                self.receive(index)?;
            }
            let client = &mut self.clients[index];
            client.link.flush()?;
            if client.link.wire.is_writable() {
                client.parked.drain(..).for_each(|publisher| self.ledger.wake(publisher));
            }
            client.is_busy = client.link.is_readable();
            if client.is_busy {
                self.busy.push(index);
            }
        }
        self.spare = busy;
        Ok(())
    }

    fn publish(&mut self, id: usize, now: u64) -> Result<()> {
        let publisher = &mut self.publishers[id];
        let index = publisher.client;
        let client = &mut self.clients[index];
        self.ledger.account(id).is_awake = false;
        let has_more = publisher.send(&mut client.link.wire, &self.plan, &mut self.ledger, self.pace.as_ref(), now)?;
        if has_more {
            client.link.flush()?;
            if client.link.wire.is_writable() {
                self.ledger.wake(id);
            } else if !client.parked.contains(&id) {
                client.parked.push(id);
            }
        } else if client.roles.len() == 2 {
            // No other channel will add to this write, and the bytes are still in the cache.
            client.link.flush()?;
        } else {
            self.link(index);
        }
        Ok(())
    }

    fn work(&mut self, now: u64) -> Result<()> {
        let token = self.token(CONTROL);
        let Some(worker) = &mut self.worker else { return Ok(()) };
        let link = &mut self.clients[CONTROL].link;
        if worker.is_ready(link, now) && !(self.is_stopping && worker.is_between_cycles()) {
            self.ledger.counts.cycles += u64::from(worker.advance(link, &self.plan, &mut self.dialer, token, now)?);
            self.link(CONTROL);
        }
        Ok(())
    }

    #[inline(never)]
    fn receive(&mut self, index: usize) -> Result<()> {
        let Self { clients, publishers, consumers, plan, ledger, .. } = self;
        let Client { link, roles, .. } = &mut clients[index];
        let now = clock::now();
        link.dispatch(|channel, frames, wire| {
            let Roles { publisher, consumer } = roles.get(usize::from(channel)).copied().unwrap_or_default();
            let mut publisher = publisher.map(|publisher| &mut publishers[publisher]);
            let mut consumer = consumer.map(|consumer| &mut consumers[consumer]);
            let context = &mut Context { wire, plan, ledger, now };
            while let Some(frame) = frames.next_on(channel)? {
                if let Some(consumer) = &mut consumer
                    && consume(consumer, frame, context)?
                {
                    continue;
                }
                let is_handled = match (frame.kind, &mut publisher) {
                    (FrameKind::Method, Some(publisher)) => confirm(publisher, frame.payload, context)?,
                    // Nothing waits for a commit of acks.
                    (FrameKind::Method, None) => MethodId::of(frame.payload)? == TxCommitOk::ID,
                    // The plug that the expire chore has pulled.
                    (kind, _) => kind == FrameKind::Header && index == CONTROL,
                };
                if !is_handled {
                    return Ok(Some(frame));
                }
            }
            Ok(None)
        })?;
        if plan.settings.requeue {
            for consumer in roles.iter().filter_map(|roles| roles.consumer) {
                consumers[consumer].requeue(&mut link.wire)?;
            }
        }
        Ok(())
    }

    /// Deliveries that are still to come.
    fn owed_deliveries(&self) -> u64 {
        let settings = &self.plan.settings;
        let staying = if settings.dead_letter == Some(Death::Overflow) { settings.backlog } else { 0 };
        if self.is_consuming { self.ledger.undelivered().saturating_sub(staying) } else { 0 }
    }

    /// Whether the broker has answered every request.
    pub fn is_answered(&self) -> bool {
        self.clients.iter().all(|client| client.link.is_settled())
    }

    /// Whether the broker owes nothing at all.
    pub fn is_settled(&self) -> bool {
        self.owed_deliveries() == 0 && self.publishers.iter().all(Publisher::is_settled) && self.is_answered()
    }

    pub fn blocked(&self) -> Option<&str> {
        self.clients.iter().find_map(|client| client.link.peer.blocked.as_deref())
    }

    /// Sends heartbeats, and fails if the broker has stalled.
    pub fn tick(&mut self, now: u64, timeout: f64) -> Result<()> {
        let mut replies = 0;
        for index in 0..self.clients.len() {
            let link = &mut self.clients[index].link;
            replies += link.peer.replies;
            if link.beat(now) {
                self.link(index);
            }
        }
        let state = (self.ledger.counts, replies);
        if state != self.progress.0 || self.is_settled() {
            self.progress = (state, now);
        }
        let delay = self.plan.settings.least_delay_ms() * clock::MILLISECOND * u64::from(self.is_consuming);
        if now.saturating_sub(self.progress.1) < clock::nanos(timeout) + delay {
            return Ok(());
        }
        let owed = self.owed_deliveries();
        if let Some(reason) = self.blocked() {
            bail!("stalled: the broker has blocked publishing for {timeout} s: {reason}");
        }
        match self.ledger.first_gap() {
            Some(gap) if owed > 0 => Err(fault(format_args!("lost: {gap} never arrived ({owed} missing in all)"))),
            _ if owed > 0 => bail!("stalled, or the last messages are lost: {owed} did not arrive in {timeout} s"),
            _ if self.publishers.iter().all(Publisher::is_settled) => bail!("stalled: no answer for {timeout} s"),
            _ => bail!("stalled: no confirm for {timeout} s"),
        }
    }
}

/// Says whether the frame was one for a consumer.
#[inline]
fn consume(consumer: &mut Consumer, Frame { kind, payload, .. }: Frame, context: &mut Context) -> Result<bool> {
    let is_whole = match kind {
        FrameKind::Header => consumer.on_header(payload, context.plan.settings.size)?,
        FrameKind::Body => consumer.on_body(payload, context.plan.settings.size)?,
        FrameKind::Heartbeat => return Ok(false),
        FrameKind::Method => {
            let (tag, redelivered, key) = match MethodId::of(payload)? {
                BasicDeliver::ID => BasicDeliver::parse(payload).map(|m| (m.tag, m.redelivered, m.key))?,
                BasicGetOk::ID => BasicGetOk::parse(payload).map(|m| (m.tag, m.redelivered, m.key))?,
                // What a relay delivers.
                BasicPublish::ID => (consumer.tag + 1, false, BasicPublish::parse(payload)?.key),
                BasicGetEmpty::ID => return consumer.poll(context.wire, &context.plan.settings).map(|()| true),
                _ => return Ok(false),
            };
            consumer.on_delivery(tag, redelivered, key)?;
            false
        }
    };
    if is_whole {
        consumer.on_message(context)?;
    }
    Ok(true)
}

/// Says whether the method was one for a publisher.
#[inline(never)]
fn confirm(publisher: &mut Publisher, payload: &[u8], context: &mut Context) -> Result<bool> {
    match MethodId::of(payload)? {
        BasicAck::ID => publisher.on_confirm(BasicAck::parse(payload)?, context.ledger, context.now)?,
        TxCommitOk::ID => publisher.on_commit(context.ledger),
        BasicNack::ID => bail!("the broker nacked publish {}", BasicNack::parse(payload)?.tag),
        BasicReturn::ID => bail!("the broker returned a message: {}", printable(BasicReturn::parse(payload)?.text)),
        _ => return Ok(false),
    }
    Ok(true)
}
