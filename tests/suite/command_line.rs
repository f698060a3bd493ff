//! The `firemoot` binary's flags, refusals, logs, and `listen`.

use firemoot_tests::*;

#[test]
fn a_bad_flag_is_named_and_no_password_is_shown() {
    let url = format!("postgres://ann:hunter2@127.0.0.1:{}/db", free_port());
    let cases: [(&[&str], &str); 9] = [
        (&[], "--database-url"),
        (&["--database-url", "mysql://ann:hunter2@127.0.0.1/db"], "--database-url"),
        (&["--database-url", &format!("{url}?sslmode=sure")], "sure"),
        (&["--database-url", &format!("{url}?colour=red")], "colour"),
        (&["--database-url", &url, "--allow-network", "10.0.0.0/33"], "10.0.0.0/33"),
        (&["--database-url", &url, "--ca-file", "/no/such.pem"], "/no/such.pem"),
        (&["--database-url", &url, "--proxy", "ann:hunter2@proxy"], "--proxy"),
        (&["--database-url", &url, "--api-key-id", "a\nb"], "--api-key-id"),
        (&["--database-url", &url, "--log-format", "xml"], "xml"),
    ];
    for (flags, named) in cases {
        let said = Process::start(firemoot(&["dispatch"]).args(flags)).failure();
        assert!(said.contains(named) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn every_flag_has_a_variable_whose_secret_value_help_hides() {
    for command in ["dispatch", "listen"] {
        let secrets = [
            "FIREMOOT_DATABASE_URL",
            "FIREMOOT_PROXY",
            "FIREMOOT_API_SECRET",
            "FIREMOOT_ADMIN_PASSWORD",
            "FIREMOOT_LISTEN_SECRET",
        ];
        let help = output_of(firemoot(&[command, "--help"]).envs(secrets.map(|name| (name, "hunter2"))));
        let flags = help.lines().filter(|line| line.starts_with("      --")).count();
        assert_eq!(help.matches("[env:").count(), flags, "{help}");
        assert!(flags > 3 && !help.contains("hunter2"));
    }
}

#[test]
fn a_database_that_it_cannot_serve_makes_it_say_so_and_exit() {
    let refusal = |command: &mut std::process::Command| Process::start(command).failure();
    assert_mentions(&refusal(&mut Cluster::shared().bare_database("").dispatch()), &["CREATE EXTENSION firemoot"]);
    assert_mentions(
        &refusal(&mut firemoot(&["dispatch", "--database-url", &Cluster::shared().url("nowhere")])),
        &["\"nowhere\""],
    );

    let db = Database::create();
    assert_mentions(
        &refusal(&mut firemoot(&["dispatch", "--database-url", &db.url_as(&db.role("nobody", ""))])),
        &["firemoot_dispatcher"],
    );
    assert_mentions(
        &refusal(db.dispatch().env("FIREMOOT_UNREAD_REMINDER_INTERVAL_SECONDS", "5")),
        &["unread_reminder_interval", "60 s"],
    );
    db.run("create or replace function firemoot.dispatch_protocol() returns int return 99");
    assert_mentions(&refusal(&mut db.dispatch()), &["version", "newer dispatcher"]);
}

#[test]
fn the_environment_keeps_a_restored_copy_quiet() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "");
    Process::dispatcher(db.dispatch().args(["--environment", "production"])).stop();
    db.emit(5);

    let copy = db.restored(&[]);
    for flags in [&["--environment", "staging"][..], &[]] {
        assert_mentions(&Process::start(copy.dispatch().args(flags)).failure(), &["environment \"production\""]);
    }
    assert_eq!(receiver.connections(), 0);

    let production = Process::dispatcher(db.dispatch().env("FIREMOOT_ENVIRONMENT", "production"));
    db.wait_for_status("delivered", 5);
    db.run("select firemoot.configure('environment', 'retired')");
    assert_mentions(&production.failure(), &["\"retired\""]);
}

#[test]
fn reminder_variables_are_stored_at_start_and_logs_can_be_json() {
    let db = Database::create();
    let variables = [
        ("FIREMOOT_UNREAD_REMINDER_INTERVAL_SECONDS", "300"),
        ("FIREMOOT_UNREAD_REMINDER_MAX_MEMBERS", "4"),
        ("FIREMOOT_LOG_FORMAT", "JSON"),
    ];
    let dispatcher = Process::dispatcher(db.dispatch().envs(variables));
    assert_eq!(
        db.all::<String>("select value from firemoot.settings where name like 'unread%' order by name"),
        ["00:05:00", "4"]
    );
    let line: serde_json::Value = serde_json::from_str(dispatcher.log().lines().next().unwrap()).unwrap();
    assert_eq!(line["message"], "dispatching");
}

#[test]
fn listen_verifies_each_format_and_refuses_a_wrong_secret() {
    let (db, port) = (Database::create(), free_port().to_string());
    let mut listener = Process::start(&mut firemoot(&["listen", "--port", &port, "--secret", SECRET]));
    listener.wait_for_log("listening");
    for format in ["stream", "firemoot", "fishmem", "standard"] {
        db.endpoint_at(&format!("http://127.0.0.1:{port}/"), &format!("format => '{format}'"));
        db.run(&format!("select firemoot.create_endpoint('http://127.0.0.1:{port}/', format => '{format}', retry_schedule => '{{}}')"));
    }
    let _dispatcher = db.dispatcher();
    db.emit(1);
    db.wait_for_status("delivered", 4);
    db.wait_for("select count(*) = 4 from firemoot.dead_letters where last_status = 401");
    let printed = listener.log();
    assert_eq!(
        [
            printed.matches("verified").count(),
            printed.matches("test.event").count(),
            printed.matches("refused").count()
        ],
        [4; 3]
    );
    assert_mentions(
        &Process::start(&mut firemoot(&["listen", "--port", &port, "--secret", "s"])).failure(),
        &["--port", &port],
    );
}

#[test]
fn a_database_url_is_read_as_libpq_reads_it() {
    let (db, silent) = (Database::create(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (port, name, folder) = (db.cluster.port, &db.name, db.cluster.folder().display());
    let urls = [
        format!("postgres://postgres@{},127.0.0.1:{port}/{name}?connect_timeout=2", silent.local_addr().unwrap()),
        format!(
            "postgresql://postgres:p%2F?x@127.0.0.1/{name}?port={port}&target_session_attrs=primary&gssencmode=disable&sslrootcert="
        ),
        format!("postgres://ignored.invalid/{name}?host={folder}&port={port}&client_encoding=UTF8&keepalives_count=3"),
        format!("hostaddr=127.0.0.1 port = '{port}' dbname={name} password="),
    ];
    for url in urls {
        Process::dispatcher(firemoot(&["dispatch", "--database-url", &url]).env("PGUSER", "postgres")).stop();
    }
    assert_mentions(&Process::start(db.dispatch().env("PGSSLMODE", "require")).failure(), &["TLS"]);
}

#[test]
fn a_database_that_takes_no_connections_for_a_while_is_waited_for() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.endpoint(&receiver, "");
    let mut dispatcher = db.dispatcher();
    let allow = |is_allowed: bool| {
        db.cluster.superuser().run(&format!("alter database {} allow_connections {is_allowed}", db.name))
    };
    allow(false);
    db.run("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'firemoot' and datname = current_database()");
    dispatcher.wait_for_log("not currently accepting");
    allow(true);
    db.emit(1);
    db.wait_for_status("delivered", 1);
}
