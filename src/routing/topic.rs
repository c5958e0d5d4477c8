//! The topic exchange: keys are words between dots; in a binding, `*` stands for one word and `#` for any number.

use std::cell::LazyCell;

use super::collections::{Label, Labels, Slot, Visited};
use super::destinations::{Destination, Destinations};
use super::trie::Trie;

/// A trie of patterns, a word to an edge.
#[derive(Default)]
pub struct Topic {
    words: Labels,
    patterns: Trie,
}

const STAR: Label = Label::RESERVED[0];
const HASH: Label = Label::RESERVED[1];
/// A word is the same word wherever it stands.
const SCOPE: u64 = 0;

/// All the nodes that the words so far can lead to.
///
/// They advance together and none is held twice, so a key costs at most a step for each word and node. Trying one way
/// after another would take exponential time on patterns with many `#`.
#[derive(Default)]
pub struct Search {
    current: Vec<Slot>,
    next: Vec<Slot>,
    /// A `#` takes any further word, so once reached it stays to the end of the key.
    hashes: Visited,
    /// Counts on over all keys. Past the bound, a search gives up.
    pub steps: usize,
    pub bound: Option<usize>,
}

impl Search {
    #[inline]
    pub fn has_given_up(&self) -> bool {
        self.bound.is_some_and(|bound| self.steps > bound)
    }
}

impl Topic {
    pub fn bind(&mut self, pattern: &str, to: Destination) {
        self.patterns.insert(path(pattern, |word| self.words.acquire(SCOPE, word)), to);
    }

    pub fn unbind(&mut self, pattern: &str, to: Destination) {
        self.patterns.remove(path(pattern, |word| self.words.release(SCOPE, word)), to);
    }

    #[inline(never)]
    pub fn matches(&self, key: &[u8], search: &mut Search, mut visit: impl FnMut(&Destinations)) {
        let Some(root) = self.patterns.root().filter(|_| !search.has_given_up()) else { return };
        let Search { current, next, hashes, steps, bound } = search;
        current.clear();
        hashes.clear();
        self.enter(root, current, hashes);
        for word in words(key) {
            let label = LazyCell::new(|| self.words.get(SCOPE, word));
            current.extend_from_slice(hashes.as_slice());
            *steps += current.len();
            if bound.is_some_and(|bound| *steps > bound) {
                return;
            }
            next.clear();
            for &slot in &*current {
                if self.patterns.node(slot).may_have_children()
                    && let Some(label) = *label
                    && let Some(child) = self.patterns.child(slot, label)
                {
                    self.enter(child, next, hashes);
                }
                if let Some(child) = self.patterns.child(slot, STAR) {
                    self.enter(child, next, hashes);
                }
            }
            std::mem::swap(current, next);
            if current.is_empty() && hashes.as_slice().is_empty() {
                return;
            }
        }
        for &slot in current.iter().chain(hashes.as_slice()) {
            visit(&self.patterns.node(slot).destinations);
        }
    }

    /// Reaches a node, and with it every `#` that follows directly, since those can stand for no words.
    #[inline(always)]
    fn enter(&self, mut slot: Slot, reached: &mut Vec<Slot>, hashes: &mut Visited) {
        reached.push(slot);
        while let Some(hash) = self.patterns.child(slot, HASH)
            && hashes.insert(hash)
        {
            slot = hash;
        }
    }
}

fn path(pattern: &str, mut label_of: impl FnMut(&[u8]) -> Label) -> impl Iterator<Item = Label> {
    words(pattern.as_bytes()).map(move |word| match word {
        b"*" => STAR,
        b"#" => HASH,
        _ => label_of(word),
    })
}

/// A word may be empty, but the empty key has no words.
#[inline]
pub(super) fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut words = key.split(|&byte| byte == b'.');
    if key.is_empty() {
        words.next();
    }
    words
}
