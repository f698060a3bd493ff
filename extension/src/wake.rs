//! Wakes dispatchers when a transaction that queued deliveries commits.
//!
//! Writers never NOTIFY: that takes a cluster-wide lock at commit, and forbids PREPARE TRANSACTION.
//! They note the endpoint in a ring in shared memory, and set the latch of each dispatcher's
//! waiting backend. Dispatchers also poll, which covers whatever this misses.

use std::cell::RefCell;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pgrx::prelude::*;
use uuid::Uuid;

use crate::pg::catalog::current_database;
use crate::pg::process::{self, Bell};
use crate::service::{self, Board};
use crate::time::Time;
use crate::{ids, worker};

/// An endpoint, and the earliest due time of what was queued for it.
type Wake = (Uuid, Time);

/// Stands for any endpoint, and makes dispatchers poll.
const EVERYONE: Wake = (Uuid::nil(), Time(0));
/// A transaction that touches more endpoints than this wakes everyone.
const MOST_PER_TRANSACTION: usize = 32;

pub struct Ring {
    written: AtomicU64,
    entries: [Entry; 512],
}

struct Entry {
    /// Its position plus one, once it is whole.
    stamp: AtomicU64,
    database: AtomicU32,
    endpoint: [AtomicU64; 2],
    due_at: AtomicI64,
}

impl Ring {
    fn entry(&self, position: u64) -> &Entry {
        &self.entries[position as usize % self.entries.len()]
    }

    fn push(&self, (endpoint, due_at): Wake) {
        let position = self.written.fetch_add(1, SeqCst);
        let (entry, (high, low)) = (self.entry(position), endpoint.as_u64_pair());
        entry.database.store(current_database(), SeqCst);
        entry.endpoint[0].store(high, SeqCst);
        entry.endpoint[1].store(low, SeqCst);
        entry.due_at.store(due_at.0, SeqCst);
        entry.stamp.store(position + 1, SeqCst);
    }

    /// This database's wakes from `position` on, which is moved past them.
    fn read(&self, position: &mut u64) -> Vec<Wake> {
        let start = *position;
        let mut wakes = Vec::new();
        while self.entry(*position).stamp.load(SeqCst) == *position + 1 {
            let entry = self.entry(*position);
            if entry.database.load(SeqCst) == current_database() {
                let endpoint = Uuid::from_u64_pair(entry.endpoint[0].load(SeqCst), entry.endpoint[1].load(SeqCst));
                merge(&mut wakes, (endpoint, Time(entry.due_at.load(SeqCst))));
            }
            *position += 1;
        }
        let written = self.written.load(SeqCst);
        if written.checked_sub(start).is_none_or(|behind| behind > self.entries.len() as u64) {
            *position = written;
            return vec![EVERYONE];
        }
        wakes
    }
}

fn merge(wakes: &mut Vec<Wake>, (endpoint, due_at): Wake) {
    match wakes.iter_mut().find(|(known, _)| *known == endpoint) {
        Some((_, earliest)) => *earliest = due_at.min(*earliest),
        None => wakes.push((endpoint, due_at)),
    }
}

thread_local!(static PENDING: std::mem::ManuallyDrop<RefCell<Vec<Wake>>> = std::mem::ManuallyDrop::default());

pub fn at_commit(endpoint: Uuid, due_at: Time) {
    // Attached now, because nothing may fail at commit.
    if service::board().is_some() {
        PENDING.with(|pending| {
            let mut pending = pending.borrow_mut();
            if pending.len() <= MOST_PER_TRANSACTION {
                merge(&mut pending, (endpoint, due_at));
            }
        });
    }
}

pub fn transaction_ended(committed: bool) {
    let wakes = PENDING.with(|pending| pending.take());
    if !committed || wakes.is_empty() {
        return;
    }
    let Some((board, service)) = service::board().and_then(|board| Some((board, board.service()?))) else { return };
    let wakes = if wakes.len() > MOST_PER_TRANSACTION { &[EVERYONE] } else { wakes.as_slice() };
    wakes.iter().for_each(|wake| board.wakes.push(*wake));
    service.bells.iter().for_each(Bell::ring);
}

#[pg_extern]
fn wake(endpoint: pgrx::Uuid, due_at: i64) -> bool {
    at_commit(ids::from_sql(endpoint), Time(due_at));
    true
}

fn wait_for_wakes(board: &Board, bells: &[Bell], position: &mut u64, deadline: Instant) -> Vec<Wake> {
    loop {
        // The bell is taken before the ring is read, so that no commit falls between the two.
        let bell = bells.iter().find(|bell| bell.take());
        let wakes = board.wakes.read(position);
        let left = deadline.saturating_duration_since(Instant::now());
        let done = !wakes.is_empty() || left < Duration::from_millis(1);
        if !done {
            process::wait(left);
        }
        bell.inspect(|bell| bell.leave());
        if done {
            return wakes;
        }
    }
}

#[pg_extern]
fn dispatch_wait(
    after: Option<i64>,
    timeout_ms: Option<i32>,
) -> TableIterator<'static, (name!(next_after, i64), name!(endpoint, Option<pgrx::Uuid>), name!(due_at, i64))> {
    let timeout = Duration::from_millis(timeout_ms.unwrap_or(0).clamp(0, 1000) as u64);
    let mut position = after.map_or(u64::MAX - 1, |after| after as u64);
    let wakes = match service::board().and_then(|board| Some((board, board.serve()?))) {
        Some((board, service)) => {
            worker::keep_running(service);
            wait_for_wakes(board, &service.bells, &mut position, Instant::now() + timeout)
        }
        None => {
            process::wait(timeout);
            Vec::new()
        }
    };
    let row = move |(endpoint, due_at): Wake| {
        (position as i64, (!endpoint.is_nil()).then(|| ids::to_sql(endpoint)), due_at.0)
    };
    TableIterator::new(wakes.into_iter().map(row))
}
