//! The timetable of an open loop. Publishers take its slots in turn, so that their messages are evenly spread.

use std::ops::Range;

pub struct Pace {
    start: u64,
    /// Nanoseconds from one slot to the next.
    interval: f64,
    publishers: u64,
    /// The sequence number that each publisher starts from.
    first: u64,
    /// The slots that have come due.
    released: u64,
}

impl Pace {
    pub fn new(start: u64, rate_each: f64, publishers: usize, first: u64) -> Self {
        Self { start, interval: 1e9 / rate_each / publishers as f64, publishers: publishers as u64, first, released: 0 }
    }

    /// Moves on to `now`, and returns the publishers that have something new to send.
    pub fn release(&mut self, now: u64) -> impl Iterator<Item = usize> + use<> {
        let mut due = ((now - self.start) as f64 / self.interval) as u64 + 1;
        // Rounding must not release a slot before its time.
        due -= u64::from(self.time_of(due - 1) > now);
        let Range { start, end } = self.released..due.max(self.released);
        self.released = end;
        let publishers = self.publishers;
        (start..end.min(start + publishers)).map(move |slot| (slot % publishers) as usize)
    }

    pub fn next_release(&self) -> u64 {
        self.time_of(self.released)
    }

    /// The sequence number of the publisher's first message that is not yet due.
    pub fn released_to(&self, publisher: usize) -> u64 {
        self.first + self.released.saturating_sub(publisher as u64).div_ceil(self.publishers)
    }

    #[inline]
    pub fn due(&self, publisher: usize, sequence: u64) -> u64 {
        self.time_of((sequence - self.first) * self.publishers + publisher as u64)
    }

    #[inline]
    fn time_of(&self, slot: u64) -> u64 {
        self.start + (slot as f64 * self.interval) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_message_keeps_the_time_at_which_it_was_due() {
        let mut pace = Pace::new(5000, 1e6, 2, 10);
        assert_eq!(pace.release(5499).collect::<Vec<_>>(), [0]);
        assert_eq!((pace.released_to(0), pace.released_to(1), pace.next_release()), (11, 10, 5500));

        assert_eq!(pace.release(9000).collect::<Vec<_>>(), [1, 0]);
        assert_eq!((pace.released_to(0), pace.released_to(1)), (15, 14));
        assert_eq!((pace.due(1, 10), pace.due(0, 14)), (5500, 9000));
    }
}
