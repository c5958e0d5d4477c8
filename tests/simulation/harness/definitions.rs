//! The saved topology, in memory instead of in redb.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret::topology::{Edit, Password, Placement, User, first_edits};

pub struct Definitions {
    /// By rank and name. Things rank above those that they need.
    things: BTreeMap<(u8, String), Edit>,
    runs: u64,
}

impl Definitions {
    pub fn new() -> Self {
        let mut definitions = Self { things: BTreeMap::new(), runs: 0 };
        first_edits((User::GUEST, Password::public(User::GUEST))).iter().for_each(|edit| definitions.write(edit));
        definitions
    }

    /// Returns the number of this start, and the topology for so many shards.
    pub fn open(&mut self, shards: u16) -> (u64, Vec<Edit>) {
        self.runs += 1;
        (self.runs, self.things.values().map(|edit| Placement::Alone { shards }.rehouse(edit.clone())).collect())
    }

    /// Returns the last version among them.
    pub fn save(&mut self, unsaved: &mut Vec<(u64, Arc<[Edit]>)>) -> u64 {
        unsaved.drain(..).fold(0, |_, (version, edits)| {
            edits.iter().filter(|edit| edit.is_durable()).for_each(|edit| self.write(edit));
            version
        })
    }

    fn write(&mut self, edit: &Edit) {
        use Edit::*;
        let key = match edit {
            PutUser(it) => (0, it.name.to_string()),
            PutVhost(it) => (1, it.name.to_string()),
            PutPolicy(it) | DropPolicy(it) => (2, it.name.to_string()),
            PutExchange(it) | DropExchange(it) => (3, it.name.to_string()),
            AddQueue(it) | UpdateQueue(it) | DropQueue(it) => (4, it.name.to_string()),
            Bind { binding, .. } | Unbind { binding, .. } => (5, format!("{binding:?}")),
            other => unreachable!("the simulation keeps to one user and one vhost: {other:?}"),
        };
        match edit {
            DropPolicy(_) | DropExchange(_) | DropQueue(_) | Unbind { .. } => self.things.remove(&key),
            _ => self.things.insert(key, edit.clone()),
        };
    }
}
