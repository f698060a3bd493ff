//! Unread reminders. A sweep lists who is due, then takes them in batches, each of which checks again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use pgrx::prelude::*;

use super::event::{FullMessage, REMINDER, Reminder, anyone_wants, audience, queue_reminder};
use super::lookups::args;
use super::mapping::Entity::{Channels, Members, Messages, Users};
use super::mapping::Mapping;
use super::model::{Channel, Member, User};
use super::reminded::{Due, Reminded, Unread};
use super::source::Source;
use super::values::Key;
use crate::pg::arg::Arg;
use crate::pg::error::shown;
use crate::pg::json::{ToJson, object};
use crate::pg::relation::Relation;
use crate::pg::row::Row;
use crate::pg::sandbox::{as_superuser, without_plans};
use crate::pg::spi::Statement;
use crate::pg::time::Time;
use crate::pg::transaction::{recovering, with_scratch_memory};
use crate::queue::event::{Event, Provenance};

/// Messages older than the interval plus this are skipped, so that an outage ends in no stale reminders.
const WINDOW: Duration = Duration::from_secs(3600);
const CHANNELS_PER_EVENT: usize = 10;
const EVENTS_PER_BATCH: usize = 400;
const CHECKED_AT_ONCE: usize = 1000;

/// The members of each event in a batch.
pub type Batch = Vec<Vec<Due>>;

pub fn mappings() -> Vec<String> {
    let sql = "select distinct mapping from firemoot_private.chat_source
               where entity like 'members%' and firemoot_private.setting_value('unread_reminder_interval') <> 'off'";
    if anyone_wants(REMINDER) { Statement::fixed(sql).read(&[], |row| row.at(0).string()) } else { Vec::new() }
}

/// With `since`, only channels in which a message has become old enough since then are looked at.
pub fn due_batches(mapping: &str, as_of: Time, since: Option<Time>) -> Vec<Batch> {
    let Some(sweep) = Sweep::new(mapping, as_of) else { return Vec::new() };
    let mut due = sweep.mapping.as_owner(|| sweep.all_due(since));
    due.sort();
    due.dedup();
    let by_user = due.chunk_by(|left, right| (&left.project, &left.user) == (&right.project, &right.user));
    let events: Batch = by_user.flat_map(|channels| channels.chunks(CHANNELS_PER_EVENT)).map(<[Due]>::to_vec).collect();
    events.chunks(EVENTS_PER_BATCH).map(<[_]>::to_vec).collect()
}

/// Returns the number of events queued.
pub fn remind(mapping: &str, as_of: Time, batch: &Batch) -> i64 {
    let Some(sweep) = Sweep::new(mapping, as_of) else { return 0 };
    // Two sweeps take turns, so that neither splits a user's channels with the other.
    let lock = "select pg_advisory_xact_lock('firemoot_private.reminded'::regclass::int, hashtext($1))";
    as_superuser(|| Statement::fixed(lock).write(&[Arg::Text(mapping)], |_| ()));
    sweep.mapping.as_owner(|| sweep.remind(batch))
}

#[pg_extern]
fn sweep_mapping(mapping: &str, as_of: i64) -> i64 {
    due_batches(mapping, Time(as_of), None)
        .iter()
        .map(|batch| with_scratch_memory(|| remind(mapping, Time(as_of), batch)))
        .sum()
}

/// A channel as its reminders show it.
struct Shown {
    channel: Channel,
    members: Option<Vec<(Member, User)>>,
    newest: Vec<FullMessage>,
}

struct Sweep {
    mapping: std::rc::Rc<Mapping>,
    as_of: Time,
    /// Messages created up to this are old enough.
    old_enough: Time,
    max_members: i64,
    by_seq: bool,
}

impl Sweep {
    fn new(mapping: &str, as_of: Time) -> Option<Self> {
        let sql =
            "select (extract(epoch from firemoot_private.setting_interval('unread_reminder_interval')) * 1e6)::bigint,
                          firemoot_private.setting_value('unread_reminder_max_members')::bigint";
        let read = |row: &Row<'_>| Some((Duration::from_micros(row.get(0)?.integer() as u64), row.at(1).integer()));
        let (interval, max_members) = as_superuser(|| Statement::fixed(sql).read_one(&[], read))??;
        let mapping = Mapping::find(mapping).filter(|mapping| mapping.has_read_pointer() && anyone_wants(REMINDER))?;
        Some(Sweep { as_of, old_enough: as_of - interval, max_members, by_seq: mapping.maps(Messages, "seq"), mapping })
    }

