//! Several dispatchers, and dispatchers that stop, freeze or die.

use std::collections::HashSet;

use firemoot_tests::*;

pub fn distinct_ids(receiver: &Receiver) -> usize {
    receiver.requests().iter().map(Request::id).collect::<HashSet<_>>().len()
}

#[test]
fn three_dispatchers_drain_without_a_duplicate() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "");
    let names = ["a", "b", "c"];
    let _dispatchers = names.map(|name| Process::dispatcher(db.dispatch().args(["--api-key-id", name])));
    db.emit(20_000);
    db.wait_for_status("delivered", 20_000);
    assert_eq!((receiver.count(), distinct_ids(&receiver)), (20_000, 20_000));
    assert_eq!(
        receiver.requests().iter().map(|request| request.header("x-api-key")).collect::<HashSet<_>>(),
        names.into()
    );
}

#[test]
fn a_killed_dispatchers_deliveries_are_taken_over_unspent() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "retry_schedule => '{}', timeout => '10s'");
    let dispatchers = ["victim", "b", "c"].map(|name| Process::dispatcher(db.dispatch().args(["--api-key-id", name])));
    receiver.hold(true);
    db.emit(20_000);
    until("the victim to send", || receiver.requests().iter().any(|request| request.header("x-api-key") == "victim"));
    dispatchers[0].signal("KILL");
    let killed_at = db.text("select clock_timestamp()::text");
    receiver.hold(false);

    db.wait_for_status("delivered", 20_000);
    assert_eq!(distinct_ids(&receiver), 20_000);
    assert!(receiver.count() > 20_000);
    assert!(db.holds(&format!(
        "select max(started_at) < timestamptz '{killed_at}' + '40 s' and max(attempt) = 1 from firemoot.attempts"
    )));
}

#[test]
fn a_late_result_does_not_overwrite_a_newer_one() {
    let db = Database::create();
    let receiver =
        Receiver::new(|request| if request.header("x-api-key") == "frozen" { Reply::Hang } else { Reply::Status(200) });
    db.endpoint(&receiver, "retry_schedule => '{}', timeout => '3s'");
    let frozen = Process::dispatcher(db.dispatch().args(["--api-key-id", "frozen"]));
    db.emit(12);
    receiver.wait_for(8);
    frozen.signal("STOP");
    let _other = db.dispatcher();
    db.wait_for_status("delivered", 12);

    frozen.signal("CONT");
    frozen.stop();
    assert_eq!((db.count("firemoot.deliveries where status = 'delivered'"), db.count("firemoot.attempts")), (12, 12));
    assert_eq!(receiver.count(), 20);
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_hands_back_the_rest() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    receiver.hold(true);
    db.endpoint(&receiver, "timeout => '60s'");
    db.emit(100);
    let mut dispatcher = db.dispatcher();
    receiver.wait_for(8);
    dispatcher.signal("TERM");
    db.wait_for_status("pending", 92);
    dispatcher.wait_for_log("stopping");
    assert!(dispatcher.is_running());
    receiver.hold(false);
    assert_eq!(dispatcher.wait().code(), Some(0));
    assert_eq!((receiver.count(), db.count("firemoot.deliveries where status = 'delivered'")), (8, 8));
    assert_eq!(db.count("firemoot.deliveries where status = 'pending' and attempts = 0"), 92);
}

#[test]
fn two_dispatchers_restarted_in_turn_send_no_duplicate() {
    let (db, receiver) = (Database::create(), Receiver::slow(2));
    db.endpoint(&receiver, "");
    let mut dispatchers = std::collections::VecDeque::from([db.dispatcher(), db.dispatcher()]);
    for round in 0..6 {
        db.emit(2000);
        receiver.wait_for(round * 2000 + 200);
        dispatchers.pop_front().unwrap().stop();
        dispatchers.push_back(db.dispatcher());
    }
    db.wait_for_status("delivered", 12_000);
    assert_eq!((receiver.count(), distinct_ids(&receiver)), (12_000, 12_000));
}

#[test]
fn the_worker_lives_as_long_as_a_dispatcher_and_reminders() {
    let db = Database::with_extension();
    let workers = "pg_stat_activity where backend_type = 'firemoot worker' and datname = current_database()";
    let failing = "select \"check\" from firemoot.health where not ok order by 1";
    assert_eq!(db.all::<String>(failing), ["dispatcher seen"]);
    db.ask_for_worker();
    assert_eq!(db.all::<String>(failing), ["dispatcher seen", "worker running"]);

    let dispatchers = [db.dispatcher(), db.dispatcher()];
    db.wait_for("select bool_and(ok) from firemoot.health");
    let first: i32 = db.one(&format!("select pid from {workers}"));
    db.run(&format!("select pg_terminate_backend({first})"));
    db.wait_for(&format!("select count(*) = 1 and min(pid) <> {first} from {workers}"));
    db.run("select firemoot.configure('unread_reminder_interval', null)");
    db.wait_for(&format!("select count(*) = 0 from {workers}"));
    db.ask_for_worker();
    db.wait_for(&format!("select count(*) = 1 from {workers}"));

    dispatchers.into_iter().for_each(Process::stop);
    let (cluster, name) = (db.cluster, db.name.clone());
    drop(db);
    cluster.superuser().run(&format!("drop database {name}"));
}

/// The index pages and entries that a dispatcher reads for each event of a burst, with statistics from when the queue held `held`.
fn pages_for_each_event(options: &str, held: usize) -> usize {
    const EVENTS: usize = 10_000;
    let (cluster, receiver) = (Cluster::new("autovacuum = off"), Receiver::ok());
    let db = cluster.database();
    db.endpoint(&receiver, options);
    let emit = |count: usize| {
        db.session().run(&format!(
            "select count(firemoot.emit('a.b', to_json(repeat('x', 900)), ordering_key => (n / 2)::text))
             from generate_series(1, {count}) n"
        ))
    };
    emit(50);
    db.run("select firemoot.discard_all(since => '-infinity')");
    emit(held);
    db.run("vacuum analyze");
    let dispatcher = db.dispatcher();
    emit(2);
    db.wait_for_status("delivered", held + 2);
    emit(EVENTS);
    // Reading the views would count too.
    let mut arrived = 0;
    until("every event", || {
        arrived += receiver.take().iter().map(|request| request.body.matches("a.b").count()).sum::<usize>();
        arrived == held + 2 + EVENTS
    });
    dispatcher.stop();
    db.wait_for("not exists (select from pg_stat_activity where application_name = 'firemoot')");
    let sql = "select sum(idx_blks_hit + idx_blks_read + idx_tup_read)::bigint from pg_statio_user_indexes join pg_stat_user_indexes using (indexrelid)";
    db.one::<i64>(sql) as usize / EVENTS
}

#[test]
fn plans_from_when_the_tables_were_small_read_no_more_of_them_once_they_are_large() {
    for (options, most) in
        [("", 100), ("ordered => true", 200), ("ordered => true, batch_size => 5, batch_wait => '10 ms'", 600)]
    {
        for held in [0, 4] {
            let pages = pages_for_each_event(options, held);
            assert!((1..most).contains(&pages), "{pages} pages and entries with {options}, after {held}");
        }
    }
}
