//! Heartbeats. Any traffic counts as one.

use super::{Connection, Context};
use crate::protocol::frame::HEARTBEAT;

pub struct Heartbeat {
    /// In milliseconds. Zero is off.
    pub interval: u64,
    pub heard: u64,
    pub spoke: u64,
}

impl Heartbeat {
    pub fn off(now: u64) -> Self {
        Self { interval: 0, heard: now, spoke: now }
    }

    fn speak_at(&self) -> u64 {
        self.spoke + self.interval / 2
    }

    /// As in RabbitMQ, a client is given up when it has missed two intervals, and its own timer has had some slack.
    fn give_up_at(&self) -> u64 {
        self.heard + self.interval * 5 / 2
    }

    pub fn deadline(&self) -> Option<u64> {
        (self.interval > 0).then(|| self.speak_at().min(self.give_up_at()))
    }
}

impl Connection {
    pub(super) fn beat(&mut self, cx: &mut Context) {
        if !self.wants_input() {
            // Its heartbeats are in the socket, unread.
            self.heartbeat.heard = cx.now;
        }
        if self.heartbeat.deadline().is_none_or(|deadline| cx.now < deadline) {
            return;
        }
        if cx.now >= self.heartbeat.give_up_at() {
            return self.abandon("the client missed its heartbeats", cx);
        }
        if self.session.output.is_empty() {
            self.session.output.raw(&HEARTBEAT);
        }
        self.heartbeat.spoke = cx.now;
    }
}
