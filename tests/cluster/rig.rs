//! Real broker processes, each in a network namespace of its own, on a bridge that only this test can see.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value as Json;
use tempfile::TempDir;

pub const NODES: [u8; 3] = [1, 2, 3];
/// The namespaces, though not all need have a node.
const HOSTS: [u8; 4] = [1, 2, 3, 4];
/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// `tester:tester`
const AUTHORIZATION: &str = "Basic dGVzdGVyOnRlc3Rlcg==";

pub struct Rig {
    prefix: String,
    pub folder: TempDir,
    pub small_disk: Option<u8>,
    /// The id that the fourth host takes, if not its own.
    pub stand_in: Option<u8>,
    processes: [Option<Child>; HOSTS.len() + 1],
}

/// `LEVERET` names another build.
fn binary() -> String {
    std::env::var("LEVERET").unwrap_or_else(|_| env!("CARGO_BIN_EXE_leveret").into())
}

fn ip(node: u8) -> String {
    format!("10.77.0.{node}")
}

pub fn amqp_address(node: u8) -> SocketAddr {
    format!("{}:5672", ip(node)).parse().unwrap()
}

pub fn run(program: &str, arguments: &str) {
    let status = Command::new(program).args(arguments.split(' ')).status();
    assert!(status.as_ref().is_ok_and(ExitStatus::success), "{program} {arguments}: {status:?}");
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        sleep(Duration::from_millis(50));
    }
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(15))).build().into()
}

pub fn get(node: u8, path: &str) -> Option<String> {
    let request = agent().get(format!("http://{}:15672/{path}", ip(node))).header("authorization", AUTHORIZATION);
    let text = request.call().and_then(|mut response| response.body_mut().read_to_string());
    text.inspect_err(|error| eprintln!("GET /{path} of node {node}: {error}")).ok()
}

pub fn api(node: u8, path: &str) -> Option<Json> {
    serde_json::from_str(&get(node, &format!("api/{path}"))?).ok()
}

#[track_caller]
pub fn send(node: u8, method: &str, path: &str, body: Json) -> Json {
    let request = ureq::http::Request::builder().method(method).uri(format!("http://{}:15672/api/{path}", ip(node)));
    let request = request.header("authorization", AUTHORIZATION).header("content-type", "application/json");
    let mut response = agent().run(request.body(body.to_string()).unwrap()).unwrap();
    serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap_or_default()
}

