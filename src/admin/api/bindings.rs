//! Bindings, among which RabbitMQ lists one from the default exchange for each queue.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Columns, Listed, Request, no_content};
use crate::admin::specs::{self, BindingSpec};
use crate::admin::{Admin, describe};
use crate::topology::{Binding, Change, Target};

/// A tilde parts the key from the arguments.
const IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const IN_PATH: &AsciiSet = &IN_KEY.remove(b'~');

impl Listed for Arc<Binding> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.key)
    }

    async fn describe(_: &Admin, bindings: &[Self], _: &Columns) -> Result<Vec<Json>> {
        Ok(bindings.iter().map(|binding| row(binding)).collect())
    }
}

pub fn row(binding: &Binding) -> Json {
    let mut row = describe::binding(binding);
    row["properties_key"] = properties_key(binding).into();
    row
}

/// What tells a binding from others between the same two things.
fn properties_key(binding: &Binding) -> String {
    let key = utf8_percent_encode(&binding.key, IN_KEY).to_string().replace("%20", "+");
    match (key.is_empty(), digest_of_arguments(binding)) {
        (false, digest) if digest.is_empty() => key,
        (_, digest) => format!("{key}~{digest}"),
    }
}

fn digest_of_arguments(binding: &Binding) -> String {
    match binding.arguments.as_table().as_bytes() {
        [] => String::new(),
        arguments => URL_SAFE_NO_PAD.encode(xxh3_64(arguments).to_be_bytes()),
    }
}

fn bindings_to(request: &Request, target: &Target) -> Result<Vec<Arc<Binding>>> {
    request.gather(|vhost, found| {
        if let Target::Queue(name) = target {
            found.extend(vhost.queue(name).map(|queue| queue.default_binding()));
        }
        found.extend(vhost.bindings_to(target).cloned());
    })
}

fn bindings_between(request: &Request) -> Result<Vec<Arc<Binding>>> {
    let mut bindings = bindings_to(request, &specs::target(request.path("kind"), request.path("destination"))?)?;
    bindings.retain(|binding| *binding.source == *request.exchange_name());
    Ok(bindings)
}

fn binding(request: &Request) -> Result<Arc<Binding>> {
    let given = request.path("properties_key");
    let (key, digest) = given.split_once('~').unwrap_or((given, ""));
    let key: Vec<u8> = percent_decode_str(&key.replace('+', " ")).collect();
    let is_meant = |binding: &Arc<Binding>| binding.key.as_bytes() == key && digest_of_arguments(binding) == digest;
    bindings_between(request)?.into_iter().find(is_meant).ok_or_else(Error::not_found)
}

pub async fn list(request: Request) -> Answer {
    let all = request.gather(|vhost, found| {
        found.extend(vhost.all_bindings_from("").into_iter().chain(vhost.bindings().cloned()));
    });
    request.list(all?).await
}

pub async fn from_exchange(request: Request) -> Answer {
    request.list(request.gather(|vhost, found| found.extend(vhost.all_bindings_from(request.exchange_name())))?).await
}

pub async fn to_exchange(request: Request) -> Answer {
    request.list(bindings_to(&request, &Target::Exchange(request.exchange_name().into()))?).await
}

pub async fn to_queue(request: Request) -> Answer {
    request.list(bindings_to(&request, &Target::Queue(request.path("queue").into()))?).await
}

pub async fn between(request: Request) -> Answer {
    request.list(bindings_between(&request)?).await
}

pub async fn show(request: Request) -> Answer {
    request.show(row(&*binding(&request)?))
}

pub async fn create(request: Request) -> Answer {
    let mut spec: BindingSpec = request.json()?;
    (spec.vhost, spec.source) = (request.path("vhost").into(), request.path("exchange").into());
    (spec.destination_type, spec.destination) = (request.path("kind").into(), request.path("destination").into());
    let binding = spec.binding()?;
    let parts = [request.path("destination"), &properties_key(&binding)];
    let location = parts.map(|part| utf8_percent_encode(part, IN_PATH).to_string()).join("/");
    request.change(Change::Bind { binding, by: None }).await?;
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

pub async fn delete(request: Request) -> Answer {
    request.change(Change::Unbind { binding: binding(&request)?, by: None }).await?;
    no_content()
}
