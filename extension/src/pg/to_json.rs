//! Writes a value as `to_json` does in UTC. Common types are written here, without its catalog look-ups.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::catalog::base_type;
use super::row::Value;
use crate::json::{Raw, ToJson};

unsafe extern "C" {
    fn double_to_shortest_decimal_buf(value: f64, buffer: *mut c_char) -> i32;
    fn float_to_shortest_decimal_buf(value: f32, buffer: *mut c_char) -> i32;
}

type Writer = fn(Value<'_>, &mut Vec<u8>);

pub struct TypeWriter {
    type_oid: Oid,
    direct: Option<(Oid, Writer)>,
}

impl TypeWriter {
    pub fn new(type_oid: Oid) -> Self {
        let base = base_type(type_oid);
        let direct: Option<Writer> = match base {
            pg_sys::BOOLOID => Some(|value, out| value.boolean().write(out)),
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Some(|value, out| value.integer().write(out)),
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID => Some(|value, out| value.text().write(out)),
            pg_sys::JSONOID | pg_sys::JSONBOID => Some(|value, out| Raw(value.text()).write(out)),
            pg_sys::UUIDOID => Some(|value, out| value.uuid().write(out)),
            pg_sys::NUMERICOID | pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => Some(number),
            pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Some(date_or_time),
            _ => None,
        };
        TypeWriter { type_oid, direct: direct.map(|writer| (base, writer)) }
    }

    /// Whether writing can run a user's cast or depend on settings, and so belongs in the sandbox.
    pub fn needs_sandbox(&self) -> bool {
        self.direct.is_none()
    }

    pub fn write(&self, value: Value<'_>, out: &mut Vec<u8>) {
        assert_eq!(value.type_oid, self.type_oid);
        match self.direct {
            Some((base, writer)) => writer(value.as_base(base), out),
            None => any(value, out),
        }
    }
}

fn number(value: Value<'_>, out: &mut Vec<u8>) {
    let mut buffer = [0 as c_char; 32];
    // SAFETY: the type picks the function. A float takes at most 25 bytes, with its NUL.
    let text = unsafe {
        if value.type_oid == pg_sys::NUMERICOID {
            pgrx::direct_function_call::<&CStr>(pg_sys::numeric_out, &[Some(value.datum)]).expect("not null")
        } else {
            match (value.type_oid, value.datum.value()) {
                (pg_sys::FLOAT4OID, bits) => {
                    float_to_shortest_decimal_buf(f32::from_bits(bits as u32), buffer.as_mut_ptr())
                }
                (_, bits) => double_to_shortest_decimal_buf(f64::from_bits(bits as u64), buffer.as_mut_ptr()),
            };
            CStr::from_ptr(buffer.as_ptr())
        }
    };
    match text.to_bytes() {
        word @ (b"NaN" | b"Infinity" | b"-Infinity") => quoted(word, out),
        digits => out.extend_from_slice(digits),
    }
}

fn date_or_time(value: Value<'_>, out: &mut Vec<u8>) {
    let mut buffer = [0 as c_char; pg_sys::MAXDATELEN as usize + 1];
    let utc = 0;
    // SAFETY: it takes these three types, and a buffer of this size.
    let text =
        unsafe { CStr::from_ptr(pg_sys::JsonEncodeDateTime(buffer.as_mut_ptr(), value.datum, value.type_oid, &utc)) };
    quoted(text.to_bytes(), out);
}

fn quoted(plain: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(plain);
    out.push(b'"');
}

fn any(value: Value<'_>, out: &mut Vec<u8>) {
    let to_json = Oid::from_u32(pg_sys::F_TO_JSON);
    // SAFETY: `to_json` learns its argument's type from the call's expression, and returns json.
    let json = unsafe {
        let argument = pg_sys::makeConst(value.type_oid, -1, Oid::INVALID, -1, pg_sys::Datum::null(), true, false);
        let arguments = pg_sys::lappend(null_mut(), argument.cast());
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        let mut function = pg_sys::FmgrInfo::default();
        pg_sys::fmgr_info(to_json, &mut function);
        function.fn_expr =
            pg_sys::makeFuncExpr(to_json, pg_sys::JSONOID, arguments, Oid::INVALID, Oid::INVALID, form).cast();
        Value::new(pg_sys::FunctionCall1Coll(&mut function, Oid::INVALID, value.datum), pg_sys::JSONOID)
    };
    Raw(json.text()).write(out);
}
