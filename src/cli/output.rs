//! Text for a terminal. What users of the broker have written cannot steer it.

use std::io::{self, ErrorKind, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde_json::Value as Json;

use super::Failure;

/// Spells out control characters, and those that turn the direction of text, as JSON would.
pub fn tame(text: &str) -> String {
    let is_unsafe = |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|it| if is_unsafe(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() }).collect()
}

pub fn lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(tame)).join("\n")
}

pub fn json(value: &Json) -> String {
    lines(&format!("{value:#}"))
}

/// A value as it stands in a cell or a sentence.
pub fn text(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => tame(text),
        Json::Array(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        other => tame(&other.to_string()),
    }
}

pub fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// Each column is a heading, and a JSON pointer into a row.
pub fn table(rows: &Json, columns: &[(&str, &str)]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    for row in items(rows) {
        table.add_row(columns.iter().map(|(_, pointer)| row.pointer(pointer).map(text).unwrap_or_default()));
    }
    for (column, (_, pointer)) in table.column_iter_mut().zip(columns) {
        column.set_padding((0, 2));
        if items(rows).any(|row| row.pointer(pointer).is_some_and(Json::is_number)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
