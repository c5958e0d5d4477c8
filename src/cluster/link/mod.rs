//! Finding the other nodes, and keeping one link to each.
//!
//! Of two nodes, the one with the higher number dials. The other only knocks, which tells a peer that has never heard
//! of it where it is.

mod hello;
mod peer;
mod tls;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join3;
use parking_lot::{Mutex, RwLock};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub use hello::Refusal;
pub use peer::{Line, Peer};
pub use tls::Secret;
pub use wire::{Envelope, Frame, read as read_frame};

use super::agent::Event;
use super::node::Node;
use super::tick;
use hello::{Hello, greet};
use tls::Stream;

/// The kernel's retries would leave a healed network unused for longer and longer.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A line whose bytes go unacknowledged for this long ends its link, even if the others work.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 32;
/// After a refusal, which only an operator can mend.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// A link's id, and the lines that have arrived.
type Unfinished = (u64, [Option<Stream>; 3]);

pub struct Peers {
    secret: Secret,
    links: RwLock<BTreeMap<u8, Arc<Peer>>>,
    addresses: Mutex<BTreeMap<u8, String>>,
    /// By the node that is dialling.
    unfinished: Mutex<BTreeMap<u8, Unfinished>>,
    knocks: Mutex<BTreeSet<u8>>,
    complained: Mutex<Option<Instant>>,
}

impl Peers {
    pub fn new(secret: Secret, addresses: BTreeMap<u8, String>) -> Self {
        let (links, unfinished, knocks, complained) = Default::default();
        Self { secret, links, addresses: addresses.into(), unfinished, knocks, complained }
    }

    pub fn get(&self, number: u8) -> Option<Arc<Peer>> {
        self.links.read().get(&number).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.links.read().values().cloned().collect()
    }

    pub fn addresses(&self) -> BTreeMap<u8, String> {
        self.addresses.lock().clone()
    }

    /// What a node says of itself beats hearsay.
    fn learn(&self, hello: &Hello) {
        hello.addresses.iter().for_each(|(&number, address)| self.hear_of(number, address));
        self.addresses.lock().insert(hello.number, hello.addresses[&hello.number].clone());
    }

    fn hear_of(&self, number: u8, address: &str) {
        self.addresses.lock().entry(number).or_insert_with(|| address.into());
    }
}

/// Accepts other nodes, and dials each that it hears of.
pub async fn connect(node: Arc<Node>, listener: TcpListener) {
    tokio::spawn(listen(node.clone(), listener));
    let mut dialled = BTreeSet::from([node.number]);
    loop {
        node.registry.roster().nodes.iter().for_each(|(&number, it)| node.peers.hear_of(number, &it.address));
        for number in node.peers.addresses().into_keys().filter(|&number| dialled.insert(number)) {
            tokio::spawn(keep_dialling(node.clone(), number));
        }
        tick().await;
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket2::SockRef::from(socket).set_tcp_user_timeout(Some(STALL_TIMEOUT))
}

async fn keep_dialling(node: Arc<Node>, number: u8) {
    let mut last_trouble = String::new();
    loop {
        // A node that has been removed is not sought. A new one with its number makes itself known.
        let is_sought = node.peers.knocks.lock().remove(&number) || !node.registry.roster().vacant.contains(&number);
        if node.peers.get(number).is_none() && is_sought {
            let address = node.peers.addresses.lock()[&number].clone();
            match dial(&node, number, &address).await {
                Ok(()) => last_trouble.clear(),
                Err(error) => {
                    if std::mem::replace(&mut last_trouble, error.to_string()) != last_trouble {
                        tracing::warn!(node = number, ?address, reason = last_trouble, "cannot link to a node");
                    }
                    if error.kind() == io::ErrorKind::Other {
                        sleep(REFUSAL_PAUSE).await;
                    }
                }
            }
        }
        tick().await;
    }
}

async fn dial(node: &Arc<Node>, number: u8, address: &str) -> io::Result<()> {
    let open = |purpose| async move {
        let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        tune(&socket)?;
        let handshake = async {
            let mut stream = node.peers.secret.connect(socket).await?;
            greet(node, &mut stream, Some(number), purpose).await.map(|hello| (hello, stream))
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await?
    };
    if node.number < number {
        return open(None).await.map(drop);
    }
    let id = rand::random();
    let [control, bulk, mail] = Line::ALL.map(|line| open(Some((id, line as u8))));
    let ((hello, control), (_, bulk), (_, mail)) = try_join3(control, bulk, mail).await?;
    carry(node, hello, [control, bulk, mail]).await;
    Ok(())
}

async fn listen(node: Arc<Node>, listener: TcpListener) {
    let seats = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let Ok((socket, from)) = listener.accept().await else {
            tick().await;
            continue;
        };
        let node = node.clone();
        tokio::spawn(async move {
            let welcomed = timeout(HANDSHAKE_TIMEOUT, welcome(&node, socket)).await;
            drop(seat);
            match welcomed {
                Ok(Ok(Some((hello, streams)))) => carry(&node, hello, streams).await,
                Ok(Err(error)) if matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData) => {
                    let mut complained = node.peers.complained.lock();
                    if complained.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
                        *complained = Some(Instant::now());
                        tracing::warn!(%from, reason = error.to_string(), "refused a link");
                    }
                }
                _ => {}
            }
        });
    }
}

/// Returns a link once its last line has arrived.
async fn welcome(node: &Node, socket: TcpStream) -> io::Result<Option<(Hello, [Stream; 3])>> {
    tune(&socket)?;
    let mut stream = node.peers.secret.accept(socket).await?;
    let hello = greet(node, &mut stream, None, None).await?;
    let Some((id, line)) = hello.purpose else {
        node.peers.knocks.lock().insert(hello.number);
        return Ok(None);
    };
    let mut unfinished = node.peers.unfinished.lock();
    let (known, lines) = unfinished.entry(hello.number).or_default();
    if std::mem::replace(known, id) != id {
        *lines = Default::default();
    }
    *lines.get_mut(usize::from(line)).ok_or_else(|| io::Error::other("it named no line"))? = Some(stream);
    let is_whole = lines.iter().all(Option::is_some);
    Ok(is_whole.then(|| (hello, lines.each_mut().map(|line| line.take().expect("all are there")))))
}

async fn carry(node: &Arc<Node>, hello: Hello, streams: [Stream; 3]) {
    let (peer, feeds) = Peer::new(hello);
    {
        let mut links = node.peers.links.write();
        links.insert(peer.number, peer.clone()).inspect(|old| old.close("it has dialled again"));
        node.agent.send(Event::Linked(peer.clone()));
    }
    tracing::info!(node = peer.number, version = ?peer.version, "linked to a node");
    let reason = peer.run(node, streams, feeds).await;
    tracing::warn!(node = peer.number, reason, "lost the link to a node");
    node.peers.links.write().retain(|_, current| !Arc::ptr_eq(current, &peer));
    node.agent.send(Event::Unlinked(peer));
}
