//! Snapshots, memory and the ends of transactions.

use std::ffi::{CStr, c_void};

use pgrx::pg_sys::panic::ErrorReportWithLevel;
use pgrx::{pg_guard, pg_sys};

use super::error::catch;

/// Calls `ended(committed)` as each transaction ends, once its writes are visible.
/// An error there would restart the cluster, so `ended` must not raise one.
pub fn on_end(ended: fn(bool)) {
    #[pg_guard]
    unsafe extern "C-unwind" fn callback(event: pg_sys::XactEvent::Type, ended: *mut c_void) {
        use pg_sys::XactEvent::*;
        // SAFETY: `on_end` registered this pointer.
        let ended = unsafe { std::mem::transmute::<*mut c_void, fn(bool)>(ended) };
        if matches!(event, XACT_EVENT_COMMIT | XACT_EVENT_ABORT | XACT_EVENT_PREPARE) {
            ended(event == XACT_EVENT_COMMIT);
        }
    }
    // SAFETY: a library is never unloaded, so both functions stay valid.
    unsafe { pg_sys::RegisterXactCallback(Some(callback), ended as *mut c_void) }
}

/// Raises the usual error in a read-only transaction, or on a standby.
pub fn require_writable(command: &CStr) {
    // SAFETY: it only reads the string.
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// Lets `body` read what this transaction's next statement would.
pub fn with_fresh_snapshot<R>(body: impl FnOnce() -> R) -> R {
    with_snapshot(pg_sys::GetTransactionSnapshot, body)
}

/// Lets `body` read all that is committed, even in REPEATABLE READ.
pub fn with_latest_snapshot<R>(body: impl FnOnce() -> R) -> R {
    with_snapshot(pg_sys::GetLatestSnapshot, body)
}

fn with_snapshot<R>(snapshot: unsafe fn() -> pg_sys::Snapshot, body: impl FnOnce() -> R) -> R {
    // SAFETY: a transaction is open. Push and pop are paired, unless an error leaves it to the abort.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushActiveSnapshot(snapshot());
        let result = body();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Frees what Postgres allocates during `body`, so that a long loop stays in bounded memory.
pub fn with_scratch_memory<R: 'static>(body: impl FnOnce() -> R) -> R {
    // SAFETY: the result borrows nothing. After an error, the context goes with its parent.
    unsafe {
        let scratch = pg_sys::AllocSetContextCreateInternal(
            pg_sys::CurrentMemoryContext,
            c"firemoot scratch".as_ptr(),
            pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
        );
        let outer = pg_sys::MemoryContextSwitchTo(scratch);
        let result = body();
        pg_sys::MemoryContextSwitchTo(outer);
        pg_sys::MemoryContextDelete(scratch);
        result
    }
}

unsafe extern "C-unwind" {
    fn enable_timeout_after(id: i32, milliseconds: i32);
    fn disable_timeout(id: i32, keep_indicator: bool);
}

/// Runs `body` as one transaction of the background worker. An error or the timeout rolls it back.
pub fn run<R>(timeout_ms: i32, body: impl FnOnce() -> R) -> Result<R, Box<ErrorReportWithLevel>> {
    const STATEMENT_TIMEOUT: i32 = 3;
    // SAFETY: the worker calls this outside any transaction, and an error ends in the abort.
    unsafe {
        let outcome = catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            pg_sys::ffi::pg_guard_ffi_boundary(|| enable_timeout_after(STATEMENT_TIMEOUT, timeout_ms));
            let result = with_fresh_snapshot(body);
            pg_sys::CommitTransactionCommand();
            result
        });
        pg_sys::ffi::pg_guard_ffi_boundary(|| disable_timeout(STATEMENT_TIMEOUT, false));
        // A timeout that fired too late to stop this transaction must not stop the worker.
        pg_sys::QueryCancelPending = 0;
        if outcome.is_err() {
            pg_sys::AbortCurrentTransaction();
        }
        pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
        outcome
    }
}
