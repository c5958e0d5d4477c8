//! Explaining a route, without publishing.

use serde_json::{Value as Json, json};

use super::messages::Publication;
use super::{bindings, exchanges};
use crate::admin::describe::merged;
use crate::admin::error::Error;
use crate::admin::http::{Answer, Request, reply};
use crate::admin::json::{of_bytes, of_value};
use crate::protocol::Value;
use crate::routing::{Envelope, Flaw};
use crate::topology::{Binding, Explanation, Step, Vhost};

pub async fn explain(request: Request) -> Answer {
    let (draft, exchange) = (Publication::draft(&request, true)?, exchanges::exchange(&request)?);
    let envelope = draft.message().envelope();
    reply(request.with_vhost(|vhost| {
        Publication::check(&request, vhost, draft.message())?;
        if exchange.internal {
            return Err(Error::bad_request(format_args!("cannot publish to internal {exchange}")));
        }
        let explanation = vhost.explain(exchange, envelope);
        let steps = explanation.steps.iter().map(|step| describe(step, &explanation, vhost, envelope));
        Ok(json!({
            "routed": !explanation.queues.is_empty(),
            "queues": explanation.queues,
            "steps": Json::from_iter(steps),
            "truncated": explanation.truncated,
        }))
    })?)
}

fn describe(step: &Step, whole: &Explanation, vhost: &Vhost, envelope: Envelope) -> Json {
    let (exchange, from) = (&step.exchange, step.from.map(|from| &whole.steps[from]));
    let near = |binding: &Binding| {
        let flaws = step.miss(binding, envelope).map(|miss| miss.flaws).unwrap_or_default();
        merged(bindings::row(binding), json!({ "mismatches": Json::from_iter(flaws.iter().map(mismatch)) }))
    };
    json!({
        "exchange": exchange.name,
        "type": exchange.type_name,
        "via": from.map_or("publish", |from| if from.alternate.is_some() { "alternate" } else { "binding" }),
        "from": from.map(|from| &from.exchange.name),
        "delay": step.delay,
        "deduplication_header": step.deduplication_header,
        "bindings": step.bindings,
        "matched": Json::from_iter(step.matched.iter().map(|binding| bindings::row(binding))),
        "nearest": Json::from_iter(step.nearest.iter().map(|binding| near(binding))),
        "alternate_exchange": step.alternate.as_ref().map(|name| {
            json!({ "name": name, "exists": vhost.exchange(name).is_some() })
        }),
    })
}

fn mismatch(flaw: &Flaw) -> Json {
    match *flaw {
        Flaw::Word { position, expected, found } => {
            let reason = match (expected.map(Value::Str), found.map(Value::Str)) {
                (Some(expected), Some(found)) => format!("word {position} is {found}, not {expected}"),
                (Some(expected), None) => format!("{expected} is missing as word {position}"),
                (None, found) => format!("word {position}, {}, is one too many", found.unwrap_or(Value::Void)),
            };
            json!({ "word": position, "expected": expected.map(of_bytes), "found": found.map(of_bytes), "reason": reason })
        }
        Flaw::Header { name, expected, found } => {
            let reason = match found {
                Some(found) => format!("header {} is {found}, not {expected}", Value::Str(name)),
                None => format!("header {} is missing", Value::Str(name)),
            };
            let (expected, found) = (of_value(expected), found.map(of_value));
            json!({ "header": of_bytes(name), "expected": expected, "found": found, "reason": reason })
        }
    }
}
