//! Stopping in good order: all that was published is confirmed, and all that was acknowledged stays gone.
//!
//! Shards go through the stages together. Each tells all others when it has reached one, behind its other mail.

use super::Shard;
use super::writer::Writer;
use crate::connection::Connection;
use crate::mail::{Item, Stage};

#[derive(Default)]
pub struct Stopping {
    /// By stage, how many shards have reached it.
    reached: [usize; 3],
    /// The last stage that this shard has announced.
    announced: Option<Stage>,
    /// By uid, the gates that have yet to answer what came before everybody was quiet, each with the last of that.
    gates: Option<Vec<(u64, u64)>>,
}

impl Stopping {
    pub fn note(&mut self, stage: Stage) {
        self.reached[stage as usize] += 1;
    }
}

impl Shard {
    pub(super) fn begin_stopping(&mut self) {
        if self.stopping.announced.is_none() {
            self.host.common.quiet = true;
            self.stopping.announced = Some(Stage::Quiet);
            self.world.post.broadcast(|| Item::Stopping(Stage::Quiet));
        }
    }

    /// The stage that this shard is in, if all others have reached it too.
    fn common_stage(&self) -> Option<Stage> {
        self.stopping
            .announced
            .filter(|&stage| self.stopping.reached[stage as usize] == usize::from(self.link.shards()))
    }

    pub(super) fn continue_stopping(&mut self) {
        match self.common_stage() {
            Some(Stage::Quiet) => {
                if !self.gates_have_answered() {
                    return;
                }
                self.stopping.announced = Some(Stage::Confirmed);
                for shard in self.world.post.shards() {
                    self.host.common.journal.defer(shard, Item::Stopping(Stage::Confirmed));
                }
            }
            Some(Stage::Confirmed) => {
                if !std::mem::replace(&mut self.clients.common.stopping, true) {
                    self.clients.for_each(&mut self.world, Connection::shut_down);
                    self.host.common.closing = true;
                    self.host.with_each(&mut self.world, |_, _| ());
                }
                if self.clients.is_empty() {
                    self.stopping.announced = Some(Stage::Empty);
                    self.world.post.broadcast(|| Item::Stopping(Stage::Empty));
                }
            }
            Some(Stage::Empty) | None => {}
        }
    }

    /// A gate confirms only when the queues behind it have, which no sync of its own shard covers.
    fn gates_have_answered(&mut self) -> bool {
        let queues = &self.host.queues;
        let gates = self.stopping.gates.get_or_insert_with(|| {
            queues.iter().filter_map(|(&uid, hosted)| Some((uid, hosted.queue.last_caller()?))).collect()
        });
        gates.retain(|(uid, last)| queues.get(uid).is_some_and(|gate| gate.queue.owes_answer(*last)));
        gates.is_empty()
    }

    /// Whether the last client has just left a shard that is stopping.
    pub(super) fn can_continue_stopping(&self) -> bool {
        self.common_stage() == Some(Stage::Confirmed) && self.clients.is_empty()
    }

    /// Whether all that it has is on disk. It must still take turns until that is true of every shard.
    pub fn has_stopped(&self) -> bool {
        self.common_stage() == Some(Stage::Empty)
            && !self.is_busy()
            && self.host.common.journal.is_idle()
            && self.writer.as_ref().is_none_or(Writer::is_saved)
    }
}
