//! From the protocol header to `connection.open-ok`.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use super::permits::Permits;
use super::session::Capabilities;
use super::{Connection, Context, Phase, sasl};
use crate::protocol::method::{ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk};
use crate::protocol::{Exception, LongStr, Method, MethodId, PROTOCOL_HEADER, ReplyCode, TableBuf, Value};
use crate::topology::{ConnectionId, Name, Password, User};

/// The release whose behaviour leveret follows. Frameworks turn features on by it.
pub const RABBITMQ_VERSION: &str = "4.2.5";

pub const TIMEOUT: u64 = 10_000;
pub const FRAME_MAX: u32 = 131_072;
/// As in RabbitMQ. It bounds what somebody who has not logged in can make the broker hold.
pub const UNTUNED_FRAME_MAX: u32 = 8192;
const FRAME_MIN: u32 = 4096;
const CHANNEL_MAX: u16 = 2047;
const HEARTBEAT_SECONDS: u16 = 60;
/// A failed login is answered so many milliseconds after it was tried, whatever was wrong with it.
pub const REFUSAL_DELAY: u64 = 250;

pub enum Step {
    Greeting,
    Starting,
    Verifying { user: Name, password: Option<Password>, since: u64 },
    Refused,
    Tuning,
    Opening,
}

/// A password to check off the shard. The answer goes to [`Connection::verified`].
pub struct Login {
    pub connection: ConnectionId,
    pub from: IpAddr,
    /// `None` for a user who does not exist, or may not come from there.
    pub expected: Option<Password>,
    pub offered: Vec<u8>,
}

static SERVER_PROPERTIES: LazyLock<TableBuf> = LazyLock::new(|| {
    let capabilities = [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ];
    let capabilities: TableBuf = capabilities.into_iter().map(|name| (name, Value::Bool(true))).collect();
    TableBuf::new()
        .with("capabilities", &capabilities)
        .with("cluster_name", "leveret")
        .with("platform", "Rust")
        .with("product", "leveret")
        .with("version", RABBITMQ_VERSION)
        .with("leveret_version", env!("CARGO_PKG_VERSION"))
});

