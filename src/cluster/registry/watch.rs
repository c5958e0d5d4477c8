//! What the leader of the topology does about nodes that have gone, or are going.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Step;
use crate::cluster::node::Node;
use crate::cluster::raft::LEASE;
use crate::cluster::status::View;
use crate::cluster::{TOPOLOGY, tick};
use crate::mail::Reply;

/// A node that nobody has been linked to for this long loses its transient and exclusive queues.
const ABSENCE: Duration = Duration::from_secs(5);

pub async fn keep_watch(node: Arc<Node>) {
    // By node, since when it has been away. `None` once its queues have been dropped.
    let mut absent = BTreeMap::new();
    loop {
        tick().await;
        let (view, roster) = (node.view(), node.registry.roster());
        let is_absent = |number| number != node.number && !view.0.values().any(|it| it.is_linked_to(number));
        absent.retain(|&number, _| is_absent(number));
        if view.leader(TOPOLOGY).is_none_or(|(leader, _)| leader != node.number) {
            absent.clear();
            continue;
        }
        for (&number, resident) in &roster.nodes {
            let since = is_absent(number).then(|| *absent.entry(number).or_insert(Some(Instant::now()))).flatten();
            if since.is_some_and(|since| since.elapsed() >= ABSENCE)
                && let Reply::Done = node.registry.propose(Step::Vacate(number, resident.boot), Some(LEASE)).await
            {
                tracing::warn!(node = number, "dropped the transient and exclusive queues of a node that is away");
                absent.insert(number, None);
            }
            if resident.leaving
                && is_needless(number, &view)
                && let Reply::Done = node.registry.propose(Step::Retire(number), Some(LEASE)).await
            {
                tracing::info!(node = number, "removed a node");
            }
        }
    }
}

/// It follows the topology until the end, but without a vote.
fn is_needless(number: u8, view: &View) -> bool {
    (0..=TOPOLOGY).all(|group| {
        view.leader(group).is_some_and(|(_, lead)| {
            lead.steady && !lead.members.iter().any(|member| member.id.node() == number && member.voter)
        })
    })
}
