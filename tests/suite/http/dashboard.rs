//! The dashboard, in a real browser and over plain HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use firemoot_tests::*;

const PASSWORD: &str = "correct horse";
const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");

fn start(db: &Database<'_>) -> (Process, String) {
    let mut dispatcher = Process::dispatcher(
        db.dispatch().args(["--admin-listen", "127.0.0.1:0"]).env("FIREMOOT_ADMIN_PASSWORD", PASSWORD),
    );
    let admin = dispatcher.address_of("the dashboard is at");
    (dispatcher, admin)
}

fn browse(admin: &str) -> Browser {
    let browser = Browser::start();
    browser.open(admin);
    browser.fill("password", &format!("{PASSWORD}\n"));
    browser.wait_for("Health");
    browser
}

/// A logged-in client without a browser.
struct Client {
    admin: String,
    cookie: String,
    csrf: String,
}

impl Client {
    fn log_in(admin: &str) -> Self {
        let answer = fetch("POST", &format!("{admin}/login"), &[FORM], "password=correct+horse");
        assert_mentions(answer.header("set-cookie"), &["HttpOnly", "SameSite=Strict", "Max-Age=43200"]);
        let mut client = Client {
            admin: admin.into(),
            cookie: answer.header("set-cookie").split(';').next().unwrap().into(),
            csrf: String::new(),
        };
        client.csrf = client.get("").body.split_once(r#"name="csrf" value=""#).unwrap().1[..64].into();
        client
    }

    fn get(&self, path: &str) -> Answer {
        fetch("GET", &format!("{}{path}", self.admin), &[("Cookie", &self.cookie)], "")
    }

    fn post_as_is(&self, path: &str, form: &str) -> Answer {
        fetch("POST", &format!("{}{path}", self.admin), &[("Cookie", &self.cookie), FORM], form)
    }

    fn post(&self, path: &str, form: &str) -> Answer {
        self.post_as_is(path, &format!("csrf={}&{form}", self.csrf))
    }
}

#[test]
fn someone_on_call_creates_an_endpoint_and_replays_a_dead_letter() {
    let is_down = Arc::new(AtomicBool::new(false));
    let down = is_down.clone();
    let receiver =
        Receiver::new(
            move |_| if down.load(SeqCst) { Reply::with(502, "", b"upstream is down") } else { Reply::Status(200) },
        );
    let db = Database::create();
    db.run("create table orders (id int); select firemoot.watch('orders')");
    let (_dispatcher, admin) = start(&db);
    let browser = browse(&admin);

    browser.click("Endpoints");
    browser.click("Add the first");
    browser.fill("url", &receiver.url());
    browser.fill("retry_schedule", "0, soon");
    browser.click("orders.created");
    browser.click("orders.deleted");
    browser.click("Create endpoint");
    browser.wait_for("invalid input syntax for type interval");
    browser.fill("retry_schedule", "0\n");
    browser.wait_for("not shown again");
    let secret = browser.text("#secret");
    assert_eq!(db.one::<Vec<String>>("select events from firemoot.endpoints"), ["orders.created", "orders.deleted"]);

    browser.click("Send a test");
    browser.wait_for("The test was delivered");
    assert!(receiver.requests()[0].is_signed_by(&secret) && !browser.text("body").contains(&secret));

    is_down.store(true, SeqCst);
    db.run("insert into orders values (1); update orders set id = 2");
    db.wait_for_status("dead", 1);
    browser.click("Dead letters");
    browser.click("orders.created");
    browser.wait_for("as sent");
    assert_eq!(browser.text("#attempts").matches("upstream is down").count(), 2);
    assert_eq!(browser.text("#body"), receiver.requests()[1].body);

    is_down.store(false, SeqCst);
    browser.click("Replay");
    let requests = receiver.wait_for(4);
    assert!(requests[3].id() == requests[1].id() && requests[3].is_signed_by(&secret));

    browser.click(&receiver.url());
    browser.click("Delete…");
    browser.click("Cancel");
    assert_eq!(db.count("firemoot.endpoints"), 1);
    browser.click("Delete…");
    browser.click("Delete");
    browser.wait_for("No endpoints yet");
    browser.click("Log out");
    browser.wait_for("Password");
}

#[test]
fn markup_shows_as_text_and_every_page_fits_a_phone() {
    const MARKUP: &str = r#"</pre></title></textarea>"><marquee>x</marquee>"#;
    let (db, receiver) = (Database::create(), Receiver::new(|_| Reply::with(500, "", MARKUP.as_bytes())));
    let arguments = format!(
        "name => '{MARKUP}', description => '{MARKUP}', project => '{MARKUP}', internal => true, retry_schedule => '{{}}'"
    );
    let endpoint = db.endpoint_at(&format!("{}/{MARKUP}{}", receiver.url(), "long".repeat(40)), &arguments);
    db.run(&format!(
        "select firemoot.define_event('t', '{MARKUP}'), firemoot.emit('t', to_json(text '{MARKUP}'), '{MARKUP}')"
    ));
    let (_dispatcher, admin) = start(&db);
    db.wait_for_status("dead", 1);
    let delivery = db.text("select id::text from firemoot.deliveries");

    let browser = browse(&admin);
    browser.emulate(360, 740, "dark");
    let query: String = url::form_urlencoded::byte_serialize(MARKUP.as_bytes()).collect();
    let pages = [
        format!("?project={query}"),
        format!("/endpoints?search={query}"),
        format!("/endpoints/{endpoint}"),
        format!("/endpoints/{endpoint}/edit"),
        "/deliveries".into(),
        format!("/deliveries?endpoint={query}"),
        format!("/deliveries/{delivery}"),
        "/dead-letters".into(),
    ];
    for page in pages {
        browser.open(&format!("{admin}{page}"));
        assert_mentions(&browser.text("main"), &["<marquee>x</marquee>"]);
        assert_eq!(browser.evaluate("document.querySelectorAll('marquee, script').length"), 0, "{page}");
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360, "{page}");
    }
}

