//! The coordinator's views and functions cover the cluster, and its changes reach every node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use firemoot_tests::*;
use serde_json::{Value, json};

use crate::{Citus, SETTINGS, insert_orders, spare_node};

#[test]
fn the_coordinator_shows_and_requeues_the_workers_dead_letters() {
    let (citus, is_mended) = (Citus::new(), Arc::new(AtomicBool::new(false)));
    let (app, db, mended) = (citus.app_with_orders(), citus.coordinator(), is_mended.clone());
    let receiver = Receiver::new(move |_| Reply::Status(if mended.load(Relaxed) { 200 } else { 500 }));
    let endpoint = app.endpoint(&receiver, "retry_schedule => '{}', project => 'default'");
    app.run("select firemoot.watch('orders'), firemoot.configure('keep_events', '1 h'), firemoot.configure('failing_after', '0')");
    db.run("create role sender login in role firemoot_dispatcher");
    let mut dispatcher = Process::dispatcher(db.dispatch_through("sender", db.cluster.port).args([
        "--environment",
        "live",
        "--admin-listen",
        "0",
    ]));
    app.run(&insert_orders(1, 30));
    let keyed = citus.node(1).text("select firemoot.emit('a.b', '{}', idempotency_key => 'once')");

    app.wait_for_status("dead", 31);
    app.wait_for("select state = 'failing' and last_error is not null from firemoot.endpoints");
    let totals = "select (select dead from firemoot.backlog), (select dead as own from firemoot.endpoint_stats),
                         (select sum(failed) as failed from firemoot.activity), (select count(*) as attempts from firemoot.attempts),
                         (select failing from firemoot.trouble where scope = 'default')";
    assert_eq!(app.rows(totals), json!([{"dead": 31, "own": 31, "failed": 31, "attempts": 31, "failing": 1}]));
    assert_eq!(app.count(&format!("firemoot.deliveries_of('{keyed}')")), 1);
    assert_mentions(&app.problem("dead letters").unwrap(), &[&format!("On worker 127.0.0.1:{}", citus.0[2].port)]);
    let metrics = fetch("GET", &dispatcher.address_of("metrics are at"), &[], "").body;
    assert_mentions(
        &metrics,
        &[
            "firemoot_dead_letters{database=\"postgres\"} 31",
            &format!("firemoot_database_up{{database=\"127.0.0.1:{}/postgres\"}} 1", citus.0[2].port),
        ],
    );

    // The dashboard's pages and the API's lists come from this.
    let (mut found, mut before) = (Vec::new(), Value::Null);
    while found.is_empty() || !before.is_null() {
        let page = app.rows(&format!(
            "select * from firemoot_private.find_deliveries(null, '{}', 7, '1 min')",
            json!({"before": before})
        ));
        found.extend(page[0]["ids"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().to_owned()));
        before = page[0]["reached"].clone();
    }
    assert_eq!(found, app.all::<String>("select id::text from firemoot.deliveries order by deliveries.id desc"));

    is_mended.store(true, Relaxed);
    app.run("begin; select firemoot.discard_all(since => '-infinity'); rollback");
    assert_eq!(
        app.all::<bool>("select firemoot.requeue(id) from (select id from firemoot.dead_letters limit 11) chosen"),
        [true; 11]
    );
    assert_mentions(&app.error("select firemoot.requeue(gen_random_uuid())"), &["there is no delivery"]);
    assert_eq!(app.one::<i64>(&format!("select firemoot.requeue_all('{endpoint}')")), 20);
    app.wait_for_status("delivered", 31);
    app.wait_for("select bool_and(ok) from firemoot.health");
    assert!(receiver.requests().iter().all(|request| request.is_signed_by(SECRET)));

    let late = app.sink("events => '{orders.*}'");
    assert_eq!(app.one::<i64>(&format!("select firemoot.replay('{late}')")), 30);
    assert!(app.holds("firemoot.forget_key('once')") && !app.holds("firemoot.forget_key('once')"));
    let events = app.count("firemoot.events");
    assert_eq!(app.one::<i64>("select firemoot.discard_all(since => '-infinity')"), 61 + events);
    dispatcher.stop();
}

#[test]
fn discarding_on_the_workers_keeps_up_with_a_running_dispatcher() {
    let (citus, receiver) = (Citus::new(), Receiver::slow(5));
    let app = citus.app_with_orders();
    let endpoint = app.endpoint(&receiver, "max_in_flight => 8");
    app.run("select firemoot.watch('orders')");
    app.run(&insert_orders(1, 20_000));
    let _dispatcher = citus.coordinator().dispatcher();
    receiver.wait_for(100);
    assert_eq!(app.one::<i64>(&format!("select firemoot.discard_all('{endpoint}')")), 20_000);
    assert_eq!(app.count("firemoot.deliveries"), 0);
}

