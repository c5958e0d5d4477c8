//! A channel as an operator sees it.

use super::{Channel, Confirms, State};
use crate::mail::{ChannelReport, ConsumerReport};

impl Channel {
    /// `None` if the broker has closed it.
    pub fn report(&self) -> Option<ChannelReport> {
        let consumers = self.consumers.subscribed().filter_map(|consumer| {
            let (wish, arguments) = &**consumer.wish.as_ref()?;
            Some(ConsumerReport {
                id: consumer.id,
                tag: consumer.tag.clone(),
                queue: consumer.queue.name.clone(),
                no_ack: consumer.no_ack,
                exclusive: wish.exclusive,
                prefetch: wish.prefetch,
                arguments: arguments.clone(),
            })
        });
        let transaction = self.transaction.as_ref();
        (self.state != State::Closing).then(|| ChannelReport {
            number: self.number(),
            confirming: self.confirms.is_some() && transaction.is_none(),
            transactional: transaction.is_some(),
            prefetch: self.prefetch,
            global_prefetch: self.shared.limit,
            unacked: self.unacked.len() as u64,
            unconfirmed: self.confirms.as_ref().map_or(0, Confirms::unconfirmed) as u64,
            uncommitted: transaction.map_or(0, |transaction| transaction.uncommitted()) as u64,
            uncommitted_acks: transaction.map_or(0, |transaction| transaction.settlements.len()) as u64,
            counters: self.counters,
            consumers: consumers.collect(),
        })
    }
}
