//! The regular expressions of permissions, policies and name filters.

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::protocol::{Exception, ReplyCode};

const MAX_LEN: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Look-arounds, which RabbitMQ users write, need backtracking. Past this many steps a name does not match.
const MAX_BACKTRACKS: usize = 10_000;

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
            _ => {
                let mut builder = RegexBuilder::new(text);
                builder.backtrack_limit(MAX_BACKTRACKS).delegate_size_limit(MAX_COMPILED_BYTES);
                Some(builder.build().map_err(|error| refuse(&error))?.into())
            }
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
