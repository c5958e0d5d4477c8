//! Things of the topology as JSON. The API and a definitions file show them alike.

use serde_json::{Value as Json, json};

use super::json::of_table;
use crate::topology::{Binding, ExchangeDefinition, Policy, QueueDefinition, Target, User, Vhost, VhostDefinition};

/// The fields of both objects.
pub fn merged(mut object: Json, more: Json) -> Json {
    if let (Json::Object(object), Json::Object(mut more)) = (&mut object, more) {
        object.append(&mut more);
    }
    object
}

pub fn vhost(vhost: &VhostDefinition) -> Json {
    let metadata = json!({
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type.name(),
    });
    merged(json!({ "name": vhost.name, "metadata": metadata }), metadata)
}

/// `None` if it has no limit.
pub fn limits(vhost: &VhostDefinition) -> Option<Json> {
    let limits = [("max-connections", vhost.max_connections), ("max-queues", vhost.max_queues)];
    let set: Vec<_> = limits.into_iter().filter_map(|(name, limit)| Some((name, limit?))).collect();
    (!set.is_empty()).then(|| set.into_iter().collect())
}

pub fn user(user: &User) -> Json {
    json!({
        "name": user.name,
        "password_hash": user.password.hash,
        "hashing_algorithm": user.password.algorithm,
        "tags": user.tags,
        "limits": {},
    })
}

pub fn permissions(user: &User) -> Vec<Json> {
    let rules = user.permissions.iter();
    rules.map(|(vhost, rule)| merged(json!({ "user": user.name, "vhost": vhost }), json!(rule))).collect()
}

pub fn topic_permissions(user: &User) -> Vec<Json> {
    let rules = user.topic_permissions.iter().flat_map(|(vhost, rules)| rules.iter().map(move |rule| (vhost, rule)));
    let subject = |vhost, exchange| json!({ "user": user.name, "vhost": vhost, "exchange": exchange });
    rules.map(|(vhost, (exchange, rule))| merged(subject(vhost, exchange), json!(rule))).collect()
}

pub fn policy(policy: &Policy) -> Json {
    merged(json!({ "vhost": policy.vhost, "name": policy.name }), rule_of(policy))
}

fn rule_of(policy: &Policy) -> Json {
    json!({
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": of_table(policy.definition.as_table()),
        "priority": policy.priority,
    })
}

/// What RabbitMQ keeps as runtime parameters: a vhost's limits, and its operator policies.
pub fn parameters(vhost: &Vhost) -> Vec<Json> {
    let parameter = |component, name: &str, value| json!({ "vhost": vhost.name(), "component": component, "name": name, "value": value });
    let policies = vhost.policies().iter().filter(|policy| policy.operator);
    let policies = policies.map(|policy| parameter("operator_policy", &policy.name, rule_of(policy)));
    limits(&vhost.definition)
        .map(|value| parameter("vhost-limits", "limits", value))
        .into_iter()
        .chain(policies)
        .collect()
}

pub fn exchange(exchange: &ExchangeDefinition) -> Json {
    json!({
        "name": exchange.name,
        "vhost": exchange.vhost,
        "type": exchange.type_name,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": of_table(exchange.arguments.as_table()),
    })
}

/// With its type, so that an import does not depend on the vhost's default.
pub fn queue_arguments(queue: &QueueDefinition) -> Json {
    merged(of_table(queue.arguments.as_table()), json!({ "x-queue-type": queue.queue_type.name() }))
}

pub fn binding(binding: &Binding) -> Json {
    let (kind, destination) = match &binding.target {
        Target::Queue(name) => ("queue", name),
        Target::Exchange(name) => ("exchange", name),
    };
    json!({
        "source": binding.source,
        "vhost": binding.vhost,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.key,
        "arguments": of_table(binding.arguments.as_table()),
    })
}