#[test]
fn no_page_works_without_a_login_and_no_change_without_the_token() {
    let db = Database::create();
    let endpoint = db.sink("");
    db.emit(1);
    let delivery = db.text("select id::text from firemoot.deliveries");
    let (_dispatcher, admin) = start(&db);
    let (client, other) = (Client::log_in(&admin), Client::log_in(&admin));
    let stranger =
        Client { admin: admin.clone(), cookie: format!("firemoot_session={}", client.csrf), csrf: client.csrf.clone() };
    let before = db.dump(&["--data-only", "--restrict-key=same"]);

    let pages = [
        "".into(),
        "/endpoints".into(),
        "/endpoints/new".into(),
        format!("/endpoints/{endpoint}"),
        format!("/endpoints/{endpoint}/edit"),
    ];
    for page in
        pages.into_iter().chain(["/deliveries".into(), format!("/deliveries/{delivery}"), "/dead-letters".into()])
    {
        assert_eq!(stranger.get(&page).header("location"), "/admin/login");
        let shown = client.get(&page);
        assert!(
            shown.status == 200 && shown.header("content-security-policy").starts_with("default-src 'none'"),
            "{page}: {}",
            shown.body
        );
    }
    let on_endpoint = ["edit", "pause", "resume", "disable", "enable", "rotate", "test", "delete"]
        .map(|action| format!("/endpoints/{endpoint}/{action}"));
    let on_deliveries = ["replay", "discard"]
        .into_iter()
        .flat_map(|action| [format!("/deliveries/{delivery}/{action}"), format!("/dead-letters/{action}")]);
    for change in on_endpoint.into_iter().chain(on_deliveries).chain(["/endpoints/new".into(), "/logout".into()]) {
        let url = "url=https://example.com";
        assert_eq!(stranger.post(&change, url).header("location"), "/admin/login");
        assert_eq!(
            [
                client.post_as_is(&change, url).status,
                client.post_as_is(&change, &format!("{url}&csrf={}", other.csrf)).status
            ],
            [403; 2]
        );
        client.get(&format!("{change}?csrf={}", client.csrf));
    }
    assert_eq!(db.dump(&["--data-only", "--restrict-key=same"]), before);

    client.post("/logout", "");
    assert_eq!([client.get("").status, other.get("").status], [303, 200]);
}

