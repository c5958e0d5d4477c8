//! Answers to an operator's queries.

use super::Shard;
use crate::mail::{Query, Reply, Report, Totals};
use crate::protocol::{MethodId, ReplyCode};

/// A page of connections ends once it has this many of them, their channels and their consumers.
const PAGE_ENTRIES: usize = 256;

impl Shard {
    pub(super) fn answer(&mut self, query: Query) -> Reply {
        let Self { world, host, clients, .. } = self;
        Reply::Report(match query {
            Query::Ping => return Reply::Done,
            Query::Close { connection, .. } if !clients.is_open(connection) => return Reply::Gone,
            Query::Close { connection, reason } => {
                let exception = ReplyCode::ConnectionForced.because(reason);
                clients.mail(connection, world, |connection, cx| connection.close(exception, MethodId::default(), cx));
                return Reply::Done;
            }
            Query::Totals => {
                let common = &clients.common;
                let (counters, churn, unrouted) =
                    (common.counters, common.churn, common.unrouted.iter().cloned().collect());
                Report::Totals(Box::new(Totals { counters, churn, unrouted, effort: self.effort, ..host.totals() }))
            }
            Query::Queues(uids) => Report::Queues(host.reports(&uids)),
            Query::Exchanges { vhost, names } => {
                let routes = world.topology.vhost(&vhost).ok().map(|vhost| vhost.routes());
                Report::Exchanges(
                    names.iter().map(|name| routes.map_or([0; 2], |routes| routes.traffic(name))).collect(),
                )
            }
            Query::Connections { from } => {
                let (mut page, mut entries, mut open) = (Vec::new(), 0, clients.open_from(from as usize));
                while entries < PAGE_ENTRIES
                    && let Some(report) = open.next().map(|connection| connection.report(&clients.common))
                {
                    entries += 1 + report.channels.iter().map(|channel| 1 + channel.consumers.len()).sum::<usize>();
                    page.push(report);
                }
                Report::Connections(page, open.next().map(|connection| connection.id().slot))
            }
        })
    }
}
