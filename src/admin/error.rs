//! A failed request, in RabbitMQ's words where clients know them.

use std::fmt::Display;

use axum::http::StatusCode;

use crate::protocol::{Exception, ReplyCode};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
}

impl Error {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// The user is known, and may not do this.
    pub fn denied(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    /// RabbitMQ tells this from [`Error::denied`] by one letter.
    pub fn login_failed() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
    }

    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason)
    }
}

impl From<Exception> for Error {
    fn from(refusal: Exception) -> Self {
        match refusal.code() {
            ReplyCode::AccessRefused => Self::denied(refusal.reason()),
            // The topology says "not allowed" of a vhost that does not exist.
            ReplyCode::NotFound | ReplyCode::NotAllowed => {
                Self::new(StatusCode::NOT_FOUND, "not_found", refusal.reason())
            }
            _ => Self::bad_request(refusal.reason()),
        }
    }
}
