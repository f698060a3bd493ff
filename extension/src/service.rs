//! What the cluster's backends share: which databases a dispatcher serves, and recent wake-ups.
//! It is all a hint. Nothing is lost if it is missing or wrong, only found later.

use std::cell::Cell;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use pgrx::prelude::*;

use crate::pg::catalog::current_database;
use crate::pg::process::{self, Bell};
use crate::time::Time;
use crate::wake::Ring;

/// About 30 kB of the 100 kB that Postgres keeps spare, so that no preloading is needed.
pub struct Board {
    pub wakes: Ring,
    services: [Service; 100],
}

/// One database that has a dispatcher.
pub struct Service {
    database: AtomicU32,
    dispatcher_seen_at: AtomicI64,
    pub worker_pid: AtomicI32,
    pub worker_checked_at: AtomicI64,
    /// Dispatchers beyond these find work by polling.
    pub bells: [Bell; 8],
}

thread_local!(static BOARD: Cell<Option<Option<&'static Board>>> = const { Cell::new(None) });

pub fn board() -> Option<&'static Board> {
    if BOARD.get().is_none() {
        BOARD.set(Some(process::shared(c"firemoot board 1")));
    }
    BOARD.get().flatten()
}

impl Board {
    pub fn service(&self) -> Option<&Service> {
        self.services.iter().find(|service| service.database.load(SeqCst) == current_database())
    }

    /// Notes that a dispatcher serves this database.
    pub fn serve(&self) -> Option<&Service> {
        let take = |service: &&Service| {
            let holder = service.database.load(SeqCst);
            let seen_at = service.dispatcher_seen_at.load(SeqCst);
            holder == current_database()
                || (!service.was_seen_within(Duration::from_secs(60))
                    && service.dispatcher_seen_at.compare_exchange(seen_at, Time::now().0, SeqCst, SeqCst).is_ok())
        };
        let service = self.service().or_else(|| self.services.iter().find(take))?;
        service.dispatcher_seen_at.store(Time::now().0, SeqCst);
        service.database.store(current_database(), SeqCst);
        Some(service)
    }
}

impl Service {
    pub fn was_seen_within(&self, span: Duration) -> bool {
        Time(self.dispatcher_seen_at.load(SeqCst)) + span > Time::now()
    }

    pub fn running_worker(&self) -> Option<i32> {
        Some(self.worker_pid.load(SeqCst)).filter(|pid| process::is_running(*pid))
    }
}

#[pg_extern]
fn service_status() -> TableIterator<'static, (name!(seen_at, Option<i64>), name!(worker_pid, Option<i32>))> {
    let service = board().and_then(Board::service);
    TableIterator::once((
        service.map(|service| service.dispatcher_seen_at.load(SeqCst)),
        service.and_then(Service::running_worker),
    ))
}
