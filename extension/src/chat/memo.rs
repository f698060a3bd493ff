//! Keeps look-ups' results until the next write. All of a statement's events see the same rows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::mapping::{Entity, Mapping};
use super::values::Key;
use crate::wiring::writes;

/// Past this many it starts over, which bounds a writer's memory.
const MOST_KEPT: usize = 500;

/// By mapping and key.
pub struct Memo<T> {
    reads: &'static [Entity],
    version: Cell<(u64, u64, u32)>,
    interruptions: Cell<u64>,
    values: RefCell<HashMap<(String, Key), T>>,
}

impl<T: Clone> Memo<T> {
    pub fn new(reads: &'static [Entity]) -> Self {
        Memo { reads, version: Cell::default(), interruptions: Cell::default(), values: RefCell::default() }
    }

    pub fn get(&self, mapping: &Mapping, key: &Key, load: impl FnOnce() -> T, is_kept: impl FnOnce(&T) -> bool) -> T {
        let was_written = self.version.replace(writes::version()) != self.version.get();
        // A deferred foreign key interrupts after every row, which must not make a large statement count anew for each.
        let was_interrupted = self.interruptions.replace(writes::interruptions()) != self.interruptions.get();
        if was_written || was_interrupted && !self.reads.iter().all(|entity| mapping.sees_all_writes(*entity)) {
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
