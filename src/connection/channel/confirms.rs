//! Publisher confirms. A message is confirmed when each queue that it went to has answered.

use std::ops::Range;

use super::waiting::Awaited;
use super::{Channel, Fault};
use crate::connection::Context;
use crate::connection::session::Session;
use crate::ledger::Ledger;
use crate::mail::{Confirm, Counter, Scope, Scopes};
use crate::protocol::method::{BasicAck, BasicNack, ConfirmSelect, ConfirmSelectOk, TxCommit};
use crate::protocol::{Exception, ReplyCode};
use crate::store::RangeSet;

#[derive(Default)]
pub struct Confirms {
    last: u64,
    /// Runs of messages, each by its last tag.
    open: Ledger<Run>,
    unconfirmed: u64,
    /// Accepted by all their queues, and not yet reported.
    accepted: RangeSet,
    /// In a transaction, nothing is reported but whether some message was refused.
    pub silent: bool,
    pub refused: bool,
}

/// Consecutive messages that have had the same answers.
#[derive(Clone, Copy)]
struct Run {
    first: u64,
    awaited: u32,
    scopes: Scopes,
    refused: bool,
}

impl Confirms {
    /// Numbers `count` messages that go to so many queues each, and returns the first one's number.
    #[inline]
    pub fn expect(&mut self, count: u32, queues: usize, scopes: Scopes, channel: u16, session: &mut Session) -> u64 {
        let tags = self.last + 1..self.last + 1 + u64::from(count);
        self.last += u64::from(count);
        self.unconfirmed += u64::from(count);
        match queues {
            0 => self.conclude(tags.clone(), true, channel, session),
            _ => self.open.push(self.last, Run { first: tags.start, awaited: queues as u32, scopes, refused: false }),
        }
        tags.start
    }

    /// One queue has answered for these.
    #[inline]
    fn answer(&mut self, mut tags: Range<u64>, refused: bool, channel: u16, session: &mut Session) {
        while !tags.is_empty()
            && let Some((last, run)) = self.open.next_from(tags.start)
        {
            if let Some(run) = run.filter(|run| run.first < tags.end) {
                if let Some(cut) = [tags.start, tags.end].into_iter().find(|&cut| run.first < cut && cut <= last) {
                    let earlier = Run { first: std::mem::replace(&mut run.first, cut), ..*run };
                    self.open.restore(cut - 1, earlier);
                    continue;
                }
                run.refused |= refused;
                run.awaited -= 1;
                if let Run { first, awaited: 0, refused, .. } = *run {
                    self.open.take(last);
                    self.conclude(first..last + 1, !refused, channel, session);
                }
            }
            tags.start = last + 1;
        }
    }

    #[inline]
    fn conclude(&mut self, tags: Range<u64>, accepted: bool, channel: u16, session: &mut Session) {
        self.unconfirmed -= tags.end - tags.start;
        if self.silent {
            self.refused |= !accepted;
        } else if accepted {
            if self.accepted.is_empty() {
                session.confirming.push(channel);
            }
            self.accepted.insert(tags);
        } else {
            tags.for_each(|tag| session.send(channel, &BasicNack { tag, multiple: false, requeue: true }));
        }
    }

    /// Nacks the messages that may have gone there. Returns true if there were any.
    pub fn give_up(&mut self, lost: Scope, channel: u16, session: &mut Session) -> bool {
        let doubtful = self.open.take_where(|run| run.scopes.may_hold(lost));
        doubtful.iter().for_each(|(last, run)| self.conclude(run.first..last + 1, false, channel, session));
        !doubtful.is_empty()
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed as usize
    }
}

impl Channel {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect, session: &mut Session) -> Result<(), Exception> {
        if self.transaction.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode"));
        }
        self.confirms.get_or_insert_default();
        self.answer(select.nowait, &ConfirmSelectOk {}, session)
    }

    #[inline]
    pub fn confirm(&mut self, confirm: &Confirm, session: &mut Session, cx: &mut Context) -> Result<(), Fault> {
        let Some(confirms) = &mut self.confirms else { return Ok(()) };
        let tags = confirm.first..confirm.first + u64::from(confirm.count);
        confirms.answer(tags, confirm.is_refusal(), self.address.channel, session);
        match self.wait.as_ref().map(|wait| &wait.awaited) {
            Some(&Awaited::Commit { queues, scopes }) => self
                .await_commit(queues, scopes, session, cx)
                .map_err(|exception| Fault { exception, blame: TxCommit::ID }),
            _ => Ok(()),
        }
    }

    /// One `multiple` ack covers all below the oldest message that is still open. Later ones go one by one.
    pub fn report_confirms(&mut self, session: &mut Session, cx: &mut Context) {
        let Some(confirms) = &mut self.confirms else { return };
        let accepted = std::mem::take(&mut confirms.accepted);
        let oldest_open = confirms.open.oldest().map_or(u64::MAX, |(_, run)| run.first);
        if let Some(tag) = accepted.within(0..oldest_open).last().map(|tags| tags.end - 1) {
            session.send(self.address.channel, &BasicAck { tag, multiple: accepted.first() != Some(tag) });
        }
        for tag in accepted.within(oldest_open..u64::MAX).flatten() {
            session.send(self.address.channel, &BasicAck { tag, multiple: false });
        }
        cx.common.count(&mut self.counters, Counter::Confirmed, accepted.count());
    }
}
