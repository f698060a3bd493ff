//! Writes JSON straight into a buffer. Users' JSON passes through as text, so no digit or key order is lost.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::time::Time;

pub trait ToJson {
    fn write(&self, out: &mut Vec<u8>);

    fn to_json(&self) -> String {
        let mut out = Vec::with_capacity(1024);
        self.write(&mut out);
        String::from_utf8(out).expect("JSON is made of strings")
    }
}

/// Text that is JSON already.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a str);

impl ToJson for Raw<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.as_bytes());
    }
}

impl ToJson for str {
    fn write(&self, out: &mut Vec<u8>) {
        // Without an early exit this test is vectorised, and most text needs no escape.
        if self.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
            serde_json::to_writer(out, self).expect("a Vec takes any string");
        } else {
            out.push(b'"');
            out.extend_from_slice(self.as_bytes());
            out.push(b'"');
        }
    }
}

impl ToJson for String {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_str().write(out);
    }
}

impl ToJson for bool {
    fn write(&self, out: &mut Vec<u8>) {
        Raw(if *self { "true" } else { "false" }).write(out);
    }
}

impl ToJson for i64 {
    fn write(&self, out: &mut Vec<u8>) {
        Raw(itoa::Buffer::new().format(*self)).write(out);
    }
}

impl ToJson for Uuid {
    fn write(&self, out: &mut Vec<u8>) {
        self.hyphenated().encode_lower(&mut Uuid::encode_buffer()).write(out);
    }
}

impl ToJson for Time {
    fn write(&self, out: &mut Vec<u8>) {
        Fraction(*self, 6).write(out);
    }
}

/// A time with that many fractional digits.
pub struct Fraction(pub Time, pub usize);

impl ToJson for Fraction {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.0.write_rfc3339(self.1, out);
        out.push(b'"');
    }
}

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write(&self, out: &mut Vec<u8>) {
        (**self).write(out);
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => Raw("null").write(out),
        }
    }
}

/// A value that a closure writes.
pub struct Written<F: Fn(&mut Vec<u8>)>(pub F);

impl<F: Fn(&mut Vec<u8>)> ToJson for Written<F> {
    fn write(&self, out: &mut Vec<u8>) {
        self.0(out);
    }
}

pub fn array<T: ToJson>(items: impl Iterator<Item = T> + Clone) -> impl ToJson {
    Written(move |out| {
        out.push(b'[');
        for (place, item) in items.clone().enumerate() {
            if place > 0 {
                out.push(b',');
            }
            item.write(out);
        }
        out.push(b']');
    })
}

pub fn object(fill: impl Fn(&mut Fields<'_>)) -> impl ToJson {
    Written(move |out| {
        out.push(b'{');
        fill(&mut Fields { out, empty: true });
        out.push(b'}');
    })
}

pub struct Fields<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl Fields<'_> {
    /// For a key that may need escaping.
    pub fn entry(&mut self, key: impl ToJson, value: impl ToJson) -> &mut Self {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        key.write(self.out);
        self.out.push(b':');
        value.write(self.out);
        self
    }

    pub fn field(&mut self, name: &'static str, value: impl ToJson) -> &mut Self {
        let key = Written(|out| {
            out.push(b'"');
            out.extend_from_slice(name.as_bytes());
            out.push(b'"');
        });
        self.entry(key, value)
    }

    /// Leaves out an absent value.
    pub fn optional(&mut self, name: &'static str, value: Option<impl ToJson>) -> &mut Self {
        match value {
            Some(value) => self.field(name, value),
            None => self,
        }
    }

    /// Adds the entries of a JSON object, but for those with a reserved name.
    pub fn spread(&mut self, object: Option<&str>, reserved: &[&str]) -> &mut Self {
        if let Some(object) = object.filter(|object| *object != "{}") {
            let spreader = Spreader { fields: self, reserved };
            serde_json::Deserializer::from_str(object).deserialize_map(spreader).expect("Postgres checked this object");
        }
        self
    }
}

struct Spreader<'a, 'b> {
    fields: &'a mut Fields<'b>,
    reserved: &'a [&'a str],
}

impl<'de> Visitor<'de> for Spreader<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry::<&RawValue, &RawValue>()? {
            let is_reserved = |name: &str| self.reserved.contains(&name);
            let spelled = &key.get()[1..key.get().len() - 1];
            let escaped = || {
                spelled.contains('\\') && serde_json::from_str(key.get()).is_ok_and(|name: String| is_reserved(&name))
            };
            if !is_reserved(spelled) && !escaped() {
                self.fields.entry(Raw(key.get()), Raw(value.get()));
            }
        }
        Ok(())
    }
}
