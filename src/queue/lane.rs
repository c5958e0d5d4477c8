//! A first-in, first-out sequence of messages, of which any part may be on disk instead of in memory.
//!
//! ```text
//!            handed out or settled      cursor       ready        next
//!   ── ▪ ─── ▪▪ ──── ▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪│▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪▪│
//!      └──── live: not yet settled. Those in `returned` are ready again.
//! ```
//!
//! A lane keeps nothing for each message. Whoever takes one gets a [`Receipt`], and shows it to settle or requeue.

use std::ops::Range;

use super::cache::Cache;
use super::receipt::{Found, Receipt, Span};
use super::{Common, Journal};
use crate::mail::Run;
use crate::store::message::Flags;
use crate::store::{self, Keep, LaneId, Progress, RangeSet, RecoveredLane, Tally};

/// How far ahead of the cursor a lane that is being read keeps its messages in memory.
const READ_AHEAD_BYTES: usize = 384 << 10;

pub struct Lane {
    id: LaneId,
    keep: Keep,
    cache: Cache,
    next: u64,
    cursor: u64,
    live: RangeSet,
    returned: RangeSet,
    /// Settled since the last [`Lane::tidy`], and still in `live`.
    settled: RangeSet,
    ready: Tally,
    taken: Tally,
    /// The part of `ready`, and of all live messages, that survives a restart.
    ready_kept: Tally,
    kept: Tally,
    /// Below this a message may have been delivered before the last restart.
    seen_before: u64,
    /// Below this a message is from before the last restart, and so is gone unless it was persistent.
    restarted_at: u64,
    disk: Disk,
    /// The head's sequence number and when it expires, so that it need not stay in memory until then.
    pub head_deadline: Option<(u64, u64)>,
}

/// The store gets a lane's messages in order: each mark says that all live messages below it have come that far.
#[derive(Default)]
struct Disk {
    /// The end of the last message that must survive a restart.
    owed: u64,
    batched: u64,
    sealed: u64,
    written: u64,
    /// The end of the newest message that has left memory.
    evicted: u64,
    /// What the store was last told.
    told: Progress,
    /// The open batch has records of this lane.
    touched: bool,
    wanted: Option<u64>,
    reading: bool,
    /// The head was looked at since the last [`Lane::tidy`].
    in_use: bool,
}

impl Lane {
    pub fn new(id: LaneId, keep: Keep) -> Self {
        Self::recovered(
            id.queue,
            keep,
            RecoveredLane { lane: id.lane, live: RangeSet::default(), progress: Progress::default() },
            true,
        )
    }

    /// After a crash nobody knows how far delivery had come, so every message counts as redelivered.
    pub fn recovered(
        queue: u64,
        keep: Keep,
        RecoveredLane { lane, live, progress }: RecoveredLane,
        clean: bool,
    ) -> Self {
        let Progress { next, delivered, kept } = progress;
        Self {
            id: LaneId { queue, lane },
            keep,
            cache: Cache::default(),
            next,
            cursor: live.first().unwrap_or(next),
            live,
            returned: RangeSet::default(),
            settled: RangeSet::default(),
            ready: kept,
            taken: Tally::default(),
            ready_kept: kept,
            kept,
            seen_before: if clean { delivered } else { next },
            restarted_at: if keep == Keep::Persistent { next } else { 0 },
            disk: Disk { batched: next, sealed: next, written: next, evicted: next, told: progress, ..Disk::default() },
            head_deadline: None,
        }
    }

    #[inline]
    pub fn number(&self) -> u16 {
        self.id.lane
    }

    #[inline]
    pub fn ready(&self) -> Tally {
        self.ready
    }

    #[inline]
    pub fn taken(&self) -> Tally {
        self.taken
    }

    pub fn kept(&self) -> Tally {
        self.kept
    }

    pub fn restarted_at(&self) -> u64 {
        self.restarted_at
    }

    pub fn next_seq(&self) -> u64 {
        self.next
    }

    /// Everything below this that must survive a restart has been synced.
    pub fn written(&self) -> u64 {
        self.disk.written
    }

    /// From the first message that is not synced to the last that must be.
    pub fn unsynced(&self) -> Option<Range<u64>> {
        Some(self.disk.written..self.disk.owed).filter(|seqs| self.kept.count > 0 && !seqs.is_empty())
    }

