//! A commit reads what its own events need, and the advice says how to keep that small.

use firemoot_tests::*;
use serde_json::json;

/// Tables with no index but their keys. `messages` is more fields for that entity, and `users` its whole mapping.
fn attach(db: &Session, messages: &str, users: &str) {
    db.run(&format!(
        r#"select firemoot.attach_chat('public', $m${{"users": {users},
             "channels": {{"table": "dens", "fields": {{"archived": "shelved", "current_seq": "tick"}}}},
             "members": {{"table": "seats", "fields": {{"channel": "den", "last_read_seq": "upto"}}}},
             "messages": {{"table": "lines", "fields": {{"channel": "den", "seq": "id" {messages}}}}}}}$m$)"#
    ));
}

fn chat() -> Database<'static> {
    let db = Database::with_extension();
    db.sink("");
    db.run(
        "create table dens (id int primary key, deleted_at timestamptz, shelved boolean default false, tick bigint default 0);
         create table seats (den int, user_id text, upto bigint, primary key (den, user_id));
         create table lines (id int primary key, den int, user_id text, extra json, strand int, created_at timestamptz default now());
         create table strands (id int primary key, head int, n int);
         insert into dens values (1), (2); insert into seats values (1, 'ann'), (1, 'bob'), (2, 'bob')",
    );
    db
}

/// The rows of a table that a write and its events read.
fn rows_read(db: &Session, table: &str, write: &str) -> i64 {
    let read = format!(
        "select (pg_stat_get_xact_tuples_returned('{table}'::regclass) + coalesce(sum(pg_stat_get_xact_tuples_returned(indexrelid)), 0))::bigint
         from pg_index where indrelid = '{table}'::regclass"
    );
    db.run("begin");
    let before: i64 = db.one(&read);
    db.run(&format!("{write}; set constraints all immediate"));
    let after: i64 = db.one(&read);
    db.run("commit");
    after - before
}

fn follow_advice(db: &Session) -> Option<String> {
    let advice = db.problem("missing indexes").unwrap();
    db.run(&advice[advice.find("CREATE").unwrap()..=advice.rfind(';').unwrap()]);
    db.problem("missing indexes")
}

