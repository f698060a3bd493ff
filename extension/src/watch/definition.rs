//! A watch, read from its triggers. `sql/native/watch_trigger.sql` describes them.

use std::cell::OnceCell;

use pgrx::pg_sys::Oid;
use serde::Deserialize;

use crate::pg::catalog::{has_citus, is_public_function};
use crate::pg::error::naming;
use crate::pg::expression::{Expressions, reads_column};
use crate::pg::json::ToJson;
use crate::pg::relation::{Relation, TriggerDefinition};
use crate::pg::row::Column;
use crate::pg::sandbox::as_role;
use crate::pg::to_json::needs_sandbox;
use crate::pg::trigger::Operation;
use crate::queue::routes;
use crate::wiring::citus::Shard;
use crate::wiring::{self, not_wired};

/// The seal's argument.
#[derive(Deserialize)]
pub struct Options {
    name: String,
    operations: Vec<Operation>,
    event: Option<String>,
    list: Option<List>,
    /// Columns of these names are in the list too.
    #[serde(default)]
    names: Vec<String>,
    /// The same for `changed`, which is given if this is.
    changed_names: Option<Vec<String>>,
    definition: bool,
    /// On a Citus table, the row trigger's name.
    sharded: Option<String>,
    /// None if an expression gives it.
    pub project: Option<String>,
    pub condition: bool,
    pub payload: bool,
    #[serde(default)]
    pub ordering_key: bool,
}

impl Options {
    pub fn has_expressions(&self) -> bool {
        self.condition || self.payload || self.ordering_key || self.project.is_none()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum List {
    Columns,
    Exclude,
}

pub struct ShownColumn {
    pub place: usize,
    /// Its name, as JSON.
    pub key: String,
}

pub struct Watch {
    pub options: Options,
    pub owner: Oid,
    pub schema_name: String,
    pub table_name: String,
    /// False on all but one copy of a replicated shard.
    pub emits: bool,
    pub columns: Vec<Column>,
    pub shown: Vec<ShownColumn>,
    /// An update counts only if one of these columns changed.
    pub compared: Vec<usize>,
    pub table: Oid,
    /// Whether emitting can run an expression or a cast.
    pub runs_user_code: bool,
    primary_key: OnceCell<Vec<usize>>,
    subject: String,
    kinds: [String; 3],
    definition: Option<TriggerDefinition>,
}

/// The triggers that define a watch.
struct Parts {
    seal: TriggerDefinition,
    options: Options,
    definition: Option<TriggerDefinition>,
    shard: Option<Shard>,
}

impl Parts {
    fn find(table: &Relation, trigger: &str) -> Option<Self> {
        // Under that prefix only a table's owner can create a trigger. Under another, so can a holder of TRIGGER.
        let is_owners = |part: &TriggerDefinition| part.name.starts_with("firemoot_");
        let row_trigger = table.trigger(trigger).filter(is_owners)?;
        let options_of = |seal: &TriggerDefinition| {
            let options = seal.arguments.first().filter(|_| is_public_function(seal.function, "watch_seal"))?;
            serde_json::from_str::<Options>(options).ok()
        };
        // On a shard its argument is the name that it had before Citus copied it.
        let first_name = row_trigger.arguments.first().filter(|name| *name != trigger && has_citus());
        let (seal, definition) = match first_name {
            None => (table.trigger(&format!("{trigger}_seal"))?, table.trigger(&format!("{trigger}_sql"))),
            Some(_) => (
                table.find_trigger(|part| {
                    options_of(part).is_some_and(|options| options.sharded.as_ref() == first_name)
                })?,
                table.find_trigger(|part| is_owners(part) && part.has_clause() && part.arguments.first() == first_name),
            ),
        };
        let options = options_of(&seal)?;
        let definition = if options.definition { Some(definition?) } else { None };
        Some(Parts { seal, options, definition, shard: first_name.map(|_| Shard::of(table)) })
    }
}

impl Watch {
    pub fn load(table: &Relation, trigger: &str) -> Self {
        let Some(Parts { seal, options, definition, shard }) = Parts::find(table, trigger) else {
            not_wired(table, trigger, "Call firemoot.watch again, or drop the trigger.")
        };

        let columns = table.columns();
        let live = (0..columns.len()).filter(|place| !columns[*place].dropped);
        let is_listed = |place: &usize| seal.columns.contains(place) || options.names.contains(&columns[*place].name);
        let is_shown = |place: &usize| match options.list {
            None => true,
            Some(List::Columns) => is_listed(place),
            Some(List::Exclude) => !is_listed(place),
        };
        let shown_column = |place: usize| ShownColumn { place, key: columns[place].name.to_json_string() };
        let shown: Vec<_> =
            live.clone().filter(|place| !options.payload && is_shown(place)).map(shown_column).collect();
        let mut changed = definition.as_ref().map(|definition| definition.columns.clone()).unwrap_or_default();
        let changed_names = options.changed_names.as_deref();
        changed.extend(live.clone().filter(|place| changed_names.unwrap_or_default().contains(&columns[*place].name)));
        let changed = (changed_names.is_some() || !changed.is_empty()).then_some(changed);
        let kind = |suffix: &str| options.event.clone().unwrap_or_else(|| format!("{}.{suffix}", options.name));
        Watch {
            owner: table.owner(),
            schema_name: table.schema_name(),
            emits: shard.as_ref().is_none_or(|shard| shard.emits),
            table_name: shard.map_or_else(|| table.name(), |shard| shard.table_name),
            runs_user_code: options.has_expressions()
                || shown.iter().any(|column| needs_sandbox(columns[column.place].type_oid)),
            shown,
            // A virtual column changes only with the columns that it is computed from.
            compared: changed.unwrap_or_else(|| live.filter(|place| !columns[*place].is_virtual).collect()),
            table: table.oid(),
            primary_key: OnceCell::new(),
            subject: format!("firemoot watch \"{}\"", options.name),
            kinds: ["created", "updated", "deleted"].map(kind),
            definition,
            columns,
            options,
        }
    }

    pub fn kind(&self, operation: Operation) -> &str {
        &self.kinds[operation as usize]
    }

    /// Whether the write can give an event that some endpoint gets.
    pub fn is_wanted(&self, operation: Operation) -> bool {
        self.emits
            && self.options.operations.contains(&operation)
            && match (&self.options.project, operation) {
                // The emitter looks this project's endpoints up first.
                (Some(_), _) => true,
                // A row that changes project is deleted and created.
                (None, Operation::Update) => self.kinds.iter().any(|kind| routes::anyone_wants(kind, false)),
                (None, _) => routes::anyone_wants(self.kind(operation), false),
            }
    }

    pub fn primary_key(&self) -> &[usize] {
        self.primary_key.get_or_init(|| wiring::primary_key(self.table))
    }

    /// Whether `columns` or `exclude` keeps that column private.
    pub fn hides(&self, place: usize) -> bool {
        !self.options.payload && !self.shows(place)
    }

    fn shows(&self, place: usize) -> bool {
        self.shown.iter().any(|column| column.place == place)
    }

    pub fn reads(&self, place: usize) -> bool {
        self.shows(place)
            || self.compared.contains(&place)
            || self.definition.as_ref().is_some_and(|definition| reads_column(definition, place))
    }

    pub fn compile(&self) -> Expressions {
        Expressions::compile(self.table, self.definition.as_ref().expect("a watch with expressions has a definition"))
    }

    /// Runs what may call a user's code. An error names the watch.
    pub fn as_owner<R>(&self, body: impl FnOnce() -> R) -> R {
        naming(&self.subject, || as_role(self.owner, body))
    }
}
