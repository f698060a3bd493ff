//! Emits a watched table's existing rows. `sql/watch/backfill.sql` says how that stays right beside live writes.

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::spi::quote_identifier;

use super::definition::Watch;
use super::emitter::{Backfill, Emitter};
use super::overtaking::Moment;
use super::owned_watch;
use crate::pg::arg::Arg;
use crate::pg::catalog::row_security_applies;
use crate::pg::relation::Relation;
use crate::pg::row::Row;
use crate::pg::sandbox::{as_role, as_superuser, despite_forced_row_security, require_all_rows};
use crate::pg::spi::Statement;
use crate::pg::time::Time;
use crate::pg::transaction::with_latest_snapshot;
use crate::queue::ids;
use crate::wiring::{Layout, require_owner};

fn query(watch: &Watch, filter: &str) -> String {
    let is_read =
        |place: &usize| !watch.columns[*place].dropped && (!watch.columns[*place].is_virtual || watch.reads(*place));
    let columns: Vec<_> =
        (0..watch.columns.len()).filter(is_read).map(|place| quote_identifier(&watch.columns[place].name)).collect();
    let (table, name) = (Relation::open(watch.table).sql_name(), quote_identifier(&watch.table_name));
    format!("select {} from {table} as {name} where {filter}", columns.join(", "))
}

#[pg_extern]
fn scan_for_backfill(
    table: Oid,
    trigger: &str,
    filter: &str,
    endpoint: Option<pgrx::Uuid>,
    as_of: i64,
    position: i64,
) -> i64 {
    let watch = owned_watch(table, trigger);
    if !watch.emits {
        return 0;
    }
    let compiled = watch.options.has_expressions().then(|| watch.as_owner(|| watch.compile()));
    let expressions = || compiled.expect("asked for only if there are some");
    let backfill = Some(Backfill { only: endpoint.map(ids::from_sql) });
    let moment = Some(Moment { time: Time(as_of), position });
    let emitter = Emitter { watch: &watch, expressions: &expressions, moment, backfill };
    let mut queued = 0;
    let scan = || {
        require_all_rows();
        // A table that forces row security is read whole, as its trigger sees it. That exception must cover none of
        // the user's text, so the filter is then a statement of its own, for each row.
        let is_forced = row_security_applies(table, watch.owner);
        let statement = Statement::new(query(&watch, if is_forced { "true" } else { filter }));
        if is_forced {
            despite_forced_row_security(|| statement.prepare());
        }
        let opened = Relation::open(table);
        let check = Statement::new(format!(
            "select from coalesce($1) as {} where {filter}",
            quote_identifier(&watch.table_name)
        ));
        let passes = |row: &Row<'_>| {
            !is_forced || filter == "true" || !check.read(&[Arg::Row(&opened.composite(row))], |_| ()).is_empty()
        };

        let mut layout = None;
        statement.stream(&[], |columns, row| {
            let arranged = layout.get_or_insert_with(|| Layout::new(&watch.columns, columns, |_| false)).arrange(row);
            let row = arranged.as_ref().unwrap_or(row);
            if passes(row) {
                queued += emitter.emit(None, Some(row));
            }
        })
    };
    as_role(watch.owner, || with_latest_snapshot(scan));
    queued
}

#[pg_extern]
fn backfill_shards(table: Oid, trigger: &str, filter: &str, endpoint: Option<pgrx::Uuid>) -> i64 {
    require_owner(&Relation::open(table));
    let endpoint = endpoint.map(ids::from_sql);
    let endpoint = endpoint.as_ref().map_or(Arg::Null(pg_sys::UUIDOID), Arg::Uuid);
    let statement = Statement::fixed("select firemoot_private.backfill_shards($1::oid, $2, $3, $4)");
    let arguments = [Arg::oid(table), Arg::Text(trigger), Arg::Text(filter), endpoint];
    as_superuser(|| statement.write(&arguments, |row| row.at(0).integer()))[0]
}
