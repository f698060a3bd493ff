//! Decides which events one row's change gives, and renders them.

use std::cell::LazyCell;

use uuid::Uuid;

use super::definition::Watch;
use super::overtaking::Moment;
use crate::pg::expression::Expressions;
use crate::pg::json::{Raw, ToJson, array, object};
use crate::pg::row::Row;
use crate::pg::to_json::needs_sandbox;
use crate::pg::trigger::Operation;
use crate::queue::body::MOST_KEPT;
use crate::queue::enqueue::{Payload, enqueue};
use crate::queue::event::{Event, Provenance};
use crate::queue::order::{self, Keys};
use crate::queue::routes::{self, Audience};
use crate::wiring;

/// Places of the arguments of `firemoot.watch_expressions`.
const CONDITION: usize = 0;
const PAYLOAD: usize = 1;
const PROJECT: usize = 2;
const ORDERING_KEY: usize = 3;

/// Rows whose primary key is longer share one ordering key.
const LONGEST_PRIMARY_KEY: usize = 1 << 20;

type Side<'a> = Option<&'a Row<'a>>;

pub struct Emitter<'a> {
    pub watch: &'a Watch,
    pub expressions: &'a dyn Fn() -> Expressions,
    /// The time and position of its events, if they are not those of the present.
    pub moment: Option<Moment>,
    pub backfill: Option<Backfill>,
}

#[derive(Clone, Copy)]
pub struct Backfill {
    pub only: Option<Uuid>,
}

impl Emitter<'_> {
    /// Returns the number of events queued.
    pub fn emit(&self, old: Side<'_>, new: Side<'_>) -> i64 {
        let Some(project) = &self.watch.options.project else {
            return self.watch.as_owner(|| self.emit_by_row_project(old, new));
        };
        let audience = self.audience(project, old, new);
        if audience.is_empty() || !self.has_changed(old, new) {
            return 0;
        }
        let queue = || if self.passes(old, new) { self.queue(project, &audience, old, new) } else { 0 };
        if self.watch.runs_user_code { self.watch.as_owner(queue) } else { queue() }
    }

    fn emit_by_row_project(&self, old: Side<'_>, new: Side<'_>) -> i64 {
        let project =
            |row: Side<'_>| (self.expressions)().evaluate(PROJECT, None, Some(row?), |name| Some(name?.string()));
        // Each tenant sees only its own side of a row that changes project.
        let sides = match (project(old), project(new)) {
            (before, after) if before == after => [(after, old, new), (None, None, None)],
            (before, after) => [(before, old, None), (after, None, new)],
        };
        let passes = LazyCell::new(|| self.passes(old, new));
        let emit = |(project, old, new): (Option<String>, Side<'_>, Side<'_>)| {
            let Some(project) = project else { return 0 };
            let audience = self.audience(&project, old, new);
            let wanted = !audience.is_empty() && self.has_changed(old, new) && *passes;
            if wanted { self.queue(&project, &audience, old, new) } else { 0 }
        };
        sides.into_iter().map(emit).sum()
    }

    fn audience(&self, project: &str, old: Side<'_>, new: Side<'_>) -> Audience {
        let mut audience = routes::audience(project, self.watch.kind(Operation::between(old, new)));
        if let Some(only) = self.backfill.and_then(|backfill| backfill.only) {
            audience.targets.retain(|target| target.endpoint == only);
            audience.is_logged = false;
        }
        audience
    }

    fn has_changed(&self, old: Side<'_>, new: Side<'_>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return true };
        self.watch.compared.iter().any(|&place| match (old.get(place), new.get(place)) {
            (Some(before), Some(after)) => !before.is_identical(after),
            (before, after) => before.is_some() != after.is_some(),
        })
    }

    fn passes(&self, old: Side<'_>, new: Side<'_>) -> bool {
        !self.watch.options.condition
            || (self.expressions)().evaluate(CONDITION, old, new, |holds| holds.is_some_and(|holds| holds.boolean()))
    }

    fn queue(&self, project: &str, audience: &Audience, old: Side<'_>, new: Side<'_>) -> i64 {
        let mut event = Event::now(self.watch.kind(Operation::between(old, new)), project);
        if let Some(moment) = self.moment {
            (event.at, event.position) = (moment.time, Some(moment.position));
        }
        let json = match self.watch.options.payload {
            true => (self.expressions)().evaluate(PAYLOAD, old, new, |data| data.to_json(MOST_KEPT)),
            false => self.default_data(old, new).to_json(MOST_KEPT),
        };
        let keys =
            &|| Keys::between(old.and_then(|row| self.ordering_key(row)), new.and_then(|row| self.ordering_key(row)));
        enqueue(&event, Payload { json, envelope: None, keys, provenance: &|| self.provenance(old, new) }, audience);
        1
    }

    fn ordering_key(&self, row: &Row<'_>) -> Option<String> {
        let watch = self.watch;
        if watch.options.ordering_key {
            return (self.expressions)().evaluate(ORDERING_KEY, None, Some(row), |key| Some(key?.string()));
        }
        let places = Some(watch.primary_key()).filter(|places| !places.is_empty())?;
        let render = || array(places.iter().map(|place| row.get(*place))).to_json(LONGEST_PRIMARY_KEY);
        let runs_cast = places.iter().any(|place| needs_sandbox(watch.columns[*place].type_oid));
        let values = if runs_cast { watch.as_owner(render) } else { render() };
        let key = format!("{}.{}{}", watch.schema_name, watch.table_name, values.text().unwrap_or_default());
        // The views show keys.
        Some(if places.iter().any(|place| watch.hides(*place)) { order::digest(&key) } else { key })
    }

    fn default_data(&self, old: Side<'_>, new: Side<'_>) -> impl ToJson {
        object(move |data| {
            data.field("schema", &self.watch.schema_name)
                .field("table", &self.watch.table_name)
                .field("operation", Operation::between(old, new).name())
                .field("record", new.map(|row| self.record(row)))
                .field("old_record", old.map(|row| self.record(row)))
                .optional("backfill", self.backfill.map(|_| true));
        })
    }

    fn record(&self, row: &Row<'_>) -> impl ToJson {
        object(move |record| {
            self.watch.shown.iter().for_each(|column| _ = record.entry(Raw(&column.key), row.get(column.place)));
        })
    }

    fn provenance(&self, old: Side<'_>, new: Side<'_>) -> Provenance {
        let (watch, row) = (self.watch, new.or(old).expect("a write has a row"));
        let is_hidden = |place| watch.hides(place);
        let provenance =
            watch.as_owner(|| wiring::provenance(watch.table, Operation::between(old, new), row, is_hidden));
        Provenance { table: watch.table_name.clone(), key_is_public: !watch.options.payload, ..provenance }
    }
}
