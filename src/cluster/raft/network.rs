//! Raft's requests between nodes: how they are sent, and how they are served.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};

use super::machine::{Contents, Snapshot};
use super::snapshot::{self, Part};
use super::{LogId, MemberId, Payload, Types, Vote};
use crate::cluster::TOPOLOGY;
use crate::cluster::link::Line;
use crate::cluster::node::Node;
use crate::cluster::registry::Proposal;

/// A follower takes no more entries while this many wait to be applied, since those are all held in memory.
const MAX_UNAPPLIED: u64 = 64;
/// Each attempt at a snapshot lists the group's queues, so one to a node that is away waits for it a while.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Raft {
        group: u8,
        to: MemberId,
        call: Call,
    },
    /// To the leader of the topology's group.
    Propose(Proposal),
    Describe,
}

impl Request {
    /// About how long it is when encoded.
    pub fn size_hint(&self) -> usize {
        match self {
            Self::Raft { call: Call::Append(request), .. } => {
                64 + request.entries.iter().map(|entry| 64 + super::payload(entry).len()).sum::<usize>()
            }
            Self::Raft { call: Call::Snapshot(_, Part::Chunk(chunk)), .. } => chunk.len(),
            _ => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    Snapshot(u64, Part),
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Done,
    Appended(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    Installed(Vote),
    Described(String),
}

/// `None` if this node has no such member, or it cannot do that now.
pub async fn serve(node: &Node, request: Request) -> Option<Response> {
    let (replica, call) = match request {
        Request::Raft { group, to, call } => (node.replica(group).filter(|replica| replica.id == to)?, call),
        Request::Propose(proposal) => {
            let payload = Payload(postcard::to_stdvec(&proposal).ok()?.into());
            return node.replica(TOPOLOGY)?.raft.client_write(payload).await.ok().map(|_| Response::Done);
        }
        Request::Describe => return node.describer.get()?().await.map(Response::Described),
    };
    let raft = &replica.raft;
    Some(match call {
        Call::Append(request) => {
            if !request.entries.is_empty() {
                let keeps_up = |it: &super::Metrics| {
                    it.last_applied.next_index() + MAX_UNAPPLIED >= it.local_committed.next_index()
                };
                raft.wait(None).metrics(keeps_up, "apply").await.ok()?;
            }
            match raft.append_entries(request).await.ok()? {
                Ok(matching) => Response::Appended(matching),
                Err(AppendError::Conflict { log_id, hint }) => Response::Conflict(log_id, hint.map(|it| it.log_ids)),
                Err(AppendError::HigherVote(vote)) => Response::HigherVote(vote),
            }
        }
        Call::Vote(request) => Response::Voted(raft.vote(request).await.ok()?),
        Call::PreVote(request) => Response::Voted(raft.pre_vote(request).await.ok()?),
        Call::Transfer(request) => Response::Transferred(raft.handle_transfer_leader(request).await.ok()?),
        Call::Snapshot(transfer, part) => snapshot::receive(&replica, transfer, part).await?,
    })
}

pub struct Network {
    pub node: Arc<Node>,
    pub group: u8,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, to: MemberId, _: &EmptyNode) -> Client {
        Client { node: self.node.clone(), group: self.group, to }
    }
}

/// Its calls have no time limit of their own: they end with the link, which watches the peer.
pub struct Client {
    node: Arc<Node>,
    group: u8,
    to: MemberId,
}

impl Client {
    pub(super) async fn call(&self, call: Call) -> Option<Response> {
        let line = match &call {
            Call::Append(request) if !request.entries.is_empty() => Line::Bulk,
            Call::Snapshot(..) => Line::Bulk,
            _ => Line::Control,
        };
        self.node.peers.get(self.to.node())?.call(line, Request::Raft { group: self.group, to: self.to, call }).await
    }

    fn unreachable<E: From<Unreachable<Types>>>(&self) -> E {
        Unreachable::from_string(format_args!("member {} does not answer", self.to)).into()
    }

    async fn ask_for_vote(&self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Some(Response::Voted(response)) = self.call(call).await else { return Err(self.unreachable()) };
        Ok(response)
    }

    fn is_present(&self) -> bool {
        let peer = self.node.peers.get(self.to.node());
        peer.is_some_and(|peer| peer.status().copy(self.group).is_some_and(|copy| copy.member == self.to))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Contents;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        match self.call(Call::Append(request)).await {
            Some(Response::Appended(matching)) => Ok(Ok(matching)),
            Some(Response::Conflict(log_id, hint)) => {
                Ok(Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) }))
            }
            Some(Response::HigherVote(vote)) => Ok(Err(AppendError::HigherVote(vote))),
            _ => Err(self.unreachable()),
        }
    }

    /// Nobody waits for the followers of a queue's group to apply an entry. So they hear of its commit with the next
    /// entry or heartbeat, which halves the requests.
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (is_urgent, mut is_first) = (self.group == TOPOLOGY, true);
        let needed = move |request: &AppendEntriesRequest<Types>| {
            ready(std::mem::take(&mut is_first) || is_urgent || !request.entries.is_empty())
        };
        stream_append_sequential(self, input.filter(needed), option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let Some(Response::Transferred(response)) = self.call(Call::Transfer(request)).await else {
            return Err(self.unreachable());
        };
        Ok(response)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let attempt = async {
            if self.is_present() {
                return snapshot::send(self, vote, snapshot).await;
            }
            crate::cluster::poll(SNAPSHOT_PATIENCE, || self.is_present()).await;
            None
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = attempt => vote.map(SnapshotResponse::new).ok_or_else(|| self.unreachable()),
        }
    }
}
