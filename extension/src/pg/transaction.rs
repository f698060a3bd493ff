//! Snapshots, memory and the ends of transactions.

use std::ffi::{CStr, c_void};

use pgrx::pg_sys::panic::ErrorReportWithLevel;
use pgrx::{PgSqlErrorCode, pg_guard, pg_sys};

use super::deadline::{disable_timeout, enable_timeout_after};
use super::error::{catch, rethrow};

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

/// Calls `check` just before each transaction commits or is prepared. An error there rolls it back.
pub fn before_commit(check: fn()) {
    #[pg_guard]
    unsafe extern "C-unwind" fn callback(event: pg_sys::XactEvent::Type, check: *mut c_void) {
        use pg_sys::XactEvent::*;
        if matches!(event, XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE) {
            // SAFETY: `before_commit` registered this pointer.
            unsafe { std::mem::transmute::<*mut c_void, fn()>(check)() }
        }
    }
    // SAFETY: a library is never unloaded, so both functions stay valid.
    unsafe { pg_sys::RegisterXactCallback(Some(callback), check as *mut c_void) }
}

/// Raises the usual error in a read-only transaction, or on a standby.
pub fn require_writable(command: &CStr) {
    // SAFETY: it only reads the string.
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// The id of this transaction, or of this subtransaction.
pub fn current_id() -> pg_sys::TransactionId {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::GetCurrentTransactionId() }
}

/// It takes no transaction id, and is never used twice in one transaction.
pub fn subtransaction_number() -> u32 {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// Ends the current command, and gives the next one's number. It moves on only if that command wrote or locked rows.
pub fn command_number() -> u32 {
    // SAFETY: a transaction is open, and SPI does the same before each statement.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::GetCurrentCommandId(false)
    }
}

pub fn is_in_savepoint() -> bool {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::GetCurrentTransactionNestLevel() > 1 }
}

/// Where the next WAL record will go. It never goes back, and every write moves it on.
pub fn wal_position() -> i64 {
    // SAFETY: the caller writes, so this is no standby.
    unsafe { pg_sys::GetXLogInsertRecPtr() as i64 }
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

/// Runs `body` in a subtransaction, so that this transaction can go on after an error in it. One that writes nothing
/// takes no transaction id. A cancel, a deadlock or a serialization failure is not `body`'s fault, and is raised again.
pub fn recovering<R>(body: impl FnOnce() -> R) -> Result<R, Box<ErrorReportWithLevel>> {
    use PgSqlErrorCode::*;
    // SAFETY: the same steps as PL/pgSQL's around a block with an exception clause.
    let outcome = unsafe {
        let (memory, resources) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::MemoryContextSwitchTo(memory);
        let outcome = catch(body);
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        pg_sys::MemoryContextSwitchTo(memory);
        pg_sys::CurrentResourceOwner = resources;
        outcome
    };
    outcome.inspect_err(|error| {
        let passed_on = [ERRCODE_QUERY_CANCELED, ERRCODE_T_R_DEADLOCK_DETECTED, ERRCODE_T_R_SERIALIZATION_FAILURE];
        if passed_on.contains(&error.sql_error_code()) {
            rethrow(error, error.message().into());
        }
    })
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

/// Makes the rest of a REPEATABLE READ transaction take a new snapshot for each statement.
pub fn go_on_in_read_committed() {
    // SAFETY: Postgres reads the level whenever it needs a snapshot, frees the first one at the end whatever the level,
    // and sets the level anew for each transaction. SERIALIZABLE has state of its own, and is left alone.
    unsafe {
        if pg_sys::XactIsoLevel == pg_sys::XACT_REPEATABLE_READ as i32 {
            pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as i32;
        }
    }
}
