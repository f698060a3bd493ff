//! An endpoint that is struggling is held, and probed until it is back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::Duration;

use firemoot_tests::*;

/// A receiver that answers with whatever status is stored.
pub fn switchable(status: u16) -> (Receiver, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let answer = status.clone();
    (Receiver::new(move |_| Reply::Status(answer.load(SeqCst))), status)
}

#[test]
fn a_receiver_with_a_rate_limit_loses_nothing_and_is_hardly_asked_in_vain() {
    let receiver = Receiver::limited_to(50);
    let db = Database::create();
    db.endpoint(&receiver, "retry_schedule => '{0.1, 0.1, 0.1, 0.1}'");
    db.emit(600);
    let _dispatchers = [db.dispatcher(), db.dispatcher()];
    db.wait_for_status("delivered", 600);
    assert!(receiver.count() <= 780, "{} requests", receiver.count());
    assert_eq!(db.count("firemoot.attempts"), receiver.count() as i64);
}

#[test]
fn large_bodies_that_were_claimed_before_a_hold_are_not_sent_during_it() {
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::with(429, "Retry-After: 600\r\n", b"")));
    db.endpoint(&receiver, "");
    db.run("select count(firemoot.emit('big', to_json(repeat('x', 1000000)))) from generate_series(1, 6)");
    let link = Link::to(db.cluster.port);
    link.slow_to(500_000);
    let _dispatcher = Process::dispatcher(&mut db.dispatch_through("postgres", link.port));
    db.wait_for("select held_until is not null from firemoot.endpoints");
    assert!(db.holds("select processing > 0 from firemoot.backlog"));
    link.slow_to(0);
    db.wait_for("select processing = 0 from firemoot.backlog");
    assert_eq!(receiver.count(), 1);
}

#[test]
fn retry_after_holds_the_endpoint_for_up_to_an_hour_and_a_test_a_requeue_or_a_new_url_probes_at_once() {
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::with(503, "Retry-After: 7200\r\n", b"")));
    let endpoint = db.endpoint(&receiver, "");
    let _dispatchers = [db.dispatcher(), db.dispatcher()];
    let wait_for_hold = |attempts: usize| {
        db.wait_for(&format!("select count(*) = {attempts} from firemoot.attempts"));
        assert!(db.holds("select held_until - now() between '59 min' and '1 h' from firemoot.endpoints"));
    };
    db.emit(1);
    wait_for_hold(1);
    let first = receiver.requests()[0].id().to_owned();
    db.emit(50);

    let test = db.text(&format!("select firemoot.test_endpoint('{endpoint}')::text"));
    wait_for_hold(2);
    db.run(&format!("select firemoot.requeue('{first}')"));
    wait_for_hold(3);
    assert_eq!(receiver.requests().iter().map(Request::id).collect::<Vec<_>>(), [&first, &test, &first]);

    let mended = Receiver::ok();
    db.run(&format!("select firemoot.update_endpoint('{endpoint}', url => '{}')", mended.url()));
    db.wait_for_status("delivered", 50);
    assert_eq!(
        db.one::<i64>(&format!(
            "select firemoot.requeue_all('{endpoint}', event_type => 'test.event', waiting => true)"
        )),
        1
    );
    db.wait_for_status("delivered", 51);
    assert!(db.holds(&format!("select attempts = 2 from firemoot.deliveries where id = '{first}'")));
    assert!(db.holds("select held_until is null from firemoot.endpoints"));
}

#[test]
fn a_backlog_waits_unspent_for_a_receiver_that_is_down_and_then_ramps_up() {
    let (db, port) = (Database::create(), free_port());
    db.endpoint_at(&format!("http://127.0.0.1:{port}/"), "max_in_flight => 200");
    db.emit(30_000);
    let _dispatcher = db.dispatcher();
    db.wait_for("select count(*) > 0 and max(started_at) - min(started_at) > '2 s' from firemoot.attempts");
    let spent = db.count("firemoot.attempts");
    assert!(spent < 300, "{spent} attempts");

    let receiver = Receiver::at(([127, 0, 0, 1], port).into());
    receiver.wait_for(20);
    db.wait_for(&format!("select count(*) >= 30000 - {spent} - 5 from firemoot.deliveries where status = 'delivered'"));
    let overlapping_the_first = "select count(*) from (select * from firemoot.attempts where error is null order by started_at limit 20) a,
         lateral (select from firemoot.attempts b where b.error is null and b.started_at between a.started_at and a.started_at + a.duration) b
         group by a.delivery_id order by min(a.started_at) limit 2";
    let overlaps = db.all::<i64>(overlapping_the_first);
    assert!(overlaps[0] == 1 && overlaps[1] <= 4, "{overlaps:?}");
}

