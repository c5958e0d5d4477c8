//! Just enough of an AMQP client: one channel, and one method at a time.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::protocol::method::*;
use leveret::protocol::{
    ContentHeader, Encode, Frame, FrameKind, LongStr, Method, PROTOCOL_HEADER, Properties, TableBuf, frame,
};

use crate::broker::{Broker, PATIENCE};

const FRAME_MAX: u32 = 131_072;

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
}

/// The code and text with which the broker closed the channel or the connection. The code is 0 if it hung up.
pub type Refusal = (u16, String);

pub fn socket(broker: &Broker, protocol: &str) -> TcpStream {
    let stream = TcpStream::connect(broker.address(protocol)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

impl Broker {
    pub fn connect(&self, user: &str, password: &str, vhost: &str) -> Result<Client, Refusal> {
        Client::open(socket(self, "amqp"), "PLAIN", &format!("\0{user}\0{password}"), vhost)
    }

    pub fn client(&self) -> Client {
        self.connect("guest", "guest", "/").unwrap()
    }
}

fn hung_up(error: std::io::Error) -> Refusal {
    assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the broker has gone silent");
    (0, error.to_string())
}

impl Client {
    pub fn open(stream: impl Stream + 'static, mechanism: &str, response: &str, vhost: &str) -> Result<Self, Refusal> {
        let mut client = Self { stream: Box::new(stream), input: Vec::new() };
        client.write(PROTOCOL_HEADER)?;
        client.next()?;
        let capabilities =
            TableBuf::new().with("authentication_failure_close", true).with("consumer_cancel_notify", true);
        let properties = TableBuf::new().with("capabilities", &capabilities).with("connection_name", "tester");
        let (properties, response) = (properties.as_table(), LongStr(response.as_bytes()));
        client.send(0, &ConnectionStartOk { properties, mechanism, response, locale: "en_US" })?;
        client.next()?;
        client.send(0, &ConnectionTuneOk { channel_max: 0, frame_max: FRAME_MAX, heartbeat: 0 })?;
        client.send(0, &ConnectionOpen { vhost, ..Default::default() })?;
        client.next()?;
        client.call(&ChannelOpen::default())?;
        Ok(client)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.stream.write_all(bytes).and_then(|()| self.stream.flush()).map_err(hung_up)
    }

    pub fn send(&mut self, channel: u16, method: &impl Encode) -> Result<(), Refusal> {
        let mut bytes = Vec::new();
        frame::write_method(&mut bytes, channel, method);
        self.write(&bytes)
    }

    pub fn frame(&mut self) -> Result<(FrameKind, Vec<u8>), Refusal> {
        loop {
            if let Some(frame) = Frame::parse(&self.input, FRAME_MAX).unwrap() {
                let (found, length) = ((frame.kind, frame.payload.to_vec()), frame.wire_len());
                self.input.drain(..length);
                return Ok(found);
            }
            let mut buffer = [0; 16 << 10];
            match self.stream.read(&mut buffer).map_err(hung_up)? {
                0 => return Err((0, "the end".into())),
                count => self.input.extend(&buffer[..count]),
            }
        }
    }

    /// The name of the next method.
    pub fn next(&mut self) -> Result<&'static str, Refusal> {
        let (kind, payload) = self.frame()?;
        assert_eq!(kind, FrameKind::Method);
        match Method::parse(&payload).unwrap() {
            Method::ConnectionClose(ConnectionClose { code, text, .. })
            | Method::ChannelClose(ChannelClose { code, text, .. }) => Err((code, text.into())),
            method => Ok(method.name()),
        }
    }

    pub fn call(&mut self, method: &impl Encode) -> Result<&'static str, Refusal> {
        self.send(1, method)?;
        self.next()
    }

    /// Returns once the broker has handled it.
    pub fn publish(&mut self, exchange: &str, key: &str, body: &[u8]) -> Result<&'static str, Refusal> {
        self.publish_many(exchange, key, Properties::EMPTY, body, 1)
    }

    pub fn publish_many(
        &mut self,
        exchange: &str,
        key: &str,
        properties: Properties,
        body: &[u8],
        count: usize,
    ) -> Result<&'static str, Refusal> {
        let (exchange, key, mut bytes) = (exchange.as_bytes(), key.as_bytes(), Vec::new());
        frame::write_method(&mut bytes, 1, &BasicPublish { exchange, key, ..Default::default() });
        frame::write_content(&mut bytes, 1, properties, body, FRAME_MAX);
        self.write(&bytes.repeat(count))?;
        self.call(&BasicQos::default())
    }

    pub fn consume(&mut self, queue: &str, tag: &str) -> Result<&'static str, Refusal> {
        self.call(&BasicConsume { queue, consumer: tag, ..Default::default() })
    }

    /// The body of the next delivery.
    pub fn receive(&mut self) -> Vec<u8> {
        assert_eq!(self.next(), Ok("basic.deliver"));
        let (size, mut body) = (ContentHeader::parse(&self.frame().unwrap().1).unwrap().body_size, Vec::new());
        while (body.len() as u64) < size {
            body.extend(self.frame().unwrap().1);
        }
        body
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Refusal>, code: u16, cause: &str) {
    let refusal = outcome.err().expect("it was allowed");
    assert!(refusal.0 == code && refusal.1.contains(cause), "{refusal:?}");
}
