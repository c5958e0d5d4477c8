//! A gate numbers what it passes on, and a queue behind it skips what a crash makes it send again.

use ahash::HashMap;

use super::recovery::Fact;
use super::{Context, Queue};
use crate::mail::Sender;
use crate::store::Note;

/// For each gate that sends here, by uid.
#[derive(Default)]
pub struct Serials(HashMap<u64, Marks>);

/// The serial numbers after a gate's last message, and after the last that was refused.
#[derive(Clone, Copy, Default)]
struct Marks {
    came: u64,
    refused: u64,
}

/// How many messages at the start of a run a gate had passed to this queue before a crash, and how many of those
/// may have been refused then.
#[derive(Clone, Copy, Default)]
pub(super) struct Resent {
    pub count: u64,
    pub doubtful: u64,
}

/// The uid of the gate that sends a message, and the message's serial number there.
#[inline]
fn serial(from: Sender, confirm: Option<u64>) -> Option<(u64, u64)> {
    let Sender::Queue { id, serial_offset } = from else { return None };
    Some((id.uid, confirm?.wrapping_add(serial_offset?)))
}

impl Queue {
    #[inline]
    pub(super) fn count_resent(&mut self, from: Sender, confirm: Option<u64>, count: u32, cx: &mut Context) -> Resent {
        let Some((gate, first)) = serial(from, confirm) else { return Resent::default() };
        let known = self.mark(gate, |marks| marks.came = marks.came.max(first + u64::from(count)), cx);
        Resent { count: known.came.saturating_sub(first), doubtful: known.refused.saturating_sub(first) }
    }

    /// If a crash makes a gate send this message again, it must not pass for one that was taken.
    pub(super) fn note_refusal(&mut self, from: Sender, confirm: Option<u64>, cx: &mut Context) {
        if let Some((gate, number)) = serial(from, confirm) {
            self.mark(gate, |marks| marks.refused = marks.refused.max(number + 1), cx);
        }
    }

    /// Changes a gate's marks, and returns what they were.
    fn mark(&mut self, gate: u64, change: impl FnOnce(&mut Marks), cx: &mut Context) -> Marks {
        let gates = &mut self.serials.get_or_insert_default().0;
        let exists = |uid: u64| {
            let vhost = cx.topology.vhost(&self.definition.vhost).into_iter();
            vhost
                .flat_map(|vhost| vhost.exchanges(None))
                .any(|exchange| exchange.gate.is_some_and(|gate| gate.uid == uid))
        };
        // A new gate is the occasion to forget those that have been deleted.
        let deleted: Vec<_> =
            if gates.contains_key(&gate) { Vec::new() } else { gates.extract_if(|&uid, _| !exists(uid)).collect() };
        let marks = gates.entry(gate).or_default();
        let before = *marks;
        change(marks);
        let note = [marks.came, marks.refused, 0];
        deleted.into_iter().for_each(|(uid, _)| self.note(Fact::Gate, uid, None, cx));
        self.note(Fact::Gate, gate, Some(note), cx);
        before
    }

    pub(super) fn recover_gate(&mut self, uid: u64, [came, refused, _]: Note) {
        self.serials.get_or_insert_default().0.insert(uid, Marks { came, refused });
    }
}
