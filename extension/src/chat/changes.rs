//! Which write is which event.

use super::event::{Change, FullMessage, anyone_wants, audience, queue_change, queue_user_change};
use super::mapping::{Entity, Mapping};
use super::model::{Account, Channel, Flag, Member, Message, Profile, Reaction, Record, User};
use super::source::Source;
use super::values::Key;
use crate::pg::row::Row;
use crate::pg::time::Time;
use crate::pg::trigger::Operation;
use crate::queue::event::{Event, Provenance};
use crate::wiring::{self, writes};

/// Above this, `message.new` and `channel.created` leave the members out.
const MOST_MEMBERS_LISTED: i64 = 100;

/// A side that fails the source's `where` does not exist, so an update that makes a row match counts as an insert.
pub fn emit(mapping: &Mapping, entity: Entity, source: &Source, old: Option<&Row<'_>>, new: Option<&Row<'_>>) {
    let write = Write { mapping, source, old, new };
    match entity {
        Entity::Channels => write.channel(),
        Entity::Members => write.member(),
        Entity::Messages => write.message(),
        Entity::Reactions => write.reaction(),
        Entity::Flags => write.flag(),
        Entity::Users => write.user(),
    }
}

struct Write<'a> {
    mapping: &'a Mapping,
    source: &'a Source,
    old: Option<&'a Row<'a>>,
    new: Option<&'a Row<'a>>,
}

