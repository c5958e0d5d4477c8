//! TLS: the certificates, handshakes off the shards, and the records of an established session.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Name;

use super::gateway::accept_each;
use super::sockets::Socket;
use super::{Error, Services};
use crate::mail::Peer;
use crate::topology::Name;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Further clients wait to be accepted.
const MAX_HANDSHAKES: usize = 4096;

pub struct TlsOptions {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Who signs the certificates of AMQP clients.
    pub client_ca: Option<PathBuf>,
    pub require_client_certificate: bool,
    pub user_from: UserFrom,
}

/// What in a client's certificate names its user.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum UserFrom {
    CommonName,
    /// As in RFC 4514: `CN=ada,O=Example`
    DistinguishedName,
}

pub struct Tls {
    options: TlsOptions,
    loaded: Mutex<Loaded>,
}

#[derive(Clone)]
struct Loaded {
    amqp: TlsAcceptor,
    /// It asks for no client certificate, which a browser would ask its user for.
    http: TlsAcceptor,
    /// The first of the chain to end, in seconds since 1970.
    expires: i64,
}

impl Tls {
    pub fn load(options: TlsOptions) -> Result<Self, Error> {
        Ok(Self { loaded: options.load()?.into(), options })
    }

    /// Open connections go on. If the files are unusable, so do the certificates that were loaded before.
    pub fn reload(&self) {
        match self.options.load() {
            Ok(loaded) => {
                *self.loaded.lock() = loaded;
                tracing::info!("reloaded the certificates");
            }
            Err(error) => tracing::error!(%error, "keeping the certificates that are in use"),
        }
    }

    pub fn expires(&self) -> i64 {
        self.loaded.lock().expires
    }

    pub async fn accept_http(&self, stream: tokio::net::TcpStream) -> Option<TlsStream<tokio::net::TcpStream>> {
        let acceptor = self.loaded.lock().http.clone();
        shake_hands(acceptor, stream).await
    }

    /// Hands each client to a shard once its handshake is done.
    pub async fn serve_amqp(self: Arc<Self>, listener: TcpListener, services: Arc<Services>) {
        accept_each(listener, &services.gateway, MAX_HANDSHAKES, |stream, remote, seat| {
            let (acceptor, user_from) = (self.loaded.lock().amqp.clone(), self.options.user_from);
            let services = services.clone();
            async move {
                let (stream, connection) = shake_hands(acceptor, stream).await?.into_inner();
                let certified = connection.peer_certificates().and_then(|chain| user_from.user(chain.first()?));
                let peer = Peer { remote, local: stream.local_addr().ok()?, tls: parameters(&connection), certified };
                let tls = Some(Box::new(Session { connection, sealed: 0, ended: false }));
                services.gateway.deal(Socket { stream: stream.into_std().ok()?, tls, peer, _seat: seat, _move: None });
                Some(())
            }
        })
        .await;
    }
}

async fn shake_hands(acceptor: TlsAcceptor, stream: tokio::net::TcpStream) -> Option<TlsStream<tokio::net::TcpStream>> {
    let peer = stream.peer_addr().ok()?;
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await;
    match outcome.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
        Ok(stream) => return Some(stream),
        // A load balancer's probe.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
        Err(error) => tracing::info!(%peer, %error, "a TLS handshake failed"),
    }
    None
}

fn parameters(connection: &ServerConnection) -> Option<(Name, Name)> {
    let version = if connection.protocol_version()? == ProtocolVersion::TLSv1_2 { "tlsv1.2" } else { "tlsv1.3" };
    Some((version.into(), connection.negotiated_cipher_suite()?.suite().as_str()?.into()))
}

#[allow(deprecated, reason = "aws-lc would add post-quantum key exchange, and minutes of C to every build")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(path: &Path, reason: impl Display) -> Error {
    Error::Certificate { path: path.into(), reason: reason.to_string() }
}

/// The PEM reader takes no byte order mark.
fn read_pem(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(unusable(path, "expected certificates in PEM form")),
    }
}

