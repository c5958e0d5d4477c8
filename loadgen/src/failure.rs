//! The errors that callers tell apart. Any other is a plain message.

use std::fmt;

#[derive(Debug)]
pub enum Failure {
    /// The broker cannot run this load, and said so or lacks the feature.
    Refused(String),
    /// The broker broke a promise about messages.
    Fault(String),
    Interrupted,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(reason) | Self::Fault(reason) => f.write_str(reason),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl std::error::Error for Failure {}

#[cold]
pub fn fault(what: fmt::Arguments) -> anyhow::Error {
    Failure::Fault(what.to_string()).into()
}

/// Like `ensure!`, for the promises of a broker.
macro_rules! check {
    ($promise:expr, $($what:tt)+) => {
        let kept: bool = $promise;
        if !kept {
            return Err($crate::failure::fault(format_args!($($what)+)));
        }
    };
}

pub(crate) use check;
