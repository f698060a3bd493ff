//! Random histories of writes, reads and sweeps, beside a plain model of the rules.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::reminders::{at, reminding, sweep};

const USERS: [&str; 4] = ["u0", "u1", "u2", "u3"];
const CHANNELS: [&str; 3] = ["c0", "c1", "c2"];
const INTERVAL: i64 = 300;
const MAX_MEMBERS: usize = 3;

/// Time only moves forward, so it also serves as `seq`.
struct Message {
    channel: &'static str,
    author: &'static str,
    time: i64,
    counts: bool,
}

struct Member {
    joined: i64,
    read: i64,
}

#[derive(Default)]
struct Model {
    messages: Vec<Message>,
    members: BTreeMap<(&'static str, &'static str), Member>,
    reminded: BTreeMap<(&'static str, &'static str), i64>,
}

impl Model {
    fn sweep(&mut self, now: i64) -> Vec<String> {
        let mut due: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (&(user, channel), member) in &self.members {
            let in_channel = || self.messages.iter().filter(|message| message.channel == channel);
            let after = member.read.max(member.joined).max(self.reminded.get(&(user, channel)).copied().unwrap_or(0));
            let calls_for_one = |message: &Message| {
                message.counts
                    && message.author != user
                    && message.time > after
                    && (INTERVAL..=INTERVAL + 3600).contains(&(now - message.time))
            };
            if self.members.keys().filter(|(_, other)| *other == channel).count() <= MAX_MEMBERS
                && in_channel().any(calls_for_one)
            {
                self.reminded.insert((user, channel), in_channel().map(|message| message.time).max().unwrap());
                due.entry(user).or_default().push(channel);
            }
        }
        due.iter().map(|(user, channels)| format!("{user}:{}", channels.join(","))).collect()
    }
}

#[test]
fn sweeps_agree_with_the_model() {
    let db = reminding();
    db.run(&format!("select firemoot.configure('unread_reminder_max_members', '{MAX_MEMBERS}')"));
    db.run("insert into channels (cid, id) select 'c' || n, 'c' || n from generate_series(0, 2) n");
    let by_time = r#"{"members": {"fields": {"last_read_seq": null, "last_read_at": "to_timestamp(1577836800 + last_read_seq)"}},
                      "messages": {"fields": {"seq": null}}}"#;
    let mut reminders = 0;
    for seed in 0..12 {
        db.run(&format!(
            "begin; select firemoot.attach_chat('chat', '{}')",
            if seed % 2 == 0 { "{}" } else { by_time }
        ));
        let (mut random, mut model, mut now) = (StdRng::seed_from_u64(seed), Model::default(), 0);
        for _ in 0..150 {
            now += [1, 1, 20, 100, 150, 299, 3500].choose(&mut random).unwrap();
            let (user, channel) = (*USERS.choose(&mut random).unwrap(), *CHANNELS.choose(&mut random).unwrap());
            let this_member = format!("cid = '{channel}' and user_id = '{user}'");
            match (random.random_range(0..12), model.members.get_mut(&(user, channel))) {
                (0..=3, _) => {
                    let kind = if random.random_bool(0.15) { "system" } else { "regular" };
                    db.run(&format!("insert into messages (id, cid, seq, user_id, type, created_at) values ({now}, '{channel}', {now}, '{user}', '{kind}', {})", at(now)));
                    model.messages.push(Message { channel, author: user, time: now, counts: kind == "regular" });
                }
                (4..=7, None) => {
                    db.run(&format!(
                        "insert into channel_members (cid, user_id, created_at) values ('{channel}', '{user}', {})",
                        at(now)
                    ));
                    model.members.insert((user, channel), Member { joined: now, read: 0 });
                }
                (4..=5, Some(member)) => {
                    member.read = now - random.random_range(0..400);
                    db.run(&format!("update channel_members set last_read_seq = {} where {this_member}", member.read));
                }
                (6, Some(_)) => {
                    db.run(&format!("delete from channel_members where {this_member}"));
                    model.members.remove(&(user, channel));
                }
                (7, Some(_)) => {
                    if let Some(message) = model.messages.last_mut() {
                        db.run(&format!("update messages set deleted_at = now() where id = '{}'", message.time));
                        message.counts = false;
                    }
                }
                _ => {
                    let expected = model.sweep(now);
                    assert_eq!(sweep(&db, now), expected, "seed {seed} at {now}");
                    reminders += expected.len();
                }
            }
        }
        db.run("rollback");
    }
    assert!(reminders > 100, "only {reminders} reminders were compared");
}
