//! Copies of a message with other headers, for the few features that change one.

use crate::mail::Run;
use crate::protocol::{Properties, Property, TableBuf};
use crate::store::Message;
use crate::store::message::{Draft, Flags};

#[derive(Default)]
pub struct Rewriter {
    headers: TableBuf,
    properties: Vec<u8>,
    draft: Draft,
}

/// What the copy has in place of the original's.
pub struct Revision<'a> {
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    /// Without [`Flags::EXPIRES`], the copy has no expiration.
    pub flags: Flags,
    pub arrival: u64,
}

impl<'a> Revision<'a> {
    pub fn none(message: Message<'a>) -> Self {
        Self { exchange: message.exchange(), key: message.key(), flags: message.flags(), arrival: message.arrival() }
    }
}

impl Rewriter {
    /// Copies `message` without the headers that `drop` picks, and with those that `add` appends.
    pub fn revise(
        &mut self,
        message: Message,
        revision: Revision,
        drop: impl Fn(&[u8]) -> bool,
        add: impl FnOnce(&mut TableBuf),
    ) -> Run<'_> {
        let original = message.properties();
        self.headers.clear();
        self.headers.extend(original.headers().iter().filter(|(name, _)| !drop(name)));
        add(&mut self.headers);
        let expiration = original.get(Property::Expiration).filter(|_| revision.flags.has(Flags::EXPIRES));
        let changes =
            [(Property::Headers, Some(self.headers.as_table().as_bytes())), (Property::Expiration, expiration)];
        self.properties.clear();
        original.rewrite(&changes, &mut self.properties);

        self.draft.start(revision.exchange, revision.key);
        self.draft.describe(
            Properties::trusted(&self.properties),
            revision.flags,
            revision.arrival,
            message.body().len(),
        );
        self.draft.append(message.body());
        Run::of(self.draft.message(), None)
    }

    /// Lets go of the room that a large message took.
    pub fn shrink(&mut self) {
        self.draft.shrink();
    }
}
