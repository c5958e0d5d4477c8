//! Every endpoint and every AMQP operation, against every role, in a vhost of its own and in another.

use std::collections::BTreeSet;

use leveret::protocol::TableBuf;
use leveret::protocol::method::*;
use serde_json::{Value as Json, json};

use crate::amqp::{Client, Refusal};
use crate::broker::{Api, Broker, column};

/// Each has every permission in the vhost `own`, and none in `other`. The table goes by the letters.
const ROLES: [(char, &str); 5] =
    [('n', "impersonator"), ('m', "management"), ('p', "policymaker"), ('o', "monitoring"), ('a', "administrator")];

/// Who is let in. Where the path has a vhost: who is in their own, and who in the other.
const ENDPOINTS: &str = "
    mpoa       GET /api/whoami /api/overview /api/cluster-name /api/version /api/feature-flags /api/extensions
    mpoa       GET /api/deprecated-features /api/deprecated-features/used /api/attention /api/unroutable
    mpoa       GET /api/vhosts /api/vhost-limits /api/policies /api/operator-policies /api/exchanges /api/bindings
    mpoa       GET /api/queues /api/queues/detailed /api/connections /api/channels /api/consumers
    mpoa       GET /api/healthchecks/node /api/healthchecks/node/{node} /api/health/checks/alarms
    mpoa       GET /api/health/checks/local-alarms /api/health/checks/virtual-hosts
    mpoa       GET /api/health/checks/node-is-quorum-critical /api/health/checks/metadata-store/initialized
    mpoa       GET /api/health/checks/metadata-store/initialized/with-data /api/health/checks/port-listener/{port}
    mpoa       GET /api/health/checks/protocol-listener/{protocols}
    mpoa       GET /api/health/checks/certificate-expiration/{within}/{unit}
    -nmpoa     GET /api/health/checks/is-in-service /api/health/checks/ready-to-serve-clients
    -nmpoa     GET /api/health/checks/below-node-connection-limit
    mpoa       POST /api/session
    mpoa       DELETE /api/session
    oa         GET /api/nodes /api/nodes/{node} /api/cluster /api/history /metrics /metrics/per-object
    oa         GET /api/connections/{connection} /api/connections/{connection}/channels /api/channels/{channel}
    oa         GET /api/connections/username/{user}
    a          DELETE /api/connections/{connection} /api/connections/username/{user}
    pa         GET /api/parameters /api/parameters/{component} /api/global-parameters
    a          GET /api/users /api/users/without-permissions /api/users/{user} /api/user-limits /api/definitions
    a          GET /api/permissions /api/users/{user}/permissions
    a          GET /api/topic-permissions /api/users/{user}/topic-permissions
    a          PUT /api/users/{user}
    a          DELETE /api/users/{user} /api/cluster/nodes/{id}
    a          POST /api/users/bulk-delete /api/definitions
    a/a        GET /api/vhosts/{vhost} /api/vhosts/{vhost}/permissions /api/vhosts/{vhost}/topic-permissions
    a/a        GET /api/permissions/{vhost}/{user} /api/topic-permissions/{vhost}/{user} /api/definitions/{vhost}
    a/a        GET /api/topic-permissions/{vhost}/{user}/{exchange} /api/operator-policies/{vhost}/{policy}
    a/a        PUT /api/vhosts/{vhost} /api/vhost-limits/{vhost}/{limit} /api/operator-policies/{vhost}/{policy}
    a/a        PUT /api/permissions/{vhost}/{user} /api/topic-permissions/{vhost}/{user}
    a/a        DELETE /api/vhosts/{vhost} /api/vhost-limits/{vhost}/{limit} /api/operator-policies/{vhost}/{policy}
    a/a        DELETE /api/permissions/{vhost}/{user} /api/topic-permissions/{vhost}/{user}
    a/a        DELETE /api/topic-permissions/{vhost}/{user}/{exchange}
    a/a        POST /api/definitions/{vhost}
    pa/a       GET /api/policies/{vhost}/{policy} /api/parameters/{component}/{vhost}
    pa/a       PUT /api/policies/{vhost}/{policy}
    pa/a       DELETE /api/policies/{vhost}/{policy}
    mpoa/oa    GET /api/vhost-limits/{vhost}
    mpoa/mpoa  GET /api/consumers/{vhost}
    mpoa/a     GET /api/policies/{vhost} /api/operator-policies/{vhost} /api/unroutable/{vhost}
    mpoa/a     GET /api/exchanges/{vhost} /api/exchanges/{vhost}/{exchange} /api/queues/{vhost}
    mpoa/a     GET /api/queues/{vhost}/{queue} /api/queues/{vhost}/{queue}/bindings /api/bindings/{vhost}
    mpoa/a     GET /api/exchanges/{vhost}/{exchange}/bindings/source
    mpoa/a     GET /api/exchanges/{vhost}/{exchange}/bindings/destination
    mpoa/a     GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}
    mpoa/a     GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties_key}
    mpoa/a     GET /api/vhosts/{vhost}/connections /api/vhosts/{vhost}/channels
    mpoa/      GET /api/aliveness-test/{vhost} /api/queues/{vhost}/{queue}/messages
    mpoa/      PUT /api/exchanges/{vhost}/{exchange} /api/queues/{vhost}/{queue}
    mpoa/      DELETE /api/exchanges/{vhost}/{exchange} /api/queues/{vhost}/{queue} /api/queues/{vhost}/{queue}/contents
    mpoa/      DELETE /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties_key}
    mpoa/      POST /api/exchanges/{vhost}/{exchange}/publish /api/exchanges/{vhost}/{exchange}/explain
    mpoa/      POST /api/queues/{vhost}/{queue}/get /api/queues/{vhost}/{queue}/replay
    mpoa/      POST /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}
