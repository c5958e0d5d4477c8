//! A store on its threads and a real disk, without the broker around it.
//!
//! `taskset -c 0 cargo bench --bench store -- [SCENARIO] [MESSAGES]`. The data goes under `TMPDIR`. Processor time
//! includes the part that plays the shard, which only puts batches together.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use leveret::protocol::Properties;
use leveret::runtime::storage::Storage;
use leveret::store::message::{Draft, Flags};
use leveret::store::{Batch, DataDir, Keep, LaneId, Progress, Reply, Request, recover};

const CHUNK_BYTES: usize = 64 << 10;
const READ_BUDGET: u32 = 256 << 10;

struct Load {
    name: &'static str,
    body_bytes: usize,
    messages: u64,
    queues: u64,
    /// How many messages a queue gets at a time, and how many queues share a batch.
    run: u64,
    runs_per_batch: u64,
    /// Whether each batch settles the one before. Otherwise the store is killed when full, restarted and drained.
    consumed: bool,
}

const DURABLE: Load = Load {
    name: "durable",
    body_bytes: 1024,
    messages: 2_000_000,
    queues: 1,
    run: 500,
    runs_per_batch: 1,
    consumed: true,
};
const BACKLOG: Load =
    Load { name: "backlog", body_bytes: 16, messages: 20_000_000, run: 20_000, consumed: false, ..DURABLE };
const LOADS: [Load; 5] = [
    DURABLE,
    Load { name: "durable-sync", messages: 160_000, run: 16, ..DURABLE },
    BACKLOG,
    Load { name: "spread", messages: 5_000_000, queues: 10_000, run: 10, runs_per_batch: 2000, ..BACKLOG },
    Load { name: "idle", messages: 200_000, queues: 100_000, run: 1, runs_per_batch: 10_000, ..DURABLE },
];

struct Shard {
    storage: Storage,
    replies: Arc<SegQueue<Reply>>,
    spare: Batch,
}

impl Shard {
    fn start(path: &Path) -> Self {
        let (store, _) = recover(DataDir::open(path).unwrap().disk(), 1, |_| Some(0)).unwrap().shards.remove(0);
        let (replies, thread) = (Arc::new(SegQueue::new()), thread::current());
        let inbox = replies.clone();
        let reply = move |reply| {
            inbox.push(reply);
            thread.unpark();
        };
        Self { storage: Storage::spawn(store, reply).unwrap(), replies, spare: Batch::default() }
    }

    fn reply(&self) -> Reply {
        loop {
            match self.replies.pop() {
                Some(reply @ (Reply::Failed(_) | Reply::LowDisk(_))) => panic!("{reply:?}"),
                Some(reply) => return reply,
                None => thread::park(),
            }
        }
    }

    fn send(&self, mut batch: Batch) {
        batch.require_sync();
        self.storage.send(Request::Write(batch));
    }

    fn fill(&mut self, load: &Load, message: &[u8]) {
        let per_chunk = CHUNK_BYTES / message.len();
        let chunk = Bytes::from(message.repeat(per_chunk));
        for batch_number in 0..load.messages / load.run / load.runs_per_batch {
            let mut batch = std::mem::take(&mut self.spare);
            for run in (batch_number * load.runs_per_batch..).take(load.runs_per_batch as usize) {
                let (lane, start) = (LaneId { queue: run % load.queues, lane: 0 }, run / load.queues * load.run);
                let next = start + load.run;
                for first in (start..next).step_by(per_chunk) {
                    let count = per_chunk.min((next - first) as usize);
                    batch.append_shared(lane, Keep::All, first, count as u32, chunk.slice(..count * message.len()));
                }
                if load.consumed {
                    batch.settle(lane, 0..if load.queues == 1 { start } else { next });
                }
                batch.progress(lane, Progress { next, ..Progress::default() });
            }
            self.send(batch);
            let Reply::Written(batch) = self.reply() else { unreachable!("nothing is being read") };
            self.spare = batch;
        }
    }

    /// Reads each queue in turn, and settles what it has read whenever no write is in flight.
    fn drain(&mut self, load: &Load) {
        let (mut acks, mut writing) = (Batch::default(), false);
        for lane in (0..load.queues).map(|queue| LaneId { queue, lane: 0 }) {
            let mut seq = 0;
            while seq < load.messages / load.queues {
                self.storage.send(Request::Read { lane, seq, budget: READ_BUDGET });
                let runs = loop {
                    match self.reply() {
                        Reply::Loaded { runs, .. } => break runs,
                        _ => writing = false,
                    }
                };
                seq = runs.last().map(|run| run.first + u64::from(run.count)).expect("the backlog is there");
                acks.settle(lane, 0..seq);
                if !std::mem::replace(&mut writing, true) {
                    self.send(std::mem::take(&mut acks));
                }
            }
        }
    }
}

/// A counter from one of the kernel's files about this process.
fn counter(file: &str, name: &str) -> f64 {
    let text = std::fs::read_to_string(Path::new("/proc/self").join(file)).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

fn processor_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn measure<T>(what: &str, messages: u64, bytes: usize, work: impl FnOnce() -> T) -> T {
    let (start, processor, written) = (Instant::now(), processor_seconds(), counter("io", "wchar:"));
    let outcome = work();
    let (seconds, messages) = (start.elapsed().as_secs_f64(), messages as f64);
    println!(
        "{what:22} {seconds:6.2} s {:10.0}/s {:8.1} ns of processor each {:5.2} bytes written per byte {:5.1} MiB heap",
        messages / seconds,
        (processor_seconds() - processor) * 1e9 / messages,
        (counter("io", "wchar:") - written) / messages / bytes as f64,
        counter("status", "RssAnon:") / 1024.0,
    );
    outcome
}

fn run(load: &Load) {
    let mut draft = Draft::default();
    draft.start(b"", b"bench");
    draft.describe(Properties::trusted(&[0x10, 0, 2]), Flags::PERSISTENT, 0, load.body_bytes);
    draft.append(&vec![b'x'; load.body_bytes]);
    let (message, directory) = (draft.take(), tempfile::tempdir().unwrap());
    let (name, path) = (load.name, directory.path());

    let mut shard = Shard::start(path);
    measure(name, load.messages, message.len(), || shard.fill(load, &message));
    drop(shard);
    let disk = DataDir::open(path).unwrap().disk();
    for file in disk.list().unwrap().into_iter().map(|id| disk.open(id).unwrap()) {
        file.forget_cached();
    }
    drop(disk);

    let mut shard = measure("  unclean restart", load.messages, message.len(), || Shard::start(path));
    if !load.consumed {
        measure("  drain, cold", load.messages, message.len(), || shard.drain(load));
    }
    shard.storage.close().unwrap();
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let (scenario, messages) = (arguments.next(), arguments.next().map(|count| count.parse().expect("a count")));
    for load in LOADS.into_iter().filter(|load| scenario.as_ref().is_none_or(|name| name == load.name)) {
        run(&Load { messages: messages.unwrap_or(load.messages), ..load });
    }
}
