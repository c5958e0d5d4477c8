//! The budget for messages in memory, which all queues of a shard share.

use std::collections::VecDeque;

use super::World;
use super::host::{Host, Hosted};

const SHED_PER_TURN: usize = 64;

pub struct Memory {
    budget: usize,
    pub resident: usize,
    /// The queues that have had messages in memory, in the order in which they are asked to give some up.
    warm: VecDeque<u64>,
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        Self { budget, resident: 0, warm: VecDeque::new() }
    }

    pub fn is_over(&self) -> bool {
        self.resident > self.budget
    }

    #[inline]
    pub fn review(&mut self, uid: u64, hosted: &mut Hosted) {
        let resident = hosted.queue.resident_bytes();
        self.resident = self.resident + resident - std::mem::replace(&mut hosted.resident, resident);
        if resident > 0 && !std::mem::replace(&mut hosted.warm, true) {
            self.warm.push_back(uid);
        }
    }

    pub fn forget(&mut self, hosted: &Hosted) {
        self.resident -= hosted.resident;
    }
}

impl Host {
    /// Has queues leave messages to the store until the rest fit the budget.
    pub(super) fn shed(&mut self, world: &World) {
        if self.memory.warm.len() > 2 * self.queues.len() + 1024 {
            self.memory.warm.retain(|uid| self.queues.contains_key(uid));
        }
        for _ in 0..SHED_PER_TURN {
            let Some(uid) = self.memory.is_over().then(|| self.memory.warm.pop_front()).flatten() else { return };
            let Some(hosted) = self.queues.get_mut(&uid) else { continue };
            hosted.warm = false;
            hosted.queue.shed(world.now, &mut self.common);
            self.memory.review(uid, hosted);
            self.persistence.review(uid, hosted, &mut self.common.journal, world.now);
        }
    }
}