impl Connection {
    pub(super) fn greet(&mut self, understood: bool, cx: &mut Context) {
        if !understood {
            tracing::info!(peer = %self.peer.remote, "refusing a client that does not speak AMQP 0-9-1");
            self.session.output.raw(PROTOCOL_HEADER);
            return self.end(cx);
        }
        let (properties, mechanisms) = (SERVER_PROPERTIES.as_table(), LongStr(sasl::mechanisms(&self.peer).as_bytes()));
        self.session
            .send(0, &ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales: LongStr(b"en_US") });
        self.phase = Phase::Handshake(Step::Starting);
    }

    pub(super) fn shake_hands(&mut self, method: Method, cx: &mut Context) -> Result<(), Exception> {
        match (&self.phase, method) {
            (Phase::Handshake(Step::Starting), Method::ConnectionStartOk(start)) => self.log_in(start, cx),
            (Phase::Handshake(Step::Tuning), Method::ConnectionTuneOk(tuning)) => self.tune(tuning),
            (Phase::Handshake(Step::Opening), Method::ConnectionOpen(open)) => self.open(open.vhost, cx),
            _ => Err(ReplyCode::CommandInvalid
                .because(format_args!("unexpected method '{}' in the handshake", method.name()))),
        }
    }

    fn log_in(&mut self, start: ConnectionStartOk, cx: &mut Context) -> Result<(), Exception> {
        let announced = start.properties.get("capabilities").and_then(Value::as_table).unwrap_or_default();
        let has = |name| announced.get(name) == Some(Value::Bool(true));
        self.session.capabilities = Capabilities {
            cancel_notices: has("consumer_cancel_notify"),
            blocked_notices: has("connection.blocked"),
            login_refusals: has("authentication_failure_close"),
        };
        let credentials = sasl::credentials(start.mechanism, start.response.0, &self.peer)?;
        let from = self.peer.remote.ip();
        let user = cx.topology.user(&credentials.user).filter(|user| user.may_come_from(from));
        let expected = user.map(|user| user.password.clone());
        self.mechanism =
            sasl::mechanisms(&self.peer).split(' ').find(|&name| name == start.mechanism).unwrap_or_default();
        self.properties = start.properties.to_buf();
        self.phase =
            Phase::Handshake(Step::Verifying { user: credentials.user, password: expected.clone(), since: cx.now });
        match credentials.password {
            Some(offered) if !expected.as_ref().is_some_and(|expected| expected.recognises(offered)) => {
                cx.common.logins.push(Login { connection: self.id(), from, expected, offered: offered.to_vec() });
            }
            _ => self.verified(expected.is_some(), cx),
        }
        Ok(())
    }

    pub fn verified(&mut self, valid: bool, cx: &mut Context) {
        let Phase::Handshake(Step::Verifying { user: name, password, since }) = &self.phase else { return };
        // The password may have been changed while it was checked.
        let unchanged = |user: &&Arc<User>| password.as_ref().is_some_and(|checked| checked.hash == user.password.hash);
        let Some(user) = cx.topology.user(name).filter(|user| valid && unchanged(user)) else {
            // A mistyped password often lands in the name.
            let user = cx.topology.user(name).map_or("(unknown)", |user| &user.name);
            tracing::warn!(peer = %self.peer.remote, user, "refusing a login");
            (self.deadline, self.phase) = (Some(since + REFUSAL_DELAY), Phase::Handshake(Step::Refused));
            return;
        };
        self.session.permits.user = user.clone();
        self.session
            .send(0, &ConnectionTune { channel_max: CHANNEL_MAX, frame_max: FRAME_MAX, heartbeat: HEARTBEAT_SECONDS });
        self.phase = Phase::Handshake(Step::Tuning);
    }

    pub(super) fn refuse_login(&mut self, cx: &mut Context) {
        if !self.session.capabilities.login_refusals {
            return self.end(cx);
        }
        let reason = "Login was refused: unknown user or wrong password. The user guest logs in from localhost only.";
        self.say_goodbye(&ReplyCode::AccessRefused.because(reason), MethodId::default(), cx);
        self.phase = Phase::Closing;
    }

    /// Zero asks for no limit, which gets the broker's.
    fn tune(&mut self, tuning: ConnectionTuneOk) -> Result<(), Exception> {
        let frame_max = if tuning.frame_max == 0 { FRAME_MAX } else { tuning.frame_max };
        if !(FRAME_MIN..=FRAME_MAX).contains(&frame_max) {
            let reason = format_args!("negotiated frame_max = {frame_max} is not from {FRAME_MIN} to {FRAME_MAX}");
            return Err(ReplyCode::NotAllowed.because(reason));
        }
        if tuning.channel_max > CHANNEL_MAX {
            let reason = format_args!("negotiated channel_max = {} is higher than {CHANNEL_MAX}", tuning.channel_max);
            return Err(ReplyCode::NotAllowed.because(reason));
        }
        self.session.frame_max = frame_max;
        self.channel_max = if tuning.channel_max == 0 { CHANNEL_MAX } else { tuning.channel_max };
        self.heartbeat.interval = u64::from(tuning.heartbeat) * 1000;
        self.phase = Phase::Handshake(Step::Opening);
        Ok(())
    }

    fn open(&mut self, name: &str, cx: &mut Context) -> Result<(), Exception> {
        let vhost = &cx.topology.vhost(name)?.definition;
        let user_name = &self.session.permits.user.name;
        let user = cx.topology.user(user_name).filter(|user| user.permissions.contains_key(name)).ok_or_else(|| {
            ReplyCode::NotAllowed.because(format_args!("access to vhost '{name}' refused for user '{user_name}'"))
        })?;
        let limit = vhost.max_connections.unwrap_or(u64::MAX);
        if vhost.connections.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)).is_err() {
            let reason = format_args!(
                "access to vhost '{name}' refused for user '{user_name}': connection limit ({limit}) is reached"
            );
            return Err(ReplyCode::NotAllowed.because(reason));
        }
        tracing::debug!(peer = %self.peer.remote, user = &**user_name, vhost = name, "opened a connection");
        self.session.permits = Permits::new(user.clone(), vhost.clone());
        self.session.send(0, &ConnectionOpenOk::default());
        (self.phase, self.deadline) = (Phase::Open, None);
        cx.common.churn.connections_opened += 1;
        Ok(())
    }
}
