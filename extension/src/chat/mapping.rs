//! A mapping, read from the views that `attach_chat` made.

use std::rc::Rc;

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::Oid;

use super::memo::Memos;
use super::queries::Queries;
use super::source::Source;
use crate::pg::arg::Arg;
use crate::pg::cache::{Cache, Origin};
use crate::pg::catalog::row_security_applies;
use crate::pg::error::{naming, raise};
use crate::pg::row::Row;
use crate::pg::sandbox::{as_role, prefer_indexes};
use crate::pg::spi::read_latest;
use crate::pg::transaction::with_fresh_snapshot;
use crate::pg::trigger::Operation;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Entity {
    Users,
    Channels,
    Members,
    Messages,
    Reactions,
    Flags,
}

impl Entity {
    pub const ALL: [Entity; 6] =
        [Self::Users, Self::Channels, Self::Members, Self::Messages, Self::Reactions, Self::Flags];

    pub fn name(self) -> &'static str {
        ["users", "channels", "members", "messages", "reactions", "flags"][self as usize]
    }

    /// The entity of a source, such as `members` or `members2`.
    pub fn named(source: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|entity| entity.name() == source.trim_end_matches(|end: char| end.is_ascii_digit()))
    }

    /// The events that a write can give. An update can give any, as the row may come to pass `where` or cease to.
    pub fn events(self, operation: Operation) -> impl Iterator<Item = &'static str> {
        let (inserted, updated, deleted): (&[_], &[_], &[_]) = match self {
            Entity::Users => (&[], &["user.updated"], &["user.deleted"]),
            Entity::Channels => (&["channel.created"], &["channel.updated"], &["channel.deleted"]),
            Entity::Members => (&["member.added"], &["message.read", "member.updated"], &["member.removed"]),
            Entity::Messages => (&["message.new"], &["message.updated"], &["message.deleted"]),
            Entity::Reactions => (&["reaction.new"], &[], &["reaction.deleted"]),
            Entity::Flags => (&["message.flagged"], &[], &[]),
        };
        let events = match operation {
            Operation::Insert => [inserted, &[], &[]],
            Operation::Update => [inserted, updated, deleted],
            Operation::Delete => [deleted, &[], &[]],
        };
        events.into_iter().flatten().copied()
    }
}

pub struct Mapping {
    pub name: String,
    owner: Oid,
    subject: String,
    /// In the order of `Entity::ALL`.
    sources: [Vec<Source>; 6],
    pub queries: Queries,
    pub memos: Memos,
}

thread_local!(static BY_NAME: Cache<String, Option<Rc<Mapping>>> = Cache::new(Origin::Wiring));

/// Each source's name, table and view.
pub fn sources(name: &str) -> Vec<(String, Oid, Oid)> {
    let sql = "select entity, relation, view from firemoot_private.chat_source where mapping = $1 order by 1";
    let source = |row: &Row<'_>| Some((row.at(0).string(), row.get(1)?.oid(), row.at(2).oid()));
    read_latest(sql, &[Arg::Text(name)], source).into_iter().flatten().collect()
}

impl Mapping {
    /// None unless it has its channels and its messages.
    pub fn find(name: &str) -> Option<Rc<Self>> {
        let found = BY_NAME.with(|cache| cache.get(name, || Self::load(name).map(Rc::new)));
        // Nothing invalidates an absence.
        (*found).clone().or_else(|| Self::load(name).map(Rc::new))
    }

    fn load(name: &str) -> Option<Self> {
        let mut found: [Vec<Source>; 6] = Default::default();
        for (name, table, view) in sources(name) {
            found[Entity::named(&name)? as usize].push(Source::load(name, table, view));
        }
        let (sources, all) = (&found, || found.iter().flatten());
        let owners: Vec<Oid> = all().map(|source| source.owner).collect();
        sources[Entity::Channels as usize].first()?;
        let subject =
            format!("firemoot chat in schema \"{}\"", sources[Entity::Messages as usize].first()?.schema_name);
        // Otherwise one owner's code would run with another's rights.
        if owners.iter().any(|owner| *owner != owners[0]) {
            let message = format!("{subject}: the tables no longer have one owner");
            raise(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message, "Give them all to the same role.");
        }
        // Look-ups would miss rows, and events would be lost.
        if all().any(|source| row_security_applies(source.table, source.owner)) {
            let message = format!("{subject}: a table forces row security on its owner");
            let hint = "Set it to NO FORCE ROW LEVEL SECURITY, or give the owner BYPASSRLS.";
            raise(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint);
        }
        let (queries, memos) = (Queries::new(all()), Memos::new());
        Some(Mapping { name: name.into(), owner: owners[0], subject, queries, memos, sources: found })
    }

    /// Runs look-ups, on the rows as the writer now sees them. An error names the mapping.
    pub fn as_owner<R>(&self, body: impl FnOnce() -> R) -> R {
        naming(&self.subject, || {
            as_role(self.owner, || {
                prefer_indexes();
                with_fresh_snapshot(body)
            })
        })
    }

    pub fn sources(&self, entity: Entity) -> &[Source] {
        &self.sources[entity as usize]
    }

    /// For an entity that the mapping has, and that can have only one.
    pub fn source(&self, entity: Entity) -> &Source {
        &self.sources(entity)[0]
    }

    pub fn has(&self, entity: Entity) -> bool {
        !self.sources(entity).is_empty()
    }

    /// Whether every write that can change the entity's rows meets one of the mapping's triggers.
    /// A new user and a deleted flag do not.
    pub fn sees_all_writes(&self, entity: Entity) -> bool {
        ![Entity::Users, Entity::Flags].contains(&entity)
            && self.sources(entity).iter().all(|source| source.reads_only_its_table)
    }

    /// Whether any of the entity's sources maps it.
    pub fn maps(&self, entity: Entity, field: &str) -> bool {
        self.sources(entity).iter().any(|source| source.field(field).is_some())
    }

    /// The condition, or `true` if the field that it reads is not mapped.
    pub fn if_mapped(&self, entity: Entity, field: &str, condition: &str) -> String {
        if self.maps(entity, field) { condition } else { "true" }.into()
    }
}
