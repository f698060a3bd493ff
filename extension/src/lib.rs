//! Renders events and queues their deliveries inside the writing transaction.
//!
//! The SQL that declares these functions is in `sql/`. Everything `unsafe` is in `pg`.

mod chat;
mod dispatcher;
mod emit;
mod pg;
mod queue;
mod watch;
mod wiring;
mod worker;

use pgrx::prelude::*;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    pg::cache::register_callbacks();
    pg::sandbox::register_hook();
    pg::transaction::on_end(|committed| {
        queue::wake::transaction_ended(committed);
        watch::overtaking::transaction_ended();
        wiring::migrations::transaction_ended();
        wiring::writes::transaction_ended();
    });
    pg::transaction::before_commit(wiring::migrations::before_commit);
    wiring::define_mute_setting();
    queue::routes::define_stale_setting();
}
