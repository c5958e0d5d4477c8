//! The nodes and groups of a cluster.

use serde_json::{Value as Json, json};

use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, no_content, reply};
use crate::admin::{Admin, node_name};
use crate::cluster::{Handle, NodeState, Presence};

fn handle(request: &Request) -> Result<&Handle> {
    request.admin.office.cluster.as_ref().ok_or_else(|| Error::bad_request("this broker is in no cluster"))
}

pub async fn show(request: Request) -> Answer {
    reply(json!(handle(&request)?.overview()))
}

pub async fn remove_node(request: Request) -> Answer {
    handle(&request)?.remove(request.path("id").parse().map_err(|_| Error::not_found())?).await?;
    no_content()
}

/// Their resources are in their own API.
pub fn other_nodes(admin: &Admin) -> Vec<Json> {
    let Some(cluster) = admin.office.cluster.as_ref().map(Handle::overview) else { return Vec::new() };
    let describe = |node: &NodeState| {
        json!({
            "name": node_name(node.id),
            "type": "disc",
            "running": node.state != Presence::Unreachable,
            "being_drained": node.leaving || node.state == Presence::Stopping,
            "partitions": [],
            "processors": node.shards,
            "mem_alarm": false,
            "disk_free_alarm": node.low_disk,
        })
    };
    cluster.nodes.iter().filter(|node| node.id != cluster.node).map(describe).collect()
}