/// Runs one of the binary's commands against a node.
pub fn command(node: u8, arguments: &[&str]) -> String {
    let mut command = Command::new(binary());
    command.args(arguments).args(["--user", "tester", "--password", "tester"]);
    let output = command.env_clear().env("LEVERET_URL", format!("http://{}:15672", ip(node))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Rig {
    /// The calling thread, and those that it starts, move to the bridge's namespace.
    pub fn new(name: &str) -> Self {
        let (prefix, folder) = (format!("leveret-{}-{name}", std::process::id()), tempfile::tempdir().unwrap());
        fs::write(folder.path().join("secret"), "the secret of a cluster under test\n").unwrap();
        let rig = Self { prefix, folder, small_disk: None, stand_in: None, processes: Default::default() };
        let hub = rig.namespace(0);
        run("ip", &format!("netns add {hub}"));
        run("ip", &format!("-n {hub} link add name hub up type bridge"));
        run("ip", &format!("-n {hub} address add {}/24 dev hub", ip(254)));
        for node in HOSTS {
            let own = rig.namespace(node);
            run("ip", &format!("netns add {own}"));
            run("ip", &format!("-n {hub} link add name port{node} up master hub type veth peer name eth0 netns {own}"));
            run("ip", &format!("-n {own} address add {}/24 dev eth0", ip(node)));
            run("ip", &format!("-n {own} link set eth0 up"));
        }
        let namespace = File::open(format!("/run/netns/{hub}")).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        rig
    }

    fn namespace(&self, node: u8) -> String {
        format!("{}-{node}", self.prefix)
    }

    pub fn data(&self, node: u8) -> PathBuf {
        self.folder.path().join(format!("node-{node}"))
    }

    /// The data directory among the mounts of its running node.
    pub fn mounted_data(&self, node: u8) -> PathBuf {
        format!("/proc/{}/root{}", self.process(node).id(), self.data(node).display()).into()
    }

    fn process(&self, node: u8) -> &Child {
        self.processes[usize::from(node)].as_ref().unwrap()
    }

    pub fn log(&self, node: u8) -> String {
        fs::read_to_string(self.data(node).with_extension("log")).unwrap_or_default()
    }

    /// Without peers, it is a broker alone.
    pub fn start(&mut self, node: u8, peers: &[u8]) {
        let log = File::options().create(true).append(true).open(self.data(node).with_extension("log")).unwrap();
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace(node)]);
        if self.small_disk == Some(node) {
            // `ip` gives it mounts of its own, which end with it.
            let mount = r#"mkdir "$0" && mount -t tmpfs -o size=256m,mode=700 disk "$0" && exec "$@""#;
            command.args(["sh", "-c", mount]).arg(self.data(node));
        }
        command.args([&binary(), "--data-dir"]).arg(self.data(node));
        command.args(["--shards", if node == 2 { "2" } else { "1" }, "--io", if node == 3 { "auto" } else { "epoll" }]);
        command.args(["--default-user", "tester", "--default-pass", "tester"]).stderr(log);
        command.args([format!("--amqp-listen={}", amqp_address(node)), format!("--http-listen={}:15672", ip(node))]);
        if !peers.is_empty() {
            let id = |host| self.stand_in.filter(|_| host == 4).unwrap_or(host);
            let peers = Vec::from_iter(peers.iter().map(|&peer| format!("{}={}:25672", id(peer), ip(peer)))).join(",");
            command.args([format!("--node-id={}", id(node)), format!("--cluster-listen={}:25672", ip(node))]);
            command.args(["--peers", &peers, "--cluster-secret-file"]).arg(self.folder.path().join("secret"));
        }
        assert!(self.processes[usize::from(node)].replace(command.spawn().unwrap()).is_none());
    }

    pub fn form(&mut self, nodes: &[u8]) {
        nodes.iter().for_each(|&node| self.start(node, nodes));
        self.settle(nodes);
    }

    /// Waits until these nodes serve, and agree that nothing is left to move.
    pub fn settle(&mut self, nodes: &[u8]) {
        for &node in nodes {
            wait_until("the cluster had settled", || {
                self.assert_alive();
                api(node, "cluster").is_some_and(|cluster| cluster["settled"] == true)
            });
        }
    }

    pub fn assert_alive(&mut self) {
        for (node, process) in self.processes.iter_mut().enumerate() {
            assert_eq!(
                process.as_mut().and_then(|process| process.try_wait().unwrap()),
                None,
                "node {node} has exited"
            );
        }
    }

    pub fn signal(&self, node: u8, signal: Signal) {
        kill_process(Pid::from_child(self.process(node)), signal).unwrap();
    }

    pub fn await_exit(&mut self, node: u8) -> ExitStatus {
        let process = &mut self.processes[usize::from(node)];
        wait_until("the node had exited", || process.as_mut().unwrap().try_wait().unwrap().is_some());
        process.take().unwrap().wait().unwrap()
    }

    pub fn kill(&mut self, node: u8) {
        self.signal(node, Signal::KILL);
        self.await_exit(node);
    }

    pub fn stop(&mut self, nodes: &[u8]) {
        nodes.iter().for_each(|&node| self.signal(node, Signal::TERM));
        nodes.iter().for_each(|&node| assert!(self.await_exit(node).success(), "node {node} did not stop in order"));
    }

    /// Kills a node if it runs, and has an empty one take its place.
    pub fn replace(&mut self, node: u8, nodes: &[u8]) {
        if self.processes[usize::from(node)].is_some() {
            self.kill(node);
        }
        fs::remove_dir_all(self.data(node)).unwrap();
        self.start(node, nodes);
        self.settle(nodes);
    }

    /// Drops a share of the packets from one node to another. Clients still reach both.
    pub fn drop_packets(&self, from: u8, to: u8, percent: u32) {
        let chain = "add table ip faults ; add chain ip faults input { type filter hook input priority 0 ; } ;";
        let rule = format!("add rule ip faults input ip saddr {} numgen random mod 101 <= {percent} drop", ip(from));
        run("ip", &format!("netns exec {} nft {chain} {rule}", self.namespace(to)));
    }

    pub fn heal(&self, node: u8) {
        run("ip", &format!("netns exec {} nft flush ruleset", self.namespace(node)));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for mut process in self.processes.iter_mut().filter_map(Option::take) {
            _ = process.kill();
            _ = process.wait();
        }
        for node in [0].into_iter().chain(HOSTS) {
            _ = Command::new("ip").args(["netns", "delete", &self.namespace(node)]).status();
            let log = self.log(node);
            if std::thread::panicking() && !log.is_empty() {
                let lines = Vec::from_iter(log.lines());
                eprintln!("node {node}'s log ends with:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            }
        }
    }
}
