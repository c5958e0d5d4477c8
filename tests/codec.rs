//! The codec against bytes that are put together here, from the specification, and against bytes that are not AMQP.

use leveret::protocol::method::{BasicNack, BasicPublish, ExchangeDeclare};
use leveret::protocol::{
    ArrayBuf, ContentHeader, DecodeError, Encode, Frame, FrameKind, MAX_NESTING, Method, Properties, Property, Table,
    TableBuf, Value, frame,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

type Bytes = BoxedStrategy<Vec<u8>>;

const FRAME_MAX: u32 = 4096;

/// Each class, and its methods with their fields. A digit is an octet of that many flags; `o`, `h`, `w` and `q` are
/// integers of 1, 2, 4 and 8 bytes; `s` is a short string, `S` a long one and `F` a table.
#[rustfmt::skip]
const METHODS: [(u16, &[(u16, &str)]); 8] = [
    (10, &[
        (10, "ooFSS"), (11, "FsSs"), (20, "S"), (21, "S"), (30, "hwh"), (31, "hwh"), (40, "ss1"), (41, "s"),
        (50, "hshh"), (51, ""), (60, "s"), (61, ""), (70, "Ss"), (71, ""),
    ]),
    (20, &[(10, "s"), (11, "S"), (20, "1"), (21, "1"), (40, "hshh"), (41, "")]),
    (30, &[(10, "s5"), (11, "h")]),
    (40, &[(10, "hss5F"), (11, ""), (20, "hs2"), (21, ""), (30, "hsss1F"), (31, ""), (40, "hsss1F"), (51, "")]),
    (50, &[
        (10, "hs5F"), (11, "sww"), (20, "hsss1F"), (21, ""), (30, "hs1"), (31, "w"), (40, "hs3"), (41, "w"),
        (50, "hsssF"), (51, ""),
    ]),
    (60, &[
        (10, "wh1"), (11, ""), (20, "hss4F"), (21, "s"), (30, "s1"), (31, "s"), (40, "hss2"), (50, "hsss"),
        (60, "sq1ss"), (70, "hs1"), (71, "q1ssw"), (72, "s"), (80, "q1"), (90, "q1"), (100, "1"), (110, "1"),
        (111, ""), (120, "q2"),
    ]),
    (85, &[(10, "1"), (11, "")]),
    (90, &[(10, ""), (11, ""), (20, ""), (21, ""), (30, ""), (31, "")]),
];

/// The properties of class `basic`, in the same letters.
const PROPERTIES: &str = "ssFoossssqssss";

fn methods() -> impl Iterator<Item = (u16, u16, &'static str)> {
    METHODS.iter().flat_map(|&(class, methods)| methods.iter().map(move |&(method, fields)| (class, method, fields)))
}

fn long(bytes: Vec<u8>) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

fn tagged(tag: u8, bytes: Vec<u8>) -> Vec<u8> {
    [vec![tag], bytes].concat()
}

fn octets(len: usize) -> Bytes {
    vec(any::<u8>(), len).boxed()
}

fn field(letter: char) -> Bytes {
    match letter {
        '1'..='8' => (0..1u16 << letter.to_digit(10).unwrap()).prop_map(|flags| vec![flags as u8]).boxed(),
        'o' => octets(1),
        'h' => octets(2),
        'w' => octets(4),
        'q' => octets(8),
        's' => prop_oneof![9 => vec(any::<char>(), 0..8).prop_map(String::from_iter), 1 => Just("队".repeat(85))]
            .prop_map(|text| tagged(text.len() as u8, text.into_bytes()))
            .boxed(),
        'S' => vec(any::<u8>(), 0..300).prop_map(long).boxed(),
        'F' => entries(value()).prop_map(long).boxed(),
        _ => unreachable!("no field is written {letter}"),
    }
}

fn fields(letters: &str) -> Bytes {
    Vec::from_iter(letters.chars().map(field)).prop_map(|fields| fields.concat()).boxed()
}

fn entries(value: Bytes) -> Bytes {
    vec((field('s'), value).prop_map(|(name, value)| [name, value].concat()), 0..5).prop_map(|all| all.concat()).boxed()
}

fn value() -> Bytes {
    let layouts =
        [("t", "1"), ("bB", "o"), ("su", "h"), ("Iif", "w"), ("ldT", "q"), ("D", "ow"), ("Sx", "S"), ("V", "")];
    let scalar = select(layouts.to_vec()).prop_flat_map(|(tags, layout)| (select(tags.as_bytes()), fields(layout)));
    let nest = |inner: Bytes| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| tagged(b'A', long(items.concat()))),
            entries(inner).prop_map(|entries| tagged(b'F', long(entries))),
        ]
    };
    scalar.prop_map(|(tag, bytes)| tagged(tag, bytes)).prop_recursive(4, 16, 3, nest).boxed()
}

