//! Keeping a copy small: saving its entries, purging its log, and noticing that the group has moved away.

use std::time::{Duration, Instant};

use ahash::HashMap;
use openraft::LogIdOptionExt;

use super::{Replica, wanted};
use crate::cluster::node::Node;
use crate::cluster::status::{Phase, View};
use crate::cluster::{TICK, TOPOLOGY, tick};

/// How much log is kept for a member that is behind. One that is away gets as much as a snapshot would cost, within
/// these bounds, and one that is catching up gets the most.
const LEAST_KEPT: u64 = 32 << 20;
const MOST_KEPT: u64 = 4 << 30;
const MEASURING_INTERVAL: Duration = Duration::from_secs(5);

pub async fn keep_until_needless(node: &Node, replica: &Replica) {
    let Replica { group, raft, machine, log, .. } = replica;
    let (mut applied, mut measured) = (HashMap::default(), None::<(Instant, u64)>);
    loop {
        tick().await;
        let (saved, metrics, view) = (machine.tick().await, replica.metrics(), node.view());
        if (saved.is_some() || metrics.last_log_index.is_some()) && is_needless(node, replica, &view) {
            return;
        }
        if metrics.snapshot < saved {
            _ = raft.trigger().snapshot().await;
            _ = raft.wait(Some(TICK)).metrics(|now| now.snapshot >= saved, "the snapshot").await;
        }
        // Followers wait for each other too, since any of them may have to lead.
        let mut purge = saved.index();
        applied.retain(|id, _| metrics.membership_config.get_node(id).is_some());
        for (&id, _) in metrics.membership_config.nodes().filter(|(id, _)| **id != replica.id) {
            let (copy, applied) = (view.copy(*group, id), applied.entry(id).or_default());
            *applied = copy.map_or(*applied, |copy| copy.applied);
            let kept = match measured.filter(|(at, _)| at.elapsed() < MEASURING_INTERVAL) {
                _ if node.vault(*group).is_low() || log.index_before(LEAST_KEPT) <= metrics.purged.index() => {
                    LEAST_KEPT
                }
                _ if copy.is_some() => MOST_KEPT,
                Some((_, size)) => size,
                None => measured.insert((Instant::now(), machine.size().await.clamp(LEAST_KEPT, MOST_KEPT))).1,
            };
            purge = purge.min(log.index_before(kept).max(*applied));
        }
        if let Some(index) = purge.filter(|_| purge > metrics.purged.index()) {
            _ = raft.trigger().purge_log(index).await;
        }
    }
}

fn is_needless(node: &Node, replica: &Replica, view: &View) -> bool {
    let is_left_out = |(_, lead): (u8, &crate::cluster::status::Lead)| {
        lead.steady && lead.members.iter().all(|member| member.id != replica.id)
    };
    replica.group != TOPOLOGY
        && node.phase() == Phase::Running
        && view.leader(replica.group).is_some_and(is_left_out)
        && !wanted(replica.group, &node.registry.roster()).contains(&node.number)
}
