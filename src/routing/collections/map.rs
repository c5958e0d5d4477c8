use std::hash::Hash;

use ahash::RandomState;
use hashbrown::{Equivalent, HashTable};

/// A randomly keyed hash map that gives memory back, and whose entries can be named by [`Slot`].
pub struct Map<K, V> {
    entries: HashTable<(K, V)>,
    hasher: RandomState,
}

/// Where an entry lies, until its map next changes. Unlike a reference, it can be kept in a reused buffer.
pub type Slot = usize;

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { entries: HashTable::new(), hasher: RandomState::new() }
    }
}

impl<K: Hash + Eq, V> Map<K, V> {
    #[inline(always)]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&V> {
        self.entries.find(self.hasher.hash_one(key), |(other, _)| key.equivalent(other)).map(|(_, value)| value)
    }

    pub fn get_mut<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q) -> Option<&mut V> {
        self.entries.find_mut(self.hasher.hash_one(key), |(other, _)| key.equivalent(other)).map(|(_, value)| value)
    }

    #[inline]
    pub fn slot<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Slot> {
        self.entries.find_bucket_index(self.hasher.hash_one(key), |(other, _)| key.equivalent(other))
    }

    #[inline]
    pub fn at(&self, slot: Slot) -> &V {
        &self.entries.get_bucket(slot).expect("the map has not changed").1
    }

    pub fn key_at(&self, slot: Slot) -> &K {
        &self.entries.get_bucket(slot).expect("the map has not changed").0
    }

    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let hash = |key: &K| self.hasher.hash_one(key);
        let entry = self.entries.entry(hash(&key), |(other, _)| *other == key, |(other, _)| hash(other));
        &mut entry.or_insert_with(|| (key, make())).into_mut().1
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.remove(&key);
        self.get_or_insert_with(key, || value);
    }

    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q) {
        if let Ok(entry) = self.entries.find_entry(self.hasher.hash_one(key), |(other, _)| key.equivalent(other)) {
            entry.remove();
        }
        // Far enough from the point of growth that no run of changes resizes back and forth.
        if self.entries.len() < self.entries.num_buckets() / 8 {
            self.entries.shrink_to(self.entries.len() * 2, |(key, _)| self.hasher.hash_one(key));
        }
    }
}
