//! Row changes as events: the trigger, and backfills.

mod definition;
mod emitter;

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;

use self::definition::Watch;
use self::emitter::Emitter;
use crate::ids;
use crate::pg::cache::{Cache, Origin};
use crate::pg::deparse;
use crate::pg::expression::Expressions;
use crate::pg::relation::Relation;
use crate::pg::sandbox::as_role;
use crate::pg::spi::Statement;
use crate::pg::transaction::{with_fresh_snapshot, with_scratch_memory};
use crate::pg::trigger::Firing;
use crate::wiring::{self, Layout, require_owner};

thread_local!(static BY_TRIGGER: Cache<Oid, (Watch, Layout)> = Cache::new(Origin::Wiring));

#[pg_extern]
fn watch_trigger(call: pg_sys::FunctionCallInfo) {
    let firing = Firing::new(&call);
    if !wiring::unmuted() {
        return;
    }
    let load = || {
        let (table, layout) = wiring::wired_table(&firing);
        (Watch::load(&table, &firing.definition().name), layout)
    };
    let (watch, layout) = &*BY_TRIGGER.with(|cache| cache.get(&firing.trigger_oid(), load));
    if watch.is_wanted(firing.operation()) {
        let (old, new) = layout.rows(&firing);
        let expressions = || Expressions::for_statement(&firing, || watch.compile());
        Emitter { watch, expressions: &expressions, backfill: false, only: None }.emit(old.as_ref(), new.as_ref());
    }
}

fn owned_watch(table: Oid, trigger: &str) -> Watch {
    let table = Relation::open(table);
    require_owner(&table);
    Watch::load(&table, trigger)
}

#[pg_extern]
fn check_watch(table: Oid, trigger: &str) {
    let watch = owned_watch(table, trigger);
    if watch.has_expressions() {
        watch.as_owner(|| watch.compile());
    }
}

#[pg_extern]
fn run_backfill(table: Oid, trigger: &str, query: &str, endpoint: Option<pgrx::Uuid>) -> i64 {
    let watch = owned_watch(table, trigger);
    let compiled = watch.has_expressions().then(|| watch.as_owner(|| watch.compile()));
    let expressions = || compiled.expect("asked for only if there are some");
    let emitter =
        Emitter { watch: &watch, expressions: &expressions, backfill: true, only: endpoint.map(ids::from_sql) };
    let mut queued = 0;
    let scan = || {
        Statement::new(query.into()).stream(&[], |columns, rows| {
            let layout = Layout::new(&watch.columns, columns);
            for row in rows {
                queued += with_scratch_memory(|| emitter.emit(None, Some(layout.arrange(row).as_ref().unwrap_or(row))));
            }
        })
    };
    as_role(watch.owner, || with_fresh_snapshot(scan));
    queued
}

#[pg_extern]
fn watch_expression(table: Oid, trigger: &str, place: i32) -> Option<String> {
    let table = Relation::open(table);
    deparse::held_expression(&table, &table.trigger(&format!("{trigger}_sql"))?, place as usize)
}
