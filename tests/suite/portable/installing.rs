use firemoot_tests::*;

use super::{install, owned};

const OBJECTS: &str = "select string_agg(concat(oid, ' ', xmin), ',' order by oid) from pg_proc where pronamespace::regnamespace::text like 'firemoot%'";

#[test]
fn a_mere_owner_installs_and_runs_it_through_a_pooler_on_a_server_without_the_library() {
    let (_root, bin) = postgres_copy();
    let (cluster, receiver) = (Cluster::initialised(&bin, ""), Receiver::ok());
    cluster.start();
    let (db, owner) = owned(&cluster);
    let pooler = Pooler::start(&cluster, &owner);
    let url = format!("postgres://{owner}@127.0.0.1:{}/{}", pooler.port, db.name);
    let mut dispatch = db.dispatch_through(&owner, pooler.port);
    assert_mentions(&Process::start(&mut dispatch).failure(), &["`firemoot install`", "CREATE EXTENSION firemoot"]);

    assert_mentions(&output_of(&mut install(&url)), &["is installed", "may not create roles"]);
    assert_eq!(db.count("pg_roles where rolname like 'firemoot%'") + db.count("pg_event_trigger"), 0);
    let (session, writer) = (db.session_as(&owner), db.role("writer", ""));
    session.endpoint(&receiver, "");
    session.run(&format!(
        "create table orders (id int); grant insert on orders to {writer}; select firemoot.watch('orders')"
    ));
    let (writer, _dispatcher) = (db.session_as(&writer), Process::dispatcher(&mut dispatch));
    writer.run("insert into orders values (1)");
    assert_eq!(receiver.wait_for(1)[0].json()["data"]["record"]["id"], 1);
    for forgery in ["select firemoot.emit('t', '1')", "table firemoot.deliveries", "select firemoot.mute()"] {
        assert_mentions(&writer.error(forgery), &["42501"]);
    }
    session.wait_for("select bool_and(ok) from firemoot.health");

    // The owner cannot see when another role's transaction began, but a later delivery shows its age.
    writer.run("begin; select pg_current_xact_id()");
    session.emit(1);
    session.wait_for_status("delivered", 2);
    db.run(
        &db.text("select pg_get_functiondef('firemoot_private.health_checks'::regproc)").replace("'00:10:00'", "'0'"),
    );
    until("the check to fail", || session.problem("long transaction").is_some());
    writer.run("commit");

    // Roles that come later get their rights when it is run again.
    db.run(&format!("alter role {owner} createrole"));
    output_of(&mut install(&url));
    assert_eq!(db.session_as(&db.role("viewer", "firemoot_viewer")).count("firemoot.deliveries"), 2);
}

#[test]
fn installs_can_race_and_a_repeat_changes_nothing() {
    let (db, owner) = owned(Cluster::shared());
    let racers: Vec<Process> = (0..4).map(|_| Process::start(&mut install(&db.url_as(&owner)))).collect();
    racers.into_iter().for_each(|mut racer| assert!(racer.wait().success()));
    db.sink("");
    let (before, writer) = (db.text(OBJECTS), db.session());
    writer.run("begin; select firemoot.emit('t', '1')");
    output_of(&mut install(&db.url_as(&owner)));
    writer.run("commit");
    assert_eq!((db.text(OBJECTS), db.take_types()), (before, vec!["t".to_string()]));
}

#[test]
fn it_upgrades_an_older_install_and_refuses_a_newer_one_an_extension_or_a_stranger() {
    let (db, owner) = owned(Cluster::shared());
    let script = output_of(&mut firemoot(&["install", "--print"]));
    let session = db.session_as(&owner);
    session.run(&script.replace(env!("CARGO_PKG_VERSION"), "0.0.9").replace("Removes a watch.", "An older text."));
    session.sink("");
    session.run("create table orders (id int); select firemoot.watch('orders'); insert into orders values (1)");
    // A superuser's upgrade leaves it all with its owner.
    output_of(&mut install(&db.url()));
    assert_mentions(&db.text("select obj_description('firemoot.unwatch'::regproc)"), &["Removes a watch."]);
    assert_eq!(
        db.count(&format!(
            "pg_proc where pronamespace::regnamespace::text like 'firemoot%' and proowner <> '{owner}'::regrole"
        )),
        0
    );
    session.run("insert into orders values (2)");
    assert_eq!(db.take_types(), ["orders.created"; 2]);

    let refusal = |url: &str| Process::start(&mut install(url)).failure();
    assert_mentions(&refusal(&db.url_as(&db.role("stranger", ""))), &["was installed by", &owner]);
    session.run(&script.replace(env!("CARGO_PKG_VERSION"), "99.0.0"));
    assert_mentions(&refusal(&db.url_as(&owner)), &["99.0.0, which is newer"]);
    assert_mentions(&refusal(&Database::with_extension().url()), &["has the firemoot extension"]);
    assert_mentions(&db.error("create extension firemoot"), &["firemoot"]);
    let latin = Cluster::shared().bare_database("encoding 'LATIN1'");
    assert_mentions(&refusal(&latin.url()), &["UTF"]);
    assert_eq!(latin.count("pg_namespace where nspname like 'firemoot%'"), 0);
}

#[test]
fn the_printed_script_is_part_of_a_migrations_transaction() {
    let (db, owner) = owned(Cluster::shared());
    let (script, session) = (output_of(&mut firemoot(&["install", "--print"])), db.session_as(&owner));
    session.run(&format!("begin; {script} rollback"));
    assert_eq!(db.count("pg_namespace where nspname like 'firemoot%'"), 0);
    session.run(&format!("begin; {script} create table orders (id int); select firemoot.watch('orders'); commit"));
    assert_eq!(db.text("select relation::text from firemoot.watches"), "orders");
}

