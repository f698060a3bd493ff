//! What watches and chat share: ownership, partitions, binding users' expressions, and `mute`.

pub mod citus;
pub mod migrations;
pub mod writes;

use std::ffi::CStr;

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::arg::Arg;
use crate::pg::cache::Origin;
use crate::pg::catalog::{current_role, has_rights_of};
use crate::pg::error::raise;
use crate::pg::json::{ToJson, object};
use crate::pg::relation::Relation;
use crate::pg::row::{Column, Row};
use crate::pg::sandbox::{as_role, set_for};
use crate::pg::spi::{execute, read_latest};
use crate::pg::trigger::{Firing, Operation};
use crate::pg::value::argument;
use crate::pg::{command, deparse};
use crate::queue::event::Provenance;

/// A setting, so that a rollback, a savepoint and a pool's DISCARD ALL all undo a mute.
/// Only a superuser can SET it.
const MUTE_SETTING: &CStr = c"firemoot.muted";
static MUTED: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn define_mute_setting() {
    let description = c"Set by firemoot.mute().";
    let flags = GucFlags::NO_SHOW_ALL | GucFlags::from_bits_retain(pg_sys::GUC_DISALLOW_IN_FILE as i32);
    GucRegistry::define_bool_guc(MUTE_SETTING, description, description, &MUTED, GucContext::Suset, flags);
}

#[pg_extern]
fn mute(session: Option<bool>) {
    let for_session = session.unwrap_or(false);
    citus::mute_shards(true, for_session);
    set_for(for_session, MUTE_SETTING, c"on");
}

#[pg_extern]
fn unmute() {
    if is_muted() {
        citus::mute_shards(false, false);
    }
    set_for(true, MUTE_SETTING, c"off");
}

pub fn is_muted() -> bool {
    MUTED.get()
}

/// Each chat trigger's WHEN clause. It is also the event trigger that runs before DDL, for the reason that `sql/migrations/events.sql` gives.
#[pg_extern]
fn unmuted(call: pg_sys::FunctionCallInfo) -> bool {
    if command::changes(&call).is_some() {
        migrations::before_command(|| command::changes(&call).unwrap_or_default());
    } else {
        writes::note();
    }
    !is_muted()
}

pub fn require_owner(relation: &Relation) {
    if !has_rights_of(current_role(), relation.owner()) {
        let message = format!("must be owner of {}", relation.sql_name());
        raise(PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message, "An admin wires only the tables that it owns.");
    }
}

fn as_author<R>(author: Oid, body: impl FnOnce() -> R) -> R {
    if !has_rights_of(current_role(), author) {
        let message = "an expression can be read only as a role whose rights the caller has";
        raise(
            PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
            message.into(),
            "Call firemoot.watch or firemoot.attach_chat.",
        );
    }
    if author == current_role() { body() } else { as_role(author, body) }
}

#[pg_extern]
fn run_as(author: Oid, statement: &str) {
    as_author(author, || execute(statement));
}

#[pg_extern]
fn bind(
    from_clause: &str,
    expression: &str,
    search_path: &str,
    call: pg_sys::FunctionCallInfo,
) -> TableIterator<
    'static,
    (name!(sql, String), name!(base_type, Oid), name!(domain, bool), name!(subquery, bool), name!(system_column, bool)),
> {
    let author = argument(&call, 3, pg_sys::OIDOID).map_or_else(current_role, |author| author.oid());
    let bound = as_author(author, || deparse::bind(from_clause, expression, search_path));
    TableIterator::once((bound.sql, bound.base_type, bound.is_domain, bound.has_subquery, bound.has_system_column))
}

/// Where each of a wired table's columns is in the rows that arrive. A partition may order them otherwise.
pub struct Layout {
    /// None if they are in the same places.
    places: Option<Vec<Option<usize>>>,
    /// The places, in an arriving row, of the virtual generated columns that are needed.
    virtual_columns: Vec<usize>,
}

