//! Exporting and importing definitions, of the broker or of the path's vhost.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::json;

use crate::admin::definitions::{self, Definitions};
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, no_content, reply};

pub async fn export(request: Request) -> Answer {
    let text = match request.optional("vhost") {
        None => definitions::export(&request.admin.topology()),
        Some(_) => request.with_vhost(|vhost| Ok(definitions::export_vhost(vhost)))?,
    };
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

pub async fn import(request: Request) -> Answer {
    let vhost = request.optional("vhost").map(|_| request.with_vhost(|vhost| Ok(vhost.name().clone()))).transpose()?;
    match Definitions::parse(&file(&request).await?)?.import(&request.admin, vhost.as_deref()).await? {
        skipped if skipped.is_empty() => no_content(),
        skipped => reply(json!({ "skipped": skipped })),
    }
}

/// The body, or its field `file` if it is a form.
async fn file(request: &Request) -> Result<Bytes> {
    let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let Ok(boundary) = multer::parse_boundary(content_type) else { return Ok(request.body.clone()) };
    let body = futures_util::stream::iter([Ok::<_, Error>(request.body.clone())]);
    let mut form = multer::Multipart::new(body, boundary);
    while let Some(field) = form.next_field().await.map_err(Error::bad_request)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(Error::bad_request);
        }
    }
    Err(Error::bad_request("the form has no field named file"))
}
