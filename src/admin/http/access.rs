//! Who is asking, and what their tags allow.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Origin;
use crate::admin::error::{Error, Result};
use crate::connection::REFUSAL_DELAY;
use crate::topology::User;

/// Who may use an endpoint. Except for the first, each needs a tag that opens the API at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Anybody,
    Management,
    /// Has permissions in the path's vhost, or is an administrator.
    Member,
    /// The same, or may monitor.
    Onlooker,
    /// A member with the tag.
    Policymaker,
    Monitoring,
    Administrator,
}

pub fn is_administrator(user: &User) -> bool {
    user.has_tag("administrator")
}

pub fn is_monitor(user: &User) -> bool {
    is_administrator(user) || user.has_tag("monitoring")
}

impl Role {
    pub fn may_see(self, user: &User, vhost: &str) -> bool {
        user.permissions.contains_key(vhost) || is_administrator(user) || (self == Self::Onlooker && is_monitor(user))
    }

    /// `vhost` is the one in the path, if it exists.
    pub fn admit(self, user: &User, vhost: Option<&str>) -> Result<()> {
        let is_policymaker = is_administrator(user) || user.has_tag("policymaker");
        let outside = vhost.is_some_and(|vhost| !self.may_see(user, vhost));
        Err(Error::denied(match self {
            _ if !(is_policymaker || is_monitor(user) || user.has_tag("management")) => "Not management user",
            Self::Member | Self::Onlooker | Self::Policymaker if outside => {
                "User not authorised to access virtual host"
            }
            Self::Policymaker if !is_policymaker => "Not policymaker user",
            Self::Monitoring if !is_monitor(user) => "Not monitor user",
            Self::Administrator if !is_administrator(user) => "Not administrator user",
            _ => return Ok(()),
        }))
    }
}

/// What follows the scheme in the `Authorization` header.
pub fn credentials<'h>(headers: &'h HeaderMap, wanted: &str) -> Option<&'h str> {
    let (scheme, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(wanted).then_some(rest.trim())
}

impl Origin {
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<User>> {
        if let Some(token) = credentials(headers, "Bearer") {
            let user = self.admin.sessions.lock().user(token, &self.admin.topology(), self.admin.now());
            return user.and_then(|user| self.user(&user.name, headers)).ok_or_else(Error::login_failed);
        }
        let pair = credentials(headers, "Basic").and_then(|pair| STANDARD.decode(pair).ok()).unwrap_or_default();
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let (name, password) = parts.next().zip(parts.next()).ok_or_else(Error::login_failed)?;
        self.log_in(&String::from_utf8_lossy(name), password, headers).await
    }

    pub async fn log_in(&self, name: &str, offered: &[u8], headers: &HeaderMap) -> Result<Arc<User>> {
        let (since, expected) = (Instant::now(), self.user(name, headers).map(|user| user.password.clone()));
        let valid = expected.as_ref().is_some_and(|expected| expected.recognises(offered)) || {
            let (sender, answer) = oneshot::channel();
            let logins = &self.admin.services.logins;
            logins.verify(self.remote.ip(), expected.clone(), offered.into(), |valid| _ = sender.send(valid));
            answer.await.unwrap_or(false)
        };
        // The password may have been changed while it was checked.
        let unchanged = |user: &Arc<User>| expected.is_some_and(|checked| checked.hash == user.password.hash);
        if let Some(user) = self.user(name, headers).filter(|_| valid).filter(unchanged) {
            return Ok(user);
        }
        // A mistyped password often lands in the name.
        let user = if self.admin.topology().user(name).is_some() { name } else { "(unknown)" };
        tracing::warn!(peer = %self.remote, user, "refusing a login to the API");
        tokio::time::sleep_until(since + Duration::from_millis(REFUSAL_DELAY)).await;
        Err(Error::login_failed())
    }

    /// The user of that name, if they may come from where the request does.
    fn user(&self, name: &str, headers: &HeaderMap) -> Option<Arc<User>> {
        let from = if Self::is_relayed(headers) { Ipv4Addr::UNSPECIFIED.into() } else { self.remote.ip() };
        self.admin.topology().user(name).filter(|user| user.may_come_from(from)).cloned()
    }
}