impl TlsOptions {
    fn load(&self) -> Result<Loaded, Error> {
        let chain = read_certificates(&self.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(read_pem(&self.key)?.as_bytes())
            .map_err(|_| unusable(&self.key, "expected a private key in PEM form, without a passphrase"))?;
        let provider = cryptography();
        let acceptor = |clients| {
            let config = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
            let config = config.expect("ring has suites for them").with_client_cert_verifier(clients);
            let config = config
                .with_single_cert(chain.clone(), key.clone_key())
                .map_err(|error| unusable(&self.key, format_args!("it is no key for {:?}: {error}", self.certificate)));
            config.map(|config| TlsAcceptor::from(Arc::new(config)))
        };
        let http = acceptor(WebPkiClientVerifier::no_client_auth())?;
        let amqp = match &self.client_ca {
            None => http.clone(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                read_certificates(path)?.into_iter().try_for_each(|it| roots.add(it)).map_err(|e| unusable(path, e))?;
                let strict = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier = if self.require_client_certificate { strict } else { strict.allow_unauthenticated() };
                acceptor(verifier.build().map_err(|error| unusable(path, error))?)?
            }
        };
        let ends =
            chain.iter().filter_map(|it| Some(parse_x509_certificate(it).ok()?.1.validity().not_after.timestamp()));
        Ok(Loaded { amqp, http, expires: ends.min().unwrap_or(i64::MAX) })
    }
}

impl UserFrom {
    fn user(self, certificate: &CertificateDer) -> Option<Name> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let mut common_names = certificate.subject().iter_common_name();
        match self {
            // With two, it would be the order that decides who the client is.
            Self::CommonName => {
                common_names.next().filter(|_| common_names.next().is_none())?.as_str().ok().map(Name::from)
            }
            Self::DistinguishedName => distinguished_name(certificate.subject()).map(Name::from),
        }
    }
}

/// The library's own form escapes nothing, so a value with a comma could pass for two.
fn distinguished_name(subject: &X509Name) -> Option<String> {
    let mut parts = Vec::new();
    for part in subject.iter_rdn() {
        let attributes = part.iter().map(|attribute| {
            let (id, registry) = (attribute.attr_type(), x509_parser::objects::oid_registry());
            let name = x509_parser::objects::oid2abbrev(id, registry).map_or_else(|_| id.to_id_string(), String::from);
            let escaped = |it| ",+\"\\<>;".contains(it).then_some('\\').into_iter().chain([it]);
            Some(format!("{name}={}", String::from_iter(attribute.as_str().ok()?.chars().flat_map(escaped))))
        });
        parts.insert(0, attributes.collect::<Option<Vec<_>>>()?.join("+"));
    }
    Some(parts.join(","))
}

/// An established session, on its shard.
pub struct Session {
    connection: ServerConnection,
    /// How many bytes of the output are in records that the socket has not taken whole.
    sealed: usize,
    /// The client has said that nothing follows, or has sent what is no record.
    pub ended: bool,
}

impl Session {
    /// Returns the text of the records that are now complete, with any that came along with the handshake.
    pub fn open<'t>(&mut self, mut received: &[u8], text: &'t mut Vec<u8>) -> &'t [u8] {
        text.clear();
        loop {
            let mut reader = self.connection.reader();
            while let Ok(part @ [_, ..]) = reader.fill_buf() {
                let length = part.len();
                text.extend_from_slice(part);
                reader.consume(length);
            }
            self.ended |= reader.fill_buf().is_ok();
            if received.is_empty() || self.ended {
                return text;
            }
            self.ended =
                self.connection.read_tls(&mut received).is_err() || self.connection.process_new_packets().is_err();
        }
    }

    /// Writes as a socket does, but after `WouldBlock` the same bytes must be offered again. They count as written
    /// only once their records have left, so a connection with no output has nothing in here either.
    pub fn write(&mut self, stream: &mut TcpStream, slices: &[IoSlice]) -> io::Result<usize> {
        if self.sealed == 0 {
            self.sealed = self.connection.writer().write_vectored(slices)?;
        }
        while self.connection.wants_write() {
            self.connection.write_tls(stream)?;
        }
        Ok(std::mem::take(&mut self.sealed))
    }

    /// The socket closes next, whether or not it takes this.
    pub fn close(&mut self, stream: &mut TcpStream) {
        self.connection.send_close_notify();
        _ = self.connection.write_tls(stream);
    }
}
