//! How many requests an endpoint gets at a time.
//!
//! A round is as many answers as the window is wide. The window doubles after a good round in which it
//! was full and answers came no slower than in the best round, and halves on overload. A receiver that
//! only queues what it is given answers more slowly as the window grows, which stops the growth.

use std::time::{Duration, Instant};

use super::delivery::Attempt;

const FIRST: usize = 8;
const WIDEST: usize = 512;
/// Slowdowns below this are the dispatcher's own batching, not the receiver's.
const NOISE: Duration = Duration::from_millis(2);
/// After this, the best round is forgotten, since the receiver may have changed.
const BEST_ROUND_LIFE: Duration = Duration::from_secs(10);
/// For this long after a timeout, the window grows only if answers could take twice as long.
const CAUTION: Duration = Duration::from_secs(300);

pub struct Window {
    size: usize,
    /// Counts changes of size. Only a request sent at the present size says anything about it.
    generation: u32,
    round: Round,
    fastest: Duration,
    best_round: Option<(Duration, Instant)>,
    last_mean: Option<Duration>,
    timed_out_at: Option<Instant>,
}

#[derive(Default)]
struct Round {
    answers: u32,
    total: Duration,
    slowest: Duration,
    was_full: bool,
    had_failure: bool,
}

impl Default for Window {
    fn default() -> Self {
        Window {
            size: FIRST,
            generation: 0,
            round: Round::default(),
            fastest: Duration::MAX,
            best_round: None,
            last_mean: None,
            timed_out_at: None,
        }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.size
    }

    /// How long an answer takes, once a round has ended.
    pub fn mean_answer(&self) -> Option<Duration> {
        self.last_mean
    }

    /// Returns the generation to pass to `answered`.
    pub fn started(&mut self, in_flight: usize) -> u32 {
        self.round.was_full |= in_flight >= self.size;
        self.generation
    }

    pub fn answered(&mut self, generation: u32, attempt: &Attempt, timeout: Duration, now: Instant) {
        let took = attempt.duration;
        if attempt.failure.is_none() {
            self.fastest = self.fastest.min(took);
        }
        if attempt.timed_out() {
            (self.timed_out_at, self.last_mean) = (Some(now), Some(took));
        }
        if generation != self.generation {
            return;
        }
        // Waiting behind other requests has used up half of the time that there was to spare.
        let nears_timeout = took.saturating_sub(self.fastest) > timeout.saturating_sub(self.fastest) / 2;
        if attempt.shows_overload() {
            return self.resize(self.size / 2);
        } else if nears_timeout {
            return self.resize(self.size * 3 / 4);
        }

        self.round.answers += 1;
        self.round.total += took;
        self.round.slowest = self.round.slowest.max(took);
        self.round.had_failure |= attempt.failure.is_some();
        if self.round.answers as usize >= self.size {
            self.end_round(timeout, now);
        }
    }

    fn end_round(&mut self, timeout: Duration, now: Instant) {
        let round = std::mem::take(&mut self.round);
        let mean = round.total / round.answers;
        self.last_mean = Some(mean);
        if round.had_failure {
            return;
        }
        let best =
            self.best_round.filter(|(best, at)| *best <= mean && now - *at < BEST_ROUND_LIFE).unwrap_or((mean, now));
        self.best_round = Some(best);

        let is_cautious = self.timed_out_at.is_some_and(|at| now - at < CAUTION);
        let nothing_queued = round.slowest <= self.fastest * 3 / 2 && (!is_cautious || round.slowest * 5 / 2 < timeout);
        let is_keeping_up = (mean <= best.0 * 3 / 2 + NOISE || self.size < FIRST) && round.slowest * 6 < timeout;
        if round.was_full && (nothing_queued || is_keeping_up) {
            self.resize(self.size * 2);
        }
    }

    fn resize(&mut self, size: usize) {
        self.size = size.clamp(1, WIDEST);
        self.generation = self.generation.wrapping_add(1);
        self.round = Round::default();
    }
}
