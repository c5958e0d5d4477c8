//! Exchanges.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Columns, Listed, Request, no_content, stored};
use crate::admin::specs::ExchangeSpec;
use crate::admin::stats::Span;
use crate::admin::{Admin, describe, json};
use crate::topology::{Change, ExchangeDefinition, Vhost};

impl Listed for Arc<ExchangeDefinition> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    async fn describe(admin: &Admin, exchanges: &[Self], _: &Columns) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        for exchanges in exchanges.chunk_by(|a, b| a.vhost == b.vhost) {
            let names = Vec::from_iter(exchanges.iter().map(|exchange| exchange.name.clone()));
            let traffic = admin.office.traffic(&exchanges[0].vhost, &names).await?;
            let gates = Vec::from_iter(exchanges.iter().filter_map(|exchange| exchange.gate));
            let mut gates = admin.office.queue_reports(&gates).await?.into_iter();
            let (then, span) = admin.baseline();
            for (exchange, traffic) in exchanges.iter().zip(traffic) {
                let mut row = describe::exchange(exchange);
                if traffic != [0; 2] {
                    let before = then.exchanges.get(&(exchange.vhost.clone(), exchange.name.clone()));
                    row["message_stats"] = message_stats(traffic, before.copied().unwrap_or_default(), span);
                }
                if let Some(gate) = exchange.gate.and_then(|_| gates.next()?) {
                    row["messages_delayed"] = json!(gate.depth.ready.count + gate.depth.taken.count);
                }
                if let Some(effective) = &exchange.policy {
                    row["policy"] = json!(effective.policy);
                    row["effective_policy_definition"] = json::of_table(effective.definition.as_table());
                }
                rows.push(row);
            }
        }
        Ok(rows)
    }
}

fn message_stats(now: [u64; 2], then: [u64; 2], span: Span) -> Json {
    span.counters([("publish_in", now[0], then[0]), ("publish_out", now[1], then[1])])
}

fn default_exchange(vhost: &Vhost) -> Arc<ExchangeDefinition> {
    Arc::new(ExchangeDefinition::new(vhost.name().clone(), "", "direct"))
}

/// The one in the path.
pub fn exchange(request: &Request) -> Result<Arc<ExchangeDefinition>> {
    request.with_vhost(|vhost| match request.exchange_name() {
        "" => Ok(default_exchange(vhost)),
        name => vhost.exchange(name).cloned().ok_or_else(Error::not_found),
    })
}

pub async fn list(request: Request) -> Answer {
    let all = |vhost: &Vhost, found: &mut Vec<_>| {
        found.push(default_exchange(vhost));
        found.extend(vhost.exchanges(None).cloned());
    };
    request.list(request.gather(all)?).await
}

pub async fn show(request: Request) -> Answer {
    request.show(request.describe(exchange(&request)?).await?)
}

pub async fn put(request: Request) -> Answer {
    let (mut spec, existed) = (request.json::<ExchangeSpec>()?, exchange(&request).is_ok());
    (spec.vhost, spec.name) = (request.path("vhost").into(), request.path("exchange").into());
    request.change(Change::DeclareExchange(spec.definition()?)).await?;
    stored(existed)
}

pub async fn delete(request: Request) -> Answer {
    let exchange = exchange(&request)?;
    let (vhost, name) = (exchange.vhost.clone(), exchange.name.clone());
    request.change(Change::DeleteExchange { vhost, name, if_unused: request.flag("if-unused")? }).await?;
    no_content()
}