    fn record(&self) -> Reminded<'_> {
        Reminded { mapping: &self.mapping.name, by_seq: self.by_seq }
    }

    /// Members with a message that calls for a reminder, in the `recent` channels, each with bounds on its messages'
    /// seq and time. Only one hour's messages count, so history costs nothing. `$2` and `$3` are that hour, and `$4` is the most members.
    fn due_sql(&self, recent: &str, is_small: &str, covered: &str) -> String {
        let mapping = &self.mapping;
        let (messages, channels) = (mapping.source(Messages), mapping.source(Channels));
        let position = if self.by_seq { "seq" } else { "created_at" };
        format!(
            "select {project}, mem.user_id, c.key, mem.position, {covered}
             from (select mem.channel, mem.user_id, due.position
                   from ({recent} offset 0) m,
                   lateral (select * from ({readers}) mem where {is_small} and {behind} offset 0) mem,
                   lateral (select max(m.{position}) as position
                            from (select m.{position} from {messages} m
                                  where m.channel = mem.channel and m.created_at between $2 and $3 and {unread} and {after_joining}
                                  offset 0) m) due
                   where due.position is not null
                   offset 0) mem,
             lateral (select * from {channels} c where c.key = mem.channel and {channel_is_live} offset 0) c",
            project = mapping.project(),
            covered = covered.replace("{position}", position),
            readers = mapping.readers("s.channel = m.channel and s.user_id is not null"),
            channel_is_live = mapping.if_mapped(Channels, "deleted_at", "c.deleted_at is null"),
            behind = mapping.is_past_pointer(),
            unread = mapping.is_unread(),
            after_joining =
                mapping.if_mapped(Members, "created_at", "m.created_at >= coalesce(mem.created_at, '-infinity')"),
        )
    }

    /// A query with a row if member `mem` is a user who has been deleted or is not shown.
    fn user_is_gone(&self) -> String {
        let is_gone = |source: &Source| {
            let is_deleted = if source.field("deleted_at").is_some() { "s.deleted_at is not null" } else { "false" };
            Some(format!("s.id = mem.user_id and (not s.visible or {is_deleted})"))
        };
        if self.mapping.has(Users) { self.mapping.rows_where(Users, &[], is_gone) } else { "select where false".into() }
    }

    fn window(&self) -> [Arg<'static>; 3] {
        [Arg::Time(self.old_enough - WINDOW), Arg::Time(self.old_enough), Arg::Int8(self.max_members)]
    }

    fn read_due(&self, row: &Row<'_>) -> Unread {
        let position =
            |place| row.get(place).map_or(0, |value| if self.by_seq { value.integer() } else { value.time().0 });
        let due = Due { project: row.at(0).string(), user: Key::new(row.at(1)), channel: Key::new(row.at(2)) };
        Unread { due, position: position(3), covered: position(4) }
    }

    fn all_due(&self, since: Option<Time>) -> Vec<Due> {
        let from = since.map_or(i64::MIN, |since| self.old_enough.0 - (self.as_of.0 - since.0));
        let args = [&[Arg::Time(Time(from))], &self.window()[..]].concat();
        without_plans(c"enable_memoize");
        let (mut all, mut unchecked) = (Vec::new(), Vec::new());
        let sql = || {
            let (messages, seq) =
                (self.mapping.source(Messages), if self.by_seq { "max(m.seq)" } else { "null::bigint" });
            // In the order of the keys, neighbouring look-ups find their pages in the processor's cache.
            let recent = format!(
                "select m.channel, {seq} as seq, max(m.created_at) as created_at from {messages} m
                 where m.created_at between $2 and $3 and m.created_at >= $1 group by 1 order by 1"
            );
            let members = self.mapping.rows(Members, &[], "s.channel = m.channel and s.user_id is not null");
            self.due_sql(&recent, &format!("not exists ({members} offset $4)"), "null")
        };
        self.mapping.queries.stream(("all due", 0), sql, &args, |row| {
            unchecked
                .extend(Some(self.read_due(row)).filter(|member| !audience(&member.due.project, REMINDER).is_empty()));
            if unchecked.len() == CHECKED_AT_ONCE {
                all.extend(self.record().not_covered(std::mem::take(&mut unchecked)));
            }
        });
        all.extend(self.record().not_covered(unchecked));
        all
    }

    /// The batch's members who have not read since the listing. A channel's size is checked when its members are read.
    fn still_due(&self, batch: &Batch) -> Vec<Unread> {
        let mut listed: HashSet<&Due> =
            batch.iter().flatten().filter(|due| !audience(&due.project, REMINDER).is_empty()).collect();
        let channels: BTreeSet<&Key> = listed.iter().map(|due| &due.channel).collect();
        let sql = |channel: &str| {
            let messages = self.mapping.source(Messages);
            let covered = format!(
                "(select max(n.{{position}}) from {messages} n where n.channel = c.key and n.created_at <= $5)"
            );
            let recent = format!("select {channel} as channel, {} as seq, $3 as created_at", i64::MAX);
            format!("{} where not exists ({} offset 0)", self.due_sql(&recent, "true", &covered), self.user_is_gone())
        };
        let more = [&self.window()[..], &[Arg::Time(self.as_of)]].concat();
        let found = self
            .mapping
            .queries
            .read_each(("still due", 0), sql, &args(channels), &more, |row| Some(self.read_due(row)));
        found.into_iter().flatten().filter(|member| listed.remove(&member.due)).collect()
    }

    fn describe(&self, keys: &[&Key]) -> Vec<Option<Shown>> {
        let mapping = &self.mapping;
        let newest = mapping.newest_messages(keys, Arg::Time(self.as_of));
        let mut tallies = mapping.tallies(&Vec::from_iter(newest.iter().flatten())).into_iter();
        let parts = mapping.channels(keys).into_iter().zip(mapping.members_of(keys, self.max_members)).zip(newest);
        let shown = |((channel, members), newest): ((Option<Channel>, Option<Vec<_>>), Vec<_>)| {
            let known = members.as_deref().unwrap_or_default();
            let newest = newest
                .into_iter()
                .zip(&mut tallies)
                .map(|(row, tally)| mapping.full_message(row, tally, known))
                .collect();
            Some(Shown { channel: channel?, members, newest })
        };
        parts.map(shown).collect()
    }

    /// A row on which an expression raises holds up only its own channel's reminders.
    fn describe_what_can_be(&self, keys: &[&Key]) -> Vec<Option<Shown>> {
        recovering(|| self.describe(keys)).unwrap_or_else(|error| match keys {
            [key] => {
                warning!(
                    "firemoot cannot remind in channel {} of chat mapping {}: {}",
                    shown(&key.to_string()),
                    self.mapping.name,
                    error.message()
                );
                vec![None]
            }
            _ => keys.chunks(keys.len().div_ceil(2)).flat_map(|half| self.describe_what_can_be(half)).collect(),
        })
    }

    fn remind(&self, batch: &Batch) -> i64 {
        without_plans(c"enable_memoize");
        let mut due = self.still_due(batch);
        let keys = Vec::from_iter(BTreeSet::from_iter(due.iter().map(|member| member.due.channel.clone())));
        let keys = Vec::from_iter(&keys);
        let shown: HashMap<&Key, Option<Shown>> = keys.iter().copied().zip(self.describe_what_can_be(&keys)).collect();
        due.retain(|member| shown[&member.due.channel].as_ref().is_some_and(|shown| shown.members.is_some()));
        let taken: HashSet<Due> = HashSet::from_iter(self.record().take(due));
        let queue = |members: &&Vec<Due>| {
            let channels =
                members.iter().filter(|due| taken.contains(due)).filter_map(|due| shown[&due.channel].as_ref());
            let channels = Vec::from_iter(channels);
            !channels.is_empty() && with_scratch_memory(|| self.queue_event(&members[0], &channels))
        };
        batch.iter().filter(queue).count() as i64
    }

    fn queue_event(&self, due: &Due, channels: &[&Shown]) -> bool {
        let mapping = &self.mapping;
        let user = mapping.user(&due.user, channels[0].members.as_deref().unwrap_or_default());
        let channels = channels
            .iter()
            .map(|shown| (mapping.full_channel(&shown.channel, shown.members.clone()), &shown.newest[..]));
        let provenance = || {
            let table = Relation::open(mapping.source(Members).table);
            Provenance {
                schema: table.schema_name(),
                table: table.name(),
                operation: "remind",
                primary_key: Some(object(|key| _ = key.field("user_id", &due.user)).to_json_string()),
                key_is_public: true,
            }
        };
        let (reminder, audience) = (Reminder { user, channels: channels.collect() }, audience(&due.project, REMINDER));
        queue_reminder(&Event::now(REMINDER, &due.project), &reminder, &provenance, &audience);
        !audience.is_empty()
    }
}
