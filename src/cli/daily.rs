//! Commands for daily work: the status, queues, users and definitions.

use std::fs::{OpenOptions, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::Failure;
use super::client::{Client, encoded};
use super::output::{self, items, table, text};

pub fn status(client: &Client) -> Result<(), Failure> {
    // The nodes are for those who may monitor.
    let (overview, nodes) = (client.get("overview")?, client.get("nodes").unwrap_or(json!([])));
    let cluster = client.get("cluster").ok();
    client.show(&json!({ "overview": overview, "nodes": nodes, "cluster": cluster }), |_| {
        let of = |pointer| overview.pointer(pointer).map(text).unwrap_or_default();
        let counts = ["connections", "channels", "consumers", "queues", "exchanges"];
        let counts = counts.map(|name| format!("{name} {}", overview["object_totals"][name]));
        let listener = |it: &Json| format!("{} {}:{}", text(&it["protocol"]), text(&it["ip_address"]), it["port"]);
        let summary = [
            format!("leveret {} on {}", of("/leveret_version"), of("/node")),
            Vec::from_iter(items(&overview["listeners"]).map(listener)).join(", "),
            counts.join(", "),
            format!(
                "messages: {} ready, {} unacknowledged; a second: {} in, {} out",
                of("/queue_totals/messages_ready"),
                of("/queue_totals/messages_unacknowledged"),
                of("/message_stats/publish_details/rate"),
                of("/message_stats/deliver_get_details/rate"),
            ),
        ];
        let lines = summary.into_iter().filter(|line| !line.is_empty()).chain(items(&nodes).take(1).map(describe_node));
        Vec::from_iter(lines.chain(cluster.iter().map(super::peers::describe))).join("\n")
    })
}

fn describe_node(node: &Json) -> String {
    let number = |name: &str| node[name].as_u64().unwrap_or(0);
    let (minutes, alarm) = (number("uptime") / 60_000, node["disk_free_alarm"] == true);
    let columns = [
        ("SHARD", "/shard"),
        ("LOAD", "/load"),
        ("CONNECTIONS", "/connections"),
        ("SYNCS/S", "/sync_rate"),
        ("SYNC MS", "/sync_ms"),
    ];
    format!(
        "\n{}: up {} h {} min, {} MiB of memory, {} MiB of disk free{}\n{}",
        text(&node["name"]),
        minutes / 60,
        minutes % 60,
        number("mem_used") >> 20,
        number("disk_free") >> 20,
        if alarm { ": PUBLISHERS ARE BLOCKED" } else { "" },
        table(&node["shards"], &columns),
    )
}

#[derive(clap::Subcommand)]
pub enum Queues {
    /// List queues. This is the default
    List {
        /// A field of the API to sort by, the largest first, such as messages
        #[arg(long, value_name = "FIELD")]
        top: Option<String>,
    },
    /// Drop a queue's ready messages
    Purge { queue: String },
    /// Delete a queue
    Delete {
        queue: String,
        /// Also if it has messages or consumers
        #[arg(long)]
        force: bool,
    },
}

impl Queues {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        match self {
            Self::List { top } => {
                let order = top.map(|field| format!("?sort={}&sort_reverse=true", encoded(&field))).unwrap_or_default();
                let columns = [
                    ("VHOST", "/vhost"),
                    ("NAME", "/name"),
                    ("TYPE", "/type"),
                    ("READY", "/messages_ready"),
                    ("UNACKED", "/messages_unacknowledged"),
                    ("CONSUMERS", "/consumers"),
                    ("IN/S", "/message_stats/publish_details/rate"),
                    ("OUT/S", "/message_stats/deliver_get_details/rate"),
                    ("POLICY", "/policy"),
                ];
                client.show(&client.get(&(client.list_path("queues") + &order))?, |queues| table(queues, &columns))
            }
            Self::Purge { queue } => {
                client.send("DELETE", &(client.path("queues", &queue) + "/contents"), "").map(drop)
            }
            Self::Delete { queue, force } => {
                let conditions = if force { "" } else { "?if-empty=true&if-unused=true" };
                client.send("DELETE", &(client.path("queues", &queue) + conditions), "").map(drop)
            }
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Users {
    /// List users. This is the default
    List,
    /// Add a user, with a password from the terminal or standard input
    Add {
        name: String,
        /// Any of administrator, monitoring, policymaker, management and impersonator
        #[arg(long, value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Give a user a new password, from the terminal or standard input
    Password { name: String },
    /// Set what a user may do in the vhost. Each pattern is a regular expression over names, and one that is left out
    /// allows nothing. With none at all, everything is allowed
    Grant {
        name: String,
        #[arg(long, value_name = "PATTERN")]
        configure: Option<String>,
        #[arg(long, value_name = "PATTERN")]
        write: Option<String>,
        #[arg(long, value_name = "PATTERN")]
        read: Option<String>,
    },
    /// Take the vhost away from a user, and close their connections to it
    Revoke { name: String },
    /// Delete a user, and close their connections
    Delete { name: String },
}

impl Users {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        let path = |name: &str| format!("users/{}", encoded(name));
        let put = |name: &str, tags: &Json| {
            client.send("PUT", &path(name), json!({ "password": new_password()?, "tags": tags }).to_string())
        };
        match self {
            Self::List => return list_users(client),
            Self::Add { name, .. } if items(&client.get("users?columns=name")?).any(|user| user["name"] == name) => {
                return Err(format!("user '{name}' exists already").into());
            }
            Self::Add { name, tags } => put(&name, &json!(tags)),
            Self::Password { name } => put(&name, &client.get(&path(&name))?["tags"]),
            Self::Grant { name, configure, write, read } => {
                let patterns = [configure, write, read];
                let default = if patterns.iter().all(Option::is_none) { ".*" } else { "" };
                let [configure, write, read] = patterns.map(|pattern| pattern.unwrap_or_else(|| default.into()));
                let permission = json!({ "configure": configure, "write": write, "read": read });
                client.send("PUT", &client.path("permissions", &name), permission.to_string())
            }
            Self::Revoke { name } => client.send("DELETE", &client.path("permissions", &name), ""),
            Self::Delete { name } => client.send("DELETE", &path(&name), ""),
        }
        .map(drop)
    }
}

fn list_users(client: &Client) -> Result<(), Failure> {
    let (users, permissions) = (client.get("users")?, client.get("permissions")?);
    let row = |user: &Json| {
        let vhosts = items(&permissions).filter(|it| it["user"] == user["name"]).map(|it| &it["vhost"]);
        json!({ "name": user["name"], "tags": user["tags"], "vhosts": Vec::from_iter(vhosts) })
    };
    let columns = [("NAME", "/name"), ("TAGS", "/tags"), ("VHOSTS", "/vhosts")];
    client.show(&items(&users).map(row).collect(), |users| table(users, &columns))
}

fn new_password() -> Result<String, Failure> {
    let password = match io::stdin().is_terminal() {
        true => rpassword::prompt_password("New password: ")?,
        false => io::stdin().lines().next().transpose()?.unwrap_or_default(),
    };
    match password.trim_start_matches('\u{feff}').split('\r').next().unwrap_or_default() {
        "" => Err("the password is empty".into()),
        password if password.trim() != password => Err("the password begins or ends with white space".into()),
        password => Ok(password.into()),
    }
}

#[derive(clap::Subcommand)]
pub enum Definitions {
    /// Write users, vhosts, policies, exchanges, queues and bindings to a file, or to standard output
    Export { file: Option<PathBuf> },
    /// Read them from a file of leveret or RabbitMQ, or with - from standard input
    Import { file: PathBuf },
}

impl Definitions {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        let path = client.list_path("definitions");
        match self {
            Self::Export { file } => {
                let definitions = client.exchange("GET", &path, Vec::new())?;
                let Some(file) = file else { return output::print(&output::lines(&String::from_utf8(definitions)?)) };
                Ok(write_private(&file, &definitions).map_err(|error| format!("cannot write {file:?}: {error}"))?)
            }
            Self::Import { file } => {
                let answer = client.send("POST", &path, read(&file)?)?;
                let skipped = Vec::from_iter(items(&answer["skipped"]));
                let lines = skipped.iter().map(|what| format!("Skipped {}\n", text(what)));
                client.show(&json!({ "skipped": skipped }), |_| String::from_iter(lines) + "Imported.")
            }
        }
    }
}

/// An export holds password hashes, so a file that it replaces becomes private too.
fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(0)?;
    }
    file.write_all(bytes)
}

fn read(file: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let outcome = if file == "-" { io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { std::fs::read(file) };
    Ok(outcome.map_err(|error| format!("cannot read {file:?}: {error}"))?)
}
