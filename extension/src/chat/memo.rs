//! Keeps look-ups' results until the next write. All of a statement's events see the same rows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::mapping::Mapping;
use super::values::Key;
use crate::wiring::writes;

/// Past this many it starts over, which bounds a writer's memory.
const MOST_KEPT: usize = 500;

/// By mapping and key.
pub struct Memo<T> {
    version: Cell<(u64, u64, u32)>,
    values: RefCell<HashMap<(String, Key), T>>,
}

impl<T: Clone> Memo<T> {
    pub fn new() -> Self {
        Memo { version: Cell::default(), values: RefCell::default() }
    }

    pub fn get(&self, mapping: &Mapping, key: &Key, load: impl FnOnce() -> T, is_kept: impl FnOnce(&T) -> bool) -> T {
        if self.version.replace(writes::version()) != self.version.get() {
            self.values.take();
        }
        let key = (mapping.name.clone(), key.clone());
        let known = self.values.borrow().get(&key).cloned();
        known.unwrap_or_else(|| {
            let value = load();
            if is_kept(&value) {
                let mut values = self.values.borrow_mut();
                if values.len() >= MOST_KEPT {
                    values.clear();
                }
                values.insert(key, value.clone());
            }
            value
        })
    }
}
