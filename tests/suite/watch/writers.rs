//! However the application writes, the write succeeds and the event is right.

use firemoot_tests::*;
use serde_json::json;

use super::{data_of, orders, types_of};

#[test]
fn a_writer_needs_only_insert_and_none_of_its_own_objects_run() {
    let db = orders("condition => 'lower(new.status) = ''new'''");
    let writer = db.role("writer", "");
    db.run(&format!("grant insert on orders to {writer}; create schema theirs authorization {writer}"));
    db.session_as(&writer).run(
        "create temp table queue (id int); create temp table endpoint (id int); create temp table pg_trigger (id int);
         create function theirs.lower(text) returns text language plpgsql as $$ begin raise 'theirs ran'; end $$;
         create function theirs.array_to_string(text[], text) returns text return theirs.lower('');
         set search_path = theirs, pg_catalog; insert into public.orders values (1, 'NEW');
         set search_path = ''; insert into public.orders values (2, 'NEW')",
    );
    assert_eq!(db.take_types(), ["orders.created"; 2]);
}

#[test]
fn an_owners_cast_runs_as_the_owner_and_changes_no_setting() {
    let db = Database::with_extension();
    db.sink("");
    let (owner, next_owner) = (db.role("owner", ""), db.role("next", ""));
    db.run(&format!("grant create on schema public to {owner}"));
    db.session_as(&owner).run(
        "create type who as enum ('me');
         create function who_json(who) returns json return json_build_array(current_user, set_config('work_mem', '77MB', false));
         create cast (who as json) with function who_json;
         create table t (w who)",
    );
    db.run("select firemoot.watch('t')");
    for sql in ["insert into t values ('me')", "select firemoot.backfill('t', 'current_user <> ''postgres''')"] {
        assert_eq!(data_of(&db, sql)[0]["record"]["w"][0], owner);
    }
    assert_ne!(db.text("show work_mem"), "77MB");

    // The type's owner wrote the cast, and must not get the rights of a table's owner by it.
    for (table_owner, expected) in [("postgres", json!([owner, "77MB"])), (&next_owner, json!("me"))] {
        db.run(&format!("alter table t owner to {table_owner}"));
        assert_eq!(data_of(&db, "insert into t values ('me')")[0]["record"]["w"], expected);
    }
    db.run("alter type who owner to postgres");
    assert_eq!(data_of(&db, "insert into t values ('me')")[0]["record"]["w"][0], next_owner);

    db.run(
        "create or replace function who_json(who) returns json return to_json(set_config('role', 'postgres', false))",
    );
    assert_eq!(data_of(&db, "insert into t values ('me')")[0]["record"]["w"], "me");
}

#[test]
fn rows_by_copy_merge_and_upsert_emit_one_event_each() {
    let db = orders("condition => 'true'");
    db.psql("copy orders (id) from stdin;\n1\n2\n\\.\n");
    assert_eq!(db.take_types(), ["orders.created"; 2]);
    let upsert = "insert into orders values (2), (3) on conflict (id) do update set status = 'again'";
    assert_eq!(types_of(&db, upsert), ["orders.updated", "orders.created"]);
    let merge = "merge into orders using (values (1), (2), (4)) s (id) on orders.id = s.id
                 when matched and s.id = 1 then delete when matched then update set status = 'x' when not matched then insert values (s.id)";
    let mut types = types_of(&db, merge);
    types.sort();
    assert_eq!(types, ["orders.created", "orders.deleted", "orders.updated"]);
}

#[test]
fn a_prepared_transaction_is_delivered_when_it_commits() {
    let (db, receiver) = (orders(""), Receiver::ok());
    db.endpoint(&receiver, "");
    let _dispatcher = db.dispatcher();
    for (id, ending) in [(1, "rollback"), (2, "commit")] {
        db.run(&format!("begin; insert into orders values ({id}); prepare transaction '{}'", db.name));
        db.session().run(&format!("{ending} prepared '{}'", db.name));
    }
    db.wait_for_status("delivered", 1);
    assert_eq!(
        receiver.requests().iter().map(|request| request.json()["data"]["record"]["id"].take()).collect::<Vec<_>>(),
        [json!(2)]
    );
}

#[test]
fn serializable_writers_side_by_side_do_not_conflict() {
    let (db, receiver) = (orders(""), Receiver::ok());
    db.endpoint(&receiver, "");
    let _dispatcher = db.dispatcher();
    let writers = [db.session(), db.session(), db.session()];
    for round in 0..30 {
        writers.iter().for_each(|writer| writer.run("begin isolation level serializable"));
        for (place, writer) in writers.iter().chain(&writers).enumerate() {
            writer.run(&format!("insert into orders values ({round} * 10 + {place}); select firemoot.emit('t', '1')"));
        }
        writers.iter().for_each(|writer| writer.run("commit"));
    }
    db.wait_for_status("delivered", 30 * 6 * 2);
}

#[test]
fn open_transactions_obey_a_new_or_deleted_endpoint_at_once_and_never_wait() {
    let db = orders("");
    db.run("set lock_timeout = '20s'");
    let writer = db.session();
    let isolation = db.if_native("isolation level repeatable read");
    writer.run(&format!("set lock_timeout = '20s'; begin {isolation}; insert into orders values (1)"));
    let newcomer = db.sink("");
    writer.run("insert into orders values (2)");
    db.run(&format!("begin; select firemoot.delete_endpoint('{newcomer}')"));
    writer.run("insert into orders values (3)");
    db.run("commit");
    let last = db.sink("");
    db.run(&format!("select firemoot.delete_endpoint(id) from firemoot.endpoints where id <> '{last}'; select firemoot.prune(), firemoot.prune()"));
    writer.run("insert into orders values (4); commit");
    assert_eq!(data_of(&db, "").iter().map(|data| &data["record"]["id"]).collect::<Vec<_>>(), [4]);

    // What raced the deletes is cleared up by their tombstones.
    assert_eq!(db.one::<i64>("select firemoot.prune()"), 5);
    assert!(!db.dump(&["--data-only"]).contains("orders.created"));
}

#[test]
fn many_rows_in_one_statement_or_backfill_stay_in_bounded_memory() {
    let db = Database::create();
    db.sink("");
    db.run("create unlogged table big (id int, tags text[]); select firemoot.watch('big', condition => 'new.id > 0')");
    // The portable writer would take minutes for a million on a busy machine.
    let rows = if matches!(Install::under_test(), Install::Portable) { 300_000 } else { 1_000_000 };
    let insert = format!("insert into big select n, array[md5(n::text)] from generate_series(1, {rows}) n");
    for sql in [&*insert.leak(), "select firemoot.backfill('big')"] {
        let peak = db.peak_memory_during(sql);
        assert!(peak < 50, "{peak} MB for {sql}");
    }
    assert_eq!(db.one::<i64>("select pending from firemoot.backlog"), 2 * rows);
}
