//! Decides which events one row's change gives, and renders them.

use std::cell::LazyCell;

use uuid::Uuid;

use super::definition::Watch;
use crate::body::Payload;
use crate::enqueue::{Event, enqueue};
use crate::json::{Raw, ToJson, Written, object};
use crate::pg::expression::Expressions;
use crate::pg::row::Row;
use crate::pg::trigger::Operation;
use crate::routes::{self, Target};

/// Places of the arguments of `firemoot.watch_expressions`.
const CONDITION: usize = 0;
const PAYLOAD: usize = 1;
const PROJECT: usize = 2;

type Side<'a> = Option<&'a Row<'a>>;

pub struct Emitter<'a> {
    pub watch: &'a Watch,
    pub expressions: &'a dyn Fn() -> Expressions,
    pub backfill: bool,
    /// A backfill's one endpoint.
    pub only: Option<Uuid>,
}

fn operation(old: Side<'_>, new: Side<'_>) -> Operation {
    match (old, new) {
        (None, _) => Operation::Insert,
        (_, None) => Operation::Delete,
        _ => Operation::Update,
    }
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
        let runs_user_code =
            self.watch.has_expressions() || self.watch.shown.iter().any(|column| column.writer.needs_sandbox());
        if runs_user_code { self.watch.as_owner(queue) } else { queue() }
    }

    fn emit_by_row_project(&self, old: Side<'_>, new: Side<'_>) -> i64 {
        let project = |row: Side<'_>| Some((self.expressions)().evaluate(PROJECT, None, Some(row?))?.text().to_owned());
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

    fn audience(&self, project: &str, old: Side<'_>, new: Side<'_>) -> Vec<Target> {
        let mut audience = routes::audience(project, self.watch.kind(operation(old, new)));
        audience.retain(|target| self.only.is_none_or(|only| only == target.endpoint));
        audience
    }

    fn has_changed(&self, old: Side<'_>, new: Side<'_>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return true };
        self.watch.compared.iter().any(|&place| match (old.get(place), new.get(place)) {
            (Some(before), Some(after)) => !before.is_identical(after, &self.watch.columns[place]),
            (before, after) => before.is_some() != after.is_some(),
        })
    }

    fn passes(&self, old: Side<'_>, new: Side<'_>) -> bool {
        !self.watch.options.condition
            || (self.expressions)().evaluate(CONDITION, old, new).is_some_and(|holds| holds.boolean())
    }

    fn queue(&self, project: &str, audience: &[Target], old: Side<'_>, new: Side<'_>) -> i64 {
        let event = Event::now(self.watch.kind(operation(old, new)), project);
        if self.watch.options.payload {
            let data = (self.expressions)().evaluate(PAYLOAD, old, new);
            enqueue(&event, &Payload::data(data.map_or("null", |data| data.text())), audience);
        } else {
            enqueue(&event, &Payload::data(&self.default_data(old, new)), audience);
        }
        1
    }

    fn default_data(&self, old: Side<'_>, new: Side<'_>) -> String {
        let name = match operation(old, new) {
            Operation::Insert => "insert",
            Operation::Update => "update",
            Operation::Delete => "delete",
        };
        object(|data| {
            data.field("schema", &self.watch.schema_name)
                .field("table", &self.watch.table_name)
                .field("operation", name)
                .field("record", new.map(|row| self.record(row)))
                .field("old_record", old.map(|row| self.record(row)))
                .optional("backfill", self.backfill.then_some(true));
        })
        .to_json()
    }

    fn record(&self, row: &Row<'_>) -> impl ToJson {
        object(move |record| {
            for column in &self.watch.shown {
                let value = row.get(column.place).map(|value| Written(move |out| column.writer.write(value, out)));
                record.entry(Raw(&column.key), value);
            }
        })
    }
}
