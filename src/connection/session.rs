//! The part of a connection that its channels work with.

use std::sync::{Arc, LazyLock};

use super::flow::Flow;
use super::handshake::UNTUNED_FRAME_MAX;
use super::permits::Permits;
use super::unfinished::{SharedRoom, Unfinished};
use super::{Context, Output};
use crate::mail::Address;
use crate::protocol::{Encode, Exception};
use crate::topology::{ConnectionId, User, Vhost, VhostDefinition};

pub struct Session {
    pub id: ConnectionId,
    pub output: Output,
    pub frame_max: u32,
    pub capabilities: Capabilities,
    pub permits: Permits,
    pub flow: Flow,
    /// The channel whose change of the topology all later frames wait for.
    pub changing: Option<u16>,
    /// Channels with confirms to report.
    pub confirming: Vec<u16>,
    /// Set by a channel that has sent or received its `close-ok`.
    pub channel_ended: bool,
    pub unfinished: Unfinished,
    epochs: u32,
}

/// The extensions that a client has announced.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capabilities {
    pub cancel_notices: bool,
    pub blocked_notices: bool,
    pub login_refusals: bool,
}

impl Session {
    pub fn new(id: ConnectionId, room: Arc<SharedRoom>) -> Self {
        static NOBODY: LazyLock<(Arc<User>, Arc<VhostDefinition>)> =
            LazyLock::new(|| (User::new("".into()).into(), Arc::default()));
        Self {
            id,
            output: Output::default(),
            frame_max: UNTUNED_FRAME_MAX,
            capabilities: Capabilities::default(),
            permits: Permits::new(NOBODY.0.clone(), NOBODY.1.clone()),
            flow: Flow::default(),
            changing: None,
            confirming: Vec::new(),
            channel_ended: false,
            unfinished: Unfinished::new(room),
            epochs: 0,
        }
    }

    #[inline]
    pub fn send(&mut self, channel: u16, method: &impl Encode) {
        self.output.method(channel, method);
    }

    /// An address that no earlier mail has.
    pub fn new_address(&mut self, channel: u16) -> Address {
        self.epochs = self.epochs.wrapping_add(1);
        Address { connection: self.id, channel, epoch: self.epochs }
    }

    #[inline]
    pub fn vhost<'t>(&self, cx: &Context<'t>) -> Result<&'t Vhost, Exception> {
        cx.topology.vhost(&self.permits.vhost.name)
    }
}
