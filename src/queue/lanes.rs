//! A queue's lanes: one for each priority in use, and one for what it forwards.

use super::lane::Lane;
use super::receipt::Receipt;
use crate::store::{Keep, LaneId, Tally};

/// Lanes below this number are priorities.
pub const OUTBOX: u16 = 256;

pub struct Lanes {
    queue: u64,
    keep: Keep,
    /// In order of number. Each is made by its first message.
    lanes: Vec<Lane>,
}

impl Lanes {
    pub fn new(queue: u64, keep: Keep, lanes: Vec<Lane>) -> Self {
        Self { queue, keep, lanes }
    }

    #[inline]
    pub fn keep(&self) -> Keep {
        self.keep
    }

    pub fn get(&self, number: u16) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.number() == number)
    }

    #[inline]
    pub fn lane(&mut self, number: u16) -> &mut Lane {
        let at = self.lanes.iter().position(|lane| lane.number() >= number).unwrap_or(self.lanes.len());
        if self.lanes.get(at).is_none_or(|lane| lane.number() != number) {
            self.add(at, number);
        }
        &mut self.lanes[at]
    }

    #[cold]
    fn add(&mut self, at: usize, lane: u16) {
        self.lanes.reserve_exact(1);
        self.lanes.insert(at, Lane::new(LaneId { queue: self.queue, lane }, self.keep));
    }

    #[inline]
    pub fn of(&mut self, receipt: Receipt) -> &mut Lane {
        self.lane(receipt.lane)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.iter_mut()
    }

    /// The lanes that have messages for consumers, highest priority first.
    #[inline]
    pub fn occupied(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().rev().filter(|lane| lane.number() < OUTBOX && lane.ready().count > 0)
    }

    /// The messages that wait for a consumer.
    #[inline]
    pub fn ready(&self) -> Tally {
        self.occupied().fold(Tally::default(), |mut total, lane| {
            total += lane.ready();
            total
        })
    }
}
