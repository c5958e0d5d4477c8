//! What has been sent and what has arrived.

use std::collections::VecDeque;

use anyhow::Result;
use hdrhistogram::Histogram;

use super::message::Stamp;
use crate::failure::check;

/// A histogram of nanoseconds. Messages that travel together take the same time, and are entered together.
pub struct Latencies {
    histogram: Histogram<u64>,
    /// The latest value, and how often it came.
    run: (u64, u64),
}

impl Latencies {
    pub fn new() -> Self {
        Self { histogram: Histogram::new(3).expect("three digits are a valid precision"), run: (0, 0) }
    }

    #[inline]
    pub fn record(&mut self, nanos: u64) {
        if nanos != self.run.0 {
            self.histogram();
            self.run.0 = nanos;
        }
        self.run.1 += 1;
    }

    pub fn histogram(&mut self) -> &mut Histogram<u64> {
        if let count @ 1.. = std::mem::take(&mut self.run.1) {
            self.histogram.record_n(self.run.0, count).expect("the histogram grows to hold any age");
        }
        &mut self.histogram
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub published: u64,
    pub confirmed: u64,
    pub delivered: u64,
    /// Rounds of the chore.
    pub cycles: u64,
}

pub struct Ledger {
    pub counts: Counts,
    /// Nanoseconds from when a message was due to its delivery, and to its confirm.
    pub delivery_latency: Latencies,
    pub confirm_latency: Latencies,
    /// Publishers that may have something to send.
    pub awake: Vec<usize>,
    accounts: Vec<Account>,
    /// One for each publisher and copy.
    arrivals: Vec<Arrivals>,
    copies: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Account {
    pub sent: u64,
    /// Counts every copy.
    pub delivered: u64,
    pub is_awake: bool,
}

impl Ledger {
    pub fn new(publishers: usize, copies: usize) -> Self {
        Self {
            counts: Counts::default(),
            delivery_latency: Latencies::new(),
            confirm_latency: Latencies::new(),
            awake: Vec::new(),
            accounts: vec![Account::default(); publishers],
            arrivals: vec![Arrivals::default(); publishers * copies],
            copies,
        }
    }

    #[inline]
    pub fn account(&mut self, publisher: usize) -> &mut Account {
        &mut self.accounts[publisher]
    }

    #[inline]
    pub fn record_sent(&mut self, publisher: usize, messages: u64) {
        self.accounts[publisher].sent += messages;
        self.counts.published += messages;
    }

    #[inline]
    pub fn wake(&mut self, publisher: usize) {
        if !std::mem::replace(&mut self.accounts[publisher].is_awake, true) {
            self.awake.push(publisher);
        }
    }

    #[inline]
    pub fn was_sent(&self, stamp: Stamp) -> bool {
        self.accounts.get(stamp.publisher()).is_some_and(|account| stamp.sequence() < account.sent)
    }

    /// For a message that [`Ledger::was_sent`].
    #[inline]
    pub fn record_delivery(&mut self, stamp: Stamp, queue: usize, age: u64) -> Result<()> {
        let (publisher, copy) = (stamp.publisher(), if self.copies > 1 { queue } else { 0 });
        let is_new = self.arrivals[publisher * self.copies + copy].insert(stamp.sequence());
        check!(is_new, "duplicate: {stamp} arrived twice");
        self.accounts[publisher].delivered += 1;
        self.counts.delivered += 1;
        self.wake(publisher);
        self.delivery_latency.record(age);
        Ok(())
    }

    pub fn undelivered(&self) -> u64 {
        self.counts.published * self.copies as u64 - self.counts.delivered
    }

    /// A message that has not arrived, although a later one of the same publisher has.
    pub fn first_gap(&self) -> Option<Stamp> {
        let gap = |(index, arrivals): (usize, &Arrivals)| Some(Stamp::new(index / self.copies, arrivals.gap()?, 0));
        self.arrivals.iter().enumerate().find_map(gap)
    }
}

/// A set of sequence numbers: all below `start`, and a bit for each from there on.
#[derive(Debug, Clone, Default)]
struct Arrivals {
    start: u64,
    words: VecDeque<u64>,
}

impl Arrivals {
    /// False if it was there already.
    #[inline]
    fn insert(&mut self, number: u64) -> bool {
        if number == self.start && self.words.is_empty() {
            self.start += 1;
            return true;
        }
        self.set_bit(number)
    }

    #[inline(never)]
    fn set_bit(&mut self, number: u64) -> bool {
        let Some(offset) = number.checked_sub(self.start) else { return false };
        let (index, bit) = ((offset / 64) as usize, 1 << (offset % 64));
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
            while self.words.front() == Some(&u64::MAX) {
                self.words.pop_front();
                self.start += 64;
            }
        }
        let word = &mut self.words[((number - self.start) / 64) as usize];
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    fn gap(&self) -> Option<u64> {
        let index = self.words.iter().position(|word| *word != u64::MAX)?;
        let ones = self.words[index].trailing_ones();
        let has_later = self.words[index] >> ones != 0 || index + 1 < self.words.len();
        has_later.then(|| self.start + index as u64 * 64 + u64::from(ones))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn arrivals_agree_with_a_plain_set_and_forget_what_is_complete() {
        let (mut arrivals, mut set, mut random) = (Arrivals::default(), BTreeSet::new(), fastrand::Rng::with_seed(7));
        for step in 0..1000 {
            let ahead = if step < 100 { 0 } else { random.u64(..200) };
            for number in [step + ahead, step.saturating_sub(random.u64(..200)), step] {
                assert_eq!(arrivals.insert(number), set.insert(number));
                let gap = set.iter().zip(0..).find(|(number, place)| **number != *place).map(|(_, place)| place);
                assert_eq!(arrivals.gap(), gap);
            }
        }
        assert!(arrivals.words.len() < 8);
    }
}
