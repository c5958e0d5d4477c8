//! What a publisher's properties must satisfy, and what they mean to a queue.

use crate::protocol::{Exception, Properties, Property, ReplyCode};
use crate::routing::may_name_copies;
use crate::store::message::Flags;
use crate::topology::{MAX_MILLIS, User};

/// The flags of a message that `user` publishes.
#[inline]
pub fn flags_of(properties: Properties, user: &User) -> Result<Flags, Exception> {
    let refuse = |reason: std::fmt::Arguments| Err(ReplyCode::PreconditionFailed.because(reason));
    let mut flags = Flags::default();
    for (property, value) in properties.iter() {
        match property {
            Property::DeliveryMode => flags = flags.with(Flags::PERSISTENT, value == [2]),
            Property::Expiration if parse_expiration(value).is_some() => flags = flags.with(Flags::EXPIRES, true),
            Property::Expiration => {
                let text = String::from_utf8_lossy(value);
                return refuse(format_args!(
                    "invalid expiration '{text}': expected milliseconds, up to a hundred years"
                ));
            }
            Property::UserId if value != user.name.as_bytes() && !user.has_tag("impersonator") => {
                let (claimed, actual) = (String::from_utf8_lossy(value), &user.name);
                return refuse(format_args!(
                    "user_id property set to '{claimed}' but authenticated user was '{actual}'"
                ));
            }
            Property::Headers if may_name_copies(value) => {
                for (name, keys) in properties.headers().iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
                    if keys.as_array().is_none() {
                        return refuse(format_args!(
                            "invalid header '{}': expected an array, got {keys}",
                            name.escape_ascii()
                        ));
                    }
                    flags = flags.with(Flags::BLIND_COPY, name == b"BCC" || flags.has(Flags::BLIND_COPY));
                }
            }
            _ => {}
        }
    }
    Ok(flags)
}

/// The milliseconds in an `expiration` property.
#[inline]
pub fn parse_expiration(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|&millis| millis <= MAX_MILLIS)
}
