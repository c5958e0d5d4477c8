//! The login mechanisms.

use crate::mail::Peer;
use crate::protocol::{Exception, ReplyCode, Table};
use crate::topology::Name;

pub struct Credentials<'a> {
    pub user: Name,
    /// `None` if a certificate vouches for the user.
    pub password: Option<&'a [u8]>,
}

pub fn mechanisms(peer: &Peer) -> &'static str {
    if peer.certified.is_some() { "PLAIN AMQPLAIN EXTERNAL" } else { "PLAIN AMQPLAIN" }
}

/// No error quotes the response, which holds a secret.
pub fn credentials<'a>(mechanism: &str, response: &'a [u8], peer: &Peer) -> Result<Credentials<'a>, Exception> {
    let pair = match (mechanism, &peer.certified) {
        ("PLAIN", _) => plain(response),
        ("AMQPLAIN", _) => amqplain(response),
        ("EXTERNAL", Some(user)) => return Ok(Credentials { user: user.clone(), password: None }),
        _ => {
            return Err(
                ReplyCode::CommandInvalid.because(format_args!("unknown authentication mechanism '{mechanism}'"))
            );
        }
    };
    let (user, password) =
        pair.ok_or_else(|| ReplyCode::SyntaxError.because(format_args!("malformed {mechanism} response")))?;
    Ok(Credentials { user: String::from_utf8_lossy(&user[..user.len().min(1024)]).into(), password: Some(password) })
}

/// An identity to act as, which is ignored, the user and the password, with a zero byte between them.
fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    parts.next().zip(parts.next())
}

fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response).ok()?;
    Some((table.get("LOGIN")?.as_bytes()?, table.get("PASSWORD")?.as_bytes()?))
}
