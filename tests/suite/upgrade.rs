//! An older version with data in it updates to what a fresh install gives.

use std::path::Path;
use std::process::Command;

use firemoot_tests::*;

use crate::operations::{assert_in_working_order, fill_with, stored};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Every object of the extension, with its definition, rights and comment.
const DEFINITIONS: &str = "
    select concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text),
      (select concat(pg_get_functiondef(oid), array(select unnest(proacl::text[]) order by 1))
       from pg_proc where (tableoid, oid) = (classid, objid)),
      (select concat(pg_get_viewdef(c.oid), reloptions, array(select unnest(relacl::text[]) order by 1), c.oid = any (extconfig),
                array(select (attname, atttypid::regtype, attnotnull, attstorage, attcompression)::text
                      from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum),
                array(select pg_get_indexdef(indexrelid) from pg_index where indrelid = c.oid order by 1),
                array(select pg_get_triggerdef(oid) from pg_trigger where tgrelid = c.oid order by 1))
       from pg_class c where (c.tableoid, c.oid) = (classid, objid)))
    from pg_depend join pg_extension e on e.oid = refobjid
    where extname = 'firemoot' and deptype = 'e' order by 1";

/// A later version's views may have more columns and rows.
#[track_caller]
fn assert_still_stored(db: &Session, before: &serde_json::Value) {
    assert!(db.holds(&format!("$j${}$j$::jsonb @> $j${before}$j$::jsonb", stored(db))));
}

fn differences_from_a_fresh_install(db: &Database<'_>) -> Vec<String> {
    assert_eq!(db.text("select extversion from pg_extension where extname = 'firemoot'"), VERSION);
    let (updated, fresh): (Vec<String>, Vec<String>) =
        (db.all(DEFINITIONS), db.cluster.database_with(Install::Extension).all(DEFINITIONS));
    let differs = |object: &&String| !(updated.contains(object) && fresh.contains(object));
    updated.iter().chain(&fresh).filter(differs).cloned().collect()
}

/// Copies this build's files into that copy of Postgres.
fn install_current(root: &Path) {
    let original = provided("FIREMOOT_SCRATCH").join("postgres");
    let files = output_of(Command::new("find").current_dir(&original).args([".", "-type", "f", "-name", "firemoot*"]));
    // As `make install` and dpkg do it: a session that has the old library open keeps it.
    files.lines().for_each(|file| _ = output_of(Command::new("install").arg(original.join(file)).arg(root.join(file))));
}

#[test]
fn each_release_updates_to_a_fresh_install_with_all_that_it_stored() {
    for commit in RELEASED {
        let ((cluster, root), receiver) = (Cluster::released(commit, ""), Receiver::ok());
        let old = cluster.database_with(Install::Extension);
        fill_with(&old, &receiver, &mut old.released_dispatch(root.path()));
        let views = old.all::<String>("select viewname::text from pg_views where schemaname = 'firemoot'");
        views.iter().for_each(|view| old.run(&format!("create view my_{view} as select * from firemoot.{view}")));

        // Killed with requests in flight, so that their leases stay.
        receiver.hold(true);
        let dispatcher = Process::dispatcher(&mut old.released_dispatch(root.path()));
        old.wait_for("select count(*) = 5 from firemoot.attempts");
        receiver.wait_for(1);
        drop(dispatcher);
        receiver.hold(false);
        receiver.take();
        old.run("select firemoot.requeue(id) from firemoot.dead_letters where event_type = 'message.new'");
        assert_eq!(old.count("(select distinct status from firemoot.deliveries) statuses"), 4);
        let before = stored(&old);

        install_current(root.path());
        let db = Database::open(&cluster, &old.name);
        db.run("alter extension firemoot update");
        assert_still_stored(&db, &before);
        views.iter().for_each(|view| _ = db.rows(&format!("table my_{view}")));
        assert_in_working_order(&db, &receiver);
        assert_eq!(differences_from_a_fresh_install(&db), [""; 0], "from {commit}");
    }
}

#[test]
fn a_releases_dump_restores_into_this_version() {
    for commit in RELEASED {
        let ((cluster, root), receiver) = (Cluster::released(commit, ""), Receiver::ok());
        let old = cluster.database_with(Install::Extension);
        fill_with(&old, &receiver, &mut old.released_dispatch(root.path()));
        for options in [&[][..], &["--inserts", "--no-owner"]] {
            let db = Cluster::shared().bare_database("");
            db.psql(&old.dump(options));
            assert_still_stored(&db, &stored(&old));
            assert_in_working_order(&db, &receiver);
        }
    }
}

