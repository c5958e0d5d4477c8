//! The real binary, against its own relay and a mock broker.

mod checks;
mod mock;
mod reports;
mod runs;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn json(&self) -> serde_json::Value {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, code: i32, saying: &str) {
        assert!(self.code == code && self.stderr.contains(saying), "exit {}: {}", self.code, self.stderr);
    }
}

fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loadgen"));
    command.args(line.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn wait(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

fn loadgen(line: &str) -> Ran {
    wait(command(line).spawn().unwrap())
}

/// Runs 20 messages for each publisher, unless `flags` say otherwise.
fn against(mock: &mock::Mock, flags: &str) -> Ran {
    loadgen(&format!("--uri {} --json --pmessages 20 {flags}", mock.uri()))
}

fn scratch_dir(name: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&path);
    std::fs::create_dir_all(&path).unwrap();
    path
}

struct Relay {
    process: Child,
    uri: String,
}

impl Relay {
    fn start() -> Self {
        let mut process = command("relay --listen 127.0.0.1:0").spawn().unwrap();
        let uri = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, uri }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
