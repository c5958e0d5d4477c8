//! The subcommands.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::amqp::assert_refused;
use crate::broker::{Broker, assert_has, eventually, finish, leveret};

fn run(broker: &Broker, line: &str) -> String {
    broker.command(&Vec::from_iter(line.split(' ')), "").ok()
}

/// With single spaces between the cells.
fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn queues_are_listed_purged_and_deleted() {
    let broker = Broker::start();
    ["a", "b/c"]
        .iter()
        .for_each(|name| broker.api().put(&format!("queues/%2F/{}", name.replace('/', "%2F")), json!({})));
    broker.api().publish("amq.default", "b/c", "");
    let listed = rows(&run(&broker, "queues list --top messages"));
    assert!(listed[1].starts_with("/ b/c classic 1 0 0") && listed[2] == "/ a classic 0 0 0", "{listed:?}");
    assert!(run(&broker, "status").contains("1 ready, 0 unacknowledged"));

    broker.command(&["queues", "delete", "b/c"], "").fails_with("not empty");
    broker.api().send("DELETE", "queues/%2F/b%2Fc?if-empty=yes", "").is(400, "expected true or false");
    run(&broker, "queues purge b/c");
    run(&broker, "queues delete b/c");
    assert_has(&serde_json::from_str(&run(&broker, "queues --json")).unwrap(), json!([{ "name": "a" }]));
    broker.command(&["queues", "purge", "b"], "").fails_with("not found");
    broker.command(&["queues", "--password", "wrong"], "").fails_with("login as 'guest' was refused");
}

