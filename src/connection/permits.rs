//! What a connection's user may do, with the answers for publishing remembered.

use std::sync::Arc;

use ahash::{HashMap, HashSet};

use crate::protocol::Exception;
use crate::topology::{Access, Pattern, User, Vhost, VhostDefinition};

const MAX_REMEMBERED: usize = 1024;

pub struct Permits {
    pub user: Arc<User>,
    pub vhost: Arc<VhostDefinition>,
    writes_anywhere: bool,
    /// The exchanges that the user is known to be allowed to publish to.
    exchanges: HashMap<Box<[u8]>, Option<Box<Topics>>>,
}

/// A topic permission, and keys that have passed it.
struct Topics {
    pattern: Pattern,
    keys: HashSet<Box<[u8]>>,
}

impl Permits {
    pub fn new(user: Arc<User>, vhost: Arc<VhostDefinition>) -> Self {
        let writes_anywhere =
            user.permissions.get(&vhost.name).is_some_and(|permission| permission.write.allows_everything())
                && !user.topic_permissions.contains_key(&vhost.name);
        Self { user, vhost, writes_anywhere, exchanges: HashMap::default() }
    }

    pub fn queue(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.user.check(access, &self.vhost.name, "queue", name)
    }

    pub fn exchange(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.user.check(access, &self.vhost.name, "exchange", name)
    }

    #[inline]
    pub fn publish(&mut self, exchange: &[u8], key: &[u8], vhost: &Vhost) -> Result<(), Exception> {
        if self.writes_anywhere {
            return Ok(());
        }
        match self.exchanges.get(exchange) {
            Some(None) => Ok(()),
            Some(Some(topics)) if topics.keys.contains(key) => Ok(()),
            _ => self.learn(exchange, key, vhost),
        }
    }

    fn learn(&mut self, exchange: &[u8], key: &[u8], vhost: &Vhost) -> Result<(), Exception> {
        let (name, text) = (String::from_utf8_lossy(exchange), String::from_utf8_lossy(key));
        if !self.exchanges.contains_key(exchange) {
            self.exchange(Access::Write, &name)?;
            let pattern = self.user.topic_pattern(Access::Write, vhost.name(), &name)?;
            if self.exchanges.len() >= MAX_REMEMBERED {
                self.exchanges.clear();
            }
            self.exchanges
                .insert(exchange.into(), pattern.map(|pattern| Box::new(Topics { pattern, keys: HashSet::default() })));
        }
        let Some(Some(topics)) = self.exchanges.get_mut(exchange) else { return Ok(()) };
        if !topics.pattern.allows(&text) {
            return self.user.check_topic(Access::Write, vhost, &name, &text);
        }
        if topics.keys.len() >= MAX_REMEMBERED {
            topics.keys.clear();
        }
        topics.keys.insert(key.into());
        Ok(())
    }
}