fn method(class: u16, method: u16, letters: &str) -> Bytes {
    fields(letters).prop_map(move |fields| [&class.to_be_bytes()[..], &method.to_be_bytes(), &fields].concat()).boxed()
}

fn any_method() -> Bytes {
    select(Vec::from_iter(methods())).prop_flat_map(|(class, number, fields)| method(class, number, fields)).boxed()
}

/// For each property, its bytes on the wire if it is present.
fn property_fields() -> impl Strategy<Value = Vec<Option<Vec<u8>>>> {
    Vec::from_iter(PROPERTIES.chars().map(|letter| proptest::option::of(field(letter))))
}

fn flagged(fields: &[Option<Vec<u8>>]) -> Vec<u8> {
    let flags = fields.iter().fold(0u16, |flags, field| flags << 1 | u16::from(field.is_some())) << 2;
    flags.to_be_bytes().into_iter().chain(fields.iter().flatten().flatten().copied()).collect()
}

fn properties() -> Bytes {
    property_fields().prop_map(|fields| flagged(&fields)).boxed()
}

fn encoded(method: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(&mut bytes);
    bytes
}

/// Decodes a value all the way down and encodes it again, as the only item of an array.
fn rebuilt(value: Value) -> ArrayBuf {
    fn only(array: &ArrayBuf) -> Value<'_> {
        array.as_array().iter().next().unwrap()
    }
    match value {
        Value::Array(array) => {
            let items = Vec::from_iter(array.iter().map(rebuilt));
            ArrayBuf::from_iter([&ArrayBuf::from_iter(items.iter().map(only))])
        }
        Value::Table(table) => {
            let entries = Vec::from_iter(table.iter().map(|(name, value)| (name, rebuilt(value))));
            ArrayBuf::from_iter([&TableBuf::from_iter(entries.iter().map(|(name, value)| (name, only(value))))])
        }
        scalar => ArrayBuf::from_iter([scalar]),
    }
}

/// Gives bytes to every parser. What one accepts must be readable to its end, and encode to something as good.
fn read_as_anything(bytes: &[u8]) {
    if let Ok(Some(frame)) = Frame::parse(bytes, FRAME_MAX) {
        assert_eq!(bytes[frame.wire_len() - 1], frame::END);
        read_as_anything(frame.payload);
    }
    if let Ok(method) = Method::parse(bytes) {
        assert_eq!(Method::parse(&encoded(&method)), Ok(method));
    }
    if let Ok(table) = Table::parse(bytes) {
        assert_eq!(rebuilt(Value::Table(table)).as_array().as_bytes().len(), 5 + bytes.len());
        assert_eq!(table.sorted().as_table().as_bytes().len(), bytes.len());
    }
    let header = ContentHeader::parse(bytes).map(|header| header.properties);
    for properties in [header, Properties::parse(bytes)].into_iter().flatten() {
        let mut copy = Vec::new();
        properties.rewrite(&[], &mut copy);
        assert_eq!(copy, properties.as_bytes());
        assert_eq!(Table::parse(properties.headers().as_bytes()), Ok(properties.headers()));
    }
}