#[test]
fn users_are_added_changed_and_deleted() {
    let broker = Broker::start();
    broker.command(&["users", "add", "ada", "--tags", "monitoring,policymaker"], "first\r\n").ok();
    broker.command(&["users", "add", "ada"], "again\n").fails_with("exists already");
    broker.command(&["users", "add", "bob"], "").fails_with("password is empty");
    broker.command(&["users", "add", "bob"], "unseen \n").fails_with("ends with white space");
    run(&broker, "users grant ada --write ^amq");
    assert_refused(broker.connect("ada", "first", "/").unwrap().publish("x", "", b""), 403, "write access");
    assert_has(&broker.api().get("permissions/%2F/ada"), json!({ "configure": "", "write": "^amq", "read": "" }));
    run(&broker, "users grant ada");
    assert_has(&broker.api().get("permissions/%2F/ada"), json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    broker.command(&["users", "password", "ada"], "\u{feff}second\r").ok();
    assert_eq!(rows(&run(&broker, "users"))[1], "ada monitoring, policymaker /");
    run(&broker, "status -u ada -p second");
    run(&broker, "users revoke ada");
    assert_refused(broker.connect("ada", "second", "/"), 530, "refused");
    run(&broker, "users delete ada");
    assert_eq!(rows(&run(&broker, "users")).len(), 2);
}

#[test]
fn definitions_move_from_one_broker_to_another() {
    let (from, to, home) = (Broker::start(), Broker::start(), tempfile::tempdir().unwrap());
    let said = from.command(&["definitions", "import", "-"], include_str!("rabbitmq-4.2.json")).ok();
    assert!(said.contains("Skipped shovel 'to-archive'"), "{said}");
    let file = home.path().join("export.json");
    std::fs::write(&file, "an earlier export\n".repeat(9000)).unwrap();
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    run(&from, &format!("definitions export {}", file.display()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(run(&to, &format!("definitions import {}", file.display())), "Imported.\n");
    assert_eq!(run(&to, "definitions export"), std::fs::read_to_string(file).unwrap());
}

#[test]
fn a_lost_message_is_found_explained_browsed_and_replayed() {
    let broker = Broker::start();
    let api = broker.api();
    api.put("queues/%2F/dead", json!({}));
    api.put(
        "queues/%2F/q",
        json!({ "arguments": { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" } }),
    );
    api.post("bindings/%2F/e/amq.topic/q/q", json!({ "routing_key": "order.*" }));
    api.post("bindings/%2F/e/amq.match/q/q", json!({ "arguments": { "size": 7 } }));
    api.publish("amq.topic", "orders.paid", "");
    assert_eq!(rows(&run(&broker, "unroutable"))[1], "/ amq.topic orders.paid");
    let miss = "Exchange 'amq.topic' (topic)\n  misses 'order.*' -> queue 'q': word 1 is 'orders', not 'order'\n";
    assert_eq!(run(&broker, "explain amq.topic orders.paid"), format!("{miss}It would reach no queue.\n"));
    assert!(run(&broker, "explain amq.match -H size=7").ends_with("It would reach: q\n"));

    api.publish("amq.topic", "order.paid", "body");
    api.take("q", 1, "reject_requeue_false");
    eventually(|| (api.depth("dead") == 1).then_some(()));
    assert_eq!(rows(&run(&broker, "browse dead"))[1], "dead q rejected 4 string body");
    assert_eq!((&*run(&broker, "replay dead --reason rejected"), api.depth("q")), ("Replayed 1.\n", 1));
}

#[test]
fn names_and_bodies_cannot_steer_the_terminal() {
    let (broker, name) = (Broker::start(), "\u{1b}[2J\u{9b}\u{7f}\u{202e}");
    broker.api().post("definitions/%2F", json!({ "queues": [{ "name": name }] }));
    broker.api().publish("amq.default", name, name);
    let commands: [&[&str]; 6] = [
        &["queues"],
        &["queues", "--json"],
        &["browse", name],
        &["explain", "amq.default", name],
        &["definitions", "export"],
        &["queues", "delete", name],
    ];
    for outcome in commands.map(|arguments| broker.command(arguments, "")) {
        let text = outcome.out + &outcome.error;
        assert!(text.contains(r"\u001b[2J\u009b\u007f\u202e") && text.is_ascii(), "{text:?}");
    }
    assert_eq!(serde_json::from_str::<Json>(&run(&broker, "queues --json")).unwrap()[0]["name"], name);
}

#[test]
fn check_finds_damage_names_the_queue_and_repairs_it() {
    let broker = Broker::with(&["--shards", "1"]);
    broker.api().put("queues/%2F/orders", json!({ "durable": true }));
    assert!(["first", "DAMAGE ME", "last"].iter().all(|body| broker.api().publish("amq.default", "orders", body)));
    let data = broker.data_dir();
    let check = |flags: &[&str]| finish(leveret().arg("check").arg(&data).args(flags), "");
    check(&[]).fails_with("in use");
    let home = broker.end(Signal::TERM);
    assert_eq!(check(&[]).ok(), "No damage. 3 messages were verified.\n");

    for path in data.join("messages").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, b"DAMAGE ME") {
            bytes[at] = b'?';
            std::fs::write(path, bytes).unwrap();
        }
    }
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&data, Some(1234), None).unwrap();
        check(&["--repair"]).fails_with("run this as user 1234");
        std::os::unix::fs::chown(&data, Some(0), None).unwrap();
    }
    let found = check(&[]);
    assert!(!found.succeeded && found.out.contains("orders in /"), "{}", found.out);
    assert!(check(&["--repair"]).ok().contains("Repaired"));
    assert!(Broker::launch(home, &mut leveret()).api().depth("orders") < 3);
}

#[test]
fn older_definitions_are_refused_until_a_repair_accepts_them() {
    let broker = Broker::start();
    let (api, data, path) = (broker.api(), broker.data_dir(), broker.data_dir().join("topology.redb"));
    let check = |flags: &[&str]| finish(leveret().arg("check").arg(&data).args(flags), "");
    let assert_refuses = |home: &_| finish(Broker::prepare(&mut leveret(), home), "").fails_with("is older than");
    let delay_one = |broker: &Broker, depth| {
        let properties = json!({ "delivery_mode": 2, "headers": { "x-delay": 1 } });
        let message = json!({ "routing_key": "", "payload": "", "properties": properties });
        broker.api().post("exchanges/%2F/later/publish", message);
        eventually(|| (broker.api().depth("old") == depth).then_some(()));
    };
    let arguments = json!({ "x-delayed-type": "fanout" });
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "durable": true, "arguments": arguments }));
    api.put("queues/%2F/old", json!({ "durable": true }));
    api.post("bindings/%2F/e/later/q/old", json!({}));
    let older = std::fs::read(&path).unwrap();
    delay_one(&broker, 1);
    api.delete("exchanges/%2F/later");
    let broker = broker.restart(Signal::TERM, &[]);
    broker.api().put("queues/%2F/new", json!({ "durable": true }));
    assert!(["a", "b"].iter().all(|body| broker.api().publish("amq.default", "new", body)));
    let home = broker.end(Signal::KILL);
    let newer = std::fs::read(&path).unwrap();

    std::fs::write(&path, &older).unwrap();
    assert_refuses(&home);
    let found = check(&[]);
    assert!(!found.succeeded && found.out.contains("gives up the 2 messages"), "{}", found.out);
    assert_refuses(&home);
    std::fs::write(&path, &newer).unwrap();
    let broker = Broker::launch(home, &mut leveret());
    assert_eq!(broker.api().depth("new"), 2);

    let home = broker.end(Signal::TERM);
    std::fs::write(&path, older).unwrap();
    assert!(check(&["--repair"]).ok().contains("Repaired. 1 messages"));
    let broker = Broker::launch(home, &mut leveret());
    assert_eq!(broker.api().status("queues/%2F/new"), 404);
    // The exchange is back and counts from the start, which the queue must not take for a repeat.
    delay_one(&broker, 2);

    let home = broker.end(Signal::TERM);
    std::fs::write(&path, newer).unwrap();
    assert_refuses(&home);
}

#[test]
fn completions_know_the_commands() {
    assert!(finish(leveret().args(["completions", "bash"]), "").ok().contains("unroutable"));
}
