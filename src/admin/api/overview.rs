//! The broker as a whole.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value as Json, json};

use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Columns, Request, is_monitor, reply};
use crate::admin::stats::{Progress, Resources};
use crate::admin::{Admin, Listener, describe};
use crate::connection::RABBITMQ_VERSION;
use crate::mail::ConnectionReport;
use crate::topology::{Name, Vhost};

/// As in the greeting to AMQP clients.
pub const CLUSTER_NAME: &str = "leveret";

fn exchange_types() -> Json {
    let types = [
        ("direct", "Routes by the whole routing key"),
        ("fanout", "Routes to every binding"),
        ("headers", "Routes by the headers"),
        ("topic", "Routes by a pattern of words"),
        ("x-consistent-hash", "Routes each key to one binding"),
        ("x-delayed-message", "Holds messages back for their x-delay"),
    ];
    types
        .iter()
        .map(|(name, description)| json!({ "name": name, "description": description, "enabled": true }))
        .collect()
}

/// A user who may not monitor sees the sums of their own vhosts.
pub async fn overview(request: Request) -> Answer {
    let (admin, monitors) = (&request.admin, is_monitor(&request.user));
    let count = |count: fn(&Vhost) -> usize| {
        request.gather(|vhost, counts| counts.push(count(vhost))).map(|counts| counts.iter().sum::<usize>())
    };
    let mut objects = json!({
        "queues": count(Vhost::queue_count)?,
        "exchanges": count(|vhost| vhost.exchange_count() + 1)?,
        "connections": count(|vhost| vhost.definition.connections.load(Relaxed) as usize)?,
    });
    let mut overview = json!({
        "product_name": "leveret",
        "product_version": RABBITMQ_VERSION,
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": CLUSTER_NAME,
        "cluster_tags": {},
        "node_tags": {},
        "node": admin.node,
        "rates_mode": "basic",
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
        "default_queue_type": "classic",
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
    });
    let (now, then, span) = admin.sample_with_baseline().await?;
    overview["churn_rates"] = now.churn_rates(&then, span);
    let progress = if monitors {
        overview["listeners"] = listeners(admin);
        overview["contexts"] = contexts(admin);
        objects["channels"] = now.channels().into();
        Progress { now: now.flow, then: then.flow, span }
    } else {
        let (vhosts, mut channels) =
            (request.gather(|vhost, names: &mut Vec<Name>| names.push(vhost.name().clone()))?, 0);
        let own = |it: ConnectionReport| channels += it.channels.len() * usize::from(it.user == request.user.name);
        admin.office.visit_connections(own).await?;
        objects["channels"] = channels.into();
        admin.sum_queues(&vhosts).await?
    };
    objects["consumers"] = progress.now.consumers.into();
    let all = Columns::ALL;
    let mut queue_totals = all.fields();
    progress.put_depth(&mut queue_totals);
    let sums = json!({
        "object_totals": objects,
        "queue_totals": queue_totals.finish(),
        "message_stats": progress.message_stats(),
    });
    request.show(describe::merged(overview, sums))
}

fn listeners(admin: &Admin) -> Json {
    let describe = |it: &Listener| {
        let (ip, port, tls) = (it.address.ip(), it.address.port(), matches!(it.protocol, "amqp/ssl" | "https"));
        json!({ "node": admin.node, "protocol": it.protocol, "ip_address": ip, "port": port, "tls": tls })
    };
    admin.listeners.iter().map(describe).collect()
}

/// Where the API is.
fn contexts(admin: &Admin) -> Json {
    let describe = |it: &Listener| {
        let (ip, port) = (it.address.ip(), it.address.port().to_string());
        json!({ "node": admin.node, "description": "leveret", "path": "/", "ip": ip, "port": port })
    };
    admin.listeners.iter().filter(|it| matches!(it.protocol, "http" | "https")).map(describe).collect()
}

pub(super) async fn this_node(admin: &Admin) -> Result<Json> {
    let (now, then, span) = admin.sample_with_baseline().await?;
    let resources = now.resources;
    let (sockets_used, sockets_total) = admin.services.gateway.occupancy();
    Ok(json!({
        "name": admin.node,
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "enabled_plugins": [],
        "applications": [],
        "rabbitmq_version": RABBITMQ_VERSION,
        "uptime": admin.now() - admin.started,
        "os_pid": std::process::id().to_string(),
        "processors": now.shards.len(),
        "run_queue": 0,
        "proc_used": 0,
        "proc_total": 0,
        "rates_mode": "basic",
        "db_dir": admin.data_dir.to_string_lossy(),
        "mem_used": resources.memory_used,
        "mem_limit": resources.memory_total,
        "mem_alarm": false,
        "disk_free": resources.disk_free,
        "disk_total": resources.disk_total,
        "disk_free_limit": resources.disk_free_limit(),
        "disk_free_alarm": now.low_disk,
        "fd_used": Resources::open_files(),
        "fd_total": Resources::open_files_limit(),
        "sockets_used": sockets_used,
        "sockets_total": sockets_total,
        "exchange_types": exchange_types(),
        "shards": now.describe_shards(&then, span),
    }))
}

async fn all_nodes(admin: &Admin) -> Result<Vec<Json>> {
    let own = this_node(admin).await?;
    Ok([own].into_iter().chain(super::cluster::other_nodes(admin).await).collect())
}

pub async fn nodes(request: Request) -> Answer {
    request.list(all_nodes(&request.admin).await?).await
}

pub async fn node(request: Request) -> Answer {
    let found = all_nodes(&request.admin).await?.into_iter().find(|node| node["name"] == *request.path("node"));
    request.show(found.ok_or_else(Error::not_found)?)
}

pub async fn cluster_name(_: Request) -> Answer {
    reply(json!({ "name": CLUSTER_NAME }))
}

pub async fn version(_: Request) -> Answer {
    reply(RABBITMQ_VERSION)
}

/// Those of RabbitMQ's flags whose features leveret has. None can be turned off.
pub async fn feature_flags(request: Request) -> Answer {
    let flags = [
        ("detailed_queues_endpoint", "Queues are listed with all of their fields"),
        ("drop_unroutable_metric", "Dropped unroutable messages are counted"),
        ("empty_basic_get_metric", "Gets from an empty queue are counted"),
        ("implicit_default_bindings", "The default exchange routes by queue name"),
        ("quorum_queue", "Queues of the type quorum"),
        ("stream_queue", "Queues of the type stream"),
        ("virtual_host_metadata", "Vhosts have a description, tags and a default queue type"),
    ];
    let describe = |(name, description)| {
        json!({
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "leveret",
        })
    };
    request.list(flags.map(describe).to_vec()).await
}

/// A list of what leveret has none of, such as plugins.
pub async fn nothing(request: Request) -> Answer {
    request.list(Vec::<Json>::new()).await
}
