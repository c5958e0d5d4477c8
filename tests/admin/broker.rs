//! A broker process of a test's own, and its API.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Broker {
    pub process: Child,
    home: TempDir,
    log: Arc<Mutex<String>>,
    listeners: HashMap<String, SocketAddr>,
}

/// For what the broker does in its own time.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Some(outcome) => return outcome,
            None => assert!(Instant::now() < deadline, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The binary, with nothing of the tester's environment.
pub fn leveret() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.env_clear().stdin(Stdio::null());
    command
}

pub struct Outcome {
    pub succeeded: bool,
    pub out: String,
    pub error: String,
}

pub fn finish(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early reads none of it.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let (pid, (running, ended)) = (Pid::from_child(&child), mpsc::channel::<()>());
    std::thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            _ = kill_process(pid, Signal::KILL);
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(running);
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { succeeded: output.status.success(), out, error }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}", self.error);
        self.out
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> String {
        assert!(!self.succeeded && self.error.contains(cause), "expected {cause:?} in: {}", self.error);
        self.error
    }
}

impl Broker {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::launch(tempfile::tempdir().unwrap(), leveret().args(flags))
    }

    pub fn launch(home: TempDir, command: &mut Command) -> Self {
        let mut process = Self::prepare(command, &home).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Arc::new(Mutex::new(String::new())));
        let shared = log.clone();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| *shared.lock().unwrap() += &(line + "\n"))
        });
        let mut broker = Self { process, home, log, listeners: HashMap::new() };
        let ready: Json = eventually(|| {
            assert!(broker.process.try_wait().unwrap().is_none(), "it has exited: {}", broker.log());
            broker.log().lines().find(|line| line.contains("is ready")).map(|line| serde_json::from_str(line).unwrap())
        });
        let listeners = ready["listeners"].as_str().unwrap().split(' ').map(|it| it.split_once('=').unwrap());
        broker.listeners = listeners.map(|(name, address)| (name.into(), address.parse().unwrap())).collect();
        broker
    }

    /// Through the environment, so that flags can override it.
    pub fn prepare<'c>(command: &'c mut Command, home: &TempDir) -> &'c mut Command {
        let defaults = [("AMQP_LISTEN", "127.0.0.1:0"), ("HTTP_LISTEN", "127.0.0.1:0"), ("LOG_FORMAT", "json")];
        command.envs(defaults.map(|(name, value)| (format!("LEVERET_{name}"), value)));
        command.env("LEVERET_DATA_DIR", home.path().join("data"))
    }

    pub fn address(&self, protocol: &str) -> SocketAddr {
        self.listeners[protocol]
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(|| self.log().contains(text).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Returns its home.
    pub fn end(mut self, signal: Signal) -> TempDir {
        self.signal(signal);
        let status = self.process.wait().unwrap();
        assert!(signal == Signal::KILL || status.success(), "{}", self.log());
        std::mem::replace(&mut self.home, tempfile::tempdir().unwrap())
    }

    pub fn restart(self, signal: Signal, flags: &[&str]) -> Self {
        Self::launch(self.end(signal), leveret().args(flags))
    }

    pub fn anonymous(&self) -> Api {
        Api::at(format!("http://{}", self.address("http")))
    }

    pub fn login(&self, user: &str, password: &str) -> Api {
        self.anonymous().header("authorization", &format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn api(&self) -> Api {
        self.login("guest", "guest")
    }

    /// Runs a command against this broker.
    pub fn command(&self, arguments: &[&str], input: &str) -> Outcome {
        finish(leveret().args(arguments).env("LEVERET_URL", self.anonymous().url), input)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}

#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    pub url: String,
    headers: Vec<(String, String)>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Json {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        if self.text.is_empty() { Json::Null } else { serde_json::from_str(&self.text).unwrap() }
    }

    #[track_caller]
    pub fn is(&self, status: u16, text: &str) {
        assert!(self.status == status && self.text.contains(text), "{}: {}", self.status, self.text);
    }
}

impl Api {
    pub fn at(url: String) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        Self { agent: config.timeout_global(Some(PATIENCE)).build().into(), url, headers: Vec::new() }
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((name.into(), value.into()));
        api
    }

    pub fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Result<Answer, ureq::Error> {
        let prefix = if path.starts_with('/') { "" } else { "/api/" };
        let request = Request::builder().method(method).uri(format!("{}{prefix}{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let (parts, mut body) = self.agent.run(request.body(body).unwrap())?.into_parts();
        let text = body.with_config().read_to_string()?;
        Ok(Answer { status: parts.status.as_u16(), headers: parts.headers, text })
    }

    /// A path without a slash in front is under `/api/`.
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.try_send(method, path, body.as_ref()).unwrap()
    }

    pub fn ask(&self, method: &str, path: &str, body: Json) -> Answer {
        self.send(method, path, body.to_string())
    }

    pub fn status(&self, path: &str) -> u16 {
        self.send("GET", path, "").status
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Json {
        self.send("GET", path, "").json()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Json) {
        self.ask("PUT", path, body).json();
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Json) -> Json {
        self.ask("POST", path, body).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", path, "").json();
    }

    /// In the vhost `/`. Returns whether it was routed.
    #[track_caller]
    pub fn publish(&self, exchange: &str, key: &str, payload: &str) -> bool {
        let message = json!({ "routing_key": key, "payload": payload, "properties": { "delivery_mode": 2 } });
        self.post(&format!("exchanges/%2F/{exchange}/publish"), message)["routed"] == true
    }

    #[track_caller]
    pub fn take(&self, queue: &str, count: usize, ackmode: &str) -> Json {
        self.post(&format!("queues/%2F/{queue}/get"), json!({ "count": count, "ackmode": ackmode, "encoding": "auto" }))
    }

    #[track_caller]
    pub fn depth(&self, queue: &str) -> u64 {
        self.get(&format!("queues/%2F/{queue}"))["messages"].as_u64().unwrap()
    }

    /// The password is the name, under RabbitMQ's quick hash.
    #[track_caller]
    pub fn add_user(&self, name: &str, tags: &str) {
        let hash = STANDARD.encode([&b"salt"[..], &Sha256::digest(format!("salt{name}"))].concat());
        self.put(&format!("users/{name}"), json!({ "password_hash": hash, "tags": tags }));
    }

    #[track_caller]
    pub fn grant(&self, vhost: &str, user: &str, [configure, write, read]: [&str; 3]) {
        self.put(
            &format!("permissions/{vhost}/{user}"),
            json!({ "configure": configure, "write": write, "read": read }),
        );
    }
}

/// One field of each object in a list.
#[track_caller]
pub fn column(list: &Json, field: &str) -> Json {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Checks the fields that `expected` has, at any depth.
#[track_caller]
pub fn assert_has(actual: &Json, expected: Json) {
    fn covers(actual: &Json, expected: &Json) -> bool {
        match (actual, expected) {
            (Json::Object(actual), Json::Object(expected)) => {
                expected.iter().all(|(name, value)| actual.get(name).is_some_and(|own| covers(own, value)))
            }
            (Json::Array(actual), Json::Array(expected)) => {
                actual.len() == expected.len() && actual.iter().zip(expected).all(|(own, value)| covers(own, value))
            }
            _ => actual == expected,
        }
    }
    assert!(covers(actual, &expected), "expected {expected}\nin {actual}");
}
