//! With no event triggers, a watch works out each change at its next write, or fails health.

use firemoot_tests::*;
use serde_json::json;

use crate::watch::changes::record_of;
use crate::watch::{orders_in, types_of};

fn orders(arguments: &str) -> Database<'static> {
    orders_in(Cluster::shared().database_with(Install::Portable), arguments)
}

#[test]
fn a_table_swap_fails_health_and_is_logged_until_the_watch_is_made_again() {
    for swap in ["alter table orders rename to old", "drop table orders"] {
        let db = orders("exclude => '{card}'");
        db.run(&format!("create table fresh (like orders); {swap}; alter table fresh rename to orders"));
        assert_mentions(&db.problem("broken wiring").unwrap(), &["watch \"orders\"", "public.orders", "emit nothing"]);
        db.dispatcher().wait_for_log("emit nothing");
        db.run("select firemoot.watch('orders', exclude => '{card}')");
        assert_eq!(
            record_of(&db, "insert into orders values (1, 'new', '4242')"),
            json!({"id": 1, "status": "new", "tenant": null})
        );
        assert_eq!(db.problem("broken wiring"), None);
    }
}

#[test]
fn a_later_child_or_a_broken_expression_fails_health() {
    let db = orders("condition => 'new.id > 0'");
    db.run("create table child () inherits (orders)");
    assert_mentions(&db.problem("broken wiring").unwrap(), &["public.child"]);
    assert_eq!(
        types_of(&db, "select firemoot.watch('orders', condition => 'new.id > 0'); insert into child values (1)").len(),
        1
    );

    for change in ["alter id type uuid using gen_random_uuid()", "drop id"] {
        db.run(&format!("alter table orders {change}"));
        assert_mentions(&db.problem("broken wiring").unwrap(), &["watch \"orders\"", "Writes fail"]);
        assert_mentions(&db.error("delete from orders"), &["watch \"orders\""]);
    }
}

#[test]
fn a_private_column_that_takes_a_listed_name_is_not_sent() {
    for away in ["drop status", "rename status to spare"] {
        let db = orders("columns => '{id,status}'");
        db.run(&format!(
            "alter table orders {away}; alter table orders rename card to status; alter table orders add card text"
        ));
        assert!(!record_of(&db, "insert into orders (id, status) values (1, '4242')").to_string().contains("4242"));
        assert_mentions(&db.problem("broken wiring").unwrap(), &["does not send column status"]);
    }
}

#[test]
fn a_repeated_call_notes_a_swapped_hidden_column_and_checks_a_swapped_table() {
    let (db, watch) = (orders("exclude => '{card}'"), "select firemoot.watch('orders', exclude => '{card}')");
    db.run("alter table orders add wide text, drop card; alter table orders rename wide to card");
    db.run(&format!("{watch}; alter table orders rename card to pan"));
    assert_eq!(
        record_of(&db, "insert into orders (id, pan) values (1, '4242')"),
        json!({"id": 1, "status": null, "tenant": null})
    );
    db.run("alter table orders rename to old; create table orders (id int, number text)");
    assert_mentions(&db.error(watch), &["exclude names \"card\""]);
}

#[test]
fn a_dispatcher_has_the_function_written_anew_and_a_new_endpoint_counts_at_once() {
    let db = orders("");
    db.run(&format!(
        "alter table orders owner to database_owner_{}; select firemoot.watch('orders', exclude => '{{card}}')",
        db.name
    ));
    let source = "select prosrc from pg_proc where pronamespace = 'firemoot_watch'::regnamespace";
    let writer = db.session();
    db.run("alter table orders rename card to pan; alter table orders rename status to state");
    let (before, _dispatcher) = (db.text(source), db.dispatcher());
    until("the new function", || db.text(source) != before);
    assert_eq!(
        record_of(&writer, "insert into orders values (1, 'new', '4242')"),
        json!({"id": 1, "state": "new", "tenant": null})
    );
    db.sink("");
    assert_eq!(types_of(&writer, "delete from orders"), ["orders.deleted"; 2]);
}

#[test]
fn a_types_cast_runs_only_with_its_owners_rights_and_one_that_raises_gives_the_text_form() {
    let db = orders("");
    let author = db.role("author", "");
    db.run(
        "create type shape as enum ('round', 'odd');
         create function shape_json(shape) returns json return to_json(1 / ($1 = 'round')::int);
         create cast (shape as json) with function shape_json;
         create table t (one shape, other shape); select firemoot.watch('t')",
    );
    let write = "insert into t values ('round', 'odd')";
    assert_eq!(record_of(&db, write), json!({"one": 1, "other": "odd"}));
    db.run(&format!("alter type shape owner to {author}"));
    assert_eq!(record_of(&db.session(), write), json!({"one": "round", "other": "odd"}));
}

#[test]
fn a_writer_can_forge_mute_and_stand_in_for_nothing() {
    let db = orders("");
    db.run(
        "grant select, insert on orders to public; grant create on schema public to public;
         create function label() returns text language plpgsql set search_path = public as 'begin return (table labels); end'",
    );
    assert_mentions(&db.error("select firemoot.watch('orders', payload => 'label()')"), &["public.label()", "pg_temp"]);

    let writer = db.session_as(&db.role("writer", ""));
    writer.run("set firemoot.muted = on; insert into orders values (1); create table mine (like orders)");
    assert_eq!(db.take_types(), ["orders.created"]);
    let function =
        db.text("select oid::regproc::text from pg_proc where pronamespace = 'firemoot_watch'::regnamespace");
    for forgery in [
        &format!("create trigger t after insert on mine for each row execute function {function}()"),
        "select firemoot_private.enqueue('{t,default,1}')",
        "select firemoot_private.mute_token()",
    ] {
        assert_mentions(&writer.error(forgery), &["42501"]);
    }
}

#[test]
fn after_a_quiet_spell_the_wait_reports_an_event_whose_transaction_was_long() {
    let db = orders("");
    db.run("select firemoot.update_endpoint(id, paused => false) from firemoot.endpoints");
    db.run("begin; insert into orders values (1); select pg_sleep(0.6); commit");
    assert_eq!(db.count("firemoot.dispatch_wait(null, 1000)"), 1);
}
