//! Streams: one lane that reading does not shorten. A message's offset is its sequence number.

use std::collections::VecDeque;

use super::recovery::Fact;
use super::{Context, Queue};
use crate::mail::{Run, StreamStart};
use crate::store::{Note, Tally};

const LANE: u16 = 0;
/// What a message counts for in a stream's size, beside its body.
const BYTES_PER_MESSAGE: u64 = 48;

#[derive(Default)]
pub struct Stream {
    /// Retention drops these whole, oldest first, without reading them.
    closed: VecDeque<Segment>,
    open: Segment,
    /// When the open segment's first message came.
    opened: u64,
    /// The store's batch that has the newest messages, and the offset of the first of them.
    last_batch: (u64, u64),
    readers: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    end: u64,
    tally: Tally,
    newest: u64,
}

#[derive(Clone, Copy)]
pub enum Position {
    At(u64),
    /// The first message that is not older than `time` is somewhere from `low` to `high`.
    Seeking {
        time: u64,
        low: u64,
        high: u64,
    },
}

fn size(tally: Tally) -> u64 {
    tally.bytes + tally.count * BYTES_PER_MESSAGE
}

impl Queue {
    pub(super) fn stream_position(&self, start: StreamStart) -> Position {
        let (Some(stream), Some(lane)) = (&self.stream, self.lanes.get(LANE)) else { return Position::At(0) };
        match start {
            StreamStart::First => Position::At(0),
            StreamStart::Last => Position::At(stream.last_batch.1),
            StreamStart::Next => Position::At(lane.next_seq()),
            StreamStart::Offset(offset) => Position::At(offset.min(lane.next_seq())),
            StreamStart::Time(time) => Position::Seeking { time, low: 0, high: lane.next_seq() },
        }
    }

    /// Accounts for messages that were just appended.
    pub(super) fn extend_stream(&mut self, run: &Run, cx: &mut Context) {
        let Some(stream) = &mut self.stream else { return };
        let mut end = self.lanes.lane(LANE).next_seq() - u64::from(run.count);
        if stream.last_batch.0 != cx.common.journal.number() {
            stream.last_batch = (cx.common.journal.number(), end);
        }
        // Small segments for a small limit, so that dropping one leaves most of what was asked for.
        let limit = self.settings.segment_bytes.min(self.settings.max_bytes.map_or(u64::MAX, |max| max / 8));
        for message in run.messages() {
            let Some(stream) = &mut self.stream else { return };
            if stream.open.tally.count == 0 {
                stream.opened = cx.now;
            }
            end += 1;
            stream.open.tally += Tally { count: 1, bytes: message.body().len() as u64 };
            (stream.open.end, stream.open.newest) = (end, cx.now);
            if size(stream.open.tally) >= limit {
                self.close_segment(cx);
            }
        }
    }

    fn close_segment(&mut self, cx: &mut Context) {
        let Some(stream) = &mut self.stream else { return };
        let segment = std::mem::take(&mut stream.open);
        stream.closed.push_back(segment);
        self.note(Fact::Segment, segment.end, Some([segment.tally.count, segment.tally.bytes, segment.newest]), cx);
    }

    /// Serves the readers and applies retention. Returns when the next segment is too old.
    pub(super) fn serve_stream(&mut self, cx: &mut Context) -> Option<u64> {
        let mut readers = std::mem::take(&mut self.stream.as_mut()?.readers);
        self.consumers.all_able(self.uid(), &mut readers, cx);
        let mut filled = false;
        for slot in readers.drain(..) {
            self.read_stream(slot, cx);
            filled |= !self.consumers.has_room(slot, &cx.common.outlets);
        }
        if filled {
            // Those that ran out of room ask for more now, as no other event may come.
            self.consumers.all_able(self.uid(), &mut readers, cx);
            readers.clear();
        }
        self.stream.as_mut()?.readers = readers;
        self.apply_retention(cx)
    }

