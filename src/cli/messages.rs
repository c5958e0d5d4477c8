//! Commands that answer "where did my message go?"

use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::Failure;
use super::client::Client;
use super::output::{items, table, text};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Explain {
    /// The default exchange is amq.default
    exchange: String,
    #[arg(default_value = "")]
    routing_key: String,
    /// A value that reads as JSON, such as 7 or true, is taken as that. Write '"7"' for the string
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, Json)>,
}

fn header(given: &str) -> Result<(String, Json), &'static str> {
    let (name, value) = given.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

impl Explain {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        let message =
            json!({ "routing_key": self.routing_key, "properties": { "headers": Json::from_iter(self.headers) } });
        let path = client.path("exchanges", &self.exchange) + "/explain";
        client.show(&client.send("POST", &path, message.to_string())?, |explanation| {
            let mut lines = Vec::from_iter(items(&explanation["steps"]).flat_map(describe_step));
            lines.extend((explanation["truncated"] == true).then(|| "Not all bindings are shown.".into()));
            lines.push(match explanation["routed"] == true {
                true => format!("It would reach: {}", text(&explanation["queues"])),
                false => "It would reach no queue.".into(),
            });
            lines.join("\n")
        })
    }
}

fn describe_step(step: &Json) -> Vec<String> {
    let binding = |it: &Json| {
        let arguments =
            if it["arguments"] == json!({}) { String::new() } else { format!(" {}", text(&it["arguments"])) };
        let [key, kind, destination] = ["routing_key", "destination_type", "destination"].map(|name| text(&it[name]));
        format!("'{key}'{arguments} -> {kind} '{destination}'")
    };
    let mut lines = vec![format!("Exchange '{}' ({})", text(&step["exchange"]), text(&step["type"]))];
    lines.extend(step["delay"].as_u64().map(|delay| format!("  holds it back for {delay} ms")));
    if let header @ Json::String(_) = &step["deduplication_header"] {
        lines.push(format!("  drops it if header '{}' shows it to be a duplicate", text(header)));
    }
    lines.extend((step["bindings"] == 0).then(|| "  has no bindings".into()));
    lines.extend(items(&step["matched"]).map(|it| format!("  matches {}", binding(it))));
    for near in items(&step["nearest"]) {
        let reasons = Vec::from_iter(items(&near["mismatches"]).map(|mismatch| text(&mismatch["reason"])));
        lines.push(format!("  misses {}: {}", binding(near), reasons.join("; ")));
    }
    if let alternate @ Json::Object(_) = &step["alternate_exchange"] {
        let remark = if alternate["exists"] == true { "" } else { ", which does not exist" };
        lines.push(format!("  falls back on its alternate exchange '{}'{remark}", text(&alternate["name"])));
    }
    lines
}

pub fn unroutable(client: &Client) -> Result<(), Failure> {
    let columns = [("VHOST", "/vhost"), ("EXCHANGE", "/exchange"), ("ROUTING KEY", "/routing_key")];
    client.show(&client.get(&client.list_path("unroutable"))?, |sample| table(sample, &columns))
}

#[derive(clap::Args)]
pub struct Browse {
    queue: String,
    /// How many ready messages to pass over
    #[arg(long, value_name = "N", default_value = "0")]
    offset: u64,
    #[arg(long, value_name = "N", default_value = "20")]
    limit: u32,
}

impl Browse {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        let (queue, cut) = (client.path("queues", &self.queue), if client.json { "" } else { "&truncate=60" });
        let messages = client.get(&format!("{queue}/messages?offset={}&limit={}{cut}", self.offset, self.limit))?;
        let columns = [
            ("EXCHANGE", "/exchange"),
            ("ROUTING KEY", "/routing_key"),
            ("DIED IN", "/properties/headers/x-death/0/queue"),
            ("REASON", "/properties/headers/x-death/0/reason"),
            ("BYTES", "/payload_bytes"),
            ("ENCODING", "/payload_encoding"),
            ("PAYLOAD", "/payload"),
        ];
        client.show(&messages, |messages| table(messages, &columns))
    }
}

#[derive(clap::Args)]
pub struct Replay {
    /// The queue that holds the dead letters
    queue: String,
    /// Only so many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Only those that died of this
    #[arg(long, value_parser = crate::admin::DEATH_REASONS)]
    reason: Option<String>,
}

impl Replay {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        let (queue, (running, ended)) = (&client.path("queues", &self.queue), mpsc::channel::<()>());
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if let it @ Json::Object(_) =
                        &client.get(&format!("{queue}?columns=replay")).unwrap_or_default()["replay"]
                    {
                        eprintln!("Examined {} of {}, replayed {}", it["examined"], it["total"], it["replayed"]);
                    }
                }
            });
            let _running = running;
            client.send(
                "POST",
                &format!("{queue}/replay"),
                json!({ "count": self.count, "reason": self.reason }).to_string(),
            )
        })?;
        client.show(&outcome, |outcome| {
            let causes = [("gone", "is gone"), ("full", "is full"), ("forbidden", "is not yours to write to")];
            let stayed = causes.into_iter().filter(|(field, _)| outcome[field] != 0);
            let stayed =
                stayed.map(|(field, cause)| format!("\n{} stayed, because their queue {cause}.", outcome[field]));
            format!("Replayed {}.{}", outcome["replayed"], String::from_iter(stayed))
        })
    }
}
