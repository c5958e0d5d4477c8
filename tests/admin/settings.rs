//! The configuration file, the environment and flags.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::broker::{Broker, finish, leveret};

fn with_file(text: &[u8]) -> (TempDir, Command) {
    let (home, mut command) = (tempfile::tempdir().unwrap(), leveret());
    std::fs::write(home.path().join("leveret.toml"), text).unwrap();
    command.arg("--config").arg(home.path().join("leveret.toml"));
    (home, command)
}

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    for (variable, flags, shards) in [(None, &[][..], 3), (Some("4"), &[], 4), (Some("4"), &["--shards", "5"], 5)] {
        let (home, mut command) = with_file(b"shards = 3\n");
        let broker = Broker::launch(home, command.envs(variable.map(|value| ("LEVERET_SHARDS", value))).args(flags));
        assert_eq!(broker.api().get("nodes")[0]["shards"].as_array().unwrap().len(), shards);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean =
        "default-user = \"ada\"\ndefault-pass = \"pä\"\nhttp-hosts = [\"a.example\", \"b.example\"]\nspin = false\n";
    let windows = format!("\u{feff}# Settings\r\n\r\n{}", clean.replace('\n', "\r\n"));
    let reordered = "http_hosts = 'a.example, b.example'\ndefault_pass = 'pä' # secret\ndefault_user = 'ada'";
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [clean.as_bytes(), windows.as_bytes(), reordered.as_bytes(), &utf16] {
        let (home, mut command) = with_file(text);
        let broker = Broker::launch(home, &mut command);
        assert_eq!(broker.login("ada", "pä").header("host", "b.example").status("whoami"), 200);
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_password_is_quoted() {
    for (line, cause) in [
        ("shard = 2", "leveret.toml:3: unknown key \"shard\""),
        ("[tls]", "leveret.toml:3: unknown key \"tls\""),
        ("shards = 0", "leveret.toml:3: invalid value '0' for 'shards'"),
        ("shards = 1.5", "leveret.toml:3: shards takes"),
        ("http-listen = \"localhost\"", "expected an IP address and a port"),
        ("log_level = \"warn\"", "is set twice"),
        ("default-pass = hunter2", "leveret.toml:3: "),
        ("default-pass = \"hunter2\"", "go together"),
        ("https-listen = \"127.0.0.1:0\"", "needs both --tls-cert and --tls-key"),
    ] {
        let (home, mut command) = with_file(format!("log-level = \"info\"\r\n\r\n{line}\r\n").as_bytes());
        assert!(!finish(Broker::prepare(&mut command, &home), "").fails_with(cause).contains("hunter2"));
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let (broker, home) = (Broker::start(), tempfile::tempdir().unwrap());
    let taken = broker.address("http").to_string();
    for flag in ["--amqp-listen", "--http-listen"] {
        finish(Broker::prepare(leveret().args([flag, &taken]), &home), "")
            .fails_with(&format!("cannot listen on {taken}"));
    }
}

#[test]
fn a_hang_up_signal_does_not_end_the_broker() {
    let broker = Broker::start();
    broker.signal(Signal::HUP);
    broker.await_log("no certificates to reload");
    assert_eq!(broker.api().status("health/checks/alarms"), 200);
}

#[test]
fn the_manual_names_every_setting_and_endpoint() {
    let (help, settings) = (finish(leveret().arg("--help"), "").ok(), include_str!("../../docs/configuration.md"));
    let flags = help.split_whitespace().filter_map(|word| word.strip_prefix("--"));
    for flag in flags.filter(|flag| !["help", "version"].contains(flag)) {
        assert!(settings.contains(&format!("`{flag}`")), "{flag}");
    }
    let manual = concat!(include_str!("../../docs/http-api.md"), include_str!("../../docs/metrics.md"));
    for (_, path) in leveret::admin::endpoints() {
        let mut words = path.split('/').filter(|word| !word.starts_with('{'));
        assert!(words.all(|word| manual.contains(word)), "{path}");
    }
}
