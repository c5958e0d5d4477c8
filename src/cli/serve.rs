//! `leveret` without a command, and every setting of the broker.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

use super::{Failure, logging};
use crate::runtime::{Broker, Io, Options};

#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file whose keys are these flags. The environment and flags override it
    #[arg(long, env = "LEVERET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where AMQP clients connect
    #[arg(long, env = "LEVERET_AMQP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5672")]
    amqp_listen: SocketAddr,

    /// Where durable things are kept [default: $XDG_DATA_HOME/leveret, or ~/.local/share/leveret]
    #[arg(long, env = "LEVERET_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// How many threads share the queues and connections [default: one for each allowed CPU]
    #[arg(long, env = "LEVERET_SHARDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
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
        Ok(Broker::start(self.options()?)?.serve()?)
    }

    fn options(self) -> Result<Options, Failure> {
        let first_user = match (self.default_user, self.default_pass) {
            (Some(user), Some(password)) if !user.is_empty() && !password.is_empty() => Some((user, password)),
            (None, None) => None,
            _ => return Err("--default-user and --default-pass go together, and neither may be empty".into()),
        };
        let data_dir = self.data_dir.or_else(default_data_dir).ok_or("there is no home directory: give --data-dir")?;
        Ok(Options {
            amqp_listen: self.amqp_listen,
            data_dir,
            shards: self.shards,
            io: self.io,
            spin: self.spin,
            first_user,
        })
    }
}

fn default_data_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("leveret"))
}
