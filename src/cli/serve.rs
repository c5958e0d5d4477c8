//! `leveret` without a command, and every setting of the broker.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

use super::peers::ClusterSettings;
use super::{Failure, logging};
use crate::runtime::{self, Broker, Io, Options, TlsOptions, UserFrom};
use crate::{admin, cluster};

#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file whose keys are these flags. The environment and flags override it
    #[arg(long, env = "LEVERET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where AMQP clients connect, or off
    #[arg(long, env = "LEVERET_AMQP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5672")]
    amqp_listen: Listen,

    /// Where the API, the console and the metrics are served, or off
    #[arg(long, env = "LEVERET_HTTP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:15672")]
    http_listen: Listen,

    /// The host names, beside localhost, that an HTTP listener on loopback answers to. With commas between them
    #[arg(long, env = "LEVERET_HTTP_HOSTS", value_name = "NAMES", value_delimiter = ',')]
    http_hosts: Vec<String>,

    /// Where the metrics alone are served, without a login. RabbitMQ's port for that is 15692
    #[arg(long, env = "LEVERET_METRICS_LISTEN", value_name = "ADDR", default_value = "off")]
    metrics_listen: Listen,

    /// A definitions file of leveret or RabbitMQ, imported at each start before clients are served
    #[arg(long, env = "LEVERET_DEFINITIONS", value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// Where durable things are kept [default: $XDG_DATA_HOME/leveret, or ~/.local/share/leveret]
    #[arg(long, env = "LEVERET_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// How many threads share the queues and connections [default: one for each allowed CPU]
    #[arg(long, env = "LEVERET_SHARDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(Broker::MAX_SHARDS)))]
    shards: Option<u16>,

    /// How shards wait for their sockets
    #[arg(long, env = "LEVERET_IO", value_enum, default_value = "auto")]
    io: Io,

    /// Poll instead of sleeping: the lowest latency, for a whole core a shard
    #[arg(long, env = "LEVERET_SPIN", value_parser = BoolishValueParser::new())]
    spin: bool,

    /// The first administrator, in the place of guest. Used only with an empty data directory
    #[arg(long, env = "LEVERET_DEFAULT_USER", value_name = "NAME")]
    default_user: Option<String>,

    /// That user's password
    #[arg(long, env = "LEVERET_DEFAULT_PASS", value_name = "PASSWORD", hide_env_values = true)]
    default_pass: Option<String>,

    /// One of off, error, warn, info and debug
    #[arg(long, env = "LEVERET_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    #[arg(long, env = "LEVERET_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value = "text")]
    log_format: logging::Format,

    #[command(flatten, next_help_heading = "TLS")]
    tls: TlsSettings,

    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterSettings,
}

#[derive(clap::Args)]
struct TlsSettings {
    /// The broker's certificate and its chain, in PEM form. SIGHUP reloads all three files
    #[arg(long, env = "LEVERET_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, env = "LEVERET_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The authorities whose client certificates are accepted, for EXTERNAL logins
    #[arg(long, env = "LEVERET_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Refuse AMQP clients that have no certificate
    #[arg(long, env = "LEVERET_TLS_REQUIRE_CLIENT_CERT", value_parser = BoolishValueParser::new())]
    tls_require_client_cert: bool,

    /// What in a client's certificate is the name of its user
    #[arg(long, env = "LEVERET_TLS_USER_FROM", value_name = "PART", value_enum, default_value = "common-name")]
    tls_user_from: UserFrom,

    /// Where AMQP clients connect over TLS, or off [default: 127.0.0.1:5671 if there is a certificate]
    #[arg(long, env = "LEVERET_AMQPS_LISTEN", value_name = "ADDR")]
    amqps_listen: Option<Listen>,

    /// Where the API, the console and the metrics are served over TLS
    #[arg(long, env = "LEVERET_HTTPS_LISTEN", value_name = "ADDR", default_value = "off")]
    https_listen: Listen,
}

#[derive(Clone, Copy)]
struct Listen(Option<SocketAddr>);

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = (text != "off").then(|| text.parse()).transpose();
        address.map(Self).map_err(|_| "expected an IP address and a port, such as 0.0.0.0:5672 or [::]:5672, or off")
    }
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        let _log = logging::start(self.log_level, self.log_format);
        // Without one of its threads, the broker would take messages that it cannot keep.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let (options, mut admin_options, settings) = self.options()?;
        let joining = settings.map(|settings| settings.joining(&mut admin_options.cluster));
        let (broker, observer) = match Broker::start(options, joining) {
            Err(runtime::Error::NotJoined) => return Ok(()),
            started => started?,
        };
        let started = admin::start(observer, admin_options);
        match &started {
            Ok(listeners) => {
                let listeners = Vec::from_iter(listeners.iter().map(|it| format!("{}={}", it.protocol, it.address)));
                tracing::info!(listeners = listeners.join(" "), "leveret is ready");
                _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
            }
            Err(_) => broker.interrupt(),
        }
        broker.serve()?;
        Ok(started.map(drop)?)
    }

    fn options(self) -> Result<(Options, admin::Options, Option<cluster::Settings>), Failure> {
        let first_user = match (self.default_user, self.default_pass) {
            (Some(user), Some(password)) if !user.is_empty() && !password.is_empty() => Some((user, password)),
            (None, None) => None,
            _ => return Err("--default-user and --default-pass go together, and neither may be empty".into()),
        };
        let data_dir = self.data_dir.or_else(default_data_dir).ok_or("there is no home directory: give --data-dir")?;
        let admin = admin::Options {
            http_listen: self.http_listen.0,
            https_listen: self.tls.https_listen.0,
            amqps_listen: self.tls.amqps_address(),
            http_hosts: self.http_hosts.iter().map(|name| name.trim().into()).collect(),
            metrics_listen: self.metrics_listen.0,
            definitions: self.definitions.as_deref().map(read_definitions).transpose()?,
            cluster: None,
        };
        let Self { amqp_listen: Listen(amqp_listen), shards, io, spin, .. } = self;
        let options = Options { amqp_listen, tls: self.tls.options()?, data_dir, shards, io, spin, first_user };
        Ok((options, admin, self.cluster.open()?))
    }
}

impl TlsSettings {
    fn amqps_address(&self) -> Option<SocketAddr> {
        let standard = self.tls_cert.as_ref().map(|_| ([127, 0, 0, 1], 5671).into());
        self.amqps_listen.map_or(standard, |Listen(address)| address)
    }

    fn options(self) -> Result<Option<TlsOptions>, Failure> {
        if self.tls_require_client_cert && self.tls_client_ca.is_none() {
            return Err("--tls-require-client-cert needs --tls-client-ca".into());
        }
        let is_wanted = self.amqps_address().or(self.https_listen.0).is_some() || self.tls_client_ca.is_some();
        match (self.tls_cert, self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some(TlsOptions {
                certificate,
                key,
                client_ca: self.tls_client_ca,
                require_client_certificate: self.tls_require_client_cert,
                user_from: self.tls_user_from,
            })),
            (None, None) if !is_wanted => Ok(None),
            _ => Err("TLS needs both --tls-cert and --tls-key".into()),
        }
    }
}

fn read_definitions(path: &Path) -> Result<admin::Definitions, Failure> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    Ok(admin::Definitions::parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))?)
}

fn default_data_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("leveret"))
}
