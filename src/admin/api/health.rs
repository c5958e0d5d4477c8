//! Health checks. Each that passes has had an answer from every shard.

use axum::http::StatusCode;
use serde_json::{Value as Json, json};

use crate::admin::describe::merged;
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, reply, respond};
use crate::admin::shards::in_time;
use crate::mail::Totals;

async fn totals(request: &Request) -> Result<Vec<Totals>> {
    in_time(request.admin.office.totals()).await
}

async fn verdict(request: &Request, failure: Option<&str>, details: Json) -> Answer {
    totals(request).await?;
    let Some(reason) = failure else { return reply(merged(json!({ "status": "ok" }), details)) };
    Ok(respond(StatusCode::SERVICE_UNAVAILABLE, &merged(json!({ "status": "failed", "reason": reason }), details)))
}

pub async fn serving(request: Request) -> Answer {
    verdict(&request, None, json!({})).await
}

pub async fn aliveness(request: Request) -> Answer {
    request.enter_vhost()?;
    serving(request).await
}

pub async fn alarms(request: Request) -> Answer {
    if !totals(&request).await?.iter().any(|shard| shard.low_disk) {
        return serving(request).await;
    }
    let alarms = json!({ "alarms": [{ "node": request.admin.node, "resource": "disk" }] });
    verdict(&request, Some("resource alarm(s) in effect"), alarms).await
}

pub async fn ready(request: Request) -> Answer {
    let (taken, seats) = request.admin.services.gateway.occupancy();
    verdict(&request, (taken >= seats).then_some("the limit on open files leaves no room for clients"), json!({})).await
}

pub async fn quorum_critical(request: Request) -> Answer {
    let is_critical = request.admin.office.cluster.as_ref().is_some_and(|cluster| cluster.overview().is_critical());
    verdict(&request, is_critical.then_some("without this node, a group would have no majority"), json!({})).await
}

pub async fn port_listener(request: Request) -> Answer {
    let port: u16 = request.path("port").parse().map_err(|_| Error::bad_request("Invalid port"))?;
    let ports = Vec::from_iter(request.admin.listeners.iter().map(|listener| listener.address.port()));
    match ports.contains(&port) {
        true => verdict(&request, None, json!({ "port": port })).await,
        false => verdict(&request, Some("No active listener"), json!({ "missing": port, "ports": ports })).await,
    }
}

pub async fn protocol_listener(request: Request) -> Answer {
    let protocols = Vec::from_iter(request.admin.listeners.iter().map(|listener| listener.protocol));
    let wanted = request.path("protocols").to_ascii_lowercase();
    let canonical = |name| match name {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => "amqp",
        "amqps" | "amqp/tls" => "amqp/ssl",
        "prometheus" => "http/prometheus",
        other => other,
    };
    match Vec::from_iter(wanted.split(',').map(canonical).filter(|name| !protocols.contains(name))) {
        missing if missing.is_empty() => verdict(&request, None, json!({ "protocols": protocols })).await,
        missing => {
            verdict(&request, Some("No active listener"), json!({ "missing": missing, "protocols": protocols })).await
        }
    }
}

pub async fn certificate_expiration(request: Request) -> Answer {
    let within: u32 = request.path("within").parse().map_err(|_| Error::bad_request("Invalid integer"))?;
    let days = match &*request.path("unit").to_ascii_lowercase() {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(Error::bad_request("the unit is days, weeks, months or years")),
    };
    let horizon = (request.admin.now() / 1000).cast_signed() + i64::from(within) * days * 86_400;
    match request.admin.tls.as_ref().map(|tls| tls.expires()).filter(|&expires| expires < horizon) {
        None => serving(request).await,
        Some(expires) => verdict(&request, Some("Certificates expiring"), json!({ "expires": expires })).await,
    }
}
