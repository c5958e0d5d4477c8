//! The ways in which a connection ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::permits::Permits;
use super::{Connection, Context, Phase};
use crate::mail::Command;
use crate::protocol::method::{ConnectionClose, ConnectionCloseOk};
use crate::protocol::{Exception, MethodId, ReplyCode};
use crate::topology::Topology;

/// How long a client has to read what is left and to answer a close, in milliseconds.
const CLOSE_TIMEOUT: u64 = 10_000;
/// The same when the broker is stopping, or could not recognise the answer.
const SHORT_CLOSE_TIMEOUT: u64 = 1_500;
/// aiormq, and so aio-pika, forgets why it closed a connection if the answer is there before its event loop has gone
/// round twice. Its robust channels then try to reopen on the closed connection.
const AIORMQ_CLOSE_DELAY: u64 = 5;

impl Connection {
    /// Whether the socket may be closed.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Done) && self.session.output.is_empty()
    }

    /// The broker closes it.
    pub fn close(&mut self, exception: Exception, blame: MethodId, cx: &mut Context) {
        if matches!(self.phase, Phase::Handshake(_) | Phase::Open) {
            let user = &*self.session.permits.user.name;
            tracing::warn!(peer = %self.peer.remote, user, reason = ?exception.to_string(), "closing a connection");
            self.say_goodbye(&exception, blame, cx);
            self.release(Phase::Closing, cx);
        }
    }

    pub(super) fn lose_framing(&mut self, exception: Exception, cx: &mut Context) {
        self.close(exception, MethodId::default(), cx);
        (self.phase, self.deadline) = (Phase::Garbled, Some(cx.now + SHORT_CLOSE_TIMEOUT));
    }

    /// The broker is stopping. Acks and publishes that are on their way still count, so the connection stays open
    /// until the client answers.
    pub fn shut_down(&mut self, cx: &mut Context) {
        match self.phase {
            Phase::Handshake(_) => self.end(cx),
            Phase::Open => {
                let exception =
                    ReplyCode::ConnectionForced.because("broker forced connection closure with reason 'shutdown'");
                self.say_goodbye(&exception, MethodId::default(), cx);
                self.session.output.mute();
            }
            _ => {}
        }
        self.deadline = Some(cx.now + SHORT_CLOSE_TIMEOUT);
    }

    pub(super) fn say_goodbye(
        &mut self,
        exception: &Exception,
        MethodId { class, method }: MethodId,
        cx: &mut Context,
    ) {
        self.flush(cx);
        self.session
            .send(0, &ConnectionClose { code: exception.code() as u16, text: &exception.to_string(), class, method });
        self.deadline.get_or_insert(cx.now + CLOSE_TIMEOUT);
    }

    pub(super) fn has_said_goodbye(&self) -> bool {
        matches!(self.phase, Phase::Closing) || self.session.output.is_muted()
    }

    /// The client closes it. When it hears back, its messages are requeued and its exclusive queues are gone.
    pub(super) fn leave(&mut self, cx: &mut Context) {
        self.flush(cx);
        self.deadline.get_or_insert(cx.now + CLOSE_TIMEOUT);
        match self.release(Phase::Done, cx) {
            0 => self.conclude_leaving(cx),
            awaited => self.phase = Phase::Leaving(awaited),
        }
    }

    /// A queue has let go of the connection.
    pub(super) fn released(&mut self, cx: &mut Context) {
        match &mut self.phase {
            Phase::Leaving(1) => self.conclude_leaving(cx),
            Phase::Leaving(awaited @ 2..) => *awaited -= 1,
            _ => {}
        }
    }

    fn conclude_leaving(&mut self, cx: &Context) {
        if self.properties.as_table().get("product") == Some("aiormq".into()) {
            (self.phase, self.deadline) = (Phase::Leaving(0), Some(cx.now + AIORMQ_CLOSE_DELAY));
        } else {
            self.answer_close(cx);
        }
    }

    /// The client closes the socket. If the broker did, a frame on its way would turn that into a reset.
    pub(super) fn answer_close(&mut self, cx: &Context) {
        self.session.send(0, &ConnectionCloseOk {});
        self.phase = Phase::Closing;
        self.deadline.get_or_insert(cx.now + CLOSE_TIMEOUT);
    }

    /// Ends it once the output has been sent.
    pub(super) fn end(&mut self, cx: &mut Context) {
        self.release(Phase::Done, cx);
        self.deadline.get_or_insert(cx.now + CLOSE_TIMEOUT);
    }

    /// Ends it without a word.
    pub(super) fn abandon(&mut self, reason: &str, cx: &mut Context) {
        match self.phase {
            Phase::Open if !cx.common.stopping => {
                tracing::warn!(peer = %self.peer.remote, user = &*self.session.permits.user.name, reason, "lost a connection");
            }
            // Health checks open a socket and close it.
            Phase::Handshake(_) if !self.input.ended => {
                tracing::info!(peer = %self.peer.remote, reason, "dropping a connection")
            }
            _ => {}
        }
        self.session.output.discard();
        self.end(cx);
    }

    /// Gives up all that the connection holds. Returns how many answers will come.
    fn release(&mut self, next: Phase, cx: &mut Context) -> usize {
        if !matches!(std::mem::replace(&mut self.phase, next), Phase::Open) {
            return 0;
        }
        self.session.permits.vhost.connections.fetch_sub(1, Relaxed);
        cx.common.churn.connections_closed += 1;
        let from = self.session.new_address(0);
        let mut awaited = 0;
        for mut channel in BTreeMap::from_iter(std::mem::take(&mut self.channels)).into_values() {
            awaited += channel.detach(from, &mut self.session, cx);
            cx.common.churn.channels_closed += 1;
        }
        for queue in cx.topology.queues_owned_by(self.id()) {
            cx.post.command(queue, from, Command::Delete { if_unused: false, if_empty: false });
            awaited += 1;
        }
        awaited
    }

    /// Whether its user has been changed or deleted.
    pub fn has_stale_access(&self, topology: &Topology) -> bool {
        let known = &self.session.permits.user;
        self.is_open() && topology.user(&known.name).is_none_or(|user| !Arc::ptr_eq(user, known))
    }

    pub fn review_access(&mut self, cx: &mut Context) {
        let Permits { user: known, vhost, .. } = &self.session.permits;
        let reason = match cx.topology.user(&known.name) {
            None => format!("user '{}' is deleted", known.name),
            Some(user) if !user.permissions.contains_key(&vhost.name) => {
                format!("vhost '{}' is deleted, or user '{}' has lost access to it", vhost.name, user.name)
            }
            Some(user) => {
                self.session.permits = Permits::new(user.clone(), vhost.clone());
                return self.with_each_channel(cx, |channel, session, _| channel.review_access(session));
            }
        };
        self.close(ReplyCode::ConnectionForced.because(reason), MethodId::default(), cx);
    }
}
