//! What chat events and reminder sweeps cost.

use firemoot_tests::{Cluster, RELEASED};
use serde_json::Value;

use crate::contender::Scratch;
use crate::report::{Report, Target, alternate};
use crate::writers::OUTBOX;

/// The default tables. Channel `c:N` has members `N * size` and on.
fn chat(cluster: &Cluster, channels: usize, size: usize) -> Scratch<'_> {
    let db = Scratch::new(cluster);
    db.run(&format!(
        "select firemoot.create_chat_tables('chat'); {OUTBOX};
         insert into chat.users (id, name, image, custom)
         select n, 'User ' || n, 'https://example.com/' || md5(n::text), '{{\"plan\": \"pro\"}}' from generate_series(0, {channels} * {size} - 1) n;
         insert into chat.channels (cid, type, id) select 'c:' || n, 'c', n from generate_series(0, {channels} - 1) n;
         insert into chat.channel_members (cid, user_id, created_at) select 'c:' || id::int / {size}, id, '2020-01-01' from chat.users"
    ));
    db.run("vacuum analyze");
    db
}

fn post(prefix: &str, count: usize, channels: usize, size: usize, age: &str) -> String {
    format!(
        "insert into chat.messages (id, cid, user_id, text, created_at)
         select '{prefix}' || n, 'c:' || n % {channels}, n % {channels} * {size}, repeat(md5(n::text), 3), now() - interval '{age}'
         from generate_series(1, {count}) n"
    )
}

/// The payload with every time blanked, since the two spell them differently.
fn shape(payload: &Value) -> Value {
    match payload {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key, if key.ends_with("_at") { Value::Null } else { shape(value) }))
            .collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        other => other.clone(),
    }
}

pub fn beside_plpgsql(cluster: &Cluster, report: &mut Report) {
    for (size, messages, is_bulk) in [(2, 20_000, true), (100, 2000, true), (2, 20_000, false)] {
        let mut payloads = Vec::new();
        let [ours, baseline, bare] = alternate(|turn| {
            let db = chat(cluster, 200, size);
            match turn {
                0 => _ = db.sink(""),
                _ => db.run(&format!(
                    "select firemoot.detach_chat('chat'); {}",
                    if turn == 1 { include_str!("message_new.sql") } else { "" }
                )),
            }
            let statement = post("m", messages, 200, size, "0");
            let one = statement.replace(&format!("generate_series(1, {messages}) n"), "(select place) one (n)");
            let each = format!("do $$ begin for place in 1 .. {messages} loop {one}; commit; end loop; end $$");
            db.run("set synchronous_commit = off");
            let seconds = db.seconds(if is_bulk { &statement } else { &each });
            payloads.extend(db.all::<Value>("(select body::jsonb from firemoot.deliveries order by id limit 1) union all (select payload from outbox order by id limit 1)"));
            [seconds * 1e6 / messages as f64]
        });
        assert_eq!(shape(&payloads[0]), shape(&payloads[1]));
        let work = format!(
            "`message.new` in a channel of {size}, {}",
            if is_bulk { "in bulk" } else { "each in its own commit" }
        );
        report.compare(
            &work,
            " µs",
            ours[0] - bare[0],
            ("PL/pgSQL", baseline[0] - bare[0]),
            if is_bulk { Target::AtMost(0.5) } else { Target::None },
        );
    }
}

pub fn at_scale(cluster: &Cluster, report: &mut Report) {
    let databases = [1_000_000, 1000].map(|history| {
        let db = chat(cluster, 1000, 2);
        db.run(&format!("select firemoot.mute(); {}", post("old", history, 1000, 2, "1 day")));
        db.run("select firemoot.configure('unread_reminder_interval', '60')");
        db.run("vacuum analyze");
        db.sink("");
        db
    });
    let mut round = 0;
    let [large, small] = alternate(|turn| {
        round += 1;
        let (db, sweeps) = (&databases[turn], "select count(firemoot.sweep_reminders()) from generate_series(1, 200)");
        db.run(&format!("begin; {}", post(&format!("{round}-"), 5000, 1000, 2, "1 day")));
        let event = db.seconds("set constraints all immediate") * 1e6 / 5000.0;
        db.run("rollback");
        [event, db.seconds(sweeps) * 1e6 / 200.0]
    });
    report.compare(
        "`message.new` with a million messages stored",
        " µs",
        large[0],
        ("with a thousand", small[0]),
        Target::AtMost(1.5),
    );
    report.compare(
        "A sweep with nothing due, with a million stored",
        " µs",
        large[1],
        ("with a thousand", small[1]),
        Target::AtMost(1.5),
    );
}