    /// Readers see a message only once it is synced, so an offset never comes to mean another message.
    fn read_stream(&mut self, slot: usize, cx: &mut Context) -> Option<()> {
        while cx.fuel > 0 && self.consumers.has_room(slot, &cx.common.outlets) {
            let (consumer, lane) = (self.consumers.get(slot), self.lanes.lane(LANE));
            match consumer.position {
                Position::At(offset) => {
                    let offset =
                        lane.live().run_from(offset).map(|run| run.start).filter(|&offset| offset < lane.written())?;
                    let mut found = lane.fetch(offset)?;
                    found.redelivered = false;
                    consumer.hand_over(
                        &found,
                        Some(("x-stream-offset", offset.cast_signed())),
                        None,
                        &mut self.counters,
                        cx,
                    );
                    consumer.position = Position::At(offset + 1);
                    let timeout = consumer.timeout;
                    self.watch_for_timeout(timeout, cx.now);
                }
                Position::Seeking { low, high, .. } if low >= high => consumer.position = Position::At(low),
                Position::Seeking { time, low, high } => {
                    let middle = low.midpoint(high);
                    let probe = lane.live().run_from(middle).map(|run| run.start).filter(|&probe| probe < high);
                    consumer.position = match probe {
                        Some(probe) if lane.fetch(probe)?.message.arrival() < time => {
                            Position::Seeking { time, low: probe + 1, high }
                        }
                        _ => Position::Seeking { time, low, high: middle },
                    };
                }
            }
        }
        Some(())
    }

    fn apply_retention(&mut self, cx: &mut Context) -> Option<u64> {
        let too_old_at = |time: u64| self.settings.max_age.map(|age| time.saturating_add(age));
        let stream = self.stream.as_ref()?;
        let close_at = too_old_at(stream.opened).filter(|_| stream.open.tally.count > 0);
        let close_at = match close_at {
            Some(at) if at <= cx.now => {
                self.close_segment(cx);
                None
            }
            later => later,
        };
        loop {
            let (stream, lane) = (self.stream.as_mut()?, self.lanes.lane(LANE));
            let Some(&oldest) = stream.closed.front() else { return close_at };
            let drop_at = self.settings.max_age.map(|age| oldest.newest.saturating_add(age));
            // The newest messages stay, however large, so that readers get the chance to see them.
            let too_large =
                oldest.end < lane.next_seq() && self.settings.max_bytes.is_some_and(|max| size(lane.ready()) > max);
            if cx.fuel <= 0 || !(too_large || drop_at.is_some_and(|at| at <= cx.now)) {
                return drop_at;
            }
            stream.closed.pop_front();
            lane.truncate(oldest.end, oldest.tally);
            self.note(Fact::Segment, oldest.end, None, cx);
            cx.fuel -= 8;
        }
    }

    pub(super) fn recover_segment(&mut self, end: u64, [count, bytes, newest]: Note) {
        if let Some(stream) = &mut self.stream {
            stream.closed.push_back(Segment { end, tally: Tally { count, bytes }, newest });
        }
    }

    /// What the closed segments do not account for is the open one. After a repair they may have lost messages.
    pub(super) fn recover_open_segment(&mut self, now: u64) {
        let (Some(stream), Some(lane)) = (&mut self.stream, self.lanes.get(LANE)) else { return };
        let (mut tally, mut start) = (lane.ready(), 0);
        for segment in &mut stream.closed {
            let live = lane.live().within(std::mem::replace(&mut start, segment.end)..segment.end);
            let count = live.map(|run| run.end - run.start).sum::<u64>().min(tally.count);
            segment.tally = Tally { count, bytes: segment.tally.bytes.min(tally.bytes) };
            tally -= segment.tally;
        }
        stream.open = Segment { end: lane.next_seq(), tally, newest: now };
        stream.opened = now;
        stream.last_batch = (0, lane.next_seq().saturating_sub(1));
    }
}
