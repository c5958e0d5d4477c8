//! Which binary runs, and what the kernel says of it.

use std::fs;
use std::process::{Command, Stdio};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// `LEVERET` names another binary than the tests' own, such as an optimised one.
pub fn leveret(shards: u16, open_files: Option<usize>) -> Command {
    let binary = std::env::var_os("LEVERET").unwrap_or(env!("CARGO_BIN_EXE_leveret").into());
    let limit = open_files.map_or(String::new(), |limit| format!("ulimit -n {limit} && "));
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(limit + r#"exec "$0""#).arg(binary);
    command.env_clear().env("LEVERET_SHARDS", shards.to_string()).stdin(Stdio::null());
    command
}

/// A figure of `/proc/PID/status` in bytes, such as `VmRSS`. Zero once the process has ended.
pub fn memory(pid: u32, name: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let figure = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
    figure.map_or(0, |kib| kib.parse::<usize>().unwrap() * KIB)
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}
