use super::*;
use Destination::Exchange;

const NOWHERE: [u64; 0] = [];

fn alternate(name: &str) -> Options {
    Options { alternate: Some(name.into()), ..Options::default() }
}

fn gate(queue: u64, delays: bool, header: Option<&str>) -> Options {
    let gate = Gate { queue: id(queue), delays, deduplication_header: header.map(Into::into) };
    Options { gate: Some(gate), ..Options::default() }
}

fn copies<'a>(header: &str, keys: impl IntoIterator<Item = &'a str>) -> TableBuf {
    TableBuf::new().with(header, &ArrayBuf::from_iter(keys))
}

#[test]
fn default_exchange_routes_by_queue_name() {
    let mut vhost = Vhost::default();
    vhost.routes.add_queue("jobs".into(), id(2));
    vhost.routes.add_queue("audit".into(), id(1));
    assert_eq!(vhost.publish("", "jobs"), [2]);
    assert_eq!(vhost.publish_with("", "jobs", &copies("CC", ["audit", "missing", "jobs"])), [1, 2]);
    vhost.routes.remove_queue("jobs");
    assert_eq!(vhost.publish("", "jobs"), NOWHERE);
}

#[test]
fn queues_come_in_order_of_shard_then_uid() {
    let mut vhost = Vhost::with([("x", Kind::Topic)]);
    for (pattern, shard, uid) in [("a", 1, 2), ("a", 0, 4), ("a", 1, 1), ("*", 0, 3), ("#", 0, 4)] {
        vhost.bind("x", pattern, Destination::Queue(QueueId { shard: ShardId(shard), uid }));
    }
    assert_eq!(vhost.publish("x", "a"), [3, 4, 1, 2]);
}

#[test]
fn only_a_publish_is_refused_by_an_internal_exchange() {
    let mut vhost = Vhost::with([("front", Kind::Fanout), ("inner", Kind::Fanout)]);
    vhost.routes.set_options("inner", Options { internal: true, ..Options::default() });
    vhost.bind("front", "", Exchange("inner"));
    vhost.bind("inner", "", queue(1));
    let none = Properties::EMPTY.as_bytes();
    assert_eq!(vhost.enter("inner", Entry::Publish, "", none), Err(Unroutable::Internal));
    assert_eq!(vhost.enter("inner", Entry::DeadLetter, "", none), Ok(vec![1]));
    assert_eq!(vhost.enter("inner", Entry::PastGate, "", none), Ok(vec![1]));
    assert_eq!(vhost.publish("front", ""), [1]);
}

#[test]
fn removed_exchange_is_missing() {
    let mut vhost = Vhost::with([("x", Kind::Direct)]);
    vhost.routes.remove_exchange("x");
    assert_eq!(vhost.enter("x", Entry::DeadLetter, "", Properties::EMPTY.as_bytes()), Err(Unroutable::NoExchange));
}

#[test]
fn each_hop_filters() {
    let mut vhost = Vhost::with([("first", Kind::Topic), ("second", Kind::Headers)]);
    let ok = table([("ok", true.into())]);
    vhost.bind("first", "a.*", Exchange("second"));
    vhost.routes.bind("second", "", ok.as_table(), queue(1));
    assert_eq!(vhost.publish_with("first", "b.b", &ok), NOWHERE);
    assert_eq!(vhost.publish("first", "a.b"), NOWHERE);
    assert_eq!(vhost.publish_with("first", "a.b", &ok), [1]);
}

#[test]
fn cycles_give_each_queue_one_copy() {
    let names = ["a", "b", "c"];
    let mut vhost = Vhost::with(names.map(|name| (name, Kind::Fanout)));
    for (source, own) in names.into_iter().zip(1..) {
        names.into_iter().for_each(|name| vhost.bind(source, "", Exchange(name)));
        vhost.bind(source, "", queue(own));
        vhost.bind(source, "", queue(9));
    }
    for name in names {
        assert_eq!(vhost.publish(name, ""), [1, 2, 3, 9]);
    }
}

#[test]
fn long_chain_needs_no_stack() {
    let mut vhost = Vhost::with([("0", Kind::Fanout)]);
    vhost.bind("0", "", queue(1));
    for link in 1..=50_000 {
        vhost.routes.add_exchange(link.to_string().into(), Kind::Fanout);
        vhost.bind(&link.to_string(), "", Exchange(&(link - 1).to_string()));
    }
    assert_eq!(vhost.publish("50000", ""), [1]);
}

#[test]
fn exchange_stays_bound_until_its_last_binding_goes() {
    let mut vhost = Vhost::with([("x", Kind::Fanout), ("y", Kind::Fanout)]);
    vhost.bind("y", "", queue(1));
    vhost.bind("x", "a", Exchange("y"));
    vhost.bind("x", "b", Exchange("y"));
    vhost.unbind("x", "a", Exchange("y"));
    assert_eq!(vhost.publish("x", ""), [1]);
    vhost.unbind("x", "b", Exchange("y"));
    assert_eq!(vhost.publish("x", ""), NOWHERE);
}