";

fn endpoints() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    ENDPOINTS.trim().lines().flat_map(|line| {
        let mut words = line.split_whitespace();
        let (admitted, method) = (words.next().unwrap(), words.next().unwrap());
        words.map(move |path| (admitted, method, path))
    })
}

/// Puts back whatever a request has changed. `other` belongs to `subject` alone.
fn furnish(api: &Api, members: &[(&str, [&str; 3])]) {
    let everywhere = |thing: Json| {
        ["own", "other"].map(|vhost| {
            let mut thing = thing.clone();
            thing["vhost"] = vhost.into();
            thing
        })
    };
    let rule = json!({ "name": "rule", "pattern": "^$", "definition": { "max-length": 1 } });
    let mut permissions =
        everywhere(json!({ "user": "subject", "configure": ".*", "write": ".*", "read": ".*" })).to_vec();
    permissions.extend(members.iter().map(|(user, [configure, write, read])| {
        json!({ "user": user, "vhost": "own", "configure": configure, "write": write, "read": read })
    }));
    api.add_user("subject", "");
    let definitions = json!({
        "vhosts": [{ "name": "own" }, { "name": "other" }],
        "permissions": permissions,
        "topic_permissions": everywhere(json!({ "user": "subject", "exchange": "x", "write": "", "read": "" })),
        "policies": everywhere(rule.clone()),
        "parameters": everywhere(json!({ "component": "operator_policy", "name": "rule", "value": rule })),
        "exchanges": ([everywhere(json!({ "name": "x", "type": "topic" })), everywhere(json!({ "name": "y" }))].concat()),
        "queues": everywhere(json!({ "name": "q" })),
        "bindings": everywhere(json!({ "source": "x", "destination": "q", "destination_type": "queue", "routing_key": "k" })),
    });
    api.post("definitions", definitions);
}

/// A body that every endpoint finds its fields in.
fn body(method: &str, path: &str, user: &str) -> String {
    let body = json!({
        "username": user, "password": user, "tags": "", "users": [], "value": 100, "type": "topic",
        "configure": "", "write": "", "read": "", "exchange": "x", "pattern": "^$", "definition": { "max-length": 2 },
        "routing_key": "k", "payload": "", "count": 1, "ackmode": "ack_requeue_false",
    });
    match method {
        "PUT" | "POST" if !path.ends_with("/replay") => body.to_string(),
        _ => String::new(),
    }
}

fn filled(path: &str, vhost: &str, more: &[(&str, String)]) -> String {
    let parts = [
        ("vhost", vhost),
        ("user", "subject"),
        ("exchange", "x"),
        ("queue", "q"),
        ("kind", "q"),
        ("destination", "q"),
        ("properties_key", "k"),
        ("policy", "rule"),
        ("limit", "max-queues"),
        ("component", "operator_policy"),
        ("protocols", "amqp"),
        ("within", "1"),
        ("unit", "days"),
    ];
    let parts = parts.into_iter().chain(more.iter().map(|(name, value)| (*name, &**value)));
    parts.fold(path.into(), |path, (name, value)| path.replace(&format!("{{{name}}}"), value))
}

