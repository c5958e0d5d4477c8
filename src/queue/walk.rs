//! Going through the ready messages without taking them, for browsing and replay.

use std::ops::Range;

use super::lanes::Lanes;
use super::receipt::Found;

/// Highest priority first. It ends with what was there when it began.
pub struct Walk {
    /// The last lane is the current one.
    lanes: Vec<(u16, Range<u64>)>,
    skip: u64,
}

pub enum Step<'a> {
    Found(Found<'a>),
    /// A message was passed over.
    Skipped,
    /// The next message must come from the disk first.
    Pending,
    End,
}

impl Walk {
    pub fn new(lanes: &Lanes, skip: u64) -> Self {
        let mut walk = Self { lanes: Vec::new(), skip };
        let mut counting = true;
        for lane in lanes.occupied() {
            let mut start = 0;
            if counting && walk.skip >= lane.ready().count {
                walk.skip -= lane.ready().count;
                continue;
            } else if std::mem::take(&mut counting)
                && let Some(seq) = lane.nth_ready(walk.skip)
            {
                (start, walk.skip) = (seq, 0);
            }
            walk.lanes.push((lane.number(), start..lane.next_seq()));
        }
        walk.lanes.reverse();
        walk
    }

    pub fn next<'a>(&mut self, lanes: &'a mut Lanes) -> Step<'a> {
        let Some((number, rest)) = self.lanes.last_mut() else { return Step::End };
        let lane = lanes.lane(*number);
        let Some(seq) = lane.ready_from(rest.start).map(|run| run.start).filter(|seq| rest.contains(seq)) else {
            self.lanes.pop();
            return Step::Skipped;
        };
        let restarted_at = lane.restarted_at();
        let Some(found) = lane.fetch(seq) else { return Step::Pending };
        rest.start = seq + 1;
        match () {
            () if seq < restarted_at && !found.receipt.kept => Step::Skipped,
            () if self.skip == 0 => Step::Found(found),
            () => {
                self.skip -= 1;
                Step::Skipped
            }
        }
    }
}
