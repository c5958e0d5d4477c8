//! The stages of a load's life. Each only starts something: the caller turns the loop until it is done.

use anyhow::Result;
use leveret::protocol::method::*;

use super::chore::{self, Worker};
use super::consumer::{Consumer, Duty};
use super::pace::Pace;
use super::publisher::Publisher;
use super::topology::{self, CHANNEL};
use super::{CONTROL, Client, Load, Roles};
use crate::failure::check;
use crate::net::Peer;
use crate::settings::{self, Chore, Death, Rpc};

/// The prefetch of the consumer that only rejects.
const REJECT_PREFETCH: u16 = 1000;

impl Load {
    pub fn is_relay(&self) -> bool {
        self.dialer.is_relay()
    }

    /// Opens a connection and its channels.
    fn connect(&mut self, channels: usize) -> Result<usize> {
        let index = self.clients.len();
        let link = self.dialer.dial(self.token(index))?;
        self.clients.push(Client {
            link,
            roles: vec![Roles::default(); channels + 1],
            parked: Vec::new(),
            is_busy: false,
        });
        (1..=channels as u16).for_each(|channel| self.link(index).call(channel, &ChannelOpen::default()));
        Ok(index)
    }

    pub fn connect_control(&mut self) -> Result<()> {
        self.connect(1).map(drop)
    }

    /// What the control connection knows of the broker.
    pub fn peer(&mut self) -> &mut Peer {
        &mut self.clients[CONTROL].link.peer
    }

    pub fn declare_queues(&mut self) {
        self.link(CONTROL);
        self.plan.declare_queues(&mut self.clients[CONTROL].link);
    }

    pub fn declare_routes(&mut self) {
        self.link(CONTROL);
        let link = &mut self.clients[CONTROL].link;
        self.plan.declare_routes(link);
        if self.plan.settings.chore == Some(Chore::Expire) {
            chore::publish_plug(link, &self.plan);
            topology::count(link, CHANNEL, &self.plan.queues[0]);
        }
    }

    pub fn connect_idle(&mut self) -> Result<()> {
        self.connect(1).map(drop)
    }

    pub fn connect_producer(&mut self) -> Result<()> {
        let channels = self.plan.settings.producer_channel_count;
        let client = self.connect(channels)?;
        for channel in 1..=channels as u16 {
            let (id, settings, link) = (self.publishers.len(), &self.plan.settings, &mut self.clients[client].link);
            if settings.confirm.is_some() {
                link.call(channel, &ConfirmSelect::default());
            }
            if settings.ptxsize.is_some() {
                link.call(channel, &TxSelect {});
            }
            if let Some(queue) = self.plan.reply_queue(id) {
                if settings.rpc == Some(Rpc::Queue) {
                    link.call(channel, &QueueDeclare { queue: &queue, exclusive: true, ..Default::default() });
                }
                self.add_consumer(client, channel, Duty::AwaitAnswers { publisher: id }, 0, queue);
            }
            self.clients[client].roles[usize::from(channel)].publisher = Some(id);
            self.publishers.push(Publisher::new(id, client, channel));
        }
        Ok(())
    }

    /// The `number`th consuming connection. Its consumers wait for [`Load::subscribe`].
    pub fn connect_consumer(&mut self, number: usize) -> Result<()> {
        let channels = self.plan.settings.consumer_channel_count;
        let client = self.connect(channels)?;
        let settings = &self.plan.settings;
        let duty = if settings.rpc.is_some() { Duty::Answer } else { Duty::Accept };
        for n in 0..channels {
            let (plan, queue) = (&self.plan, (number * channels + n) % self.plan.queues.len());
            let is_dead = plan.settings.dead_letter.is_some();
            let name = if is_dead { plan.dead_letter_queue(queue) } else { plan.queues[queue].clone() };
            self.add_consumer(client, n as u16 + 1, duty, queue, name);
        }
        Ok(())
    }

    pub fn connect_rejecter(&mut self, queue: usize) -> Result<()> {
        let client = self.connect(1)?;
        self.add_consumer(client, 1, Duty::Reject, queue, self.plan.queues[queue].clone());
        Ok(())
    }

    pub fn rejecter_count(&self) -> usize {
        let settings = &self.plan.settings;
        if settings.dead_letter == Some(Death::Rejected) && settings.consumers > 0 { settings.queues } else { 0 }
    }

    fn add_consumer(&mut self, client: usize, channel: u16, duty: Duty, queue: usize, name: String) {
        self.clients[client].roles[usize::from(channel)].consumer = Some(self.consumers.len());
        self.consumers.push(Consumer::new(&self.plan, client, channel, duty, queue, name));
    }

    /// Lets each publisher send up to `limit` messages in all, and be `window` ahead of the consumers.
    fn allow(&mut self, limit: u64, window: u64) {
        for publisher in &mut self.publishers {
            (publisher.limit, publisher.window) = (limit, window);
            self.ledger.wake(publisher.id);
        }
    }

    pub fn fill(&mut self) {
        let share = self.plan.settings.backlog_share();
        if self.plan.settings.prefilled {
            (0..self.publishers.len()).for_each(|publisher| self.ledger.record_sent(publisher, share));
        }
        self.allow(share, u64::MAX);
    }

    /// Whether every publisher has reached its limit.
    pub fn has_sent_all(&self) -> bool {
        let limit = self.publishers.first().map_or(0, |publisher| publisher.limit);
        self.ledger.counts.published >= limit.saturating_mul(self.publishers.len() as u64)
    }

