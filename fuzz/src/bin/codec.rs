//! Frames, methods, tables and properties. Parsing allocates nothing, and what parses is written back as it was read.

#![no_main]

use leveret::protocol::method::*;
use leveret::protocol::{
    ArrayBuf, ContentHeader, Encode, Frame, FrameKind, MAX_NESTING, Method, Properties, Property, Table, TableBuf,
    Value, frame,
};
use leveret_fuzz::{sample_properties, sample_table, seed, within};

libfuzzer_sys::fuzz_target!(init: seed("codec", seeds()), |bytes: &[u8]| {
    let (frame, method, header, properties, table) = within(0, || {
        let frame = Frame::parse(bytes, 4096);
        (frame, Method::parse(bytes), ContentHeader::parse(bytes), Properties::parse(bytes), Table::parse(bytes))
    });
    frame.into_iter().flatten().for_each(|frame| check_frame(frame, bytes));
    method.into_iter().for_each(|method| check_method(method, bytes));
    header.map(|header| header.properties).into_iter().chain(properties).for_each(check_properties);
    table.into_iter().for_each(check_table);
});

fn check_frame(frame: Frame, bytes: &[u8]) {
    let written = [&frame::prefix(frame.kind, frame.channel, frame.payload.len()), frame.payload, &[frame::END]];
    assert_eq!(written.concat(), bytes[..frame.wire_len()]);
    assert!((0..frame.wire_len()).all(|len| Frame::parse(&bytes[..len], 4096) == Ok(None)), "a part is not whole");
}

/// The bits that no flag uses are lost, so the bytes may differ.
fn check_method(method: Method, bytes: &[u8]) {
    let written = encoded(&method);
    assert_eq!((Method::parse(&written), written.len()), (Ok(method), bytes.len()));
}

fn check_properties(properties: Properties) {
    let mut copy = Vec::new();
    properties.rewrite(&[], &mut copy);
    assert_eq!(copy, properties.as_bytes());
    for (property, value) in properties.iter() {
        assert_eq!(properties.get(property), Some(value));
        copy.clear();
        properties.rewrite(&[(property, None)], &mut copy);
        let others = properties.iter().filter(|(other, _)| *other != property);
        assert!(Properties::parse(&copy).unwrap().iter().eq(others));
    }
    assert_eq!(properties.priority().is_some(), properties.get(Property::Priority).is_some());
    check_table(properties.headers());
}

/// A value may have two spellings, of the same length. The copy has one.
fn check_table(table: Table) {
    let copy = copy_table(table, 1);
    let parsed = Table::parse(copy.as_table().as_bytes()).unwrap();
    assert_eq!(parsed.as_bytes().len(), table.as_bytes().len());
    assert_eq!(format!("{parsed:?}"), format!("{table:?}"));
    assert_eq!(copy_table(parsed, 1), copy);
    assert_eq!(table.sorted().as_table().as_bytes().len(), table.as_bytes().len());
}

fn copy_table(table: Table, depth: usize) -> TableBuf {
    let mut copy = TableBuf::new();
    table.iter().for_each(|(name, value)| copy_value(value, depth + 1, &mut |value| copy.push(name, value)));
    copy
}

fn copy_value(value: Value, depth: usize, put: &mut dyn FnMut(Value)) {
    assert!(depth <= MAX_NESTING || !matches!(value, Value::Table(_) | Value::Array(_)));
    match value {
        Value::Table(table) => put((&copy_table(table, depth)).into()),
        Value::Array(array) => {
            let mut copy = ArrayBuf::default();
            array.iter().for_each(|value| copy_value(value, depth + 1, &mut |value| copy.push(value)));
            put((&copy).into());
        }
        _ => put(value),
    }
}

fn encoded(method: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(&mut bytes);
    bytes
}

fn seeds() -> Vec<Vec<u8>> {
    let (table, properties, mut header) = (sample_table(), sample_properties(), Vec::new());
    let deepest = (1..MAX_NESTING).fold(TableBuf::new(), |inner, _| TableBuf::new().with("", &inner));
    frame::write_header(&mut header, 1, Properties::trusted(&properties), 5);
    let content = Frame::parse(&header, 4096).unwrap().filter(|frame| frame.kind == FrameKind::Header).unwrap();
    vec![
        encoded(&QueueDeclare { queue: "jobs", durable: true, arguments: table.as_table(), ..Default::default() }),
        encoded(&BasicPublish { key: b"jobs", mandatory: true, ..Default::default() }),
        encoded(&ConnectionStartOk { properties: table.as_table(), mechanism: "PLAIN", ..Default::default() }),
        table.as_table().as_bytes().into(),
        deepest.as_table().as_bytes().into(),
        content.payload.into(),
        header,
        properties,
    ]
}
