//! Counts writes to chat tables as they are made. Their triggers fire only later, at commit.

use std::cell::Cell;

use crate::pg::transaction::{command_number, subtransaction_number};

thread_local! {
    static TRANSACTIONS: Cell<u64> = const { Cell::new(0) };
    static WRITES: Cell<u64> = const { Cell::new(0) };
    static INTERRUPTIONS: Cell<u64> = const { Cell::new(0) };
    static LAST_OWN_COMMAND: Cell<u32> = const { Cell::new(0) };
}

pub fn note() {
    WRITES.set(WRITES.get() + 1);
}

pub fn in_this_transaction() -> u64 {
    WRITES.get()
}

/// Changes whenever this session may have changed a table that has chat triggers, by a write or by a rollback.
pub fn version() -> (u64, u64, u32) {
    (TRANSACTIONS.get(), WRITES.get(), subtransaction_number())
}

/// Changes whenever other code has written or locked any row between two events, as a user's deferred trigger can.
pub fn interruptions() -> u64 {
    INTERRUPTIONS.get()
}

/// Runs the code that queues one write's events, whose own writes are no interruption.
pub fn emitting(body: impl FnOnce()) {
    INTERRUPTIONS.set(INTERRUPTIONS.get() + u64::from(command_number() != LAST_OWN_COMMAND.get()));
    body();
    LAST_OWN_COMMAND.set(command_number());
}

pub fn transaction_ended() {
    TRANSACTIONS.set(TRANSACTIONS.get() + 1);
    WRITES.set(0);
}