impl Layout {
    /// `is_needed` is asked only about virtual generated columns, by their place in the wired table.
    pub fn new(wired: &[Column], arriving: &[Column], is_needed: impl Fn(usize) -> bool) -> Self {
        let place = |column: &Column| {
            let is_same = |other: &Column| (&other.name, other.type_oid) == (&column.name, column.type_oid);
            arriving.iter().position(is_same).filter(|_| !column.dropped)
        };
        let places: Vec<_> = wired.iter().map(place).collect();
        let needed = (0..wired.len()).filter(|place| wired[*place].is_virtual && is_needed(*place));
        Layout {
            virtual_columns: needed.filter_map(|place| places[place]).collect(),
            places: (!places.iter().copied().eq((0..arriving.len()).map(Some))).then_some(places),
        }
    }

    /// For the table that a trigger fired on.
    pub fn of(firing: &Firing<'_>, wired: &Relation, is_needed: impl Fn(usize) -> bool) -> Self {
        Self::new(&wired.columns(), &Relation::open(firing.table()).columns(), is_needed)
    }

    pub fn arrange<'a>(&self, row: &Row<'a>) -> Option<Row<'a>> {
        self.places.as_ref().map(|places| row.rearranged(places))
    }

    /// Lends `body` the row before and after the write.
    pub fn with_rows<R>(&self, firing: &Firing<'_>, body: impl FnOnce(Option<&Row<'_>>, Option<&Row<'_>>) -> R) -> R {
        firing.with_rows(&self.virtual_columns, |old, new| {
            let (old, new) =
                (old.map(|row| self.arrange(&row).unwrap_or(row)), new.map(|row| self.arrange(&row).unwrap_or(row)));
            body(old.as_ref(), new.as_ref())
        })
    }
}

/// The places of its columns.
pub fn primary_key(table: Oid) -> Vec<usize> {
    let sql = "select unnest(conkey) from pg_constraint where conrelid = $1::oid and contype = 'p'";
    read_latest(sql, &[Arg::oid(table)], |row| row.at(0).integer() as usize - 1)
}

/// Names a row of a wired table. A column of its key is named without its value if `is_hidden` says so.
pub fn provenance(table: Oid, operation: Operation, row: &Row<'_>, is_hidden: impl Fn(usize) -> bool) -> Provenance {
    const LONGEST_KEY: usize = 8192;
    let places = primary_key(table);
    let table = Relation::open(table);
    let columns = table.columns();
    let key = object(|key| {
        for &place in &places {
            match is_hidden(place) {
                true => key.entry(&columns[place].name, "(hidden)"),
                false => key.entry(&columns[place].name, row.get(place)),
            };
        }
    });
    Provenance {
        schema: table.schema_name(),
        table: table.name(),
        operation: operation.name(),
        primary_key: (!places.is_empty()).then(|| key.to_json(LONGEST_KEY).text().unwrap_or("\"(too long)\"").into()),
        key_is_public: false,
    }
}

/// The table that was wired: the written one, or the highest of its parents that has a trigger of the same name.
pub fn wired_table(firing: &Firing<'_>) -> Relation {
    let sql = "with recursive up as (
                 select tgrelid, tgname, tgfoid, 0 as height from pg_trigger where oid = $1::oid
                 union all
                 select t.tgrelid, t.tgname, t.tgfoid, height + 1
                 from up join pg_inherits on inhrelid = up.tgrelid
                 join pg_trigger t on (t.tgrelid, t.tgname, t.tgfoid) = (inhparent, up.tgname, up.tgfoid))
               select tgrelid from up order by height desc limit 1";
    Origin::Wiring.depends_on(firing.table());
    let found = read_latest(sql, &[Arg::oid(firing.trigger_oid())], |row| row.at(0).oid());
    let root = found.first().copied().unwrap_or(firing.table());
    Origin::Wiring.depends_on(root);
    Relation::open(root)
}

/// For a trigger that `watch` or `attach_chat` did not make, or whose other parts are gone.
pub fn not_wired(table: &Relation, trigger: &str, hint: &str) -> ! {
    if let Some(problem) = migrations::problem() {
        let message = format!("cannot write to {} now: {problem}", table.sql_name());
        raise(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message,
            "This transaction's DDL has broken it, so mend that first.",
        );
    }
    let message =
        format!("trigger {trigger} on {} was not wired by a firemoot admin, or has lost a part", table.sql_name());
    raise(PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message, hint)
}
