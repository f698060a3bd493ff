//! One dispatcher for several databases, and the ways of naming one.

use firemoot_tests::*;

use crate::manage::clients::{Api, Client, assert_problem, start_as};

#[test]
fn a_database_that_is_away_silent_or_bare_holds_up_no_other() {
    let (cluster, receiver) = (Cluster::new(""), Receiver::ok());
    let (steady, silent, away, bare) =
        (Database::create(), Database::create(), cluster.database(), cluster.bare_database(""));
    for db in [&steady, &silent, &away] {
        db.endpoint(&receiver, "");
    }
    away.emit(1);
    cluster.stop("INT");
    let link = Link::to(silent.cluster.port);
    let mut command = silent.dispatch_through("postgres", link.port);
    for url in [steady.url(), away.url(), bare.url()] {
        command.args(["--database-url", &url]);
    }
    let mut dispatcher = Process::dispatcher(command.args(["--admin-listen", "0"]));
    link.silence_open_connections();
    silent.emit(1);
    steady.emit(100);
    steady.wait_for_status("delivered", 100);
    let up = |db: &Database<'_>, value: u8| format!("firemoot_database_up{{database=\"{}\"}} {value}", db.name);
    let metrics = dispatcher.address_of("metrics are at");
    until("the steady one's metric", || fetch("GET", &metrics, &[], "").body.contains(&up(&steady, 1)));

    cluster.start();
    dispatcher.wait_for_log("CREATE EXTENSION firemoot");
    dispatcher.signal("HUP");
    receiver.wait_for(102);
    dispatcher.stop();
}

#[test]
fn the_api_the_dashboard_and_a_token_each_reach_the_database_that_they_name() {
    let (first, second) = (Database::create(), Database::create());
    first.sink("project => 'acme', name => 'in-first'");
    second.sink("project => 'acme', name => 'in-second'");
    let mut api = Api::start_with(&first, &["--database-url", &second.url(), "--portal-listen", "0"]);
    assert_eq!(api.get("/v1/webhooks")[0]["name"], "in-first");
    assert_eq!(api.get(&format!("/v1/webhooks?database={}", second.name))[0]["name"], "in-second");
    assert_problem(&api.send("GET", "/v1/webhooks?database=nowhere", ""), 404, "no such database");

    let portal = api.dispatcher.address_of("the portal is at");
    let page = Client::with_token(&portal, &second.text("select firemoot.create_token('acme')")).get("/endpoints").body;
    assert!(page.contains("in-second") && !page.contains("in-first") && !page.contains(&first.name));

    let (_dispatcher, admin) = start_as(first.dispatch().args(["--database-url", &second.url()]));
    let page = Client::log_in(&admin).get(&format!("/databases/{}/endpoints", second.name)).body;
    assert!(page.contains("in-second") && !page.contains("in-first"));
}

#[test]
fn urls_are_read_as_frameworks_write_them_and_no_security_option_is_ignored() {
    let db = Database::create();
    let (url, dispatch) = (db.url(), || firemoot(&["dispatch"]));
    let forms = [
        format!("{url}?schema=public&pgbouncer=true&connection_limit=1"),
        format!("{url}?pool=5&application_name=ann@shop"),
        format!("{url}?serverVersion=15&charset=utf8"),
        url.replace("postgres://", "postgis://"),
        url.replace("postgres://", "postgresql+psycopg://"),
    ];
    for form in forms {
        Process::dispatcher(
            dispatch().env("DATABASE_URL", form).env("FIREMOOT_DATABASE_URL", "").env("FIREMOOT_API_LISTEN", ""),
        )
        .stop();
    }
    Process::start(db.dispatch().env("PGCHANNELBINDING", "require")).wait_for_log("did not use channel binding");
    let refusals = [
        ("PGSSLCRL", "/revoked.pem", "sslcrl"),
        ("PGGSSENCMODE", "require", "gssencmode"),
        ("FIREMOOT_API_SECRET_FILE", "/no/such", "/no/such"),
    ];
    for (variable, value, named) in refusals {
        assert_mentions(&Process::start(db.dispatch().env(variable, value)).failure(), &[named]);
    }

    let folder = scratch();
    let file = folder.path().join("secret");
    std::fs::write(&file, format!("{url}\n")).unwrap();
    Process::dispatcher(dispatch().env("FIREMOOT_DATABASE_URL_FILE", &file)).stop();
    std::fs::write(&file, "correct horse\n").unwrap();
    let mut dispatcher =
        Process::dispatcher(db.dispatch().args(["--admin-listen", "0"]).env("FIREMOOT_ADMIN_PASSWORD_FILE", &file));
    assert_eq!(Client::log_in(&dispatcher.address_of("the dashboard is at")).get("").status, 200);
}

#[test]
fn a_password_comes_from_pgpass_and_a_silent_address_has_only_its_own_timeout() {
    use std::os::unix::fs::PermissionsExt;
    let cluster = Cluster::new("");
    let db = cluster.database();
    let role = db.role("sender", "firemoot_dispatcher");
    db.run(&format!("alter role {role} password 'a:b'"));
    std::fs::write(cluster.data().join("pg_hba.conf"), "local all all trust\nhost all all all scram-sha-256\n")
        .unwrap();
    db.run("select pg_reload_conf()");
    until("a password to be needed", || Session::try_open(&db.url()).is_err());

    let folder = scratch();
    let file = folder.path().join(".pgpass");
    std::fs::write(&file, format!("*:1:*:*:wrong\n127.0.0.1:{}:*:{role}:a\\:b\n", cluster.port)).unwrap();
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o600)).unwrap();
    // It completes the TCP handshake, as a frozen server does, and says nothing.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = format!("{},{}", silent.local_addr().unwrap().port(), cluster.port);
    let url = format!("host=127.0.0.1,127.0.0.1 port={ports} user={role} dbname={} connect_timeout=2", db.name);
    Process::dispatcher(firemoot(&["dispatch", "--database-url", &url]).env("HOME", folder.path()));
}
