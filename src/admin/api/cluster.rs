//! The nodes and groups of a cluster.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Value as Json, json};
use tokio::runtime::Runtime;

use super::overview::this_node;
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, no_content, reply};
use crate::admin::{Admin, node_name};
use crate::cluster::{Handle, Presence};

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

/// Answers other nodes with this one's row, which is worked out on the admin's thread.
pub fn answer_nodes(admin: &Arc<Admin>, executor: &Runtime) {
    let (own, executor) = (admin.clone(), executor.handle().clone());
    let describe = move || {
        let admin = own.clone();
        let row = executor.spawn(async move { this_node(&admin).await.ok() });
        async { Some(row.await.ok()??.to_string()) }.boxed()
    };
    if let Some(cluster) = &admin.office.cluster {
        cluster.describe_with(Box::new(describe));
    }
}

pub async fn other_nodes(admin: &Admin) -> Vec<Json> {
    let Some(cluster) = &admin.office.cluster else { return Vec::new() };
    let others = cluster.overview().nodes.into_iter().filter(|node| node.id != cluster.node());
    let rows = others.map(|node| async move {
        let row = cluster.description_of(node.id).await.and_then(|text| serde_json::from_str(&text).ok());
        let mut row = row.unwrap_or_else(|| json!({ "name": node_name(node.id), "type": "disc", "running": false }));
        row["being_drained"] = (node.leaving || node.state == Presence::Stopping).into();
        row
    });
    join_all(rows).await
}
