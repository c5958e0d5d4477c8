//! Bindings, and the routing keys and headers that match them, for each type of exchange.

use leveret::protocol::TableBuf;

use crate::settings::{ExchangeType, Settings};

/// A binding's key and arguments, or a message's key and headers.
pub type Route = (String, TableBuf);

/// Binding `n` leads to queue `n % queues`.
pub fn binding_count(settings: &Settings) -> usize {
    match settings.exchange_type {
        None | Some(ExchangeType::Fanout | ExchangeType::XConsistentHash) => settings.queues,
        Some(_) => settings.bindings.unwrap_or(settings.queues),
    }
}

pub fn binding(kind: ExchangeType, n: usize) -> Route {
    let (site, unit) = (n % 10, n / 10);
    let key = match kind {
        ExchangeType::Direct => format!("key-{n}"),
        ExchangeType::Fanout | ExchangeType::Headers => String::new(),
        ExchangeType::XConsistentHash => "1".into(),
        ExchangeType::Topic => match unit % 4 {
            0 => format!("site{site}.unit{unit}.*.*"),
            1 => format!("site{site}.unit{unit}.#"),
            2 => format!("*.unit{unit}.gauge{site}.*"),
            _ => format!("#.unit{unit}.gauge{site}.#"),
        },
    };
    let arguments = match kind {
        ExchangeType::Headers if n.is_multiple_of(2) => place(n).with("x-match", "all"),
        ExchangeType::Headers => TableBuf::new().with("job", n as i64).with("batch", n as i64).with("x-match", "any"),
        _ => TableBuf::new(),
    };
    (key, arguments)
}

/// Matches `binding(kind, n)` alone, where bindings select. `variant` makes it differ from others that do.
pub fn message(kind: ExchangeType, n: usize, variant: usize) -> Route {
    match kind {
        ExchangeType::Direct => binding(kind, n),
        ExchangeType::Fanout | ExchangeType::XConsistentHash => (format!("key-{variant}"), TableBuf::new()),
        ExchangeType::Topic => (format!("site{0}.unit{1}.gauge{0}.{variant}", n % 10, n / 10), TableBuf::new()),
        ExchangeType::Headers => (String::new(), place(n).with("job", n as i64).with("trace", variant as i64)),
    }
}

fn place(n: usize) -> TableBuf {
    TableBuf::new().with("site", &*format!("site{}", n % 10)).with("unit", n as i64 / 10)
}

/// Topic pattern `n` of as many as there are queues, which all match the key `common(queues, 0, _)`.
pub fn common(queues: usize, n: usize, last_word: &str) -> String {
    let word = |bit| if n >> bit & 1 == 1 { "*.".into() } else { format!("w{bit}.") };
    (0..queues.next_power_of_two().ilog2()).map(word).collect::<String>() + "all." + last_word
}

/// Steps through `0..limit` out of order, reaching each number once in `limit` steps.
pub fn scatter(step: usize, limit: usize) -> usize {
    const PRIME_ABOVE_ANY_LIMIT: usize = 2_654_435_761;
    step * PRIME_ABOVE_ANY_LIMIT % limit
}
