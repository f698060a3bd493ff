//! The library's part in running on Citus. `sql/citus` has the rest.

use pgrx::prelude::*;

use crate::pg::arg::Arg;
use crate::pg::cache::Origin;
use crate::pg::catalog::serves_citus;
use crate::pg::relation::Relation;
use crate::pg::sandbox::as_superuser;
use crate::pg::spi::{Statement, read_latest};
use crate::pg::transaction;

pub struct Shard {
    /// That of the table which it is a part of.
    pub table_name: String,
    /// False if another copy of it emits its changes.
    pub emits: bool,
}

impl Shard {
    pub fn of(shard: &Relation) -> Self {
        let sql = "select logical, logical_name, emits from firemoot_private.shard_facts($1)";
        let read = || {
            let facts = read_latest(sql, &[Arg::Text(&shard.name())], |row| {
                (row.get(0).map(|logical| logical.oid()), row.at(1).string(), row.at(2).boolean())
            });
            facts.into_iter().next().expect("the function gives one row")
        };
        // Citus invalidates the logical table when a copy is added or removed.
        read().0.into_iter().for_each(|logical| Origin::Wiring.depends_on(logical));
        let (_, table_name, emits) = read();
        Shard { table_name, emits }
    }
}

/// Has the workers' triggers follow `mute` and `unmute`.
pub fn mute_shards(is_muted: bool, for_session: bool) {
    if serves_citus() {
        let statement = Statement::fixed("select firemoot_private.mute_shards($1, $2)");
        as_superuser(|| statement.write(&[Arg::Bool(is_muted), Arg::Bool(for_session)], |_| ()));
    }
}

#[pg_extern]
fn go_on_in_read_committed() {
    transaction::go_on_in_read_committed();
}

#[pg_extern]
fn is_in_savepoint() -> bool {
    transaction::is_in_savepoint()
}
