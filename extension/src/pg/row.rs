//! Values and rows on their way out of Postgres. Each value knows its type, and is read only as that.

use std::marker::PhantomData;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, Oid};
use uuid::Uuid;

use crate::time::Time;

unsafe extern "C-unwind" {
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, length: i32) -> bool;
}

#[derive(Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub type_oid: Oid,
    pub dropped: bool,
    length: i16,
    by_value: bool,
}

/// # Safety
/// `description` is valid.
pub(super) unsafe fn columns(description: pg_sys::TupleDesc) -> Vec<Column> {
    // SAFETY: the caller's promise. This constructor takes no ownership.
    let description = unsafe { PgTupleDesc::from_pg_unchecked(description) };
    let column = |attribute: &pg_sys::FormData_pg_attribute| Column {
        name: attribute.name().to_owned(),
        type_oid: attribute.atttypid,
        dropped: attribute.attisdropped,
        length: attribute.attlen,
        by_value: attribute.attbyval,
    };
    description.iter().map(column).collect()
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) datum: Datum,
    pub(super) type_oid: Oid,
    lifetime: PhantomData<&'a ()>,
}

impl<'a> Value<'a> {
    /// # Safety
    /// `datum` is a value of that type, and lives for `'a`.
    pub(super) unsafe fn new(datum: Datum, type_oid: Oid) -> Self {
        Value { datum, type_oid, lifetime: PhantomData }
    }

    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    /// The same value as its domain's base type.
    pub(super) fn as_base(self, base_type: Oid) -> Self {
        Value { type_oid: base_type, ..self }
    }

    fn expect(self, types: &[Oid]) -> Datum {
        assert!(types.contains(&self.type_oid), "expected one of {types:?}, found {:?}", self.type_oid);
        self.datum
    }

    pub fn boolean(self) -> bool {
        self.expect(&[pg_sys::BOOLOID]).value() != 0
    }

    pub fn integer(self) -> i64 {
        match self.type_oid {
            pg_sys::INT2OID => (self.datum.value() as i16).into(),
            pg_sys::INT4OID => (self.datum.value() as i32).into(),
            _ => self.expect(&[pg_sys::INT8OID]).value() as i64,
        }
    }

    pub fn oid(self) -> Oid {
        Oid::from(self.expect(&[pg_sys::OIDOID, pg_sys::REGCLASSOID]).value() as u32)
    }

    /// A timestamp without a zone is read as UTC.
    pub fn time(self) -> Time {
        Time(self.expect(&[pg_sys::TIMESTAMPTZOID, pg_sys::TIMESTAMPOID]).value() as i64)
    }

    pub fn uuid(self) -> Uuid {
        // SAFETY: a uuid datum points to 16 bytes.
        Uuid::from_bytes(unsafe { *self.expect(&[pg_sys::UUIDOID]).cast_mut_ptr::<[u8; 16]>() })
    }

    /// The text of a string, json or jsonb value. It may live in the current memory context.
    pub fn text(self) -> &'a str {
        // SAFETY: each branch has checked the type. The extension installs only in UTF-8 databases.
        unsafe {
            if self.type_oid == pg_sys::JSONBOID {
                let jsonb = pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr());
                let root = &raw mut (*jsonb.cast::<pg_sys::Jsonb>()).root;
                let text = pg_sys::JsonbToCString(std::ptr::null_mut(), root, pgrx::varsize(jsonb) as i32);
                return std::str::from_utf8_unchecked(std::ffi::CStr::from_ptr(text).to_bytes());
            }
            let types = [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID, pg_sys::JSONOID];
            let mut text: *mut pg_sys::varlena = self.expect(&types).cast_mut_ptr();
            if pgrx::varatt_is_1b_e(text) || pgrx::varatt_is_4b_c(text) {
                text = pg_sys::pg_detoast_datum_packed(text);
            }
            pgrx::text_to_rust_str_unchecked(text)
        }
    }

    /// Compares stored bytes, so it works for types that have no `=`.
    pub fn is_identical(self, other: Value<'_>, column: &Column) -> bool {
        let (left, right) = (self.expect(&[column.type_oid]), other.expect(&[column.type_oid]));
        // SAFETY: both values are of the column's type.
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| datum_image_eq(left, right, column.by_value, column.length.into()))
        }
    }
}

/// A jsonb argument. pgrx's own type would parse it, and round its numbers.
pub fn jsonb_argument(call: pg_sys::FunctionCallInfo, place: usize) -> Option<Value<'static>> {
    // SAFETY: the one caller is declared in SQL with jsonb in that place, and uses it within the call.
    unsafe { pgrx::pg_getarg_datum(call, place).map(|datum| Value::new(datum, pg_sys::JSONBOID)) }
}

pub struct Row<'a>(pub(super) Vec<Option<Value<'a>>>);

impl<'a> Row<'a> {
    /// # Safety
    /// `tuple` has that description, and lives for `'a`.
    pub(super) unsafe fn new(tuple: pg_sys::HeapTuple, description: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise; the buffers have an entry for each column.
        unsafe {
            let description = PgTupleDesc::from_pg_unchecked(description);
            let mut datums = vec![Datum::null(); description.len()];
            let mut nulls = vec![true; description.len()];
            pg_sys::heap_deform_tuple(tuple, description.as_ptr(), datums.as_mut_ptr(), nulls.as_mut_ptr());
            let value = |(place, attribute): (usize, &pg_sys::FormData_pg_attribute)| {
                (!nulls[place] && !attribute.attisdropped).then(|| Value::new(datums[place], attribute.atttypid))
            };
            Row(description.iter().enumerate().map(value).collect())
        }
    }

    pub fn get(&self, place: usize) -> Option<Value<'a>> {
        self.0[place]
    }

    /// For a column that is never null.
    pub fn at(&self, place: usize) -> Value<'a> {
        self.0[place].expect("this column is never null")
    }

    /// The row with its columns taken from those places.
    pub fn rearranged(&self, places: &[Option<usize>]) -> Self {
        Row(places.iter().map(|place| self.0[(*place)?]).collect())
    }

    /// # Safety
    /// `description` is valid, and both buffers have an entry for each of its columns.
    pub(super) unsafe fn copy_to(&self, description: pg_sys::TupleDesc, datums: *mut Datum, nulls: *mut bool) {
        // SAFETY: the caller's promise; the assertions hold the row to the description.
        unsafe {
            let description = PgTupleDesc::from_pg_unchecked(description);
            assert_eq!(description.len(), self.0.len());
            for (place, (attribute, value)) in description.iter().zip(&self.0).enumerate() {
                *datums.add(place) = value.map_or(Datum::null(), |value| value.expect(&[attribute.atttypid]));
                *nulls.add(place) = value.is_none();
            }
        }
    }
}

/// A whole row as one value, in the current memory context.
pub struct Composite {
    pub(super) datum: Datum,
    pub(super) type_oid: Oid,
}
