//! Payloads at their edges.

use firemoot_tests::*;
use serde_json::{Value, json};

use super::{POST, chat};

#[track_caller]
fn event_of(db: &Session, sql: &str) -> Value {
    db.run(sql);
    let mut events = db.take();
    assert_eq!(events.len(), 1, "{sql}");
    events.remove(0)
}

#[test]
fn members_are_listed_up_to_a_hundred() {
    let db = chat();
    db.run("select firemoot.mute(); insert into channel_members (cid, user_id) select 'messaging:a', 'u' || n from generate_series(3, 100) n");
    let members = event_of(&db, POST)["members"].take();
    assert_eq!(
        (members.as_array().unwrap().len(), &members[99]["user"]),
        (100, &json!({"id": members[99]["user_id"]}))
    );
    db.run("select firemoot.mute(); delete from messages; insert into channel_members (cid, user_id) values ('messaging:a', 'u101')");
    let event = event_of(&db, POST);
    assert_eq!((event.get("members"), &event["user"]["name"]), (None, &json!("Ann")));
}

#[test]
fn the_newest_ten_of_eleven_reactions_are_listed_and_all_are_counted() {
    let db = chat();
    db.run(&format!(
        "select firemoot.mute(); {POST};
         insert into reactions select 'm', 'u' || n, case n % 2 when 0 then 'like' else 'a \"b\"' end, now() - n * interval '1 s' from generate_series(1, 10) n"
    ));
    let message = event_of(&db, "insert into reactions values ('m', 'u0', 'like')")["message"].take();
    let listed: Vec<&str> = message["latest_reactions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reaction| reaction["user_id"].as_str().unwrap())
        .collect();
    assert_eq!(listed.join(" "), "u0 u1 u2 u3 u4 u5 u6 u7 u8 u9");
    assert_eq!([&message["reaction_counts"], &message["reaction_scores"]], [&json!({"like": 6, "a \"b\"": 5}); 2]);
}

#[test]
fn custom_is_spread_exactly_and_never_supplies_a_built_in_field() {
    let db = chat();
    db.run("select firemoot.detach_chat('chat'); alter table messages alter custom type json; select firemoot.attach_chat('chat')");
    db.run(r#"update users set custom = '{"id": "x", "image": "x", "online": true, "banned": true, "unread_count": 9, "team": "red"}'"#);
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let kept = format!(
        r#""nul":"\u0000","big":9007199254740993,"long":1.234567890123456789012345678901234567890,"\u0000":1,"deep":{deep}"#
    );
    db.run(&format!(
        r#"insert into messages (id, cid, user_id, custom) values ('m', 'messaging:a', 'ann', ' {{"text": "x", "\u0069d": "x", "html": "x", "deleted_at": "x", {kept}}}')"#
    ));
    let body = db.take_bodies("true").concat();
    assert!(body.contains(&kept) && body.contains(r#""team":"red""#), "{body}");
    assert!(
        [r#""x""#, "online", "unread_count", r#""banned":true"#].iter().all(|forged| !body.contains(forged)),
        "{body}"
    );

    for not_an_object in ["[1]", "\"text\"", "null"] {
        let event = event_of(
            &db,
            &format!(
                "insert into messages (id, cid, custom, attachments) values (md5('{not_an_object}'), 'messaging:a', '{not_an_object}', '3')"
            ),
        );
        assert_eq!(
            (event["message"].as_object().unwrap().len(), &event["message"]["attachments"], event.get("user")),
            (12, &json!([]), None)
        );
    }
}

#[test]
fn a_deleted_message_shows_no_content_though_its_row_keeps_it() {
    let db = chat();
    event_of(
        &db,
        r#"insert into messages (id, cid, text, custom, attachments) values ('m', 'messaging:a', 'secret', '{"a": "secret"}', '["secret"]')"#,
    );
    for sql in [
        "update messages set deleted_at = now()",
        "insert into reactions values ('m', 'bob', 'like')",
        "insert into message_flags values ('m', 'bob')",
    ] {
        let event = event_of(&db, sql);
        assert!(event["message"]["deleted_at"].is_string() && !event.to_string().contains("secret"), "{event}");
    }
    event_of(&db, "update messages set deleted_at = null");
    let event = event_of(&db, "delete from messages");
    assert!(
        event["hard_delete"] == true
            && event["message"]["deleted_at"] == event["created_at"]
            && !event.to_string().contains("secret")
    );
}

#[test]
fn replies_are_counted_unless_the_row_has_a_count() {
    let db = chat();
    db.run(&format!(
        "select firemoot.mute(); {POST};
         insert into messages (id, cid, parent_message_id, deleted_at) values ('r1', 'messaging:a', 'm', null), ('r2', 'messaging:a', 'm', now())"
    ));
    let reply = event_of(
        &db,
        "insert into messages (id, cid, parent_message_id, type) values ('r3', 'messaging:a', 'm', 'reply')",
    );
    assert_eq!((&reply["message"]["parent_id"], &reply["message"]["type"]), (&json!("m"), &json!("regular")));
    assert_eq!(event_of(&db, "update messages set text = 'x' where id = 'm'")["message"]["reply_count"], 2);
    assert_eq!(
        event_of(&db, "update messages set text = 'y', reply_count = 7 where id = 'm'")["message"]["reply_count"],
        7
    );
}

#[test]
fn unread_totals_count_one_projects_live_channels() {
    let db = chat();
    db.run(
        "select firemoot.mute();
         insert into channels (cid, id, project, deleted_at) values ('b', 'b', 'default', null), ('c', 'c', 'other', null), ('d', 'd', 'default', now());
         insert into channel_members (cid, user_id) values ('b', 'bob'), ('c', 'bob'), ('d', 'bob');
         insert into messages (id, cid, seq, user_id) select cid || n, cid, n, 'ann' from channels, generate_series(1, 4) n;
         insert into messages (id, cid, seq, user_id, type, deleted_at)
         values ('own', 'b', 5, 'bob', 'regular', null), ('system', 'b', 6, null, 'system', null), ('deleted', 'b', 7, 'ann', 'regular', now())",
    );
    let user = event_of(
        &db,
        "update channel_members set last_read_seq = 1 where (cid, user_id) = ('messaging:a', 'bob')",
    )["user"]
        .take();
    assert_eq!([&user["channel_unread_count"], &user["total_unread_count"], &user["unread_count"]], [3, 7, 7]);
}

#[test]
fn each_write_shows_its_own_row_and_what_the_transaction_added_later() {
    let db = chat();
    db.run(&format!("{POST}; update messages set text = 'edited'; update users set name = 'Anna' where id = 'ann'"));
    let shown: Vec<_> =
        db.take().iter().map(|event| json!([event["message"]["text"], event["user"]["name"]])).collect();
    assert_eq!(shown, [json!(["hi", "Anna"]), json!(["edited", "Anna"])]);
}

#[test]
fn a_writer_needs_only_insert_and_its_settings_change_nothing() {
    let db = chat();
    let writer = db.role("writer", "");
    db.run(&format!("grant usage on schema chat to {writer}; grant insert on messages to {writer}"));
    db.session_as(&writer).run(
        "set search_path = ''; set timezone = 'Asia/Kathmandu'; set datestyle = 'German';
         create temp table users (id text); create temp table queue (id int); create temp table chat_users (id text);
         insert into chat.messages (id, cid, user_id, created_at) values ('m', 'messaging:a', 'ann', '2020-02-03 05:45:00.5')",
    );
    let message = db.take().remove(0)["message"].take();
    assert_eq!(
        (&message["created_at"], &message["user"]["name"]),
        (&json!("2020-02-03T00:00:00.500000Z"), &json!("Ann"))
    );
}

#[test]
fn a_payload_past_the_limit_is_a_dead_letter_and_the_write_succeeds() {
    let db = chat();
    db.run(&format!("select firemoot.configure('max_payload_bytes', '100'); {POST}"));
    assert_eq!(db.count("firemoot.dead_letters where last_error like '%max_payload_bytes is 100' and body::json #>> '{message,text}' = 'hi'"), 1);
}

#[test]
fn a_message_arrives_as_streams_payload_and_the_envelope_has_its_own_type() {
    let (db, receiver) = (chat(), Receiver::ok());
    db.endpoint(&receiver, "events => '{message.new}'");
    db.endpoint(&receiver, "format => 'firemoot', events => '{message.read}'");
    let _dispatcher = db.dispatcher();
    db.run(POST);
    assert_eq!(receiver.wait_for(1)[0].json()["message"]["text"], "hi");
    db.run("update channel_members set last_read_seq = 1 where user_id = 'bob'");
    let requests = receiver.wait_for(2);
    assert!(
        requests.iter().all(|request| request.is_signed_by(SECRET))
            && requests[1].header("x-firemoot-event") == "read.updated"
    );
}
