//! Starting a broker's threads, and stopping them.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ahash::HashMap;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::balance::Balance;
use super::clock::Clock;
use super::gateway::{Gateway, listen};
use super::logins::Logins;
use super::mailbox::{Letter, Mailbox};
use super::saver::Saver;
use super::storage::Storage;
use super::worker::{Services, Worker};
use super::{Error, Io, Joining, Membership, Observer, Options, Premises, Signal, Tls, epoll, machine, uring};
use crate::mail::{Layout, Post, mesh};
use crate::routing::ShardId;
use crate::shard::{Event, Inheritance, Shard};
use crate::store::{self, DataDir, Definitions, Store};
use crate::topology::{Edit, Password, Topology, User, first_edits};

const BATCHES_PER_RING: usize = 4;
/// The ring to the agent carries a batch for each shard and group of the cluster.
const BATCHES_PER_RING_IN_A_CLUSTER: usize = 32;
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Broker {
    services: Arc<Services>,
    signals: mpsc::Receiver<Signal>,
    workers: Vec<JoinHandle<Result<(), Error>>>,
    saver: Option<JoinHandle<()>>,
    membership: Option<Box<dyn Membership>>,
}

impl Broker {
    /// A node numbers its shards and its observer with one byte.
    pub const MAX_SHARDS: u16 = 255;

    /// In a cluster, it waits for a majority of the nodes.
    pub fn start(options: Options, joining: Option<Joining>) -> Result<(Self, Observer), Error> {
        let (sender, signals) = mpsc::channel();
        let tls = options.tls.map(Tls::load).transpose()?.map(Arc::new);
        forward_signals(sender.clone(), tls.clone())?;
        let mut listener = options.amqp_listen.map(listen).transpose()?;
        let shards = options.shards.map_or_else(
            || thread::available_parallelism().map(|cpus| cpus.get().min(Self::MAX_SHARDS.into()) as u16),
            Ok,
        )?;
        let seats = machine::claim_descriptors(shards);
        let io = choose_io(options.io, shards)?;

        let directory = Arc::new(DataDir::open(&options.data_dir)?);
        directory.require_definitions()?;
        let first = move || {
            first_edits(match &options.first_user {
                Some((name, password)) => (name, Password::new(password)),
                None => (User::GUEST, Password::public(User::GUEST)),
            })
        };
        let (clock, memory) = (Clock::start(), machine::memory_for_each(shards));
        let mailboxes: Arc<[Mailbox]> = (0..=shards).map(|_| Mailbox::new()).collect::<Result<_, _>>()?;
        let (mut links, mut membership, mut saver) = (mesh(shards, 1, BATCHES_PER_RING), None, None);
        let (run, topology) = if let Some(Joining { node, begin }) = joining {
            // A client is better refused than kept waiting for as long as that may take.
            listener = None;
            let layout = Layout { first: ShardId::on(node, 0), shards, observers: 1, clustered: true };
            links = layout.connect(BATCHES_PER_RING_IN_A_CLUSTER);
            let (link, mailboxes) = (links.pop().expect("the agent's is the last"), mailboxes.clone());
            let wake = Box::new(move |end: ShardId| mailboxes[end.index()].wake());
            let (directory, first) = (directory.clone(), Box::new(first));
            let premises = Premises { directory, link, wake, clock, memory, first, signals: sender.clone() };
            await_joining(&**membership.insert(begin(premises)?), &signals)?
        } else if directory.is_member() {
            return Err(Error::Member(directory.path().into()));
        } else {
            let (definitions, run, topology) = Definitions::open(&directory, shards, first)?;
            saver = Some(spawn_saver(definitions, mailboxes.clone(), sender.clone())?);
            (run, topology)
        };
        let (saver, saver_thread) = saver.unzip();
        let lasting = topology.iter().filter_map(Edit::queue).filter(|_| membership.is_none());
        let homes: HashMap<_, _> = lasting.map(|queue| (queue.id.uid, queue.id.shard.index())).collect();
        let recovered = store::recover(directory.disk(), shards.into(), |uid| homes.get(&uid).copied())?;
        if listener.is_none() {
            listener = options.amqp_listen.map(listen).transpose()?;
        }
        let amqp_address = listener.as_ref().map(|listener| listener.local_addr()).transpose()?;

        let gateway = Gateway::new(mailboxes.clone(), shards.into(), seats);
        let services = Services {
            clock,
            mailboxes,
            gateway,
            balance: Balance::new(shards.into()),
            logins: Logins::spawn()?,
            saver,
            agent: membership.as_ref().map(|membership| membership.bell()),
            signals: sender,
            spin: options.spin,
        };
        let services = Arc::new(services);

        // Fewer shards than CPUs are left to the scheduler, so that two brokers do not pick the same ones.
        let cpus = Some(machine::allowed_cpus()?).filter(|cpus| cpus.len() == usize::from(shards));
        let (topology, mut workers) = (Arc::<[Edit]>::from(topology), Vec::new());
        let link = links.pop().expect("the observer's is the last");
        for (index, (link, (store, queues))) in links.into_iter().zip(recovered.shards).enumerate() {
            let storage = spawn_storage(store, index, &services)?;
            let (topology, services, listener) = (topology.clone(), services.clone(), listener.take());
            let cpu = cpus.as_ref().map(|cpus| cpus[index]);
            workers.push(thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
                cpu.map_or(Ok(()), machine::pin_this_thread)
                    .unwrap_or_else(|error| tracing::warn!(%error, "cannot pin a shard"));
                let inheritance = Inheritance { run, topology: &topology, queues, clean: recovered.clean };
                let shard = Shard::new(link, inheritance, memory, services.clock.now());
                drop(topology);
                let mut worker = Worker::new(index, shard, storage, listener, services.clone());
                if let Err(error) = if io == Io::Epoll { epoll::run(&mut worker) } else { uring::run(&mut worker) } {
                    _ = services.signals.send(Signal::Failed(error.into()));
                }
                Ok(worker.storage.close()?)
            })?);
        }
        tracing::info!(
            shards,
            ?io,
            data = &*directory.path().to_string_lossy(),
            "starting leveret {}",
            env!("CARGO_PKG_VERSION")
        );
        let (mut copy, data_dir) = (Topology::new(shards, run), directory.path().into());
        topology.iter().for_each(|edit| copy.apply(edit));
        let observer = Observer { link, topology: copy, services: services.clone(), tls, data_dir, amqp_address };
        Ok((Self { services, signals, workers, saver: saver_thread, membership }, observer))
    }

    /// Makes [`Broker::serve`] stop at once.
    pub fn interrupt(&self) {
        _ = self.services.signals.send(Signal::Stop);
    }

    /// Serves until SIGTERM or SIGINT, and then stops in good order.
    pub fn serve(self) -> Result<(), Error> {
        let Self { services, signals, workers, saver, membership } = self;
        if let Ok(Signal::Failed(error)) = signals.recv() {
            return Err(error);
        }
        tracing::info!("stopping");
        membership.iter().for_each(|membership| membership.hand_over());
        let tell_all = |letter: fn() -> Letter| services.mailboxes.iter().for_each(|mailbox| mailbox.send(letter()));
        tell_all(|| Letter::Event(Event::Stop));
        let deadline = Instant::now() + STOP_TIMEOUT;
        for _ in &workers {
            match signals.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Signal::Stopped) => {}
                Ok(Signal::Joined { .. }) => unreachable!("a node joins once"),
                Ok(Signal::Failed(error)) => return Err(error),
                Ok(Signal::Stop) => return Err(Error::Interrupted("a second signal came")),
                Err(_) => return Err(Error::Interrupted("the disk did not answer")),
            }
        }
        tell_all(|| Letter::Exit);
        workers.into_iter().try_for_each(|worker| worker.join().expect("a panic ends the process"))?;
        drop(services);
        saver.into_iter().for_each(|saver| saver.join().expect("a panic ends the process"));
        membership.map_or(Ok(()), |membership| membership.leave())
    }
}

