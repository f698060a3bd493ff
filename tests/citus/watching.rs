//! Which events a cluster's writes give, and what is refused.

use firemoot_tests::*;
use serde_json::json;

use crate::{Citus, SETTINGS, insert_orders};

#[test]
fn a_rows_event_is_queued_on_its_own_node_under_the_logical_name() {
    let citus = Citus::new();
    let app = citus.app_with_orders();
    app.sink("");
    app.run(
        "select firemoot.watch('orders', exclude => '{card}', condition => $$new.status is distinct from 'draft'$$)",
    );
    app.run(&insert_orders(1, 60));
    app.run("insert into orders values (61, 'draft')");
    app.run(&format!("begin; {}; rollback", insert_orders(100, 160)));
    app.run(&format!("begin; select firemoot.mute(); {}; commit", insert_orders(200, 260)));

    for worker in [citus.node(1), citus.node(2)] {
        let stored = "select id from orders where id <= 60 and get_shard_id_for_distribution_column('orders', id) in (
                        select shardid from pg_dist_placement join pg_dist_local_group using (groupid)) order by 1";
        let stored = worker.all::<i64>(&stored.replace("from orders", "from generate_series(1::bigint, 60) id"));
        assert!(!stored.is_empty());
        assert_eq!(
            worker.all::<i64>("select (body::json #>> '{data,record,id}')::bigint from firemoot.deliveries order by 1"),
            stored
        );
    }
    assert_eq!(app.take().len(), 60);

    app.run("begin; alter table orders add note text; update orders set note = 'n' where id in (1, 61); commit");
    let record = |note| json!({"id": 1, "status": "new", "note": note});
    let expected = json!({"schema": "public", "table": "orders", "operation": "update", "record": record(Some("n")), "old_record": record(None)});
    assert_eq!(Vec::from_iter(app.take().iter().map(|body| &body["data"])), [&expected]);

    app.run("delete from orders where id > 60");
    app.take();
    assert_eq!(app.one::<i64>("select firemoot.backfill('orders', 'orders.id <= 40')"), 40);
    assert!(
        app.take().iter().all(|body| body["data"]["table"] == "orders" && body["data"]["record"]["card"].is_null())
    );

    // The library is first loaded on these connections by the write, after the SET has reached them.
    let fresh = citus.coordinator().session_as("app");
    fresh.run(&format!(
        "select firemoot.mute(); {}; select firemoot.unmute(); {}",
        insert_orders(300, 320),
        insert_orders(400, 401)
    ));
    app.run("select firemoot.unwatch('orders')");
    app.run(&insert_orders(500, 520));
    assert_eq!(app.take().len(), 2);
}

#[test]
fn every_kind_of_citus_table_emits_once() {
    let citus = Citus::new();
    let app = citus.coordinator().session_as("app");
    app.sink("");
    let long = "a_table_whose_name_is_so_long_that_citus_has_to_cut_its_shards";
    let kinds = [
        ("plans", "", "select create_reference_table('plans')".to_string()),
        ("notes", "", "alter table notes add foreign key (id) references plans".into()),
        ("plain", "", "select".into()),
        (long, "", format!("select create_distributed_table('{long}', 'id')")),
        (
            "twice",
            "",
            "set local citus.shard_replication_factor = 2; select create_distributed_table('twice', 'id')".into(),
        ),
        (
            "parted",
            "partition by hash (id)",
            "select create_distributed_table('parted', 'id');
          create table parted_all partition of parted for values with (modulus 1, remainder 0)"
                .into(),
        ),
    ];
    for (table, partitioning, distribute) in kinds {
        app.run(&format!("create table {table} (id int primary key) {partitioning}"));
        app.run(&distribute);
        app.run(&format!("select firemoot.watch('{table}', condition => 'new.id > 0')"));
        app.run(&format!("insert into {table} select generate_series(0, 10)"));
        assert_eq!(app.one::<i64>(&format!("select firemoot.backfill('{table}')")), 10, "{table}");
        let bodies = app.take();
        assert_eq!(bodies.len(), 20, "{table}");
        assert!(bodies.iter().all(|body| body["data"]["table"] == table), "{bodies:?}");
    }
    for (table, other) in [("twice", "plans"), ("plain", "twice"), (long, "parted")] {
        let backfill = format!("select firemoot.backfill('{table}', 'id in (select id from {other} where id < 4)')");
        assert_eq!((app.one::<i64>(&backfill), app.take().len()), (3, 3));
    }
    assert_eq!(app.count("firemoot.watches"), 6);
    assert_eq!(app.problem("broken wiring"), None);

    // A write that enters at a worker is no different, and neither is a new number of shards.
    citus.node(2).session_as("app").run("insert into plans values (11)");
    app.run(&format!(
        "set citus.enable_unsafe_triggers = on; select alter_distributed_table('{long}', shard_count => 3, cascade_to_colocated => false)"
    ));
    app.run(&format!("insert into {long} values (11)"));
    assert_eq!(app.take_types(), ["plans.created", &format!("{long}.created")]);
}

