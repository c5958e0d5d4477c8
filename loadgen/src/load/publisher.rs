//! A channel that publishes.

use std::collections::VecDeque;

use anyhow::Result;
use leveret::protocol::method::{BasicAck, TxCommit};

use super::ledger::Ledger;
use super::message::{self, Head, Stamp};
use super::pace::Pace;
use super::plan::Plan;
use crate::failure::check;
use crate::net::Wire;

/// With `--deduplicate`, one message in this many is sent twice.
pub const REPEAT_EVERY: u64 = 10;

pub struct Publisher {
    pub id: usize,
    pub client: usize,
    pub channel: u16,
    /// It stops when it has sent this many.
    pub limit: u64,
    /// How far it may be ahead of the consumers.
    pub window: u64,
    /// From the oldest unconfirmed publish on; `None` once confirmed.
    unconfirmed: VecDeque<Option<Stamp>>,
    /// The tags before those.
    settled_tags: u64,
    open_confirms: usize,
    uncommitted: u64,
    is_committing: bool,
    scratch: Head,
}

impl Publisher {
    pub fn new(id: usize, client: usize, channel: u16) -> Self {
        Self {
            id,
            client,
            channel,
            limit: 0,
            window: 0,
            unconfirmed: VecDeque::new(),
            settled_tags: 0,
            open_confirms: 0,
            uncommitted: 0,
            is_committing: false,
            scratch: Head::default(),
        }
    }

    /// Whether the broker has answered for all that was sent, as far as it was asked to.
    pub fn is_settled(&self) -> bool {
        self.open_confirms == 0 && self.uncommitted == 0
    }

    /// Sends up to a batch, and says whether it could have sent more.
    pub fn send(
        &mut self,
        wire: &mut Wire,
        plan: &Plan,
        ledger: &mut Ledger,
        pace: Option<&Pace>,
        now: u64,
    ) -> Result<bool> {
        let settings = &plan.settings;
        let account = *ledger.account(self.id);
        let end = [
            self.limit,
            self.window.saturating_add(account.delivered / settings.copies() as u64),
            pace.map_or(u64::MAX, |pace| pace.released_to(self.id)),
            settings.confirm.map_or(u64::MAX, |most| account.sent + most.saturating_sub(self.open_confirms) as u64),
            settings.ptxsize.map_or(u64::MAX, |size| account.sent + size - self.uncommitted),
        ];
        let end = if self.is_committing { 0 } else { end.into_iter().fold(u64::MAX, u64::min) };
        // Clients that write each message separately never fill a batch, yet must leave the others their turn.
        let turn_end = end.min(account.sent + settings.batch.div_ceil(settings.size + 32) as u64);
        let mut sequence = account.sent;
        while sequence < turn_end && wire.unsent() < settings.batch && wire.is_writable() {
            let stamp = Stamp::new(self.id, sequence, pace.map_or(now, |pace| pace.due(self.id, sequence)));
            let head = plan.address(stamp).head(stamp, &mut self.scratch);
            for _ in 0..1 + u8::from(settings.deduplicate && sequence.is_multiple_of(REPEAT_EVERY)) {
                message::publish(wire, self.channel, head, stamp, settings.size)?;
                if settings.confirm.is_some() {
                    self.unconfirmed.push_back(Some(stamp));
                    self.open_confirms += 1;
                }
            }
            sequence += 1;
        }
        ledger.record_sent(self.id, sequence - account.sent);
        if let Some(size) = settings.ptxsize {
            self.uncommitted += sequence - account.sent;
            if !self.is_committing && self.uncommitted > 0 && (self.uncommitted == size || sequence >= self.limit) {
                wire.send(self.channel, &TxCommit {})?;
                self.is_committing = true;
            }
        }
        Ok(sequence < end)
    }

    #[inline]
    pub fn on_confirm(&mut self, BasicAck { tag, multiple }: BasicAck, ledger: &mut Ledger, now: u64) -> Result<()> {
        let end =
            if multiple && tag == 0 { self.unconfirmed.len() } else { tag.saturating_sub(self.settled_tags) as usize };
        check!(end <= self.unconfirmed.len(), "the broker confirmed publish {tag}, which was never sent");
        let open_before = self.open_confirms;
        for stamp in self.unconfirmed.range_mut(if multiple { 0 } else { end.saturating_sub(1) }..end) {
            if let Some(stamp) = stamp.take() {
                ledger.confirm_latency.record(stamp.age(now));
                self.open_confirms -= 1;
            }
        }
        check!(multiple || self.open_confirms < open_before, "the broker confirmed publish {tag} twice");
        while self.unconfirmed.front() == Some(&None) {
            self.unconfirmed.pop_front();
            self.settled_tags += 1;
        }
        ledger.counts.confirmed += (open_before - self.open_confirms) as u64;
        ledger.wake(self.id);
        Ok(())
    }

    pub fn on_commit(&mut self, ledger: &mut Ledger) {
        ledger.counts.confirmed += std::mem::take(&mut self.uncommitted);
        self.is_committing = false;
        ledger.wake(self.id);
    }
}
