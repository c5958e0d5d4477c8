//! A connection as an operator sees it.

use super::{Common, Connection};
use crate::mail::ConnectionReport;

impl Connection {
    pub fn report(&self, common: &Common) -> ConnectionReport {
        let session = &self.session;
        let mut channels: Vec<_> = self.channels.values().filter_map(|channel| channel.report()).collect();
        channels.sort_unstable_by_key(|channel| channel.number);
        ConnectionReport {
            id: self.id(),
            peer: self.peer.clone(),
            user: session.permits.user.name.clone(),
            vhost: session.permits.vhost.name.clone(),
            mechanism: self.mechanism.into(),
            client_properties: self.properties.clone(),
            connected_at: self.connected_at,
            channel_max: self.channel_max,
            frame_max: session.frame_max,
            heartbeat_seconds: (self.heartbeat.interval / 1000) as u16,
            bytes_in: self.input.total,
            bytes_out: session.output.total(),
            bytes_unsent: session.output.len() as u64,
            blocked: session.flow.is_blocked(common),
            slowed: session.flow.is_slowed(),
            channels,
        }
    }
}
