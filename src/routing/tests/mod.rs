mod consistent_hash;
mod matching;
mod naive;
mod walk;

use super::*;
use crate::protocol::{ArrayBuf, Properties, Property, ReplyCode, Table, TableBuf, Value};

/// Routes in which a queue is just its number.
#[derive(Default)]
struct Vhost {
    routes: Routes,
    scratch: Scratch,
}

fn id(uid: u64) -> QueueId {
    QueueId { shard: ShardId(0), uid }
}

fn queue(uid: u64) -> Destination<'static> {
    Destination::Queue(id(uid))
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> TableBuf {
    entries.into_iter().collect()
}

fn with_headers(headers: &TableBuf) -> Vec<u8> {
    let mut bytes = Vec::new();
    Properties::EMPTY.rewrite(&[(Property::Headers, Some(headers.as_table().as_bytes()))], &mut bytes);
    bytes
}

impl Vhost {
    fn with<const N: usize>(exchanges: [(&str, Kind); N]) -> Self {
        let mut vhost = Self::default();
        exchanges.into_iter().for_each(|(name, kind)| vhost.routes.add_exchange(name.into(), kind));
        vhost
    }

    fn bind(&mut self, source: &str, key: &str, to: Destination) {
        self.routes.bind(source, key, Table::default(), to);
    }

    fn unbind(&mut self, source: &str, key: &str, to: Destination) {
        self.routes.unbind(source, key, Table::default(), to);
    }

    fn enter(&mut self, exchange: &str, entry: Entry, key: &str, properties: &[u8]) -> Result<Vec<u64>, Unroutable> {
        let envelope = Envelope { key: key.as_bytes(), properties: Properties::parse(properties).unwrap() };
        let queues = self.routes.route(exchange.as_bytes(), entry, envelope, &mut self.scratch)?;
        Ok(queues.iter().map(|queue| queue.uid).collect())
    }

    fn publish_with(&mut self, exchange: &str, key: &str, headers: &TableBuf) -> Vec<u64> {
        self.enter(exchange, Entry::Publish, key, &with_headers(headers)).unwrap()
    }

    fn publish(&mut self, exchange: &str, key: &str) -> Vec<u64> {
        self.enter(exchange, Entry::Publish, key, Properties::EMPTY.as_bytes()).unwrap()
    }
}

#[test]
fn refusals_name_the_argument_at_fault() {
    let declare = |arguments: TableBuf| Kind::parse("x-consistent-hash", arguments.as_table()).map(drop);
    let weigh = |key| Kind::ConsistentHash(HashOn::RoutingKey).check_binding(key, Table::default());
    for (result, cause) in [
        (Kind::parse("Direct", Table::default()).map(drop), "unknown exchange type 'Direct'"),
        (declare(table([("hash-header", 5.into())])), "'hash-header': expected a string, got 5"),
        (declare(table([("hash-property", "app_id".into())])), "'hash-property': expected 'message_id'"),
        (declare(table([("hash-header", "h".into()), ("hash-property", "timestamp".into())])), "only one"),
        (Kind::Headers.check_binding("", table([("x-match", "ALL".into())]).as_table()), "'x-match': expected 'all'"),
        (weigh("0"), "from 1 to 1000000, got '0'"),
        (weigh("1000001"), "from 1 to 1000000"),
        (weigh(""), "expected a weight"),
    ] {
        let refusal = result.unwrap_err();
        assert_eq!(refusal.code(), ReplyCode::PreconditionFailed);
        assert!(refusal.reason().contains(cause), "{refusal}");
    }
    assert_eq!(weigh("1000000"), Ok(()));
}

#[test]
fn delay_is_any_positive_number() {
    for (value, delay) in [
        (Value::U8(5), Some(5)),
        (Value::I64(1 << 40), Some(1 << 40)),
        (Value::F32(2.9), Some(2)),
        (Value::F64(1500.0), Some(1500)),
        ("250".into(), Some(250)),
        (Value::I32(0), None),
        (Value::I32(-5), None),
        (Value::F64(0.5), None),
        (Value::F64(-5.0), None),
        (Value::F64(f64::NAN), None),
        ("-5".into(), None),
        ("soon".into(), None),
        (Value::Bool(true), None),
    ] {
        assert_eq!(delay_of(Properties::trusted(&with_headers(&table([("x-delay", value)])))), delay, "{value:?}");
    }
    assert_eq!(delay_of(Properties::EMPTY), None);
}