#[test]
fn changes_reach_every_node_at_commit_and_one_that_joins_or_returns_later() {
    let (citus, added) = (Citus::new(), spare_node());
    let (app, db) = (citus.app_with_orders(), citus.coordinator());
    let (kept, gone) = (app.sink("name => 'a', timeout => '90 s'"), app.sink("name => 'b'"));
    app.run("select firemoot.watch('orders'), firemoot.define_event('a.b', example => '{\"b\": 1, \"a\": 2}')");
    app.run("begin; select firemoot.configure('paused', 'true'); rollback");
    let copy = "select (select json_agg(e order by id) as endpoints from (select id, name, url, state, timeout, header_names from firemoot.endpoints) e),
                       (select json_agg(s order by name) as settings from firemoot.settings s),
                       (select json_agg(t order by type) as types from firemoot.event_types t)";
    assert_eq!(citus.node(1).rows(copy), db.rows(copy));

    let worker = format!("'127.0.0.1', {}", citus.0[2].port);
    db.run(&format!("select citus_drain_node({worker}, 'block_writes')"));
    db.run(&format!("select citus_disable_node({worker}, synchronous => true)"));
    assert_mentions(&app.problem("workers").unwrap(), &["is disabled"]);
    app.run(&format!("set datestyle = 'sql, dmy'; set intervalstyle = sql_standard; select firemoot.delete_endpoint('{gone}');
                      select firemoot.update_endpoint('{kept}', name => 'b', headers => '{{\"X-A\": \"1\"}}', suspended => true);
                      select firemoot.configure('keep_dead', '3 days')"));
    db.run(&format!("select citus_activate_node({worker})"));
    citus.add(&added);
    let added = Database::open(&added, "postgres");
    assert_mentions(&added.error("select firemoot.emit('a.b', '{}')"), &["replicate_reference_tables"]);
    assert_mentions(&app.problem("workers").unwrap(), &["replicate_reference_tables"]);

    db.run("select replicate_reference_tables('force_logical')");
    for node in [&citus.node(1), &citus.node(2), &added] {
        assert_eq!(node.rows(copy), citus.node(1).rows(copy));
        assert_eq!(
            node.rows("select name, state from firemoot.endpoints"),
            json!([{"name": "b", "state": "suspended"}])
        );
    }
    added.emit(2);
    assert_mentions(&app.error("table firemoot.backlog"), &["do not cover it yet"]);
    assert_eq!(app.one::<i64>("select firemoot.discard_all(containing => '\"n\" : 2')"), 1);
    app.wait_for_status("pending", 1);
    assert_eq!(app.problem("workers"), None);
}

#[test]
fn nodes_that_want_passwords_are_reached_and_no_secret_is_logged_or_dumped() {
    let (citus, receiver) = (Citus::new(), Receiver::ok());
    let db = citus.coordinator();
    db.run("create role reader login; create table theirs (id int); select create_distributed_table('theirs', 'id')");
    citus.0.iter().for_each(|node| {
        node.superuser().run("alter default privileges for role installer grant select on tables to reader")
    });
    for role in ["postgres", "installer"] {
        db.run(&format!("alter role {role} password 'between it''s nodes'"));
    }
    for node in &citus.0 {
        node.superuser()
            .run(r"insert into pg_dist_authinfo select 0, rolname, $$password='between it\'s nodes'$$ from pg_roles where rolsuper");
        std::fs::write(
            node.data().join("pg_hba.conf"),
            "local all all trust\nhost all reader 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n",
        )
        .unwrap();
        node.superuser().run("alter system set log_statement = 'all'");
        node.superuser().run("select pg_reload_conf()");
    }
    let db = citus.coordinator();
    let secret = db.text(&format!("select secret from firemoot.create_endpoint('{}')", receiver.url()));
    let url = db.url().replace("postgres@", "postgres:between%20it's%20nodes@");
    let _dispatcher =
        Process::dispatcher(&mut firemoot(&["dispatch", "--database-url", &url, "--allow-network", "127.0.0.1"]));
    citus.node(2).emit(1);
    db.wait_for_status("delivered", 1);
    assert!(receiver.wait_for(1)[0].is_signed_by(&secret));
    assert!(citus.0.iter().all(|node| !node.log().contains(&secret)));
    let copy = db
        .text("select shard_name(logicalrelid, shardid) from pg_dist_shard where logicalrelid::text like 'firemoot%'");
    for node in 0..3 {
        assert_mentions(&citus.node(node).session_as("reader").error(&format!("table {copy}")), &["permission denied"]);
    }
    assert!(db.session_as("reader").holds("select count(table_size) > 0 from citus_tables"));
    let dump = output_of(citus.0[0].program("pg_dump").args(["--schema-only", &citus.0[0].socket_url("postgres")]));
    assert!(!dump.contains("between it") && !dump.contains("firemoot_worker"));
}

#[test]
fn a_cluster_of_the_last_release_is_updated_and_shares_the_endpoints_that_it_had() {
    let (nodes, _roots): (Vec<_>, Vec<_>) = (0..2).map(|_| Cluster::released(RELEASED[0], SETTINGS)).unzip();
    let (mut citus, receiver) = (Citus::of(nodes), Receiver::ok());
    citus.coordinator().run("create extension firemoot");
    citus.coordinator().endpoint(&receiver, "");
    citus.coordinator().emit(1);
    for node in &mut citus.0 {
        node.stop("INT");
        node.use_binaries(&provided("FIREMOOT_PG_BIN"));
        node.start();
    }
    let db = citus.coordinator();
    db.run("alter extension firemoot update");
    db.run("create table orders (id bigint primary key, status text, card text); select create_distributed_table('orders', 'id')");
    db.run("select firemoot.watch('orders')");
    db.run(&insert_orders(1, 5));
    let _dispatcher = db.dispatcher();
    db.wait_for_status("delivered", 6);
}
