//! Policies and operator policies.

use serde_json::Value as Json;

use crate::admin::describe;
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, no_content, stored};
use crate::admin::specs::PolicySpec;
use crate::topology::Change;

fn policies(request: &Request, operator: bool) -> Result<Vec<Json>> {
    request.gather(|vhost, found| {
        let mut policies: Vec<_> = vhost.policies().iter().filter(|policy| policy.operator == operator).collect();
        policies.retain(|policy| request.optional("policy").is_none_or(|name| name == &*policy.name));
        policies.sort_by_key(|policy| policy.priority);
        found.extend(policies.into_iter().map(|policy| describe::policy(policy)));
    })
}

pub async fn list<const OPERATOR: bool>(request: Request) -> Answer {
    request.list(policies(&request, OPERATOR)?).await
}

pub async fn show<const OPERATOR: bool>(request: Request) -> Answer {
    request.show(policies(&request, OPERATOR)?.pop().ok_or_else(Error::not_found)?)
}

pub async fn put<const OPERATOR: bool>(request: Request) -> Answer {
    let (existed, mut spec) = (!policies(&request, OPERATOR)?.is_empty(), request.json::<PolicySpec>()?);
    (spec.vhost, spec.name) = (request.path("vhost").into(), request.path("policy").into());
    request.change(Change::PutPolicy(spec.policy(OPERATOR)?)).await?;
    stored(existed)
}

pub async fn delete<const OPERATOR: bool>(request: Request) -> Answer {
    let (vhost, name) = (request.path("vhost").into(), request.path("policy").into());
    request.change(Change::DeletePolicy { vhost, name, operator: OPERATOR }).await?;
    no_content()
}

pub async fn parameters(request: Request) -> Answer {
    let mut parameters = request.gather(|vhost, found| found.extend(describe::parameters(vhost)))?;
    parameters.retain(|parameter| request.optional("component").is_none_or(|name| parameter["component"] == name));
    request.list(parameters).await
}
