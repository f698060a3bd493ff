//! Look-ups in the system catalogs.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Oid};

use super::error::raise;

/// One of the extension's tables, whatever the caller's rights.
pub fn private_table(name: &CStr) -> Oid {
    find_private_table(name).unwrap_or_else(|| {
        let message = format!("firemoot's table {name:?} is missing");
        raise(PgSqlErrorCode::ERRCODE_UNDEFINED_TABLE, message, "Run ALTER EXTENSION firemoot UPDATE, and reconnect.")
    })
}

pub fn find_private_table(name: &CStr) -> Option<Oid> {
    // SAFETY: both only read their strings.
    let table = unsafe {
        pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(c"firemoot_private".as_ptr(), true))
    };
    (table != Oid::INVALID).then_some(table)
}

/// Whether it is that function of schema `firemoot`.
pub fn is_public_function(function: Oid, name: &str) -> bool {
    // SAFETY: a name is null only for a function that does not exist.
    unsafe {
        let found = pg_sys::get_func_name(function);
        !found.is_null()
            && super::owned(found) == name
            && pg_sys::get_func_namespace(function) == pg_sys::get_namespace_oid(c"firemoot".as_ptr(), false)
    }
}

pub fn current_role() -> Oid {
    // SAFETY: set before a backend runs anything.
    unsafe { pg_sys::GetUserId() }
}

pub fn has_rights_of(member: Oid, role: Oid) -> bool {
    // SAFETY: it takes any OIDs.
    unsafe { pg_sys::has_privs_of_role(member, role) }
}

/// None for a temporary table, and for one that is gone. It takes no lock.
pub fn lasting_table_owner(table: Oid) -> Option<Oid> {
    // SAFETY: the row is of pg_class, and is released after its last use.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, table.into());
        let class = (!row.is_null()).then(|| &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row))?;
        let owner = (class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP).then_some(class.relowner);
        pg_sys::ReleaseSysCache(row);
        owner
    }
}

pub fn has_citus() -> bool {
    // SAFETY: it only reads the string.
    unsafe { pg_sys::get_relname_relid(c"pg_dist_node".as_ptr(), pg_sys::PG_CATALOG_NAMESPACE.into()) != Oid::INVALID }
}

/// False until the extension is updated, since 0.1.0's SQL has no functions for Citus.
pub fn serves_citus() -> bool {
    has_citus() && find_private_table(c"inbox").is_some()
}

pub fn is_set_on(setting: &CStr) -> bool {
    // SAFETY: it returns a string that Postgres owns, or null for an unknown setting.
    unsafe {
        pg_sys::GetConfigOption(setting.as_ptr(), true, false)
            .as_ref()
            .is_some_and(|value| CStr::from_ptr(value) == c"on")
    }
}

/// Whether that role would see only some of the table's rows.
pub fn row_security_applies(table: Oid, role: Oid) -> bool {
    // SAFETY: it takes any OIDs, and is told to raise no error.
    unsafe { pg_sys::check_enable_rls(table, role, true) == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 }
}

pub fn type_owner(type_oid: Oid) -> Oid {
    // SAFETY: the row is of pg_type, and is released after its last use.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::TYPEOID as i32, type_oid.into());
        assert!(!row.is_null(), "a value's type exists");
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_type>(row)).typowner;
        pg_sys::ReleaseSysCache(row);
        owner
    }
}

/// The type itself, unless it is a domain.
pub fn base_type(type_oid: Oid) -> Oid {
    // SAFETY: it raises an error for an unknown type.
    unsafe { pg_sys::getBaseType(type_oid) }
}

pub fn current_database() -> u32 {
    // SAFETY: set once, when the backend connects.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}
