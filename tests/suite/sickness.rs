//! A dispatcher that is frozen, cut off or dying holds up nobody, and `health` says when nothing moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use firemoot_tests::*;

use crate::dispatchers::distinct_ids;

const EMIT_MEGABYTES: &str = "select firemoot.emit('big', to_json(repeat('x', 1000000 * megabytes)))";

#[test]
fn a_client_that_stops_reading_loses_its_locks_and_another_dispatcher_sends() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    let endpoint = db.endpoint(&receiver, "max_in_flight => 50");
    db.run(&format!("{EMIT_MEGABYTES} from generate_series(1, 20), coalesce(1) megabytes"));
    let delivery = db.text("select min(id::text) from firemoot.deliveries");
    let statements = [
        format!(
            "select * from firemoot.dispatch_claim(null, array[gen_random_uuid()], '{{{endpoint}}}', '{{null}}', '{{20}}', '{{99000000}}', '{{t}}', '{{-infinity}}', 99000000)"
        ),
        format!(
            "select firemoot.dispatch_body('{delivery}'), firemoot.dispatch_deadline() from generate_series(1, 50)"
        ),
    ];
    let links = statements.map(|statement| {
        let link = Link::to(db.cluster.port);
        let session = Session::open(&format!("postgres://postgres@127.0.0.1:{}/{}", link.port, db.name));
        let is_blocked =
            format!("select wait_event = 'ClientWrite' from pg_stat_activity where pid = {}", session.pid());
        link.slow_to(1000);
        std::thread::spawn(move || session.try_run(&statement));
        db.wait_for(&is_blocked);
        link
    });
    let _dispatcher = db.dispatcher();
    db.wait_for_status("delivered", 20);
    db.run("begin; set local lock_timeout = '20s'; lock table firemoot_private.body; commit");
    assert!(
        db.holds("select max(finished_at - created_at) < '35 s' from firemoot.deliveries") && receiver.count() == 20
    );
    links.iter().for_each(|link| link.slow_to(0));
}

#[test]
fn a_path_to_postgres_that_goes_silent_is_replaced_before_a_lease_expires() {
    let (db, receiver) = (Database::create(), Receiver::slow(20));
    db.endpoint(&receiver, "");
    let link = Link::to(db.cluster.port);
    let _dispatcher = Process::dispatcher(&mut db.dispatch_through("postgres", link.port));
    db.emit(5000);
    receiver.wait_for(300);
    link.silence_open_connections();
    db.wait_for_status("delivered", 5000);
    assert_eq!((receiver.count(), distinct_ids(&receiver)), (5000, 5000));
    assert!(db.holds(
        "select max(gap) < '15 s' from (select started_at - lag(started_at) over (order by started_at) as gap from firemoot.attempts) gaps"
    ));
}

#[test]
fn a_body_that_outlasts_its_lease_on_a_slow_link_arrives_once_and_holds_up_no_other() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "events => '{big}', timeout => '3s'");
    db.endpoint(&receiver, "events => '{test.*}'");
    db.run(&format!(
        "alter database {} set statement_timeout = '500ms'; {EMIT_MEGABYTES} from coalesce(16) megabytes",
        db.name
    ));
    let link = Link::to(db.cluster.port);
    link.slow_to(600_000);
    let _dispatcher = Process::dispatcher(&mut db.dispatch_through("postgres", link.port));
    db.wait_for_status("processing", 1);
    db.emit(100);
    db.wait_for_status("delivered", 101);
    let requests = receiver.requests();
    assert!(requests.len() == 101 && requests[100].body.len() > 16_000_000 && requests[100].is_signed_by(SECRET));
}

#[test]
fn a_large_body_needs_no_temporary_file_and_is_sent_with_its_length() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "");
    db.run(&format!(
        "alter database {} set temp_file_limit = 0; {EMIT_MEGABYTES} from coalesce(16) megabytes",
        db.name
    ));
    let _dispatcher = db.dispatcher();
    let request = &receiver.wait_for(1)[0];
    assert_eq!(request.header("content-length"), request.body.len().to_string());
    assert!(request.body.len() > 16_000_000 && request.is_signed_by(SECRET));
}

#[test]
fn the_dispatcher_and_the_worker_take_nothing_from_a_databases_defaults_through_a_pooler_too() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "max_in_flight => 20");
    db.ask_for_worker();
    let (role, powerless) = (db.role("dispatcher", "firemoot_dispatcher"), db.role("powerless", ""));
    db.run(&format!("grant {powerless} to {role}; select firemoot.configure('keep_delivered', '0')"));
    let mut defaults = vec![
        "default_transaction_isolation = serializable".into(),
        "default_transaction_read_only = on".into(),
        "statement_timeout = 100".into(),
        "lock_timeout = 1".into(),
        "search_path = ''".into(),
        "timezone = 'Pacific/Chatham'".into(),
        "datestyle = 'SQL, DMY'".into(),
        format!("role = {powerless}"),
    ];
    defaults.extend(
        db.holds("current_setting('transaction_timeout', true) is not null")
            .then(|| "transaction_timeout = 200".into()),
    );
    defaults.iter().for_each(|setting| db.run(&format!("alter database {} set {setting}", db.name)));

    let pooler = Pooler::start(db.cluster, &role);
    let dispatchers =
        [pooler.port, db.cluster.port].map(|port| Process::dispatcher(&mut db.dispatch_through(&role, port)));
    db.emit(2000);
    receiver.wait_for(2000);
    db.wait_for("select count(*) = 0 from firemoot.deliveries");
    db.wait_for("select bool_and(ok) from firemoot.health");
    assert_eq!(receiver.count(), 2000);
    assert!(dispatchers.iter().all(|dispatcher| !dispatcher.log().contains("cannot use")));
}

