//! Messages: publishing, getting, browsing, and replaying dead letters.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::exchanges;
use crate::admin::error::{Error, Result};
use crate::admin::http::{Answer, Request, reply};
use crate::admin::json::{self, Arguments, Integer};
use crate::admin::office::Fetched;
use crate::admin::specs::short_string;
use crate::connection::FRAME_MAX;
use crate::mail::{Command, ReplayRequest, Reply, Report, Run, Verdict, flags_of};
use crate::protocol::{Exception, Properties, Property, Table, Value};
use crate::routing::Scratch;
use crate::store::Message;
use crate::store::message::{Draft, MAX_BODY_BYTES};
use crate::topology::{Access, Name, Vhost};

const MAX_GET_COUNT: i64 = 50_000;
const DEFAULT_BROWSE_LIMIT: u32 = 20;
const MAX_BROWSE_LIMIT: u32 = 1000;
/// They must fit the largest frame, beside the rest of a content header.
const MAX_PROPERTY_BYTES: usize = FRAME_MAX as usize - 20;

/// As they stand in `x-death`.
pub const DEATH_REASONS: [&str; 4] = ["rejected", "expired", "maxlen", "delivery_limit"];

/// In the order of [`Property::ALL`].
const PROPERTY_NAMES: [&str; 14] = [
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
];

#[derive(Deserialize)]
pub struct Publication {
    routing_key: String,
    #[serde(default)]
    properties: Arguments,
    /// An explanation needs none.
    payload: Option<String>,
    #[serde(default)]
    payload_encoding: PayloadEncoding,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PayloadEncoding {
    #[default]
    String,
    Base64,
}

impl Publication {
    /// The message that the request's user would publish.
    pub fn draft(request: &Request, may_be_bare: bool) -> Result<Draft> {
        if json::count_values(&request.body) > MAX_PROPERTY_BYTES {
            return Err(Error::bad_request(format_args!("the properties are larger than {MAX_PROPERTY_BYTES} bytes")));
        }
        let (Self { routing_key, properties, payload, payload_encoding }, exchange) =
            (request.json()?, exchanges::exchange(request)?);
        let payload = payload.or(may_be_bare.then(String::new));
        let payload = payload.ok_or_else(|| Error::bad_request("missing field `payload`"))?;
        let body = match payload_encoding {
            PayloadEncoding::String => payload.into_bytes(),
            PayloadEncoding::Base64 => STANDARD
                .decode(payload.replace(['\r', '\n'], ""))
                .map_err(|error| Error::bad_request(format_args!("payload is not Base64: {error}")))?,
        };
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::bad_request(format_args!("the payload is larger than {MAX_BODY_BYTES} bytes")));
        }
        let encoded = encode_properties(properties.0.as_table())?;
        let properties = Properties::parse(&encoded).map_err(Error::bad_request)?;
        let mut draft = Draft::default();
        draft.start(exchange.name.as_bytes(), short_string("routing_key", &routing_key)?.as_bytes());
        draft.describe(properties, flags_of(properties, &request.user)?, request.admin.now(), body.len());
        draft.append(&body);
        Ok(draft)
    }

    pub fn check(request: &Request, vhost: &Vhost, message: Message) -> std::result::Result<(), Exception> {
        request.user.check(Access::Write, vhost.name(), "exchange", request.exchange_name())?;
        request.user.check_topic(Access::Write, vhost, request.exchange_name(), &String::from_utf8_lossy(message.key()))
    }
}

/// Unknown names are ignored, as in RabbitMQ.
fn encode_properties(given: Table) -> Result<Vec<u8>> {
    let mut values = Vec::new();
    for (property, name) in Property::ALL.into_iter().zip(PROPERTY_NAMES) {
        let Some(value) = given.get(name).filter(|&value| value != Value::Void) else { continue };
        let number = value.as_integer().and_then(|number| u64::try_from(number).ok());
        let (bytes, expected) = match property {
            Property::Headers => {
                let empty_list = value.as_array().map(|list| list.as_bytes()).filter(|bytes| bytes.is_empty());
                (value.as_table().map(Table::as_bytes).or(empty_list).map(Vec::from), "an object")
            }
            Property::DeliveryMode | Property::Priority => {
                (number.and_then(|number| Some(vec![number.try_into().ok()?])), "an integer from 0 to 255")
            }
            Property::Timestamp => (number.map(|seconds| seconds.to_be_bytes().into()), "seconds since 1970"),
            _ => (value.as_bytes().filter(|text| text.len() <= 255).map(Vec::from), "a string of at most 255 bytes"),
        };
        let bytes = bytes.ok_or_else(|| Error::bad_request(format_args!("properties.{name}: expected {expected}")))?;
        values.push((property, bytes));
    }
    let (changes, mut encoded) = (Vec::from_iter(values.iter().map(|(it, bytes)| (*it, Some(&bytes[..])))), Vec::new());
    Properties::EMPTY.rewrite(&changes, &mut encoded);
    if encoded.len() > MAX_PROPERTY_BYTES {
        return Err(Error::bad_request(format_args!("the properties are larger than {MAX_PROPERTY_BYTES} bytes")));
    }
    Ok(encoded)
}

