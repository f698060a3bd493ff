//! A database and its sessions, through the public SQL surface alone.

use std::cell::{RefCell, RefMut};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use postgres::types::FromSqlOwned;
use postgres::{Client, Config, NoTls};
use serde_json::Value;
use uuid::Uuid;

use crate::{Cluster, Process, Receiver, SECRET, firemoot, memory, output_of, scratch, until};

pub struct Session {
    client: RefCell<Client>,
    notices: Arc<Mutex<Vec<String>>>,
}

/// SQLSTATE, message, detail and hint.
fn describe(error: &postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => format!("{} {error}", error.code().code()),
        None => format!("{error:?}"),
    }
}

impl Session {
    #[track_caller]
    pub fn open(url: &str) -> Self {
        Self::try_open(url).unwrap()
    }

    pub fn try_open(url: &str) -> Result<Self, postgres::Error> {
        let notices = Arc::<Mutex<Vec<String>>>::default();
        let heard = notices.clone();
        let mut config: Config = url.parse()?;
        let client =
            config.notice_callback(move |notice| heard.lock().unwrap().push(notice.to_string())).connect(NoTls)?;
        Ok(Session { client: RefCell::new(client), notices })
    }

    pub fn client(&self) -> RefMut<'_, Client> {
        self.client.borrow_mut()
    }

    pub fn try_run(&self, sql: &str) -> Result<(), String> {
        self.client().batch_execute(sql).map_err(|error| describe(&error))
    }

    /// Several statements are one transaction, unless they say otherwise.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        if let Err(error) = self.try_run(sql) {
            panic!("{error}\nin: {sql}");
        }
    }

    /// Requires it to fail, and returns SQLSTATE, message, detail and hint.
    #[track_caller]
    pub fn error(&self, sql: &str) -> String {
        let Err(error) = self.try_run(sql) else { panic!("no error from: {sql}") };
        error
    }

    /// The first column of each row.
    #[track_caller]
    pub fn all<T: FromSqlOwned>(&self, sql: &str) -> Vec<T> {
        match self.client().query_typed(sql, &[]) {
            Ok(rows) => rows.iter().map(|row| row.get(0)).collect(),
            Err(error) => panic!("{}\nin: {sql}", describe(&error)),
        }
    }

    #[track_caller]
    pub fn one<T: FromSqlOwned>(&self, sql: &str) -> T {
        let mut rows = self.all(sql);
        assert_eq!(rows.len(), 1, "rows from: {sql}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        self.one(sql)
    }

    #[track_caller]
    pub fn holds(&self, sql: &str) -> bool {
        self.one::<Option<bool>>(&format!("select ({sql})")) == Some(true)
    }

    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.one(&format!("select count(*) from {from}"))
    }

    /// The rows, as an array of objects.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.one(&format!("select coalesce(json_agg(result), '[]') from ({sql}) result"))
    }

    #[track_caller]
    pub fn wait_for(&self, condition: &str) {
        until(condition, || self.holds(condition));
    }

    /// Waits until exactly that many deliveries have the status.
    #[track_caller]
    pub fn wait_for_status(&self, status: &str, count: usize) {
        self.wait_for(&format!("select count(*) = {count} from firemoot.deliveries where status = '{status}'"));
    }

    /// Those since the last call.
    pub fn notices(&self) -> String {
        std::mem::take(&mut *self.notices.lock().unwrap()).join("\n")
    }

    /// `more` is further named arguments, such as `format => 'standard'`.
    #[track_caller]
    pub fn endpoint_at(&self, url: &str, more: &str) -> Uuid {
        let comma = if more.is_empty() { "" } else { "," };
        self.one(&format!("select id from firemoot.create_endpoint('{url}', '{SECRET}'{comma} {more})"))
    }

    #[track_caller]
    pub fn endpoint(&self, receiver: &Receiver, more: &str) -> Uuid {
        self.endpoint_at(&receiver.url(), more)
    }

    /// An endpoint for tests that read the queue. It is paused, so nothing is sent to it.
    #[track_caller]
    pub fn sink(&self, more: &str) -> Uuid {
        let id = self.endpoint_at("http://127.0.0.1:1/", more);
        self.run(&format!("select firemoot.update_endpoint('{id}', paused => true)"));
        id
    }

    #[track_caller]
    pub fn emit(&self, count: usize) {
        self.run(&format!(
            "select count(firemoot.emit('test.event', json_build_object('n', n))) from generate_series(1, {count}) n"
        ));
    }

    /// Takes the queued bodies that match out of the queue, oldest first.
    #[track_caller]
    pub fn take_bodies(&self, condition: &str) -> Vec<String> {
        let bodies = self.all(&format!("select body from firemoot.deliveries where {condition} order by id"));
        self.run(&format!("select firemoot.discard(id) from firemoot.deliveries where {condition}"));
        bodies
    }

    #[track_caller]
    pub fn take_where(&self, condition: &str) -> Vec<Value> {
        self.take_bodies(condition).iter().map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    #[track_caller]
    pub fn take(&self) -> Vec<Value> {
        self.take_where("true")
    }

    /// The types of what is queued, which is taken out.
    #[track_caller]
    pub fn take_types(&self) -> Vec<String> {
        self.take().iter().map(|body| body["type"].as_str().unwrap().into()).collect()
    }

    /// What that check of `firemoot.health` says, if it fails.
    #[track_caller]
    pub fn problem(&self, check: &str) -> Option<String> {
        self.one(&format!("select case when not ok then detail end from firemoot.health where \"check\" = '{check}'"))
    }

    /// False if it has the portable install.
    pub fn is_native(&self) -> bool {
        self.count("pg_extension where extname = 'firemoot'") > 0
    }

    /// That SQL where the extension is, and none where it is not.
    pub fn if_native<'s>(&self, sql: &'s str) -> &'s str {
        if self.is_native() { sql } else { "" }
    }

    /// Turns reminders on, which is when the extension has a background worker.
    pub fn ask_for_worker(&self) {
        self.run(self.if_native("select firemoot.configure('unread_reminder_interval', '1 h')"));
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.count(&format!("pg_available_extensions where name = '{name}'")) > 0
    }

    pub fn pid(&self) -> u32 {
        self.one::<i32>("select pg_backend_pid()") as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Install {
    Extension,
    Portable,
}

impl Install {
    /// `make test` runs the suite once for each.
    pub fn under_test() -> Self {
        match std::env::var("INSTALL").as_deref() {
            Ok("portable") => Install::Portable,
            Ok("extension" | "") | Err(_) => Install::Extension,
            Ok(other) => panic!("INSTALL is extension or portable, not {other}"),
        }
    }
}

/// It is also a superuser's session.
pub struct Database<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
    session: Session,
}

