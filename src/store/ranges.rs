//! A set of sequence numbers that is small when they are mostly consecutive.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges that do not touch. The last is kept outside the tree, so a queue that is consumed in order
/// never allocates.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RangeSet {
    /// End to start: taking from the front of a range changes only a value.
    earlier: BTreeMap<u64, u64>,
    /// `0..0` when the set is empty.
    last: Range<u64>,
}

impl RangeSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.last.is_empty()
    }

    /// How many numbers the set holds. Costs by the number of ranges.
    pub fn count(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.within(0..u64::MAX)
    }

    /// The parts of the set that lie in `bounds`, in order.
    pub fn within(&self, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = bounds;
        let earlier = self.earlier.range(start.saturating_add(1)..).map(|(&end, &start)| start..end);
        earlier
            .chain([self.last.clone()])
            .map(move |range| range.start.max(start)..range.end.min(end))
            .take_while(|range| !range.is_empty())
    }

    /// The parts of `bounds` that are not in the set, in order.
    pub fn gaps(&self, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { mut start, end } = bounds;
        self.within(start..end)
            .chain(std::iter::once(end..end))
            .map(move |run| std::mem::replace(&mut start, run.end)..run.start)
            .filter(|gap| !gap.is_empty())
    }

    /// The first run of members at or after `from`.
    #[inline]
    pub fn run_from(&self, from: u64) -> Option<Range<u64>> {
        if self.earlier.is_empty() || from >= self.last.start {
            return (from < self.last.end).then(|| self.last.start.max(from)..self.last.end);
        }
        self.within(from..u64::MAX).next()
    }

    #[inline]
    pub fn first(&self) -> Option<u64> {
        self.run_from(0).map(|run| run.start)
    }

    #[inline]
    pub fn intersects(&self, range: Range<u64>) -> bool {
        self.run_from(range.start).is_some_and(|run| run.start < range.end)
    }

    pub fn contains(&self, number: u64) -> bool {
        self.intersects(number..number + 1)
    }

    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
        } else if self.is_empty() {
            self.last = range;
        } else if range.start == self.last.end {
            self.last.end = range.end;
        } else {
            self.merge(range);
        }
    }

    fn merge(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start > self.last.end {
            self.earlier.insert(self.last.end, self.last.start);
            self.last = start..end;
            return;
        }
        while let Some((&other_end, &other_start)) = self.earlier.range(start..).next()
            && other_start <= end
        {
            self.earlier.remove(&other_end);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        if end >= self.last.start {
            self.last = start.min(self.last.start)..end.max(self.last.end);
        } else {
            self.earlier.insert(end, start);
        }
    }

    #[inline]
    pub fn remove(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if range.start < self.last.start && !self.earlier.is_empty() {
            self.remove_earlier(range.clone());
        }
        if range.start < self.last.end && self.last.start < range.end {
            if self.last.start < range.start {
                self.earlier.insert(range.start, self.last.start);
            }
            self.last.start = range.end;
            if self.last.is_empty() {
                self.last = self.earlier.pop_last().map_or(0..0, |(end, start)| start..end);
            }
        }
    }

    fn remove_earlier(&mut self, range: Range<u64>) {
        while let Some((&end, start)) = self.earlier.range_mut(range.start + 1..).next()
            && *start < range.end
        {
            let before = std::mem::replace(start, range.end);
            if end <= range.end {
                self.earlier.remove(&end);
            }
            if before < range.start {
                self.earlier.insert(range.start, before);
            }
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_set_of_numbers(steps in prop::collection::vec((any::<bool>(), 0..60u64, 0..12u64), 0..60)) {
            let (mut set, mut model) = (RangeSet::default(), BTreeSet::new());
            for (insert, start, len) in steps {
                let range = start..start + len;
                let inside: Vec<_> = model.range(range.clone()).copied().collect();
                prop_assert_eq!(set.within(range.clone()).flatten().collect::<Vec<_>>(), inside.clone());
                prop_assert!(set.gaps(range.clone()).flatten().eq(range.clone().filter(|n| !model.contains(n))));
                prop_assert_eq!(set.intersects(range.clone()), !inside.is_empty());
                prop_assert_eq!(set.run_from(start).map(|run| run.start), model.range(start..).next().copied());
                if insert {
                    set.insert(range.clone());
                    model.extend(range);
                } else {
                    set.remove(range.clone());
                    model.retain(|number| !range.contains(number));
                }
                prop_assert_eq!(&set, &model.iter().map(|&number| number..number + 1).collect());
            }
        }
    }
}
