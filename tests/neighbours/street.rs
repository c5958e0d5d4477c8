//! A broker, its cap, and the resident that it must go on serving.

use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leveret::protocol::method::{BasicConsume, BasicPublish, QueueDeclare, QueueDeclareOk};
use leveret::protocol::{Encode, Properties, frame};
use rustix::process::{Pid, Signal, kill_process};

use crate::amqp::{Client, socket};
use crate::broker::Broker;
use crate::process::{self, MIB};

pub const FRAME_MAX: u32 = 131_072;
/// What any case may add to a broker's memory: buffers that are touched for the first time, and a password's check.
const SLACK: usize = 48 * MIB;

/// `NEIGHBOURS` multiplies the usual size of each case. Without it they have a tenth.
pub fn scaled(usual: usize) -> usize {
    std::env::var("NEIGHBOURS").map_or(usual.div_ceil(10), |factor| usual * factor.parse::<usize>().unwrap())
}

pub struct Street {
    // In this order, so that the warden has gone before the broker's pid is free.
    warden: Chore<()>,
    resident: Chore<Vec<Duration>>,
    pub broker: Broker,
    began: Instant,
    idle: usize,
    cap: usize,
}

impl Street {
    /// The broker is killed if its memory grows by more than `allowance`.
    pub fn allowing(allowance: usize) -> Self {
        Self::new(allowance, None)
    }

    pub fn new(allowance: usize, open_files: Option<usize>) -> Self {
        let broker = Broker::launch(tempfile::tempdir().unwrap(), &mut process::leveret(1, open_files));
        let (pid, mut client) = (broker.process.id(), broker.client());
        client.call(&QueueDeclare { queue: "resident", ..Default::default() }).unwrap();
        client.call(&BasicConsume { queue: "resident", no_ack: true, ..Default::default() }).unwrap();
        let idle = process::memory(pid, "VmRSS");
        let cap = idle + SLACK + allowance;
        let warden = Chore::every(Duration::from_millis(10), move |(): &mut ()| {
            if process::memory(pid, "VmRSS") > cap {
                eprintln!("killing the broker, which is past its cap of {} MiB", cap / MIB);
                kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
            }
        });
        let ping = message("", "resident", Properties::EMPTY, b"ping");
        let resident = Chore::every(Duration::from_millis(2), move |trips: &mut Vec<_>| {
            let sent = Instant::now();
            client.write(&ping).unwrap();
            assert_eq!(client.receive(), b"ping");
            trips.push(sent.elapsed());
        });
        Self { warden, resident, broker, began: Instant::now(), idle, cap }
    }

    /// A client, and a second handle on its socket.
    pub fn client_with_socket(&self) -> (Client, TcpStream) {
        let socket = socket(&self.broker, "amqp");
        (Client::open(socket.try_clone().unwrap(), "PLAIN", "\0guest\0guest", "/").unwrap(), socket)
    }

    /// To be called while the neighbours are still there.
    #[track_caller]
    pub fn finish(mut self) {
        let mut trips = self.resident.end().expect("the resident is served");
        self.broker.client().publish("", "nowhere", b"").expect("a newcomer is served");
        self.warden.end().unwrap();
        let peak = process::memory(self.broker.process.id(), "VmHWM");
        assert!(peak > 0, "the broker has been killed");
        trips.sort();
        let [median, p99, most] = [50, 99, 100].map(|percent| trips[(trips.len() - 1) * percent / 100]);
        println!(
            "{}: {:.1?}, memory {} to {} MiB, round trips: median {median:.1?}, p99 {p99:.1?}, longest {most:.1?}",
            thread::current().name().unwrap_or_default(),
            self.began.elapsed(),
            self.idle / MIB,
            peak / MIB,
        );
        assert!(peak <= self.cap, "its memory peaked at {} MiB, and the cap is {}", peak / MIB, self.cap / MIB);
    }
}

/// A thread that does something again and again, and once more when it is told to end.
struct Chore<T>(Option<(Sender<()>, JoinHandle<T>)>);

impl<T: Default + Send + 'static> Chore<T> {
    fn every(interval: Duration, mut work: impl FnMut(&mut T) + Send + 'static) -> Self {
        let (running, ended): (_, Receiver<()>) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut notes = T::default();
            loop {
                let is_last = ended.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
                work(&mut notes);
                if is_last {
                    return notes;
                }
            }
        });
        Self(Some((running, thread)))
    }
}

impl<T> Chore<T> {
    /// `None` if it has failed.
    fn end(&mut self) -> Option<T> {
        let (running, thread) = self.0.take()?;
        drop(running);
        thread.join().ok()
    }
}

impl<T> Drop for Chore<T> {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn method(channel: u16, method: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write_method(&mut bytes, channel, method);
    bytes
}

/// The frames of a publish on channel 1.
pub fn message(exchange: &str, key: &str, properties: Properties, body: &[u8]) -> Vec<u8> {
    let publish = BasicPublish { exchange: exchange.as_bytes(), key: key.as_bytes(), ..Default::default() };
    let mut bytes = method(1, &publish);
    frame::write_content(&mut bytes, 1, properties, body, FRAME_MAX);
    bytes
}

impl Client {
    /// Declares a queue, and returns how many messages are ready in it.
    pub fn declare(&mut self, queue: &str) -> usize {
        self.send(1, &QueueDeclare { queue, ..Default::default() }).unwrap();
        QueueDeclareOk::parse(&self.frame().unwrap().1).unwrap().messages as usize
    }
}
