//! Backups, standbys, poolers and neighbours.

use firemoot_tests::*;
use serde_json::Value;

/// Endpoints, a watch, chat, settings, and deliveries that are delivered, dead and pending.
pub fn fill(db: &Database<'_>, receiver: &Receiver) {
    db.endpoint(receiver, r#"name => 'kept', headers => '{"X-Token": "t"}'"#);
    db.endpoint_at(&format!("http://127.0.0.1:{}/", free_port()), "name => 'down', retry_schedule => '{}'");
    db.run(
        "create table orders (gone int, id int, card text); alter table orders drop gone;
         select firemoot.watch('orders', exclude => '{card}', condition => 'new.id > 0'), firemoot.create_chat_tables('chat');
         select firemoot.define_event('t', 'Described'), firemoot.configure('keep_dead', '90 days');
         insert into chat.channels (cid, id) values ('c', 'c');
         insert into orders values (1, '4242'); select firemoot.emit('t', '1', idempotency_key => 'k')",
    );
    let dispatcher = db.dispatcher();
    db.wait_for("select count(*) = 4 from firemoot.attempts");
    dispatcher.stop();
    db.run("insert into chat.messages (id, cid, text) values ('m', 'c', repeat('long ', 9000))");
    receiver.take();
}

/// All that users can see of what is stored.
pub fn stored(db: &Session) -> Value {
    let views = ["endpoints", "deliveries", "attempts", "watches", "event_types", "settings"];
    views.iter().map(|view| db.rows(&format!("select * from firemoot.{view} v order by v::text"))).collect()
}

/// Holds for what `fill` made, wherever it has been moved to.
pub fn assert_in_working_order(db: &Database<'_>, receiver: &Receiver) {
    db.run("select firemoot.emit('t', '1', idempotency_key => 'k')");
    db.run("insert into orders values (2, '4242'), (0, ''); insert into chat.messages (id, cid) values ('n', 'c')");
    db.run(&format!(
        "select firemoot.update_endpoint(id, url => '{}') from firemoot.endpoints where name = 'down'",
        receiver.url()
    ));
    assert_eq!(db.one::<i64>("select firemoot.requeue_all(project => 'default')"), 2);
    let _dispatcher = db.dispatcher();
    db.wait_for_status("delivered", 10);
    let requests = receiver.take();
    assert_eq!(
        (requests.len(), requests.iter().filter(|request| request.headers.contains_key("x-token")).count()),
        (8, 3)
    );
    assert!(requests.iter().all(|request| request.is_signed_by(SECRET) && !request.body.contains("card")));
}

#[test]
fn a_dump_brings_everything_back_and_restoring_emits_nothing() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    fill(&db, &receiver);
    let folder = scratch();
    let archive = folder.path().join("dump").display().to_string();
    db.dump(&["--format=custom", "--file", &archive]);
    let parallel = db.cluster.bare_database("");
    output_of(db.cluster.program("pg_restore").args([
        "--exit-on-error",
        "--no-owner",
        "--jobs=3",
        "--dbname",
        &parallel.url(),
        &archive,
    ]));

    for copy in [db.restored(&[]), parallel] {
        assert_eq!(stored(&copy), stored(&db));
        assert_in_working_order(&copy, &receiver);
    }
}

#[test]
fn other_roles_dump_with_a_flag_and_get_no_secret() {
    let db = Database::create();
    let (owner, reader) = (db.role("owner", "firemoot_admin"), db.role("reader", "pg_read_all_data"));
    db.run(&format!("grant create on database {0} to {owner}", db.name));
    db.session_as(&owner).run("select firemoot.create_chat_tables('chat'); select firemoot.watch('chat.users')");
    db.sink("");
    let pg_dump = |role: &str| {
        let mut command = db.cluster.program("pg_dump");
        command.arg(db.url_as(role));
        command
    };
    assert!(output_of(&mut pg_dump(&reader)).contains(SECRET));
    assert_mentions(&Process::start(&mut pg_dump(&owner)).failure(), &["permission denied"]);

    let dump = output_of(pg_dump(&owner).arg("--exclude-schema=firemoot_private"));
    assert!(!dump.contains(SECRET));
    let copy = db.cluster.bare_database("");
    copy.psql(&dump);
    copy.sink("");
    copy.run("insert into chat.users (id) values ('u'); insert into chat.channels (cid, id) values ('c', 'c'); insert into chat.messages (id, cid) values ('m', 'c')");
    assert_eq!(copy.take_types(), ["users.created", "message.new"]);
}

