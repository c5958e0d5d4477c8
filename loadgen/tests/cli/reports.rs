//! What a run and a comparison print and write.

use std::fs;

use crate::mock::{Mock, Quirk};
use crate::{Relay, command, scratch_dir, wait};

#[test]
fn a_run_reports_percentiles_and_the_brokers_use_and_writes_its_files() {
    let (relay, dir) = (Relay::start(), scratch_dir("run"));
    let line = format!("transient --uri {} --pid {} -C 500 --hgrm l.hgrm --svg l.svg", relay.uri, relay.process.id());
    let ran = wait(command(&line).current_dir(&dir).spawn().unwrap());
    for expected in ["deliveries/s", "each)", "memory", "checked   500 deliveries", "p99.9"] {
        assert!(ran.stdout.contains(expected), "{expected} in {}{}", ran.stdout, ran.stderr);
    }
    let hgrm = fs::read_to_string(dir.join("l.hgrm")).unwrap();
    let last_row: Vec<_> = hgrm.lines().rfind(|line| !line.starts_with('#')).unwrap().split_whitespace().collect();
    assert_eq!(last_row[1..], ["1.000000000000", "500"]);
    assert!(fs::read_to_string(dir.join("l.svg")).unwrap().contains(">delivery</text>"));
}

#[test]
fn a_comparison_goes_on_past_a_refusal_and_a_failure_and_shows_both() {
    let mocks = [Quirk::None, Quirk::RefuseQueueArguments, Quirk::Duplicate].map(Mock::start);
    let ([good, fussy, bad], relay, dir) = (mocks.map(|mock| mock.uri()), Relay::start(), scratch_dir("compare"));
    let line = format!(
        "compare transient quorum pingpong --pmessages 50 --out out \
         --broker Good={good} --broker Fussy={fussy} --broker Bad={bad} --broker Relay={}",
        relay.uri
    );
    let ran = wait(command(&line).current_dir(&dir).spawn().unwrap());
    ran.assert_fails(1, "1 of the runs failed");

    let row = |name: &str| -> Vec<_> {
        let line = ran.stdout.lines().find(|line| line.starts_with(&format!("| {name} |"))).unwrap();
        line.split(" | ").skip(2).collect()
    };
    assert_eq!(row("Scenario"), ["Good", "Fussy", "Bad", "Relay", "× Fussy", "× Bad", "Target |"]);
    assert!(matches!(row("transient")[..], [good, _, "**failed**", relay, ratio, "", _]
        if good.ends_with("/s") && relay.ends_with("/s") && ratio.parse::<f64>().is_ok()));
    assert_eq!(row("quorum")[1], "refused");
    assert!(ran.stdout.contains(r"Fussy refused quorum: the broker closed the channel: 406 no \<b\>\| \[2J"));
    assert!(ran.stdout.contains("Bad failed transient: duplicate"));

    let read = |name| fs::read_to_string(dir.join("out").join(name)).unwrap();
    assert_eq!(read("tables.md"), ran.stdout);
    assert!(read("throughput.svg").contains(">transient<") && read("pingpong.svg").contains(">Relay<"));
    let results: serde_json::Value = serde_json::from_str(&read("results.json")).unwrap();
    assert_eq!(results["pingpong"]["Relay"]["report"]["verified"], 50);
}

#[test]
fn a_broker_is_restarted_before_its_memory_is_measured_and_only_then() {
    let (mock, dir) = (Mock::start(Quirk::None), scratch_dir("restart"));
    let broker = format!("Mock={},restart=echo a,b >> restarts; echo {}", mock.uri(), std::process::id());
    let mut compare = command("compare transient idle-connections --idle-connections 5 --pmessages 1 --broker");
    let ran = wait(compare.arg(broker).current_dir(&dir).spawn().unwrap());
    assert!(ran.stdout.contains("open files"), "{}{}", ran.stdout, ran.stderr);
    assert_eq!(fs::read_to_string(dir.join("restarts")).unwrap(), "a,b\n");
}
