use hashbrown::Equivalent;

use super::{Map, Text};

/// Gives each text that is in use a number, so that a message's texts are hashed and compared only once.
///
/// The same text has a different label in each scope.
#[derive(Default)]
pub struct Labels {
    entries: Map<(u64, Text), Counted>,
    issued: u64,
}

/// Never issued twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub u64);

impl Label {
    /// Labels that stand for no text.
    pub const RESERVED: [Self; 2] = [Self(0), Self(1)];
}

struct Counted {
    label: Label,
    uses: usize,
}

/// A borrowed key, which hashes as the owned one does.
#[derive(Hash)]
struct Query<'a>(u64, Text<&'a [u8]>);

impl Equivalent<(u64, Text)> for Query<'_> {
    #[inline(always)]
    fn equivalent(&self, (scope, text): &(u64, Text)) -> bool {
        self.0 == *scope && self.1.equivalent(text)
    }
}

impl Labels {
    #[inline(always)]
    pub fn get(&self, scope: u64, text: &[u8]) -> Option<Label> {
        self.entries.get(&Query(scope, Text::of(text))).map(|entry| entry.label)
    }

    pub fn acquire(&mut self, scope: u64, text: &[u8]) -> Label {
        let entry = self.entries.get_or_insert_with((scope, Text::of(text).to_owned()), || {
            let label = Label(Label::RESERVED.len() as u64 + self.issued);
            self.issued += 1;
            Counted { label, uses: 0 }
        });
        entry.uses += 1;
        entry.label
    }

    /// Undoes one [`Labels::acquire`], and returns the label that it gave.
    pub fn release(&mut self, scope: u64, text: &[u8]) -> Label {
        let entry = self.entries.get_mut(&Query(scope, Text::of(text))).expect("the text was acquired");
        let label = entry.label;
        entry.uses -= 1;
        if entry.uses == 0 {
            self.entries.remove(&Query(scope, Text::of(text)));
        }
        label
    }
}
