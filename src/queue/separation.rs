//! What a queue does when a part of its cluster is out of reach.

use super::{Context, Queue};
use crate::mail::{Address, Scope};

impl Queue {
    /// Clients there have gone, as far as this queue can tell, and what it forwarded there may not have arrived.
    pub fn lose(&mut self, scope: Scope, cx: &mut Context) {
        let is_there = |address: Address| address.connection.shard.scope() == scope;
        self.getters.retain(|getter| !is_there(getter.address));
        self.browsers.retain(|browser| !is_there(browser.viewer.address));
        if let Some(answer) = &mut self.ending {
            answer.take_if(|(to, _)| is_there(*to));
        }
        let gone: Vec<_> =
            self.consumers.iter().filter(|consumer| is_there(consumer.address)).map(|consumer| consumer.id).collect();
        let mut unsubscribed = false;
        for consumer in gone {
            unsubscribed |= self.dismiss_consumer(consumer, true, cx);
        }
        if unsubscribed && self.is_abandoned() {
            self.end(None, cx);
        }
        self.callers.iter_mut().for_each(|callers| callers.lose(scope));
        self.resend_flights(scope);
        self.abandon_replay(scope);
    }
}
