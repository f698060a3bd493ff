//! What watches and chat share: ownership, partitions, binding users' expressions, and `mute`.

use std::ffi::CStr;

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::arg::Arg;
use crate::pg::cache::Origin;
use crate::pg::catalog::caller_has_rights_of;
use crate::pg::deparse;
use crate::pg::error::raise;
use crate::pg::relation::Relation;
use crate::pg::row::{Column, Row};
use crate::pg::sandbox::{as_superuser, set_for};
use crate::pg::spi::Statement;
use crate::pg::transaction::with_latest_snapshot;
use crate::pg::trigger::Firing;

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
    set_for(session.unwrap_or(false), MUTE_SETTING, c"on");
}

#[pg_extern]
fn unmute() {
    set_for(true, MUTE_SETTING, c"off");
}

#[pg_extern]
pub fn unmuted() -> bool {
    !MUTED.get()
}

pub fn require_owner(relation: &Relation) {
    if !caller_has_rights_of(relation.owner()) {
        let message = format!("must be owner of {}", relation.sql_name());
        raise(PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message, "An admin wires only the tables that it owns.");
    }
}

#[pg_extern]
fn check_owner(relation: Oid) {
    require_owner(&Relation::open(relation));
}

#[pg_extern]
fn bind(
    from_clause: &str,
    expression: &str,
    search_path: &str,
) -> TableIterator<
    'static,
    (name!(sql, String), name!(base_type, Oid), name!(domain, bool), name!(subquery, bool), name!(system_column, bool)),
> {
    let bound = deparse::bind(from_clause, expression, search_path);
    TableIterator::once((bound.sql, bound.base_type, bound.is_domain, bound.has_subquery, bound.has_system_column))
}

/// Reads the catalogs as they are now, as Postgres does for its own caches.
pub fn read_catalog<T>(sql: &'static str, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
    as_superuser(|| with_latest_snapshot(|| Statement::fixed(sql).read(args, each)))
}

/// Where each of a wired table's columns is in the rows that arrive. A partition may order them otherwise.
pub struct Layout(Option<Vec<Option<usize>>>);

impl Layout {
    pub fn new(wired: &[Column], arriving: &[Column]) -> Self {
        let place = |column: &Column| arriving.iter().position(|other| !column.dropped && other == column);
        Layout((wired != arriving).then(|| wired.iter().map(place).collect()))
    }

    pub fn arrange<'a>(&self, row: &Row<'a>) -> Option<Row<'a>> {
        self.0.as_ref().map(|places| row.rearranged(places))
    }

    /// The row before and after the write.
    pub fn rows<'a>(&self, firing: &Firing<'a>) -> (Option<Row<'a>>, Option<Row<'a>>) {
        let arrange = |row: Row<'a>| self.arrange(&row).unwrap_or(row);
        let (old, new) = firing.rows();
        (old.map(arrange), new.map(arrange))
    }
}

/// The table on which the firing trigger was created: the written table, or one that it is a partition of.
pub fn wired_table(firing: &Firing<'_>) -> (Relation, Layout) {
    let sql = "with recursive up as (
                 select tgrelid, tgparentid from pg_trigger where oid = $1::oid
                 union all
                 select t.tgrelid, t.tgparentid from pg_trigger t join up on t.oid = up.tgparentid)
               select tgrelid from up where tgparentid = 0";
    Origin::Wiring.depends_on(firing.table());
    let found = read_catalog(sql, &[Arg::Int8(firing.trigger_oid().to_u32().into())], |row| row.at(0).oid());
    let root = found.first().copied().unwrap_or(firing.table());
    Origin::Wiring.depends_on(root);
    let root = Relation::open(root);
    let layout = Layout::new(&root.columns(), &Relation::open(firing.table()).columns());
    (root, layout)
}

/// For a trigger that `watch` or `attach_chat` did not make, or whose other parts are gone.
pub fn not_wired(table: &Relation, trigger: &str, hint: &str) -> ! {
    let message =
        format!("trigger {trigger} on {} was not wired by a firemoot admin, or has lost a part", table.sql_name());
    raise(PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message, hint)
}
