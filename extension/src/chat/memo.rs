//! Keeps look-ups' results until the next write. All of a statement's events see the same rows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::mapping::{Entity, Mapping};
use super::model::{Member, User};
use super::tallies::Tally;
use super::values::Key;
use crate::wiring::writes;

/// Past this many it starts over, which bounds a writer's memory.
const MOST_KEPT: usize = 500;

/// They belong to a mapping, which is loaded anew when one of its tables is altered or truncated.
pub struct Memos {
    pub listed_members: Memo<Option<Vec<(Member, User)>>>,
    pub tallies: Memo<Tally>,
    pub flag_counts: Memo<i64>,
}

impl Memos {
    pub fn new() -> Self {
        Memos {
            listed_members: Memo::new(&[Entity::Members, Entity::Users]),
            tallies: Memo::new(&[Entity::Messages, Entity::Reactions]),
            flag_counts: Memo::new(&[Entity::Flags]),
        }
    }
}

pub struct Memo<T> {
    reads: &'static [Entity],
    version: Cell<(u64, u64, u32)>,
    interruptions: Cell<u64>,
    values: RefCell<HashMap<Key, T>>,
}

impl<T: Clone> Memo<T> {
    fn new(reads: &'static [Entity]) -> Self {
        Memo { reads, version: Cell::default(), interruptions: Cell::default(), values: RefCell::default() }
    }

    pub fn get(&self, mapping: &Mapping, key: &Key, load: impl FnOnce() -> T, is_kept: impl FnOnce(&T) -> bool) -> T {
        let was_written = self.version.replace(writes::version()) != self.version.get();
        // A deferred foreign key interrupts after every row, which must not make a large statement count anew for each.
        let was_interrupted = self.interruptions.replace(writes::interruptions()) != self.interruptions.get();
        if was_written || was_interrupted && !self.reads.iter().all(|entity| mapping.sees_all_writes(*entity)) {
            self.values.take();
        }
        let known = self.values.borrow().get(key).cloned();
        known.unwrap_or_else(|| {
            let value = load();
            if is_kept(&value) {
                let mut values = self.values.borrow_mut();
                if values.len() >= MOST_KEPT {
                    values.clear();
                }
                values.insert(key.clone(), value.clone());
            }
            value
        })
    }
}