#[test]
fn each_endpoint_admits_just_its_roles() {
    let listed: BTreeSet<_> = endpoints().map(|(_, method, path)| (method, path)).collect();
    let unlisted = Vec::from_iter(leveret::admin::endpoints().filter(|endpoint| !listed.contains(endpoint)));
    assert!(unlisted.is_empty(), "the table lacks {unlisted:?}");

    let broker = Broker::with(&["--shards", "2"]);
    let (api, members) = (broker.api(), ROLES.map(|(_, tag)| (tag, [".*"; 3])));
    ROLES.iter().for_each(|(_, tag)| api.add_user(tag, tag));
    furnish(&api, &members);
    let node = api.get("overview")["node"].as_str().unwrap().to_owned();
    let callers = ROLES.map(|(letter, tag)| (letter, tag, broker.login(tag, tag)));
    let callers = Vec::from_iter([('-', "", broker.anonymous())].into_iter().chain(callers));

    for (admitted, method, template) in endpoints() {
        let mut more =
            vec![("node", node.clone()), ("id", "1".into()), ("port", broker.address("amqp").port().to_string())];
        let client = (template.contains("{connection}") || template.contains("{channel}"))
            .then(|| broker.connect("subject", "subject", "own").unwrap());
        if client.is_some() {
            let names = column(&api.get("connections"), "name");
            let name =
                names.as_array().unwrap().last().unwrap().as_str().unwrap().replace(' ', "%20").replace('>', "%3E");
            more.extend([("channel", format!("{name}%20(1)")), ("connection", name)]);
        }
        for (admitted, vhost) in admitted.split('/').zip(["own", "other"]) {
            let path = filled(template, vhost, &more);
            for (letter, name, caller) in &callers {
                let answer = caller.send(method, &path, body(method, &path, name));
                let is_served = answer.status < 300 || answer.text.contains("this broker is in no cluster");
                let as_expected = if admitted.contains(*letter) { is_served } else { answer.status == 401 };
                assert!(as_expected, "{method} {path} as '{name}': {} {}", answer.status, answer.text);
                if method != "GET" && answer.status < 300 {
                    furnish(&api, &members);
                }
            }
        }
    }
}

#[test]
fn lists_hold_only_what_the_user_may_see() {
    let broker = Broker::start();
    let api = broker.api();
    ROLES.iter().for_each(|(_, tag)| api.add_user(tag, tag));
    furnish(&api, &ROLES.map(|(_, tag)| (tag, [".*"; 3])));
    let mut stranger = broker.connect("subject", "subject", "other").unwrap();
    stranger.publish("y", "secret", b"").unwrap();
    stranger.consume("q", "secret").unwrap();
    let _own = broker.connect("management", "management", "own").unwrap();

    let user = broker.login("management", "management");
    for path in "vhosts queues exchanges bindings policies operator-policies connections channels consumers \
        consumers/other unroutable attention"
        .split(' ')
    {
        let text = user.get(path).to_string();
        assert!(!text.contains("other") && !text.contains("secret"), "{path}: {text}");
    }
    assert_eq!(column(&user.get("connections"), "user"), json!(["management"]));
    let totals = json!({ "queues": 1, "exchanges": 9, "connections": 1, "channels": 1, "consumers": 0 });
    assert_eq!(user.get("overview")["object_totals"], totals);
    assert_eq!(user.get("overview")["message_stats"]["publish"], 0);

    let monitor = broker.login("monitoring", "monitoring");
    assert_eq!(column(&monitor.get("vhosts"), "name"), json!(["/", "other", "own"]));
    assert_eq!(column(&monitor.get("queues"), "vhost"), json!(["own"]));
    assert_eq!(column(&monitor.get("consumers"), "consumer_tag"), json!(["secret"]));
}

/// Each has a tag for the API, and in `own` the permissions in their name.
const HOLDERS: [(&str, [&str; 3]); 8] = [
    ("_", ["", "", ""]),
    ("c", [".*", "", ""]),
    ("w", ["", ".*", ""]),
    ("r", ["", "", ".*"]),
    ("cw", [".*", ".*", ""]),
    ("cr", [".*", "", ".*"]),
    ("wr", ["", ".*", ".*"]),
    ("cwr", [".*", ".*", ".*"]),
];

