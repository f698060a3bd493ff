//! An open table or view. Its lock is held until the transaction ends.

use pgrx::pg_sys::{self, Datum, Oid};

use super::row::{self, Column, Composite, Row};
use super::{cells, owned};

pub struct Relation(pub(super) pg_sys::Relation);

/// A trigger as the catalog has it.
pub struct TriggerDefinition {
    pub name: String,
    pub function: Oid,
    pub arguments: Vec<String>,
    /// Places of the columns after `UPDATE OF`.
    pub columns: Vec<usize>,
    /// The WHEN clause's tree, as text.
    pub(super) clause: Option<String>,
}

impl TriggerDefinition {
    pub fn has_clause(&self) -> bool {
        self.clause.is_some()
    }

    pub(super) fn new(trigger: &pg_sys::Trigger) -> Self {
        // SAFETY: the counts give the lengths of the arrays, and the strings end in NUL.
        unsafe {
            TriggerDefinition {
                name: owned(trigger.tgname),
                function: trigger.tgfoid,
                arguments: (0..trigger.tgnargs as usize).map(|place| owned(*trigger.tgargs.add(place))).collect(),
                columns: (0..trigger.tgnattr as usize).map(|place| *trigger.tgattr.add(place) as usize - 1).collect(),
                clause: (!trigger.tgqual.is_null()).then(|| owned(trigger.tgqual)),
            }
        }
    }
}

impl Relation {
    pub fn open(oid: Oid) -> Self {
        Self::with_lock(oid, pg_sys::AccessShareLock)
    }

    /// None if it has been dropped.
    pub fn try_open(oid: Oid) -> Option<Self> {
        // SAFETY: it returns an open relation or null.
        let relation = unsafe { pg_sys::try_relation_open(oid, pg_sys::AccessShareLock as i32) };
        (!relation.is_null()).then(|| Relation(relation))
    }

    pub(super) fn with_lock(oid: Oid, lock: u32) -> Self {
        // SAFETY: it returns an open relation or raises an error.
        Relation(unsafe { pg_sys::relation_open(oid, lock as i32) })
    }

    pub(super) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: an open relation's entry stays where it is.
        unsafe { &*self.0 }
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: every relation has a pg_class row.
        unsafe { &*self.data().rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.data().rd_id
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    /// Whether it is an ordinary table that holds all of its rows itself.
    pub fn is_lone_table(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_RELATION && !self.class().relhassubclass
    }

    /// False only if this transaction has certainly written none of its rows.
    pub fn may_have_been_written(&self) -> bool {
        // SAFETY: the relation is open.
        !self.is_lone_table()
            || unsafe { pg_sys::CheckRelationLockedByMe(self.0, pg_sys::RowExclusiveLock as i32, true) }
    }

    pub fn name(&self) -> String {
        pgrx::name_data_to_str(&self.class().relname).to_owned()
    }

    pub fn schema_name(&self) -> String {
        // SAFETY: the schema of a locked relation exists.
        unsafe { owned(pg_sys::get_namespace_name(self.class().relnamespace)) }
    }

    /// Quoted, and with its schema.
    pub fn sql_name(&self) -> String {
        pgrx::spi::quote_qualified_identifier(self.schema_name(), self.name())
    }

    pub fn columns(&self) -> Vec<Column> {
        // SAFETY: an open relation's description is valid.
        unsafe { row::columns(self.data().rd_att) }
    }

    pub fn trigger(&self, name: &str) -> Option<TriggerDefinition> {
        self.find_trigger(|trigger| trigger.name == name)
    }

    pub fn find_trigger(&self, is_wanted: impl Fn(&TriggerDefinition) -> bool) -> Option<TriggerDefinition> {
        // SAFETY: `numtriggers` is the array's length, and nothing here can make Postgres rebuild it.
        let triggers = unsafe {
            let triggers = self.data().trigdesc.as_ref()?;
            std::slice::from_raw_parts(triggers.triggers, triggers.numtriggers as usize)
        };
        triggers.iter().map(TriggerDefinition::new).find(is_wanted)
    }

    pub(super) fn index_oids(&self) -> impl Iterator<Item = Oid> {
        // SAFETY: the list is a copy in the current memory context, and holds OIDs.
        unsafe { cells(pg_sys::RelationGetIndexList(self.0)).iter().map(|cell| cell.oid_value) }
    }

    /// One of its rows as a value of its row type. It is in Postgres's expanded form, which fetches a large column
    /// only if it is read.
    pub fn composite(&self, row: &Row<'_>) -> Composite {
        let description = self.data().rd_att;
        let (mut datums, mut nulls) = (vec![Datum::null(); row.0.len()], vec![true; row.0.len()]);
        // SAFETY: `copy_to` checks the row's length and types against the description.
        let datum = unsafe {
            row.copy_to(description, datums.as_mut_ptr(), nulls.as_mut_ptr());
            let record =
                pg_sys::make_expanded_record_from_typeid(self.class().reltype, -1, pg_sys::CurrentMemoryContext);
            pg_sys::expanded_record_set_fields(record, datums.as_ptr(), nulls.as_ptr(), false);
            (&raw mut (*record).hdr.eoh_ro_ptr).into()
        };
        Composite { datum, type_oid: self.class().reltype }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: it is open, and closed once.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as i32) }
        }
    }
}
