//! What all of a node's tasks share, and its way from start to stop.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use super::agent::{self, Event, Postbox};
use super::group::{self, Replica};
use super::identity::{self, Boot, Identity};
use super::link::{self, Frame, Line, Peers, Refusal};
use super::overview::Describer;
use super::registry::{Registry, Step, keep_proposing, keep_watch};
use super::status::{Phase, Status, View};
use super::vault::{Vault, books, group_of};
use super::{Error, Reporter, Settings, TOPOLOGY, founding, poll, tick};
use crate::runtime::{Clock, Premises, Signal};
use crate::store::{self, DataDir, Limits};
use crate::topology::{Edit, GROUPS};

/// Large enough that a busy log is purged before the store would move it to segments.
const VAULT_LOG_BYTES: u64 = 192 << 20;
/// Its groups get as much memory as its shards when it leads this many, as one of three does while another is away.
const GROUPS_LED: usize = GROUPS as usize / 2;
/// How long a node that has joined keeps clients out, so that they are spared the moves that its arrival causes.
/// A new one has more to wait for.
const SETTLING: Duration = Duration::from_secs(5);
/// How long each step of a stop waits for other nodes.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub struct Node {
    pub number: u8,
    pub boot: Boot,
    pub shards: u16,
    pub clock: Clock,
    /// For the messages of each group that it leads.
    pub memory: usize,
    pub peers: Peers,
    pub registry: Arc<Registry>,
    pub agent: Arc<Postbox>,
    pub report: Reporter,
    pub has_data: bool,
    pub describer: OnceLock<Describer>,
    identity: Mutex<Identity>,
    phase: Mutex<Phase>,
    has_shards: AtomicBool,
    vaults: Vec<Arc<Vault>>,
    replicas: [RwLock<Option<Arc<Replica>>>; TOPOLOGY as usize + 1],
    /// As last sent.
    status: Mutex<Arc<Status>>,
    /// Each group's task holds a receiver until it has closed its copy.
    pub closed: watch::Sender<bool>,
}

impl Node {
    pub fn start(settings: Settings, premises: Premises, stores: usize) -> Result<Arc<Self>, Error> {
        let Settings { node: number, listener, peers, secret } = settings;
        let Premises { directory, link, wake, clock, memory, first, signals } = premises;
        let failures = signals.clone();
        let report: Reporter = Arc::new(move |error| _ = failures.send(Signal::Failed(error.into())));
        let limits = Limits { log_bytes: VAULT_LOG_BYTES, ..Limits::default() };
        let disk = DataDir::with_limits(directory.path().join("cluster"), limits)?.disk();
        let recovered = store::recover(disk, stores, |key| Some(usize::from(group_of(key)) % stores))?;
        let (stores, found): (Vec<_>, Vec<_>) = recovered.shards.into_iter().unzip();
        let own = found.into_iter().flatten().find(|(key, _)| *key == books(identity::GROUP));
        let identity = Identity::recover(number, &own.unwrap_or_default().1)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;

        let (postbox, events) = Postbox::new();
        let node = Arc::new(Self {
            number,
            boot: identity.boot,
            shards: link.shards(),
            clock,
            memory: memory.min(memory * usize::from(link.shards()) / GROUPS_LED),
            peers: Peers::new(secret, peers),
            registry: Arc::new(Registry::new(number, identity.boot, postbox.clone())),
            agent: postbox,
            has_data: identity.cluster.is_none() && directory.has_definitions()?,
            describer: OnceLock::new(),
            identity: identity.into(),
            phase: Mutex::default(),
            has_shards: false.into(),
            vaults: stores.into_iter().map(|store| Vault::spawn(store, report.clone())).collect::<Result<_, _>>()?,
            report,
            replicas: Default::default(),
            status: Mutex::default(),
            closed: watch::Sender::new(false),
        });
        tokio::spawn(agent::run(node.clone(), link, wake, events));
        let joining = node.clone();
        tokio::spawn(async move {
            let outcome = joining.join(listener, &directory, first).await;
            _ = signals.send(outcome.unwrap_or_else(|error| Signal::Failed(error.into())));
        });
        Ok(node)
    }

