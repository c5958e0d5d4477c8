//! Users.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::admin::describe;
use crate::admin::error::Error;
use crate::admin::http::{Answer, Request, no_content, reply, stored};
use crate::admin::specs::UserSpec;
use crate::topology::{Change, Name, User};

pub async fn whoami(request: Request) -> Answer {
    reply(json!({ "name": request.user.name, "tags": request.user.tags, "is_internal_user": true }))
}

fn described(request: &Request, wanted: impl Fn(&User) -> bool) -> Vec<Json> {
    let topology = request.admin.topology();
    topology.users_by_name().into_iter().filter(|user| wanted(user)).map(|user| describe::user(user)).collect()
}

pub async fn list(request: Request) -> Answer {
    request.list(described(&request, |_| true)).await
}

pub async fn without_permissions(request: Request) -> Answer {
    request.list(described(&request, |user| user.permissions.is_empty())).await
}

pub async fn show(request: Request) -> Answer {
    request.show(describe::user(request.admin.topology().user(request.path("user")).ok_or_else(Error::not_found)?))
}

pub async fn put(request: Request) -> Answer {
    let mut spec: UserSpec = request.json()?;
    spec.name = request.path("user").into();
    // Or setting a password would take an administrator's tag away.
    if spec.tags.is_none() {
        return Err(Error::bad_request("missing field `tags`"));
    }
    let existed = request.admin.topology().user(&spec.name).is_some();
    request.admin.office.change(spec.change().await?).await?;
    stored(existed)
}

pub async fn delete(request: Request) -> Answer {
    request.admin.office.change(Change::DeleteUser(request.path("user").into())).await?;
    no_content()
}

pub async fn bulk_delete(request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Bulk {
        users: std::collections::BTreeSet<Name>,
    }
    let Bulk { mut users } = request.json()?;
    users.retain(|name| request.admin.topology().user(name).is_some());
    request.admin.office.change_all(Vec::from_iter(users.into_iter().map(Change::DeleteUser))).await?;
    no_content()
}