    pub fn live(&self) -> &RangeSet {
        &self.live
    }

    pub fn resident_bytes(&self) -> usize {
        self.cache.bytes()
    }

    /// Whether some ready message is on disk only.
    pub fn is_backlogged(&self) -> bool {
        self.head_seq().is_some_and(|head| head < self.disk.evicted)
    }

    pub fn has_used_disk(&self) -> bool {
        self.disk.batched > 0
    }

    /// Whether the store holds any of its messages.
    pub fn is_on_disk(&self) -> bool {
        self.live.intersects(0..self.disk.batched)
    }

    #[inline]
    pub fn append(&mut self, run: &Run, common: &mut Common) {
        let seqs = self.next..self.next + u64::from(run.count);
        let tally = Tally { count: run.count.into(), bytes: run.body_bytes.into() };
        self.cache.append(seqs.start, run, &mut common.spare);
        self.next = seqs.end;
        self.live.insert(seqs);
        self.ready += tally;
        if self.keep.keeps(run.flags) {
            self.ready_kept += tally;
            self.kept += tally;
            self.disk.owed = self.next;
            common.journal.promise(run.bytes.len());
        }
    }

    /// The next message, and with it all before, may have been delivered before the last restart.
    pub fn expect_redelivery(&mut self) {
        self.seen_before = self.next + 1;
    }

    /// The sequence number of the oldest ready message.
    #[inline]
    pub fn head_seq(&self) -> Option<u64> {
        (self.ready.count > 0)
            .then(|| self.returned.first().or_else(|| Some(self.live.run_from(self.cursor)?.start)))?
    }

