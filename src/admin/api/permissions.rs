//! Permissions and topic permissions.

use serde_json::Value as Json;

use crate::admin::describe;
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, no_content, stored};
use crate::admin::specs::{PermissionSpec, TopicPermissionSpec};
use crate::topology::{Change, Name, User};

/// The rules of the user, vhost and exchange in the path, as far as it has those.
fn rules(request: &Request, describe: fn(&User) -> Vec<Json>) -> Result<Vec<Json>> {
    let topology = request.admin.topology();
    request.optional("vhost").map(|name| topology.vhost(name)).transpose()?;
    let users = match request.optional("user") {
        Some(name) => vec![topology.user(name).ok_or_else(Error::not_found)?],
        None => topology.users_by_name(),
    };
    let is_wanted = |rule: &Json| {
        ["vhost", "exchange"].iter().all(|&field| request.optional(field).is_none_or(|name| rule[field] == name))
    };
    Ok(users.into_iter().flat_map(|user| describe(user)).filter(is_wanted).collect())
}

fn existing_rules(request: &Request, describe: fn(&User) -> Vec<Json>) -> Result<Vec<Json>> {
    Some(rules(request, describe)?).filter(|rules| !rules.is_empty()).ok_or_else(Error::not_found)
}

async fn set(request: &Request, describe: fn(&User) -> Vec<Json>, change: Change) -> Answer {
    let before = rules(request, describe).map_err(|_| Error::bad_request("vhost_or_user_not_found"))?;
    request.admin.office.change(change).await?;
    stored(!before.is_empty())
}

pub async fn list(request: Request) -> Answer {
    request.list(rules(&request, describe::permissions)?).await
}

pub async fn show(request: Request) -> Answer {
    request.show(existing_rules(&request, describe::permissions)?.remove(0))
}

pub async fn put(request: Request) -> Answer {
    let mut spec: PermissionSpec = request.json()?;
    (spec.user, spec.vhost) = (request.path("user").into(), request.path("vhost").into());
    set(&request, describe::permissions, spec.change()).await
}

pub async fn delete(request: Request) -> Answer {
    existing_rules(&request, describe::permissions)?;
    let (user, vhost) = (request.path("user").into(), request.path("vhost").into());
    request.admin.office.change(Change::SetPermission { user, vhost, permission: None }).await?;
    no_content()
}

pub async fn list_topics(request: Request) -> Answer {
    request.list(rules(&request, describe::topic_permissions)?).await
}

pub async fn show_topics(request: Request) -> Answer {
    request.list(existing_rules(&request, describe::topic_permissions)?).await
}

pub async fn put_topic(request: Request) -> Answer {
    let mut spec: TopicPermissionSpec = request.json()?;
    (spec.user, spec.vhost) = (request.path("user").into(), request.path("vhost").into());
    set(&request, describe::topic_permissions, spec.change()).await
}

pub async fn delete_topics(request: Request) -> Answer {
    existing_rules(&request, describe::topic_permissions)?;
    let (user, vhost) = (request.path("user").into(), request.path("vhost").into());
    let exchange = request.optional("exchange").map(Name::from);
    request.admin.office.change(Change::SetTopicPermission { user, vhost, exchange, permission: None }).await?;
    no_content()
}
