//! Stream Chat's webhooks, from an application's own tables.

mod changes;
mod ddl;
mod envelope;
mod event;
mod lookups;
mod mapping;
mod memo;
mod model;
mod queries;
mod reminded;
pub mod reminders;
mod source;
mod stream;
mod tallies;
mod unread;
mod values;

use std::rc::Rc;

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;

use self::mapping::{Entity, Mapping};
use crate::pg::cache::{Cache, Origin};
use crate::pg::trigger::Firing;
use crate::wiring::{self, Layout, not_wired, writes};

struct Wire {
    mapping: Rc<Mapping>,
    entity: Entity,
    /// The place of its source among the entity's.
    source: usize,
    layout: Layout,
}

impl Wire {
    /// Anyone can create the trigger. Only `attach_chat` can make a mapping that names its table.
    fn load(firing: &Firing<'_>) -> Self {
        let table = wiring::wired_table(firing);
        let trigger = firing.definition();
        let find = |name: &str, source: &str| {
            let (mapping, entity) = Mapping::find(name).zip(Entity::named(source))?;
            let place =
                mapping.sources(entity).iter().position(|known| known.name == source && known.table == table.oid())?;
            Some((mapping, entity, place))
        };
        let wire = match trigger.arguments.as_slice() {
            [name, source] if trigger.name == format!("firemoot_{name}_{source}") => find(name, source),
            _ => None,
        };
        let Some((mapping, entity, source)) = wire else {
            not_wired(&table, &trigger.name, "Call firemoot.attach_chat again, or firemoot.detach_chat.")
        };
        let layout = Layout::of(firing, &table, |place| mapping.sources(entity)[source].reads(place));
        Wire { mapping, entity, source, layout }
    }
}

thread_local!(static BY_TRIGGER: Cache<Oid, Wire> = Cache::new(Origin::Wiring));

#[pg_extern]
fn chat_trigger(call: pg_sys::FunctionCallInfo) {
    let firing = Firing::new(&call);
    let entity = firing.definition().arguments.last().and_then(|entity| Entity::named(entity));
    if entity.is_some_and(|entity| !entity.events(firing.operation()).any(event::anyone_wants)) {
        return;
    }
    let wire = BY_TRIGGER.with(|cache| cache.get(&firing.trigger_oid(), || Wire::load(&firing)));
    wire.layout.with_rows(&firing, |old, new| {
        let source = &wire.mapping.sources(wire.entity)[wire.source];
        writes::emitting(|| wire.mapping.as_owner(|| changes::emit(&wire.mapping, wire.entity, source, old, new)));
    });
}
