//! Inserts a row into one of the extension's own tables without starting the executor,
//! which would cost a writer more than the row does. No privilege is checked and no trigger fires.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgSqlErrorCode, PgTupleDesc};

use super::arg::Arg;
use super::error::raise;
use super::relation::Relation;

pub fn insert<const N: usize>(table: Oid, row: [Arg<'_>; N]) {
    let table = Relation::with_lock(table, pg_sys::RowExclusiveLock);
    // SAFETY: an open relation's description is valid, and this constructor takes no ownership.
    let description = unsafe { PgTupleDesc::from_pg_unchecked(table.data().rd_att) };
    let fits = description.iter().map(|column| column.atttypid).eq(row.iter().map(Arg::type_oid));
    if !fits || table.class().relam != pg_sys::HEAP_TABLE_AM_OID {
        altered(&table, "Run ALTER EXTENSION firemoot UPDATE, and reconnect.");
    }

    let (mut datums, mut nulls) = (row.map(|arg| arg.datum()), row.map(|arg| arg.is_null()));
    // SAFETY: the table is a heap, and the values are of its columns' types.
    let mut location = unsafe {
        let tuple = pg_sys::heap_form_tuple(description.as_ptr(), datums.as_mut_ptr(), nulls.as_mut_ptr());
        pg_sys::simple_heap_insert(table.0, tuple);
        (*tuple).t_self
    };
    for index in table.index_oids() {
        add_to_index(&table, &Relation::with_lock(index, pg_sys::RowExclusiveLock), &datums, &nulls, &mut location);
    }
}

fn add_to_index(
    table: &Relation,
    index: &Relation,
    datums: &[Datum],
    nulls: &[bool],
    location: &mut pg_sys::ItemPointerData,
) {
    // SAFETY: an index has a pg_index row, whose `indkey` has `indnatts` entries.
    let (definition, columns) = unsafe {
        let definition = &*index.data().rd_index;
        (definition, definition.indkey.values.as_slice(definition.indnatts as usize))
    };
    if !definition.indisready {
        return;
    }
    // SAFETY: `rd_indextuple` is that same row.
    let partial = unsafe {
        !pg_sys::heap_attisnull(index.data().rd_indextuple, pg_sys::Anum_pg_index_indpred as i32, null_mut())
    };
    if index.class().relam != pg_sys::BTREE_AM_OID || partial || columns.contains(&0) {
        altered(index, "Drop that index: only B-tree indexes on plain columns can be kept up to date.");
    }

    let mut key = [Datum::null(); pg_sys::INDEX_MAX_KEYS as usize];
    let mut key_nulls = [false; pg_sys::INDEX_MAX_KEYS as usize];
    for (place, column) in columns.iter().enumerate() {
        (key[place], key_nulls[place]) = (datums[*column as usize - 1], nulls[*column as usize - 1]);
    }
    let check = match definition.indisunique {
        true => pg_sys::IndexUniqueCheck::UNIQUE_CHECK_YES,
        false => pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
    };
    // SAFETY: the key holds the index's columns. A B-tree does not read the IndexInfo.
    unsafe {
        pg_sys::index_insert(
            index.0,
            key.as_mut_ptr(),
            key_nulls.as_mut_ptr(),
            location,
            table.0,
            check,
            false,
            null_mut(),
        );
    }
}

fn altered(relation: &Relation, hint: &str) -> ! {
    let message = format!("{} is not as this version of firemoot expects it", relation.sql_name());
    raise(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint)
}
