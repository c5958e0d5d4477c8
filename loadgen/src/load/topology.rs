//! Declaring and deleting what a load needs.

use clap::ValueEnum;
use leveret::protocol::TableBuf;
use leveret::protocol::method::*;

use super::plan::Plan;
use super::routes::{self, Route};
use crate::net::Link;
use crate::settings::{self, Chore, Death};

/// The channel of every request on the control connection.
pub const CHANNEL: u16 = 1;
const DEDUPLICATION_CACHE: i64 = 100_000;

impl Plan {
    /// Also the name of the fanout exchange that leads to it.
    pub fn dead_letter_queue(&self, queue: usize) -> String {
        format!("{}-dead", self.queues[queue])
    }

    pub fn chore_queue(&self) -> String {
        format!("{}-chore", self.prefix)
    }

    /// The exchange that has the bindings.
    pub fn bound_exchange(&self) -> String {
        if self.settings.alternate { format!("{}-alternate", self.exchange) } else { self.exchange.clone() }
    }

    fn dead_letter_queues(&self) -> impl Iterator<Item = String> {
        (0..self.queues.len()).filter(|_| self.settings.dead_letter.is_some()).map(|n| self.dead_letter_queue(n))
    }

    pub fn declare_queues(&self, link: &mut Link) {
        for name in self.dead_letter_queues() {
            self.declare_exchange(link, &name, "fanout", TableBuf::new());
            self.declare_queue(link, &name, TableBuf::new());
            bind(link, &name, &name, &Route::default());
        }
        for (n, name) in self.queues.iter().enumerate() {
            if self.settings.predeclared {
                count(link, CHANNEL, name);
            } else {
                self.declare_queue(link, name, self.queue_arguments(n, &link.peer.product));
            }
        }
    }

    pub fn declare_routes(&self, link: &mut Link) {
        let settings = &self.settings;
        let Some(kind) = settings.exchange_type else { return };
        let (exchange, kind_name) = (self.bound_exchange(), kind.to_possible_value().expect("no type is hidden"));
        if settings.delay.is_some() {
            let arguments = TableBuf::new().with("x-delayed-type", kind_name.get_name());
            self.declare_exchange(link, &exchange, "x-delayed-message", arguments);
        } else {
            self.declare_exchange(link, &exchange, kind_name.get_name(), TableBuf::new());
        }
        if settings.alternate {
            self.declare_exchange(
                link,
                &self.exchange,
                "direct",
                TableBuf::new().with("alternate-exchange", &*exchange),
            );
        }
        for n in 0..routes::binding_count(settings) {
            bind(link, &self.queues[n % self.queues.len()], &exchange, &routes::binding(kind, n));
        }
        for (n, queue) in self.queues.iter().enumerate().filter(|_| settings.match_all) {
            bind(link, queue, &exchange, &(routes::common(self.queues.len(), n, "*"), TableBuf::new()));
        }
    }

    /// Deletes all but queues that the user named. Exchanges go first, and take their bindings with them at once.
    pub fn delete(&self, link: &mut Link) {
        let mut exchanges = vec![self.exchange.clone(), self.bound_exchange()];
        exchanges.dedup();
        for exchange in exchanges.into_iter().filter(|name| !name.is_empty()).chain(self.dead_letter_queues()) {
            link.call(CHANNEL, &ExchangeDelete { exchange: &exchange, ..Default::default() });
        }
        let own = self.queues.iter().filter(|_| self.settings.queue.is_none()).cloned();
        let chore = (self.settings.chore == Some(Chore::Queues)).then(|| self.chore_queue());
        for queue in own.chain(self.dead_letter_queues()).chain(chore) {
            delete(link, &queue);
        }
    }

    pub fn is_quorum(&self, product: &str) -> bool {
        self.settings.quorum_queue || (self.settings.synced && product == "RabbitMQ")
    }

    fn queue_arguments(&self, queue: usize, product: &str) -> TableBuf {
        let settings = &self.settings;
        let mut arguments = settings::table(&settings.queue_args);
        if settings.stream_queue {
            arguments.push("x-queue-type", "stream");
        } else if self.is_quorum(product) {
            arguments.push("x-queue-type", "quorum");
        }
        if let Some(levels) = settings.priorities {
            arguments.push("x-max-priority", i64::from(levels - 1));
        }
        if let Some(death) = settings.dead_letter {
            arguments.push("x-dead-letter-exchange", &*self.dead_letter_queue(queue));
            match death {
                Death::Expired => arguments.push("x-message-ttl", 1),
                Death::Overflow => arguments.push("x-max-length", settings.backlog as i64),
                Death::Rejected => {}
            }
        }
        if let Some(delay) = settings.retry {
            arguments.push("x-delayed-retry-type", "all");
            arguments.push("x-delayed-retry-min", i64::from(delay));
        }
        if settings.deduplicate {
            arguments.push("x-message-deduplication", true);
            arguments.push("x-cache-size", DEDUPLICATION_CACHE.max(settings.backlog as i64));
        }
        arguments
    }

    pub fn declare_queue(&self, link: &mut Link, queue: &str, arguments: TableBuf) {
        let (durable, arguments) = (self.settings.is_durable(), arguments.as_table());
        link.call(CHANNEL, &QueueDeclare { queue, durable, arguments, ..Default::default() });
    }

    fn declare_exchange(&self, link: &mut Link, exchange: &str, kind: &str, arguments: TableBuf) {
        let (durable, arguments) = (self.settings.is_durable(), arguments.as_table());
        link.call(CHANNEL, &ExchangeDeclare { exchange, kind, durable, arguments, ..Default::default() });
    }
}

pub fn bind(link: &mut Link, queue: &str, exchange: &str, (key, arguments): &Route) {
    link.call(CHANNEL, &QueueBind { queue, exchange, key, arguments: arguments.as_table(), ..Default::default() });
}

pub fn delete(link: &mut Link, queue: &str) {
    link.call(CHANNEL, &QueueDelete { queue, ..Default::default() });
}

/// Asks how many messages a queue holds. The answer is added to `link.peer.messages`.
pub fn count(link: &mut Link, channel: u16, queue: &str) {
    link.call(channel, &QueueDeclare { queue, passive: true, ..Default::default() });
}
