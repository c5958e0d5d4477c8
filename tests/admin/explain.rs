//! Explaining a route.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret::protocol::{ArrayBuf, Properties, Property, TableBuf, Value};
use leveret::routing::{Entry, Envelope, Scratch};
use leveret::topology::{
    Binding, Change, ExchangeDefinition, Name, QueueDefinition, Target, Topology, Vhost, VhostDefinition,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::broker::{Broker, assert_has, column};

#[test]
fn an_explanation_shows_each_step_and_publishes_nothing() {
    let broker = Broker::start();
    let api = broker.api();
    let bind = |source, kind, destination, key, arguments| json!({ "source": source, "destination_type": kind, "destination": destination, "routing_key": key, "arguments": arguments });
    let delayed = json!({ "x-delayed-type": "headers", "alternate-exchange": "absent" });
    let definitions = json!({
        "queues": [{ "name": "eu" }, { "name": "big" }, { "name": "rest" }],
        "exchanges": [
            { "name": "orders", "type": "topic", "arguments": { "alternate-exchange": "amq.fanout" } },
            { "name": "sizes", "type": "x-delayed-message", "arguments": delayed },
        ],
        "bindings": [
            bind("orders", "queue", "eu", "order.*.eu", json!({})),
            bind("orders", "queue", "eu", "refund.#.done", json!({})),
            bind("orders", "exchange", "sizes", "order.paid.*", json!({})),
            bind("sizes", "queue", "big", "", json!({ "size": 7, "rush": true })),
            bind("amq.fanout", "queue", "rest", "", json!({})),
        ],
    });
    api.post("definitions/%2F", definitions);
    let explain = |key, headers| {
        api.post("exchanges/%2F/orders/explain", json!({ "routing_key": key, "properties": { "headers": headers } }))
    };

    let steps = json!([
        { "exchange": "orders", "via": "publish", "matched": [{ "routing_key": "order.*.eu" }, { "destination": "sizes" }] },
        { "exchange": "sizes", "via": "binding", "from": "orders", "delay": 50, "matched": [{ "destination": "big" }] },
    ]);
    let hit = explain("order.paid.eu", json!({ "size": 7, "rush": true, "x-delay": 50 }));
    assert_has(&hit, json!({ "routed": true, "queues": ["big", "eu"], "steps": steps }));

    let flaws = json!([{ "header": "rush", "found": null }, { "header": "size", "expected": 7, "found": "7" }]);
    let step =
        json!({ "nearest": [{ "mismatches": flaws }], "alternate_exchange": { "name": "absent", "exists": false } });
    assert_has(
        &explain("order.paid.us", json!({ "size": "7" })),
        json!({ "routed": false, "queues": [], "steps": [{}, step] }),
    );

    let miss = explain("refund.a.b.dome", json!({}));
    assert_has(&miss, json!({ "queues": ["rest"], "steps": [{ "matched": [] }, { "via": "alternate" }] }));
    let flaw = json!({ "word": 4, "expected": "done", "found": "dome", "reason": "word 4 is 'dome', not 'done'" });
    assert_has(&miss["steps"][0]["nearest"][0], json!({ "routing_key": "refund.#.done", "mismatches": [flaw] }));

    let typo = api.post("exchanges/%2F/amq.default/explain", json!({ "routing_key": "rast" }));
    assert_eq!(typo["steps"][0]["nearest"][0]["destination"], "rest");
    assert_eq!(column(&api.get("queues"), "messages"), json!([0, 0, 0]));
    assert_eq!((api.get("exchanges/%2F/orders").get("message_stats"), api.get("unroutable")), (None, json!([])));
}

const EXCHANGES: [&str; 5] = ["e0", "e1", "e2", "e3", "e4"];
const QUEUES: [&str; 4] = ["a", "b", "a.b", "1"];

fn key(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(words), 0..4).prop_map(|words| words.join("."))
}

fn headers() -> impl Strategy<Value = TableBuf> {
    let value = select(vec![Value::I64(1), Value::U8(1), Value::from("1"), Value::Void]);
    vec((select(&["h", "i", "x-delay"][..]), value), 0..3).prop_map(TableBuf::from_iter)
}

