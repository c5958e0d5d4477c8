//! What an overview shows beyond RabbitMQ's: the last minutes, and what needs looking into.

use std::cmp::Reverse;

use ahash::HashSet;
use serde_json::{Value as Json, json};

use crate::admin::describe::merged;
use crate::admin::http::{Answer, Request, reply};
use crate::admin::json::of_bytes;
use crate::mail::{Totals, Unrouted};
use crate::topology::Access;

const MAX_UNROUTABLE: usize = 100;

/// One point a second, of those after `since`.
pub async fn history(request: Request) -> Answer {
    let (since, stats) = (request.query("since")?.unwrap_or(0), request.admin.stats.lock());
    let pairs = stats.samples.iter().zip(stats.samples.iter().skip(1)).filter(|(_, now)| now.time > since);
    reply(Json::from_iter(pairs.map(|(then, now)| now.point(then))))
}

/// The latest first. Keys are shown to those who may publish to their exchange, or bind from it.
fn unroutable_of(request: &Request, totals: Vec<Totals>) -> Vec<Json> {
    let mut all = Vec::from_iter(totals.into_iter().flat_map(|shard| shard.unrouted));
    all.extend(request.admin.stats.lock().unrouted.iter().cloned());
    all.sort_by_key(|it| Reverse(it.time));
    let mut seen = HashSet::default();
    let is_shown = |it: &&Unrouted| {
        let may = |access| request.user.check(access, &it.vhost, "exchange", &String::from_utf8_lossy(&it.exchange));
        request.optional("vhost").is_none_or(|vhost| vhost == &*it.vhost)
            && may(Access::Read).or_else(|_| may(Access::Write)).is_ok()
    };
    let shown = all.iter().filter(is_shown).filter(|it| seen.insert((&it.vhost, &it.exchange, &it.key)));
    let describe = |it: &Unrouted| json!({ "vhost": it.vhost, "exchange": of_bytes(&it.exchange), "routing_key": of_bytes(&it.key), "time": it.time });
    shown.take(MAX_UNROUTABLE).map(describe).collect()
}

pub async fn unroutable(request: Request) -> Answer {
    request.optional("vhost").map(|_| request.with_vhost(|_| Ok(()))).transpose()?;
    request.list(unroutable_of(&request, request.admin.office.all_totals().await?)).await
}

pub async fn attention(request: Request) -> Answer {
    let (admin, mut growing, mut replays) = (&request.admin, Vec::new(), Vec::new());
    let mut queues = {
        let stats = admin.stats.lock();
        let grown = stats.censuses[1].0.growing.iter().map(|(queue, rate)| (queue.clone(), Some(*rate)));
        Vec::from_iter(grown.chain(stats.replaying.values().map(|queue| (queue.clone(), None))))
    };
    queues.retain(|(queue, _)| request.may_see(&queue.vhost));
    let reports = admin.office.queue_reports(&Vec::from_iter(queues.iter().map(|(queue, _)| queue.id))).await?;
    for ((queue, rate), report) in queues.iter().zip(reports).filter_map(|(it, report)| Some((it, report?))) {
        let (row, depth) = (json!({ "vhost": queue.vhost, "name": queue.name }), report.depth);
        match (rate, report.replay) {
            (Some(rate), _) if depth.consumers == 0 && depth.ready.count > 0 => {
                growing.push(merged(row, json!({ "messages_ready": depth.ready.count, "rate": rate })));
            }
            (None, Some(progress)) => replays.push(merged(row, json!(progress))),
            _ => {}
        }
    }
    let totals = admin.office.all_totals().await?;
    let held = |low_disk| totals.iter().filter(|it| it.low_disk == low_disk).map(|it| it.held).sum::<u64>();
    let disk = json!({
        "low_disk": totals.iter().any(|shard| shard.low_disk),
        "blocked_publishers": held(true),
        "slowed_publishers": held(false),
    });
    let unroutable = unroutable_of(&request, totals);
    reply(merged(disk, json!({ "growing_queues": growing, "replays": replays, "unroutable": unroutable })))
}
