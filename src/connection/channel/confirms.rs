//! Publisher confirms. A message is confirmed when each queue that it went to has answered.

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
    open: Ledger<Answers>,
    /// Accepted by all their queues, and not yet reported.
    accepted: RangeSet,
    /// In a transaction, nothing is reported but whether some message was refused.
    pub silent: bool,
    pub refused: bool,
}

struct Answers {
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
        match queues {
            0 => tags.clone().for_each(|tag| self.conclude(tag, true, channel, session)),
            _ => self
                .open
                .extend(tags.start, tags.clone().map(|_| Answers { awaited: queues as u32, scopes, refused: false })),
        }
        tags.start
    }

    #[inline]
    fn conclude(&mut self, tag: u64, accepted: bool, channel: u16, session: &mut Session) {
        if self.silent {
            self.refused |= !accepted;
        } else if accepted {
            if self.accepted.is_empty() {
                session.confirming.push(channel);
            }
            self.accepted.insert(tag..tag + 1);
        } else {
            session.send(channel, &BasicNack { tag, multiple: false, requeue: true });
        }
    }

    /// Nacks the messages that may have gone there. Returns true if there were any.
    pub fn give_up(&mut self, lost: Scope, channel: u16, session: &mut Session) -> bool {
        let doubtful = self.open.take_where(|answers| answers.scopes.may_hold(lost));
        doubtful.iter().for_each(|(tag, _)| self.conclude(*tag, false, channel, session));
        !doubtful.is_empty()
    }

    pub fn unconfirmed(&self) -> usize {
        self.open.len()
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
    pub fn confirm(&mut self, confirm: &Confirm, session: &mut Session) -> Result<(), Fault> {
        let Some(confirms) = &mut self.confirms else { return Ok(()) };
        for tag in confirm.first..confirm.first + u64::from(confirm.count) {
            let is_last = |answers: &mut Answers| {
                answers.awaited -= 1;
                answers.refused |= confirm.is_refusal();
                answers.awaited == 0
            };
            if let Some(answers) = confirms.open.take_if(tag, is_last) {
                confirms.conclude(tag, !answers.refused, self.address.channel, session);
            }
        }
        match self.wait.as_ref().map(|wait| &wait.awaited) {
            Some(&Awaited::Commit { queues, scopes }) => {
                self.await_commit(queues, scopes, session).map_err(|exception| Fault { exception, blame: TxCommit::ID })
            }
            _ => Ok(()),
        }
    }

    /// One `multiple` ack covers all below the oldest message that is still open. Later ones go one by one.
    pub fn report_confirms(&mut self, session: &mut Session, cx: &mut Context) {
        let Some(confirms) = &mut self.confirms else { return };
        let accepted = std::mem::take(&mut confirms.accepted);
        let oldest_open = confirms.open.oldest().map_or(u64::MAX, |(tag, _)| tag);
        if let Some(tag) = accepted.within(0..oldest_open).last().map(|tags| tags.end - 1) {
            session.send(self.address.channel, &BasicAck { tag, multiple: accepted.first() != Some(tag) });
        }
        for tag in accepted.within(oldest_open..u64::MAX).flatten() {
            session.send(self.address.channel, &BasicAck { tag, multiple: false });
        }
        cx.common.count(&mut self.counters, Counter::Confirmed, accepted.count());
    }
}
