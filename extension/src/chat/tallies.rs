//! A message's replies, reactions and flags, counted so that a commit's cost follows its own writes.

use super::event::FullMessage;
use super::lookups::{args, record};
use super::mapping::Entity::{Flags, Messages, Reactions};
use super::mapping::Mapping;
use super::model::{Member, Message, Reaction, Record, User};
use super::values::Key;
use crate::pg::arg::Arg;
use crate::pg::cache::{Cache, Origin};
use crate::pg::relation::Relation;
use crate::pg::row::Row;
use crate::pg::sandbox::as_superuser;
use crate::pg::spi::read_latest;
use crate::wiring::writes;

/// Smaller counts are quicker to repeat than to keep.
const LEAST_REMEMBERED: i64 = 20;

#[derive(Clone, Default)]
pub struct Tally {
    replies: i64,
    reaction_counts: Vec<(String, i64)>,
    latest_reactions: Vec<Reaction>,
}

thread_local!(static HAS_REPLY_INDEX: Cache<String, bool> = Cache::new(Origin::Wiring));

#[derive(Clone, Copy, PartialEq)]
enum Replies {
    NotCounted,
    Anywhere,
    /// In the message's channel, and no older than it.
    Nearby,
}

impl Mapping {
    pub fn flag_count(&self, message: &Key) -> i64 {
        let sql = || format!("select count(*) from {} f where f.message_id = $1", self.source(Flags));
        let count = || self.queries.read(("flag count", 0), sql, &[message.arg()], |row| row.at(0).integer())[0];
        self.memos.flag_counts.get(self, message, count, |count| *count >= LEAST_REMEMBERED)
    }

    fn counts_replies(&self, message: &Message) -> bool {
        message.reply_count.is_none() && self.maps(Messages, "parent_message_id")
    }

    fn has_reply_index(&self) -> bool {
        let sql = "select from firemoot_private.chat_missing_index where mapping = $1 and purpose = 'counting replies'";
        let load = || as_superuser(|| read_latest(sql, &[Arg::Text(&self.name)], |_| ()).is_empty());
        *HAS_REPLY_INDEX.with(|cache| cache.get(&self.name, load))
    }

    /// For a message that this transaction inserted, which only this transaction can have replied or reacted to.
    pub fn tally_of_new(&self, message: &Message) -> Tally {
        // A row that moves to another partition is inserted too.
        let is_new = Relation::open(self.source(Messages).table).is_lone_table();
        let replies = match self.counts_replies(message) && (!is_new || writes::in_this_transaction() > 1) {
            false => Replies::NotCounted,
            true if self.has_reply_index() => Replies::Anywhere,
            true => Replies::Nearby,
        };
        let reactions = self
            .sources(Reactions)
            .iter()
            .any(|source| !is_new || Relation::open(source.table).may_have_been_written());
        self.count_all(&[message], replies, reactions).remove(0)
    }

    pub fn tally(&self, message: &Message) -> Tally {
        let is_large = |tally: &Tally| {
            tally.replies + tally.reaction_counts.iter().map(|(_, count)| count).sum::<i64>() >= LEAST_REMEMBERED
        };
        self.memos.tallies.get(self, &message.id, || self.tallies(&[message]).remove(0), is_large)
    }

    pub fn tallies(&self, messages: &[&Message]) -> Vec<Tally> {
        let mut groups = [(Replies::NotCounted, false), (Replies::Anywhere, true)].map(|(replies, counts)| {
            let group =
                Vec::from_iter(messages.iter().copied().filter(|message| self.counts_replies(message) == counts));
            self.count_all(&group, replies, self.has(Reactions)).into_iter()
        });
        messages.iter().filter_map(|message| groups[usize::from(self.counts_replies(message))].next()).collect()
    }

    /// One query finds the live replies and whether there is any reaction, since most messages have neither.
    fn count_all(&self, messages: &[&Message], replies: Replies, reactions: bool) -> Vec<Tally> {
        if replies == Replies::NotCounted && !reactions {
            return vec![Tally::default(); messages.len()];
        }
        let sql = |id: &str| {
            let (table, live) = (self.source(Messages), self.if_mapped(Messages, "deleted_at", "m.deleted_at is null"));
            let is_reply = format!("m.parent_message_id = {id} and {live}");
            let replies = match replies {
                Replies::NotCounted => "0".into(),
                Replies::Anywhere => format!("select count(*) from {table} m where {is_reply}"),
                Replies::Nearby => format!(
                    "select count(*) from (select * from {table} m where m.channel = $2 and m.created_at >= $3 offset 0) m where {is_reply}"
                ),
            };
            let any = || format!("exists ({})", self.rows(Reactions, &[], &format!("s.message_id = {id}")));
            format!("select ({replies}), {}", if reactions { any() } else { "false".into() })
        };
        let place = match (replies, messages) {
            (Replies::Nearby, [message]) => vec![message.channel.arg(), Arg::optional_time(message.created_at)],
            _ => Vec::new(),
        };
        let (name, ids) =
            (("replies", replies as u8 * 2 + u8::from(reactions)), args(messages.iter().map(|message| &message.id)));
        let found =
            self.queries.read_each(name, sql, &ids, &place, |row| Some((row.at(0).integer(), row.at(1).boolean())));
        let tally = |((replies, has_reactions), message): ((i64, bool), &&Message)| match has_reactions {
            true => Tally {
                replies,
                reaction_counts: self.reaction_counts(&message.id),
                latest_reactions: self.latest_reactions(&message.id),
            },
            false => Tally { replies, ..Tally::default() },
        };
        found.into_iter().flatten().zip(messages).map(tally).collect()
    }

    fn reaction_counts(&self, message: &Key) -> Vec<(String, i64)> {
        let sql = || {
            let reactions = self.source(Reactions);
            format!(
                "select r.type, count(*) from {reactions} r where r.message_id = $1 and r.type is not null group by 1"
            )
        };
        let count = |row: &Row<'_>| (row.at(0).string(), row.at(1).integer());
        let mut counts = self.queries.read(("reaction counts", 0), sql, &[message.arg()], count);
        counts.sort();
        counts
    }

    fn latest_reactions(&self, message: &Key) -> Vec<Reaction> {
        let newest = if self.maps(Reactions, "created_at") { "s.created_at desc nulls last," } else { "" };
        let sql = || {
            format!(
                "{} order by {newest} s.user_id desc limit 10",
                self.rows(Reactions, Reaction::FIELDS, "s.message_id = $1")
            )
        };
        let mut latest: Vec<Reaction> =
            self.queries.read(("latest reactions", 0), sql, &[message.arg()], record).into_iter().flatten().collect();
        latest.sort_by(|left, right| (right.created_at, &right.user_id).cmp(&(left.created_at, &left.user_id)));
        latest
    }

    /// `known` may hold the author already.
    pub fn full_message(&self, row: Message, tally: Tally, known: &[(Member, User)]) -> FullMessage {
        let reactors = self.users(&Vec::from_iter(tally.latest_reactions.iter().map(|reaction| &reaction.user_id)));
        FullMessage {
            author: row.user_id.as_ref().map(|id| self.user(id, known)),
            reply_count: row.reply_count.unwrap_or(tally.replies),
            reaction_counts: tally.reaction_counts,
            latest_reactions: tally.latest_reactions.into_iter().zip(reactors).collect(),
            row,
        }
    }
}