#[test]
fn alternate_takes_only_what_matches_no_binding() {
    for kind in [Kind::Direct, Kind::Topic] {
        let mut vhost = Vhost::with([("x", kind), ("empty", Kind::Fanout), ("spare", Kind::Fanout)]);
        vhost.routes.set_options("x", alternate("spare"));
        vhost.bind("x", "known.key", queue(1));
        vhost.bind("x", "dead-end", Exchange("empty"));
        vhost.bind("spare", "", queue(2));
        assert_eq!(vhost.publish("x", "known.key"), [1]);
        assert_eq!(vhost.publish("x", "known"), [2]);
        assert_eq!(vhost.publish("x", "dead-end"), NOWHERE);
        assert_eq!(vhost.publish_with("x", "unknown", &copies("BCC", ["known.key"])), [1]);
    }
}

#[test]
fn alternate_applies_downstream_and_may_come_later() {
    let mut vhost = Vhost::with([("front", Kind::Fanout), ("x", Kind::Fanout)]);
    vhost.routes.set_options("x", alternate("spare"));
    vhost.bind("front", "", Exchange("x"));
    vhost.bind("front", "", queue(1));
    assert_eq!(vhost.publish("front", ""), [1]);
    vhost.routes.add_exchange("spare".into(), Kind::Fanout);
    vhost.bind("spare", "", queue(2));
    assert_eq!(vhost.publish("front", ""), [1, 2]);
}

#[test]
fn cycle_of_alternates_ends() {
    let mut vhost = Vhost::with(["a", "b", "c"].map(|name| (name, Kind::Direct)));
    for (name, next) in [("a", "b"), ("b", "c"), ("c", "b")] {
        vhost.routes.set_options(name, alternate(next));
    }
    vhost.bind("c", "last", queue(1));
    assert_eq!(vhost.publish("a", "last"), [1]);
    assert_eq!(vhost.publish("a", "other"), NOWHERE);
    assert_eq!(vhost.publish("b", "other"), NOWHERE);
}

#[test]
fn only_short_strings_in_cc_and_bcc_arrays_are_keys() {
    let mut vhost = Vhost::with([("x", Kind::Topic)]);
    vhost.bind("x", "#.k", queue(1));
    let longest = "a".repeat(253) + ".k";
    assert_eq!(vhost.publish_with("x", "", &copies("CC", [&*longest])), [1]);
    for headers in [
        copies("CC", [&*format!("a{longest}")]),
        copies("cc", ["k"]),
        table([("CC", "k".into())]),
        TableBuf::new().with("CC", &ArrayBuf::from_iter([Value::Bytes(b"k"), Value::I8(1)])),
    ] {
        assert_eq!(vhost.publish_with("x", "", &headers), NOWHERE, "{headers:?}");
    }
}

#[test]
fn thousands_of_copies_to_thousands_of_queues_reach_each_once() {
    let mut vhost = Vhost::with([("x", Kind::Direct)]);
    (0..20_000).for_each(|uid| vhost.bind("x", if uid < 19_998 { "k" } else { "last" }, queue(uid)));
    let headers = copies("CC", std::iter::repeat_n("k", 20_000).chain(["last"]));
    for _ in 0..2 {
        assert_eq!(vhost.publish_with("x", "k", &headers), Vec::from_iter(0..20_000));
    }
}

#[test]
fn gate_takes_only_the_messages_that_it_is_for() {
    let mut vhost = Vhost::with([("x", Kind::Fanout)]);
    vhost.bind("x", "", queue(1));
    let (delayed, due) = (table([("x-delay", 5.into())]), table([("x-delay", (-5).into())]));
    let marked = table([("id", Value::Void)]);
    for (options, expected) in [
        (gate(9, true, None), [9, 1, 1]),
        (gate(9, false, Some("id")), [1, 1, 9]),
        (gate(9, true, Some("id")), [9, 1, 9]),
    ] {
        vhost.routes.set_options("x", options);
        assert_eq!(
            [&delayed, &due, &marked].map(|headers| vhost.publish_with("x", "", headers)),
            expected.map(|q| [q])
        );
    }
}

#[test]
fn message_past_a_gate_stops_at_the_next_but_not_again_at_its_own() {
    let mut vhost = Vhost::with(["x", "y", "back"].map(|name| (name, Kind::Fanout)));
    vhost.routes.set_options("x", gate(8, true, None));
    vhost.routes.set_options("y", gate(9, true, None));
    for (source, to) in
        [("x", queue(1)), ("x", Exchange("y")), ("x", Exchange("back")), ("back", Exchange("x")), ("y", queue(2))]
    {
        vhost.bind(source, "", to);
    }
    let delayed = with_headers(&table([("x-delay", 5.into())]));
    assert_eq!(vhost.enter("x", Entry::DeadLetter, "", &delayed), Ok(vec![8]));
    assert_eq!(vhost.enter("x", Entry::PastGate, "", &delayed), Ok(vec![1, 9]));
}
