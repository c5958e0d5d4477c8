//! Deliveries and publishes that await their acknowledgement.

use std::collections::VecDeque;

/// Numbers entries as they are added, and gives them up in any order.
///
/// Taking the oldest costs nothing. Others leave holes, which are squeezed out once they are most of the whole.
#[derive(Debug)]
pub struct Ledger<T> {
    /// In order of number. The first is never a hole.
    entries: VecDeque<(u64, Option<T>)>,
    len: usize,
}

/// An empty ledger keeps room for this many entries.
const KEEP: usize = 2048;

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), len: 0 }
    }
}

impl<T> Ledger<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `number` is higher than any before it.
    #[inline]
    pub fn push(&mut self, number: u64, entry: T) {
        self.entries.push_back((number, Some(entry)));
        self.len += 1;
    }

    /// Adds entries with consecutive numbers.
    #[inline]
    pub fn extend(&mut self, first: u64, entries: impl Iterator<Item = T>) {
        let before = self.entries.len();
        self.entries.extend(entries.enumerate().map(|(index, entry)| (first + index as u64, Some(entry))));
        self.len += self.entries.len() - before;
    }

    #[inline]
    pub fn oldest(&self) -> Option<(u64, &T)> {
        self.entries.front().and_then(|(number, entry)| Some((*number, entry.as_ref()?)))
    }

    fn find(&self, number: u64) -> Result<usize, usize> {
        // Unless numbers were skipped, the distance from one end says where an entry is.
        let from_front = self.entries.front().map(|front| number.wrapping_sub(front.0));
        let from_back =
            self.entries.back().map(|back| (self.entries.len() as u64 - 1).wrapping_sub(back.0.wrapping_sub(number)));
        let guesses = from_front.into_iter().chain(from_back).map(|guess| guess as usize);
        let mut right = guesses.filter(|&guess| self.entries.get(guess).is_some_and(|entry| entry.0 == number));
        right.next().map_or_else(|| self.entries.binary_search_by_key(&number, |entry| entry.0), Ok)
    }

    /// The first number from this one on that it has been given, with its entry unless that has been taken.
    #[inline]
    pub fn next_from(&mut self, number: u64) -> Option<(u64, Option<&mut T>)> {
        let at = if number <= self.entries.front()?.0 { 0 } else { self.find(number).unwrap_or_else(|at| at) };
        self.entries.get_mut(at).map(|(number, entry)| (*number, entry.as_mut()))
    }

    pub fn contains(&self, number: u64) -> bool {
        self.find(number).is_ok_and(|at| self.entries[at].1.is_some())
    }

    #[inline]
    pub fn take(&mut self, number: u64) -> Option<T> {
        self.take_if(number, |_| true)
    }

    #[inline]
    pub fn take_if(&mut self, number: u64, wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let at = if self.entries.front()?.0 == number { 0 } else { self.find(number).ok()? };
        let entry = self.entries[at].1.take_if(wanted)?;
        self.close_up();
        Some(entry)
    }

    #[inline]
    pub fn take_oldest_if(&mut self, wanted: impl FnOnce(u64, &T) -> bool) -> Option<(u64, T)> {
        let (number, entry) = self.entries.front_mut()?;
        let taken = (*number, entry.take_if(|entry| wanted(*number, entry))?);
        self.close_up();
        Some(taken)
    }

    /// Takes the oldest entry if its number is at most `last`.
    #[inline]
    pub fn take_through(&mut self, last: u64) -> Option<(u64, T)> {
        self.take_oldest_if(|number, _| number <= last)
    }

    /// One entry has become a hole.
    #[inline]
    fn close_up(&mut self) {
        self.len -= 1;
        while self.entries.pop_front_if(|front| front.1.is_none()).is_some() {}
        if self.entries.capacity() > KEEP && self.len < self.entries.capacity() / 8 {
            self.squeeze();
        }
    }

    #[cold]
    fn squeeze(&mut self) {
        self.entries.retain(|entry| entry.1.is_some());
        self.entries.shrink_to(KEEP.max(2 * self.len));
    }

    pub fn take_where(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<(u64, T)> {
        let matching = self.entries.iter().filter(|(_, entry)| entry.as_ref().is_some_and(&wanted));
        let numbers: Vec<_> = matching.map(|(number, _)| *number).collect();
        numbers.into_iter().filter_map(|number| Some((number, self.take(number)?))).collect()
    }

    /// Undoes [`Ledger::take`], or adds a number that was skipped.
    pub fn restore(&mut self, number: u64, entry: T) {
        match self.find(number) {
            Ok(at) => self.entries[at].1 = Some(entry),
            Err(at) => self.entries.insert(at, (number, Some(entry))),
        }
        self.len += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_old_entry_does_not_pin_the_room_of_later_ones() {
        let mut ledger = Ledger::default();
        ledger.push(0, "old");
        for number in 1..100_000 {
            ledger.push(number, "new");
            assert_eq!(ledger.take(number), Some("new"));
        }
        assert!(ledger.entries.capacity() <= 2 * KEEP);
        assert_eq!(ledger.take_through(u64::MAX), Some((0, "old")));
    }

    #[test]
    fn entries_are_found_among_skipped_numbers_and_only_once() {
        let mut ledger = Ledger::default();
        [2, 3, 7, 9, 20].into_iter().for_each(|number| ledger.push(number, number * 10));
        assert_eq!([7, 7, 8, 2, 21].map(|number| ledger.take(number)), [Some(70), None, None, Some(20), None]);
        ledger.restore(2, 20);
        ledger.restore(7, 70);
        let left: Vec<_> = std::iter::from_fn(|| ledger.take_through(9)).collect();
        assert_eq!(left, [(2, 20), (3, 30), (7, 70), (9, 90)]);
    }
}
