//! What a lane gives to whoever looks at a message or takes one.

use std::ops::Range;

use crate::mail::Run;
use crate::store::{Message, Tally};

/// All that a lane needs to know to settle or requeue a message, which may have left memory by then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub seq: u64,
    pub lane: u16,
    pub kept: bool,
    pub body_bytes: u32,
}

/// The receipts of consecutive messages in one.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub first: u64,
    pub lane: u16,
    pub kept: bool,
    pub tally: Tally,
}

/// A message that is in memory.
pub struct Found<'a> {
    pub receipt: Receipt,
    pub message: Message<'a>,
    /// It starts with the message.
    pub run: Run<'a>,
    pub redelivered: bool,
}

impl Receipt {
    #[inline]
    pub fn tally(self) -> Tally {
        Tally { count: 1, bytes: self.body_bytes.into() }
    }
}

impl From<Receipt> for Span {
    #[inline]
    fn from(receipt: Receipt) -> Self {
        Self { first: receipt.seq, lane: receipt.lane, kept: receipt.kept, tally: receipt.tally() }
    }
}

impl Span {
    #[inline]
    pub fn seqs(self) -> Range<u64> {
        self.first..self.first + self.tally.count
    }

    /// Takes in `next` if it carries on where this ends.
    #[inline]
    pub fn absorb(&mut self, next: Receipt) -> bool {
        let follows = (next.seq, next.lane, next.kept) == (self.seqs().end, self.lane, self.kept);
        if follows {
            self.tally += next.tally();
        }
        follows
    }
}

impl Found<'_> {
    #[inline]
    pub fn span(&self) -> Span {
        Span { tally: Tally { count: self.run.count.into(), bytes: self.run.body_bytes.into() }, ..self.receipt.into() }
    }

    /// One for each message of the run.
    #[inline]
    pub fn receipts(&self) -> impl Iterator<Item = Receipt> {
        let (first, mut messages) = (self.receipt, self.run.messages());
        (0..self.run.count).map(move |index| {
            let body_bytes = messages.next().map_or(0, |message| message.body().len() as u32);
            Receipt { seq: first.seq + u64::from(index), body_bytes, ..first }
        })
    }
}
