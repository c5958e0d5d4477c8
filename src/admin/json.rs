//! Between JSON and field tables, and JSON as RabbitMQ's users write it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use super::error::{Error, Result};
use crate::protocol::{ArrayBuf, Table, TableBuf, Value};
use crate::topology::Name;

/// UTF-8, or what a byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// The error names the field, the line and the column.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = decode_text(bytes).ok_or_else(|| Error::bad_request("the text is not UTF-8"))?;
    // Serde would read a list as the fields in their order.
    if !text.trim_start().starts_with('{') {
        return Err(Error::bad_request("expected a JSON object"));
    }
    let mut reader = serde_json::Deserializer::from_str(&text);
    let parsed = serde_path_to_error::deserialize(&mut reader).map_err(Error::bad_request)?;
    reader.end().map_err(Error::bad_request)?;
    Ok(parsed)
}

/// About how many values there are, each of which takes far more memory once it is parsed than it does as text.
pub fn count_values(bytes: &[u8]) -> usize {
    let (text, mut count) = (decode_text(bytes).unwrap_or_default(), 0);
    let mut rest = text.as_bytes();
    while let Some(&byte) = rest.split_off_first() {
        count += usize::from(matches!(byte, b',' | b':' | b'['));
        let mut is_quoted = byte == b'"';
        while is_quoted {
            let at = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            is_quoted = rest.get(at) == Some(&b'\\');
            rest = rest.get(at + 1 + usize::from(is_quoted)..).unwrap_or_default();
        }
    }
    count
}

pub fn of_table(table: Table) -> Json {
    Json::Object(table.iter().map(|(name, value)| (String::from_utf8_lossy(name).into(), of_value(value))).collect())
}

pub fn of_value(value: Value) -> Json {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::F32(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).into(),
        Value::Str(bytes) | Value::Bytes(bytes) => of_bytes(bytes),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Array(array) => array.iter().map(of_value).collect(),
        Value::Table(table) => of_table(table),
        integer_or_void => integer_or_void.as_integer().into(),
    }
}

pub fn of_bytes(bytes: &[u8]) -> Json {
    str::from_utf8(bytes)
        .map_or_else(|_| json!(format!("Not UTF-8, base64 is: {}", STANDARD.encode(bytes))), Json::from)
}

fn to_table(object: &Map<String, Json>) -> std::result::Result<TableBuf, String> {
    let mut table = TableBuf::new();
    for (name, value) in object {
        if name.len() > 255 {
            return Err("a key is longer than 255 bytes".into());
        }
        with_value(value, &mut |value| table.push(name, value))?;
    }
    Ok(table)
}

fn with_value(json: &Json, take: &mut dyn FnMut(Value)) -> std::result::Result<(), String> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => take(number.as_i64().map_or(Value::F64(number.as_f64().unwrap_or(0.0)), Value::I64)),
        Json::String(text) => take(Value::from(&**text)),
        Json::Object(object) => take(Value::from(&to_table(object)?)),
        Json::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().try_for_each(|item| with_value(item, &mut |value| array.push(value)))?;
            take(Value::from(&array));
        }
    }
    Ok(())
}

/// An object. Erlang and PHP write an empty one as `[]`.
#[derive(Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Arguments(pub TableBuf);

impl TryFrom<Json> for Arguments {
    type Error = String;

    fn try_from(json: Json) -> std::result::Result<Self, String> {
        let table = match json {
            Json::Object(object) => to_table(&object)?,
            Json::Null => TableBuf::new(),
            Json::Array(items) if items.is_empty() => TableBuf::new(),
            _ => return Err("expected an object".into()),
        };
        Ok(Self(Table::parse(table.as_table().as_bytes()).map_err(|error| error.to_string())?.sorted()))
    }
}

/// A boolean, perhaps in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Flag(pub bool);

impl TryFrom<Json> for Flag {
    type Error = &'static str;

    fn try_from(json: Json) -> std::result::Result<Self, Self::Error> {
        let flag = json.as_bool().or_else(|| json.as_str()?.parse().ok()).or(json.is_null().then_some(false));
        flag.map(Self).ok_or("expected true or false")
    }
}

/// An integer, perhaps in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Integer(pub i64);

impl TryFrom<Json> for Integer {
    type Error = &'static str;

    fn try_from(json: Json) -> std::result::Result<Self, Self::Error> {
        json.as_i64().or_else(|| json.as_str()?.parse().ok()).map(Self).ok_or("expected an integer")
    }
}

/// A list of words, or one string with commas between them.
#[derive(Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Tags(pub Vec<Name>);

impl TryFrom<Json> for Tags {
    type Error = &'static str;

    fn try_from(json: Json) -> std::result::Result<Self, Self::Error> {
        let words = match &json {
            Json::String(text) => Some(text.split(',').collect()),
            Json::Array(items) => items.iter().map(Json::as_str).collect(),
            other => other.is_null().then(Vec::new),
        };
        let words = words.ok_or("expected a list of tags, or a string with commas between them")?;
        Ok(Self(words.into_iter().map(str::trim).filter(|word| !word.is_empty()).map(Name::from).collect()))
    }
}
