//! Keeping web pages of other origins away from the API, which their visitors' browsers can reach.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};

use super::Origin;
use crate::admin::error::{Error, Result};

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// The name in the `Host` header, unless it is one that no other site's name server can answer for.
fn foreign_host(headers: &HeaderMap) -> Option<String> {
    let authority = header(headers, HOST.as_str())?;
    let name = authority.parse::<Authority>().map_or_else(|_| authority.into(), |it| it.host().to_ascii_lowercase());
    (name != "localhost" && name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()).then_some(name)
}

impl Origin {
    pub fn admit(&self, headers: &HeaderMap) -> Result<()> {
        let forbid = |reason: &str| Err(Error::new(StatusCode::FORBIDDEN, "forbidden", reason));
        // Browsers send the first to secure and local addresses only, and then it holds behind a proxy too.
        let same_origin = match (header(headers, "sec-fetch-site"), header(headers, ORIGIN.as_str())) {
            (Some(site), _) => matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => {
                origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(headers, "host"))
            }
            (None, None) => true,
        };
        let is_known = |name: String| self.admin.http_hosts.iter().any(|known| known.eq_ignore_ascii_case(&name));
        match same_origin {
            false => forbid("a page of another origin may not use the API"),
            true if self.private && !foreign_host(headers).is_none_or(is_known) => {
                forbid("this listener is on loopback, and --http-hosts does not name the host that was asked for")
            }
            true => Ok(()),
        }
    }

    /// Whether the client may be elsewhere although its address is local: behind a proxy, or a rebound name.
    pub fn is_relayed(headers: &HeaderMap) -> bool {
        let is_a_proxys =
            |name: &str| matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-");
        foreign_host(headers).is_some() || headers.keys().any(|name| is_a_proxys(name.as_str()))
    }
}