impl Deref for Database<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Database<'static> {
    /// In the shared cluster, with the install that is under test.
    pub fn create() -> Self {
        Cluster::shared().database()
    }

    /// For what only the extension does.
    pub fn with_extension() -> Self {
        Cluster::shared().database_with(Install::Extension)
    }
}

impl<'a> Database<'a> {
    pub fn open(cluster: &'a Cluster, name: &str) -> Self {
        Database { cluster, name: name.into(), session: Session::open(&cluster.socket_url(name)) }
    }

    pub fn url(&self) -> String {
        self.cluster.url(&self.name)
    }

    /// Gives the database to a new role that is no superuser, and returns its name.
    pub fn give_away(&self, attributes: &str) -> String {
        let owner = self.role("database_owner", "");
        self.run(&format!("alter role {owner} {attributes}; alter database {} owner to {owner}", self.name));
        owner
    }

    #[track_caller]
    pub fn install(&self, install: Install) {
        match install {
            Install::Extension => self.run("create extension firemoot"),
            Install::Portable => {
                let url = self.url_as(&self.give_away("createrole"));
                output_of(&mut firemoot(&["install", "--database-url", &url]));
            }
        }
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url())
    }

    /// Creates a login role in those roles, and returns its name, which is this database's own.
    pub fn role(&self, name: &str, memberships: &str) -> String {
        let role = format!("{name}_{}", self.name);
        let memberships = if memberships.is_empty() { String::new() } else { format!("in role {memberships}") };
        self.run(&format!("create role {role} login {memberships}"));
        role
    }

    /// A role with the least rights that the owner of a watched table needs.
    pub fn table_owner(&self, name: &str) -> String {
        self.role(name, if self.is_native() { "" } else { "firemoot_admin" })
    }

    pub fn url_as(&self, role: &str) -> String {
        self.url().replace("postgres@", &format!("{role}@"))
    }

    pub fn session_as(&self, role: &str) -> Session {
        Session::open(&self.url_as(role))
    }

    /// A dispatcher's command line, with loopback allowed.
    pub fn dispatch(&self) -> Command {
        self.dispatch_through("postgres", self.cluster.port)
    }

    /// The same as that role, through a pooler or a link on that port.
    pub fn dispatch_through(&self, role: &str, port: u16) -> Command {
        let url = format!("postgres://{role}@127.0.0.1:{port}/{}", self.name);
        firemoot(&["dispatch", "--database-url", &url, "--allow-network", "127.0.0.0/8"])
    }

    /// The same for the release that was built into that directory.
    pub fn released_dispatch(&self, root: &Path) -> Command {
        let mut command = Command::new(root.join("dispatcher"));
        command.args(self.dispatch().get_args()).env_clear();
        command
    }

    #[track_caller]
    pub fn dispatcher(&self) -> Process {
        Process::dispatcher(&mut self.dispatch())
    }

    /// The most MB that a backend takes to run it, without the shared buffers that it touches.
    pub fn peak_memory_during(&self, sql: &'static str) -> u64 {
        let session = self.session();
        let (pid, mut peak) = (session.pid(), 0);
        let running = std::thread::spawn(move || (session.run(sql), session));
        until(sql, || {
            peak = peak.max(memory(pid, "RssAnon").unwrap());
            running.is_finished()
        });
        running.join().unwrap();
        peak
    }

    pub fn dump(&self, options: &[&str]) -> String {
        output_of(self.cluster.program("pg_dump").args(options).arg(self.url()))
    }

    /// Runs a script through psql, which stops at the first error.
    #[track_caller]
    pub fn psql(&self, script: &str) -> String {
        let folder = scratch();
        let file = folder.path().join("script.sql");
        std::fs::write(&file, script).unwrap();
        output_of(self.cluster.program("psql").args(["-X", "-q", "-v", "ON_ERROR_STOP=1", &self.url(), "-f"]).arg(file))
    }

    /// A new database, restored from a dump of this one.
    #[track_caller]
    pub fn restored(&self, options: &[&str]) -> Database<'a> {
        let copy = self.cluster.bare_database("");
        copy.psql(&self.dump(options));
        copy
    }
}

impl Process {
    /// Starts a dispatcher, and waits until it serves its database.
    #[track_caller]
    pub fn dispatcher(command: &mut Command) -> Self {
        let mut dispatcher = Process::start(command);
        dispatcher.wait_for_log("dispatching");
        dispatcher
    }
}