impl Write<'_> {
    fn sides<T: Record>(&self) -> (Option<T>, Option<T>) {
        (
            self.old.and_then(|row| self.mapping.written(self.source, row)),
            self.new.and_then(|row| self.mapping.written(self.source, row)),
        )
    }

    fn provenance(&self) -> Provenance {
        let (table, row) = (self.source.table, self.new.or(self.old).expect("a write has a row"));
        wiring::provenance(table, Operation::between(self.old, self.new), row, |_| false)
    }

    fn full_message(&self, row: Message) -> FullMessage {
        let tally = self.mapping.tally(&row);
        self.mapping.full_message(row, tally, &[])
    }

    fn listed_members(&self, channel: &Channel) -> Option<Vec<(Member, User)>> {
        let load = || self.mapping.members_of(&[&channel.key], MOST_MEMBERS_LISTED).pop()?;
        // A commit of many messages often has several for one channel.
        let may_repeat = |_: &_| writes::in_this_transaction() > 1;
        self.mapping.memos.listed_members.get(self.mapping, &channel.key, load, may_repeat)
    }

    fn user(&self) {
        let is_edit = |old: &Profile, new: &Profile| {
            (&old.name, &old.image, &old.role, &old.custom) != (&new.name, &new.image, &new.role, &new.custom)
        };
        let (kind, Account { id, project, mut profile }) = match self.sides::<Account>() {
            (Some(old), None) if old.profile.deleted_at.is_none() => ("user.deleted", old),
            (Some(old), Some(new)) => match (old.profile.deleted_at, new.profile.deleted_at) {
                (None, Some(_)) => ("user.deleted", new),
                (deleted, None) if deleted.is_some() || is_edit(&old.profile, &new.profile) => ("user.updated", new),
                _ => return,
            },
            _ => return,
        };
        let (event, audience) = (Event::now(kind, &project), audience(&project, kind));
        if kind == "user.deleted" {
            // As a deleted message does, it shows none of its content.
            (profile.name, profile.image) = (None, None);
            profile.custom.clear();
            profile.deleted_at.get_or_insert(event.at);
        } else {
            profile.updated_at.get_or_insert(event.at);
        }
        if !audience.is_empty() {
            queue_user_change(&event, &User { id, profile: Some(profile) }, &|| self.provenance(), &audience);
        }
    }

    fn message(&self) {
        let mapping = self.mapping;
        let is_edit = |old: &Message, new: &Message| {
            (&old.version, &old.text, &old.attachments, &old.custom)
                != (&new.version, &new.text, &new.attachments, &new.custom)
        };
        let (kind, mut message, hard) = match self.sides::<Message>() {
            (None, Some(new)) if new.deleted_at.is_none() => ("message.new", new, false),
            (Some(old), None) if old.deleted_at.is_none() => ("message.deleted", old, true),
            (Some(old), Some(new)) => match (old.deleted_at, new.deleted_at) {
                (None, Some(_)) => ("message.deleted", new, false),
                (deleted, None) if deleted.is_some() || is_edit(&old, &new) => ("message.updated", new, false),
                _ => return,
            },
            _ => return,
        };
        self.in_channel(kind, &message.channel.clone(), |channel, at| match kind {
            "message.new" => {
                let members = self.listed_members(channel);
                let tally = if self.old.is_none() { mapping.tally_of_new(&message) } else { mapping.tally(&message) };
                Change::MessageNew {
                    message: mapping.full_message(message, tally, members.as_deref().unwrap_or_default()),
                    members,
                }
            }
            "message.updated" => {
                message.updated_at.get_or_insert(at);
                Change::MessageUpdated(self.full_message(message))
            }
            _ => {
                message.deleted_at.get_or_insert(at);
                Change::MessageDeleted { message: self.full_message(message), hard }
            }
        });
    }

    fn channel(&self) {
        let is_edit = |old: &Channel, new: &Channel| {
            (&old.custom, old.frozen, old.archived) != (&new.custom, new.frozen, new.archived)
        };
        let sides = self.sides::<Channel>();
        let [was_archived, is_archived] =
            [&sides.0, &sides.1].map(|side| side.as_ref().is_some_and(|row| row.archived == Some(true)));
        let (kind, mut channel) = match sides {
            (None, Some(new)) if new.deleted_at.is_none() => ("channel.created", new),
            (Some(old), None) if old.deleted_at.is_none() => ("channel.deleted", old),
            (Some(old), Some(new)) => match (old.deleted_at, new.deleted_at) {
                (None, Some(_)) => ("channel.deleted", new),
                (deleted, None) if deleted.is_some() || is_edit(&old, &new) => ("channel.updated", new),
                _ => return,
            },
            _ => return,
        };
        let audience = audience(&channel.project, kind);
        if audience.is_empty() {
            return;
        }
        // An application takes the event's number after the change, in a later write.
        if self.mapping.maps(Entity::Channels, "current_seq")
            && let Some(latest) = self.mapping.channel(&channel.key)
        {
            channel.current_seq = latest.current_seq;
        }
        let event = Event::now(kind, &channel.project);
        match kind {
            "channel.updated" => _ = channel.updated_at.get_or_insert(event.at),
            "channel.deleted" => _ = channel.deleted_at.get_or_insert(event.at),
            _ => {}
        }
        let archived = (kind != "channel.deleted" && (was_archived || is_archived)).then_some(is_archived);
        let members = (kind == "channel.created").then(|| self.listed_members(&channel)).flatten();
        let change = Change::Channel { channel: self.mapping.full_channel(&channel, members), archived };
        queue_change(&event, &channel, &change, &|| self.provenance(), &audience);
    }

    fn member(&self) {
        let mapping = self.mapping;
        match self.sides::<Member>() {
            (Some(old), Some(new)) if (&old.channel, &old.user_id) == (&new.channel, &new.user_id) => {
                if new.role != old.role {
                    let change =
                        |_: &Channel, _| Change::Member { user: mapping.user(&new.user_id, &[]), member: new.clone() };
                    self.in_channel("member.updated", &old.channel, change);
                }
                if new.last_read_seq > old.last_read_seq || new.last_read_at > old.last_read_at {
                    self.in_channel("message.read", &old.channel, |channel, _| Change::MessageRead {
                        user: mapping.user(&new.user_id, &[]),
                        unread: mapping.unread(&new, channel),
                        member: new,
                    });
                }
            }
            (old, new) => {
                for (kind, member) in present([("member.removed", old), ("member.added", new)]) {
                    self.in_channel(kind, &member.channel.clone(), |_, _| Change::Member {
                        user: mapping.user(&member.user_id, &[]),
                        member,
                    });
                }
            }
        }
    }

    fn reaction(&self) {
        let (old, new) = self.sides::<Reaction>();
        let identity = |side: &Option<Reaction>| {
            side.as_ref().map(|row| (row.message_id.clone(), row.user_id.clone(), row.kind.clone()))
        };
        if identity(&old) == identity(&new) {
            return;
        }
        for (kind, reaction) in present([("reaction.deleted", old), ("reaction.new", new)]) {
            self.on_message(kind, &reaction.message_id.clone(), |message| Change::Reaction {
                message: self.full_message(message),
                user: self.mapping.user(&reaction.user_id, &[]),
                reaction,
            });
        }
    }

    fn flag(&self) {
        if let (None, Some(flag)) = self.sides::<Flag>() {
            self.on_message("message.flagged", &flag.message_id.clone(), |message| Change::Flagged {
                total: self.mapping.flag_count(&message.id),
                message: self.full_message(message),
                user: self.mapping.user(&flag.flagged_by, &[]),
                flag,
            });
        }
    }

    /// Without a project field every channel is in `default`, which spares even the channel's look-up.
    fn is_wanted(&self, kind: &str) -> bool {
        match self.mapping.maps(Entity::Channels, "project") {
            true => anyone_wants(kind),
            false => !audience("default", kind).is_empty(),
        }
    }

    /// Nothing is emitted if the channel is gone or deleted.
    fn in_channel(&self, kind: &str, channel: &Key, change: impl FnOnce(&Channel, Time) -> Change<'static>) {
        let Some(channel) = self.is_wanted(kind).then(|| self.mapping.channel(channel)).flatten() else { return };
        if channel.deleted_at.is_some() {
            return;
        }
        let audience = audience(&channel.project, kind);
        if !audience.is_empty() {
            let event = Event::now(kind, &channel.project);
            queue_change(&event, &channel, &change(&channel, event.at), &|| self.provenance(), &audience);
        }
    }

    /// Nothing is emitted if the message is gone.
    fn on_message(&self, kind: &str, id: &Key, change: impl FnOnce(Message) -> Change<'static>) {
        if let Some(message) = self.is_wanted(kind).then(|| self.mapping.message(id)).flatten() {
            self.in_channel(kind, &message.channel.clone(), |_, _| change(message));
        }
    }
}

fn present<T>(sides: [(&'static str, Option<T>); 2]) -> impl Iterator<Item = (&'static str, T)> {
    sides.into_iter().filter_map(|(kind, row)| Some((kind, row?)))
}
