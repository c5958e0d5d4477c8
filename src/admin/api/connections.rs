//! Connections, their channels and their consumers. A user who may not monitor sees only their own.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Columns, Listed, Request, is_administrator, is_monitor, no_content};
use crate::admin::stats::message_stats;
use crate::admin::{Admin, describe, json};
use crate::mail::{ChannelReport, ConnectionReport, ConsumerReport};
use crate::topology::QueueDefinition;

type Connection = Arc<ConnectionReport>;

/// With its place in the connection's list.
#[derive(Clone)]
struct Channel(Connection, usize);

/// With its place in the channel's list.
struct Consumer(Channel, usize);

fn name_of(connection: &ConnectionReport) -> String {
    format!("{} -> {}", connection.peer.remote, connection.peer.local)
}

fn state_of(connection: &ConnectionReport) -> &'static str {
    match connection {
        ConnectionReport { blocked: true, .. } => "blocked",
        ConnectionReport { slowed: true, .. } => "flow",
        _ => "running",
    }
}

fn details_of(connection: &ConnectionReport) -> Json {
    let remote = connection.peer.remote;
    json!({ "name": name_of(connection), "peer_host": remote.ip().to_canonical(), "peer_port": remote.port() })
}

impl Listed for Connection {
    fn name(&self) -> Cow<'_, str> {
        name_of(self).into()
    }

    async fn describe(admin: &Admin, connections: &[Self], _: &Columns) -> Result<Vec<Json>> {
        let (then, span) = admin.baseline();
        let row = |connection: &Self| {
            let (peer, properties) = (&connection.peer, connection.client_properties.as_table());
            let [received, sent] = then.connections.get(&connection.id).copied().unwrap_or_default();
            let traffic =
                span.counters([("recv_oct", connection.bytes_in, received), ("send_oct", connection.bytes_out, sent)]);
            let row = json!({
                "host": peer.local.ip().to_canonical(),
                "port": peer.local.port(),
                "node": admin.node_of(connection.id.shard),
                "shard": connection.id.shard.index(),
                "user": connection.user,
                "vhost": connection.vhost,
                "type": "network",
                "protocol": "AMQP 0-9-1",
                "state": state_of(connection),
                "auth_mechanism": connection.mechanism,
                "client_properties": json::of_table(properties),
                "user_provided_name": properties.get("connection_name").map(json::of_value),
                "connected_at": connection.connected_at,
                "channels": connection.channels.len(),
                "channel_max": connection.channel_max,
                "frame_max": connection.frame_max,
                "timeout": connection.heartbeat_seconds,
                "send_pend": connection.bytes_unsent,
                "ssl": peer.tls.is_some(),
                "ssl_protocol": peer.tls.as_ref().map(|(version, _)| version),
                "ssl_cipher": peer.tls.as_ref().map(|(_, suite)| suite),
                "peer_cert_subject": peer.certified,
            });
            [details_of(connection), traffic].into_iter().fold(row, describe::merged)
        };
        Ok(connections.iter().map(row).collect())
    }
}

impl Channel {
    fn all_of(connection: &Connection) -> impl Iterator<Item = Self> {
        (0..connection.channels.len()).map(|place| Self(connection.clone(), place))
    }

    fn report(&self) -> &ChannelReport {
        &self.0.channels[self.1]
    }

    fn consumers(self) -> impl Iterator<Item = Consumer> {
        (0..self.report().consumers.len()).map(move |place| Consumer(self.clone(), place))
    }
}

impl Listed for Channel {
    fn name(&self) -> Cow<'_, str> {
        format!("{} ({})", name_of(&self.0), self.report().number).into()
    }

    async fn describe(admin: &Admin, channels: &[Self], _: &Columns) -> Result<Vec<Json>> {
        let (then, span) = admin.baseline();
        let row = |channel: &Self| {
            let (connection, report) = (&channel.0, channel.report());
            let before = then.channels.get(&(connection.id, report.number)).copied().unwrap_or_default();
            json!({
                "name": channel.name(),
                "number": report.number,
                "connection_details": details_of(connection),
                "node": admin.node_of(connection.id.shard),
                "user": connection.user,
                "vhost": connection.vhost,
                "state": state_of(connection),
                "confirm": report.confirming,
                "transactional": report.transactional,
                "prefetch_count": report.prefetch,
                "global_prefetch_count": report.global_prefetch,
                "consumer_count": report.consumers.len(),
                "messages_unacknowledged": report.unacked,
                "messages_unconfirmed": report.unconfirmed,
                "messages_uncommitted": report.uncommitted,
                "acks_uncommitted": report.uncommitted_acks,
                "message_stats": message_stats(&report.counters, &before, span),
            })
        };
        Ok(channels.iter().map(row).collect())
    }
}

impl Consumer {
    fn report(&self) -> &ConsumerReport {
        &self.0.report().consumers[self.1]
    }

    fn queue(&self, admin: &Admin) -> Option<Arc<QueueDefinition>> {
        admin.topology().vhost(&self.0.0.vhost).ok()?.queue(&self.report().queue).cloned()
    }
}

