//! What the database has yet to be told, and how much of it the next settle takes.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::delivery::Outcome;
use super::hold::HoldChange;

/// A settle writes what is left of a lease anew. So while more than this is left, its outcomes wait for the others.
const CHEAP_TO_REWRITE: usize = 100;
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Results {
    pub outcomes: Vec<Outcome>,
    pub holds: HashMap<Uuid, HoldChange>,
    /// The endpoints that cannot go on until the database has these.
    pub awaited_by: HashSet<Uuid>,
    large_leases: HashMap<Uuid, LargeLease>,
}

/// A lease as the database has it.
struct LargeLease {
    endpoint: Uuid,
    size: usize,
    written_at: Instant,
}

impl Results {
    pub fn note_lease(&mut self, lease: Uuid, endpoint: Uuid, size: usize, now: Instant) {
        if size > CHEAP_TO_REWRITE {
            self.large_leases.insert(lease, LargeLease { endpoint, size, written_at: now });
        }
    }

    pub fn change_hold(&mut self, endpoint: Uuid, change: HoldChange) {
        self.holds.entry(endpoint).and_modify(|earlier| *earlier = earlier.then(change)).or_insert(change);
        self.awaited_by.insert(endpoint);
    }

    /// Takes up to that many outcomes, and all else. None if every outcome should wait.
    pub fn take(&mut self, most: usize, now: Instant) -> Option<Results> {
        let known = count_by_lease(&self.outcomes);
        let should_wait = |(lease, count): &(Uuid, usize)| {
            self.large_leases.get(lease).is_some_and(|large| {
                large.size > count + CHEAP_TO_REWRITE
                    && now - large.written_at < LONGEST_WAIT
                    && !self.awaited_by.contains(&large.endpoint)
            })
        };
        let waiting = Vec::from_iter(known.into_iter().filter(should_wait).map(|(lease, _)| lease));
        let outcomes =
            Vec::from_iter(self.outcomes.extract_if(.., |outcome| !waiting.contains(&outcome.lease)).take(most));
        for (lease, count) in count_by_lease(&outcomes) {
            if let Some(large) = self.large_leases.remove(&lease) {
                self.note_lease(lease, large.endpoint, large.size - count, now);
            }
        }
        (!outcomes.is_empty()).then(|| Results {
            outcomes,
            holds: std::mem::take(&mut self.holds),
            awaited_by: std::mem::take(&mut self.awaited_by),
            large_leases: HashMap::new(),
        })
    }
}

fn count_by_lease(outcomes: &[Outcome]) -> HashMap<Uuid, usize> {
    let mut counts = HashMap::new();
    for run in outcomes.chunk_by(|left, right| left.lease == right.lease) {
        *counts.entry(run[0].lease).or_default() += run.len();
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_leases_outcomes_wait_until_it_is_nearly_done_or_old_or_awaited() {
        let ([large, small, endpoint], start) = ([1, 2, 3].map(Uuid::from_u128), Instant::now());
        let mut results = Results::default();
        results.note_lease(large, endpoint, 1000, start);
        results.note_lease(small, endpoint, 10, start);
        let taken = |results: &mut Results, lease, count, after| {
            let outcome = |_| Outcome { id: Uuid::nil(), lease, attempt: None, is_counted: false };
            results.outcomes.extend((0..count).map(outcome));
            results.take(usize::MAX, start + after).map_or(0, |told| told.outcomes.len())
        };
        assert_eq!(taken(&mut results, large, 300, Duration::ZERO), 0);
        assert_eq!(taken(&mut results, small, 1, Duration::ZERO), 1);
        assert_eq!(taken(&mut results, large, 1, LONGEST_WAIT), 301);
        assert_eq!(taken(&mut results, large, 1, LONGEST_WAIT), 0);
        results.awaited_by.insert(endpoint);
        assert_eq!(taken(&mut results, large, 1, LONGEST_WAIT), 2);
        assert_eq!(taken(&mut results, large, 650, LONGEST_WAIT), 650);
        assert!(results.large_leases.is_empty());
    }
}
