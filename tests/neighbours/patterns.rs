//! Little that is sent, and much that it could cost: nested tables, topic patterns and regular expressions.

use leveret::protocol::method::{QueueBind, QueueDeclare};
use leveret::protocol::{ArrayBuf, MAX_NESTING, Properties, Property, TableBuf};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::amqp::{Client, assert_refused};
use crate::process::{KIB, MIB};
use crate::street::{Street, message, scaled};

fn nested(depth: usize) -> TableBuf {
    (1..depth).fold(TableBuf::new(), |inner, _| TableBuf::new().with("", &inner))
}

fn with_headers(headers: &TableBuf) -> Vec<u8> {
    let mut properties = Vec::new();
    Properties::EMPTY.rewrite(&[(Property::Headers, Some(headers.as_table().as_bytes()))], &mut properties);
    properties
}

#[test]
fn tables_nest_64_deep_and_no_further() {
    let street = Street::allowing(0);
    let publish = |headers, count| {
        street.broker.client().publish_many("", "deep", Properties::trusted(&with_headers(headers)), b"", count)
    };
    let declare = |queue, arguments: &TableBuf| {
        street.broker.client().call(&QueueDeclare { queue, arguments: arguments.as_table(), ..Default::default() })
    };
    let (deepest, too_deep, a_whole_frame) = (nested(MAX_NESTING), nested(MAX_NESTING + 1), nested(21_000));
    declare("deep", &deepest).unwrap();
    publish(&deepest, scaled(10_000)).unwrap();
    assert!(street.broker.api().take("deep", 1, "ack_requeue_false")[0]["properties"]["headers"].is_object());
    for table in [&too_deep, &a_whole_frame].into_iter().cycle().take(scaled(100)) {
        assert_refused(publish(table, 1), 501, "64 deep");
        assert_refused(declare("deeper", table), 501, "64 deep");
    }
    for (depth, refusal) in [(MAX_NESTING, "64 deep"), (20_000, "recursion limit")] {
        let arguments = format!(r#"{{"arguments":{{"a":{}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
        street.broker.api().send("PUT", "queues/%2F/deeper", arguments).is(400, refusal);
    }
    street.finish();
}

#[test]
fn a_message_that_topic_patterns_would_take_minutes_over_is_refused() {
    let street = Street::allowing(scaled(1000) * 32 * KIB);
    let (mut client, mut random) = (street.broker.client(), SmallRng::seed_from_u64(0));
    let mut bind = |client: &mut Client| {
        let words = Vec::from_iter((0..127).map(|_| *["#", "*", "a"].choose(&mut random).unwrap()));
        let key = &(words.join(".") + ".z");
        client.call(&QueueBind { queue: "wild", exchange: "amq.topic", key, ..Default::default() }).unwrap();
    };
    let key = |last| "a.".repeat(127) + last;
    client.declare("wild");
    (0..20).for_each(|_| bind(&mut client));
    // Each differs from the last, so each is routed.
    let pair = ["y", "z"].map(|last| message("amq.topic", &key(last), Properties::EMPTY, b"")).concat();
    client.write(&pair.repeat(scaled(100))).unwrap();
    assert_eq!(client.declare("wild"), scaled(100));

    let copies = with_headers(&TableBuf::new().with("CC", &ArrayBuf::from_iter([&*key("y"); 400])));
    let copied = street.broker.client().publish_many("amq.topic", "a", Properties::trusted(&copies), b"", 1);
    assert_refused(copied, 406, "1000000 steps");
    (0..scaled(1000).max(300)).for_each(|_| bind(&mut client));
    for _ in 0..scaled(20) {
        assert_refused(street.broker.client().publish("amq.topic", &key("z"), b""), 406, "1000000 steps");
    }
    assert_eq!(client.publish("amq.topic", "an.ordinary.key", b""), Ok("basic.qos-ok"));
    street.finish();
}

#[test]
fn regular_expressions_are_refused_or_give_up() {
    let street = Street::allowing(32 * MIB);
    let (api, mut client, mut random) = (street.broker.api(), street.broker.client(), SmallRng::seed_from_u64(0));
    for _ in 0..scaled(1000) {
        client.declare(&format!("{}{}", "a".repeat(240), random.random::<u32>()));
    }
    let filter = |pattern: &str| {
        let name = utf8_percent_encode(pattern, NON_ALPHANUMERIC);
        api.send("GET", &format!("queues?page=1&use_regex=true&columns=name&name={name}"), "")
    };
    let policy = |pattern: &str| {
        api.ask("PUT", "policies/%2F/costly", json!({ "pattern": pattern, "definition": { "max-length": 5 } }))
    };
    let many_parts: String = (0..500).map(|number| format!(r"(?=\w{{50}}{number})")).collect();
    let doubling = (1..40).fold("(a)".to_owned(), |calls, last| calls + &format!(r"(\g<{last}>\g<{last}>)"));
    for pattern in [&"a".repeat(17 * KIB), r"(\w{100}){100}", &"(".repeat(5000), &many_parts, &doubling] {
        [filter(pattern), policy(pattern)].iter().for_each(|answer| answer.is(400, "invalid regular expression"));
    }
    for pattern in ["^(a+)+$", r"^(a|aa)+\1$", "^((?=a)a*)*(?!a)b"] {
        let answer = filter(pattern);
        assert!(answer.text.contains("takes too long") || answer.json()["filtered_count"] == 0);
        policy(pattern).json();
        assert!(api.get("queues?columns=policy").as_array().unwrap().iter().all(|queue| queue["policy"] != "costly"));
    }
    street.finish();
}