#[test]
fn wrong_passwords_are_slowed_down_even_side_by_side() {
    let db = Database::create();
    let (_dispatcher, admin) = start(&db);
    let started = Instant::now();
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                let answer = fetch("POST", &format!("{admin}/login"), &[FORM], "password=guess");
                assert_eq!((answer.status, answer.header("set-cookie")), (401, ""));
            });
        }
    });
    assert!(started.elapsed() >= Duration::from_secs(3));
}

#[test]
fn editing_keeps_what_the_form_cannot_show() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    let endpoint = db.endpoint_at(
        &receiver.url().replace("://", "://ann:pw@"),
        r#"headers => '{"X-Token": "t"}', rate_limit => 5, events => '{a}'"#,
    );
    let (_dispatcher, admin) = start(&db);
    let client = Client::log_in(&admin);
    let masked = db.text("select url || '/moved' from firemoot.endpoints");
    assert_eq!(
        client
            .post(&format!("/endpoints/{endpoint}/edit"), &format!("url={masked}&timeout=2+s&other_events=test.*,+b"))
            .status,
        303
    );
    assert!(db.holds("select timeout = '2s' and rate_limit is null and events = '{test.*,b}' from firemoot.endpoints"));
    db.emit(1);
    let request = &receiver.wait_for(1)[0];
    assert!(
        request.header("authorization") == "Basic YW5uOnB3"
            && request.header("x-token") == "t"
            && request.is_signed_by(SECRET)
    );

    for (action, state) in
        [("pause", "paused"), ("resume", "not paused"), ("disable", "not enabled"), ("enable", "enabled")]
    {
        client.post(&format!("/endpoints/{endpoint}/{action}"), "");
        assert!(db.holds(&format!("select {state} from firemoot.endpoints")));
    }
    client.post(&format!("/endpoints/{endpoint}/rotate"), "");
    assert_eq!([(); 2].map(|()| client.get("/endpoints").body.contains("whsec_")), [true, false]);
}

#[test]
fn lists_are_filtered_and_paged_and_bulk_actions_follow_the_filter() {
    let db = Database::create();
    let (first, _second) = (db.sink(""), db.sink(""));
    db.run("create table a (n int); create table b (n int); select firemoot.watch('a'), firemoot.watch('b'), firemoot.configure('max_payload_bytes', '1')");
    db.run("insert into a select generate_series(1, 60); insert into b values (1)");
    let (_dispatcher, admin) = start(&db);
    let client = Client::log_in(&admin);
    let rows = |path: &str| client.get(path).body.matches("class=\"lead\"").count();

    let path = format!("/deliveries?endpoint={first}&type=a.created&status=dead");
    let next =
        client.get(&path).body.rsplit_once("href=\"?").unwrap().1.split('"').next().unwrap().replace("&amp;", "&");
    assert_eq!(
        [
            rows(&path),
            rows(&format!("/deliveries?{next}")),
            rows("/deliveries?status=pending"),
            rows("/dead-letters?type=b.created")
        ],
        [50, 10, 0, 2]
    );
    let found = db.rows("select id, event_id from firemoot.deliveries limit 1")[0].take();
    assert_eq!(rows(&format!("/deliveries?id={}", found["event_id"].as_str().unwrap())), 2);
    assert_mentions(
        client.get(&format!("/deliveries?id=+{}", found["id"].as_str().unwrap())).header("location"),
        &[found["id"].as_str().unwrap()],
    );

    client.post("/dead-letters/replay", &format!("endpoint={first}&type=a.created"));
    client.post("/dead-letters/discard", "endpoint=&type=b.created");
    assert_mentions(&client.get("/dead-letters").body, &["Discarded 2 dead letters"]);
    assert_eq!((db.count("firemoot.deliveries where status = 'pending'"), db.count("firemoot.dead_letters")), (60, 60));
}
