//! The tree that topic and headers exchanges keep their bindings in.

use std::collections::BTreeSet;

use super::collections::{Label, Map, Slot};
use super::destinations::{Destination, Destinations};

/// Destinations under paths of labels.
///
/// All nodes lie in one map, each under the edge that leads to it. So a step is one lookup, and nothing recurses.
#[derive(Default)]
pub struct Trie {
    nodes: Map<Edge, Node>,
    /// The keys of `nodes` again, in an order that lists a node's children.
    edges: BTreeSet<Edge>,
    last_id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Edge {
    parent: u64,
    label: Label,
}

const TO_ROOT: Edge = Edge { parent: 0, label: Label(0) };

pub struct Node {
    id: u64,
    /// Has the [`filter_bit`] of every child's label, so that most steps that lead nowhere need no lookup.
    filter: u64,
    /// The bindings that end here or below.
    pub bindings: usize,
    pub destinations: Destinations,
}

/// A reserved label has a bit to itself, because a topic search tries those on every node.
#[inline]
fn filter_bit(Label(label): Label) -> u64 {
    1 << (label % 64).max(label.min(Label::RESERVED.len() as u64))
}

impl Trie {
    pub fn insert(&mut self, path: impl IntoIterator<Item = Label>, to: Destination) {
        let (mut edge, mut path) = (TO_ROOT, path.into_iter());
        loop {
            let node = self.nodes.get_or_insert_with(edge, || {
                self.edges.insert(edge);
                self.last_id += 1;
                Node { id: self.last_id, filter: 0, bindings: 0, destinations: Destinations::None }
            });
            node.bindings += 1;
            let Some(label) = path.next() else { return node.destinations.insert(to) };
            node.filter |= filter_bit(label);
            edge = Edge { parent: node.id, label };
        }
    }

    pub fn remove(&mut self, path: impl IntoIterator<Item = Label>, to: Destination) {
        let (mut next, mut path) = (Some(TO_ROOT), path.into_iter());
        while let Some(edge) = next {
            let node = self.nodes.get_mut(&edge).expect("the path is bound");
            next = path.next().map(|label| Edge { parent: node.id, label });
            if next.is_none() {
                node.destinations.remove(to);
            }
            node.bindings -= 1;
            if node.bindings == 0 {
                self.nodes.remove(&edge);
                self.edges.remove(&edge);
            }
        }
    }

    /// `None` while nothing is bound.
    #[inline]
    pub fn root(&self) -> Option<Slot> {
        self.nodes.slot(&TO_ROOT)
    }

    #[inline]
    pub fn node(&self, slot: Slot) -> &Node {
        self.nodes.at(slot)
    }

    #[inline]
    pub fn child(&self, parent: &Node, label: Label) -> Option<Slot> {
        if parent.filter & filter_bit(label) == 0 {
            return None;
        }
        self.nodes.slot(&Edge { parent: parent.id, label })
    }

    pub fn child_labels(&self, parent: &Node) -> impl Iterator<Item = Label> {
        let first_of = |parent| Edge { parent, label: Label(0) };
        self.edges.range(first_of(parent.id)..first_of(parent.id + 1)).map(|edge| edge.label)
    }
}
