//! What each argument of `watch` and `backfill` does, and `mute`.

use firemoot_tests::*;
use serde_json::json;

use super::{data_of, orders, types_of};

#[test]
fn each_operation_gives_its_type_and_data() {
    let db = orders("");
    assert_mentions(&db.notices(), &["id, status, card, tenant"]);
    db.run("insert into orders values (1, 'new'); update orders set status = 'paid'; update orders set status = 'paid'; delete from orders");
    let row = |status| json!({"id": 1, "status": status, "card": null, "tenant": null});
    let event = |kind, operation, new, old| json!([kind, {"schema": "public", "table": "orders", "operation": operation, "record": new, "old_record": old}]);
    assert_eq!(
        db.take().iter().map(|body| json!([body["type"], body["data"]])).collect::<Vec<_>>(),
        [
            event("orders.created", "insert", row("new"), json!(null)),
            event("orders.updated", "update", row("paid"), row("new")),
            event("orders.deleted", "delete", json!(null), row("paid")),
        ]
    );
    let silent = "insert into orders values (2); set local session_replication_role = replica; insert into orders values (3); truncate orders";
    assert_eq!(types_of(&db, silent), ["orders.created"]);
}

#[test]
fn operations_changed_and_a_condition_pick_the_writes() {
    let db = orders("'status', '{ UPDATE }', changed => '{Status}'");
    db.run("select firemoot.watch('orders', 'paid', condition => $$new.status = 'paid' and old.status is distinct from 'paid'$$, event => 'order.paid')");
    let story: [(&str, &[&str]); 6] = [
        ("insert into orders values (1, 'new')", &[]),
        ("insert into orders values (2, 'paid')", &["order.paid"]),
        ("update orders set card = 'x', status = status", &[]),
        ("update orders set status = 'paid'", &["order.paid", "status.updated"]),
        ("update orders set status = null where id = 1", &["status.updated"]),
        ("delete from orders", &[]),
    ];
    for (sql, expected) in story {
        assert_eq!(types_of(&db, sql), expected, "{sql}");
    }
}

#[test]
fn columns_exclude_and_payload_decide_what_is_shown() {
    let db = orders("columns => '{status, id}'");
    db.run("alter table orders add later int");
    assert_eq!(
        data_of(&db, "insert into orders values (1, 'new', '4242')")[0]["record"],
        json!({"id": 1, "status": "new"})
    );

    db.run("select firemoot.watch('orders', exclude => '{card}')");
    let data = data_of(&db, "update orders set later = 1").remove(0);
    assert_eq!(data["record"], json!({"id": 1, "status": "new", "tenant": null, "later": 1}));
    assert!(!data.to_string().contains("4242"));

    db.run("create function label(orders) returns text return $1.id || ':' || $1.status");
    db.run("select firemoot.watch('orders', payload => $$case when new.id > 0 then jsonb_build_array(label(old), label(new)) end$$)");
    assert_eq!(
        data_of(&db, "update orders set status = 'paid'; delete from orders"),
        [json!(["1:new", "1:paid"]), json!(null)]
    );
    assert_eq!(db.count("firemoot.watches"), 1);
}

#[test]
fn a_row_goes_only_to_its_own_project() {
    let db = orders("project => 'tenant'");
    db.sink("project => 'a'");
    db.sink("project => 'b'");
    db.run(
        "insert into orders values (1, 'of a', null, 'a'), (2, 'of nobody', null, null);
         update orders set status = 'still of a' where id = 1;
         update orders set status = 'of b', tenant = 'b' where id = 1;
         update orders set tenant = null",
    );
    let seen = "select concat_ws(' / ', project, event_type, body::json #>> '{data,old_record,status}', body::json #>> '{data,record,status}')
                from firemoot.deliveries order by id";
    assert_eq!(
        db.all::<String>(seen),
        [
            "a / orders.created / of a",
            "a / orders.updated / of a / still of a",
            "a / orders.deleted / still of a",
            "b / orders.created / of b",
            "b / orders.deleted / of b",
        ]
    );
    db.take();
    db.run("select firemoot.watch('orders', project => $$'b'$$); insert into orders values (3)");
    assert_eq!(db.text("select project from firemoot.deliveries"), "b");
}

#[test]
fn a_write_that_fails_the_condition_or_has_no_endpoint_renders_nothing() {
    let db = orders("condition => 'new.id >= 0', payload => '1 / (new.id + 1) + 1 / new.id'");
    db.run("insert into orders values (-1)");
    assert_mentions(&db.error("insert into orders values (0)"), &["22012", "watch \"orders\"", "division by zero"]);
    db.run("select firemoot.update_endpoint(id, events => '{other}') from firemoot.endpoints; insert into orders values (0)");
    assert_eq!(db.count("firemoot.deliveries"), 0);
}

#[test]
fn a_row_past_the_limit_is_written_and_kept_whole_as_a_dead_letter() {
    let db = orders("");
    db.run("select firemoot.configure('max_payload_bytes', '1kB'); insert into orders values (1, repeat('x', 5000))");
    assert!(db.holds(
        "select last_error like '%max_payload_bytes is 1024' and attempts = 0 and length(body::json #>> '{data,record,status}') = 5000
         from firemoot.dead_letters"
    ));
}

#[test]
fn a_backfill_emits_existing_rows_as_inserts() {
    let db = orders("exclude => '{card}', condition => 'new.id <> 3'");
    db.run("select firemoot.mute(); insert into orders select n, 'old', '4242' from generate_series(1, 1200) n");
    let newcomer = db.sink("");
    assert_eq!(db.one::<i64>("select firemoot.backfill('orders')"), 1199);
    assert_eq!(db.take().len(), 2 * 1199);
    let filtered =
        format!("select firemoot.backfill('orders', 'orders.id in (select 2 union select 3)', '{newcomer}')");
    assert_eq!(
        data_of(&db, &filtered),
        [json!({
            "schema": "public", "table": "orders", "operation": "insert", "backfill": true,
            "record": {"id": 2, "status": "old", "tenant": null}, "old_record": null,
        })]
    );
    let refusals = [
        ("'nope'", "\"nope\""),
        ("'orders', 'idd = 1'", "idd"),
        ("'orders', 'id'", "not boolean"),
        ("'orders', null, gen_random_uuid()", "no endpoint"),
    ];
    for (arguments, named) in refusals {
        assert_mentions(&db.error(&format!("select firemoot.backfill({arguments})")), &[named, "HINT"]);
    }
}

#[test]
fn a_mute_lasts_for_its_transaction_or_session_and_a_rollback_undoes_it() {
    let db = orders("");
    let story = [
        ("select firemoot.mute()", 0),
        ("select", 1),
        ("begin; savepoint s; select firemoot.mute(); rollback to s; commit", 1),
        ("select firemoot.mute(); select firemoot.unmute()", 1),
        ("select firemoot.mute(); select firemoot.emit('t', '1')", 1),
        ("select firemoot.mute(session => true)", 0),
        ("select", 0),
        ("select firemoot.unmute()", 1),
        ("select firemoot.mute(session => true)", 0),
    ];
    for (id, (sql, events)) in story.into_iter().enumerate() {
        assert_eq!(types_of(&db, &format!("{sql}; insert into orders values ({id})")).len(), events, "step {id}");
    }
    assert_eq!(types_of(&db.session(), "insert into orders values (100)").len(), 1);
    // As a pool does before it lends the connection again.
    db.run("discard all");
    assert_eq!(types_of(&db, "insert into orders values (101)").len(), 1);
}
