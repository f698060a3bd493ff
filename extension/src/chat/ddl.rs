//! The steps of `attach_chat` and `detach_chat` that need more rights than their caller has.
//! An admin can call them directly, so each checks for itself.

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::spi::quote_qualified_identifier;

use super::mapping::{Entity, Mapping, sources};
use crate::pg::deparse;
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

fn source_name(mapping: &str, entity: Entity) -> String {
    quote_qualified_identifier("firemoot_chat".into(), format!("{mapping}_{}", entity.name()))
}

/// Both objects run with their reader's rights, so a superuser's ownership lends them nothing.
#[pg_extern]
fn create_chat_source(mapping: &str, entity: &str, table: Oid, table_query: &str, row_query: &str) {
    let Some(entity) = Entity::named(entity).filter(|_| mapping.len() <= 44) else {
        refuse(
            format!("there is no entity {} of mapping {}", shown(entity), shown(mapping)),
            "Call firemoot.attach_chat.",
        )
    };
    owned_sources(mapping);
    let table = Relation::open(table);
    require_owner(&table);
    let name = source_name(mapping, entity);
    let function = format!("{name}({})", table.sql_name());

    execute(&format!("create view {name} with (security_invoker) as {table_query}"));
    as_superuser(|| execute(&format!("alter view {name} owner to current_user")));
    execute(&format!(
        "create function {function} returns setof {name} language sql stable rows 1 begin atomic {row_query}; end"
    ));
    as_superuser(|| {
        execute(&format!("alter function {function} security invoker reset all"));
        execute(&format!("alter function {function} owner to current_user"));
        execute(&format!("grant select on {name} to public"));
        execute(&format!("grant execute on function {function} to public"));
    });
}

#[pg_extern]
fn drop_chat_sources(mapping: &str) {
    for (entity, table, _) in owned_sources(mapping) {
        let (name, table) = (source_name(mapping, entity), Relation::open(table).sql_name());
        as_superuser(|| {
            execute(&format!("drop function {name}({table})"));
            execute(&format!("drop view {name}"));
        });
    }
}

/// Finds what binding cannot, such as a table in a subquery that the owner may not read.
#[pg_extern]
fn check_chat(mapping: &str) {
    let entities = owned_sources(mapping);
    let Some(mapping) = Mapping::find(mapping) else { return };
    for (entity, ..) in entities {
        mapping.as_owner(|| execute(&format!("explain select * from {}", mapping.source(entity))));
    }
}

#[pg_extern]
fn view_expression(view: Option<Oid>, column: Option<&str>) -> Option<String> {
    deparse::view_expression(&Relation::open(view?), column)
}