fn await_joining(membership: &dyn Membership, signals: &mpsc::Receiver<Signal>) -> Result<(u64, Vec<Edit>), Error> {
    match signals.recv() {
        Ok(Signal::Joined { run, topology }) => Ok((run, topology)),
        Ok(Signal::Failed(error)) => Err(error),
        _ => {
            membership.hand_over();
            membership.leave().and(Err(Error::NotJoined))
        }
    }
}

fn spawn_saver(
    definitions: Definitions,
    mailboxes: Arc<[Mailbox]>,
    signals: mpsc::Sender<Signal>,
) -> Result<(Saver, JoinHandle<()>), Error> {
    Ok(Saver::spawn(definitions, move |outcome| match outcome {
        Ok(version) => mailboxes[Post::WRITER.index()].send(Letter::Event(Event::Saved { version })),
        Err(error) => _ = signals.send(Signal::Failed(error.into())),
    })?)
}

fn forward_signals(sender: mpsc::Sender<Signal>, tls: Option<Arc<Tls>>) -> Result<(), Error> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let handle = move |signal| match (signal, &tls) {
        (SIGHUP, Some(tls)) => tls.reload(),
        (SIGHUP, None) => tracing::info!("there are no certificates to reload"),
        _ => _ = sender.send(Signal::Stop),
    };
    thread::Builder::new().name("signals".into()).spawn(move || signals.forever().for_each(handle))?;
    Ok(())
}

/// Tries as many executors as there will be, since a limit on locked memory may allow one and not all.
fn choose_io(wanted: Io, shards: u16) -> Result<Io, Error> {
    let probe = || (0..shards).map(|_| uring::executor()).collect::<Result<Vec<_>, _>>().map(drop);
    match (wanted, (wanted != Io::Epoll).then(probe)) {
        (_, None) => Ok(Io::Epoll),
        (_, Some(Ok(()))) => Ok(Io::Uring),
        (Io::Uring, Some(Err(error))) => Err(Error::NoUring(error.to_string())),
        (_, Some(Err(error))) => {
            tracing::info!(reason = error.to_string(), "using epoll, because io_uring is not available");
            Ok(Io::Epoll)
        }
    }
}

fn spawn_storage(store: Store, index: usize, services: &Services) -> Result<Storage, Error> {
    let (mailboxes, signals) = (services.mailboxes.clone(), services.signals.clone());
    Ok(Storage::spawn(store, move |reply| match reply {
        store::Reply::Failed(error) => _ = signals.send(Signal::Failed(error.into())),
        reply => mailboxes[index].send(Letter::Event(Event::Stored(reply))),
    })?)
}