impl Listed for Consumer {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.report().tag)
    }

    async fn describe(admin: &Admin, consumers: &[Self], _: &Columns) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        for consumer in consumers {
            let (channel, connection, report) = (&consumer.0, &consumer.0.0, consumer.report());
            let queue = consumer.queue(admin).map(|queue| (queue.id, queue.settings()));
            let status = match queue.as_ref().filter(|(_, settings)| settings.single_active_consumer) {
                None => "up",
                Some((id, _)) => match admin.office.queue_reports(&[*id]).await?.remove(0) {
                    Some(queue) if queue.active == Some(report.id) => "single_active",
                    _ => "waiting",
                },
            };
            let own_timeout = report.arguments.as_table().get("x-consumer-timeout").map(json::of_value);
            let details = json!({
                "name": channel.name(),
                "number": channel.report().number,
                "connection_name": name_of(connection),
                "node": admin.node_of(connection.id.shard),
                "user": connection.user,
            });
            rows.push(json!({
                "consumer_tag": report.tag,
                "queue": { "name": report.queue, "vhost": connection.vhost },
                "channel_details": describe::merged(details_of(connection), details),
                "ack_required": !report.no_ack,
                "exclusive": report.exclusive,
                "prefetch_count": report.prefetch,
                "arguments": json::of_table(report.arguments.as_table()),
                "active": status != "waiting",
                "activity_status": status,
                "consumer_timeout": own_timeout.or(queue.map(|(_, settings)| settings.consumer_timeout.into())),
            }));
        }
        Ok(rows)
    }
}

/// The oldest first.
async fn find(admin: &Admin, wanted: impl Fn(&ConnectionReport) -> bool + Sync) -> Result<Vec<Connection>> {
    let mut found = Vec::new();
    admin.office.visit_connections(|report| found.extend(wanted(&report).then(|| Arc::new(report)))).await?;
    found.sort_by_key(|connection| (connection.connected_at, connection.peer.remote));
    Ok(found)
}

/// Those that the path names. Naming another user's is an error, unless `privileged`.
async fn named(request: &Request, privileged: bool) -> Result<Vec<Connection>> {
    let may_touch = |user: &str| privileged || user == &*request.user.name;
    let channel = request.optional("channel").map(|name| name.rsplit_once(" (").map_or(name, |(start, _)| start));
    let (name, vhost, user) =
        (request.optional("connection").or(channel), request.optional("vhost"), request.optional("user"));
    vhost.map(|name| request.admin.topology().vhost(name).map(drop)).transpose()?;
    let found = find(&request.admin, |connection| match name {
        Some(name) => name_of(connection) == name,
        None => {
            may_touch(&connection.user)
                && vhost.is_none_or(|vhost| vhost == &*connection.vhost)
                && user.is_none_or(|user| user == &*connection.user)
        }
    });
    let found = found.await?;
    if !(user.is_none_or(may_touch) && found.iter().all(|connection| may_touch(&connection.user))) {
        return Err(Error::denied("User not authorised to access object"));
    }
    if name.is_some() && found.is_empty() { Err(Error::not_found()) } else { Ok(found) }
}

async fn visible(request: &Request) -> Result<Vec<Connection>> {
    named(request, is_monitor(&request.user)).await
}

async fn visible_channels(request: &Request) -> Result<Vec<Channel>> {
    Ok(visible(request).await?.iter().flat_map(Channel::all_of).collect())
}

pub async fn list(request: Request) -> Answer {
    request.list(visible(&request).await?).await
}

pub async fn show(request: Request) -> Answer {
    request.show(request.describe(visible(&request).await?.remove(0)).await?)
}

pub async fn close(request: Request) -> Answer {
    let reason = request.headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let reason = reason.unwrap_or("Closed via management plugin".into());
    let reason = &reason[..reason.floor_char_boundary(200)];
    for connection in named(&request, is_administrator(&request.user)).await? {
        if !request.admin.office.close(connection.id, reason).await? {
            let mut now = Vec::new();
            let is_same = |other: &ConnectionReport| {
                other.peer.remote == connection.peer.remote && other.peer.local == connection.peer.local
            };
            request.admin.office.visit_connections(|other| now.extend(is_same(&other).then_some(other.id))).await?;
            for moved in now {
                request.admin.office.close(moved, reason).await?;
            }
        }
    }
    no_content()
}

pub async fn channels(request: Request) -> Answer {
    request.list(visible_channels(&request).await?).await
}

pub async fn show_channel(request: Request) -> Answer {
    let channel = visible_channels(&request).await?.into_iter().find(|it| it.name() == request.path("channel"));
    let channel = channel.ok_or_else(Error::not_found)?;
    let (consumers, mut row) = (Vec::from_iter(channel.clone().consumers()), request.describe(channel).await?);
    row["consumer_details"] = Consumer::describe(&request.admin, &consumers, &request.columns()?).await?.into();
    request.show(row)
}

pub async fn consumers(request: Request) -> Answer {
    request.list(Vec::from_iter(visible_channels(&request).await?.into_iter().flat_map(Channel::consumers))).await
}

/// A queue's fields about its consumers and its owner.
pub async fn users_of(admin: &Admin, queue: &QueueDefinition) -> Result<Json> {
    let consumes = |channel: &ChannelReport| channel.consumers.iter().any(|consumer| consumer.queue == queue.name);
    let connections =
        find(admin, |it| it.vhost == queue.vhost && (Some(it.id) == queue.owner || it.channels.iter().any(consumes)));
    let connections = connections.await?;
    let mut consumers = Vec::from_iter(connections.iter().flat_map(Channel::all_of).flat_map(Channel::consumers));
    consumers.retain(|consumer| consumer.report().queue == queue.name);
    let rows = Consumer::describe(admin, &consumers, &Columns::ALL).await?;
    let tag_where = |field, value: Json| rows.iter().find(|row| row[field] == value).map(|row| &row["consumer_tag"]);
    let mut users = json!({
        "single_active_consumer_tag": tag_where("activity_status", "single_active".into()),
        "exclusive_consumer_tag": tag_where("exclusive", true.into()),
        "consumer_details": rows,
    });
    if let Some(owner) = connections.iter().find(|connection| Some(connection.id) == queue.owner) {
        users["owner_pid_details"] = details_of(owner);
    }
    Ok(users)
}
