//! Talking to a running broker's API.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, http};

use super::{Failure, output};
use crate::runtime::{cryptography, read_certificates};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Client {
    /// Where the broker's API is
    #[arg(long, global = true, env = "LEVERET_URL", default_value = "http://127.0.0.1:15672", hide_env_values = true)]
    url: String,

    /// Who to log in as
    #[arg(long, short, global = true, env = "LEVERET_USER", value_name = "NAME", default_value = "guest")]
    user: String,

    /// Their password. Other users of the machine can see a flag, but not the environment
    #[arg(long, short, global = true, env = "LEVERET_PASSWORD", default_value = "guest", hide_env_values = true)]
    password: String,

    /// The authorities to trust, in the place of the system's
    #[arg(long, global = true, env = "LEVERET_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// The virtual host [default: all of them for a list or definitions, and otherwise /]
    #[arg(long, global = true, env = "LEVERET_VHOST", value_name = "NAME")]
    pub vhost: Option<String>,

    /// Print the API's answer instead of a table
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn encoded(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl Client {
    /// The path of one thing in the vhost.
    pub fn path(&self, kind: &str, name: &str) -> String {
        format!("{kind}/{}/{}", encoded(self.vhost.as_deref().unwrap_or("/")), encoded(name))
    }

    /// The path of all such things, or of the vhost's.
    pub fn list_path(&self, kind: &str) -> String {
        self.vhost.as_ref().map_or_else(|| kind.into(), |vhost| format!("{kind}/{}", encoded(vhost)))
    }

    pub fn get(&self, path: &str) -> Result<Json, Failure> {
        self.send("GET", path, Vec::new())
    }

    /// An empty answer is `null`.
    pub fn send(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Result<Json, Failure> {
        match self.exchange(method, path, body.into())? {
            answer if answer.is_empty() => Ok(Json::Null),
            answer => serde_json::from_slice(&answer).map_err(|_| format!("{} is no broker's API", self.url).into()),
        }
    }

    pub fn exchange(&self, method: &str, path: &str, body: Vec<u8>) -> Result<Vec<u8>, Failure> {
        if self.url.contains('@') || !(self.url.starts_with("http://") || self.url.starts_with("https://")) {
            return Err("--url starts with http:// or https://, and the login goes in --user and --password".into());
        }
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}/api/{path}", self.url.trim_end_matches('/')))
            .header("authorization", format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.password))))
            .header("content-type", "application/json");
        let request = request.body(body).map_err(|error| format!("invalid --url: {error}"))?;
        let mut response = self.agent()?.run(request).map_err(|error| format!("cannot reach {}: {error}", self.url))?;
        let (status, answer) = (response.status(), response.body_mut().with_config().read_to_vec()?);
        if status.is_success() {
            return Ok(answer);
        }
        let refusal: Json = serde_json::from_slice(&answer).unwrap_or_default();
        let what = || percent_encoding::percent_decode_str(path.split('?').next().unwrap_or(path)).decode_utf8_lossy();
        Err(match refusal["reason"].as_str() {
            Some("Not_Authorized") => format!("the login as '{}' was refused: see --user and --password", self.user),
            Some("Not Found") => format!("not found: {}", what()),
            Some(reason) => reason.into(),
            None => format!("{} answered {status}", self.url),
        }
        .into())
    }

    fn agent(&self) -> Result<Agent, Failure> {
        let roots = match &self.ca_file {
            Some(path) => read_certificates(path)?,
            None if self.url.starts_with("https:") => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        let roots = RootCerts::from(roots.iter().map(|der| Certificate::from_der(der).to_owned()));
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(cryptography()).build();
        // The password goes to the address that was named, and to no proxy or redirection.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Ok(config.timeout_connect(Some(CONNECT_TIMEOUT)).tls_config(tls).build().into())
    }

    /// Prints the answer as it is if `--json` asks for that.
    pub fn show(&self, answer: &Json, render: impl FnOnce(&Json) -> String) -> Result<(), Failure> {
        output::print(&if self.json { output::json(answer) } else { render(answer) })
    }
}
