//! The regular expressions of permissions, policies and name filters.

use fancy_regex::{CompileError, Error, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::protocol::{Exception, ReplyCode};

const MAX_LEN: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Look-arounds, which RabbitMQ users write, need backtracking. Past this many steps a name does not match.
const MAX_BACKTRACKS: usize = 10_000;
/// Of the program that backtracks. A plain pattern needs none.
const MIN_INSTRUCTIONS: usize = 8;
const MAX_INSTRUCTIONS: usize = 1024;

/// Matches anywhere in a name unless anchored, as in RabbitMQ.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// `None` matches every name.
    regex: Option<std::sync::Arc<Regex>>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Exception> {
        let refuse = |why: &dyn std::fmt::Display| {
            let start = &text[..text.floor_char_boundary(60)];
            ReplyCode::PreconditionFailed.because(format_args!("invalid regular expression '{start}': {why}"))
        };
        let regex = match text {
            "" | ".*" | "^.*" => None,
            _ if text.len() > MAX_LEN => return Err(refuse(&format_args!("longer than {MAX_LEN} bytes"))),
            _ => Some(compile(text, MIN_INSTRUCTIONS).map_err(|error| refuse(&error))?.into()),
        };
        Ok(Self { text: text.into(), regex })
    }

    pub fn everything() -> Self {
        Self { text: ".*".into(), regex: None }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }

    /// In a permission, the empty pattern allows nothing.
    pub fn allows(&self, name: &str) -> bool {
        !self.text.is_empty() && self.matches(name)
    }

    pub fn allows_everything(&self) -> bool {
        !self.text.is_empty() && self.regex.is_none()
    }
}

/// The size limit holds for each part of a pattern that backtracks, so one with more instructions gets less for each.
fn compile(text: &str, instructions: usize) -> Result<Regex, Error> {
    let mut builder = RegexBuilder::new(text);
    builder.backtrack_limit(MAX_BACKTRACKS).max_prog_size(instructions);
    match builder.delegate_size_limit(MAX_COMPILED_BYTES * MIN_INSTRUCTIONS / instructions).build() {
        Err(Error::CompileError(error))
            if matches!(*error, CompileError::PatternTooComplex) && instructions < MAX_INSTRUCTIONS =>
        {
            compile(text, 2 * instructions)
        }
        outcome => outcome,
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text).map_err(|error| error.reason().into())
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_leave_room_for_the_patterns_that_operators_write() {
        let names = Vec::from_iter((0..1000).map(|number| format!("tenant-{number}"))).join("|");
        let few = &names[..names.find("|tenant-100").unwrap()];
        for (text, name) in [
            (format!("^({names})$"), "tenant-999"),
            (format!(r"^(?!amq\.)({few})\b.*"), "tenant-99.jobs"),
            (r"^(?!amq\.)(?!.*\.dlq$)[\w.-]{1,16}(?<!-tmp)$".into(), "jobs"),
        ] {
            let pattern = Pattern::new(&text).unwrap();
            assert!(pattern.matches(name) && !pattern.matches("amq.gen"), "{text}");
        }
    }
}
