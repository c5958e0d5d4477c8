//! Publishers that must wait: for a slow or full disk, or for a gate at which too many messages do.

use std::collections::{BTreeMap, BTreeSet};

use super::host::Host;
use crate::mail::{Hold, Item, Post, Scope};
use crate::topology::ConnectionId;

/// With this much waiting for the store, those who add to it are held.
const HOLD_FROM: usize = 2 << 20;
/// With this much, there are too many of them for that to help, and all publishers are.
const ALARM_FROM: usize = 128 << 20;

#[derive(Default)]
pub struct Holds {
    held: BTreeMap<ConnectionId, Held>,
    alarmed: bool,
}

#[derive(Default)]
struct Held {
    disk: Option<Hold>,
    /// By uid.
    gates: BTreeSet<u64>,
    told: Option<Hold>,
}

impl Held {
    /// Returns whether it still waits.
    fn tell(&mut self, connection: ConnectionId, post: &mut Post) -> bool {
        let hold = self.disk.or((!self.gates.is_empty()).then_some(Hold::Congested));
        if std::mem::replace(&mut self.told, hold) != hold {
            post.send(connection.shard, Item::Hold { connection, by: post.home(), hold });
        }
        hold.is_some()
    }
}

impl Holds {
    pub fn add(&mut self, connection: ConnectionId, disk: Option<Hold>, gate: Option<u64>, post: &mut Post) {
        let held = self.held.entry(connection).or_default();
        held.disk = disk.or(held.disk);
        held.gates.extend(gate);
        held.tell(connection, post);
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn lose(&mut self, scope: Scope) {
        self.held.retain(|connection, _| connection.shard.scope() != scope);
    }
}

impl Host {
    /// Why a publisher whose messages need the disk should wait.
    #[inline]
    pub(super) fn pressure(&self) -> Option<Hold> {
        match self.persistence.low_disk {
            true => Some(Hold::LowDisk),
            false => (self.common.journal.backlog() >= HOLD_FROM).then_some(Hold::Congested),
        }
    }

    pub(super) fn review_holds(&mut self, post: &mut Post) {
        let pressure = self.pressure();
        self.holds.held.retain(|&connection, held| {
            held.disk = held.disk.and(pressure);
            held.gates.retain(|uid| self.queues.get(uid).is_some_and(|gate| !gate.queue.has_room_for_callers()));
            held.tell(connection, post)
        });
        let raised = self.common.journal.backlog() >= ALARM_FROM;
        if std::mem::replace(&mut self.holds.alarmed, raised) != raised {
            post.broadcast(|| Item::Alarm { raised });
        }
    }
}
