//! Virtual hosts, users, permissions and policies.

use std::sync::Arc;

use super::{Editor, Ruling, STEP, go_on, step_of};
use crate::protocol::{Exception, ReplyCode};
use crate::topology::{
    Change, Edit, Effective, ExchangeDefinition, Name, Outcome, Password, Permission, Policy, QueueDefinition,
    QueueType, Target, TopicPermission, User, VhostDefinition,
};

const DONE: Outcome = Outcome::Done { durable: true };

const BUILT_IN_EXCHANGES: [(&str, &str); 6] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.rabbitmq.trace", "topic"),
];

impl Editor<'_> {
    pub(super) fn put_vhost(&mut self, mut definition: VhostDefinition) -> Outcome {
        let vhost = definition.name.clone();
        if let Ok(current) = self.topology.vhost(&vhost) {
            definition.connections = current.definition.connections.clone();
        }
        self.edit(Edit::PutVhost(Arc::new(definition)));
        for (name, type_name) in BUILT_IN_EXCHANGES {
            if self.topology.vhosts[&vhost].exchange(name).is_none() {
                let internal = name == "amq.rabbitmq.trace";
                self.put_exchange(ExchangeDefinition {
                    internal,
                    ..ExchangeDefinition::new(vhost.clone(), name, type_name)
                });
            }
        }
        DONE
    }

    /// Permissions go first, which closes the vhost's connections, so nothing is added while the rest goes.
    pub(super) fn delete_vhost(&mut self, name: Name) -> Ruling {
        self.topology.vhost(&name)?;
        let users: Vec<_> = self.topology.users().filter(|user| user.has_rules_for(&name)).cloned().collect();
        for user in users {
            self.change_user(&user.name, |user| {
                user.permissions.remove(&name);
                user.topic_permissions.remove(&name);
            })?;
        }
        let start = self.edits.len();
        while self.edits.len() - start < STEP {
            let vhost = &self.topology.vhosts[&name];
            let (queue, exchange) = (vhost.queues(None).next().cloned(), vhost.exchanges(None).next().cloned());
            if let Some(queue) = queue {
                self.drop_queue(&queue);
            } else if let Some(exchange) = exchange {
                self.drop_exchange(&exchange);
            } else if let Some(policy) = vhost.policies().last() {
                self.edit(Edit::DropPolicy(policy.clone()));
            } else {
                self.edit(Edit::DropVhost(name));
                return Ok(DONE);
            }
        }
        Ok(go_on(Change::DeleteVhost(name)))
    }

    pub(super) fn put_user(&mut self, name: Name, password: Option<Password>, tags: Vec<Name>) -> Outcome {
        let mut user = self.topology.user(&name).map_or_else(|| User::new(name), |user| User::clone(user));
        user.tags = tags;
        user.password = password.unwrap_or(user.password);
        self.edit(Edit::PutUser(Arc::new(user)));
        DONE
    }

    pub(super) fn delete_user(&mut self, name: Name) -> Ruling {
        self.user(&name)?;
        self.edit(Edit::DropUser(name));
        Ok(DONE)
    }

    pub(super) fn set_permission(&mut self, user: &str, vhost: Name, permission: Option<Permission>) -> Ruling {
        self.topology.vhost(&vhost)?;
        self.change_user(user, |user| match permission {
            Some(permission) => drop(user.permissions.insert(vhost, permission)),
            None => drop(user.permissions.remove(&vhost)),
        })
    }

    pub(super) fn set_topic_permission(
        &mut self,
        user: &str,
        vhost: Name,
        exchange: Option<Name>,
        permission: Option<TopicPermission>,
    ) -> Ruling {
        self.topology.vhost(&vhost)?;
        self.change_user(user, |user| {
            let permissions = user.topic_permissions.entry(vhost).or_default();
            match (exchange, permission) {
                (Some(exchange), Some(permission)) => drop(permissions.insert(exchange, permission)),
                (Some(exchange), None) => drop(permissions.remove(&exchange)),
                (None, _) => permissions.clear(),
            }
            user.topic_permissions.retain(|_, permissions| !permissions.is_empty());
        })
    }

    fn user(&self, name: &str) -> Result<&Arc<User>, Exception> {
        self.topology.user(name).ok_or_else(|| ReplyCode::NotFound.because(format_args!("no user '{name}'")))
    }

    fn change_user(&mut self, name: &str, change: impl FnOnce(&mut User)) -> Ruling {
        let mut user = User::clone(self.user(name)?);
        change(&mut user);
        self.edit(Edit::PutUser(Arc::new(user)));
        Ok(DONE)
    }

    pub(super) fn put_policy(&mut self, policy: Arc<Policy>) -> Ruling {
        let vhost = self.topology.vhost(&policy.vhost)?.name().clone();
        policy.check()?;
        self.edit(Edit::PutPolicy(policy));
        self.apply_policies(vhost, None)
    }

    pub(super) fn delete_policy(&mut self, vhost: Name, name: &str, operator: bool) -> Ruling {
        let host = self.topology.vhost(&vhost)?;
        let policy = host.policies().iter().find(|policy| (&*policy.name, policy.operator) == (name, operator));
        self.edit(Edit::DropPolicy(policy.ok_or_else(|| host.missing("policy", name))?.clone()));
        self.apply_policies(vhost, None)
    }

    /// Exchanges first, then queues.
    pub(super) fn apply_policies(&mut self, vhost: Name, after: Option<Target>) -> Ruling {
        let host = self.topology.vhost(&vhost)?;
        let policies = host.policies().to_vec();
        let after = match after {
            Some(Target::Queue(after)) => {
                let (queues, more) = step_of(host.queues(Some(&after)));
                for queue in &queues {
                    let policy = Effective::of(&policies, &queue.name, queue.queue_type);
                    if policy != queue.policy {
                        self.edit(Edit::UpdateQueue(Arc::new(QueueDefinition {
                            policy,
                            ..QueueDefinition::clone(queue)
                        })));
                    }
                }
                match queues.last() {
                    Some(last) if more => Target::Queue(last.name.clone()),
                    _ => return Ok(DONE),
                }
            }
            after => {
                let after = if let Some(Target::Exchange(name)) = &after { Some(&**name) } else { None };
                let (exchanges, more) = step_of(host.exchanges(after));
                for exchange in &exchanges {
                    let policy = Effective::of(&policies, &exchange.name, QueueType::Gate);
                    if policy != exchange.policy {
                        self.put_exchange(ExchangeDefinition { policy, ..ExchangeDefinition::clone(exchange) });
                    }
                }
                match exchanges.last() {
                    Some(last) if more => Target::Exchange(last.name.clone()),
                    _ => Target::Queue("".into()),
                }
            }
        };
        Ok(go_on(Change::ApplyPolicies { vhost, after: Some(after) }))
    }
}