#[test]
fn a_lone_delivery_keeps_to_its_schedule_and_is_never_held() {
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::Status(503)));
    db.endpoint(&receiver, "retry_schedule => '{0, 0, 0, 0, 0, 0, 0, 0, 0}'");
    let _dispatcher = db.dispatcher();
    db.emit(1);
    db.wait_for_status("dead", 1);
    assert!(receiver.count() == 10 && db.holds("select held_until is null from firemoot.endpoints"));
}

#[test]
fn events_that_a_receiver_always_fails_on_do_not_starve_the_others() {
    let db = Database::create();
    let receiver = Receiver::new(|request| match request.header("x-firemoot-event") {
        "hangs" => Reply::Hang,
        "is.refused" => Reply::Status(503),
        _ => Reply::Status(200),
    });
    db.endpoint(&receiver, "timeout => '1s'");
    db.run("select firemoot.emit('hangs', '1') from generate_series(1, 12)");
    db.run("select firemoot.emit('is.refused', '1') from generate_series(1, 12)");
    db.run(
        "select firemoot.emit(case when n % 10 = 0 then 'hangs' else 'fine' end, '1') from generate_series(1, 501) n",
    );
    let _dispatcher = db.dispatcher();
    db.wait_for_status("delivered", 451);
}

#[test]
fn a_receiver_that_serves_one_at_a_time_times_out_only_in_the_first_round() {
    let receiver = Receiver::one_at_a_time(Duration::from_millis(1000));
    let db = Database::create();
    db.endpoint(&receiver, "timeout => '2.5s'");
    db.emit(14);
    let _dispatcher = db.dispatcher();
    db.wait_for("select count(*) = 14 from firemoot.attempts");
    assert_eq!(
        db.count("(select error from firemoot.attempts order by started_at offset 8) later where error is not null"),
        0
    );
}

#[test]
fn hung_endpoints_leave_requests_sockets_and_memory_for_a_healthy_one() {
    let cases = [
        ("max_in_flight => 500", 1, "select firemoot.emit('stuck', '1') from generate_series(1, 1000)"),
        ("max_in_flight => null", 600, "select firemoot.emit('stuck', '1') from generate_series(1, 10)"),
        ("max_in_flight => null", 40, "select firemoot.emit('stuck', to_json(repeat('x', 16000000)))"),
    ];
    for (limit, count, backlog) in cases {
        let (db, healthy) = (Database::create(), Receiver::ok());
        // It never accepts, so it neither reads nor answers.
        let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        db.endpoint(&healthy, "events => '{test.*}'");
        let first = db.dispatcher();
        db.emit(1);
        db.wait_for_status("delivered", 1);
        first.stop();

        db.run(&format!(
            "select firemoot.create_endpoint('http://{}/' || n, events => '{{stuck}}', timeout => '5 min', {limit})
             from generate_series(1, {count}) n; {backlog}",
            hung.local_addr().unwrap()
        ));
        let dispatcher = Process::dispatcher(&mut with_open_files(&db.dispatch(), 1024));
        db.wait_for("select processing >= 4 from firemoot.backlog");
        for round in 1..=5 {
            db.emit(100);
            db.wait_for_status("delivered", 1 + round * 100);
        }
        assert_eq!(db.count("firemoot.attempts where error is not null"), 0, "{backlog}");
        assert!(dispatcher.peak_memory() < 400);
    }
}

#[test]
fn a_low_rate_limit_does_not_keep_refusing_the_same_deliveries() {
    let (db, receiver) = (Database::create(), Receiver::limited_to(1));
    db.endpoint(&receiver, "retry_schedule => '{0.5, 0.5, 0.5, 0.5}'");
    db.emit(25);
    let _dispatcher = db.dispatcher();
    db.wait_for("select pending + processing = 0 from firemoot.backlog");
    assert_eq!(db.count("firemoot.dead_letters"), 0);
}

#[test]
fn a_long_run_of_events_that_crash_the_receiver_is_got_past() {
    let receiver = Receiver::new(|request| Reply::Status(if request.body.contains("poison") { 502 } else { 200 }));
    let db = Database::create();
    db.endpoint(&receiver, "");
    db.run(
        "select firemoot.emit(case when n <= 1100 then 'poison' else 'fine' end, '1') from generate_series(1, 1600) n",
    );
    let _dispatcher = db.dispatcher();
    db.wait_for_status("delivered", 500);
}
