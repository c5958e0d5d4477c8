//! Policies: arguments that an operator gives to whatever matches a pattern.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::{Argument, lower};
use super::{Name, Pattern, QueueType};
use crate::protocol::{Exception, ReplyCode, TableBuf};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Name,
    pub name: Name,
    /// An operator policy caps what ordinary policies and arguments may ask for.
    pub operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: TableBuf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// Keys that RabbitMQ knows and that have no effect here: mirroring, federation, sharding and replica placement.
const INERT_KEYS: [&str; 13] = [
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "federation-upstream",
    "federation-upstream-set",
    "federation-upstream-pattern",
    "shards-per-node",
    "routing-key",
    "queue-master-locator",
    "target-group-size",
];

const OPERATOR_KEYS: [&str; 10] = [
    "expires",
    "message-ttl",
    "max-length",
    "max-length-bytes",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "delivery-limit",
    "overflow",
    "queue-version",
    "target-group-size",
];

impl Policy {
    pub fn check(&self) -> Result<(), Exception> {
        let refuse = |why| Err(ReplyCode::PreconditionFailed.because(format_args!("invalid {self}: {why}")));
        if self.definition.as_table().is_empty() {
            return refuse("its definition is empty".to_owned());
        }
        for (key, value) in self.definition.as_table().iter() {
            let (argument, key) = (Argument::of_policy_key(key), String::from_utf8_lossy(key));
            match argument {
                _ if self.operator && !OPERATOR_KEYS.contains(&&*key) && !key.starts_with("ha-") => {
                    return refuse(format!("'{key}' is not an operator policy setting"));
                }
                Some(argument) => argument.check(&key, value, self)?,
                None if INERT_KEYS.contains(&&*key) => {}
                None => return refuse(format!("'{key}' is not a policy setting")),
            }
        }
        Ok(())
    }

    /// The keys of the definition that do nothing in leveret.
    pub fn inert_keys(&self) -> impl Iterator<Item = &'static str> {
        INERT_KEYS.into_iter().filter(|key| self.definition.as_table().get(key).is_some())
    }

    fn matches(&self, name: &str, queue_type: QueueType) -> bool {
        let applies = match self.apply_to {
            ApplyTo::All => true,
            ApplyTo::Exchanges => queue_type == QueueType::Gate,
            ApplyTo::Queues => queue_type != QueueType::Gate,
            ApplyTo::ClassicQueues => queue_type == QueueType::Classic,
            ApplyTo::QuorumQueues => queue_type == QueueType::Quorum,
            ApplyTo::Streams => queue_type == QueueType::Stream,
        };
        applies && self.pattern.matches(name)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "policy '{}' in vhost '{}'", self.name, self.vhost)
    }
}

/// What the policies give to one queue or exchange.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Effective {
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    pub definition: TableBuf,
}

impl Effective {
    /// Of each sort, only the matching policy of the highest priority counts. [`QueueType::Gate`] asks for an exchange.
    pub(super) fn of(policies: &[Arc<Policy>], name: &str, queue_type: QueueType) -> Option<Arc<Self>> {
        let [policy, operator] = [false, true].map(|operator| {
            let matching =
                policies.iter().filter(|policy| policy.operator == operator && policy.matches(name, queue_type));
            matching.min_by_key(|policy| (Reverse(policy.priority), &policy.name))
        });
        policy.or(operator)?;
        let [wishes, caps] =
            [policy, operator].map(|policy| policy.map(|policy| policy.definition.as_table()).unwrap_or_default());
        let capped = wishes.iter().map(|(key, wish)| (key, caps.get(key).map_or(wish, |cap| lower(wish, cap))));
        let merged: TableBuf = capped.chain(caps.iter().filter(|(key, _)| wishes.get(key).is_none())).collect();
        Some(Arc::new(Self {
            policy: policy.map(|policy| policy.name.clone()),
            operator_policy: operator.map(|policy| policy.name.clone()),
            definition: merged.as_table().sorted(),
        }))
    }
}