fn with_holders() -> Broker {
    let broker = Broker::with(&["--shards", "2"]);
    HOLDERS.iter().for_each(|(name, _)| broker.api().add_user(name, "management"));
    furnish(&broker.api(), &HOLDERS);
    broker
}

#[test]
fn each_amqp_operation_needs_just_its_permissions() {
    type Operation = fn(&mut Client) -> Result<&'static str, Refusal>;
    fn forwarding(name: &str) -> TableBuf {
        TableBuf::new().with(name, "x")
    }
    #[rustfmt::skip]
    let operations: [(&str, Operation); 17] = [
        ("", |it| it.call(&ExchangeDeclare { exchange: "x", passive: true, ..Default::default() })),
        ("c", |it| it.call(&ExchangeDeclare { exchange: "new", kind: "direct", ..Default::default() })),
        ("cwr", |it| it.call(&ExchangeDeclare { exchange: "alt", kind: "direct", arguments: forwarding("alternate-exchange").as_table(), ..Default::default() })),
        ("c", |it| it.call(&ExchangeDelete { exchange: "new", ..Default::default() })),
        ("wr", |it| it.call(&ExchangeBind { source: "x", destination: "y", ..Default::default() })),
        ("wr", |it| it.call(&ExchangeUnbind { source: "x", destination: "y", ..Default::default() })),
        ("", |it| it.call(&QueueDeclare { queue: "q", passive: true, ..Default::default() })),
        ("c", |it| it.call(&QueueDeclare { queue: "new", ..Default::default() })),
        ("cwr", |it| it.call(&QueueDeclare { queue: "dlx", arguments: forwarding("x-dead-letter-exchange").as_table(), ..Default::default() })),
        ("c", |it| it.call(&QueueDelete { queue: "new", ..Default::default() })),
        ("wr", |it| it.call(&QueueBind { queue: "q", exchange: "y", ..Default::default() })),
        ("wr", |it| it.call(&QueueUnbind { queue: "q", exchange: "y", ..Default::default() })),
        ("r", |it| it.call(&QueuePurge { queue: "q", ..Default::default() })),
        ("r", |it| it.call(&BasicGet { queue: "q", ..Default::default() })),
        ("r", |it| it.consume("q", "")),
        ("w", |it| it.publish("x", "nowhere", b"")),
        ("w", |it| it.publish("", "nowhere", b"")),
    ];
    let broker = with_holders();
    for (name, _) in HOLDERS {
        assert_eq!(broker.connect(name, name, "other").err().map(|(code, _)| code), Some(530));
        for (index, (needed, operation)) in operations.iter().enumerate() {
            let outcome = operation(&mut broker.connect(name, name, "own").unwrap());
            let expected = if needed.chars().all(|letter| name.contains(letter)) { None } else { Some(403) };
            assert_eq!(
                outcome.as_ref().err().map(|(code, _)| *code),
                expected,
                "operation {index} as {name}: {outcome:?}"
            );
        }
    }
}

#[test]
fn the_api_needs_the_permissions_that_amqp_does() {
    let broker = with_holders();
    for (needed, method, path) in [
        ("c", "PUT", "exchanges/own/x"),
        ("c", "DELETE", "exchanges/own/x"),
        ("w", "POST", "exchanges/own/x/publish"),
        ("w", "POST", "exchanges/own/x/explain"),
        ("c", "PUT", "queues/own/q"),
        ("c", "DELETE", "queues/own/q"),
        ("r", "DELETE", "queues/own/q/contents"),
        ("r", "POST", "queues/own/q/get"),
        ("r", "GET", "queues/own/q/messages"),
        ("r", "POST", "queues/own/q/replay"),
        ("wr", "POST", "bindings/own/e/x/q/q"),
        ("wr", "DELETE", "bindings/own/e/x/q/q/k"),
    ] {
        for (name, _) in HOLDERS {
            let answer = broker.login(name, name).send(method, path, body(method, path, name));
            match needed.chars().all(|letter| name.contains(letter)) {
                true => (answer.json(), furnish(&broker.api(), &HOLDERS)).1,
                // RabbitMQ answers a refused publish with 400.
                false => answer.is(if path.ends_with("publish") { 400 } else { 401 }, "refused for user"),
            }
        }
    }
}
