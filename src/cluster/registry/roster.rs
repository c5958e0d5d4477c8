//! The nodes of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::identity::Boot;
use crate::protocol::{Exception, ReplyCode};
use crate::topology::GROUPS;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    pub nodes: BTreeMap<u8, Resident>,
    /// The data directories that have been removed or replaced, and the numbers that nobody has taken since.
    pub retired: BTreeSet<u64>,
    pub vacant: BTreeSet<u8>,
    /// How many nodes it began with, or has had at the fewest since.
    pub founders: usize,
    /// By group, the last reign that has begun.
    pub reigns: [u64; GROUPS as usize],
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resident {
    pub address: String,
    pub boot: Boot,
    pub shards: u16,
    /// It is being removed, and stays until its copies have moved.
    pub leaving: bool,
    /// That of its last step, by which one that is proposed twice counts once.
    pub serial: u64,
}

impl Resident {
    pub fn new(address: String, boot: Boot) -> Self {
        Self { address, boot, shards: 1, leaving: false, serial: 0 }
    }
}

impl Roster {
    pub fn staying(&self) -> impl Iterator<Item = u8> {
        self.nodes.iter().filter(|(_, resident)| !resident.leaving).map(|(&number, _)| number)
    }

    /// Takes in a node that is new, has been started again, or replaces the one of its number.
    pub(super) fn admit(&mut self, number: u8, boot: Boot) {
        if self.retired.contains(&boot.incarnation) {
            return;
        }
        self.vacant.remove(&number);
        let resident = self.nodes.entry(number).or_insert_with(|| Resident::new(String::new(), boot));
        if resident.boot.incarnation != boot.incarnation {
            self.retired.insert(resident.boot.incarnation);
            *resident = Resident::new(String::new(), boot);
        } else if resident.boot.run < boot.run {
            (resident.boot, resident.serial) = (boot, 0);
        }
    }

    pub(super) fn begin_removal(&mut self, number: u8) -> Result<(), Exception> {
        if self.staying().eq([number]) {
            return Err(ReplyCode::PreconditionFailed.because(format_args!("node {number} is the last of its cluster")));
        }
        let missing = || ReplyCode::NotFound.because(format_args!("no node {number}"));
        self.nodes.get_mut(&number).ok_or_else(missing)?.leaving = true;
        Ok(())
    }

    /// Returns false unless it was leaving.
    pub fn retire(&mut self, number: u8) -> bool {
        let Some((_, gone)) = self.nodes.extract_if(number..=number, |_, it| it.leaving).next() else { return false };
        self.retired.insert(gone.boot.incarnation);
        self.vacant.insert(number);
        self.founders = self.founders.min(self.nodes.len());
        true
    }
}