pub fn reminders(cluster: &Cluster, report: &mut Report) {
    let (released, _root) = Cluster::released(RELEASED[0], crate::SETTINGS);
    let [ours, before] = alternate(|turn| {
        let db = chat([cluster, &released][turn], 100_000, 2);
        db.run("select firemoot.configure('unread_reminder_interval', '60')");
        db.run(&post("m", 100_000, 100_000, 2, "2 min"));
        db.run("vacuum analyze");
        db.sink("");
        let seconds = [(); 2].map(|()| db.seconds("select firemoot.sweep_reminders()"));
        assert_eq!(db.count("firemoot.deliveries"), 100_000);
        seconds
    });
    report.compare("A sweep that queues 100,000 reminders", " s", ours[0], ("0.1.0", before[0]), Target::AtMost(0.5));
    report.compare("The next sweep, which finds them all sent", " s", ours[1], ("0.1.0", before[1]), Target::None);
}

pub fn help_desk(cluster: &Cluster, report: &mut Report) {
    const POSTED: usize = 200;
    const COMMITS: usize = 25;
    let post = |first: usize, count: usize, guests: usize| {
        format!(
            "insert into helpdesk.messages select {first} + n, n::bigint * 7919 % {guests}, 'guest', n::bigint * 7919 % {guests}, md5(n::text)
             from generate_series(1, {count}) n"
        )
    };
    let databases = [(1_000_000, 200_000), (1000, 200)].map(|(messages, guests)| {
        let db = Scratch::new(cluster);
        db.run(include_str!("../../sql/examples/helpdesk.sql"));
        db.run(&format!(
            "select firemoot.mute(); insert into helpdesk.agents select n, 'Agent ' || n from generate_series(0, 19) n;
             insert into helpdesk.guests select n, 'Guest ' || n from generate_series(0, {guests} - 1) n;
             insert into helpdesk.conversations (id, guest_id, agent_id) select id, id, id % 20 from helpdesk.guests; {}",
            post(0, messages, guests)
        ));
        db.run("vacuum analyze");
        db.sink("");
        (db, guests)
    });
    let [large, small] = alternate(|turn| {
        let (db, guests) = &databases[turn];
        // No conversation comes twice in one commit, in either case.
        let commit = |round: usize| {
            db.run(&format!(
                "begin; {}",
                post(2_000_000, POSTED, *guests).replace("n::bigint", &format!("({round} * {POSTED} + n)::bigint"))
            ));
            let seconds = db.seconds("set constraints all immediate");
            db.run("rollback");
            seconds
        };
        [(0..COMMITS).map(commit).sum::<f64>() * 1e6 / (COMMITS * POSTED) as f64]
    });
    let work = "`message.new` in the help desk, with a million messages and 200,000 users";
    report.compare(work, " µs", large[0], ("a thousand and 200", small[0]), Target::AtMost(1.5));
}

pub fn crowds(cluster: &Cluster, report: &mut Report) {
    let [many, few] = alternate(|turn| {
        let (db, count) = (chat(cluster, 4000, 2), [8000, 500][turn]);
        db.run(&format!("{}; insert into chat.reactions values ('m1', '0', 'first')", post("m", 1, 1, 2, "0")));
        db.sink("");
        let react = format!("insert into chat.reactions select 'm1', n, 'like' from generate_series(1, {count}) n");
        [db.seconds(&react) * 1e6 / count as f64]
    });
    report.compare(
        "Each of 8,000 reactions to one message",
        " µs",
        many[0],
        ("each of 500", few[0]),
        Target::AtMost(1.5),
    );

    let db = chat(cluster, 1, 2);
    db.run(&post("m", 200_000, 1, 2, "1 day"));
    db.run("vacuum analyze");
    db.sink("");
    let read = "update chat.channel_members set last_read_seq = coalesce(last_read_seq, 0) + 1 where user_id = '1'";
    let [[millis]] = alternate(|_| [db.seconds(read) * 1000.0]);
    report.note("A pointer move with 200,000 unread", " ms", millis, Target::None);
}
