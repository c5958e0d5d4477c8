//! One binding against one message: whether it matches, and if not, how nearly. Too slow for a message's way.

use super::destinations::{Destination, QueueId};
use super::envelope::{Envelope, with_canonical};
use super::headers::Mode;
use super::kind::{Bindings, Kind, Searches};
use super::topic::words;
use crate::protocol::{Table, Value};

/// The distance of a word or a header that is missing or too much. One that is merely misspelt is nearer.
const WHOLE: u32 = 100;

#[derive(Debug)]
pub struct Miss<'a> {
    /// Compares bindings of one exchange.
    pub distance: u32,
    pub flaws: Vec<Flaw<'a>>,
}

#[derive(Debug, PartialEq)]
pub enum Flaw<'a> {
    /// At this word of the routing key, counted from one.
    Word {
        position: usize,
        expected: Option<&'a [u8]>,
        found: Option<&'a [u8]>,
    },
    Header {
        name: &'a [u8],
        expected: Value<'a>,
        found: Option<Value<'a>>,
    },
}

impl Kind {
    /// Whether the binding would get the message if it were the exchange's only one.
    pub fn matches_alone(&self, key: &str, arguments: Table, envelope: &Envelope) -> bool {
        let (mut index, mut matched) = (Bindings::new(self.clone()), false);
        index.bind(key, arguments, Destination::Queue(QueueId { shard: Default::default(), uid: 0 }));
        index.matches(envelope, &mut Searches::default(), |destinations| matched |= !destinations.is_empty());
        matched
    }

    /// For a binding that does not match. `None` for the kinds in which nothing is near or far.
    pub fn miss<'a>(&self, key: &'a str, arguments: Table<'a>, envelope: Envelope<'a>) -> Option<Miss<'a>> {
        match self {
            Self::Direct | Self::Topic => Some(of_words(key.as_bytes(), envelope.key, *self == Self::Topic)),
            Self::Headers => of_headers(arguments, envelope.properties.headers()),
            Self::Fanout | Self::ConsistentHash(_) => None,
        }
    }
}

fn misspelling(expected: &[u8], found: &[u8]) -> u32 {
    let likeness = strsim::normalized_levenshtein(&String::from_utf8_lossy(expected), &String::from_utf8_lossy(found));
    WHOLE - (likeness * f64::from(WHOLE / 2)) as u32
}

/// The cheapest edits of whole words that would make the key match.
fn of_words<'a>(pattern: &'a [u8], key: &'a [u8], wildcards: bool) -> Miss<'a> {
    let (pattern, key) = (Vec::from_iter(words(pattern)), Vec::from_iter(words(key)));
    // From a place in both: how many words of each a move takes, and what it costs.
    let moves = |p: usize, k: usize| {
        let (expected, found) = (pattern.get(p).copied(), key.get(k).copied());
        let is = |wildcard: &[u8]| wildcards && expected == Some(wildcard);
        let skip = if is(b"#") { 0 } else { WHOLE };
        let swap = |(expected, found)| if expected == found || is(b"*") { 0 } else { misspelling(expected, found) };
        [
            expected.zip(found).map(|pair| (1, 1, swap(pair))),
            expected.map(|_| (1, 0, skip)),
            found.map(|_| (0, 1, skip)),
        ]
    };
    let place = |p: usize, k: usize| p * (key.len() + 1) + k;
    let mut best = vec![(0, (0, 0, 0)); place(pattern.len(), key.len()) + 1];
    for (p, k) in (0..=pattern.len()).rev().flat_map(|p| (0..=key.len()).rev().map(move |k| (p, k))) {
        let ways = moves(p, k).into_iter().flatten().map(|step| (step.2 + best[place(p + step.0, k + step.1)].0, step));
        best[place(p, k)] = ways.min_by_key(|(total, _)| *total).unwrap_or_default();
    }
    let (mut p, mut k, mut flaws) = (0, 0, Vec::new());
    while let (1.., (in_pattern, in_key, cost)) = best[place(p, k)] {
        let (expected, found) = ((in_pattern == 1).then(|| pattern[p]), (in_key == 1).then(|| key[k]));
        flaws.extend((cost > 0).then_some(Flaw::Word { position: k + 1, expected, found }));
        (p, k) = (p + in_pattern, k + in_key);
    }
    Miss { distance: best[0].0, flaws }
}

fn of_headers<'a>(arguments: Table<'a>, headers: Table<'a>) -> Option<Miss<'a>> {
    let canonical = |value| with_canonical(value, |class, bytes| (class as u8, bytes.to_vec()));
    let (mode, mut distances, mut flaws) = (Mode::parse(arguments).ok()?, Vec::new(), Vec::new());
    for (name, expected) in arguments.iter().filter(|(name, _)| mode.is_condition(name)) {
        let mut present = headers.iter().filter(|(other, _)| *other == name && name != b"BCC").map(|(_, value)| value);
        if !present.clone().any(|value| expected == Value::Void || canonical(value) == canonical(expected)) {
            let found = present.next();
            distances.push(if found.is_some() { WHOLE / 2 } else { WHOLE });
            flaws.push(Flaw::Header { name, expected, found });
        }
    }
    let distance = if mode.needs_all { distances.into_iter().sum() } else { distances.into_iter().min()? };
    Some(Miss { distance, flaws })
}
