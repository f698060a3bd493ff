//! Renders events and queues their deliveries inside the writing transaction.
//!
//! The SQL that declares these functions is in `sql/`. Everything `unsafe` is in `pg`.

mod body;
mod chat;
mod emit;
mod endpoint_checks;
mod enqueue;
mod ids;
mod json;
mod pg;
mod routes;
mod service;
mod time;
mod wake;
mod watch;
mod wiring;
mod worker;

use pgrx::prelude::*;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    pg::cache::register_callbacks();
    pg::transaction::on_end(wake::transaction_ended);
    wiring::define_mute_setting();
}
