//! Writing definitions: in a fixed order and one thing a line, so that two exports can be compared as text.

use std::fmt::Write;

use serde_json::{Value as Json, json};

use crate::admin::describe;
use crate::connection::RABBITMQ_VERSION;
use crate::topology::{Binding, QueueDefinition, Target, Topology, Vhost};

struct File {
    text: String,
    /// The things of a single vhost's file do not name it, so that they can be imported into another.
    names_vhosts: bool,
}

pub fn export(topology: &Topology) -> String {
    let (users, mut vhosts) = (topology.users_by_name(), Vec::from_iter(topology.vhosts()));
    vhosts.sort_unstable_by_key(|vhost| vhost.name());
    let mut file = File::new(json!({ "rabbitmq_definition_format": "cluster", "global_parameters": [] }), true);
    file.section("users", users.iter().map(|user| describe::user(user)));
    file.section("vhosts", vhosts.iter().map(|vhost| describe::vhost(&vhost.definition)));
    file.section("permissions", users.iter().flat_map(|user| describe::permissions(user)));
    file.section("topic_permissions", users.iter().flat_map(|user| describe::topic_permissions(user)));
    file.finish(&vhosts)
}

pub fn export_vhost(vhost: &Vhost) -> String {
    let head = json!({
        "rabbitmq_definition_format": "single_virtual_host",
        "original_vhost_name": vhost.name(),
        "description": vhost.definition.description,
        "metadata": describe::vhost(&vhost.definition)["metadata"],
    });
    File::new(head, false).finish(&[vhost])
}

impl File {
    fn new(head: Json, names_vhosts: bool) -> Self {
        let versions = json!({
            "rabbit_version": RABBITMQ_VERSION,
            "rabbitmq_version": RABBITMQ_VERSION,
            "product_name": "leveret",
            "product_version": env!("CARGO_PKG_VERSION"),
        });
        let mut text = describe::merged(head, versions).to_string();
        text.pop();
        Self { text, names_vhosts }
    }

    fn section(&mut self, name: &str, things: impl Iterator<Item = Json>) {
        _ = write!(self.text, ",\n\"{name}\":[");
        for (index, mut thing) in things.enumerate() {
            if let (Json::Object(fields), false) = (&mut thing, self.names_vhosts) {
                fields.remove("vhost");
            }
            _ = write!(self.text, "{}\n  {thing}", if index == 0 { "" } else { "," });
        }
        self.text.push(']');
    }

    /// Exclusive queues, and the exchanges that every vhost has, are left out.
    fn finish(mut self, vhosts: &[&Vhost]) -> String {
        self.section("parameters", vhosts.iter().flat_map(|vhost| describe::parameters(vhost)));
        let policies = vhosts.iter().flat_map(|vhost| vhost.policies()).filter(|policy| !policy.operator);
        self.section("policies", policies.map(|policy| describe::policy(policy)));
        let queues = vhosts.iter().flat_map(|vhost| vhost.queues(None)).filter(|queue| queue.owner.is_none());
        self.section("queues", queues.map(|queue| describe_queue(queue)));
        let exchanges = vhosts.iter().flat_map(|vhost| vhost.exchanges(None)).filter(|it| !it.name.starts_with("amq."));
        self.section("exchanges", exchanges.map(|exchange| describe::exchange(exchange)));
        let bindings = vhosts.iter().flat_map(|vhost| vhost.bindings().filter(|binding| is_shared(vhost, binding)));
        self.section("bindings", bindings.map(|binding| describe::binding(binding)));
        self.text + "}\n"
    }
}

fn describe_queue(queue: &QueueDefinition) -> Json {
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": describe::queue_arguments(queue),
    })
}

fn is_shared(vhost: &Vhost, binding: &Binding) -> bool {
    !matches!(&binding.target, Target::Queue(name) if vhost.queue(name).is_some_and(|queue| queue.owner.is_some()))
}
