//! The order in which queues get to run.

use std::collections::VecDeque;

/// Three lines, so that a queue with one message never waits behind a flood or a long job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    /// Something has happened to it, and it has few messages.
    Light,
    /// Something has happened to it, and it has many.
    Heavy,
    /// It has used up a turn, and wants another.
    Ongoing,
}

#[derive(Default)]
pub struct Schedule {
    lines: [VecDeque<u64>; 3],
    /// What each line may still spend in this turn.
    fuel: [i32; 3],
}

impl Schedule {
    pub fn refuel(&mut self, fuel: i32) {
        self.fuel = [fuel; 3];
    }

    #[inline]
    pub fn push(&mut self, line: Line, queue: u64) {
        self.lines[line as usize].push_back(queue);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Line, u64)> {
        let mut fuelled =
            [Line::Light, Line::Heavy, Line::Ongoing].into_iter().filter(|&line| self.fuel[line as usize] > 0);
        fuelled.find_map(|line| Some((line, self.lines[line as usize].pop_front()?)))
    }

    #[inline]
    pub fn spend(&mut self, line: Line, fuel: i32) {
        self.fuel[line as usize] -= fuel;
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(VecDeque::is_empty)
    }

    /// Whether a queue that was published to has not run since.
    pub fn is_behind(&self) -> bool {
        !self.lines[Line::Light as usize].is_empty() || !self.lines[Line::Heavy as usize].is_empty()
    }
}
