//! The headers exchange: a binding's arguments are conditions, of which a message must meet all or any.

use super::collections::{Label, Labels, Slot};
use super::destinations::{Destination, Destinations};
use super::envelope::{Class, with_canonical};
use super::trie::Trie;
use crate::protocol::{Exception, ReplyCode, Table, Value};

/// A trie of conditions. An `all` binding is one path, in label order; an `any` binding is a path for each condition.
///
/// A search follows only conditions that the message meets, so bindings that share a common header cost one step.
#[derive(Default)]
pub struct Headers {
    /// A name's label is the condition that the header is present. A value's label is scoped to its name and class.
    conditions: Labels,
    paths: Trie,
    /// How many bindings ask only that some header is present. Few do, and without them a search has half the steps.
    presence_bindings: usize,
}

/// No value has this scope, because no name has the label zero.
const NAME_SCOPE: u64 = 0;

#[inline]
fn value_scope(name: Label, class: Class) -> u64 {
    name.0 * Class::COUNT + class as u64
}

/// Up to this many conditions are tried on a node without a look at how many children it can have.
const FEW_CONDITIONS: usize = 64;

#[derive(Default)]
pub struct Search {
    /// The conditions that the message meets, in order.
    met: Vec<Label>,
    /// Nodes to visit, each with the index in `met` at which its children's labels can start.
    pending: Vec<(Slot, usize)>,
}

impl Headers {
    pub fn bind(&mut self, arguments: Table, to: Destination) {
        self.presence_bindings += usize::from(asks_for_presence(arguments));
        let label_of = |scope, text: &[u8]| self.conditions.acquire(scope, text);
        for_each_path(arguments, label_of, |path| self.paths.insert(path.iter().copied(), to));
    }

    pub fn unbind(&mut self, arguments: Table, to: Destination) {
        self.presence_bindings -= usize::from(asks_for_presence(arguments));
        let label_of = |scope, text: &[u8]| self.conditions.release(scope, text);
        for_each_path(arguments, label_of, |path| self.paths.remove(path.iter().copied(), to));
    }

    #[inline(never)]
    pub fn matches(&self, headers: Table, search: &mut Search, mut visit: impl FnMut(&Destinations)) {
        let Some(root) = self.paths.root() else { return };
        let Search { met, pending } = search;
        self.find_met(headers, met);
        pending.push((root, 0));
        while let Some((slot, start)) = pending.pop() {
            let node = self.paths.node(slot);
            visit(&node.destinations);
            let follow = |index: usize| {
                if let Some(child) = self.paths.child(slot, met[index]) {
                    pending.push((child, index + 1));
                }
            };
            // Going through the shorter side keeps thousands of headers from being tried on thousands of nodes each.
            if met.len() - start <= (node.bindings as usize).max(FEW_CONDITIONS) {
                (start..met.len()).for_each(follow);
            } else {
                self.paths.child_labels(slot).filter_map(|label| met.binary_search(&label).ok()).for_each(follow);
            }
        }
    }

    #[inline]
    fn find_met(&self, headers: Table, met: &mut Vec<Label>) {
        met.clear();
        for (name, value) in headers.iter() {
            // Blind copies are hidden from bindings as they are from consumers.
            if name != b"BCC"
                && let Some(name) = self.conditions.get(NAME_SCOPE, name)
            {
                met.extend((self.presence_bindings > 0).then_some(name));
                met.extend(with_canonical(value, |class, bytes| self.conditions.get(value_scope(name, class), bytes)));
            }
        }
        met.sort_unstable();
        met.dedup();
    }
}

fn asks_for_presence(arguments: Table) -> bool {
    arguments.iter().any(|(_, value)| value == Value::Void)
}

fn for_each_path(arguments: Table, mut label_of: impl FnMut(u64, &[u8]) -> Label, mut visit: impl FnMut(&[Label])) {
    let mode = Mode::parse(arguments).expect("the binding was checked");
    let mut conditions: Vec<Label> = arguments
        .iter()
        .filter(|(name, _)| mode.is_condition(name))
        .map(|(name, value)| match (label_of(NAME_SCOPE, name), value) {
            (name, Value::Void) => name,
            (name, _) => with_canonical(value, |class, bytes| label_of(value_scope(name, class), bytes)),
        })
        .collect();
    conditions.sort_unstable();
    conditions.dedup();
    if mode.needs_all { visit(&conditions) } else { conditions.chunks(1).for_each(visit) }
}

/// A binding's `x-match` argument.
#[derive(Clone, Copy)]
pub struct Mode {
    pub needs_all: bool,
    with_x: bool,
}

impl Mode {
    pub fn parse(arguments: Table) -> Result<Self, Exception> {
        match arguments.get("x-match") {
            None | Some(Value::Str(b"all")) => Ok(Self { needs_all: true, with_x: false }),
            Some(Value::Str(b"any")) => Ok(Self { needs_all: false, with_x: false }),
            Some(Value::Str(b"all-with-x")) => Ok(Self { needs_all: true, with_x: true }),
            Some(Value::Str(b"any-with-x")) => Ok(Self { needs_all: false, with_x: true }),
            Some(other) => Err(ReplyCode::PreconditionFailed.because(format_args!(
                "invalid arg 'x-match': expected 'all', 'any', 'all-with-x' or 'any-with-x', got {other}"
            ))),
        }
    }

    pub fn is_condition(self, name: &[u8]) -> bool {
        if self.with_x { name != b"x-match" } else { !name.starts_with(b"x-") }
    }
}
