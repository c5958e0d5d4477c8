use super::*;

const KEYS: usize = 10_000;

fn weighted(on: HashOn, weights: impl IntoIterator<Item = (u64, u32)>) -> Vhost {
    let mut vhost = Vhost::with([("x", Kind::ConsistentHash(on))]);
    weights.into_iter().for_each(|(uid, weight)| vhost.bind("x", &weight.to_string(), queue(uid)));
    vhost
}

/// The one queue of each key.
fn placement(vhost: &mut Vhost) -> Vec<u64> {
    let only = |queues: Vec<u64>| <[u64; 1]>::try_from(queues).unwrap()[0];
    (0..KEYS).map(|key| only(vhost.publish("x", &key.to_string()))).collect()
}

#[test]
fn shares_follow_the_weights() {
    for weights in [&[1; 8][..], &[1, 2, 3, 5, 7, 10], &[100_000, 600_000, 1_000_000]] {
        let placement = placement(&mut weighted(HashOn::RoutingKey, (0..).zip(weights.iter().copied())));
        for (uid, &weight) in (0..).zip(weights) {
            let fair = KEYS as f64 * f64::from(weight) / f64::from(weights.iter().sum::<u32>());
            let share = placement.iter().filter(|&&queue| queue == uid).count() as f64;
            assert!((0.85..1.15).contains(&(share / fair)), "{share} for {fair} in {weights:?}");
        }
    }
}

#[test]
fn placement_ignores_shards_and_the_order_of_binding() {
    let weights = (0..20).map(|uid| (uid, 1 + uid as u32 % 7));
    let mut restarted = weighted(HashOn::RoutingKey, []);
    for (uid, weight) in weights.clone().rev() {
        restarted.bind("x", &weight.to_string(), Destination::Queue(QueueId { shard: ShardId(uid as u16), uid }));
    }
    assert_eq!(placement(&mut restarted), placement(&mut weighted(HashOn::RoutingKey, weights)));
}

#[test]
fn placement_is_the_same_in_every_release() {
    let mut vhost = weighted(HashOn::RoutingKey, [(1, 1), (2, 2), (3, 3)]);
    vhost.routes.add_exchange("onward".into(), Kind::Fanout);
    vhost.bind("onward", "", queue(4));
    vhost.bind("x", "2", Destination::Exchange("onward"));
    assert_eq!(placement(&mut vhost)[..24], [3, 2, 4, 4, 4, 1, 2, 4, 3, 4, 2, 2, 1, 3, 3, 2, 4, 3, 2, 4, 4, 4, 3, 4]);
}

#[test]
fn binding_moves_keys_only_to_the_new_queue_and_unbinding_moves_them_back() {
    let mut vhost = weighted(HashOn::RoutingKey, [(1, 1), (2, 3), (3, 4)]);
    let before = placement(&mut vhost);
    vhost.bind("x", "3", queue(4));
    let after = placement(&mut vhost);
    assert!(after.contains(&4));
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == 4));
    vhost.unbind("x", "3", queue(4));
    assert_eq!(placement(&mut vhost), before);
}

#[test]
fn queue_that_is_bound_several_times_has_its_largest_weight() {
    let mut vhost = weighted(HashOn::RoutingKey, [(1, 4), (2, 4), (2, 3), (2, 1)]);
    vhost.bind("x", "04", queue(2));
    vhost.unbind("x", "4", queue(2));
    assert_eq!(placement(&mut vhost), placement(&mut weighted(HashOn::RoutingKey, [(1, 4), (2, 4)])));
}

#[test]
fn nothing_is_routed_after_the_last_unbind() {
    let mut vhost = weighted(HashOn::RoutingKey, [(1, 4)]);
    vhost.unbind("x", "4", queue(1));
    assert!(vhost.publish("x", "k").is_empty());
}

#[test]
fn header_or_property_stands_in_for_the_key() {
    let weights = || (0..20).map(|uid| (uid, 1));
    let hashing = |argument, value: &str| {
        let Ok(Kind::ConsistentHash(on)) =
            Kind::parse("x-consistent-hash", table([(argument, value.into())]).as_table())
        else {
            panic!("{argument} may be {value}")
        };
        weighted(on, weights())
    };
    let (mut by_header, mut by_id) = (hashing("hash-header", "h"), hashing("hash-property", "message_id"));
    let mut by_key = weighted(HashOn::RoutingKey, weights());
    for value in (0..50).map(|n| n.to_string()) {
        let expected = by_key.publish_with("x", &value, &TableBuf::new().with("CC", &ArrayBuf::from_iter(["cc"])));
        assert_eq!(by_header.publish_with("x", "same", &table([("h", (*value).into())])), expected);
        let mut properties = Vec::new();
        Properties::EMPTY.rewrite(&[(Property::MessageId, Some(value.as_bytes()))], &mut properties);
        assert_eq!(by_id.enter("x", Entry::Publish, "same", &properties), Ok(expected));
        assert_eq!(by_header.publish("x", &value), by_key.publish("x", ""));
    }
}
