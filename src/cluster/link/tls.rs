//! TLS 1.3 between nodes. Each derives the same Ed25519 key from the secret, and accepts only a peer that has it.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use sha2::{Digest, Sha256};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::cluster::Error;
use crate::runtime::cryptography;

/// Whoever can reach the port sees the public key, and can try guesses against it at leisure.
const MIN_SECRET_BYTES: usize = 32;
const MAX_SECRET_BYTES: u64 = 64 << 10;
/// What stands before the seed in a PKCS #8 document of an Ed25519 key (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// rustls alone would read a record at a time.
const BUFFER_BYTES: usize = 256 << 10;

pub type Stream = TlsStream<BufReader<TcpStream>>;

pub struct Secret {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let refuse = |reason: String| Error::Secret { path: path.into(), reason };
        let mut text = Vec::new();
        fs::File::open(path)
            .and_then(|file| io::copy(&mut io::Read::take(file, MAX_SECRET_BYTES + 1), &mut text))
            .map_err(|error| refuse(error.to_string()))?;
        let secret = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
        if secret.len() < MIN_SECRET_BYTES || text.len() as u64 > MAX_SECRET_BYTES {
            return Err(refuse(format!(
                "it must hold {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} characters, as from `openssl rand -hex 32`"
            )));
        }
        Self::derive(secret).map_err(|error| refuse(error.to_string()))
    }

    fn derive(secret: &[u8]) -> Result<Self, rustls::Error> {
        let seed = Sha256::new().chain_update("leveret cluster key\0").chain_update(secret).finalize();
        let key = ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &seed[..]].concat()))?;
        let public = key.public_key().expect("an Ed25519 key knows its public half").to_vec();
        let certified = Arc::new(CertifiedKey::new(vec![public.clone().into()], key));
        let mut provider = Arc::unwrap_or_clone(cryptography());
        provider.cipher_suites.insert(0, ring::cipher_suite::TLS13_AES_128_GCM_SHA256);
        let verifier = Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });
        let provider = Arc::new(provider);

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified.clone())));
        (client.resumption, client.enable_sni) = (Resumption::disabled(), false);
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified)));
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect(&self, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from("leveret").expect("it is a valid name");
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        let connect = self.connector.connect_with(name, socket, |session| session.set_buffer_limit(Some(BUFFER_BYTES)));
        connect.await.map(Into::into).map_err(explain)
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        let accept = self.acceptor.accept_with(socket, |session| session.set_buffer_limit(Some(BUFFER_BYTES)));
        accept.await.map(Into::into).map_err(explain)
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(
            rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied),
        ) => io::Error::other("its cluster secret is not ours"),
        _ => error,
    }
}

#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, offered: &CertificateDer) -> Result<(), rustls::Error> {
        (offered[..] == self.public).then_some(()).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// The methods that the two verifiers' traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls13_signature_with_raw_key(message, &self.public[..].into(), signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        offered: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(offered).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        offered: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check(offered).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
