//! Who a node is. It is kept with its copies, and so is lost with them.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::link::Refusal;
use super::vault::books;
use super::{Error, TOPOLOGY};
use crate::store::{Batch, NoteKey, RecoveredQueue};

/// It has the books of a group that does not exist.
pub const GROUP: u8 = TOPOLOGY + 1;

/// Of what the vaults hold.
const FORMAT: u64 = 1;
const BIRTH: NoteKey = NoteKey { kind: 0, key: 0 };
const LIFE: NoteKey = NoteKey { kind: 0, key: 1 };

/// One start of one data directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub incarnation: u64,
    pub run: u64,
    pub nonce: u64,
}

impl Boot {
    /// Whether `other` is a start of the same directory that this one should have followed or been followed by.
    pub fn outdates(self, other: Self) -> bool {
        self.incarnation == other.incarnation && self.run >= other.run && self != other
    }
}

#[derive(Clone)]
pub struct Identity {
    number: u8,
    pub boot: Boot,
    pub cluster: Option<NonZeroU64>,
    /// Why the others will have no more to do with it.
    pub dismissal: Option<Refusal>,
}

impl Identity {
    /// Counts this start.
    pub fn recover(number: u8, found: &RecoveredQueue) -> Result<Self, Error> {
        let note = |wanted| found.notes.iter().find(|(key, _)| *key == wanted).map(|(_, note)| *note);
        let [format, owner, incarnation] = note(BIRTH).unwrap_or([FORMAT, number.into(), rand::random()]);
        let [run, cluster, dismissal] = note(LIFE).unwrap_or_default();
        match dismissal {
            _ if format != FORMAT => Err(Error::Format(format)),
            _ if cluster != 0 && owner != u64::from(number) => {
                Err(Error::OtherNode { found: owner as u8, given: number })
            }
            1 => Err(Error::Dismissed(Refusal::Retired(number))),
            2 => Err(Error::Dismissed(Refusal::Stale(number))),
            _ => {
                let boot = Boot { incarnation, run: run + 1, nonce: rand::random() };
                Ok(Self { number, boot, cluster: NonZeroU64::new(cluster), dismissal: None })
            }
        }
    }

    pub fn save(&self, batch: &mut Batch) {
        let dismissal = self.dismissal.as_ref().map_or(0, |why| if let Refusal::Stale(_) = why { 2 } else { 1 });
        batch.note(books(GROUP), BIRTH, Some([FORMAT, self.number.into(), self.boot.incarnation]));
        batch.note(books(GROUP), LIFE, Some([self.boot.run, self.cluster.map_or(0, u64::from), dismissal]));
        batch.require_sync();
    }
}
