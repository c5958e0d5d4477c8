//! The limit that no broker can beat: copy what one socket receives to another, and do nothing else.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};

pub const PORT: u16 = 5670;
const BUFFER: usize = 256 << 10;

/// Joins connections in pairs, in the order in which they arrive.
pub fn serve(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    writeln!(io::stdout(), "relay://{}", listener.local_addr()?)?;
    let mut waiting = None;
    for stream in listener.incoming() {
        let stream = stream?;
        stream.set_nodelay(true)?;
        match waiting.take().filter(is_open) {
            None => waiting = Some(stream),
            Some(first) => {
                for (from, to) in [(first.try_clone()?, stream.try_clone()?), (stream, first)] {
                    thread::spawn(move || copy(from, to));
                }
            }
        }
    }
    Ok(())
}

/// A probe of the port, or half of a failed run, must not be paired with the next client.
fn is_open(stream: &TcpStream) -> bool {
    let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
    let is_open = peeked.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |len| len > 0);
    is_open && stream.set_nonblocking(false).is_ok()
}

/// A blocking read is the shortest way from a packet to a process. `io::copy` would move only 8 KiB at a time.
fn copy(mut from: TcpStream, mut to: TcpStream) {
    let mut buffer = vec![0; BUFFER];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    // This ends the opposite direction too. It fails only if that has ended already.
    let _ = to.shutdown(Shutdown::Both);
}
