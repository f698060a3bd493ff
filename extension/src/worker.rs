//! The background worker: one for each database, while a dispatcher serves it. It sweeps reminders and prunes.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pgrx::bgworkers::BackgroundWorkerBuilder;
use pgrx::prelude::*;
use uuid::Uuid;

use crate::chat::reminders;
use crate::pg::arg::Arg;
use crate::pg::catalog::current_database;
use crate::pg::sandbox::set_for;
use crate::pg::spi::Statement;
use crate::pg::{process, transaction};
use crate::service::{self, Board, Service};
use crate::time::Time;

const SWEEP_EVERY: Duration = Duration::from_secs(15);
/// A whole sweep looks at every channel of the last hour. Where that is slow it gets one part of the time in
/// this many, and the sweeps between look only at messages that have just become old enough.
const WHOLE_SWEEP_DUTY: u32 = 50;
const LONGEST_WITHOUT_WHOLE_SWEEP: Duration = Duration::from_secs(600);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// DROP DATABASE waits five seconds for other backends to leave.
const LINGER: Duration = Duration::from_secs(2);
/// A mapping that hangs must not stop the other chores for good.
const TRANSACTION_TIMEOUT_MS: i32 = 60_000;

/// Starts the worker if it is missing. It has no restart time, or it would loop after its database is dropped.
pub fn keep_running(service: &Service) {
    thread_local!(static WARNED_AT: Cell<Time> = const { Cell::new(Time(0)) });
    let (now, checked_at) = (Time::now(), service.worker_checked_at.load(SeqCst));
    let my_turn = now.0.abs_diff(checked_at) > 1_000_000
        && service.worker_checked_at.compare_exchange(checked_at, now.0, SeqCst, SeqCst).is_ok();
    if !my_turn || service.running_worker().is_some() {
        return;
    }
    let started = BackgroundWorkerBuilder::new("firemoot worker")
        .set_library("firemoot")
        .set_function("firemoot_worker")
        .enable_spi_access()
        .set_argument(Some(current_database().into()))
        .load_dynamic();
    if started.is_err() && now > WARNED_AT.get() + Duration::from_secs(600) {
        WARNED_AT.set(now);
        warning!(
            "firemoot's background worker cannot start, so there are no reminders and no pruning: \
             raise max_worker_processes"
        );
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn firemoot_worker(database: pg_sys::Datum) {
    process::become_worker((database.value() as u32).into());
    let Some(service) = service::board().and_then(Board::service) else { return };
    let (pid, holder) = (std::process::id() as i32, service.worker_pid.load(SeqCst));
    if (holder == pid || !process::is_running(holder))
        && service.worker_pid.compare_exchange(holder, pid, SeqCst, SeqCst).is_ok()
    {
        Worker { service }.run();
        service.worker_pid.store(0, SeqCst);
    }
}

struct Worker {
    service: &'static Service,
}

impl Worker {
    fn run(&self) {
        // It is a superuser, so it takes nothing from the database's own defaults.
        let settings = [
            (c"search_path", c"pg_catalog, pg_temp"),
            (c"default_transaction_isolation", c"read committed"),
            // Below deadlock_timeout, so that the worker gives way and a user's transaction does not.
            (c"lock_timeout", c"500ms"),
        ];
        self.attempt("starting", || settings.iter().for_each(|(name, value)| set_for(true, name, value)));

        let (mut sweep_at, mut prune_at) = (Instant::now(), Instant::now());
        let (mut whole_sweep_at, mut swept_as_of) = (HashMap::new(), Time::now());
        let mut pruning = PruneCursor::default();
        while self.is_wanted() {
            if sweep_at <= Instant::now() {
                sweep_at = Instant::now() + SWEEP_EVERY;
                let previous = std::mem::replace(&mut swept_as_of, Time::now());
                self.sweep(&mut whole_sweep_at, previous, swept_as_of);
            }
            // One step at a time, so that a sweep never waits for a whole pass.
            if prune_at <= Instant::now() {
                pruning = self.attempt("pruning", || pruning.step()).flatten().unwrap_or_else(|| {
                    prune_at = Instant::now() + PRUNE_EVERY;
                    PruneCursor::default()
                });
            }
            process::idle();
            process::wait(sweep_at.min(prune_at).saturating_duration_since(Instant::now()).min(LINGER / 2));
        }
    }

    fn is_wanted(&self) -> bool {
        self.service.was_seen_within(LINGER)
    }

    /// Each batch is a transaction of its own, and one that fails holds up no other.
    fn sweep(&self, whole_at: &mut HashMap<String, Instant>, previous: Time, as_of: Time) {
        for mapping in self.attempt("listing chat mappings", reminders::mappings).unwrap_or_default() {
            let chore = "sweeping reminders";
            let started = Instant::now();
            let is_whole = whole_at.get(&mapping).is_none_or(|at| *at <= started);
            let batches = self.attempt(chore, || {
                reminders::due_batches(&mapping, as_of, (!is_whole).then(|| previous - SWEEP_EVERY))
            });
            if is_whole {
                whole_at.insert(
                    mapping.clone(),
                    started + (started.elapsed() * WHOLE_SWEEP_DUTY).min(LONGEST_WITHOUT_WHOLE_SWEEP),
                );
            }
            for batch in batches.unwrap_or_default() {
                if self.is_wanted() {
                    self.attempt(chore, || reminders::remind(&mapping, as_of, &batch));
                }
            }
        }
    }

    fn attempt<R>(&self, chore: &str, body: impl FnOnce() -> R) -> Option<R> {
        let outcome = transaction::run(TRANSACTION_TIMEOUT_MS, body);
        // A lock that somebody holds is no fault: the chore comes round again.
        if let Some(error) =
            outcome.as_ref().err().filter(|error| error.sql_error_code() != PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE)
        {
            warning!("firemoot's background worker failed at {chore}: {}", error.message());
        }
        outcome.ok()
    }
}

#[derive(Default)]
struct PruneCursor {
    stage: i32,
    after: Option<Uuid>,
}

impl PruneCursor {
    /// None when the pass is over.
    fn step(&self) -> Option<Self> {
        let sql = "select stage, after from firemoot_private.prune_step($1, $2)";
        let args = [Arg::Int4(self.stage), Arg::optional_uuid(self.after.as_ref())];
        let next = Statement::fixed(sql).write(&args, |row| {
            Some(PruneCursor { stage: row.get(0)?.integer() as i32, after: row.get(1).map(|after| after.uuid()) })
        });
        next.into_iter().next()?
    }
}
