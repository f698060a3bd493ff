//! A killed worker, an added one and a rebalance, while writers go on.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use firemoot_tests::*;

use crate::{Citus, insert_orders, spare_node};

const MOST_ROWS: i64 = 200_000;

#[test]
fn a_killed_worker_and_a_rebalance_under_load_lose_nothing_and_add_nothing() {
    let (citus, added, receiver) = (Citus::new(), spare_node(), Receiver::ok());
    let (app, db) = (citus.app_with_orders(), citus.coordinator());
    app.endpoint(&receiver, "timeout => '1 s'");
    app.run("create table plans (id bigint primary key); select create_reference_table('plans')");
    app.run("select firemoot.watch('orders', exclude => '{card}'), firemoot.watch('plans')");
    let mut dispatcher = db.dispatcher();
    let (next, is_done, url) = (AtomicI64::new(0), AtomicBool::new(false), db.url_as("app"));

    // A write may fail while a worker is away. What counts is what the tables hold in the end.
    let write = |rows: i64| {
        let session = Session::open(&url);
        while !is_done.load(Relaxed) && next.load(Relaxed) < MOST_ROWS {
            let id = next.fetch_add(rows, Relaxed);
            let statement = match rows {
                1 if id % 10 == 0 => format!("insert into plans values ({id})"),
                1 => format!("insert into orders values ({id}, 'new', 'private')"),
                _ => format!(
                    "begin; {}; {}",
                    insert_orders(id, id + rows - 1),
                    if id % 3 == 0 { "rollback" } else { "commit" }
                ),
            };
            if session.try_run(&statement).is_err() {
                session.run("rollback");
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        }
    };
    let more_arrive = || _ = receiver.wait_for(receiver.count() + 300);
    std::thread::scope(|scope| {
        let _writers = [1, 5].map(|rows| scope.spawn(move || write(rows)));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            more_arrive();
            citus.0[1].stop("QUIT");
            assert_mentions(
                &app.problem("workers").unwrap(),
                &[&format!("127.0.0.1:{} cannot be read", citus.0[1].port)],
            );
            receiver.wait_for(receiver.count() + 20);
            citus.0[1].start();
            more_arrive();
            citus
                .node(1)
                .wait_for("not exists (select from pg_prepared_xacts where prepared < now() - interval '1 s')");

            citus.add(&added);
            citus.coordinator().run("select rebalance_table_shards(rebalance_strategy => 'by_shard_count', shard_transfer_mode => 'force_logical')");
            dispatcher.wait_for_log(&format!("127.0.0.1:{}", added.port));
            more_arrive();
        }));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });

    let stored =
        BTreeSet::from_iter(citus.coordinator().all::<i64>("select id from orders union all select id from plans"));
    app.wait_for_status("delivered", stored.len());
    assert_eq!(app.count("firemoot.deliveries"), stored.len() as i64);
    let id_of = |request: &Request| request.json()["data"]["record"]["id"].as_i64().unwrap();
    assert_eq!(BTreeSet::from_iter(receiver.requests().iter().map(id_of)), stored);
    assert!(Database::open(&added, "postgres").count("firemoot.deliveries") > 0);

    let worker = format!("'127.0.0.1', {}", added.port);
    db.run(&format!("select citus_drain_node({worker}, 'block_writes')"));
    db.run(&format!("select citus_remove_node({worker})"));
    dispatcher.wait_for_log("a worker has left the cluster");
    drop(added);
    Session::open(&url).run(&insert_orders(-10, -1));
    until("the last rows", || receiver.requests().iter().filter(|request| id_of(request) < 0).count() == 10);
    app.wait_for("select bool_and(ok) from firemoot.health");
    dispatcher.stop();
}
