//! Transactions: publishes and acks wait in the channel, and go out together at the commit.
//!
//! They reach a shard in one batch of mail, and so its log in one batch of records. If they go to several shards, the
//! acks wait until the publishes are safe, so that a crash may repeat a message that is being moved, but not lose it.

use std::ops::Range;

use super::Channel;
use super::acknowledgements::Unacked;
use super::publishing::Outlet;
use super::waiting::Awaited;
use crate::connection::Context;
use crate::connection::session::Session;
use crate::mail::{Command, Run, Scopes, Verdict};
use crate::protocol::method::{TxCommit, TxCommitOk, TxRollbackOk, TxSelectOk};
use crate::protocol::{Exception, ReplyCode};
use crate::routing::QueueId;
use crate::store::Messages;

const KEEP_BYTES: usize = 16 << 10;

/// Which of a transaction's queues are a message's own, and whether it is mandatory.
type Route = (Range<u32>, bool);

#[derive(Default)]
pub struct Transaction {
    messages: Vec<u8>,
    routes: Vec<Route>,
    queues: Vec<QueueId>,
    pub settlements: Vec<(u64, Unacked, Verdict)>,
    /// The bytes of it that count against the connection's limit.
    held: usize,
}

impl Transaction {
    pub fn publish(
        &mut self,
        run: &Run,
        queues: &[QueueId],
        mandatory: bool,
        session: &mut Session,
    ) -> Result<(), Exception> {
        let routes = run.count as usize * size_of::<Route>();
        session.unfinished.hold(&mut self.held, run.bytes.len() + routes + size_of_val(queues))?;
        self.messages.extend_from_slice(run.bytes);
        let own = self.queues.len() as u32..(self.queues.len() + queues.len()) as u32;
        self.routes.extend(std::iter::repeat_n((own, mandatory), run.count as usize));
        self.queues.extend_from_slice(queues);
        Ok(())
    }

    pub fn uncommitted(&self) -> usize {
        self.routes.len()
    }

    fn forget_messages(&mut self, session: &mut Session) {
        let large = self.held > KEEP_BYTES;
        session.unfinished.release(&mut self.held);
        if large {
            (self.messages, self.routes, self.queues) = Default::default();
        }
        self.messages.clear();
        self.routes.clear();
        self.queues.clear();
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self, session: &mut Session) -> Result<(), Exception> {
        if self.transaction.is_none() && self.confirms.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_default();
        self.confirms.get_or_insert_default().silent = true;
        self.answer(false, &TxSelectOk {}, session)
    }

    fn take_transaction(&mut self) -> Result<Box<Transaction>, Exception> {
        self.transaction.take().ok_or_else(|| ReplyCode::PreconditionFailed.because("channel is not transactional"))
    }

    pub(super) fn commit(&mut self, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        let mut transaction = self.take_transaction()?;
        let mut outlet = Outlet { from: self.address, confirms: self.confirms.as_mut(), counters: &mut self.counters };
        for (message, (own, mandatory)) in Messages(&transaction.messages).zip(&transaction.routes) {
            let own = &transaction.queues[own.start as usize..own.end as usize];
            outlet.publish(&Run::of(message, None), own, *mandatory, session, cx);
        }
        let settled = transaction.settlements.iter().map(|(_, it, _)| &self.consumers[it.slot as usize].queue.id);
        let mut shards = transaction.queues.iter().chain(settled).map(|queue| queue.shard);
        let is_one_log = shards.next().is_none_or(|first| shards.all(|shard| shard == first));
        transaction.forget_messages(session);
        self.transaction = Some(transaction);
        if is_one_log {
            self.commit_settlements(session, cx)
        } else {
            self.await_commit(0, Scopes::default(), session, cx)
        }
    }

    fn commit_settlements(&mut self, session: &mut Session, cx: &mut Context) -> Result<(), Exception> {
        let mut durable = Vec::new();
        for (_, unacked, verdict) in self.take_settlements() {
            let queue = &self.consumers[unacked.slot as usize].queue;
            if queue.survives_restart() && durable.last() != Some(&queue.id) {
                durable.push(queue.id);
            }
            self.tell_queue(unacked, 1, verdict, cx);
        }
        durable.sort_unstable();
        durable.dedup();
        durable.iter().for_each(|&queue| cx.post.command(queue, self.address, Command::Sync));
        self.share_out(cx);
        self.await_commit(durable.len(), cx.post.scopes(&durable), session, cx)
    }

    fn take_settlements(&mut self) -> Vec<(u64, Unacked, Verdict)> {
        self.transaction.as_mut().map(|transaction| std::mem::take(&mut transaction.settlements)).unwrap_or_default()
    }

    pub fn is_committing(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| matches!(wait.awaited, Awaited::Commit { .. }))
    }

    /// The channel is closing. Acks that still wait for a commit's publishes are dropped, so their messages return.
    pub(super) fn leave_transaction(&mut self, session: &mut Session) {
        self.transaction.iter_mut().for_each(|transaction| session.unfinished.release(&mut transaction.held));
    }

    /// Answers the commit if all its messages are confirmed, and no more `queues` have its acks to sync.
    pub(super) fn await_commit(
        &mut self,
        queues: usize,
        scopes: Scopes,
        session: &mut Session,
        cx: &mut Context,
    ) -> Result<(), Exception> {
        let confirms = self.confirms.as_ref().expect("a transaction counts its confirms");
        if queues > 0 || confirms.unconfirmed() > 0 {
            self.wait_for(Awaited::Commit { queues, scopes }, TxCommit::ID, false);
            return Ok(());
        }
        if self.transaction.as_ref().is_some_and(|transaction| !transaction.settlements.is_empty()) {
            return self.commit_settlements(session, cx);
        }
        if confirms.refused {
            return Err(ReplyCode::PreconditionFailed.because("partial tx completion: a queue refused a message"));
        }
        self.end_wait();
        self.answer(false, &TxCommitOk {}, session)
    }

    pub(super) fn roll_back(&mut self, session: &mut Session) -> Result<(), Exception> {
        let mut transaction = self.take_transaction()?;
        transaction.forget_messages(session);
        self.transaction = Some(transaction);
        self.take_settlements().into_iter().rev().for_each(|(tag, unacked, _)| self.unacked.restore(tag, unacked));
        self.answer(false, &TxRollbackOk {}, session)
    }
}
