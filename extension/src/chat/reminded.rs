//! The record of who has been reminded of what, read and written for many members at once.

use super::values::Key;
use crate::pg::arg::Arg;
use crate::pg::sandbox::as_superuser;
use crate::pg::spi::Statement;

/// A member who is due. They sort into events.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Due {
    pub project: String,
    pub user: Key,
    pub channel: Key,
}

/// A position is a message's place in its channel: its seq where that is mapped, and otherwise its time.
pub struct Unread {
    pub due: Due,
    /// Of the newest message that calls for a reminder.
    pub position: i64,
    /// Of the newest message that a reminder would cover.
    pub covered: i64,
}

pub struct Reminded<'a> {
    pub mapping: &'a str,
    pub by_seq: bool,
}

impl Reminded<'_> {
    /// Those whom no earlier reminder covers.
    pub fn not_covered(&self, members: Vec<Unread>) -> Vec<Due> {
        let sql =
            "select place from unnest($3, $4, $5, $6) with ordinality due (channel, user_id, position, covered, place)
                   where not exists (select from firemoot_private.reminded r
                                     where (mapping, r.channel, r.user_id, by_seq) = ($1, due.channel, due.user_id, $2)
                                       and r.position >= due.position offset 0)";
        self.pick(sql, members)
    }

    /// Records a reminder for each, and returns those that had none yet. The caller holds the mapping's lock.
    pub fn take(&self, members: Vec<Unread>) -> Vec<Due> {
        // A plain insert costs much less than one that is ready for a conflict, so only those with a row get that.
        let sql = "with due as materialized (
                     select due.*, r.position is not null as has_row
                     from unnest($3, $4, $5, $6) with ordinality due (channel, user_id, position, covered, place)
                     left join lateral (select position, by_seq from firemoot_private.reminded r
                                        where (mapping, r.channel, r.user_id) = ($1, due.channel, due.user_id) offset 0) r on true
                     where (r.by_seq = $2 and r.position >= due.position) is not true
                   ), added as (
                     insert into firemoot_private.reminded
                     select $1, channel, user_id, covered, $2, clock_timestamp() from due where not has_row
                   ), renewed as (
                     insert into firemoot_private.reminded
                     select $1, channel, user_id, covered, $2, clock_timestamp() from due where has_row
                     on conflict (mapping, channel, user_id) do update
                     set position = excluded.position, by_seq = $2, reminded_at = excluded.reminded_at
                   )
                   select place from due";
        self.pick(sql, members)
    }

    fn pick(&self, sql: &'static str, members: Vec<Unread>) -> Vec<Due> {
        if members.is_empty() {
            return Vec::new();
        }
        let keys =
            Vec::from_iter(members.iter().map(|member| [&member.due.channel, &member.due.user].map(Key::to_string)));
        let [channels, users] = [0, 1].map(|place| Vec::from_iter(keys.iter().map(|keys| Arg::Text(&keys[place]))));
        let positions = Vec::from_iter(members.iter().map(|member| Arg::Int8(member.position)));
        let covered = Vec::from_iter(members.iter().map(|member| Arg::Int8(member.covered)));
        let lists = [&channels, &users, &positions, &covered].map(|list| Arg::Array(list));
        let args = [&[Arg::Text(self.mapping), Arg::Bool(self.by_seq)], &lists[..]].concat();
        let places = as_superuser(|| Statement::fixed(sql).write(&args, |row| row.at(0).integer() as usize - 1));
        places.into_iter().map(|place| members[place].due.clone()).collect()
    }
}
