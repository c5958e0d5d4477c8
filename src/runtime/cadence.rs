//! Whether a shard takes its turns at once, or to a beat.
//!
//! Most client libraries write each message by itself. A shard that keeps up with a stream of those spends its whole
//! core on system calls, one message at a time, and makes the clients do the same. Resting between turns lets the
//! messages gather, as a network card holds back its interrupts. That only helps clients who go on sending meanwhile,
//! so the beat is on trial all the time, and ends as soon as fewer messages move than without it.

use std::time::{Duration, Instant};

/// From the start of one turn to the start of the next, which is the most that it adds to a message's way.
const BEAT: Duration = Duration::from_micros(100);
/// The rate without the beat is taken over this long, which spans the bursts in which clients work.
const SAMPLE: Duration = Duration::from_millis(24);
/// The beat is judged this often, and may have fallen so far behind, as a trial may begin between two bursts.
const WINDOW: Duration = Duration::from_millis(4);
const SLACK: Duration = Duration::from_millis(3);
/// Traffic is worth a trial if turns follow each other this closely, and move fewer messages each than this.
const SHORT_GAP: Duration = Duration::from_micros(60);
const FEW_MESSAGES: u64 = 12;
/// The part of the earlier rate that the beat must keep up.
const KEPT_UP: f64 = 0.85;
/// After this many windows it has passed, and stops for a sample of what the rate would be without it.
const TERM: u32 = 150;
/// The most samples between two trials. Each failure quadruples the wait, and each window on the beat halves it.
const LONGEST_WAIT: u32 = 256;

pub struct Cadence {
    window: Mark,
    /// The turns of this window that moved a message.
    turns: u32,
    moved: u64,
    mode: Mode,
    penalty: u32,
}

enum Mode {
    Free { wait: u32 },
    OnBeat { since: Mark, windows: u32, least_rate: f64 },
}

#[derive(Clone, Copy)]
struct Mark {
    time: Instant,
    moved: u64,
}

impl Mark {
    fn rate_since(self, start: Self) -> f64 {
        (self.moved - start.moved) as f64 / (self.time - start.time).as_secs_f64()
    }

    fn lags(self, start: Self, rate: f64) -> bool {
        self.rate_since(Self { time: start.time + SLACK, ..start }) < rate
    }
}

impl Cadence {
    pub fn new(time: Instant) -> Self {
        Self { window: Mark { time, moved: 0 }, turns: 0, moved: 0, mode: Mode::Free { wait: 0 }, penalty: 1 }
    }

    /// Takes note of a turn that began at `time`, after which `moved` messages have come and gone in all. Returns when
    /// the next may begin, unless that is at once.
    pub fn next_turn(&mut self, time: Instant, moved: u64) -> Option<Instant> {
        let has_moved = std::mem::replace(&mut self.moved, moved) < moved;
        self.turns += u32::from(has_moved);
        if time - self.window.time >= if self.is_on_beat() { WINDOW } else { SAMPLE } {
            self.review(Mark { time, moved });
        }
        (has_moved && self.is_on_beat()).then(|| time + BEAT)
    }

    fn is_on_beat(&self) -> bool {
        matches!(self.mode, Mode::OnBeat { .. })
    }

    fn review(&mut self, now: Mark) {
        let (start, turns) = (std::mem::replace(&mut self.window, now), std::mem::take(&mut self.turns));
        let is_chatter =
            now.time - start.time <= SHORT_GAP * turns && now.moved - start.moved < FEW_MESSAGES * u64::from(turns);
        self.mode = match self.mode {
            Mode::Free { wait: 0 } if is_chatter => {
                Mode::OnBeat { since: now, windows: 0, least_rate: KEPT_UP * now.rate_since(start) }
            }
            Mode::Free { wait } => Mode::Free { wait: wait.saturating_sub(1) },
            Mode::OnBeat { since, least_rate, .. } if now.lags(since, least_rate) => {
                self.penalty = LONGEST_WAIT.min(4 * self.penalty);
                Mode::Free { wait: self.penalty }
            }
            Mode::OnBeat { windows: TERM, .. } => Mode::Free { wait: 0 },
            Mode::OnBeat { since, windows, least_rate } => {
                self.penalty -= self.penalty / 2;
                Mode::OnBeat { since, windows: windows + 1, least_rate }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Duration = Duration::from_micros(10);

    /// The part of ten seconds that a shard spends on the beat, if `arrive` says how many messages come in a gap.
    fn share_on_beat(shortest_gap: Duration, arrive: impl Fn(Duration) -> u64) -> f64 {
        let (start, total) = (Instant::now(), Duration::from_secs(10));
        let (mut cadence, mut now, mut moved, mut on_beat) = (Cadence::new(start), start, 0, Duration::ZERO);
        while now < start + total {
            let beat = cadence.next_turn(now, moved).map(|next| next - now);
            let gap = beat.unwrap_or_default().max(shortest_gap);
            (now, moved, on_beat) = (now + gap, moved + arrive(gap), on_beat + beat.unwrap_or_default());
        }
        on_beat.div_duration_f64(total)
    }

    #[test]
    fn a_stream_of_single_messages_is_served_to_the_beat() {
        assert!(share_on_beat(TURN, |gap| gap.as_micros() as u64 / 5) > 0.95);
    }

    #[test]
    fn a_lull_at_the_start_of_a_trial_does_not_end_it() {
        let on_beat = std::cell::Cell::new(Duration::ZERO);
        let arrive = |gap: Duration| {
            on_beat.set(if gap == BEAT { on_beat.get() + gap } else { Duration::ZERO });
            gap.as_micros() as u64 / if gap == BEAT && on_beat.get() <= WINDOW { 12 } else { 5 }
        };
        assert!(share_on_beat(TURN, arrive) > 0.95);
    }

    #[test]
    fn clients_that_wait_for_each_answer_are_hardly_ever_held_up() {
        assert!(share_on_beat(TURN, |_| 2) < 0.004);
        assert!(share_on_beat(TURN, |gap| (gap.as_micros() as u64 / 5).min(10)) < 0.006);
    }

    #[test]
    fn sparse_traffic_and_batches_are_never_held_up() {
        assert_eq!(share_on_beat(10 * TURN, |_| 2), 0.0);
        assert_eq!(share_on_beat(TURN, |gap| 2 * gap.as_micros() as u64), 0.0);
    }
}
