//! What a check found, in words for the operator.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::store::{Damage, LaneId, RangeSet};

const MAX_RANGES_SHOWN: usize = 8;

#[derive(Debug, Default)]
pub struct Report {
    pub damage: Vec<Damage>,
    pub affected: Vec<AffectedLane>,
    /// The durable messages that could be read.
    pub messages: u64,
    /// Others, whose queues are not in older definitions. The start after a repair deletes them.
    pub orphans: u64,
    /// The directory was changed, and a broker can start on it.
    pub repaired: bool,
    /// Of the damaged files.
    pub copies: Vec<PathBuf>,
    pub declared: Declared,
}

/// What the definitions say of the queues, which the store knows by uid alone.
#[derive(Debug, Default)]
pub struct Declared {
    pub names: BTreeMap<u64, String>,
    /// The messages have been stored under newer definitions than these.
    pub is_older: bool,
}

#[derive(Debug)]
pub struct AffectedLane {
    pub lane: LaneId,
    /// The unsettled messages that are unreadable. Those of a batch whose records are lost only show in the counts.
    pub lost: RangeSet,
    /// How many durable messages the lane last said it had, and how many could be read.
    pub expected: u64,
    pub found: u64,
}

impl Report {
    /// Whether there is nothing to repair.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && !self.declared.is_older
    }

    pub(super) fn count(&mut self, queue: u64, messages: u64) {
        match self.declared.is_older && !self.declared.names.contains_key(&queue) {
            true => self.orphans += messages,
            false => self.messages += messages,
        }
    }

    pub(super) fn add(&mut self, damage: Damage) {
        if !self.damage.contains(&damage) {
            self.damage.push(damage);
        }
    }

    fn describe(&self, affected: &AffectedLane, f: &mut fmt::Formatter) -> fmt::Result {
        let AffectedLane { lane: LaneId { queue, lane }, lost, expected, found } = affected;
        match self.declared.names.get(queue) {
            Some(name) => write!(f, "Queue {name:?}")?,
            None => write!(f, "Queue number {queue}")?,
        }
        write!(f, ", lane {lane}: {found} messages are readable, and {expected} were last recorded")?;
        for (index, range) in lost.iter().enumerate().take(MAX_RANGES_SHOWN + 1) {
            match index {
                0 => write!(f, "; lost are {} to {}", range.start, range.end - 1)?,
                MAX_RANGES_SHOWN => write!(f, " and more, {} in all", lost.count())?,
                _ => write!(f, ", {} to {}", range.start, range.end - 1)?,
            }
        }
        writeln!(f, ".")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_sound() {
            return write!(f, "No damage. {} messages were verified.", self.messages);
        }
        self.damage.iter().try_for_each(|damage| writeln!(f, "{damage}."))?;
        if self.declared.is_older {
            writeln!(
                f,
                "The definitions are an older copy. A repair gives up the {} messages of queues and exchanges that were declared since.",
                self.orphans
            )?;
        }
        self.affected.iter().try_for_each(|affected| self.describe(affected, f))?;
        self.copies.iter().try_for_each(|copy| writeln!(f, "A copy of a damaged file is kept as {copy:?}."))?;
        match self.repaired {
            true => {
                write!(f, "Repaired. {} messages were salvaged; acknowledged ones may be among them.", self.messages)
            }
            false => write!(f, "Nothing was changed. `--repair` would salvage {} messages.", self.messages),
        }
    }
}