    async fn join(
        self: &Arc<Self>,
        listener: TcpListener,
        directory: &DataDir,
        first: impl FnOnce() -> Vec<Edit>,
    ) -> Result<Signal, Error> {
        self.change_identity(|_| ()).await;
        tokio::spawn(link::connect(self.clone(), listener));
        tokio::spawn(self.clone().keep_announcing());
        let is_new = self.cluster().is_none();
        if is_new {
            let cluster = founding::find_or_found(self, directory, first).await?;
            self.change_identity(|identity| identity.cluster = Some(cluster)).await;
        }
        directory.make_member()?;
        (0..=TOPOLOGY).for_each(|group| drop(tokio::spawn(group::run(self.clone(), group, self.closed.subscribe()))));

        let address = self.peers.addresses()[&self.number].clone();
        let mut arrival = Box::pin(self.registry.propose(Step::Arrive { address, shards: self.shards }, None));
        tokio::spawn(keep_proposing(self.clone()));
        while timeout(SETTLING, &mut arrival).await.is_err() {
            let linked: Vec<_> = self.peers.all().iter().map(|peer| peer.number).collect();
            tracing::warn!(?linked, "waiting for a majority of the cluster");
        }
        self.advance(Phase::Running);
        tokio::spawn(keep_watch(self.clone()));
        poll(if is_new { 3 * SETTLING } else { SETTLING }, || group::is_settled(self)).await;
        self.has_shards.store(true, Relaxed);
        Ok(Signal::Joined { run: self.boot.nonce, topology: self.registry.attach(Event::Attach).await })
    }

    /// Counts only once it is on disk.
    async fn change_identity(&self, change: impl Fn(&mut Identity)) {
        let mut changed = self.identity.lock().clone();
        change(&mut changed);
        self.vault(identity::GROUP).write(|batch| changed.save(batch)).await;
        change(&mut self.identity.lock());
    }

    /// Ends the process, and keeps this data directory from being used again.
    pub async fn dismiss(&self, why: Refusal) {
        self.change_identity(|identity| identity.dismissal = Some(why.clone())).await;
        (self.report)(Error::Dismissed(why));
    }

    pub fn cluster(&self) -> Option<NonZeroU64> {
        self.identity.lock().cluster
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    fn advance(&self, next: Phase) {
        let mut phase = self.phase.lock();
        *phase = next.max(*phase);
        drop(phase);
        self.announce();
    }

    pub fn vault(&self, group: u8) -> &Arc<Vault> {
        &self.vaults[usize::from(group) % self.vaults.len()]
    }

    pub fn replica(&self, group: u8) -> Option<Arc<Replica>> {
        self.replicas.get(usize::from(group))?.read().clone()
    }

    pub fn set_replica(&self, group: u8, replica: Option<Arc<Replica>>) {
        *self.replicas[usize::from(group)].write() = replica;
    }

    pub fn status(&self) -> Status {
        let copy = |group| Some(self.replica(group)?.status(self.vault(group).is_low()));
        Status {
            cluster: self.cluster(),
            has_data: self.has_data,
            phase: self.phase(),
            has_shards: self.has_shards.load(Relaxed) && self.phase() == Phase::Running,
            links: self.peers.all().iter().fold(0, |links, peer| links | 1 << peer.number),
            copies: (0..=TOPOLOGY).map(copy).collect(),
        }
    }

    pub fn view(&self) -> View {
        let peers = self.peers.all().into_iter().map(|peer| (peer.number, peer.status()));
        View(peers.chain([(self.number, self.status.lock().clone())]).collect())
    }

    fn announce(&self) {
        // Locked throughout, so that no older status overtakes it.
        let mut last = self.status.lock();
        *last = Arc::new(self.status());
        let frame = Frame::Status(last.clone());
        self.peers.all().iter().for_each(|peer| peer.send(Line::Control, &frame));
    }

    async fn keep_announcing(self: Arc<Self>) {
        loop {
            self.announce();
            tick().await;
        }
    }

    pub async fn hand_over(&self) {
        self.advance(Phase::Stopping);
        let is_relieved = || {
            let view = self.view();
            let has_heir = |group| group::heir(self, group, &view).is_some();
            !(0..=TOPOLOGY).any(has_heir)
        };
        poll(STOP_PATIENCE, is_relieved).await;
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.agent.send(Event::Detach);
        if self.view().leader(TOPOLOGY).is_some() {
            self.registry.propose(Step::Vacate(self.number, self.boot), Some(STOP_PATIENCE / 3)).await;
        }
        poll(STOP_PATIENCE, || self.peers.all().iter().all(|peer| peer.unsent_mail() == 0)).await;
        self.advance(Phase::Closing);
        // When the whole cluster stops, each node is needed for the last entries of the others.
        let is_leaving = |status: &Arc<Status>| status.phase >= Phase::Stopping && status.serves_queues();
        poll(STOP_PATIENCE, || !self.view().0.values().any(is_leaving)).await;
        self.closed.send_replace(true);
        let close = async {
            self.closed.closed().await;
            for vault in &self.vaults {
                vault.close().await?;
            }
            Ok(())
        };
        timeout(10 * STOP_PATIENCE, close).await.unwrap_or(Err(store::StoreError::Unwritten.into()))
    }
}
