//! How many bytes each connection is ready to take from this shard's queues.

use std::collections::VecDeque;

use ahash::HashMap;
use slab::Slab;

use crate::mail::ConsumerId;
use crate::topology::ConnectionId;

/// What a connection that has stopped reading is sent, at most, by each shard; and one message more.
const WINDOW: isize = 256 << 10;

/// All consumers of a connection share its outlet, so their number does not multiply what it buffers.
#[derive(Default)]
pub struct Outlets {
    outlets: Slab<Outlet>,
    by_connection: HashMap<ConnectionId, usize>,
}

struct Outlet {
    connection: ConnectionId,
    credit: isize,
    consumers: usize,
    /// Consumers that found no credit, each with its queue's uid.
    waiting: VecDeque<(u64, ConsumerId)>,
}

#[derive(Debug, Clone, Copy)]
pub struct OutletId(usize);

impl Outlets {
    pub(super) fn join(&mut self, connection: ConnectionId) -> OutletId {
        let fresh =
            || self.outlets.insert(Outlet { connection, credit: WINDOW, consumers: 0, waiting: VecDeque::new() });
        let slot = *self.by_connection.entry(connection).or_insert_with(fresh);
        self.outlets[slot].consumers += 1;
        OutletId(slot)
    }

    pub(super) fn leave(&mut self, OutletId(slot): OutletId) {
        self.outlets[slot].consumers -= 1;
        if self.outlets[slot].consumers == 0 {
            self.by_connection.remove(&self.outlets.remove(slot).connection);
        }
    }

    #[inline]
    pub(super) fn has_room(&self, OutletId(slot): OutletId) -> bool {
        self.outlets[slot].credit > 0
    }

    #[inline]
    pub(super) fn credit(&self, OutletId(slot): OutletId) -> u64 {
        self.outlets[slot].credit.max(0) as u64
    }

    #[inline]
    pub(super) fn spend(&mut self, OutletId(slot): OutletId, bytes: usize) {
        self.outlets[slot].credit -= bytes as isize;
    }

    pub(super) fn wait(&mut self, OutletId(slot): OutletId, queue: u64, consumer: ConsumerId) {
        self.outlets[slot].waiting.push_back((queue, consumer));
    }

    pub fn grant(&mut self, connection: ConnectionId, bytes: usize) {
        if let Some(&slot) = self.by_connection.get(&connection) {
            let credit = &mut self.outlets[slot].credit;
            // The grant may be for an earlier outlet of the same connection.
            *credit = WINDOW.min(*credit + bytes as isize);
        }
    }

    /// The consumer that has waited longest, if there is credit. Waking one at a time keeps a busy queue from
    /// starving the others.
    pub fn next_waiting(&mut self, connection: ConnectionId) -> Option<(u64, ConsumerId)> {
        let outlet = &mut self.outlets[*self.by_connection.get(&connection)?];
        (outlet.credit > 0).then(|| outlet.waiting.pop_front())?
    }
}