/// Well-formed input with a few bytes changed, which gets further into a parser than noise does.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let header_frame = properties().prop_map(|properties| {
        let mut bytes = Vec::new();
        frame::write_header(&mut bytes, 1, Properties::trusted(&properties), 0);
        bytes
    });
    let byte = prop_oneof![any::<u8>(), select(b"\x00\x01\xFFAFSV")];
    let intact = prop_oneof![any_method(), entries(value()), properties(), header_frame];
    (intact, vec((any::<Index>(), byte), 1..4)).prop_map(|(mut bytes, changes)| {
        for (index, byte) in changes {
            if !bytes.is_empty() {
                *index.get_mut(&mut bytes) = byte;
            }
        }
        bytes
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn every_method_survives_a_round_trip_and_must_be_whole(
        payloads in Vec::from_iter(methods().map(|(class, number, fields)| method(class, number, fields))),
    ) {
        for payload in payloads {
            prop_assert_eq!(&encoded(&Method::parse(&payload)?), &payload);
            for len in 0..payload.len() {
                prop_assert_eq!(Method::parse(&payload[..len]), Err(DecodeError::Truncated));
            }
            let longer = [payload, vec![0]].concat();
            prop_assert_eq!(Method::parse(&longer), Err(DecodeError::TrailingBytes));
        }
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn tables_survive_a_round_trip(entries in entries(value())) {
        let copy = rebuilt(Value::Table(Table::parse(&entries)?));
        prop_assert_eq!(copy.as_array().as_bytes(), tagged(b'F', long(entries)));
    }

    #[test]
    fn each_property_is_found_and_can_be_changed_alone(
        mut fields in property_fields(),
        others in property_fields(),
        changed in 0..Property::ALL.len(),
    ) {
        let (bytes, other_bytes) = (flagged(&fields), flagged(&others));
        let properties = Properties::parse(&bytes)?;
        for ((property, letter), field) in Property::ALL.into_iter().zip(PROPERTIES.chars()).zip(&fields) {
            let prefix = match letter { 's' => 1, 'F' => 4, _ => 0 };
            prop_assert_eq!(properties.get(property), field.as_ref().map(|field| &field[prefix..]));
        }
        let (property, mut rewritten) = (Property::ALL[changed], Vec::new());
        properties.rewrite(&[(property, Properties::parse(&other_bytes)?.get(property))], &mut rewritten);
        fields[changed].clone_from(&others[changed]);
        prop_assert_eq!(rewritten, flagged(&fields));
    }

    #[test]
    fn a_message_survives_framing_wherever_a_read_ends(
        channel: u16,
        properties in properties(),
        body_size in prop_oneof![0..10_000usize, select(&[0, 4088, 4089, 8176])],
        cut: Index,
    ) {
        let (properties, body) = (Properties::parse(&properties)?, Vec::from_iter((0..body_size).map(|n| n as u8)));
        prop_assume!(properties.as_bytes().len() < 4000);
        let publish = BasicPublish { exchange: b"x", key: b"\xFF", mandatory: true, ..Default::default() };
        let mut wire = Vec::new();
        frame::write_method(&mut wire, channel, &publish);
        frame::write_content(&mut wire, channel, properties, &body, FRAME_MAX);

        let (mut rest, mut frames) = (&wire[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, FRAME_MAX)? {
            prop_assert!(frame.channel == channel && frame.wire_len() <= FRAME_MAX as usize);
            prop_assert_eq!(Frame::parse(&rest[..cut.index(frame.wire_len())], FRAME_MAX), Ok(None));
            rest = &rest[frame.wire_len()..];
            frames.push(frame);
        }
        prop_assert!(rest.is_empty());
        prop_assert_eq!([frames[0].kind, frames[1].kind], [FrameKind::Method, FrameKind::Header]);
        prop_assert_eq!(Method::parse(frames[0].payload)?, Method::BasicPublish(publish));
        let header = ContentHeader { class: 60, body_size: body_size as u64, properties };
        prop_assert_eq!(ContentHeader::parse(frames[1].payload)?, header);
        prop_assert!(frames[2..].iter().all(|frame| frame.kind == FrameKind::Body && !frame.payload.is_empty()));
        prop_assert_eq!(Vec::from_iter(frames[2..].iter().flat_map(|frame| frame.payload).copied()), body);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn arbitrary_bytes_never_panic(bytes in prop_oneof![1 => vec(any::<u8>(), 0..64), 4 => damaged()]) {
        read_as_anything(&bytes);
    }
}

#[test]
fn no_other_method_is_known() {
    for (class, method) in (0..=255).flat_map(|class| (0..=255).map(move |method| (class, method))) {
        let is_known = !matches!(Method::parse(&[0, class, 0, method]), Err(DecodeError::UnknownMethod(_)));
        assert_eq!(is_known, methods().any(|known| (known.0, known.1) == (class.into(), method.into())));
    }
}

#[test]
fn flags_fill_an_octet_from_the_lowest_bit() {
    let declare = ExchangeDeclare { exchange: "x", kind: "topic", durable: true, internal: true, ..Default::default() };
    assert_eq!(encoded(&declare), b"\0\x28\0\x0A\0\0\x01x\x05topic\x0A\0\0\0\0");
    assert_eq!(
        encoded(&BasicNack { tag: 258, multiple: false, requeue: true }),
        b"\0\x3C\0\x78\0\0\0\0\0\0\x01\x02\x02"
    );
}

#[test]
fn type_letters_are_those_of_rabbitmq() {
    for (bytes, value) in [
        (&b"t\x02"[..], Value::Bool(true)),
        (b"b\xFF", Value::I8(-1)),
        (b"B\xFF", Value::U8(255)),
        (b"s\xFF\xFE", Value::I16(-2)),
        (b"u\xFF\xFE", Value::U16(65_534)),
        (b"I\xFF\xFF\xFF\xFE", Value::I32(-2)),
        (b"i\0\0\x01\x02", Value::U32(258)),
        (b"l\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFE", Value::I64(-2)),
        (b"L\0\0\0\0\0\0\x01\x02", Value::I64(258)),
        (b"f\x3F\xC0\0\0", Value::F32(1.5)),
        (b"d\x3F\xF8\0\0\0\0\0\0", Value::F64(1.5)),
        (b"D\x02\0\0\x01\x3A", Value::Decimal { scale: 2, digits: 314 }),
        (b"D\x01\xFF\xFF\xFF\xFE", Value::Decimal { scale: 1, digits: -2 }),
        (b"S\0\0\0\x01a", Value::Str(b"a")),
        (b"x\0\0\0\x01a", Value::Bytes(b"a")),
        (b"T\0\0\0\0\0\0\x01\x02", Value::Timestamp(258)),
        (b"V", Value::Void),
    ] {
        assert_eq!(Table::parse(&[b"\x01k", bytes].concat()).unwrap().get("k"), Some(value));
    }
    assert_eq!(Table::parse(b"\x01kZ"), Err(DecodeError::UnknownFieldType(b'Z')));
}

#[test]
fn nesting_has_a_limit() {
    for (tag, name) in [(b'F', &b"\0"[..]), (b'A', b"")] {
        let parse = |depth: usize| {
            let innermost = tagged(tag, long(Vec::new()));
            let value = (2..depth).fold(innermost, |inner, _| tagged(tag, long([name, &inner].concat())));
            Table::parse(&tagged(0, value)).map(drop)
        };
        assert_eq!(parse(MAX_NESTING), Ok(()));
        assert_eq!(parse(MAX_NESTING + 1), Err(DecodeError::TooDeep));
        assert_eq!(parse(20_000), Err(DecodeError::TooDeep));
    }
}

#[test]
fn bad_frames_are_refused_as_early_as_they_can_be() {
    let parse = |bytes: &[u8]| Frame::parse(bytes, FRAME_MAX).map(|frame| frame.map(|frame| frame.kind));
    assert_eq!(parse(&frame::HEARTBEAT), Ok(Some(FrameKind::Heartbeat)));
    assert_eq!(parse(b"GET / H"), Err(DecodeError::UnknownFrameKind(b'G')));
    assert_eq!(
        parse(b"\x03\0\x01\xFF\xFF\xFF\xFF"),
        Err(DecodeError::FrameTooLarge { size: (1 << 32) + 7, max: 4096 })
    );
    assert_eq!(parse(b"\x03\0\x01\0\0\0\x01ab"), Err(DecodeError::BadFrameEnd(b'b')));
}