#[test]
fn uninstall_asks_first_and_leaves_the_applications_tables() {
    let (db, owner) = owned(Cluster::shared());
    output_of(&mut install(&db.url_as(&owner)));
    let session = db.session_as(&owner);
    session.sink("");
    session.run(
        "create table orders (id int, card text); select firemoot.watch('orders', exclude => '{card}');
         insert into orders values (1); create view waiting as select id from firemoot.deliveries",
    );
    let uninstall = || firemoot(&["uninstall", "--database-url", &db.url_as(&owner)]);
    assert_mentions(
        &Process::start(&mut uninstall()).failure(),
        &["waiting deliveries (1)", "your own view public.waiting", "nothing was removed"],
    );
    assert_eq!(db.count("waiting"), 1);

    output_of(uninstall().arg("--yes"));
    session.run("insert into orders values (2)");
    assert_eq!(
        db.count("pg_namespace where nspname like 'firemoot%'") + db.count("pg_statistic_ext") + db.count("pg_trigger"),
        0
    );
    assert_mentions(&output_of(&mut uninstall()), &["not installed"]);
}

#[test]
fn uninstall_gives_way_to_a_transaction_that_it_would_deadlock_with_and_outlasts_a_dispatcher() {
    let (db, owner) = owned(Cluster::shared());
    output_of(&mut install(&db.url_as(&owner)));
    let writer = db.session_as(&owner);
    writer.sink("");
    writer.run("create table orders (id int); select firemoot.watch('orders')");
    let _dispatcher = db.dispatcher();
    writer.run("begin; select firemoot.emit('a', '1')");
    let mut uninstall = firemoot(&["uninstall", "--yes", "--database-url", &db.url_as(&owner)]);
    let removal = std::thread::spawn(move || output_of(&mut uninstall));
    db.wait_for(
        "select exists (select from pg_locks where relation = 'orders'::regclass and mode = 'AccessExclusiveLock'
                                  and database = (select oid from pg_database where datname = current_database()))",
    );
    writer.run("insert into orders values (1); commit");
    assert_mentions(&removal.join().unwrap(), &["Removed Firemoot"]);
    assert_eq!((db.count("orders"), db.count("pg_namespace where nspname like 'firemoot%'")), (1, 0));
}

#[test]
fn default_privileges_give_a_hosts_public_roles_nothing() {
    let (db, owner) = owned(Cluster::shared());
    let (anon, session) = (db.role("anon", ""), db.session_as(&owner));
    for kind in ["tables", "functions", "sequences", "schemas"] {
        session.run(&format!("alter default privileges grant all on {kind} to {anon}"));
    }
    output_of(&mut install(&db.url_as(&owner)));
    session.run("create table orders (id int); select firemoot.watch('orders')");
    let granted = format!(
        "(select relnamespace, relacl from pg_class union all select pronamespace, proacl from pg_proc
          union all select oid, nspacl from pg_namespace) objects (schema, rights), aclexplode(rights)
         where schema::regnamespace::text like 'firemoot%' and grantee = '{anon}'::regrole"
    );
    assert_eq!(db.count(&granted), 0);
}

#[test]
fn an_owners_dump_keeps_everything_under_another_owner() {
    let (db, owner) = owned(Cluster::shared());
    output_of(&mut install(&db.url_as(&owner)));
    let session = db.session_as(&owner);
    session.sink("");
    session.run(
        "create table orders (id int, card text); select firemoot.watch('orders', exclude => '{card}', condition => 'new.id > 0');
         insert into orders values (1, '4242'); alter table orders rename card to pan; alter table orders rename id to number",
    );
    let queued = db.text("select body from firemoot.deliveries");

    for options in [&["--no-owner"][..], &["--no-owner", "--no-acl"]] {
        let (copy, heir) = owned(Cluster::shared());
        let file = scratch();
        let file = file.path().join("dump");
        output_of(db.cluster.program("pg_dump").args(["-Fc", &db.url_as(&owner), "-f"]).arg(&file));
        output_of(
            db.cluster
                .program("pg_restore")
                .args(options)
                .args(["--exit-on-error", "-d", &copy.url_as(&heir)])
                .arg(&file),
        );
        if options.contains(&"--no-acl") {
            assert_mentions(&copy.problem("broken wiring").unwrap(), &["firemoot install"]);
            assert_mentions(&copy.session_as(&owner).error("select firemoot.emit('t', '1')"), &["42501"]);
            output_of(&mut install(&copy.url_as(&heir)));
        }
        let heir = copy.session_as(&heir);
        heir.run("insert into orders values (0, '4242'), (2, '4242')");
        let bodies = heir.take_bodies("true");
        assert_eq!((bodies.len(), &bodies[0]), (2, &queued));
        assert_mentions(&bodies[1], &[r#""record":{"number":2}"#]);
        assert_eq!(heir.problem("broken wiring"), None);
    }
}

#[test]
fn chat_says_that_it_needs_the_extension() {
    let db = Cluster::shared().database_with(Install::Portable);
    for call in ["create_chat_tables('chat')", "attach_chat('chat')", "detach_chat('chat')", "sweep_reminders()"] {
        assert_mentions(&db.error(&format!("select firemoot.{call}")), &["0A000", "chat needs the firemoot extension"]);
    }
}