#[test]
fn a_dispatcher_waits_at_a_standby_and_another_fails_over_to_it() {
    let (primary, receiver) = (Cluster::new(""), Receiver::ok());
    let db = primary.database();
    db.endpoint(&receiver, "");
    let standby = primary.standby();
    let replica = Database::open(&standby, &db.name);
    let mut waiting = Process::start(replica.dispatch().args(["--api-key-id", "waiting"]));
    waiting.wait_for_log("waiting for it to be promoted");

    let both = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{}", standby.port, primary.port, db.name);
    let roaming = Process::dispatcher(&mut firemoot(&[
        "dispatch",
        "--database-url",
        &both,
        "--allow-network",
        "127.0.0.1",
        "--api-key-id",
        "roaming",
    ]));
    db.emit(5);
    db.wait_for_status("delivered", 5);
    db.run("select firemoot.configure('paused', 'true')");
    db.emit(5);
    replica.wait_for_status("pending", 5);
    assert_eq!((waiting.log().lines().count(), replica.count("firemoot.health")), (1, 8));

    primary.stop("QUIT");
    replica.run("select pg_promote()");
    replica.run("select firemoot.configure('paused', null)");
    replica.wait_for_status("delivered", 10);
    assert_eq!(receiver.take().len(), 10);
    replica.wait_for("select bool_and(ok) from firemoot.health");
    for name in ["waiting", "roaming"] {
        until(name, || {
            replica.emit(50);
            replica.wait_for_status("pending", 0);
            receiver.take().iter().any(|request| request.header("x-api-key") == name)
        });
    }
    roaming.stop();
}

#[test]
fn pgbouncer_in_transaction_mode_delivers() {
    let (db, receiver, folder, port) = (Database::create(), Receiver::ok(), scratch(), free_port());
    let (users, settings) = (folder.path().join("users"), folder.path().join("pgbouncer.ini"));
    std::fs::write(&users, "\"postgres\" \"\"").unwrap();
    let ini = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nauth_type = trust\nauth_file = {}",
        db.cluster.port,
        users.display()
    );
    std::fs::write(&settings, ini).unwrap();
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
    let mut pooler = Process::start(as_server_user("pgbouncer").env("PATH", path).arg(&settings));
    pooler.wait_for_log("listening on");

    let url = format!("postgres://postgres@127.0.0.1:{port}/{}", db.name);
    let dispatcher =
        Process::dispatcher(&mut firemoot(&["dispatch", "--database-url", &url, "--allow-network", "127.0.0.1"]));
    let app = Session::open(&url);
    app.endpoint(&receiver, "");
    (0..20).for_each(|_| app.emit(100));
    app.wait_for_status("delivered", 2000);
    app.wait_for("select bool_and(ok) from firemoot.health");
    assert!(receiver.count() == 2000 && !dispatcher.log().contains("WARN") && !pooler.log().contains("WARNING"));
}

#[test]
fn two_databases_stay_apart_and_a_third_can_be_dropped() {
    let pairs = [(); 2].map(|()| (Database::create(), Receiver::ok()));
    let _dispatchers = pairs.each_ref().map(|(db, _)| db.dispatcher());
    for (count, (db, receiver)) in [3, 5].into_iter().zip(&pairs) {
        db.endpoint(receiver, "");
        db.emit(count);
        db.wait_for_status("delivered", count);
        db.wait_for("select bool_and(ok) from firemoot.health");
    }
    assert_eq!(pairs.each_ref().map(|(_, receiver)| receiver.count()), [3, 5]);

    let third = Cluster::shared().bare_database("").name;
    pairs[0].0.run("set statement_timeout = '90s'");
    pairs[0].0.run(&format!("drop database {third}"));
}

#[test]
fn with_no_worker_slot_deliveries_go_on_and_the_lack_is_reported() {
    let (cluster, receiver) = (Cluster::new("max_worker_processes = 0"), Receiver::ok());
    let db = cluster.database();
    db.endpoint(&receiver, "");
    let mut dispatcher = db.dispatcher();
    db.emit(3);
    db.wait_for_status("delivered", 3);
    dispatcher.wait_for_log("max_worker_processes");
    assert_mentions(&cluster.log(), &["raise max_worker_processes"]);
    assert_mentions(&db.text("select detail from firemoot.health where not ok"), &["raise max_worker_processes"]);
}

#[test]
fn a_database_that_is_not_utf8_is_refused() {
    for encoding in ["LATIN1", "SQL_ASCII"] {
        let db = Cluster::shared().bare_database(&format!("encoding '{encoding}'"));
        assert_mentions(&db.error("create extension firemoot"), &["0A000", "UTF8", encoding]);
    }
}

#[test]
fn it_works_through_reindexing_a_publication_and_preloading() {
    let (cluster, receiver) =
        (Cluster::new("wal_level = logical\nshared_preload_libraries = firemoot"), Receiver::ok());
    let db = cluster.database();
    db.endpoint(&receiver, "max_in_flight => 50");
    db.run("create publication everything for all tables; select firemoot.configure('keep_delivered', '0')");
    let _dispatcher = db.dispatcher();
    let (writer, maintainer) = (db.session(), db.session());
    let maintenance = std::thread::spawn(move || {
        ["reindex schema concurrently firemoot_private", "vacuum full"]
            .iter()
            .for_each(|command| maintainer.run(command));
    });
    let mut written = 0;
    until("maintenance to end", || {
        writer.emit(20);
        written += 20;
        maintenance.is_finished()
    });
    maintenance.join().unwrap();
    db.wait_for("select count(*) = 0 from firemoot.deliveries");
    assert_eq!(receiver.count(), written);
    db.run("create extension amcheck");
    db.run("select bt_index_check(oid, true) from pg_class where relkind = 'i' and relnamespace = 'firemoot_private'::regnamespace");
}
