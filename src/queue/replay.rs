//! Sending dead letters back to the queue in which they last died.
//!
//! A letter stays where it is until its copy is confirmed, so a crash can repeat it but not lose it. Consumers wait
//! meanwhile, or they might get a letter that is already on its way back.

use super::dead_letter::deaths;
use super::receipt::Receipt;
use super::rewrite::Revision;
use super::walk::{Step, Walk};
use super::{Context, Queue};
use crate::ledger::Ledger;
use crate::mail::{self, Address, Confirm, Outcome, ReplayRequest, Reply, Report, Scope, Sender};
use crate::protocol::{ReplyCode, Value};
use crate::store::Tally;
use crate::topology::{Access, QueueType};

/// How much may be on its way at once.
const WINDOW: Tally = Tally { count: 4096, bytes: 4 << 20 };
const FUEL_PER_LETTER: i32 = 16;

pub struct Replay {
    pub from: Address,
    request: ReplayRequest,
    /// `None` once it has ended.
    walk: Option<Walk>,
    /// By the count of examined messages at which each was sent.
    flights: Ledger<(Receipt, Scope)>,
    flying_bytes: u64,
    pub progress: mail::Replay,
}

impl Queue {
    pub(super) fn begin_replay(&mut self, from: Address, request: ReplayRequest, cx: &mut Context) {
        let obstacle = match self.definition.queue_type {
            QueueType::Stream => "is a stream, from which nothing can be removed",
            _ if self.replay.is_some() => "is being replayed already",
            _ => {
                let progress = mail::Replay { total: self.lanes.ready().count, ..mail::Replay::default() };
                let (walk, flights) = (Some(Walk::new(&self.lanes, 0)), Ledger::default());
                return self.replay =
                    Some(Box::new(Replay { from, request, walk, flights, flying_bytes: 0, progress }));
            }
        };
        let refusal = ReplyCode::PreconditionFailed.because(format_args!("{} {obstacle}", self.definition));
        cx.post.reply(from, Reply::Refused(refusal));
    }

    pub(super) fn continue_replay(&mut self, cx: &mut Context) {
        while cx.fuel > 0 && self.replay_next(cx).is_some() {
            cx.fuel -= FUEL_PER_LETTER;
        }
        if let Some(replay) = self.replay.take_if(|replay| replay.walk.is_none() && replay.flights.is_empty()) {
            // Or a restart could bring back letters that were reported as replayed.
            self.reply_after_sync(replay.from, Reply::Report(Report::Replayed(replay.progress)), cx);
        }
    }

    fn replay_next(&mut self, cx: &mut Context) -> Option<()> {
        let Replay { request, walk, flights, flying_bytes, progress, .. } = &mut **self.replay.as_mut()?;
        let wanted = request.count.unwrap_or(u64::MAX) - progress.replayed;
        if flights.len() as u64 >= wanted.clamp(1, WINDOW.count) || *flying_bytes >= WINDOW.bytes {
            return None;
        }
        let found = match if wanted == 0 { Step::End } else { walk.as_mut()?.next(&mut self.lanes) } {
            Step::Found(found) => found,
            Step::Skipped => return Some(()),
            Step::Pending => return None,
            Step::End => return walk.take().and(None),
        };
        progress.examined += 1;
        let has_reason =
            |reason: Option<Value>| request.reason.as_deref().is_none_or(|wanted| reason == Some(wanted.into()));
        let Some(death) = deaths(found.message).next().filter(|death| has_reason(death.get("reason"))) else {
            return Some(());
        };

        let (vhost, name) = (&self.definition.vhost, death.get("queue").and_then(Value::as_str).unwrap_or_default());
        let allowed =
            cx.topology.user(&request.user).is_some_and(|user| user.check(Access::Write, vhost, "queue", name).is_ok());
        match cx.topology.vhost(vhost).ok().and_then(|vhost| vhost.queue(name)) {
            _ if !allowed => progress.forbidden += 1,
            None => progress.gone += 1,
            Some(queue) => {
                let key = death.get("routing-keys").and_then(|keys| keys.as_array()?.iter().next()?.as_bytes());
                let exchange = death.get("exchange").and_then(Value::as_bytes).unwrap_or_default();
                let revision = Revision {
                    exchange,
                    key: key.unwrap_or_default(),
                    arrival: cx.now,
                    ..Revision::none(found.message)
                };
                let copy = cx.common.rewriter.revise(found.message, revision, |_| false, |_| ());
                cx.post.publish(&[queue.id], Sender::Replay(self.definition.id), Some(progress.examined), &copy);
                flights.push(progress.examined, (found.receipt, queue.id.shard.scope()));
                *flying_bytes += u64::from(found.receipt.body_bytes);
            }
        }
        Some(())
    }

    /// Letters whose copies may have been lost stay.
    pub(super) fn abandon_replay(&mut self, lost: Scope) {
        let Some(replay) = &mut self.replay else { return };
        for (_, (receipt, _)) in replay.flights.take_where(|(_, scope)| *scope == lost) {
            replay.flying_bytes -= u64::from(receipt.body_bytes);
            replay.progress.gone += 1;
        }
    }

    pub(super) fn replay_confirmed(&mut self, confirm: &Confirm, cx: &mut Context) {
        for number in confirm.first..confirm.first + u64::from(confirm.count) {
            let Some(replay) = &mut self.replay else { return };
            let Some((receipt, _)) = replay.flights.take(number) else { continue };
            replay.flying_bytes -= u64::from(receipt.body_bytes);
            match confirm.outcome {
                Outcome::Taken => replay.progress.replayed += 1,
                Outcome::Refused => replay.progress.full += 1,
                Outcome::Gone => replay.progress.gone += 1,
            }
            // It may have expired, or been purged, meanwhile.
            if confirm.outcome == Outcome::Taken && self.lanes.of(receipt).remove(receipt, cx.now, cx.common) {
                self.forget_attempts(receipt, cx);
            }
        }
    }
}