fn exchange() -> impl Strategy<Value = (&'static str, TableBuf)> {
    let kinds = select(&["direct", "fanout", "topic", "headers", "x-consistent-hash"][..]);
    (kinds, prop::option::of(select(&["e0", "e1", "e4", "absent"][..])), 0..6).prop_map(|(kind, alternate, gate)| {
        let arguments = TableBuf::from_iter(alternate.map(|name| ("alternate-exchange", Value::from(name))));
        match gate {
            0 => ("x-delayed-message", arguments.with("x-delayed-type", kind)),
            1 => (kind, arguments.with("x-message-deduplication", true).with("x-deduplication-header", "h")),
            _ => (kind, arguments),
        }
    })
}

fn binding() -> impl Strategy<Value = Binding> {
    let target = prop_oneof![
        select(&QUEUES[..]).prop_map(|name| Target::Queue(name.into())),
        select(&EXCHANGES[..]).prop_map(|name| Target::Exchange(name.into())),
    ];
    let mode = select(&["all", "any", "all-with-x", "any-with-x"][..]);
    (select(&EXCHANGES[..]), target, key(&["a", "b", "1", "*", "#", ""]), headers(), mode).prop_map(
        |(source, target, key, arguments, mode)| {
            let arguments = arguments.with("x-match", mode).as_table().sorted();
            Binding { source: source.into(), target, key: key.into(), arguments, vhost: "/".into() }
        },
    )
}

/// As a shard routes, with each gate passing on what it gets.
fn routed(vhost: &Vhost, exchange: &str, envelope: Envelope) -> BTreeSet<Name> {
    let (mut pending, mut passed, mut queues) = (vec![(exchange, Entry::Publish)], BTreeSet::new(), BTreeSet::new());
    while let Some((exchange, entry)) = pending.pop() {
        for id in vhost.routes().route(exchange.as_bytes(), entry, envelope, &mut Scratch::default()).unwrap() {
            queues.extend(vhost.queues(None).find(|queue| queue.id == *id).map(|queue| queue.name.clone()));
            let gated = vhost.exchanges(None).find(|exchange| exchange.gate == Some(*id) && passed.insert(*id));
            pending.extend(gated.map(|exchange| (&*exchange.name, Entry::PastGate)));
        }
    }
    queues
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn explain_and_routing_always_agree(
        exchanges in vec(exchange(), EXCHANGES.len()),
        bindings in vec(binding(), 0..30),
        first in select(&["", "e0", "e1", "e2"][..]),
        (key, copies, headers) in (key(&["a", "b", "1", ""]), vec(key(&["a", "b"]), 0..2), headers()),
    ) {
        let mut topology = Topology::new(3, 1);
        let mut changes = vec![Change::PutVhost(VhostDefinition { name: "/".into(), ..VhostDefinition::default() })];
        changes.extend(QUEUES.map(|name| Change::DeclareQueue(QueueDefinition::new("/".into(), name))));
        changes.extend(EXCHANGES.into_iter().zip(exchanges).map(|(name, (kind, arguments))| {
            Change::DeclareExchange(ExchangeDefinition { arguments, ..ExchangeDefinition::new("/".into(), name, kind) })
        }));
        changes.into_iter().for_each(|change| drop(topology.execute(change, &mut Vec::new()).unwrap()));
        // Most keys are no weight for a consistent hash.
        bindings.into_iter().for_each(|it| drop(topology.execute(Change::Bind { binding: it.into(), by: None }, &mut Vec::new())));

        let (headers, mut properties) = (headers.with("CC", &ArrayBuf::from_iter(copies.iter().map(|key| &**key))), Vec::new());
        Properties::EMPTY.rewrite(&[(Property::Headers, Some(headers.as_table().as_bytes()))], &mut properties);
        let (vhost, envelope) = (topology.vhost("/").unwrap(), Envelope { key: key.as_bytes(), properties: Properties::trusted(&properties) });
        let default = Arc::new(ExchangeDefinition::new("/".into(), "", "direct"));
        let explanation = vhost.explain(vhost.exchange(first).cloned().unwrap_or(default), envelope);
        prop_assert_eq!(&explanation.queues, &routed(vhost, first, envelope));

        // The bindings that it shows account for those queues, and each that it calls a miss has a flaw.
        let targets = explanation.steps.iter().flat_map(|step| &step.matched).map(|binding| &binding.target);
        let shown = targets.filter_map(|target| if let Target::Queue(name) = target { Some(name.clone()) } else { None });
        prop_assert_eq!(&explanation.queues, &shown.collect());
        for step in &explanation.steps {
            prop_assert!(step.nearest.iter().all(|binding| !step.miss(binding, envelope).unwrap().flaws.is_empty()));
        }
    }
}