#[test]
fn a_default_role_that_gives_the_login_its_rights_is_kept() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "");
    let role = format!("login_{}", db.name);
    db.run(&format!("create role {role} login noinherit in role firemoot_dispatcher; alter role {role} set role = firemoot_dispatcher"));
    let _dispatcher = Process::dispatcher(&mut db.dispatch_through(&role, db.cluster.port));
    db.emit(1);
    db.wait_for_status("delivered", 1);
}

#[test]
fn a_panic_in_a_task_ends_the_dispatcher() {
    let db = Database::create();
    db.endpoint_at("http://127.0.0.1:1/", "");
    db.emit(1);
    db.run("update firemoot_private.inbox set format = 'unheard of'");
    assert_mentions(&Process::start(&mut db.dispatch()).failure(), &["has panicked"]);
}

#[test]
fn a_delivery_that_kills_its_dispatchers_dies_and_those_beside_it_do_not() {
    let (db, victim) = (Database::create(), Arc::new(AtomicU32::new(0)));
    let pid = victim.clone();
    let receiver = Receiver::new(move |request| {
        if request.body.contains("poison") {
            signal(pid.load(SeqCst), "KILL");
        }
        // Long enough that the others are in flight when the dispatcher dies.
        std::thread::sleep(std::time::Duration::from_millis(300));
        Reply::Status(200)
    });
    db.endpoint(&receiver, "retry_schedule => '{}', max_in_flight => 100");
    db.endpoint(&receiver, "retry_schedule => '{}', events => '{test.*}'");
    db.emit(20);
    db.run("select firemoot.emit('poison', '1')");

    let mut deaths = 0;
    while !db.holds("select pending + processing = 0 from firemoot.backlog") {
        // No public function hastens these waits, so this reaches inside.
        db.run("update firemoot_private.lease set expires_at = now() - interval '1 s'");
        db.run("select from firemoot.dispatch_poll('', '{}', '{}'); update firemoot_private.queue set due_at = now()");
        receiver.hold(true);
        let mut dispatcher = Process::start(&mut db.dispatch());
        victim.store(dispatcher.pid(), SeqCst);
        receiver.hold(false);
        until("a death or the end", || {
            !dispatcher.is_running() || db.holds("select pending + processing = 0 from firemoot.backlog")
        });
        deaths += 1;
        assert!(deaths < 40);
    }
    assert_eq!(
        db.all::<String>(
            "select event_type from firemoot.dead_letters where attempts = 0 and last_error like '%three times%'"
        ),
        ["poison"]
    );
    assert_eq!(db.count("firemoot.deliveries where status = 'delivered'"), 40);
}

#[test]
fn health_fails_while_work_is_due_and_nothing_moves() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    let endpoint = db.endpoint(&receiver, "");
    db.sink("");
    db.emit(3);
    assert_eq!(db.problem("deliveries moving"), None);
    db.run("update firemoot_private.queue set due_at = now() - interval '1 min'");
    let blocker = db.session();
    blocker.run("begin; select from firemoot_private.queue for update");
    let _dispatcher = db.dispatcher();
    db.wait_for("select ok from firemoot.health where \"check\" = 'dispatcher seen'");
    assert_mentions(&db.problem("deliveries moving").unwrap(), &["for 1 of", &endpoint.to_string()]);
    blocker.run("commit");
    db.wait_for("select bool_and(ok) from firemoot.health");
}

#[test]
fn health_fails_while_a_chore_keeps_failing() {
    let db = Database::create();
    db.run(
        "create function refuse() returns trigger language plpgsql as $$ begin raise 'no deleting here'; end $$;
         create trigger refuse before delete on firemoot_private.delivered execute function refuse()",
    );
    let _dispatcher = db.dispatcher();
    assert_mentions(&eventually("the chore to be reported", || db.problem("chores")), &["pruning", "no deleting here"]);
    db.run("drop function refuse cascade");
    db.wait_for("select bool_and(ok) from firemoot.health");
}

#[test]
fn results_that_cannot_be_settled_for_a_while_are_not_sent_again() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "timeout => '1s'");
    let (_dispatcher, blocker) = (db.dispatcher(), db.session());
    blocker.run("begin; lock firemoot_private.delivered in share mode");
    db.emit(1);
    db.wait_for("select created_at < now() - interval '25 s' from firemoot.deliveries");
    blocker.run("commit");
    db.wait_for_status("delivered", 1);
    assert_eq!(receiver.count(), 1);
}
