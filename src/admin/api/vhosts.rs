//! Virtual hosts and their limits.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::admin::error::Result;
use crate::admin::http::{Answer, Columns, Listed, Request, no_content, stored};
use crate::admin::json::Integer;
use crate::admin::specs::{VhostSpec, set_limit};
use crate::admin::{Admin, describe};
use crate::topology::{Change, Permission, VhostDefinition};

impl Listed for Arc<VhostDefinition> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    async fn describe(admin: &Admin, vhosts: &[Self], columns: &Columns) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        for vhost in vhosts {
            let mut fields = columns.fields();
            if !columns.wants_only(&["name", "description", "tags", "default_queue_type", "metadata"]) {
                let change = admin.sum_queues(std::slice::from_ref(&vhost.name)).await?;
                change.put_depth(&mut fields);
                fields.put("message_stats", || change.message_stats());
            }
            fields.put("tracing", || false);
            fields.put("cluster_state", || json!({ &admin.node: "running" }));
            rows.push(describe::merged(describe::vhost(vhost), fields.finish()));
        }
        Ok(rows)
    }
}

pub async fn list(request: Request) -> Answer {
    request.list(request.gather(|vhost, found| found.push(vhost.definition.clone()))?).await
}

pub async fn show(request: Request) -> Answer {
    request.show(request.describe(request.with_vhost(|vhost| Ok(vhost.definition.clone()))?).await?)
}

/// Whoever creates a vhost may do anything in it.
pub async fn put(request: Request) -> Answer {
    let (mut spec, existed) = (request.json::<VhostSpec>()?, request.with_vhost(|_| Ok(())).is_ok());
    spec.name = request.path("vhost").into();
    let (user, vhost) = (request.user.name.clone(), request.path("vhost").into());
    let mut changes = vec![spec.change(&request.admin.topology())?];
    changes.extend((!existed).then(|| Change::SetPermission { user, vhost, permission: Some(Permission::full()) }));
    request.admin.office.change_all(changes).await?;
    stored(existed)
}

pub async fn delete(request: Request) -> Answer {
    request.change(Change::DeleteVhost(request.path("vhost").into())).await?;
    no_content()
}

pub async fn limits(request: Request) -> Answer {
    let limits = request.gather(|vhost, found| {
        found.extend(describe::limits(&vhost.definition).map(|value| json!({ "vhost": vhost.name(), "value": value })));
    });
    request.list(limits?).await
}

pub async fn put_limit(request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Limit {
        value: Integer,
    }
    change_limit(&request, Some(request.json::<Limit>()?.value.0)).await
}

pub async fn delete_limit(request: Request) -> Answer {
    change_limit(&request, None).await
}

async fn change_limit(request: &Request, value: Option<i64>) -> Answer {
    let mut definition = request.with_vhost(|vhost| Ok(VhostDefinition::clone(&vhost.definition)))?;
    set_limit(&mut definition, request.path("limit"), value)?;
    request.change(Change::PutVhost(definition)).await?;
    no_content()
}
