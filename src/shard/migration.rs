//! Connections that leave for the shard of their queue, and those that arrive.

use super::Shard;
use crate::connection::Connection;
use crate::routing::ShardId;

/// A connection between two shards. The driver carries it, with its socket.
pub struct Migrant {
    pub to: ShardId,
    /// Of the topology that it has seen.
    version: u64,
    connection: Connection,
}

impl Shard {
    /// The next connection that leaves, with the slot that it had and what `admit` gave for it. Those that it
    /// refuses stay.
    pub fn next_migrant<P>(&mut self, mut admit: impl FnMut(ShardId) -> Option<P>) -> Option<(usize, Box<Migrant>, P)> {
        while let Some((id, to)) = self.clients.common.restless.pop() {
            // A shard that has heard that this one is stopping may stop without waiting for newcomers.
            let may_leave = self.clients.is_open(id) && !self.host.common.quiet;
            if let Some(permit) = may_leave.then(|| admit(to)).flatten() {
                let (slot, version) = (id.slot as usize, self.world.version);
                self.clients.common.churn.connections_gained -= 1;
                return Some((slot, Box::new(Migrant { to, version, connection: self.clients.remove(slot) }), permit));
            }
            self.clients.mail(id, &mut self.world, |connection, cx| connection.settle(id, cx));
        }
        None
    }

    /// If not, the edits that it lacks are in the mail.
    pub fn is_ready_for(&self, migrant: &Migrant) -> bool {
        migrant.version <= self.world.version
    }

    /// Returns its slot.
    pub fn receive_migrant(&mut self, migrant: Migrant) -> usize {
        let id = self.clients.next_id(&self.world);
        self.clients.common.churn.connections_gained += 1;
        self.clients.add(migrant.connection, &mut self.world, |connection, cx| connection.settle(id, cx))
    }
}
