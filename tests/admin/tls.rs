//! TLS for AMQP and HTTP, with certificates that each test makes.

use std::io::Write;
use std::sync::Arc;

use leveret::protocol::Properties;
use leveret::runtime::cryptography;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use serde_json::json;
use tempfile::TempDir;

use crate::amqp::{Client, Refusal, assert_refused, socket};
use crate::broker::{Broker, assert_has, column, eventually, finish, leveret};

struct Authority(CertifiedIssuer<'static, KeyPair>);

type Identity = (rcgen::Certificate, KeyPair);

impl Authority {
    fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> Identity {
        let (mut parameters, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::OrganizationName, "Acme, Inc");
        parameters.distinguished_name.push(DnType::CommonName, name);
        (parameters.signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes the broker's files, as Windows would.
    fn install(&self, files: &TempDir) {
        let (certificate, key) = self.issue("broker");
        for (name, text) in [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", self.0.pem())] {
            std::fs::write(files.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
    }

    fn connect(
        &self,
        broker: &Broker,
        version: &'static SupportedProtocolVersion,
        identity: Option<&Identity>,
    ) -> Result<Client, Refusal> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(cryptography()).with_protocol_versions(&[version]).unwrap();
        let config = config.with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => config
                .with_client_auth_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
                .unwrap(),
        };
        let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        let (mechanism, response) = if identity.is_some() { ("EXTERNAL", "") } else { ("PLAIN", "\0guest\0guest") };
        Client::open(StreamOwned::new(session, socket(broker, "amqp/ssl")), mechanism, response, "/")
    }
}

fn command(files: &TempDir, flags: &str) -> std::process::Command {
    let mut command = leveret();
    command.current_dir(files).args("--tls-cert cert --tls-key key --amqps-listen 127.0.0.1:0".split(' '));
    command.args(flags.split_whitespace());
    command
}

fn start(flags: &str) -> (Broker, Authority, TempDir) {
    let (authority, files) = (Authority::new(), tempfile::tempdir().unwrap());
    authority.install(&files);
    (Broker::launch(tempfile::tempdir().unwrap(), &mut command(&files, flags)), authority, files)
}

#[test]
fn small_and_large_messages_cross_whole_also_to_a_reader_that_falls_behind() {
    for (flags, version, name) in [("--shards 2", &TLS13, "tlsv1.3"), ("--io epoll", &TLS12, "tlsv1.2")] {
        let (broker, authority, _files) = start(flags);
        let [mut publisher, mut consumer] = [(); 2].map(|()| authority.connect(&broker, version, None).unwrap());
        broker.api().put("queues/%2F/q", json!({}));
        consumer.consume("q", "").unwrap();
        // More than the sockets hold, and the consumer reads none of it yet.
        let bodies = [(0, 1), (100, 5000), (3 << 20, 4), (20_000, 100)];
        let body = |size: usize| Vec::from_iter((0..size).map(|at| (at % 251) as u8));
        for (size, count) in bodies {
            publisher.publish_many("", "q", Properties::EMPTY, &body(size), count).unwrap();
        }
        for (expected, count) in bodies.map(|(size, count)| (body(size), count)) {
            assert!((0..count).all(|_| consumer.receive() == expected));
        }
        assert_has(&broker.api().get("connections")[0], json!({ "ssl": true, "ssl_protocol": name }));
        drop(publisher);
        eventually(|| (broker.api().get("overview")["object_totals"]["connections"] == 1).then_some(()));
        broker.signal(Signal::TERM);
        assert_refused(consumer.next(), 320, "shutdown");
    }
}

#[test]
fn a_client_certificate_logs_its_user_in() {
    for (flags, user) in [("", "ada"), ("--tls-user-from distinguished-name", "CN=ada,O=Acme\\, Inc")] {
        let (broker, authority, _files) = start(&format!("--tls-client-ca ca {flags}"));
        let permission = json!({ "user": user, "vhost": "/", "configure": "", "write": "", "read": "" });
        broker.api().post("definitions", json!({ "users": [{ "name": user }], "permissions": [permission] }));
        let _client = authority.connect(&broker, &TLS13, Some(&authority.issue("ada"))).unwrap();
        assert_has(&broker.api().get("connections"), json!([{ "user": user, "auth_mechanism": "EXTERNAL" }]));

        assert_refused(authority.connect(&broker, &TLS13, Some(&authority.issue("bob"))), 403, "Login was refused");
        assert_refused(authority.connect(&broker, &TLS13, Some(&Authority::new().issue("ada"))), 0, "");
        assert_refused(Client::open(socket(&broker, "amqp"), "EXTERNAL", user, "/"), 503, "EXTERNAL");
        authority.connect(&broker, &TLS13, None).unwrap();
    }
}

#[test]
fn a_client_certificate_can_be_required_and_bad_handshakes_delay_nobody() {
    let (broker, authority, _files) = start("--tls-client-ca ca --tls-require-client-cert --amqp-listen off");
    let (_silent, mut plain) = (socket(&broker, "amqp/ssl"), socket(&broker, "amqp/ssl"));
    plain.write_all(b"AMQP\x00\x00\x09\x01").unwrap();
    broker.await_log("a TLS handshake failed");
    assert_refused(authority.connect(&broker, &TLS13, None), 0, "");
    authority.connect(&broker, &TLS13, Some(&authority.issue("guest"))).unwrap();
    assert_eq!(column(&broker.api().get("overview")["listeners"], "protocol"), json!(["amqp/ssl", "http"]));
}

#[test]
fn a_hang_up_signal_reloads_certificates_unless_they_are_unusable() {
    let (broker, old, files) = start("--https-listen 127.0.0.1:0");
    let (url, new) = (format!("https://{}", broker.address("https")), Authority::new());
    let status = || finish(leveret().current_dir(&files).args(["status", "--url", &url, "--ca-file", "ca"]), "");
    let mut client = old.connect(&broker, &TLS13, None).unwrap();
    status().ok();
    new.install(&files);
    status().fails_with("certificate");
    broker.signal(Signal::HUP);
    broker.await_log("reloaded the certificates");
    status().ok();
    client.publish("", "", b"").unwrap();

    std::fs::write(files.path().join("key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    broker.signal(Signal::HUP);
    broker.await_log("keeping the certificates");
    new.connect(&broker, &TLS13, None).unwrap();
    finish(Broker::prepare(&mut command(&files, ""), &files), "").fails_with("it is no key for \"cert\"");
    let expiring = |years| broker.api().status(&format!("health/checks/certificate-expiration/{years}/years"));
    assert_eq!([expiring(1), expiring(5000)], [200, 503]);
}
