//! One firing of a row trigger.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Oid};

use super::error::raise;
use super::relation::TriggerDefinition;
use super::row::Row;

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

pub struct Firing<'a> {
    data: &'a pg_sys::TriggerData,
    pub(super) function: *mut pg_sys::FmgrInfo,
}

impl<'a> Firing<'a> {
    /// Anyone can create a trigger on the function, so the kind of call is checked.
    pub fn new(call: &'a pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: Postgres passes a valid call, whose context is TriggerData if it says so.
        let firing = unsafe {
            pgrx::called_as_trigger(*call)
                .then(|| Firing { data: &*(**call).context.cast::<pg_sys::TriggerData>(), function: (**call).flinfo })
        };
        let after_row = |firing: &Firing<'_>| {
            pgrx::trigger_fired_for_row(firing.data.tg_event) && pgrx::trigger_fired_after(firing.data.tg_event)
        };
        firing.filter(after_row).unwrap_or_else(|| {
            raise(
                PgSqlErrorCode::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED,
                "this function is only for the triggers that firemoot creates".into(),
                "Drop the trigger, and call firemoot.watch or firemoot.attach_chat.",
            )
        })
    }

    pub fn operation(&self) -> Operation {
        match self.data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => Operation::Insert,
            pg_sys::TRIGGER_EVENT_UPDATE => Operation::Update,
            _ => Operation::Delete,
        }
    }

    fn trigger(&self) -> &pg_sys::Trigger {
        // SAFETY: set for every trigger call.
        unsafe { &*self.data.tg_trigger }
    }

    pub fn trigger_oid(&self) -> Oid {
        self.trigger().tgoid
    }

    pub fn definition(&self) -> TriggerDefinition {
        TriggerDefinition::new(self.trigger())
    }

    /// The table that was written, which may be a partition.
    pub fn table(&self) -> Oid {
        // SAFETY: set, and open, for every trigger call.
        unsafe { (*self.data.tg_relation).rd_id }
    }

    /// The row before and after the write.
    pub fn rows(&self) -> (Option<Row<'a>>, Option<Row<'a>>) {
        match self.operation() {
            Operation::Insert => (None, Some(self.row(self.data.tg_trigtuple))),
            Operation::Update => (Some(self.row(self.data.tg_trigtuple)), Some(self.row(self.data.tg_newtuple))),
            Operation::Delete => (Some(self.row(self.data.tg_trigtuple)), None),
        }
    }

    fn row(&self, tuple: pg_sys::HeapTuple) -> Row<'a> {
        // SAFETY: a row trigger's tuples are its table's, and live for the call.
        let row = unsafe { Row::new(tuple, (*self.data.tg_relation).rd_att) };
        #[cfg(feature = "pg18")]
        let row = super::expression::with_virtual_columns(self.table(), row);
        row
    }
}
