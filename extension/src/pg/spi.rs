//! Queries with kept plans. pgrx's own interface looks up a type for every value it reads.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::c_char;

use pgrx::pg_sys::{self, Datum, Oid};

use super::arg::Arg;
use super::c_string;
use super::row::{Column, Row};
use super::row_receiver::RowReceiver;
use super::sandbox::{as_superuser, prefer_indexes};
use super::transaction::with_latest_snapshot;

/// A statement that is planned at its first use, for the types of that use's arguments.
pub struct Statement {
    sql: String,
    plan: OnceCell<(pg_sys::SPIPlanPtr, Vec<Oid>)>,
}

impl Statement {
    pub fn new(sql: String) -> Self {
        Statement { sql, plan: OnceCell::new() }
    }

    /// The statement for a text that never changes.
    pub fn fixed(sql: &'static str) -> &'static Statement {
        thread_local!(static KEPT: RefCell<HashMap<*const str, &'static Statement>> = RefCell::default());
        KEPT.with_borrow_mut(|kept| *kept.entry(sql).or_insert_with(|| Box::leak(Box::new(Self::new(sql.into())))))
    }

    /// False before it is planned, and once something that it names has changed.
    pub fn is_current(&self) -> bool {
        // SAFETY: the plan is kept until this is dropped.
        self.plan.get().is_some_and(|(plan, _)| unsafe { pg_sys::SPI_plan_is_valid(*plan) })
    }

    /// Parses it now, for no arguments. It is still planned at its first use.
    pub fn prepare(&self) {
        connected(|| self.plan(&[]));
    }

    /// Runs it with the active snapshot.
    pub fn read<T>(&self, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
        self.run(args, true, each)
    }

    pub fn read_one<T>(&self, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Option<T> {
        self.read(args, each).into_iter().next()
    }

    /// Runs it as a command of its own, which may write.
    pub fn write<T>(&self, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
        self.run(args, false, each)
    }

    fn run<T>(&self, args: &[Arg<'_>], read_only: bool, mut each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
        connected(|| {
            let (mut datums, nulls) = bind(args);
            // SAFETY: `plan` has checked the arguments' types. The rows live until SPI_finish.
            unsafe {
                let status =
                    pg_sys::SPI_execute_plan(self.plan(args), datums.as_mut_ptr(), nulls.as_ptr(), read_only, 0);
                assert!(status > 0, "SPI refused {}: {status}", self.sql);
                result_rows(pg_sys::SPI_tuptable).map(|row| each(&row)).collect()
            }
        })
    }

    /// Reads a result of any size in bounded memory, with the active snapshot. `each` gets the columns and a row.
    /// It uses no cursor, since users' code that runs meanwhile could fetch from one.
    pub fn stream(&self, args: &[Arg<'_>], mut each: impl FnMut(&[Column], &Row<'_>)) {
        connected(|| {
            let mut receiver = RowReceiver::new(&mut each);
            // SAFETY: `plan` has checked the arguments' types, and the list has a place for each.
            unsafe {
                let params = pg_sys::makeParamList(args.len() as i32);
                for (param, arg) in (*params).params.as_mut_slice(args.len()).iter_mut().zip(args) {
                    let pflags = pg_sys::PARAM_FLAG_CONST as u16;
                    *param = pg_sys::ParamExternData {
                        value: arg.datum(),
                        isnull: arg.is_null(),
                        pflags,
                        ptype: arg.type_oid(),
                    };
                }
                let options = pg_sys::SPIExecuteOptions {
                    // Citus crashes on a list that is empty but not null.
                    params: if args.is_empty() { std::ptr::null_mut() } else { params },
                    read_only: true,
                    dest: receiver.as_ptr(),
                    ..Default::default()
                };
                let status = pg_sys::SPI_execute_plan_extended(self.plan(args), &options);
                assert!(status > 0, "SPI refused {}: {status}", self.sql);
            }
        })
    }

    fn plan(&self, args: &[Arg<'_>]) -> pg_sys::SPIPlanPtr {
        let (plan, types) = self.plan.get_or_init(|| {
            let mut types: Vec<Oid> = args.iter().map(Arg::type_oid).collect();
            let options = (pg_sys::CURSOR_OPT_GENERIC_PLAN | pg_sys::CURSOR_OPT_NO_SCROLL) as i32;
            // SAFETY: SPI is connected, and copies the text and the types.
            unsafe {
                let plan = pg_sys::SPI_prepare_cursor(
                    c_string(&self.sql).as_ptr(),
                    types.len() as i32,
                    types.as_mut_ptr(),
                    options,
                );
                assert_eq!(pg_sys::SPI_keepplan(plan), 0);
                (plan, types)
            }
        });
        assert!(args.iter().map(Arg::type_oid).eq(types.iter().copied()), "argument types changed for {}", self.sql);
        *plan
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        if let Some((plan, _)) = self.plan.take() {
            // SAFETY: the plan was kept, and nothing else refers to it.
            unsafe { pg_sys::SPI_freeplan(plan) };
        }
    }
}

/// Reads catalogs or the extension's tables as they are now, even in REPEATABLE READ, as Postgres does for its caches.
pub fn read_latest<T>(sql: &'static str, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
    as_superuser(|| {
        prefer_indexes();
        with_latest_snapshot(|| Statement::fixed(sql).read(args, each))
    })
}

/// Runs one statement, and refuses a text that holds more.
pub fn execute(sql: &str) {
    super::deparse::parse_one(&c_string(sql));
    Statement::new(sql.into()).write(&[], |_| ());
}

fn connected<R>(body: impl FnOnce() -> R) -> R {
    // SAFETY: the calls are paired, unless an error leaves it to the abort.
    unsafe {
        pg_sys::SPI_connect();
        let result = body();
        pg_sys::SPI_finish();
        result
    }
}

fn bind(args: &[Arg<'_>]) -> (Vec<Datum>, Vec<c_char>) {
    args.iter().map(|arg| (arg.datum(), if arg.is_null() { b'n' } else { b' ' } as c_char)).unzip()
}

/// # Safety
/// `table` is null, or a result that lives for `'a`.
unsafe fn result_rows<'a>(table: *mut pg_sys::SPITupleTable) -> impl Iterator<Item = Row<'a>> {
    // SAFETY: the caller's promise; `numvals` is the length of `vals`.
    unsafe {
        let count = table.as_ref().map_or(0, |table| table.numvals as usize);
        (0..count).map(move |place| Row::new(*(*table).vals.add(place), (*table).tupdesc))
    }
}
