use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// A binding's key and arguments, or a message's key and headers.
type Address = (String, TableBuf);

#[derive(Debug, Clone)]
enum Step {
    Bind(Address, u64),
    Unbind(Index),
}

fn steps(binding: impl Strategy<Value = Address>) -> impl Strategy<Value = Vec<Step>> {
    let bind = (binding, 0..6u64).prop_map(|(address, uid)| Step::Bind(address, uid));
    vec(prop_oneof![2 => bind, 1 => any::<Index>().prop_map(Step::Unbind)], 0..30)
}

/// Takes the steps, then unbinds what is left, and after each change compares every message's route with a scan.
fn agrees_with_scan(kind: Kind, steps: Vec<Step>, messages: &[Address], matches: impl Fn(&Address, &Address) -> bool) {
    let mut vhost = Vhost::with([("x", kind)]);
    let mut bound: Vec<(Address, u64)> = Vec::new();
    let mut steps = steps.into_iter();
    loop {
        let leaving = match steps.next() {
            Some(Step::Bind(address, uid)) => {
                vhost.routes.bind("x", &address.0, address.1.as_table(), queue(uid));
                bound.push((address, uid));
                None
            }
            Some(Step::Unbind(_)) if bound.is_empty() => None,
            Some(Step::Unbind(index)) => Some(bound.swap_remove(index.index(bound.len()))),
            None if bound.is_empty() => return,
            None => bound.pop(),
        };
        if let Some(((key, arguments), uid)) = leaving {
            vhost.routes.unbind("x", &key, arguments.as_table(), queue(uid));
        }
        for message in messages {
            let scan: BTreeSet<_> = bound.iter().filter(|(to, _)| matches(to, message)).map(|(_, uid)| *uid).collect();
            assert_eq!(vhost.publish_with("x", &message.0, &message.1), Vec::from_iter(scan), "{message:?}");
        }
    }
}

fn dotted(words: &'static [&str], most: usize) -> impl Strategy<Value = Address> {
    vec(select(words), 0..=most).prop_map(|words| (words.join("."), TableBuf::new()))
}

fn fields(most: usize) -> impl Strategy<Value = TableBuf> {
    let name = select(&["a", "a", "b", "b", "c", "x-a", "BCC"]);
    let value = prop_oneof![
        2 => select(&[Value::Void, Value::Str(b"1"), Value::I64(1)]),
        1 => select(vec![
            Value::Bytes(b"1"),
            Value::Str(b""),
            Value::Str(&[0, 0, 0, 0, 0, 0, 0, 1]),
            Value::Bool(true),
            Value::U8(1),
            Value::U8(255),
            Value::I8(-1),
            Value::Timestamp(1),
            Value::F32(1.0),
            Value::F64(1.0),
            Value::Decimal { scale: 0, digits: 1 },
            Value::Decimal { scale: 1, digits: 1 },
            Value::Table(Table::default()),
            Value::Array(Default::default()),
        ]),
    ];
    vec((name, value), 0..=most).prop_map(TableBuf::from_iter)
}

fn headers_binding() -> impl Strategy<Value = Address> {
    let mode = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"]));
    (fields(3), mode).prop_map(|(mut arguments, mode)| {
        arguments.extend(mode.map(|mode| ("x-match", mode.into())));
        (String::new(), arguments)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn direct_agrees_with_a_scan(steps in steps(dotted(&["a", "#"], 2)), keys in vec(dotted(&["a", "#"], 2), 4)) {
        agrees_with_scan(Kind::Direct, steps, &keys, |binding, message| binding.0 == message.0);
    }

    #[test]
    fn topic_trie_agrees_with_a_scan(
        steps in steps(dotted(&["a", "b", "", "*", "#", "#"], 5)),
        keys in vec(dotted(&["a", "a", "b", "b", "c", "", "*", "#"], 6), 8),
    ) {
        agrees_with_scan(Kind::Topic, steps, &keys, |binding, message| naive::topic_matches(&binding.0, &message.0));
    }

    #[test]
    fn header_index_agrees_with_a_scan(
        steps in steps(headers_binding()),
        messages in vec((Just(String::new()), fields(6)), 8),
    ) {
        agrees_with_scan(Kind::Headers, steps, &messages, |binding, message| {
            naive::headers_match(binding.1.as_table(), message.1.as_table())
        });
    }

    #[test]
    fn large_fanout_keeps_its_queues_in_order(toggles in vec(0..1500u64, 0..3000)) {
        let mut vhost = Vhost::with([("x", Kind::Fanout)]);
        let mut bound = BTreeSet::new();
        for uid in toggles {
            if bound.remove(&uid) {
                vhost.unbind("x", "", queue(uid));
            } else {
                bound.insert(uid);
                vhost.bind("x", "", queue(uid));
            }
        }
        prop_assert_eq!(vhost.publish("x", ""), Vec::from_iter(bound.iter().copied()));
        bound.extract_if(300..1200, |_| true).for_each(|uid| vhost.unbind("x", "", queue(uid)));
        prop_assert_eq!(vhost.publish("x", ""), Vec::from_iter(bound));
    }
}

#[test]
fn patterns_full_of_hashes_finish_on_the_longest_keys() {
    let mut vhost = Vhost::with([("x", Kind::Topic)]);
    vhost.bind("x", &("#.".repeat(127) + "z"), queue(1));
    vhost.bind("x", &("#.a.".repeat(63) + "#.z"), queue(2));
    vhost.bind("x", &("#.*.".repeat(63) + "#.z"), queue(3));
    assert!(vhost.publish("x", &("a.".repeat(127) + "y")).is_empty());
    assert_eq!(vhost.publish("x", &("a.".repeat(127) + "z")), [1, 2, 3]);
    assert_eq!(vhost.publish("x", &(".".repeat(254) + "z")), [1, 3]);
}

#[test]
fn thousands_of_headers_meet_thousands_of_conditions() {
    let numbered = |numbers: &[u64]| TableBuf::from_iter(numbers.iter().map(|n| (n.to_string(), true.into())));
    let all = Vec::from_iter(0..10_000);
    let mut vhost = Vhost::with([("x", Kind::Headers)]);
    for &n in &all {
        vhost.routes.bind("x", "", numbered(&[n, n + 1]).as_table(), queue(n));
    }
    vhost.routes.bind("x", "", numbered(&all).as_table(), queue(20_000));
    assert_eq!(vhost.publish_with("x", "", &numbered(&all)), Vec::from_iter((0..9_999).chain([20_000])));
    assert_eq!(vhost.publish_with("x", "", &numbered(&all[1..])), Vec::from_iter(1..9_999));
}
