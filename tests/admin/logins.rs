//! Passwords, sessions, and who may come from where.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::Signal;
use serde_json::json;
use sha2::{Digest, Sha512};

use crate::amqp::assert_refused;
use crate::broker::{Broker, column};

#[test]
fn new_passwords_use_argon2_and_imported_hashes_log_in() {
    let broker = Broker::start();
    let api = broker.api();
    let salted = |digest: &[u8]| STANDARD.encode([b"salt", digest].concat());
    for (name, mut user) in [
        ("new", json!({ "password": "pä:ss" })),
        ("sha512", json!({ "password_hash": salted(&Sha512::digest("saltpä:ss")) })),
        ("md5", json!({ "password_hash": salted(&md5::Md5::digest("saltpä:ss")) })),
    ] {
        user["tags"] = "management".into();
        user["hashing_algorithm"] = (name != "new").then(|| format!("rabbit_password_hashing_{name}")).into();
        api.put(&format!("users/{name}"), user);
        api.grant("%2F", name, [".*"; 3]);
    }
    assert!(api.get("users/new")["password_hash"].as_str().unwrap().starts_with("$argon2id$"));
    // No password is remembered across it.
    let broker = broker.restart(Signal::TERM, &[]);
    for name in ["new", "sha512", "md5"] {
        assert_refused(broker.connect(name, "wrong", "/"), 403, "Login was refused");
        broker.connect(name, "pä:ss", "/").unwrap();
        assert_eq!(broker.login(name, "pä:ss").status("whoami"), 200);
        assert_eq!(broker.login(name, "pä:s").status("whoami"), 401);
    }
}

#[test]
fn a_user_keeps_their_password_until_it_is_replaced_or_cleared() {
    let broker = Broker::start();
    let (api, logs_in) = (broker.api(), |password| broker.login("ada", password).status("whoami") == 200);
    api.add_user("ada", "");
    api.put("users/ada", json!({ "tags": ["management"] }));
    assert!(logs_in("ada"));
    api.put("users/ada", json!({ "tags": "management", "password": "second" }));
    assert!(logs_in("second") && !logs_in("ada"));
    api.put("users/ada", json!({ "tags": "management", "password_hash": "" }));
    assert!(!logs_in("second") && !logs_in(""));
}

#[test]
fn a_wrong_password_looks_like_an_unknown_user_and_no_secret_is_logged() {
    let broker = Broker::with(&["--log-level", "debug", "--default-user", "root", "--default-pass", "secret-0"]);
    let api = broker.login("root", "secret-0");
    api.put("users/ada", json!({ "password": "secret-1", "tags": "management" }));
    let refused = api.ask("PUT", "users/bob", json!({ "password": 7777777, "tags": "" }));
    assert!(refused.status == 400 && !refused.text.contains("7777777"));

    let [known, unknown] = ["ada", "secret-2"].map(|name| {
        let answer = broker.login(name, "secret-3").send("GET", "whoami", "");
        (answer.status, answer.text, broker.connect(name, "secret-3", "/").err())
    });
    assert_eq!(known, unknown);
    api.delete("users/ada");
    broker.await_log("DELETE");
    assert!(broker.log().contains("refusing a login") && !broker.log().contains("secret-"), "{}", broker.log());
}

#[test]
fn the_default_user_replaces_guest_in_a_new_directory_only() {
    let broker = Broker::with(&["--default-user", "root", "--default-pass", "first"]);
    assert_eq!(broker.api().status("whoami"), 401);
    let broker = broker.restart(Signal::TERM, &["--default-user", "other", "--default-pass", "second"]);
    assert_eq!(column(&broker.login("root", "first").get("users"), "name"), json!(["root"]));
    broker.connect("root", "first", "/").unwrap();
}

#[test]
fn data_files_are_private() {
    fn check(path: &Path) -> usize {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        path.read_dir().map_or(1, |entries| entries.map(|entry| check(&entry.unwrap().path())).sum())
    }
    let broker = Broker::start();
    broker.api().put("queues/%2F/q", json!({ "durable": true }));
    broker.api().publish("amq.default", "q", "");
    assert!(check(&broker.end(Signal::TERM).path().join("data")) > 3);
}

#[test]
fn a_session_ends_with_logout_a_new_password_or_its_user() {
    let broker = Broker::start();
    let api = broker.api();
    let endings: [&dyn Fn(&crate::broker::Api); 3] = [
        &|session| session.delete("session"),
        &|_| api.put("users/ada", json!({ "password": "other", "tags": "management" })),
        &|_| api.delete("users/ada"),
    ];
    for end in endings {
        api.add_user("ada", "management");
        let token = broker.anonymous().post("session", json!({ "username": "ada", "password": "ada" }))["token"].take();
        let session = broker.anonymous().header("authorization", &format!("Bearer {}", token.as_str().unwrap()));
        assert_eq!((session.get("whoami")["name"].as_str(), session.status("users")), (Some("ada"), 401));
        end(&session);
        let answer = session.send("GET", "whoami", "");
        answer.is(401, "Not_Authorized");
        assert!(!answer.headers.contains_key("www-authenticate"), "a browser would show its own login box");
    }
    let refused = broker.anonymous().ask("POST", "session", json!({ "username": "guest", "password": "wrong" }));
    assert!(refused.status == 401 && !refused.headers.contains_key("www-authenticate"));
}

#[test]
fn pages_of_other_origins_are_refused() {
    let broker = Broker::start();
    let api = broker.api();
    for (name, value, status) in [
        ("origin", &*api.url, 200),
        ("sec-fetch-site", "same-origin", 200),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "https://elsewhere.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
    ] {
        let page = api.header(name, value);
        assert_eq!(page.status("whoami"), status, "{name}: {value}");
        assert_eq!(page.ask("POST", "session", json!({ "username": "guest", "password": "guest" })).status, status);
    }
}

#[test]
fn a_listener_on_loopback_answers_to_known_names_only_and_guest_to_none() {
    let broker = Broker::with(&["--http-hosts", "a.example,mq.example"]);
    broker.api().add_user("ada", "management");
    for (name, value, ada, guest) in [
        ("host", "localhost:15672", 200, 200),
        ("host", "[::1]:15672", 200, 200),
        ("host", "rebound.example:15672", 403, 403),
        ("host", "localhost.rebound.example", 403, 403),
        ("host", "MQ.example", 200, 401),
        ("x-forwarded-for", "192.0.2.1", 200, 401),
        ("x-forwarded-proto", "https", 200, 401),
        ("x-real-ip", "192.0.2.1", 200, 401),
    ] {
        let statuses = [broker.login("ada", "ada"), broker.api()].map(|api| api.header(name, value).status("whoami"));
        assert_eq!(statuses, [ada, guest], "{name}: {value}");
    }
}

#[test]
fn guest_comes_from_loopback_alone() {
    let [guest, ada] = ["guest", "ada"].map(|name| leveret::topology::User::new(name.into()));
    for (address, is_local) in [("127.0.0.2", true), ("::1", true), ("::ffff:127.0.0.1", true), ("192.0.2.1", false)] {
        assert_eq!(guest.may_come_from(address.parse().unwrap()), is_local);
        assert!(ada.may_come_from(address.parse().unwrap()));
    }
}

#[test]
fn the_empty_password_is_refused_although_its_hash_was_imported() {
    let broker = Broker::start();
    let hash = "AAAAAN8/YZgEqS/bQFcZLcQ910jqd4rcUrxJjOgFJMAUuBEZ";
    broker.api().put("users/blank", json!({ "password_hash": hash, "tags": "management" }));
    assert_eq!(broker.login("blank", "").status("whoami"), 401);
}
