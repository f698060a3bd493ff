//! `emit`, routing and settings.

use firemoot_tests::*;
use rand::prelude::*;
use serde_json::json;

#[test]
fn data_arrives_as_it_was_given() {
    let db = Database::create();
    db.sink("format => 'firemoot'");
    let deep = format!("{}1{}", "[".repeat(500), "]".repeat(500));
    let exact = r#"{"z": 9007199254740993,"a":0.1234567890123456789012345678901234567890, "z":"\u0000"}"#;
    let cases = [
        (format!("'{exact}'"), exact),
        (format!("'{exact}'::json"), exact),
        (format!("'{deep}'"), &deep),
        (format!("'{deep}'::jsonb"), &deep),
        ("'1e40'::jsonb".into(), "10000000000000000000000000000000000000000"),
        ("null".into(), "null"),
        ("null::jsonb".into(), "null"),
    ];
    for (data, sent) in cases {
        assert!(db.holds(&format!("firemoot.emit('t', {data}) ~ '^evt_[0-9a-f]{{32}}$'")));
        assert_eq!(db.take_bodies("true"), [format!(r#"{{"type":"t","data":{sent}}}"#)]);
    }
    db.client().execute("select firemoot.emit($1, $2)", &[&"t", &"[1]"]).unwrap();
    assert_eq!(db.take()[0]["data"], json!([1]));
}

#[test]
fn a_bad_event_is_refused_with_or_without_an_endpoint() {
    let db = Database::create();
    db.run("select firemoot.configure('max_payload_bytes', '1 KiB')");
    for _ in 0..2 {
        let cases = [
            ("'t', '{\"a\":'", "22P02"),
            ("'t', 'hello'", "\"hello\" is not valid JSON"),
            ("'', '1'", "type"),
            ("null, '1'", "null"),
            ("repeat('x', 201), '1'", "200"),
            ("'zoë', '1'", "zoë"),
            (r"E'a\r\nb', '1'", r"a\r\nb"),
            ("'t', '1', null", "project"),
            ("'t', to_json(repeat('x', 1023))", "max_payload_bytes is 1024"),
        ];
        for (arguments, named) in cases {
            assert_mentions(&db.error(&format!("select firemoot.emit({arguments})")), &[named, "HINT"]);
        }
        db.sink("");
    }
    assert_mentions(&db.error("select firemoot.emit('t', to_jsonb(repeat('x', 1023)))"), &["54000"]);
    assert_mentions(&db.error("set transaction read only; select firemoot.emit('t', '1')"), &["25006"]);
    assert_eq!(db.count("firemoot.deliveries"), 0);
    db.run("select firemoot.emit('t', to_json(repeat('x', 1022)))");
}

#[test]
fn with_no_endpoint_nothing_is_stored() {
    let db = Database::create();
    db.sink("events => '{other}'");
    db.run("begin; select firemoot.emit('t', '1', idempotency_key => 'k')");
    assert!(db.holds("pg_current_xact_id_if_assigned() is null"));
}

#[test]
fn routing_follows_filters_opt_ins_and_projects() {
    let db = Database::create();
    db.run("select firemoot.define_event('a.secret', 'Only on request', opt_in => true), firemoot.define_event('b')");
    let (types, filters, projects) = (
        ["a", "a.b", "a.b.c", "ab", "a.secret", "b"],
        ["*", "a", "a.*", "a.b", "a.b.*", "a.secret", "b"],
        ["default", "p", "P"],
    );
    let mut random = StdRng::seed_from_u64(1);
    let mut expected = Vec::new();
    for name in 0..40 {
        let count = random.random_range(0..3);
        let listed: Vec<&str> = filters.sample(&mut random, count).copied().collect();
        let (project, enabled) = (projects.choose(&mut random).unwrap(), random.random_bool(0.8));
        let events = if listed.is_empty() { "null".into() } else { format!("'{{{}}}'", listed.join(",")) };
        db.sink(&format!("name => '{name}', events => {events}, project => '{project}', enabled => {enabled}"));
        for kind in types {
            let by_pattern = listed.is_empty()
                || listed.iter().any(|filter| filter.strip_suffix('*').is_some_and(|prefix| kind.starts_with(prefix)));
            if enabled && (listed.contains(&kind) || (by_pattern && kind != "a.secret")) {
                expected.push(format!("{name} {project} {kind}"));
            }
        }
    }
    for (kind, project) in types.iter().flat_map(|kind| projects.map(|project| (kind, project))) {
        db.run(&format!("select firemoot.emit('{kind}', '\"{project}\"', '{project}')"));
    }
    expected.sort();
    let got = "select concat_ws(' ', name, body::json ->> 'data', event_type) from firemoot.deliveries join firemoot.endpoints e on e.id = endpoint_id order by 1";
    assert_eq!(db.all::<String>(got), expected);
    assert_eq!(
        db.count("firemoot.event_types where type = 'a.secret' and opt_in and description = 'Only on request'"),
        1
    );
}

#[test]
fn a_key_makes_one_event_for_good() {
    let db = Database::create();
    db.sink("");
    db.sink("project => 'p'");
    let emit = |project: &str, key: &str| db.text(&format!("select firemoot.emit('t', '1', '{project}', '{key}')"));
    let first = emit("default", "k");
    assert_eq!(emit("default", "k"), first);
    assert!(emit("p", "k") != first && emit("default", "K") != first);
    assert_eq!(db.count(&format!("firemoot.deliveries_of('{first}')")), 1);
    assert_eq!(db.take().len(), 3);
    db.run("select firemoot.prune()");
    assert_eq!((emit("default", "k"), db.count("firemoot.deliveries")), (first, 0));
}

#[test]
fn racing_keys_behave_as_on_a_unique_index() {
    let db = Database::create();
    db.sink("");
    for (ending, winner) in [("commit", 1), ("rollback", 2)] {
        let (first, second) = (db.session(), db.session());
        let blocked = format!("cardinality(pg_blocking_pids({})) > 0", second.pid());
        first.run(&format!("begin; select firemoot.emit('t', '1', idempotency_key => '{ending}')"));
        let racing = std::thread::spawn(move || {
            second.run(&format!("select firemoot.emit('t', '2', idempotency_key => '{ending}')"))
        });
        db.wait_for(&blocked);
        first.run(ending);
        racing.join().unwrap();
        assert_eq!(db.take().iter().map(|body| body["data"].clone()).collect::<Vec<_>>(), [json!(winner)]);
    }
}

#[test]
fn an_endpoint_that_is_rolled_back_gets_nothing() {
    let db = Database::create();
    db.run("begin; savepoint s");
    db.sink("");
    db.emit(1);
    assert_eq!(db.count("firemoot.deliveries"), 1);
    db.run("rollback to s");
    db.emit(1);
    db.run("commit");
    assert!(!db.dump(&["--data-only"]).contains("test.event"));
}

#[test]
fn an_event_has_the_clocks_time() {
    let db = Database::create();
    db.sink("");
    db.run("begin; set local timezone = 'Asia/Kathmandu'; select pg_sleep(0.01); select firemoot.emit('t', '1')");
    assert!(db.holds(
        "select (body::json ->> 'created_at')::timestamptz = created_at and created_at between now() + '10 ms' and clock_timestamp()
         from firemoot.deliveries"
    ));
}

#[test]
fn settings_take_what_people_type_and_refuse_the_rest() {
    let db = Database::create();
    let taken = [
        ("unread_reminder_interval", "300", "00:05:00"),
        (" Unread_Reminder_Interval ", " 5 MIN ", "00:05:00"),
        ("unread_reminder_interval", "24h", "24:00:00"),
        ("unread_reminder_interval", "OFF", "off"),
        ("unread_reminder_max_members", " 2", "2"),
        ("keep_delivered", "Forever", "forever"),
        ("keep_dead", "30 days", "30 days"),
        ("keep_idempotency_keys", "0", "00:00:00"),
        ("max_payload_bytes", "1 MiB", "1048576"),
        ("max_payload_bytes", "2mb", "2097152"),
        ("paused", "Yes", "true"),
        ("environment", " Staging ", "Staging"),
    ];
    let defaults = db.rows("select * from firemoot.settings order by 1");
    for (name, typed, stored) in taken {
        db.run(&format!("select firemoot.configure('{name}', '{typed}')"));
        assert_eq!(
            db.text(&format!("select value from firemoot.settings where name = lower(btrim('{name}'))")),
            stored
        );
        db.run(&format!("select firemoot.configure('{name}', null)"));
    }
    let refused = [
        ("unread_reminder_interval", "59"),
        ("unread_reminder_interval", "86401"),
        ("unread_reminder_interval", "forever"),
        ("unread_reminder_max_members", "1"),
        ("keep_delivered", "-1 day"),
        ("keep_dead", "a while"),
        ("max_payload_bytes", "1 GB"),
        ("paused", "maybe"),
    ];
    for (name, typed) in refused {
        assert_mentions(
            &db.error(&format!("select firemoot.configure('{name}', '{typed}')")),
            &["22023", name, typed, "HINT"],
        );
    }
    assert_mentions(&db.error("select firemoot.configure('keep', '1')"), &["\"keep\"", "keep_delivered"]);
    assert_eq!(db.rows("select * from firemoot.settings order by 1"), defaults);
}
