//! Queues.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::connections;
use crate::admin::error::Result;
use crate::admin::http::{Answer, Columns, Fields, Listed, Request, no_content, stored};
use crate::admin::specs::QueueSpec;
use crate::admin::stats::{Flow, Progress};
use crate::admin::{Admin, describe, json, node_name};
use crate::cluster::{Handle, Overview};
use crate::mail::{Command, QueueReport};
use crate::topology::{Access, Change, QueueDefinition, QueueType, refuse_reserved};

impl Listed for Arc<QueueDefinition> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    async fn describe(admin: &Admin, queues: &[Self], columns: &Columns) -> Result<Vec<Json>> {
        let mut reports = Vec::new();
        if !columns.wants_only(&["name", "vhost", "type", "durable", "policy", "arguments"]) {
            reports = admin.office.queue_reports(&Vec::from_iter(queues.iter().map(|queue| queue.id))).await?;
        }
        let ((then, span), cluster) = (admin.baseline(), admin.office.cluster.as_ref().map(Handle::overview));
        let row = |(index, queue): (usize, &Self)| {
            let mut fields = columns.fields();
            put_definition(&mut fields, queue);
            put_place(&mut fields, queue, admin, cluster.as_ref());
            if let Some(Some(report)) = reports.get(index) {
                put_report(
                    &mut fields,
                    report,
                    &Progress { now: Flow::of(report), then: then.queue(report.uid), span },
                );
            }
            fields.finish()
        };
        Ok(queues.iter().enumerate().map(row).collect())
    }
}

fn put_definition(fields: &mut Fields, queue: &QueueDefinition) {
    let policy = queue.policy.as_deref();
    fields.put("name", || &queue.name);
    fields.put("vhost", || &queue.vhost);
    fields.put("type", || queue.queue_type.name());
    fields.put("durable", || queue.durable);
    fields.put("auto_delete", || queue.auto_delete);
    fields.put("exclusive", || queue.owner.is_some());
    fields.put("arguments", || describe::queue_arguments(queue));
    fields.put("policy", || policy.and_then(|effective| effective.policy.as_ref()));
    fields.put("operator_policy", || policy.and_then(|effective| effective.operator_policy.as_ref()));
    fields.put("effective_policy_definition", || {
        json::of_table(policy.map(|effective| effective.definition.as_table()).unwrap_or_default())
    });
    if queue.queue_type == QueueType::Quorum {
        fields.put("delivery_limit", || queue.settings().delivery_limit.map_or(json!("unlimited"), Json::from));
    }
}

fn put_place(fields: &mut Fields, queue: &QueueDefinition, admin: &Admin, cluster: Option<&Overview>) {
    let shard = queue.id.shard;
    let group = cluster.filter(|_| shard.is_group()).and_then(|cluster| cluster.groups.get(shard.index()));
    let node = group.map_or_else(|| Some(admin.node_of(shard)), |group| group.leader.map(node_name));
    fields.put("state", || if node.is_some() { "running" } else { "down" });
    fields.put("node", || &node);
    fields.put(if group.is_some() { "group" } else { "shard" }, || shard.index());
    let members = |only_online: bool| match group {
        Some(group) => {
            let voters = group.copies.iter().filter(|copy| copy.voter && (copy.online || !only_online));
            Vec::from_iter(voters.map(|copy| node_name(copy.node)))
        }
        None => Vec::from_iter(node.clone()),
    };
    if group.is_some() || queue.queue_type != QueueType::Classic {
        fields.put("leader", || &node);
        fields.put("members", || members(false));
        fields.put("online", || members(true));
    }
}

fn put_report(fields: &mut Fields, report: &QueueReport, progress: &Progress) {
    let depth = report.depth;
    progress.put_depth(fields);
    fields.put("messages_delayed", || report.delayed);
    fields.put("messages_persistent", || report.persistent.count);
    fields.put("message_bytes", || depth.ready.bytes + depth.taken.bytes);
    fields.put("message_bytes_ready", || depth.ready.bytes);
    fields.put("message_bytes_unacknowledged", || depth.taken.bytes);
    fields.put("message_bytes_persistent", || report.persistent.bytes);
    fields.put("memory", || report.resident);
    fields.put("consumers", || depth.consumers);
    if report.counters != Default::default() {
        fields.put("message_stats", || progress.message_stats());
    }
    if let Some(replay) = report.replay {
        fields.put("replay", || replay);
    }
}

pub async fn list(request: Request) -> Answer {
    request.list(request.gather(|vhost, found| found.extend(vhost.queues(None).cloned()))?).await
}

pub async fn show(request: Request) -> Answer {
    let (queue, columns) = (request.queue()?, request.columns()?);
    let mut row = request.describe(queue.clone()).await?;
    let unused = json!({ "consumer_details": [], "single_active_consumer_tag": null, "exclusive_consumer_tag": null });
    row = describe::merged(row, unused);
    // These take a look at every connection.
    let details = ["consumer_details", "owner_pid_details", "single_active_consumer_tag", "exclusive_consumer_tag"];
    if (row["consumers"] != 0 || queue.owner.is_some()) && details.iter().any(|field| columns.wants(field)) {
        row = describe::merged(row, connections::users_of(&request.admin, &queue).await?);
    }
    request.show(row)
}

pub async fn put(request: Request) -> Answer {
    let (mut spec, existed) = (request.json::<QueueSpec>()?, request.queue().is_ok());
    (spec.vhost, spec.name) = (request.path("vhost").into(), request.path("queue").into());
    if !existed {
        refuse_reserved("queue", &spec.name)?;
    }
    request.change(Change::DeclareQueue(spec.definition()?)).await?;
    stored(existed)
}

pub async fn delete(request: Request) -> Answer {
    let command = Command::Delete { if_unused: request.flag("if-unused")?, if_empty: request.flag("if-empty")? };
    request.admin.office.command(request.queue_for(Access::Configure)?.id, command).await?;
    no_content()
}

pub async fn purge(request: Request) -> Answer {
    let queue = request.queue_for(Access::Read)?;
    queue.refuse_stream("queue.purge")?;
    request.admin.office.command(queue.id, Command::Purge).await?;
    no_content()
}
