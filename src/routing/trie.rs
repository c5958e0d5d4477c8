//! The tree that topic and headers exchanges keep their bindings in.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
struct Edge {
    parent: u32,
    label: Label,
}

/// In one step, which is half the work of two.
impl Hash for Edge {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.parent) << 64 | u128::from(self.label.0));
    }
}

/// It is nobody's child, so it also stands for none.
const ROOT: u32 = 0;

/// Two to a cache line.
#[repr(align(32))]
pub struct Node {
    /// Its children by the reserved labels, which a topic search tries on every node.
    reserved: [u32; Label::RESERVED.len()],
    /// Has the [`filter_bit`] of every other child's label, so that most steps that lead nowhere need no lookup.
    filter: u32,
    /// The bindings that end here or below.
    pub bindings: u32,
    pub destinations: Destinations,
}

impl Node {
    /// False if it surely has none but by the reserved labels.
    #[inline]
    pub fn may_have_children(&self) -> bool {
        self.filter != 0
    }
}

#[inline]
fn filter_bit(Label(label): Label) -> u32 {
    1 << (label % 32)
}

impl Trie {
    pub fn insert(&mut self, path: impl IntoIterator<Item = Label>, to: Destination) {
        let mut slot = self.root().unwrap_or_else(|| self.add_node());
        for label in path {
            self.nodes[slot].bindings += 1;
            slot = self.child(slot, label).unwrap_or_else(|| self.add_child(slot, label));
        }
        self.nodes[slot].bindings += 1;
        self.nodes[slot].destinations.insert(to);
    }

    fn add_node(&mut self) -> Slot {
        assert!(u32::try_from(self.nodes.vacant_key()).is_ok(), "memory ends before 2^32 nodes");
        self.nodes.insert(Node { reserved: [ROOT; _], filter: 0, bindings: 0, destinations: Destinations::None })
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
            let child = self.child(slot, label).expect("the path is bound");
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

    #[inline(always)]
    pub fn child(&self, slot: Slot, label: Label) -> Option<Slot> {
        let parent = &self.nodes[slot];
        let child = match parent.reserved.get(label.0 as usize) {
            Some(&child) => child,
            None if parent.filter & filter_bit(label) == 0 => ROOT,
            None => *self.children.get(&Edge { parent: slot as u32, label })?,
        };
        (child != ROOT).then_some(child as Slot)
    }

    /// Those that are not reserved.
    pub fn child_labels(&self, parent: Slot) -> impl Iterator<Item = Label> {
        let first_of = |parent| Edge { parent, label: Label(0) };
        self.edges.range(first_of(parent as u32)..first_of(parent as u32 + 1)).map(|edge| edge.label)
    }
}
