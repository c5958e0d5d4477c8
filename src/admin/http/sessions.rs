//! Tokens for the console, so that it keeps no password. They are no cookies: no browser sends one unasked.

use std::sync::Arc;

use ahash::HashMap;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::access::{Role, credentials};
use super::{Answer, Request, no_content, reply};
use crate::admin::specs::Secret;
use crate::topology::{Name, Topology, User};

const LIFETIME_SECONDS: u64 = 12 * 3600;
/// One more ends that user's oldest.
const MAX_PER_USER: usize = 64;

/// By the digest of the token, so that the time of a look-up gives nothing away.
#[derive(Default)]
pub struct Sessions(HashMap<[u8; 32], Session>);

struct Session {
    user: Name,
    /// A new password ends the session.
    password_hash: Arc<str>,
    expires: u64,
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Sessions {
    fn begin(&mut self, user: &User, now: u64) -> String {
        self.0.retain(|_, session| now < session.expires);
        let own = self.0.iter().filter(|(_, session)| session.user == user.name);
        if own.clone().count() >= MAX_PER_USER
            && let Some((&oldest, _)) = own.min_by_key(|(_, session)| session.expires)
        {
            self.0.remove(&oldest);
        }
        let (token, expires) = (URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()), now + LIFETIME_SECONDS * 1000);
        let session = Session { user: user.name.clone(), password_hash: user.password.hash.clone(), expires };
        self.0.insert(digest(&token), session);
        token
    }

    pub fn user(&self, token: &str, topology: &Topology, now: u64) -> Option<Arc<User>> {
        let session = self.0.get(&digest(token)).filter(|session| now < session.expires)?;
        topology.user(&session.user).filter(|user| user.password.hash == session.password_hash).cloned()
    }
}

pub async fn begin(request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Login {
        username: Secret,
        password: Secret,
    }
    let Login { username, password } = request.json()?;
    let user = request.origin.log_in(&username.0, password.0.as_bytes(), &request.headers).await?;
    Role::Management.admit(&user, None)?;
    let token = request.admin.sessions.lock().begin(&user, request.admin.now());
    reply(json!({ "token": token, "expires_in": LIFETIME_SECONDS, "name": user.name, "tags": user.tags }))
}

pub async fn end(request: Request) -> Answer {
    request.admin.sessions.lock().0.remove(&digest(credentials(&request.headers, "Bearer").unwrap_or_default()));
    no_content()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::Edit;

    #[test]
    fn sessions_end_with_age_and_with_too_many_newer_ones() {
        let (mut topology, mut sessions, user) = (Topology::new(1, 1), Sessions::default(), User::new("ada".into()));
        topology.apply(&Edit::PutUser(user.clone().into()));
        let tokens: Vec<_> = (0..=MAX_PER_USER as u64).map(|now| sessions.begin(&user, now)).collect();
        assert!(sessions.user(&tokens[0], &topology, 100).is_none());
        assert!(sessions.user(&tokens[1], &topology, LIFETIME_SECONDS * 1000).is_some());
        assert!(sessions.user(&tokens[1], &topology, LIFETIME_SECONDS * 1000 + 1).is_none());
    }
}
