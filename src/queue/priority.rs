//! Message priorities: which lane a message enters, and which lane is served next.

use super::Queue;
use crate::store::Message;
use crate::topology::QueueType;

/// A quorum queue has two priorities, and this is the highest that counts as normal.
const QUORUM_NORMAL: u8 = 4;
/// It serves this many urgent messages for each normal one, so that neither starves.
const QUORUM_URGENT_STREAK: u8 = 2;

impl Queue {
    #[inline]
    pub(super) fn has_priorities(&self) -> bool {
        self.settings.max_priority > 0 || self.definition.queue_type == QueueType::Quorum
    }

    #[inline]
    pub(super) fn lane_for(&self, message: Message) -> u16 {
        match self.definition.queue_type {
            QueueType::Quorum => u16::from(message.priority() > QUORUM_NORMAL),
            _ => message.priority().min(self.settings.max_priority).into(),
        }
    }

    #[inline]
    pub(super) fn next_lane(&self) -> Option<u16> {
        let mut occupied = self.lanes.occupied().map(|lane| lane.number());
        let highest = occupied.next()?;
        Some(if self.urgent_streak >= QUORUM_URGENT_STREAK { occupied.next().unwrap_or(highest) } else { highest })
    }

    #[inline]
    pub(super) fn lanes_take_turns(&self) -> bool {
        self.definition.queue_type == QueueType::Quorum && self.lanes.occupied().nth(1).is_some()
    }

    #[inline]
    pub(super) fn served(&mut self, lane: u16) {
        if self.definition.queue_type == QueueType::Quorum {
            self.urgent_streak = if lane > 0 { self.urgent_streak.saturating_add(1) } else { 0 };
        }
    }
}
