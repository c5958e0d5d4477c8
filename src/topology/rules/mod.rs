//! The rules for changing the topology, with RabbitMQ's refusals.

mod administration;
mod bindings;
mod declarations;

pub use declarations::{refuse_default_exchange, refuse_reserved};

use std::sync::Arc;

use super::{Change, Edit, Outcome, Topology};
use crate::protocol::Exception;
use crate::routing::QueueId;

/// How many things one step of a large job touches, so that no turn of any shard is long.
const STEP: usize = 32;

type Ruling = Result<Outcome, Exception>;

impl Topology {
    /// Carries out a change, or one step of it, and appends what it did to `edits`. A refusal changes nothing.
    pub fn execute(&mut self, change: Change, edits: &mut Vec<Edit>) -> Ruling {
        let mut editor = Editor { topology: self, edits };
        match change {
            Change::DeclareExchange(exchange) => editor.declare_exchange(exchange),
            Change::DeleteExchange { vhost, name, if_unused } => editor.delete_exchange(vhost, name, if_unused),
            Change::DeclareQueue(queue) => editor.declare_queue(queue),
            Change::ForgetQueue(queue) => Ok(editor.forget_queue(queue)),
            Change::Bind { binding, by } => editor.bind(binding, by),
            Change::Unbind { binding, by } => editor.unbind(&binding, by),
            Change::PutVhost(definition) => Ok(editor.put_vhost(definition)),
            Change::DeleteVhost(name) => editor.delete_vhost(name),
            Change::PutUser { name, password, tags } => Ok(editor.put_user(name, password, tags)),
            Change::DeleteUser(name) => editor.delete_user(name),
            Change::SetPermission { user, vhost, permission } => editor.set_permission(&user, vhost, permission),
            Change::SetTopicPermission { user, vhost, exchange, permission } => {
                editor.set_topic_permission(&user, vhost, exchange, permission)
            }
            Change::PutPolicy(policy) => editor.put_policy(policy),
            Change::DeletePolicy { vhost, name, operator } => editor.delete_policy(vhost, &name, operator),
            Change::ApplyPolicies { vhost, after } => editor.apply_policies(vhost, after),
        }
    }
}

/// Applies each edit as it is made, so that later rules see it.
struct Editor<'a> {
    topology: &'a mut Topology,
    edits: &'a mut Vec<Edit>,
}

impl Editor<'_> {
    fn edit(&mut self, edit: Edit) {
        self.topology.apply(&edit);
        self.edits.push(edit);
    }

    fn new_queue_id(&mut self, lasting: bool) -> QueueId {
        self.topology.last_uid += 1;
        self.topology.placement.place(self.topology.last_uid, lasting)
    }
}

/// The first step's worth of `things`, and whether more follow.
fn step_of<'a, T: 'a>(mut things: impl Iterator<Item = &'a Arc<T>>) -> (Vec<Arc<T>>, bool) {
    (things.by_ref().take(STEP).cloned().collect(), things.next().is_some())
}

fn go_on(rest: Change) -> Outcome {
    Outcome::Continue(Box::new(rest))
}
