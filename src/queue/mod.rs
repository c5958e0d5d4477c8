//! A queue's state machine.
//!
//! Input is messages, commands, and bytes back from the store. Each only changes state; [`Queue::run`] then does all
//! that has become possible. Output goes to the [`Context`]'s post and journal. Each feature is a file of methods on
//! [`Queue`], and a queue that does not use it pays one branch.

mod browse;
mod cache;
mod commands;
mod consumers;
mod context;
mod dead_letter;
mod deduplication;
mod delay;
mod delivery;
mod expiry;
mod gate;
mod grace;
mod identities;
mod intake;
mod journal;
mod lane;
mod lanes;
mod limits;
mod memory;
mod outbox;
mod outlets;
mod priority;
mod receipt;
mod recovery;
mod replay;
mod report;
mod retry;
mod rewrite;
mod separation;
mod serials;
mod stream;
mod timeout;
mod walk;

use std::collections::VecDeque;
use std::sync::Arc;

pub use context::{Common, Context};
pub use journal::Journal;
pub use outlets::Outlets;

use crate::mail::{Address, Command, Counters, Reply, Scope};
use crate::store::Keep;
use crate::topology::{Change, QueueDefinition, QueueType, Settings};
use consumers::{Consumer, Consumers};
use lanes::Lanes;
use receipt::{Receipt, Span};

pub struct Queue {
    definition: Arc<QueueDefinition>,
    settings: Settings,
    lanes: Lanes,
    consumers: Consumers,
    /// `basic.get`s that wait for the disk.
    getters: VecDeque<Consumer>,
    counters: Counters,
    /// When it last had a consumer, a `basic.get` or a declaration.
    last_used: u64,
    /// When it was recovered from a crash, or zero.
    revived_at: u64,
    /// Some message has had an expiration of its own.
    has_expirations: bool,
    grace: grace::Grace,
    urgent_streak: u8,
    /// No unacknowledged delivery times out before this.
    timeout_check: Option<u64>,
    /// Set by deletion, with whom to tell. The queue lives on until its dead letters are safe.
    ending: Option<Option<(Address, Reply)>>,
    /// Commands that are tried again at each run.
    postponed: Vec<(Address, Command)>,
    /// Messages to be dead-lettered once they are in memory.
    doomed: VecDeque<dead_letter::Doomed>,
    retries: Option<Box<retry::Retries>>,
    outbox: Option<Box<outbox::Outbox>>,
    callers: Option<Box<gate::Callers>>,
    identities: Option<Box<identities::Identities>>,
    serials: Option<Box<serials::Serials>>,
    delays: Option<Box<delay::Delays>>,
    stream: Option<Box<stream::Stream>>,
    browsers: Vec<browse::Browser>,
    replay: Option<Box<replay::Replay>>,
}

/// What a queue wants after a [`Queue::run`].
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Another run when something happens, or at this time.
    Idle(Option<u64>),
    /// Another run, once others have had theirs.
    Busy,
    /// It has been deleted, and has told the topology.
    Ended,
}

impl Queue {
    pub fn new(definition: Arc<QueueDefinition>, now: u64) -> Self {
        let (settings, queue_type) = (definition.settings(), definition.queue_type);
        let keep = match queue_type {
            _ if !definition.survives_restart() => Keep::Nothing,
            // A change of leader is a restart to the queue, and must lose nothing.
            _ if matches!(definition.id.shard.scope(), Scope::Group(_)) => Keep::All,
            QueueType::Classic | QueueType::Gate => Keep::Persistent,
            QueueType::Quorum | QueueType::Stream => Keep::All,
        };
        let delays = queue_type == QueueType::Gate && definition.arguments.as_table().get("x-delayed-type").is_some();
        let mut consumers = Consumers::default();
        consumers.single_active = settings.single_active_consumer;
        consumers.preemptive = queue_type == QueueType::Quorum;
        Self {
            lanes: Lanes::new(definition.id.uid, keep, Vec::new()),
            definition,
            settings,
            consumers,
            getters: VecDeque::new(),
            counters: Counters::default(),
            last_used: now,
            revived_at: 0,
            has_expirations: false,
            grace: grace::Grace::default(),
            urgent_streak: 0,
            timeout_check: None,
            ending: None,
            postponed: Vec::new(),
            doomed: VecDeque::new(),
            retries: None,
            outbox: None,
            callers: None,
            identities: None,
            serials: None,
            delays: delays.then(Box::default),
            stream: (queue_type == QueueType::Stream).then(Box::default),
            browsers: Vec::new(),
            replay: None,
        }
    }

    pub fn definition(&self) -> &Arc<QueueDefinition> {
        &self.definition
    }

    fn uid(&self) -> u64 {
        self.definition.id.uid
    }

    /// Follows a change of policy.
    pub fn redefine(&mut self, definition: Arc<QueueDefinition>) {
        self.settings = definition.settings();
        self.definition = definition;
        self.lanes.iter_mut().for_each(|lane| lane.head_deadline = None);
        self.timeout_check = Some(0);
    }

    /// Does what can be done now, as far as the context's fuel goes.
    pub fn run(&mut self, cx: &mut Context) -> Next {
        if !self.postponed.is_empty() {
            std::mem::take(&mut self.postponed).into_iter().for_each(|(from, command)| self.handle(from, command, cx));
        }
        let deadline = self.advance(cx);
        self.tidy(cx);
        if self.ending.is_some() && self.doomed.is_empty() && self.outbox_is_drained() {
            let (from, answer) = self.ending.take().flatten().unzip();
            cx.post.change(Change::ForgetQueue(self.definition.clone()), from, answer);
            return Next::Ended;
        }
        if cx.fuel <= 0 { Next::Busy } else { Next::Idle(deadline) }
    }

    /// Returns when there will next be something to do.
    fn advance(&mut self, cx: &mut Context) -> Option<u64> {
        if cx.common.quiet {
            self.bury_doomed(cx);
            if cx.common.closing {
                // The acks behind them must still be read.
                self.getters.drain(..).for_each(|getter| cx.post.reply(getter.address, Reply::Done));
            } else if self.last_caller().is_some() {
                self.forward(cx);
            }
            return None;
        }
        let due = match self.definition.queue_type {
            QueueType::Stream => [self.serve_stream(cx), None],
            QueueType::Gate => [self.release_delayed(cx), None],
            QueueType::Classic | QueueType::Quorum => {
                // Dead letters leave before more are made. Otherwise a flood of them would take all the fuel.
                self.forward(cx);
                let retry = self.release_retries(cx);
                self.continue_replay(cx);
                self.bury_doomed(cx);
                self.offer(cx);
                self.enforce_limits(cx);
                [retry, self.expire_messages(cx)]
            }
        };
        self.browse(cx);
        let others = [self.forward(cx), self.reprieve(cx), self.check_timeouts(cx), self.expire_queue(cx)];
        due.into_iter().chain(others).flatten().min()
    }

    /// Ends the life of taken messages in this queue.
    #[inline]
    fn finish(&mut self, span: impl Into<Span>, cx: &mut Context) {
        let span @ Span { lane, kept, .. } = span.into();
        self.lanes.lane(lane).settle(span);
        if self.retries.is_some() {
            span.seqs().for_each(|seq| self.forget_attempts(Receipt { seq, lane, kept, body_bytes: 0 }, cx));
        }
    }
}
