//! Evaluates the expressions that a trigger's WHEN clause holds, over an old and a new row.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::relation::{Relation, TriggerDefinition};
use super::row::{Row, Value};
use super::trigger::Firing;
use super::{c_string, cells};

/// The arguments of `f` in a clause `false AND f(...)`, in the current memory context.
pub(super) fn held_expressions(trigger: &TriggerDefinition) -> Vec<*mut pg_sys::Node> {
    let arguments = |clause: &String| {
        // SAFETY: Postgres wrote the text, and each node's tag is checked before it is read as that.
        unsafe {
            let and = pg_sys::stringToNode(c_string(clause).as_ptr()).cast::<pg_sys::Node>();
            let and = pgrx::is_a(and, pg_sys::NodeTag::T_BoolExpr).then(|| &*and.cast::<pg_sys::BoolExpr>())?;
            let call = cells(and.args).last()?.ptr_value.cast::<pg_sys::Node>();
            let call = pgrx::is_a(call, pg_sys::NodeTag::T_FuncExpr).then(|| &*call.cast::<pg_sys::FuncExpr>())?;
            Some(cells(call.args).iter().map(|cell| cell.ptr_value.cast()).collect())
        }
    };
    trigger.clause.as_ref().and_then(arguments).unwrap_or_default()
}

/// Lives in the memory context that it was compiled in, and holds nothing else.
#[derive(Clone, Copy)]
pub struct Expressions {
    context: *mut pg_sys::ExprContext,
    states: [(*mut pg_sys::ExprState, Oid); Self::MOST],
}

impl Expressions {
    const MOST: usize = 3;

    /// Checks the current role's right to call each function, and folds constants.
    pub fn compile(table: Oid, trigger: &TriggerDefinition) -> Self {
        Self::over(&Relation::open(table), &held_expressions(trigger))
    }

    /// Compiles them once for each statement.
    pub fn for_statement(firing: &Firing<'_>, compile: impl FnOnce() -> Self) -> Self {
        // SAFETY: `fn_extra` is this function's own, and lives as long as `fn_mcxt`.
        unsafe {
            let function = &mut *firing.function;
            if function.fn_extra.is_null() {
                let outer = pg_sys::MemoryContextSwitchTo(function.fn_mcxt);
                let kept = pg_sys::palloc(size_of::<Self>()).cast::<Self>();
                kept.write(compile());
                function.fn_extra = kept.cast();
                pg_sys::MemoryContextSwitchTo(outer);
            }
            *function.fn_extra.cast::<Self>()
        }
    }

    fn over(table: &Relation, expressions: &[*mut pg_sys::Node]) -> Self {
        // SAFETY: as the executor does for a WHEN clause, where relation 1 is OLD and 2 is NEW.
        unsafe {
            let context = pg_sys::CreateStandaloneExprContext();
            let description = pg_sys::CreateTupleDescCopy(table.data().rd_att);
            (*context).ecxt_innertuple =
                pg_sys::MakeSingleTupleTableSlot(description, &raw const pg_sys::TTSOpsVirtual);
            (*context).ecxt_outertuple =
                pg_sys::MakeSingleTupleTableSlot(description, &raw const pg_sys::TTSOpsVirtual);
            let mut states = [(null_mut(), Oid::INVALID); Self::MOST];
            for (state, &expression) in states.iter_mut().zip(expressions) {
                pg_sys::ChangeVarNodes(expression, 1, pg_sys::INNER_VAR, 0);
                pg_sys::ChangeVarNodes(expression, 2, pg_sys::OUTER_VAR, 0);
                let planned = pg_sys::expression_planner(expression.cast());
                *state = (pg_sys::ExecInitExpr(planned, null_mut()), pg_sys::exprType(expression));
            }
            Expressions { context, states }
        }
    }

    /// A missing side reads as a row of nulls. The result is in the current memory context.
    pub fn evaluate<'a>(&self, place: usize, old: Option<&Row<'a>>, new: Option<&Row<'a>>) -> Option<Value<'a>> {
        let (state, type_oid) = self.states[place];
        assert!(!state.is_null(), "its triggers were changed by hand; call firemoot.watch again");
        // SAFETY: `copy_to` holds each row to its slot's description, and the result is of the expression's type.
        unsafe {
            for (slot, row) in [((*self.context).ecxt_innertuple, old), ((*self.context).ecxt_outertuple, new)] {
                pg_sys::ExecStoreAllNullTuple(slot);
                if let Some(row) = row {
                    row.copy_to((*slot).tts_tupleDescriptor, (*slot).tts_values, (*slot).tts_isnull);
                }
            }
            let mut null = false;
            let datum = pg_sys::ExecEvalExpr(state, self.context, &mut null);
            (!null).then(|| Value::new(datum, type_oid))
        }
    }
}

/// Fills in virtual generated columns, which are null in a stored row. They call only built-in functions.
#[cfg(feature = "pg18")]
pub(super) fn with_virtual_columns<'a>(table: Oid, mut row: Row<'a>) -> Row<'a> {
    let table = Relation::open(table);
    // SAFETY: an open relation's description is valid, and a generated column has an expression.
    unsafe {
        let description = pgrx::PgTupleDesc::from_pg_unchecked(table.data().rd_att);
        for (place, column) in description.iter().enumerate() {
            if column.attgenerated as u8 == pg_sys::ATTRIBUTE_GENERATED_VIRTUAL && !column.attisdropped {
                let expression = pg_sys::build_generation_expression(table.0, column.attnum.into());
                row.0[place] = Expressions::over(&table, &[expression]).evaluate(0, Some(&row), None);
            }
        }
    }
    row
}
