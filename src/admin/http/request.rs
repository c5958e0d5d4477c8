//! A request that has been admitted, as every handler gets it.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use axum::RequestPartsExt;
use axum::body::HttpBody;
use axum::extract::{Query, RawPathParams};
use axum::http::{HeaderMap, Method, StatusCode};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Origin;
use super::access::Role;
use crate::admin::error::{Error, Result};
use crate::admin::shards::in_time;
use crate::admin::{Admin, json, specs};
use crate::protocol::Exception;
use crate::topology::{Access, Change, QueueDefinition, User, Vhost};

const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// What most endpoints take at most.
pub const SMALL_BODY_BYTES: usize = 128 << 10;
/// A request that may have a larger body waits for one of these before that is read.
static LARGE_BODIES: Semaphore = Semaphore::const_new(4);

pub struct Request {
    pub admin: Arc<Admin>,
    /// For an endpoint that needs no login, a user who may do nothing.
    pub user: Arc<User>,
    pub headers: HeaderMap,
    pub body: Bytes,
    _turn: Option<SemaphorePermit<'static>>,
    pub(super) origin: Origin,
    role: Role,
    path: HashMap<String, String>,
    query: HashMap<String, String>,
}

impl Request {
    /// The body is read only for a user whom the role admits.
    pub(super) async fn admit(request: axum::extract::Request, role: Role, max_body: usize) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let origin: Origin = parts.extensions.remove().expect("the server adds it");
        origin.admit(&parts.headers)?;
        let path = parts.extract::<RawPathParams>().await.map_err(Error::bad_request)?;
        let path: HashMap<String, String> = path.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(Error::bad_request)?;
        let admin = origin.admin.clone();
        in_time(admin.office.catch_up()).await?;
        let mut user = Arc::new(User::new("".into()));
        if role != Role::Anybody {
            user = origin.authenticate(&parts.headers).await?;
            let vhost = path.get("vhost").filter(|vhost| admin.topology().vhost(vhost).is_ok());
            role.admit(&user, vhost.map(String::as_str))?;
        }
        if parts.method != Method::GET {
            tracing::debug!(peer = %origin.remote, user = &*user.name, method = %parts.method, path = parts.uri.path(), "API request");
        }
        let most = body.size_hint().upper().unwrap_or(u64::MAX).min(max_body as u64);
        let _turn = if most > SMALL_BODY_BYTES as u64 { LARGE_BODIES.acquire().await.ok() } else { None };
        let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, max_body)).await;
        let body = body.map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body came too slowly"))?;
        let too_large = format!("the body is incomplete, or larger than {} KiB", max_body >> 10);
        let body = body.map_err(|_| Error::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", too_large))?;
        Ok(Self { admin, user, headers: parts.headers, body, _turn, origin, role, path, query })
    }

    /// A part of the path that not all of a handler's routes have.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    pub fn path(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    /// A parameter that is empty counts as absent.
    pub fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.query.get(name).filter(|text| !text.is_empty()).map(|text| text.parse());
        parsed.transpose().map_err(|error| Error::bad_request(format_args!("invalid parameter {name}: {error}")))
    }

    /// `if-empty=yes` must not pass for no condition.
    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.query::<String>(name)?.map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(Error::bad_request(format_args!("invalid parameter {name}: expected true or false"))),
        }
    }

    /// No body is an empty object.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        json::parse(if self.body.is_empty() { b"{}" } else { &self.body })
    }

    pub fn with_vhost<T>(&self, read: impl FnOnce(&Vhost) -> Result<T>) -> Result<T> {
        let topology = self.admin.topology();
        // It may have been created since the request was admitted.
        read(
            topology
                .vhost(self.path("vhost"))
                .ok()
                .filter(|vhost| self.may_see(vhost.name()))
                .ok_or_else(Error::not_found)?,
        )
    }

    /// Refuses an administrator too, if they could not connect to the path's vhost.
    pub fn enter_vhost(&self) -> Result<()> {
        match self.with_vhost(|vhost| Ok(self.user.permissions.contains_key(vhost.name())))? {
            true => Ok(()),
            false => Err(Error::denied("User not authorised to access virtual host")),
        }
    }

    pub fn may_see(&self, vhost: &str) -> bool {
        self.role.may_see(&self.user, vhost)
    }

    /// Gathers from the vhost in the path or, without one, from all that the user may see, in order of name.
    pub fn gather<T>(&self, mut gather: impl FnMut(&Vhost, &mut Vec<T>)) -> Result<Vec<T>> {
        let (topology, mut found) = (self.admin.topology(), Vec::new());
        let wanted = |name: &str| self.optional("vhost").is_none_or(|wanted| wanted == name) && self.may_see(name);
        let mut vhosts: Vec<_> = topology.vhosts().filter(|vhost| wanted(vhost.name())).collect();
        if vhosts.is_empty() && self.optional("vhost").is_some() {
            return Err(Error::not_found());
        }
        vhosts.sort_unstable_by_key(|vhost| vhost.name());
        vhosts.into_iter().for_each(|vhost| gather(vhost, &mut found));
        Ok(found)
    }

    pub fn exchange_name(&self) -> &str {
        specs::exchange_name(self.path("exchange"))
    }

    pub fn queue(&self) -> Result<Arc<QueueDefinition>> {
        self.with_vhost(|vhost| vhost.queue(self.path("queue")).cloned().ok_or_else(Error::not_found))
    }

    /// The path's queue, if a connection of this user could do that to it.
    pub fn queue_for(&self, access: Access) -> Result<Arc<QueueDefinition>> {
        let queue = self.queue()?;
        self.user.check(access, &queue.vhost, "queue", &queue.name)?;
        queue.owner.map_or(Ok::<_, Exception>(()), |_| Err(queue.locked()))?;
        Ok(queue)
    }

    /// Carries out a change to the path's vhost, if the user's permissions allow it.
    pub async fn change(&self, change: Change) -> Result<()> {
        self.with_vhost(|vhost| Ok(self.user.check_change(&change, vhost)?))?;
        self.admin.office.change(change).await
    }
}