fn describe_properties(properties: Properties) -> Json {
    let describe = |(property, bytes): (Property, &[u8])| {
        let value = match property {
            Property::Headers => json::of_table(properties.headers()),
            Property::DeliveryMode | Property::Priority | Property::Timestamp => {
                bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)).into()
            }
            _ => json::of_bytes(bytes),
        };
        (PROPERTY_NAMES[property as usize], value)
    };
    properties.iter().map(describe).collect()
}

pub async fn publish(request: Request) -> Answer {
    request.enter_vhost()?;
    let draft = Publication::draft(&request, false)?;
    let (message, mut scratch) = (draft.message(), Scratch::default());
    let queues = request.with_vhost(|vhost| {
        Publication::check(&request, vhost, message)
            .and_then(|()| vhost.route(message.exchange(), message.envelope(), true, &mut scratch))
            // RabbitMQ passes on what closed its channel.
            .map_err(|refusal| Error::bad_request(format_args!("{} {refusal}", refusal.code() as u16)))
    })?;
    request.admin.stats.lock().count_publish(request.path("vhost"), message, !queues.is_empty());
    if !request.admin.office.publish(queues, &Run::of(message, None)).await? {
        return Err(Error::bad_request("Unable to publish message. Check queue limits."));
    }
    reply(json!({ "routed": !queues.is_empty() }))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Auto,
    Base64,
}

fn describe_all(messages: &[Fetched], encoding: Encoding, truncate: Option<usize>) -> Answer {
    let describe = |fetched: &Fetched| {
        let message = Message::first(&fetched.bytes);
        let (body, end) = (message.body(), truncate.unwrap_or(usize::MAX));
        let (payload, encoding) = match str::from_utf8(body).ok().filter(|_| encoding == Encoding::Auto) {
            Some(text) => (text[..text.floor_char_boundary(end)].to_owned(), "string"),
            None => (STANDARD.encode(&body[..body.len().min(end)]), "base64"),
        };
        json!({
            "payload_bytes": body.len(),
            "redelivered": fetched.redelivered,
            "exchange": json::of_bytes(message.exchange()),
            "routing_key": json::of_bytes(message.key()),
            "message_count": fetched.remaining,
            "properties": describe_properties(message.properties()),
            "payload": payload,
            "payload_encoding": encoding,
        })
    };
    reply(Json::from_iter(messages.iter().map(describe)))
}

pub async fn get(request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Get {
        count: Integer,
        ackmode: String,
        #[serde(default)]
        encoding: Encoding,
        truncate: Option<Integer>,
    }
    let (queue, Get { count, ackmode, encoding, truncate }) = (request.queue_for(Access::Read)?, request.json()?);
    queue.refuse_stream("basic.get")?;
    let verdict = match &*ackmode {
        "ack_requeue_false" => None,
        "ack_requeue_true" => Some(Verdict::Return),
        "reject_requeue_false" => Some(Verdict::Discard),
        "reject_requeue_true" => Some(Verdict::Fail),
        _ => {
            let modes = "ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false";
            return Err(Error::bad_request(format_args!("ackmode: expected {modes}")));
        }
    };
    let messages = request.admin.office.get(queue.id, count.0.clamp(0, MAX_GET_COUNT) as usize, verdict).await?;
    for message in &messages {
        request.admin.stats.lock().counters.add_deliveries(1, true, verdict.is_none(), message.redelivered);
    }
    describe_all(&messages, encoding, truncate.and_then(|Integer(bytes)| bytes.try_into().ok()))
}

pub async fn browse(request: Request) -> Answer {
    let (queue, truncate) = (request.queue_for(Access::Read)?, request.query("truncate")?);
    let (offset, limit) =
        (request.query("offset")?.unwrap_or(0), request.query("limit")?.unwrap_or(DEFAULT_BROWSE_LIMIT));
    let encoding = match request.query::<String>("encoding")? {
        Some(name) => serde_json::from_value(name.into()).map_err(Error::bad_request)?,
        None => Encoding::Auto,
    };
    if limit > MAX_BROWSE_LIMIT {
        return Err(Error::bad_request(format_args!("limit is at most {MAX_BROWSE_LIMIT}")));
    }
    describe_all(&request.admin.office.browse(queue.id, offset, limit).await?, encoding, truncate)
}

pub async fn replay(request: Request) -> Answer {
    // A mistyped key must not replay everything.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Selection {
        count: Option<u64>,
        reason: Option<Name>,
    }
    let (queue, Selection { count, reason }) = (request.queue_for(Access::Read)?, request.json()?);
    if reason.as_deref().is_some_and(|reason| !DEATH_REASONS.contains(&reason)) {
        return Err(Error::bad_request(format_args!("reason: expected one of {}", DEATH_REASONS.join(", "))));
    }
    let command = Command::Replay(Box::new(ReplayRequest { user: request.user.name.clone(), count, reason }));
    // The queue refuses a second run, which must not strike out the first.
    let is_first = request.admin.stats.lock().replaying.insert(queue.id.uid, queue.clone()).is_none();
    let outcome = request.admin.office.command(queue.id, command).await;
    request.admin.stats.lock().replaying.retain(|&uid, _| !is_first || uid != queue.id.uid);
    match outcome? {
        Reply::Report(Report::Replayed(outcome)) => reply(json!(outcome)),
        _ => Err(Error::not_found()),
    }
}
