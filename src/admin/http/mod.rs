//! Serving HTTP: connections, who may ask, and the shape of requests and lists.

mod access;
mod listing;
mod origin;
mod request;
mod routes;
mod sessions;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

pub use access::{is_administrator, is_monitor};
pub use listing::{Columns, Fields, Listed};
pub use request::Request;
pub use routes::endpoints;
pub use sessions::Sessions;

use super::Admin;
use super::error::{Error, Result};
use crate::runtime;

/// For each listener. Further clients wait to be accepted.
const MAX_CONNECTIONS: usize = 1024;
/// A connection that sends no whole request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 << 10;

pub type Answer = Result<Response>;

/// What a listener serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Plain,
    Secure,
    /// Nothing else, and without a login.
    Metrics,
}

/// The connection that a request came by.
#[derive(Clone)]
struct Origin {
    admin: Arc<Admin>,
    remote: SocketAddr,
    /// It is plain HTTP to a listener on loopback, which a page could reach by rebinding a name of its own.
    private: bool,
}

pub fn reply(json: impl Into<Json>) -> Answer {
    Ok(respond(StatusCode::OK, &json.into()))
}

pub fn respond(status: StatusCode, json: &Json) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], json.to_string()).into_response()
}

pub fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a `PUT`.
pub fn stored(existed: bool) -> Answer {
    if existed { no_content() } else { Ok(StatusCode::CREATED.into_response()) }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        respond(self.status, &json!({ "error": self.error, "reason": self.reason }))
    }
}

pub(super) async fn serve(admin: Arc<Admin>, listener: TcpListener, port: Port) {
    let (services, router) = (admin.services.clone(), routes::router(port));
    let private = port != Port::Secure && listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    runtime::accept_each(listener, &services.gateway, MAX_CONNECTIONS, |stream, remote, seat| {
        // A client that stops reading an answer must not keep its seat for ever.
        _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(IDLE_TIMEOUT));
        let (router, origin) = (router.clone(), Origin { admin: admin.clone(), remote, private });
        async move {
            match origin.admin.tls.clone().filter(|_| port == Port::Secure) {
                None => converse(stream, router, origin).await,
                Some(tls) => converse(tls.accept_http(stream).await?, router, origin).await,
            }
            Some(seat)
        }
    })
    .await;
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, origin: Origin) {
    let service = hyper::service::service_fn(|mut request: hyper::Request<Incoming>| {
        trim_slash(&mut request);
        request.extensions_mut().insert(origin.clone());
        let response = router.clone().call(request);
        async { response.await.map(harden) }
    });
    let mut server = http1::Builder::new();
    // With half-closing, a client that leaves does not cancel its request in the middle of a get or an import.
    server.half_close(true).timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(peer = %origin.remote, %error, "an HTTP connection ended");
    }
}

/// RabbitMQ ignores a slash at the end of a path, and clients rely on it.
fn trim_slash(request: &mut hyper::Request<Incoming>) {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| !path.is_empty())
        && let Ok(trimmed) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = trimmed;
    }
}

fn harden(mut response: Response) -> Response {
    for (name, value) in [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
