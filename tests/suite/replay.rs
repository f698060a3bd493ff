//! `requeue`, `requeue_all` and `discard`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use firemoot_tests::*;

#[test]
fn a_requeued_delivery_keeps_its_id_and_bytes_and_gets_the_whole_ladder() {
    let status = Arc::new(AtomicU16::new(500));
    let answer = status.clone();
    let (db, receiver) = (Database::create(), Receiver::new(move |_| Reply::Status(answer.load(SeqCst))));
    db.endpoint(&receiver, "retry_schedule => '{0}'");
    let _dispatcher = db.dispatcher();
    db.emit(1);
    for (ends_as, attempts_so_far) in [("dead", 2), ("dead", 4), ("delivered", 5), ("delivered", 6)] {
        db.wait_for(&format!("select count(*) = {attempts_so_far} from firemoot.attempts"));
        db.wait_for_status(ends_as, 1);
        status.store(if attempts_so_far < 4 { 500 } else { 204 }, SeqCst);
        assert!(attempts_so_far == 6 || db.holds("select firemoot.requeue(id) from firemoot.deliveries"));
    }
    let requests = receiver.requests();
    assert_eq!(requests.iter().map(|request| request.header("x-webhook-attempt")).collect::<String>(), "121211");
    assert!(requests.iter().all(|request| request.id() == requests[0].id() && request.body == requests[0].body));
    assert!(db.holds("select last_success_at is not null from firemoot.endpoint_stats"));
}

#[test]
fn a_waiting_delivery_is_due_at_once_and_one_in_flight_is_left_alone() {
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::Status(500)));
    db.endpoint(&receiver, "timeout => '60s'");
    let _dispatcher = db.dispatcher();
    db.emit(1);
    db.wait_for("select attempts = 1 and last_status = 500 from firemoot.deliveries");
    receiver.hold(true);
    assert!(db.holds("select firemoot.requeue(id) from firemoot.deliveries"));
    receiver.wait_for(2);
    assert!(db.holds("select status = 'processing' and not firemoot.requeue(id) and not firemoot.discard(id) from firemoot.deliveries"));
    let unknown = uuid::Uuid::max().to_string();
    assert_mentions(&db.error(&format!("select firemoot.requeue('{unknown}')")), &["P0002", &unknown]);
    assert!(!db.holds(&format!("firemoot.discard('{unknown}')")));
}

#[test]
fn requeue_all_takes_the_dead_letters_that_match() {
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::Status(500)));
    let first = db.endpoint(&receiver, "retry_schedule => '{}'");
    db.endpoint(&receiver, "retry_schedule => '{}', project => 'p', internal => true");
    db.run("select firemoot.emit(type, '1', project) from unnest('{a,b}'::text[]) type, unnest('{default,p}'::text[]) project");
    let between = db.text("select clock_timestamp()::text");
    db.run("select firemoot.emit('a', '1')");
    let dispatcher = db.dispatcher();
    db.wait_for_status("dead", 5);
    dispatcher.stop();
    db.run("select firemoot.emit('a', '1')");

    let filters = [
        (format!("endpoint => '{first}'"), 3),
        ("project => 'p'".into(), 2),
        ("project => 'p', event_type => 'a'".into(), 1),
        (format!("since => '{between}'"), 1),
        (format!("until => '{between}'"), 4),
        ("since => '-infinity', until => 'infinity'".into(), 5),
    ];
    for (filter, matches) in filters {
        db.run("begin");
        assert_eq!(db.one::<i64>(&format!("select firemoot.requeue_all({filter})")), matches, "{filter}");
        assert_eq!(db.count("firemoot.deliveries where status = 'pending' and attempts = 0"), matches + 1);
        db.run("rollback");
    }
    assert_mentions(&db.error("select firemoot.requeue_all()"), &["at least one filter"]);
    assert_mentions(&db.error("select firemoot.requeue_all(gen_random_uuid())"), &["no endpoint"]);
}

#[test]
fn a_body_is_stored_once_and_goes_with_its_last_delivery() {
    let db = Database::create();
    let endpoints = [db.sink(""), db.sink(""), db.sink("")];
    db.run("select firemoot.emit('t', '\"personal data\"')");
    let copies = || db.dump(&["--data-only"]).matches("personal data").count();
    let discard =
        |endpoint| format!("select firemoot.discard(id) from firemoot.deliveries where endpoint_id = '{endpoint}'");
    db.run(&discard(endpoints[0]));
    assert_eq!((copies(), db.count("firemoot.deliveries where body like '%personal data%'")), (1, 2));

    // Neither of these sees the other's discard.
    let (first, second) = (db.session(), db.session());
    let (blocked, last) = (format!("cardinality(pg_blocking_pids({})) > 0", second.pid()), discard(endpoints[2]));
    first.run(&format!("begin; {}", discard(endpoints[1])));
    let racing = std::thread::spawn(move || second.run(&last));
    db.wait_for(&blocked);
    first.run("commit");
    racing.join().unwrap();
    assert_eq!(copies(), 0);
}