#[test]
fn a_bad_old_row_fails_no_new_message_and_an_error_names_its_field() {
    let db = chat();
    db.run(r#"insert into lines (id, den, extra) values (1, 2, '{"mail": "a\u0000b"}')"#);
    attach(
        &db,
        r#", "parent_message_id": "(extra->>'answers')::int", "text": "upper(user_id)", "type": "(1 / strand)::text""#,
        "null",
    );
    db.run("insert into lines (id, den) values (2, 1)");
    db.run(r#"insert into lines (id, den, extra) values (3, 1, null), (4, 1, '{"answers": 3}')"#);
    assert_eq!(db.take().iter().map(|event| &event["message"]["reply_count"]).collect::<Vec<_>>(), [0, 1, 0]);

    assert_mentions(
        &db.error("insert into lines (id, den, strand) values (5, 1, 0)"),
        &["22012", ": messages.type: division by zero"],
    );
    assert_mentions(
        &db.error("update lines set user_id = 'ann' where id = 2"),
        &["22P05", ": messages.parent_message_id: "],
    );
    db.run("create table folk (id text, name text); insert into folk values ('bob', 'x')");
    attach(&db, "", r#"{"table": "folk", "fields": {"name": "upper(name)", "role": "name::int"}}"#);
    assert_mentions(&db.error("insert into lines (id, den) values (5, 1)"), &[": users.role: invalid input"]);
}

#[test]
fn advice_says_what_to_map_where_no_index_can_help_and_a_new_message_scans_nothing_meanwhile() {
    let db = chat();
    db.run("insert into lines (id, den, created_at) select n, 1, '2020-01-01' from generate_series(1, 5000) n");
    let parent = r#", "parent_message_id": "(select nullif(head, lines.id) from strands t where t.id = strand)""#;
    attach(&db, &format!(r#"{parent}, "reply_count": "(select n from strands where head = lines.id)""#), "null");
    assert_mentions(&follow_advice(&db).unwrap(), &["messages.parent_message_id", "reply_count", "coalesce"]);
    assert!(rows_read(&db, "lines", "insert into lines (id, den) values (5001, 1), (5002, 1)") < 10);
    attach(
        &db,
        &format!(r#"{parent}, "reply_count": "coalesce((select n from strands where head = lines.id), 0)""#),
        "null",
    );
    assert_eq!(db.problem("missing indexes"), None);
}

#[test]
fn advice_covers_the_tables_under_a_view() {
    let db = chat();
    db.run(
        "create table staff (id int primary key, name text); create table guests (id int primary key, name text);
         insert into guests select n, 'g' from generate_series(1, 5000) n; update seats set user_id = 'guest-7' where user_id = 'ann';
         create view everyone as select 'Staff-' || id as id, name from staff union all select 'Guest-' || g.id, name from guests g;
         create view folk as select * from everyone",
    );
    attach(&db, "", r#"{"table": "folk", "fields": {"id": "lower(id)"}}"#);
    assert_mentions(&db.notices(), &["CREATE INDEX ON public.guests", "CREATE INDEX ON public.staff"]);
    assert_eq!(follow_advice(&db), None);
    assert!(rows_read(&db, "guests", "insert into lines (id, den, user_id) values (1, 1, 'guest-7')") < 10);
    assert_eq!(db.take()[0]["user"]["name"], "g");
}

#[test]
fn many_reactions_in_one_statement_are_counted_once_and_rightly() {
    let db = Database::with_extension();
    db.sink("");
    db.run("select firemoot.create_chat_tables('chat'); set search_path = chat; insert into channels (cid, id) values ('c', 'c')");
    assert_eq!(rows_read(&db, "reactions", "insert into messages (id, cid) values ('a', 'c'), ('b', 'c')"), 0);
    let react = "insert into reactions select id, n, 'like' from generate_series(1, 500) n, messages";
    assert!(rows_read(&db, "reactions", react) < 5000);
    assert!(rows_read(&db, "message_flags", "insert into message_flags select 'a', generate_series(1, 500)") < 2000);
    assert_eq!(db.take()[1001]["message"]["reaction_counts"], json!({"like": 500}));

    db.run(
        "begin; insert into reactions values ('a', 'x', 'like');
         savepoint s; insert into reactions values ('a', 'y', 'like'); set constraints all immediate; rollback to s; commit",
    );
    db.run("insert into messages (id, cid) values ('new', 'c'); insert into reactions values ('new', 'x', 'like')");
    assert_eq!(
        db.take().iter().map(|event| &event["message"]["reaction_counts"]["like"]).collect::<Vec<_>>(),
        [501, 1, 1]
    );
}

#[test]
fn unread_counts_stop_at_ten_thousand() {
    let db = chat();
    db.run("insert into lines (id, den) select n, 1 + n % 2 from generate_series(1, 60000) n; create index on lines (den, id)");
    attach(&db, "", "null");
    for (upto, counts) in [(1, [10_000, 10_000]), (59_000, [500, 10_000])] {
        assert!(
            rows_read(&db, "lines", &format!("update seats set upto = {upto} where (den, user_id) = (1, 'bob')"))
                < 31_000
        );
        let user = db.take()[0]["user"].take();
        assert_eq!([&user["channel_unread_count"], &user["total_unread_count"]], counts);
    }
}

#[test]
fn a_channels_event_has_its_seq_as_of_commit_and_shows_archived() {
    let db = chat();
    let envelope = db.sink("format => 'firemoot'");
    attach(&db, "", "null");
    for change in [
        "insert into seats values (1, 'cy')",
        "update dens set shelved = true where id = 1",
        "update dens set deleted_at = now() where id = 1",
    ] {
        db.run(&format!("{change}; update dens set tick = tick + 1"));
    }
    assert_eq!(
        db.take_where(&format!("endpoint_id = '{envelope}'")).iter().map(|event| &event["seq"]).collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert_eq!(db.take()[1]["channel"]["archived"], true);
}

#[test]
fn a_pointer_that_comes_from_a_subquery_is_listed_as_giving_no_event() {
    let db = chat();
    db.run(
        r#"select firemoot.attach_chat('public', '{"users": null, "channels": {"table": "dens"},
             "members": {"table": "seats", "fields": {"channel": "den", "last_read_at": "(select deleted_at from dens where id = den)"}},
             "messages": {"table": "lines", "fields": {"channel": "den"}}}')"#,
    );
    assert_mentions(
        &db.notices(),
        &["message.read (members has its read pointer in no column of its own)", "message.updated ("],
    );
}

#[test]
fn advice_on_odd_views_is_valid_and_can_be_followed() {
    let views = [
        ("select l.id from a, lateral (select b.id || a.id as id from a b where b.n = a.n) l", false),
        ("select max(id) as id from a group by n", true),
        ("select unnest(tags) as id from a", true),
        ("select 'u' || k as id from a x (i, k)", false),
        ("select case when n > 0 then 'bot-' || n else 'u-' || n end as id from a", false),
    ];
    for (view, has_no_index) in views {
        let db = chat();
        db.run(&format!("create table a (id text, n int, tags text[]); create view folk as {view}"));
        attach(&db, r#", "parent_message_id": "strand""#, r#"{"table": "folk"}"#);
        assert_eq!(
            follow_advice(&db).map(|advice| advice.contains("No index can hold users.id")),
            has_no_index.then_some(true),
            "{view}"
        );
        db.run("insert into lines (id, den) values (1, 1), (2, 1)");
    }
}

#[test]
fn a_bad_row_holds_up_only_its_own_channels_reminders() {
    let db = chat();
    db.run("insert into lines (id, den, user_id, strand) values (1, 1, 'ann', 0), (2, 2, 'ann', 1); select firemoot.configure('unread_reminder_interval', '60')");
    attach(&db, r#", "text": "1 / strand""#, "null");
    let sweep = "select firemoot.sweep_reminders(now() + interval '2 min')";
    assert_eq!(db.one::<i64>(sweep), 1);
    assert_mentions(&db.notices(), &["cannot remind in channel \"1\"", "messages.text"]);
    db.run("select firemoot.mute(); update lines set strand = 1");
    assert_eq!(db.one::<i64>(sweep), 1);
}

#[test]
fn messages_that_commit_together_share_their_members_until_anything_else_writes() {
    let db = chat();
    db.run(
        "create table accounts (id text primary key, name text); insert into accounts values ('ann', 'old');
         create view folk as select * from accounts",
    );
    attach(&db, "", r#"{"table": "folk"}"#);
    let write = |ids: &str| format!("insert into lines (id, den, user_id) select generate_series({ids}), 1, 'ann'");
    assert!(rows_read(&db, "seats", &write("1, 100")) < 10);
    assert_eq!(db.take().len(), 100);

    db.run(
        "create function rename() returns trigger language plpgsql as $$ begin update accounts set name = new.id; return null; end $$;
         create constraint trigger a_rename after insert on lines initially deferred for each row execute function rename()",
    );
    db.run(&write("101, 103"));
    assert_eq!(db.take().iter().map(|event| &event["user"]["name"]).collect::<Vec<_>>(), ["101", "102", "103"]);
}

#[test]
fn counts_follow_a_deferred_write_to_a_table_that_a_subquery_reads_and_survive_a_deferred_foreign_key() {
    let db = chat();
    db.run(
        "create table cheers (line int references lines initially deferred, user_id text, type text default 'like');
         create table banned (who text); insert into lines (id, den) values (1, 1), (2, 1)",
    );
    let attach = |condition: &str| {
        db.run(&format!(
            r#"select firemoot.attach_chat('public', $m${{"users": null, "members": null, "channels": {{"table": "dens"}},
                 "messages": {{"table": "lines", "fields": {{"channel": "den"}}}},
                 "reactions": {{"table": "cheers", "fields": {{"message_id": "line"}}, "where": "{condition}"}}}}$m$)"#
        ))
    };
    attach("user_id <> ''");
    assert!(rows_read(&db, "cheers", "insert into cheers select 1, generate_series(1, 500)") < 5000);
    assert_eq!(db.take().len(), 500);

    attach("user_id not in (select who from banned)");
    db.run(
        "create function ban() returns trigger language plpgsql as $$ begin insert into banned values (substr(new.user_id, 2)); return null; end $$;
         create constraint trigger a_ban after insert on cheers initially deferred for each row execute function ban()",
    );
    db.run("insert into cheers values (1, 'x1'), (1, 'x2')");
    assert_eq!(
        db.take().iter().map(|event| &event["message"]["reaction_counts"]["like"]).collect::<Vec<_>>(),
        [501, 500]
    );
}

#[test]
fn large_counts_follow_deferred_writes_that_meet_no_chat_trigger() {
    let db = Database::with_extension();
    db.run(
        "select firemoot.create_chat_tables('chat');
         insert into chat.channels (cid, type, id) values ('t:c', 't', 'c');
         insert into chat.messages (id, cid, user_id) values ('m', 't:c', 'ann');
         insert into chat.reactions (message_id, user_id, type) select 'm', n, 'like' from generate_series(1, 25) n;
         insert into chat.message_flags (message_id, flagged_by) select 'm', n from generate_series(1, 25) n;
         create table bans (who text); create table later (command text);
         create function is_banned(text) returns boolean stable return exists (select from bans where who = $1);
         create function run() returns trigger language plpgsql as $$ begin execute new.command; return null; end $$;
         create constraint trigger run after insert on later initially deferred for each row execute function run()",
    );
    db.sink("");
    let around = |write: &str, command: &str, pointer: &str| {
        db.run(&format!("{write}; insert into later values ($${command}$$); {write}"));
        Vec::from_iter(db.take().iter().map(|event| event.pointer(pointer).and_then(|count| count.as_i64())))
    };
    let flag = "insert into chat.message_flags (message_id, flagged_by) values ('m', random())";
    assert_eq!(
        around(flag, "delete from chat.message_flags where length(flagged_by) < 3", "/total_flags"),
        [Some(27), Some(2)]
    );

    let (edit, likes) = ("update chat.messages set text = random()", "/message/reaction_counts/like");
    db.run(r#"select firemoot.attach_chat('chat', '{"reactions": {"where": "not public.is_banned(user_id)"}}')"#);
    assert_eq!(around(edit, "insert into bans values (1)", likes), [Some(25), Some(24)]);
    db.run("select firemoot.attach_chat('chat')");
    assert_eq!(around(edit, "truncate chat.reactions", likes), [Some(25), None]);
}
