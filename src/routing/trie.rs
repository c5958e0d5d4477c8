//! The tree that topic and headers exchanges keep their bindings in.

use std::collections::BTreeSet;

use slab::Slab;

use super::collections::{Label, Map, Slot};
use super::destinations::{Destination, Destinations};

/// Destinations under paths of labels. Nothing recurses.
///
/// A search of a large trie costs what its cache misses cost. So the map of edges is kept small, and the nodes that
/// one binding adds lie side by side.
#[derive(Default)]
pub struct Trie {
    /// The root is the first.
    nodes: Slab<Node>,
    /// All edges but those with a reserved label.
    children: Map<Edge, u32>,
    /// The keys of `children` again, in an order that lists a node's.
    edges: BTreeSet<Edge>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
struct Edge {
    parent: u32,
    label: Label,
}

/// It is nobody's child, so it also stands for none.
const ROOT: u32 = 0;

pub struct Node {
    slot: u32,
    /// Its children by the reserved labels, which a topic search tries on every node.
    reserved: [u32; Label::RESERVED.len()],
    /// Has the [`filter_bit`] of every other child's label, so that most steps that lead nowhere need no lookup.
    filter: u64,
    /// The bindings that end here or below.
    pub bindings: usize,
    pub destinations: Destinations,
}

#[inline]
fn filter_bit(Label(label): Label) -> u64 {
    1 << (label % 64)
}

impl Trie {
    pub fn insert(&mut self, path: impl IntoIterator<Item = Label>, to: Destination) {
        let mut slot = self.root().unwrap_or_else(|| self.add_node());
        for label in path {
            self.nodes[slot].bindings += 1;
            slot = self.child(&self.nodes[slot], label).unwrap_or_else(|| self.add_child(slot, label));
        }
        self.nodes[slot].bindings += 1;
        self.nodes[slot].destinations.insert(to);
    }

    fn add_node(&mut self) -> Slot {
        let slot = self.nodes.vacant_key().try_into().expect("memory ends before 2^32 nodes");
        self.nodes.insert(Node { slot, reserved: [ROOT; _], filter: 0, bindings: 0, destinations: Destinations::None })
    }

    fn add_child(&mut self, parent: Slot, label: Label) -> Slot {
        let (child, edge) = (self.add_node(), Edge { parent: parent as u32, label });
        let parent = &mut self.nodes[parent];
        match parent.reserved.get_mut(label.0 as usize) {
            Some(reserved) => *reserved = child as u32,
            None => {
                parent.filter |= filter_bit(label);
                self.children.insert(edge, child as u32);
                self.edges.insert(edge);
            }
        }
        child
    }

    pub fn remove(&mut self, path: impl IntoIterator<Item = Label>, to: Destination) {
        let mut slot = ROOT as Slot;
        for label in path {
            let child = self.child(&self.nodes[slot], label).expect("the path is bound");
            if self.nodes[child].bindings == 1 {
                let edge = Edge { parent: slot as u32, label };
                self.nodes[slot]
                    .reserved
                    .iter_mut()
                    .filter(|other| **other == child as u32)
                    .for_each(|other| *other = ROOT);
                self.children.remove(&edge);
                self.edges.remove(&edge);
            }
            self.release(std::mem::replace(&mut slot, child));
        }
        self.nodes[slot].destinations.remove(to);
        self.release(slot);
        if self.nodes.is_empty() {
            self.nodes = Slab::new();
        }
    }

    fn release(&mut self, slot: Slot) {
        self.nodes[slot].bindings -= 1;
        if self.nodes[slot].bindings == 0 {
            self.nodes.remove(slot);
        }
    }

    /// `None` while nothing is bound.
    #[inline]
    pub fn root(&self) -> Option<Slot> {
        (!self.nodes.is_empty()).then_some(ROOT as Slot)
    }

    #[inline]
    pub fn node(&self, slot: Slot) -> &Node {
        &self.nodes[slot]
    }

    #[inline]
    pub fn child(&self, parent: &Node, label: Label) -> Option<Slot> {
        let child = match parent.reserved.get(label.0 as usize) {
            Some(&child) => child,
            None if parent.filter & filter_bit(label) == 0 => ROOT,
            None => *self.children.get(&Edge { parent: parent.slot, label })?,
        };
        (child != ROOT).then_some(child as Slot)
    }

    /// Those that are not reserved.
    pub fn child_labels(&self, parent: &Node) -> impl Iterator<Item = Label> {
        let first_of = |parent| Edge { parent, label: Label(0) };
        self.edges.range(first_of(parent.slot)..first_of(parent.slot + 1)).map(|edge| edge.label)
    }
}