#[test]
fn what_cannot_work_is_refused_when_it_is_wired_and_writes_go_on() {
    let citus = Citus::new();
    let (app, db) = (citus.app_with_orders(), citus.coordinator());
    let endpoint = app.sink("");
    app.run("create function tenant_of(id bigint) returns text language sql stable return id::text");
    app.run("select firemoot.watch('orders', exclude => '{card}')");
    app.run("create table plans (id int primary key); select create_reference_table('plans')");
    app.run("create table notes (id int); insert into notes values (1); select firemoot.watch('notes')");
    app.run("create table channels (cid text primary key); select create_reference_table('channels')");
    db.run("create role plain; create table theirs (id int); alter table theirs owner to plain");
    db.run("select create_distributed_table('theirs', 'id')");

    let refusals = [
        ("select firemoot.watch('orders', project => 'tenant_of(id)')", "not immutable"),
        ("select firemoot.watch('orders', payload => $$current_setting('app.user')$$)", "current_setting"),
        ("select firemoot.create_endpoint('http://127.0.0.1:1/'); insert into orders values (1)", "Commit the change"),
        ("do $$ begin perform firemoot.backfill('orders'); truncate orders; end $$", "distributed deadlock"),
        ("select firemoot.backfill('orders', $$status = current_setting('app.user', true)$$)", "current_setting"),
        ("do $$ begin perform firemoot.mute(); exception when no_data_found then end $$", "inside a savepoint"),
        (
            "do $$ begin begin perform firemoot.create_endpoint('http://127.0.0.1:1/'); exception when no_data_found then end;
             insert into orders values (1); end $$",
            "Commit the change",
        ),
        ("select firemoot.attach_chat('public')", "is a Citus table"),
        ("alter table orders drop card", "call firemoot.unwatch"),
        ("alter table notes add foreign key (id) references plans", "Call firemoot.unwatch first"),
        (
            "set local citus.enable_unsafe_triggers = on; select create_distributed_table('notes', 'id')",
            "Call firemoot.unwatch first",
        ),
        ("select firemoot.mute(session => true)", "in each transaction"),
        ("select firemoot.watch('orders', 'again'); select firemoot.backfill('again')", "Commit first"),
        (
            &format!(
                "select firemoot.update_endpoint('{endpoint}', suspended => false); select firemoot.requeue_all('{endpoint}')"
            ),
            "Commit the change first",
        ),
    ];
    for (statement, advice) in refusals {
        assert_mentions(&app.error(statement), &[advice]);
    }
    assert_mentions(&db.error("select firemoot.watch('theirs')"), &["GRANT firemoot_admin TO plain"]);
    assert_mentions(&db.error("alter table orders owner to plain"), &["GRANT firemoot_admin TO plain"]);
    for statement in ["select firemoot.create_endpoint('http://127.0.0.1:1/')", "select firemoot.watch('plans')"] {
        assert_mentions(&citus.node(1).error(statement), &["Connect to the coordinator"]);
    }

    for statement in [
        "begin",
        "select firemoot.unwatch('orders')",
        "alter table orders drop card",
        "select firemoot.watch('orders')",
        "commit",
    ] {
        app.run(statement);
    }
    app.run("insert into orders values (1, 'new'); insert into notes values (2)");
    assert_eq!(app.take_types(), ["orders.created", "notes.created"]);
}

#[test]
fn a_change_is_seen_by_its_own_transactions_writes_or_made_after_them() {
    let citus = Citus::new();
    let (app, db) = (citus.app_with_orders(), citus.coordinator());
    app.run("select firemoot.watch('orders')");
    let create = "select firemoot.create_endpoint('http://127.0.0.1:1/')";
    db.session_as("installer").run(&format!("{create}; {}", insert_orders(1, 10)));
    app.run(&format!("{}; {create}", insert_orders(11, 20)));
    app.run(&format!("begin; savepoint inner_part; {create}; release inner_part; commit"));
    assert_eq!(app.take().len(), 20);
}

#[test]
fn the_portable_install_refuses_to_watch_shards() {
    let citus = Citus::of(vec![Cluster::new(SETTINGS), Cluster::new(SETTINGS)]);
    let db = citus.coordinator();
    output_of(&mut firemoot(&["install", "--database-url", &db.url()]));
    db.sink("");
    db.run("create table orders (id int); select create_distributed_table('orders', 'id')");
    assert_mentions(&db.error("select firemoot.watch('orders')"), &["Only the firemoot extension"]);
    db.run("create table plain (id int); select firemoot.watch('plain'); insert into plain values (1)");
    assert_eq!(db.take_types(), ["plain.created"]);
}

#[test]
fn the_manuals_example_runs() {
    let citus = Citus::of(Vec::from_iter((0..3).map(|_| Cluster::new(SETTINGS))));
    let page = std::fs::read_to_string(checkout().join("docs/citus.md")).unwrap();
    page.split("```sql").skip(1).for_each(|rest| _ = citus.coordinator().psql(rest.split("```").next().unwrap()));
    assert_eq!(citus.coordinator().take_types(), ["orders.created"]);
}