#[test]
fn a_tenants_watch_is_fixed_at_its_columns_by_an_update_and_by_a_restore() {
    let (cluster, root) = Cluster::released(RELEASED[0], "");
    let old = cluster.database_with(Install::Extension);
    old.sink("project => 'a'");
    old.run(
        "create table t (id int, card text, tenant text);
         select firemoot.watch('t', exclude => '{card}', project => 'tenant'), firemoot.create_chat_tables('chat');
         insert into t values (1)",
    );
    let restored = Cluster::shared().bare_database("");
    restored.psql(&old.dump(&[]));
    install_current(root.path());
    let updated = Database::open(&cluster, &old.name);
    updated.run("alter extension firemoot update");
    old.run("create table other (id int); alter table other alter id type bigint; drop table other");

    for db in [&updated, &restored] {
        db.run("alter table t add password_hash text, alter id type bigint; alter table chat.messages alter text type varchar");
        db.run("insert into t values (2, '4242', 'a', 'hunter2')");
        assert_eq!(db.take()[0]["data"]["record"], serde_json::json!({"id": 2, "tenant": "a"}));
    }
}

#[test]
fn writes_go_on_through_an_update_in_old_and_new_sessions_and_none_is_lost() {
    for commit in RELEASED {
        let ((cluster, root), receiver) = (Cluster::released(commit, ""), Receiver::ok());
        let old = cluster.database_with(Install::Extension);
        old.endpoint(&receiver, "");
        old.run(
            "create table t (id int); select firemoot.watch('t', condition => 'new.id > 0'), firemoot.create_chat_tables('chat');
             insert into chat.channels (cid, id) values ('c', 'c')",
        );
        let write = "insert into t values (1); insert into chat.messages (id, cid) values (gen_random_uuid(), 'c');
                     select firemoot.emit('t', '1'), firemoot.emit('t', '1'::jsonb, idempotency_key => random()::text)";
        let old_dispatcher = Process::dispatcher(&mut old.released_dispatch(root.path()));
        old.run(write);

        install_current(root.path());
        assert_mentions(&Process::start(&mut old.dispatch()).failure(), &["ALTER EXTENSION firemoot UPDATE"]);
        let new = old.session();
        [&*old, &new].iter().for_each(|session| session.run(write));
        old.wait_for_status("delivered", 12);

        new.run("alter extension firemoot update");
        old_dispatcher.failure();
        [&*old, &new].iter().for_each(|session| session.run(write));
        let _dispatcher = old.dispatcher();
        new.wait_for_status("delivered", 20);
        new.wait_for("select bool_and(ok) from firemoot.health");
        assert_eq!(receiver.count(), 20);
    }
}

#[test]
fn an_update_keeps_an_operators_grants_and_asks_about_a_publication() {
    let (cluster, root) = Cluster::released(RELEASED[0], "");
    let old = cluster.database_with(Install::Extension);
    let app = old.role("app", "");
    old.run(&format!(
        "grant execute on function firemoot.requeue, firemoot.emit(text, json, text, text) to {app}; grant select on firemoot.backlog to public;
         revoke all on firemoot.deliveries from firemoot_viewer; alter default privileges grant all on tables to {app};
         create publication everything for all tables"
    ));
    let grants = |dump: String| {
        dump.lines()
            .filter(|line| line.starts_with("GRANT") || line.starts_with("REVOKE"))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let before = grants(old.dump(&["--schema-only"]));

    install_current(root.path());
    let db = Database::open(&cluster, &old.name);
    assert_mentions(&db.error("alter extension firemoot update"), &["everything", "allowed_publications"]);
    db.run("set firemoot.allowed_publications = everything; alter extension firemoot update");
    assert_eq!(
        (before.len(), grants(db.dump(&["--schema-only"]))),
        (4, before.iter().map(|grant| grant.replace("key text)", "key text, ordering_key text)")).collect())
    );
    assert_eq!(db.count(&format!("pg_class where relnamespace = 'firemoot_private'::regnamespace and has_table_privilege('{app}', oid, 'select')")), 0);
}

#[test]
fn the_comparison_with_a_fresh_install_notices_what_an_update_left_out() {
    let db = Database::with_extension();
    assert_eq!(differences_from_a_fresh_install(&db), [""; 0]);
    db.run("drop index firemoot_private.dead_endpoint_id_id_idx");
    assert_mentions(&differences_from_a_fresh_install(&db).concat(), &["dead_endpoint_id_id_idx"]);
}