    /// The oldest ready message. `None` if there is none, or if it must come from the disk first.
    #[inline]
    pub fn head(&mut self) -> Option<Found<'_>> {
        self.disk.in_use = true;
        loop {
            let seq = self.head_seq()?;
            self.seek(seq)?;
            if seq >= self.restarted_at || self.cache.current().0.flags().has(Flags::PERSISTENT) {
                return Some(self.current(seq));
            }
            self.advance(seq..seq + 1);
            self.settled.insert(seq..seq + 1);
        }
    }

    /// Any live message. `None` if it must come from the disk first.
    #[inline]
    pub fn fetch(&mut self, seq: u64) -> Option<Found<'_>> {
        self.seek(seq)?;
        Some(self.current(seq))
    }

    #[inline]
    fn seek(&mut self, seq: u64) -> Option<()> {
        if self.cache.seek(seq) {
            return Some(());
        }
        self.disk.wanted.get_or_insert(seq);
        None
    }

    #[inline]
    fn current(&self, seq: u64) -> Found<'_> {
        let (message, owner) = self.cache.current();
        let run = Run::of(message, owner);
        let receipt = Receipt { seq, lane: self.id.lane, kept: self.keep.keeps(run.flags), body_bytes: run.body_bytes };
        Found { receipt, message, run, redelivered: seq < self.cursor.max(self.seen_before) }
    }

    /// Grows the run of the head, as [`Lane::head`] has just found it, by the messages like it that follow, up to
    /// about `most`.
    #[inline]
    pub fn head_run(&self, seq: u64, most: Tally) -> Found<'_> {
        let mut found = self.current(seq);
        if most.count > 1 && !found.run.is_large() {
            let same_flag_until = if seq < self.seen_before { self.seen_before } else { u64::MAX };
            let end = self
                .ready_from(seq)
                .map_or(seq, |ready| ready.end)
                .min(same_flag_until)
                .min(seq.saturating_add(most.count));
            found.run.grow(self.cache.rest(), end - seq, most.bytes as usize);
        }
        found
    }

    /// Spares the next [`Lane::head`] the walk past a run that has been read.
    #[inline]
    pub fn pass(&mut self, count: u32, bytes: usize) {
        self.cache.pass(count, bytes);
    }

    #[inline]
    fn advance(&mut self, seqs: Range<u64>) {
        match seqs.start < self.cursor {
            true => self.returned.remove(seqs),
            false => self.cursor = seqs.end,
        }
    }

    /// Takes the head out of the ready messages. It stays live.
    #[inline]
    pub fn take(&mut self, head: impl Into<Span>) {
        let head = head.into();
        self.advance(head.seqs());
        self.count_taken(head);
    }

    #[inline]
    fn count_taken(&mut self, span: Span) {
        self.ready -= span.tally;
        self.taken += span.tally;
        if span.kept {
            self.ready_kept -= span.tally;
        }
    }

    /// Takes a message that need not be the head.
    pub fn withhold(&mut self, receipt: Receipt) {
        self.live.within(self.cursor..receipt.seq).for_each(|passed| self.returned.insert(passed));
        self.take(receipt);
    }

    /// Makes a taken message ready again, in its old place.
    #[inline]
    pub fn requeue(&mut self, receipt: Receipt) {
        self.returned.insert(receipt.seq..receipt.seq + 1);
        self.ready += receipt.tally();
        self.taken -= receipt.tally();
        if receipt.kept {
            self.ready_kept += receipt.tally();
        }
    }

    /// Ends the life of taken messages.
    #[inline]
    pub fn settle(&mut self, span: impl Into<Span>) {
        let span = span.into();
        self.settled.insert(span.seqs());
        self.taken -= span.tally;
        if span.kept {
            self.kept -= span.tally;
        }
    }

    /// Drops a message from anywhere among the ready ones. Returns false if it is not one of them.
    pub fn remove(&mut self, receipt: Receipt, now: u64, common: &mut Common) -> bool {
        let is_ready = self.ready_from(receipt.seq).is_some_and(|run| run.start == receipt.seq);
        if is_ready {
            self.returned.remove(receipt.seq..receipt.seq + 1);
            self.count_taken(receipt.into());
            self.settle(receipt);
            self.forget_settled(now, common);
        }
        is_ready
    }

    /// The first run of ready messages at or after `seq`.
    pub fn ready_from(&self, seq: u64) -> Option<Range<u64>> {
        self.returned.run_from(seq).or_else(|| self.live.run_from(seq.max(self.cursor)))
    }

    /// The sequence number of the ready message with that index, unless only reading can tell: after a restart, the
    /// transient messages that are gone still have their numbers.
    pub fn nth_ready(&self, mut index: u64) -> Option<u64> {
        let runs = || self.returned.iter().chain(self.live.within(self.cursor..u64::MAX));
        if runs().map(|run| run.end - run.start).sum::<u64>() != self.ready.count {
            return None;
        }
        runs().find_map(|mut run| {
            let len = run.end - run.start;
            run.nth(index as usize).or_else(|| {
                index -= len;
                None
            })
        })
    }

    /// Drops all ready messages without reading them.
    pub fn purge(&mut self) {
        std::mem::take(&mut self.returned).iter().for_each(|range| self.settled.insert(range));
        self.settled.insert(self.cursor..self.next);
        self.cursor = self.next;
        self.kept -= std::mem::take(&mut self.ready_kept);
        self.ready = Tally::default();
    }

    /// Drops the messages below `end`, all ready and kept, which amount to `tally`.
    pub fn truncate(&mut self, end: u64, tally: Tally) {
        self.settled.insert(self.cursor..end);
        self.cursor = self.cursor.max(end);
        for total in [&mut self.ready, &mut self.ready_kept, &mut self.kept] {
            *total -= tally;
        }
    }

    /// Does what was put off while messages came and went: frees the settled ones, and asks for those needed next.
    pub fn tidy(&mut self, now: u64, common: &mut Common) {
        if self.ready.count == 0 && (self.cursor < self.next || !self.returned.is_empty()) {
            // Only transient messages from before the restart are left.
            self.purge();
        }
        self.forget_settled(now, common);
        let ahead = std::mem::take(&mut self.disk.in_use).then(|| self.window().1).flatten();
        if let Some(seq) = self.disk.wanted.take().filter(|&seq| self.live.contains(seq)).or(ahead)
            && !self.disk.reading
            && seq < self.disk.written
        {
            self.disk.reading = true;
            common.journal.read(self.id, seq);
        }
    }

    fn forget_settled(&mut self, now: u64, common: &mut Common) {
        for range in std::mem::take(&mut self.settled).iter() {
            self.live.remove(range.clone());
            if range.start < self.disk.batched {
                common.journal.lazy(now).settle(self.id, range.start..range.end.min(self.disk.batched));
                self.disk.touched = true;
            }
            self.cache.release(range, &self.live, &mut common.spare);
        }
    }

    /// The ready messages that will be needed first and are in memory; and, if they are few, the next that is not.
    fn window(&self) -> (Range<u64>, Option<u64>) {
        let start = self.head_seq().unwrap_or(self.next);
        let (mut end, mut bytes) = (start, 0);
        while bytes < READ_AHEAD_BYTES
            && let Some(Range { start: seq, .. }) = self.ready_from(end)
        {
            match self.cache.chunks_from(seq).next().filter(|chunk| chunk.seqs.start <= seq) {
                Some(chunk) => (end, bytes) = (chunk.seqs.end, bytes + chunk.weight()),
                None => return (start..end, Some(seq)),
            }
        }
        (start..end, None)
    }

    pub fn load(&mut self, seq: u64, runs: Vec<store::Run>, common: &mut Common) {
        self.disk.reading = false;
        for run in runs {
            if self.live.intersects(run.first..run.first + u64::from(run.count)) {
                self.cache.load(run, &mut common.spare);
            }
        }
        assert!(!self.live.contains(seq) || self.cache.seek(seq), "the store has no message {seq} of {:?}", self.id);
    }

    /// Leaves chunks to the store, oldest first, until about `limit` bytes are in memory. With `spare_ends` the
    /// messages needed next and the chunk that is being filled stay, whatever their size.
    pub fn evict(&mut self, limit: usize, spare_ends: bool, common: &mut Common) {
        if self.cache.bytes() <= limit {
            return;
        }
        let window = self.window().0;
        let is_end = |seqs: &Range<u64>| seqs.end == self.next || (seqs.start < window.end && window.start < seqs.end);
        let candidates = self.cache.chunks_from(0).filter(|chunk| !(spare_ends && is_end(&chunk.seqs)));
        let mut victims: Vec<_> = candidates.map(|chunk| (chunk.birth, chunk.seqs.clone())).collect();
        victims.sort_unstable_by_key(|(birth, _)| *birth);
        for (_, seqs) in victims {
            if self.cache.bytes() <= limit {
                break;
            }
            self.store(seqs.end, &mut common.journal);
            self.disk.evicted = self.disk.evicted.max(seqs.end);
            self.cache.release(seqs, &RangeSet::default(), &mut common.spare);
        }
    }

    /// Puts the live messages below `end` into the open batch.
    fn store(&mut self, end: u64, journal: &mut Journal) {
        while let Some(Range { start, .. }) = self.live.run_from(self.disk.batched).filter(|run| run.start < end) {
            let batch = journal.urgent();
            let stored = self.cache.store(start, |count, bytes| match bytes {
                Ok(shared) => batch.append_shared(self.id, self.keep, start, count, shared),
                Err(bytes) => batch.append(self.id, self.keep, start, count, bytes),
            });
            let mut from = start;
            for live in self.live.within(start..stored).chain(std::iter::once(stored..stored)) {
                if from < live.start {
                    batch.settle(self.id, from..live.start);
                }
                from = live.end;
            }
            (self.disk.batched, self.disk.touched) = (stored, true);
        }
    }

    fn progress(&self) -> Progress {
        Progress { next: self.next, delivered: self.cursor.max(self.seen_before), kept: self.kept }
    }

    /// Whether the next batch should say something about this lane.
    pub fn is_dirty(&self) -> bool {
        let Disk { owed, batched, told, touched, .. } = self.disk;
        // What was settled before it was stored is owed no more.
        let owes = || owed > batched && self.live.intersects(batched..owed);
        touched
            || self.settled.intersects(0..batched)
            || (self.kept.count > 0 && (owes() || self.progress().delivered != told.delivered))
    }

    /// Adds all that the store is owed to the batch that is about to be sealed. Call [`Lane::tidy`] first.
    pub fn flush(&mut self, journal: &mut Journal) {
        debug_assert!(self.settled.is_empty());
        if !self.is_dirty() {
            return;
        }
        self.store(self.disk.owed, journal);
        let (progress, batch) = (self.progress(), journal.urgent());
        if self.keep != Keep::Nothing {
            batch.progress(self.id, progress);
        }
        if self.kept.count > 0 || self.disk.told.kept.count > 0 {
            batch.require_sync();
        }
        (self.disk.sealed, self.disk.told, self.disk.touched) = (self.disk.batched, progress, false);
    }

    /// The batch of the last [`Lane::flush`] is on disk.
    pub fn flushed(&mut self) {
        self.disk.written = self.disk.sealed;
    }
}
