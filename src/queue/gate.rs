//! Gates: the hidden queues before delayed and deduplicating exchanges.
//!
//! A message that is not delayed passes through the outbox, and its publisher, the caller, is answered only when the
//! queues behind the gate have been heard.

use std::collections::VecDeque;

use super::identities::Identity;
use super::intake::Admission;
use super::lanes::OUTBOX;
use super::{Context, Queue};
use crate::mail::{Outcome, Run, Scope, Sender};
use crate::store::Message;

/// With this many waiting, those who add to them are held until half have gone.
const MAX_CALLERS: usize = 32 << 10;

#[derive(Default)]
pub struct Callers {
    waiting: VecDeque<Caller>,
    /// What the queues behind have refused, each with the last `end` that a caller with a duplicate can have.
    refused: VecDeque<(u64, Identity)>,
}

/// It waits until the outbox has dealt with all messages below `end`.
struct Caller {
    end: u64,
    ticket: Option<(Sender, u64)>,
    identity: Option<Identity>,
    duplicate: bool,
}

impl Callers {
    /// For a message from before a restart. Its publisher has gone, but will send it again, so a refusal must still
    /// forget its id.
    pub fn stand_in(&mut self, seq: u64, identity: Option<Identity>) {
        let at = self.waiting.partition_point(|caller| caller.end <= seq);
        self.waiting.insert(at, Caller { end: seq + 1, ticket: None, identity, duplicate: false });
    }

    /// Whether that message's publisher is among them.
    pub fn awaits(&self, seq: u64) -> bool {
        let at = self.waiting.partition_point(|caller| caller.end <= seq);
        self.waiting.get(at).is_some_and(|caller| caller.end == seq + 1 && !caller.duplicate)
    }

    /// Those from there number their messages afresh, and get no answer.
    pub fn lose(&mut self, scope: Scope) {
        for caller in &mut self.waiting {
            caller.ticket.take_if(|(to, _)| to.shard().scope() == scope);
        }
    }
}

impl Queue {
    pub(super) fn enter_gate(
        &mut self,
        message: Message,
        run: &Run,
        ticket: Option<(Sender, u64)>,
        identity: Option<Identity>,
        duplicate: bool,
        cx: &mut Context,
    ) -> Admission {
        if duplicate && self.outbox_is_drained() {
            return Admission::Duplicate;
        }
        if !duplicate && self.delay(message, run, cx) {
            return Admission::Accepted;
        }
        if self.outbox_is_stuck() {
            return Admission::Refused;
        }
        let outbox = self.lanes.lane(OUTBOX);
        if !duplicate {
            outbox.append(run, cx.common);
        }
        let caller = Caller { end: outbox.next_seq(), ticket, identity, duplicate };
        self.callers.get_or_insert_default().waiting.push_back(caller);
        Admission::Passing
    }

    /// The outbox has dealt with all below `end`, and `refused` says how the last of that fared.
    pub(super) fn answer_callers(&mut self, end: u64, refused: bool, cx: &mut Context) {
        while let Some(callers) = &mut self.callers
            && let Some(Caller { end, ticket, identity, duplicate }) =
                callers.waiting.pop_front_if(|caller| caller.end <= end)
        {
            while callers.refused.pop_front_if(|(last, _)| *last < end).is_some() {}
            let refused = if duplicate { callers.refused.iter().any(|it| Some(it.1) == identity) } else { refused };
            let forget = identity.filter(|_| refused && !duplicate);
            callers.refused.extend(callers.waiting.back().map(|last| last.end).zip(forget));
            if callers.waiting.is_empty() {
                callers.refused.clear();
                callers.waiting.shrink_to(MAX_CALLERS / 4);
            }
            // The publisher will send it again, and that must not count as a duplicate.
            forget.into_iter().for_each(|identity| self.forget_identity(identity));
            let after_sync = duplicate && self.definition.survives_restart();
            let outcome = if refused { Outcome::Refused } else { Outcome::Taken };
            ticket.into_iter().for_each(|(to, number)| cx.confirm(to, number, 1, outcome, after_sync));
        }
    }

    /// Nacks them all, as nobody knows what will become of their messages.
    pub(super) fn turn_callers_away(&mut self, cx: &mut Context) {
        let callers = self.callers.iter_mut().flat_map(|callers| &mut callers.waiting);
        for (to, number) in callers.filter_map(|caller| caller.ticket.take()) {
            cx.confirm(to, number, 1, Outcome::Refused, false);
        }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.callers.as_ref().is_some_and(|callers| callers.waiting.len() >= MAX_CALLERS)
    }

    pub fn has_room_for_callers(&self) -> bool {
        self.callers.as_ref().is_none_or(|callers| callers.waiting.len() < MAX_CALLERS / 2)
    }

    /// The `end` of the last caller that wants an answer.
    pub fn last_caller(&self) -> Option<u64> {
        self.callers.as_ref()?.waiting.iter().rfind(|caller| caller.ticket.is_some()).map(|caller| caller.end)
    }

    /// Whether a caller up to that one still does.
    pub fn owes_answer(&self, last: u64) -> bool {
        let callers = self.callers.iter().flat_map(|callers| &callers.waiting);
        callers.take_while(|caller| caller.end <= last).any(|caller| caller.ticket.is_some())
    }
}
