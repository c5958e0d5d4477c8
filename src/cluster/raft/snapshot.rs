//! Sending a group's state to a member that its log cannot bring up to date.

use std::time::{Duration, Instant};

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use super::machine::{Contents, Meta, Snapshot};
use super::network::{Call, Client};
use super::{Response, Vote};
use crate::cluster::group::Replica;

/// A transfer that has been silent for this long gives its disk space back.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum Part {
    Begin(Vote),
    Chunk(Bytes),
    End(Vote, Meta, Bytes),
}

/// The transfer that owns a machine's spare side.
pub struct Staging {
    transfer: u64,
    heard: Instant,
}

impl Staging {
    pub fn is_abandoned(&self) -> bool {
        self.heard.elapsed() > PATIENCE
    }
}

/// Returns the receiver's vote, once it has installed the snapshot or has refused this leader.
pub async fn send(client: &Client, vote: Vote, Snapshot { meta, snapshot }: Snapshot) -> Option<Vote> {
    let transfer = rand::random();
    let call = |part| client.call(Call::Snapshot(transfer, part));
    if let Response::Installed(higher) = call(Part::Begin(vote)).await? {
        return Some(higher);
    }
    let (mut export, source, generation) = snapshot.queues?;
    while let Some(chunk) = export.next().await {
        call(Part::Chunk(chunk)).await?;
    }
    if source.generation().await != generation {
        return None;
    }
    let Response::Installed(vote) = call(Part::End(vote, meta, snapshot.image)).await? else { return None };
    Some(vote)
}

pub async fn receive(replica: &Replica, transfer: u64, part: Part) -> Option<Response> {
    let Replica { raft, machine, group, .. } = replica;
    let mut staging = machine.staging().lock().await;
    let is_current = staging.as_ref().is_some_and(|staging| staging.transfer == transfer);
    match part {
        Part::Begin(vote) => {
            let own = raft.metrics().borrow_watched().vote;
            if own > vote {
                return Some(Response::Installed(own));
            }
            machine.end_staging(&mut staging).await;
        }
        _ if !is_current => return None,
        Part::Chunk(chunk) => machine.stage(&chunk).await,
        Part::End(vote, meta, image) => {
            let snapshot = Snapshot { meta, snapshot: Contents { image, queues: None } };
            let installed = raft.install_full_snapshot(vote, snapshot).await.ok()?;
            machine.end_staging(&mut staging).await;
            tracing::debug!(group, from = vote.leader_id.node_id.node(), "took a snapshot from the leader");
            return Some(Response::Installed(installed.vote));
        }
    }
    *staging = Some(Staging { transfer, heard: Instant::now() });
    Some(Response::Done)
}
