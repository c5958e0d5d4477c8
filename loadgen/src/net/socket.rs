//! A non-blocking socket, with or without TLS.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use mio::net::TcpStream;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// rustls reads 4 KiB at a time, which would cost a system call each.
const TLS_READ_BUFFER: usize = 64 << 10;

pub struct Socket {
    stream: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
}

/// Trusts the certificates in `ca_file`, or else those of the system.
pub fn tls_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let certificates = match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read certificates from {}", path.display()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    anyhow::ensure!(!roots.is_empty(), "there is no certificate to trust: name a PEM file with --ca-file");
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which a load test does without")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth().into())
}

impl Socket {
    pub fn new(stream: TcpStream, tls: Option<ClientConnection>) -> Self {
        let buffer = if tls.is_some() { TLS_READ_BUFFER } else { 0 };
        Self { stream: BufReader::with_capacity(buffer, stream), tls: tls.map(Box::new) }
    }

    /// Fills less than all of `buffer` only if nothing more has arrived.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.stream.get_mut().read(buffer) };
        let mut filled = 0;
        while filled < buffer.len() {
            let outcome = match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => {
                    filled += len;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => tls.read_tls(&mut self.stream),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(_) => tls.process_new_packets().map_err(io::Error::other)?,
                Err(_) if filled > 0 => break,
                Err(error) => return Err(error),
            };
        }
        Ok(filled)
    }

    /// Takes nothing while a TLS handshake waits for the broker and its buffer is full.
    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match (&mut self.tls, slices) {
            (Some(tls), _) => tls.writer().write_vectored(slices),
            (None, [slice]) => self.stream.get_mut().write(slice),
            (None, _) => self.stream.get_mut().write_vectored(slices),
        }
    }

    /// Sends what TLS has taken.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.stream.get_mut())?;
        }
        Ok(())
    }

    /// Leaves no port in TIME_WAIT: with thousands of those, connecting measures the kernel's search for a free one.
    pub fn reset_on_drop(&self) -> io::Result<()> {
        socket2::SockRef::from(self.stream.get_ref()).set_linger(Some(std::time::Duration::ZERO))
    }
}
