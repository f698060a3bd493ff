//! Each role can do what it is for, and no more.

use firemoot_tests::*;

/// The functions and views of schema `firemoot` that the role may use, beyond what everybody may.
fn rights(db: &Database<'_>, role: &str) -> String {
    db.text(&format!(
        "select coalesce(string_agg(distinct name, ' '), '') from (
           select proname::text from pg_proc where pronamespace = 'firemoot'::regnamespace
             and has_function_privilege('{role}', oid, 'execute') and not has_function_privilege('public', oid, 'execute')
           union all
           select relname from pg_class where relnamespace = 'firemoot'::regnamespace and relkind = 'v'
             and has_table_privilege('{role}', oid, 'select')) rights (name)"
    ))
}

#[test]
fn each_role_has_exactly_its_rights() {
    let db = Cluster::shared().bare_database("");
    let favoured = db.role("favoured", "");
    // So that the roles exist.
    drop(Database::create());
    db.run(&format!("alter default privileges grant all on tables to {favoured}; alter default privileges grant all on schemas to {favoured}"));
    db.run(&format!("alter default privileges grant all on functions to {favoured}"));
    match Install::under_test() {
        Install::Extension => db.run("create extension firemoot"),
        Install::Portable => _ = output_of(&mut firemoot(&["install", "--database-url", &db.url()])),
    }

    let views = "activity attempts backlog blocked_keys chats dead_letters deliveries endpoint_stats endpoints event_types events health settings trouble watches";
    assert_eq!(rights(&db, &favoured), "");
    assert_eq!(rights(&db, "firemoot_emitter"), "emit");
    assert_eq!(rights(&db, "firemoot_viewer"), views.replace("deliveries", "deliveries deliveries_of"));
    assert_eq!(
        rights(&db, "firemoot_dispatcher"),
        "backlog dispatch_body dispatch_chores dispatch_claim dispatch_deadline dispatch_join dispatch_poll dispatch_protocol dispatch_settle dispatch_wait dispatch_workers trouble"
    );
    let all_but_dispatching: Vec<String> =
        rights(&db, "postgres").split(' ').filter(|name| !name.starts_with("dispatch_")).map(String::from).collect();
    assert_eq!(rights(&db, "firemoot_admin"), all_but_dispatching.join(" "));
    assert_eq!(
        db.all::<String>("select distinct proname::text from pg_proc where pronamespace = 'firemoot'::regnamespace and has_function_privilege('public', oid, 'execute') order by 1"),
        if db.is_native() { &["chat_trigger", "unmuted", "watch_expressions", "watch_trigger"][..] } else { &["unmuted"] }
    );
    let reaches_a_table = format!(
        "pg_class, unnest('{{{favoured},firemoot_admin,firemoot_dispatcher}}'::text[]) role
         where relnamespace::regnamespace::text like 'firemoot%'
           and has_table_privilege(role, oid, case relkind when 'r' then 'select, insert, update, delete, truncate, trigger' else 'insert, update, delete' end)"
    );
    assert_eq!(db.count(&reaches_a_table), 0);
}

#[test]
fn the_whole_product_works_without_a_superuser() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    let [admin, emitter, viewer, dispatcher] =
        ["admin", "emitter", "viewer", "dispatcher"].map(|name| db.role(name, &format!("firemoot_{name}")));
    db.run(&format!("grant create on database {0} to {admin}; grant create on schema public to {admin}", db.name));
    let admin = db.session_as(&admin);
    let id = admin.endpoint(&receiver, "");
    admin.run(&format!(
        "create table things (id int); insert into things values (1);
         select firemoot.watch('things', condition => 'new.id > 0'), firemoot.backfill('things', 'id = 1');
         select firemoot.configure('unread_reminder_interval', '60'), firemoot.prune();
         select firemoot.update_endpoint('{id}', description => 'x'), firemoot.test_endpoint('{id}'), firemoot.define_event('x');
         select firemoot.mute(), firemoot.unmute(), firemoot.requeue_all('{id}')"
    ));
    admin.run(db.if_native(
        "select firemoot.create_chat_tables('chat'); select firemoot.attach_chat('chat'), firemoot.sweep_reminders(), firemoot.detach_chat('chat')",
    ));
    db.session_as(&emitter).run("select firemoot.emit('t', '1', idempotency_key => 'k')");
    let _running = Process::dispatcher(&mut firemoot(&[
        "dispatch",
        "--database-url",
        &db.url_as(&dispatcher),
        "--allow-network",
        "127.0.0.1",
    ]));

    let viewer = db.session_as(&viewer);
    viewer.wait_for_status("delivered", 3);
    for view in rights(&db, "firemoot_viewer").replace("deliveries_of", "deliveries_of('evt_')").split(' ') {
        viewer.rows(&format!("select * from firemoot.{view}"));
    }
    assert!(admin.holds("firemoot.unwatch('things')"));
    assert!(admin.holds(&format!("firemoot.rotate_secret('{id}') is not null and firemoot.delete_endpoint('{id}')")));
}

