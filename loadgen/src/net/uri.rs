//! The address of a broker, or of a relay.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uri {
    pub scheme: Scheme,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub vhost: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Amqp,
    Amqps,
    Relay,
}

impl FromStr for Uri {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, default_port, rest) = match text.split_once("://") {
            Some(("amqp", rest)) => (Scheme::Amqp, 5672, rest),
            Some(("amqps", rest)) => (Scheme::Amqps, 5671, rest),
            Some(("relay", rest)) => (Scheme::Relay, crate::relay::PORT, rest),
            _ => return Err("a URI starts with amqp://, amqps:// or relay://"),
        };
        if rest.contains('?') {
            return Err("a URI takes no query: use flags such as --heartbeat");
        }
        let (authority, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, address) = authority.rsplit_once('@').unwrap_or(("guest:guest", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, port.parse().or(Err("the port is not a number"))?),
            _ => (address, default_port),
        };
        if host.is_empty() {
            return Err("the host is missing");
        }
        let decode = |part| percent_decode_str(part).decode_utf8().map(String::from).or(Err("an escape is not UTF-8"));
        Ok(Self {
            scheme,
            host: host.trim_matches(['[', ']']).into(),
            port,
            user: decode(user)?,
            password: decode(password)?,
            vhost: decode(if vhost.is_empty() { "/" } else { vhost })?,
        })
    }
}

/// Leaves out the password.
impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> String {
        let uri: Uri = text.parse().unwrap();
        format!("{:?} {} {} {} {} {}", uri.scheme, uri.user, uri.password, uri.host, uri.port, uri.vhost)
    }

    #[test]
    fn missing_parts_have_defaults_and_escapes_are_decoded() {
        assert_eq!(parts("amqp://localhost"), "Amqp guest guest localhost 5672 /");
        assert_eq!(parts("amqps://[::1]/"), "Amqps guest guest ::1 5671 /");
        assert_eq!(parts("amqp://a%40b:p%2Fw@[::1]:99/%2fv"), "Amqp a@b p/w ::1 99 /v");
    }

    #[test]
    fn malformed_uris_are_refused() {
        for text in ["localhost", "http://localhost", "amqp://", "amqp://localhost:x", "amqp://localhost?heartbeat=1"] {
            assert!(text.parse::<Uri>().is_err(), "{text}");
        }
    }
}
