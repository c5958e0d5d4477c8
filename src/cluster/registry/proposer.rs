//! A node's steps on their way into the log, in order, whoever leads it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::{Proposal, Registry, Roster, Step};
use crate::cluster::identity::Boot;
use crate::cluster::link::Line;
use crate::cluster::node::Node;
use crate::cluster::raft::{self, LEASE, Request};
use crate::cluster::{TOPOLOGY, tick};
use crate::mail::Reply;
use crate::protocol::ReplyCode;

const STEPS_PER_PROPOSAL: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Proposer {
    node: u8,
    boot: Boot,
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// Not yet applied here.
    pending: VecDeque<Pending>,
    last_serial: u64,
    /// The steps up to this one are in the log for good.
    committed: u64,
}

struct Pending {
    serial: u64,
    step: Step,
    deadline: Option<Instant>,
    /// Hears the outcome, and the topology's version after it.
    done: Box<dyn FnOnce(Reply, u64) + Send>,
}

impl Proposer {
    pub fn new(node: u8, boot: Boot) -> Self {
        Self { node, boot, state: Mutex::default(), added: Notify::new() }
    }

    pub fn applied(&self, boot: Boot, serial: u64, reply: Reply, version: u64) {
        let own = self.state.lock().pending.pop_front_if(|first| (self.boot, first.serial) == (boot, serial));
        if let Some(own) = own {
            (own.done)(reply, version);
        }
    }

    /// A snapshot does not tell the outcomes of the steps that it covers. So they go again, with those behind them.
    pub fn restored(&self, roster: &Roster) {
        let State { pending, last_serial, .. } = &mut *self.state.lock();
        let covered = roster.nodes.get(&self.node).filter(|own| own.boot == self.boot).map_or(0, |own| own.serial);
        if pending.front().is_some_and(|first| first.serial <= covered) {
            for step in pending {
                *last_serial += 1;
                step.serial = *last_serial;
            }
            self.added.notify_one();
        }
    }

    fn expire(&self) {
        let (now, mut state) = (Instant::now(), self.state.lock());
        let is_overdue = |step: &Pending| step.deadline.is_some_and(|deadline| deadline <= now);
        let (overdue, rest) = std::mem::take(&mut state.pending).into_iter().partition(is_overdue);
        state.pending = rest;
        drop(state);
        let refusal = || ReplyCode::ResourceError.because("a majority of the cluster's nodes is out of reach");
        overdue.into_iter().for_each(|step| (step.done)(Reply::Refused(refusal()), 0));
    }

    fn next(&self) -> Option<(u64, Proposal)> {
        let state = self.state.lock();
        let unsent = state.pending.range(state.pending.partition_point(|step| step.serial <= state.committed)..);
        let steps: Vec<_> = unsent.take(STEPS_PER_PROPOSAL).map(|it| (it.serial, it.step.clone())).collect();
        Some((steps.last()?.0, Proposal { node: self.node, boot: self.boot, steps }))
    }
}

impl Registry {
    /// After `patience` the step is refused, though it may have been carried out.
    pub fn submit(&self, step: Step, patience: Option<Duration>, done: impl FnOnce(Reply, u64) + Send + 'static) {
        let mut state = self.proposer.state.lock();
        state.last_serial += 1;
        let (serial, deadline) = (state.last_serial, patience.map(|patience| Instant::now() + patience));
        state.pending.push_back(Pending { serial, step, deadline, done: Box::new(done) });
        self.proposer.added.notify_one();
    }

    /// As [`submit`](Self::submit). The step goes whether or not the future is awaited.
    pub fn propose(&self, step: Step, patience: Option<Duration>) -> impl Future<Output = Reply> + use<> {
        let (done, reply) = oneshot::channel();
        self.submit(step, patience, move |reply, _| _ = done.send(reply));
        async { reply.await.unwrap_or(Reply::Gone) }
    }
}

/// One proposal is on its way at a time, and what gathers meanwhile is the next.
pub async fn keep_proposing(node: Arc<Node>) {
    let proposer = &node.registry.proposer;
    let expire = async {
        loop {
            tick().await;
            proposer.expire();
        }
    };
    let send = async {
        loop {
            let Some((last, proposal)) = proposer.next() else {
                proposer.added.notified().await;
                continue;
            };
            match timeout(LEASE, send(&node, proposal)).await {
                Ok(Some(())) => proposer.state.lock().committed = last,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    };
    tokio::join!(expire, send);
}

async fn send(node: &Node, proposal: Proposal) -> Option<()> {
    let (leader, request) = (node.view().leader(TOPOLOGY)?.0, Request::Propose(proposal));
    match leader == node.number {
        true => raft::serve(node, request).await.map(drop),
        false => node.peers.get(leader)?.call(Line::Bulk, request).await.map(drop),
    }
}