    /// Sends a request behind every publisher's messages. Its answer shows that the broker has taken them in.
    pub fn fence(&mut self) {
        for id in 0..self.publishers.len() {
            let Publisher { client, channel, .. } = self.publishers[id];
            let queue = self.plan.queues[id % self.plan.queues.len()].clone();
            topology::count(self.link(client), channel, &queue);
        }
    }

    /// Asks for the number of messages in the queues, which will be in [`Load::peer`].
    pub fn count_messages(&mut self) {
        self.link(CONTROL).peer.messages = 0;
        for queue in &self.plan.queues {
            topology::count(&mut self.clients[CONTROL].link, CHANNEL, queue);
        }
    }

    pub fn subscribe(&mut self) {
        self.is_consuming = !self.consumers.is_empty();
        let settings = self.plan.settings.clone();
        let mut arguments = settings::table(&settings.consumer_args);
        if settings.stream_queue {
            arguments.push("x-stream-offset", "first");
        }
        for index in 0..self.consumers.len() {
            self.link(self.consumers[index].client);
            let consumer = &mut self.consumers[index];
            let (link, channel) = (&mut self.clients[consumer.client].link, consumer.channel);
            // LavinMQ routes direct replies by the tag alone, so no two may be alike.
            let tag = format!("{}-{index}", self.plan.prefix);
            let mut consume = BasicConsume {
                queue: &consumer.queue_name,
                consumer: &tag,
                no_ack: !consumer.acks(&settings),
                ..Default::default()
            };
            match consumer.duty {
                Duty::Accept | Duty::Answer => {
                    for (count, global) in [(settings.qos, false), (settings.global_qos, true)] {
                        if count > 0 {
                            link.call(channel, &BasicQos { size: 0, count, global });
                        }
                    }
                    if settings.ctxsize.is_some() {
                        link.call(channel, &TxSelect {});
                    }
                    consume.arguments = arguments.as_table();
                    consumer.is_polling = settings.polling;
                }
                Duty::Reject => link.call(channel, &BasicQos { count: REJECT_PREFETCH, ..Default::default() }),
                Duty::AwaitAnswers { .. } => {}
            }
            if !consumer.is_polling {
                link.call(channel, &consume);
            }
        }
    }

    /// Starts the publishers, the polling consumers and a chore that repeats.
    pub fn start(&mut self, now: u64) -> Result<()> {
        for index in 0..self.consumers.len() {
            self.link(self.consumers[index].client);
            let consumer = &self.consumers[index];
            consumer.poll(&mut self.clients[consumer.client].link.wire, &self.plan.settings)?;
        }
        let settings = &self.plan.settings;
        let share = settings.backlog_share();
        let rate = settings.rate.filter(|_| !self.publishers.is_empty());
        self.pace = rate.map(|rate| Pace::new(now, rate, self.publishers.len(), share));
        self.worker = settings.chore.filter(|chore| chore.repeats()).map(|chore| Worker::new(chore, now));
        let window = if self.is_consuming { share + settings.window() } else { u64::MAX };
        self.allow(settings.pmessages.map_or(u64::MAX, |count| share + count), window);
        Ok(())
    }

    /// Starts a chore that happens once.
    pub fn start_big_work(&mut self, now: u64) {
        if let Some(chore) = self.plan.settings.chore.filter(|chore| !chore.repeats()) {
            self.worker = Some(Worker::new(chore, now));
        }
    }

    pub fn is_at_big_work(&self) -> bool {
        self.plan.settings.chore.is_some_and(|chore| !chore.repeats()) && self.big_work_took().is_none()
    }

    pub fn big_work_took(&self) -> Option<u64> {
        self.worker.as_ref()?.took
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.allow(0, 0);
    }

    pub fn has_stopped(&self) -> bool {
        self.is_settled() && self.worker.as_ref().is_none_or(Worker::is_between_cycles)
    }

    /// Settles the last deliveries, and checks what only shows at the end.
    pub fn finish(&mut self) -> Result<()> {
        let mut active = vec![0; self.plan.queues.len()];
        for index in 0..self.consumers.len() {
            self.link(self.consumers[index].client);
            let consumer = &mut self.consumers[index];
            consumer.finish(&mut self.clients[consumer.client].link.wire, &self.plan.settings)?;
            active[consumer.queue] += usize::from(consumer.duty == Duty::Accept && consumer.tag > 0);
        }
        let single = |(name, value): &settings::Pair| name == "x-single-active-consumer" && value == "true";
        let most = active.into_iter().max().unwrap_or(0);
        check!(
            most <= 1 || !self.plan.settings.queue_args.iter().any(single),
            "{most} consumers of a queue with a single active consumer got messages"
        );
        Ok(())
    }

    /// Whether the queues must be empty once all has been delivered.
    pub fn leaves_nothing(&self) -> bool {
        let settings = &self.plan.settings;
        self.is_consuming && !self.is_relay() && !settings.stream_queue && settings.dead_letter != Some(Death::Overflow)
    }

    pub fn close(&mut self) {
        (0..self.clients.len()).for_each(|client| self.link(client).close());
    }

    /// Drops every connection, in whatever state, and returns a load that can delete what this one declared.
    pub fn abandon(self) -> Self {
        Self::new(self.number, self.plan, self.dialer)
    }

    pub fn has_reached_broker(&self) -> bool {
        !self.is_relay() && self.clients.iter().any(|client| client.link.peer.replies > 0)
    }

    pub fn delete(&mut self) {
        self.link(CONTROL);
        self.plan.delete(&mut self.clients[CONTROL].link);
    }
}
