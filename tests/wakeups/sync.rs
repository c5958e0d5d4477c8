//! Stands in for `src/sync.rs`. The queues order no more than any queue must, so the handshake cannot lean on them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::panic::Location;
use std::sync::Mutex;

use loom::sync::atomic::AtomicUsize;
pub use loom::sync::atomic::Ordering;

// Loom runs all threads of a model on that of its test.
thread_local! {
    pub static FENCES: RefCell<BTreeSet<&'static Location<'static>>> = const { RefCell::new(BTreeSet::new()) };
    pub static WEAKENED: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
}

#[track_caller]
pub fn fence(ordering: Ordering) {
    let place = Location::caller();
    FENCES.with_borrow_mut(|fences| fences.insert(place));
    loom::sync::atomic::fence(if WEAKENED.get() == Some(place) { Ordering::AcqRel } else { ordering });
}

/// Loom leaves a store unordered against another thread's swap, and so lets a later load see the swap's value although
/// the swap read an earlier store. No machine can. As a swap, a relaxed store has its place in the order.
pub struct AtomicBool(loom::sync::atomic::AtomicBool);

impl From<bool> for AtomicBool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl AtomicBool {
    pub fn load(&self, ordering: Ordering) -> bool {
        self.0.load(ordering)
    }

    pub fn swap(&self, value: bool, ordering: Ordering) -> bool {
        self.0.swap(value, ordering)
    }

    pub fn store(&self, value: bool, ordering: Ordering) {
        if ordering == Ordering::Relaxed { _ = self.swap(value, ordering) } else { self.0.store(value, ordering) }
    }
}

/// For one reader, and for one writer if it can fill up. Loom sees the two counts, and not the lock.
pub struct ArrayQueue<T> {
    items: Mutex<VecDeque<T>>,
    pushed: AtomicUsize,
    popped: AtomicUsize,
    capacity: usize,
}

impl<T> ArrayQueue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { items: Mutex::default(), pushed: AtomicUsize::new(0), popped: AtomicUsize::new(0), capacity }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    fn len(&self) -> usize {
        self.pushed.load(Ordering::Acquire) - self.popped.load(Ordering::Acquire)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_full(&self) -> bool {
        self.len() == self.capacity
    }

    pub fn push(&self, item: T) -> Result<(), T> {
        if self.is_full() {
            return Err(item);
        }
        self.add(item);
        Ok(())
    }

    fn add(&self, item: T) {
        self.items.lock().unwrap().push_back(item);
        self.pushed.fetch_add(1, Ordering::Release);
    }

    pub fn pop(&self) -> Option<T> {
        let item = (!self.is_empty()).then(|| self.items.lock().unwrap().pop_front().unwrap())?;
        self.popped.fetch_add(1, Ordering::Release);
        Some(item)
    }
}

pub struct SegQueue<T>(ArrayQueue<T>);

impl<T> SegQueue<T> {
    pub fn new() -> Self {
        Self(ArrayQueue::new(usize::MAX))
    }

    pub fn push(&self, item: T) {
        self.0.add(item);
    }

    pub fn pop(&self) -> Option<T> {
        self.0.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
