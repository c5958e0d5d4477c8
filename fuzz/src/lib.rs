//! What the fuzz targets share. `docs/testing.md` says how to run them.

use std::fs;
use std::path::Path;

use leveret::protocol::{ArrayBuf, Properties, Property, TableBuf, Value};

/// Puts valid inputs into a target's corpus, before libFuzzer reads that.
pub fn seed(target: &str, inputs: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, input) in inputs.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), input).unwrap();
    }
}

/// Fails if `work` has more than `bytes` allocated at any moment.
#[track_caller]
pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak <= bytes as u64, "it allocated {peak} bytes, and may have {bytes}");
    outcome.unwrap()
}

/// Has a value of each type.
pub fn sample_table() -> TableBuf {
    use Value::*;
    let numbers = [I8(-1), U8(1), I16(-2), U16(2), I32(-3), U32(3), I64(-4), F32(0.5), F64(1e100), Timestamp(5)];
    let others = [Bool(true), Decimal { scale: 2, digits: 314 }, Str(b"text"), Bytes(b"\xff"), Void];
    let inner = TableBuf::new().with("others", &ArrayBuf::from_iter(others));
    TableBuf::new().with("numbers", &ArrayBuf::from_iter(numbers)).with("inner", &inner)
}

pub fn properties(values: &[(Property, &[u8])]) -> Vec<u8> {
    let (changes, mut bytes) = (Vec::from_iter(values.iter().map(|&(it, value)| (it, Some(value)))), Vec::new());
    Properties::EMPTY.rewrite(&changes, &mut bytes);
    bytes
}

/// Has each property.
pub fn sample_properties() -> Vec<u8> {
    let headers = sample_table();
    properties(&Property::ALL.map(|property| match property {
        Property::Headers => (property, headers.as_table().as_bytes()),
        Property::DeliveryMode | Property::Priority => (property, &[2][..]),
        Property::Timestamp => (property, &[1; 8][..]),
        Property::UserId => (property, &b"guest"[..]),
        _ => (property, &b"1000"[..]),
    }))
}