#[test]
fn an_admin_wires_only_the_tables_that_it_owns() {
    let db = Database::create();
    db.run("create table theirs (id int); grant all on theirs to public; select firemoot.watch('theirs')");
    db.run(db.if_native(
        "select firemoot.create_chat_tables('chat'); grant usage on schema chat to public; grant all on all tables in schema chat to public",
    ));
    let admin = db.session_as(&db.role("admin", "firemoot_admin"));
    for call in [
        "watch('theirs', 'mine')",
        "unwatch('theirs')",
        "backfill('theirs')",
        "attach_chat('chat')",
        "detach_chat('chat')",
    ]
    .into_iter()
    .filter(|call| db.is_native() || !call.contains("chat"))
    {
        assert_mentions(&admin.error(&format!("select firemoot.{call}")), &["42501", "owner"]);
    }
    assert_eq!(db.count("firemoot.watches"), 1);
}

#[test]
fn a_role_with_no_grant_can_forge_and_mute_nothing() {
    let db = Database::with_extension();
    db.sink("");
    let nobody = db.role("nobody", "");
    db.run(&format!(
        "grant create on schema public to {nobody}; create table watched (id int); grant insert on watched to {nobody}"
    ));
    db.run("select firemoot.watch('watched'), firemoot.create_chat_tables('chat')");
    let nobody = db.session_as(&nobody);
    nobody.run("set firemoot.muted = on; insert into watched values (1)");
    assert_eq!(db.take_types(), ["watched.created"]);

    nobody.run("create table mine (id text)");
    let forgeries = [
        "select firemoot.mute()",
        "set firemoot.muted = on",
        "select firemoot.emit('t', '1')",
        "select * from firemoot_private.endpoint",
        "select * from firemoot_chat.chat_messages",
        "create trigger t after insert on mine for each row execute function firemoot.watch_trigger(); insert into mine values (1)",
        "create trigger t_seal after truncate on mine execute function firemoot.watch_seal('{}')",
        "create trigger firemoot_chat_messages after insert on mine for each row execute function firemoot.chat_trigger('chat', 'messages');
         insert into mine values (1)",
    ];
    for forgery in forgeries {
        assert_mentions(&nobody.error(forgery), &["42501"]);
    }
    let before_row =
        "create trigger t before insert on mine execute function firemoot.watch_trigger(); insert into mine values (1)";
    assert_mentions(&nobody.error(before_row), &["39P01"]);
    assert_eq!(db.count("firemoot.deliveries"), 0);
}

#[test]
fn everything_public_has_a_comment() {
    let db = Database::create();
    let uncommented = "select proname::text from pg_proc where pronamespace = 'firemoot'::regnamespace and obj_description(oid, 'pg_proc') is null
                       union all
                       select relname from pg_class
                       where relnamespace = 'firemoot'::regnamespace and relkind <> 'c' and obj_description(oid, 'pg_class') is null";
    assert_eq!(db.all::<String>(uncommented), [""; 0]);
    let unpinned = "pg_proc where pronamespace::regnamespace::text like 'firemoot%' and prosecdef
                    and (proconfig @> '{\"search_path=pg_catalog, pg_temp\"}') is not true";
    assert_eq!(db.count(unpinned), 0);
}

#[test]
fn the_trigger_privilege_cannot_replace_a_watchs_expressions() {
    let db = Database::with_extension();
    let app = db.role("app", "");
    db.run(&format!(
        "create table t (id int); select firemoot.watch('t', condition => 'new.id > 0'); grant all on t to {app}"
    ));
    let definition = db.text("select pg_get_triggerdef(oid) from pg_trigger where tgname like '%sql'");
    let app = db.session_as(&app);
    assert_mentions(&app.error(&definition.replace("CREATE", "CREATE OR REPLACE")), &["42501", "owner"]);
    app.run("create trigger own before update on t for each row execute function suppress_redundant_updates_trigger()");
}
