//! The steps of `attach_chat` and `detach_chat` that need more rights than their caller has.
//! An admin can call them directly, so each checks for itself.

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::spi::quote_qualified_identifier;

use super::mapping::{Entity, Mapping, sources};
use crate::pg::deparse::SimpleView;
use crate::pg::error::{refuse, shown};
use crate::pg::relation::Relation;
use crate::pg::sandbox::as_superuser;
use crate::pg::spi::execute;
use crate::wiring::require_owner;

fn owned_sources(mapping: &str) -> Vec<(Entity, Oid, Oid)> {
    let sources = sources(mapping);
    sources.iter().for_each(|(_, table, _)| require_owner(&Relation::open(*table)));
    sources
}

/// The view runs with its reader's rights, so a superuser's ownership lends it nothing.
#[pg_extern]
fn create_chat_view(mapping: &str, entity: &str, query: &str) {
    let name = format!("{mapping}_{entity}");
    owned_sources(mapping);
    let sql_name = quote_qualified_identifier("firemoot_chat", &name);
    execute(&format!("create view {sql_name} with (security_invoker) as {query}"));
    as_superuser(|| {
        execute(&format!("alter view {sql_name} owner to current_user"));
        execute(&format!("grant select on {sql_name} to public"));
    });
    if !owned_sources(mapping).iter().any(|(created, ..)| created.name() == entity) {
        refuse(format!("{} cannot be a mapping's view", shown(&name)), "Call firemoot.attach_chat.");
    }
}

#[pg_extern]
fn drop_chat_views(mapping: &str) {
    for (_, _, view) in owned_sources(mapping) {
        let name = Relation::open(view).sql_name();
        as_superuser(|| execute(&format!("drop view {name}")));
    }
}

/// Finds what binding cannot, such as a table in a subquery that the owner may not read.
#[pg_extern]
fn check_chat(mapping: &str) {
    let entities = owned_sources(mapping);
    let Some(mapping) = Mapping::find(mapping) else { return };
    for (entity, table, _) in entities {
        let table = Relation::open(table).sql_name();
        mapping.as_owner(|| execute(&format!("explain {}", mapping.source(entity).query_over(&table))));
    }
}

#[pg_extern]
fn view_table(view: Oid) -> Option<Oid> {
    Some(SimpleView::new(&Relation::try_open(view)?)?.table)
}

#[pg_extern]
fn view_expression(view: Option<Oid>, column: Option<i32>) -> Option<String> {
    let view = SimpleView::new(&Relation::try_open(view?)?)?;
    column.map_or_else(|| view.condition(false), |number| Some(view.column(number as usize - 1, false)))
}
