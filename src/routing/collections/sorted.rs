/// An ordered set in short runs: a change moves one run, and reading it all is a few block copies.
pub struct Sorted<T> {
    runs: Vec<Run<T>>,
}

const MAX_RUN_LEN: usize = 256;

struct Run<T> {
    /// No less than any item here, and less than every item of the next run.
    bound: T,
    items: Vec<T>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { runs: Vec::new() }
    }
}

impl<T: Ord + Copy> Sorted<T> {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Returns whether the item is new.
    pub fn insert(&mut self, item: T) -> bool {
        let Some(last) = self.runs.len().checked_sub(1) else {
            self.runs = vec![Run { bound: item, items: vec![item] }];
            return true;
        };
        let index = self.runs[..last].partition_point(|run| run.bound < item);
        let run = &mut self.runs[index];
        let Err(position) = run.items.binary_search(&item) else { return false };
        run.items.insert(position, item);
        run.bound = run.bound.max(item);
        if run.items.len() == MAX_RUN_LEN {
            let upper = Run { bound: run.bound, items: run.items.split_off(MAX_RUN_LEN / 2) };
            run.bound = run.items[MAX_RUN_LEN / 2 - 1];
            run.items.shrink_to_fit();
            self.runs.insert(index + 1, upper);
        }
        true
    }

    pub fn remove(&mut self, item: T) {
        let index = self.runs.partition_point(|run| run.bound < item);
        let Some(run) = self.runs.get_mut(index) else { return };
        let Ok(position) = run.items.binary_search(&item) else { return };
        run.items.remove(position);
        trim(&mut run.items);
        if run.items.is_empty() {
            self.runs.remove(index);
            trim(&mut self.runs);
        }
    }

    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = &[T]> {
        self.runs.iter().map(|run| run.items.as_slice())
    }

    /// In order, the items from the first for which `is_before` does not hold.
    #[inline]
    pub fn iter_from(&self, is_before: impl Fn(&T) -> bool) -> impl Iterator<Item = &T> {
        let mut runs = self.runs[self.runs.partition_point(|run| is_before(&run.bound))..].iter();
        let first = runs.next().map_or(&[][..], |run| &run.items[run.items.partition_point(is_before)..]);
        first.iter().chain(runs.flat_map(|run| &run.items))
    }
}

fn trim<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 4 {
        items.shrink_to(items.len() * 2);
    }
}
