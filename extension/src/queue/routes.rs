//! Which endpoints get an event. Each backend caches the answer until an endpoint, type or setting changes.

use std::collections::HashSet;
use std::rc::Rc;

use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use uuid::Uuid;

use super::body::Format;
use crate::pg::arg::Arg;
use crate::pg::cache::{self, Cache, Origin};
use crate::pg::catalog::{find_private_table, private_table, serves_citus};
use crate::pg::error::raise;
use crate::pg::relation::Relation;
use crate::pg::row::Row;
use crate::pg::spi::read_latest;
use crate::pg::trigger::Firing;

/// `anyone_wants` looks at no more endpoints than this.
const MOST_SAMPLED: i64 = 100;

#[derive(Clone, Copy)]
pub struct Target {
    pub endpoint: Uuid,
    pub format: Format,
    pub has_envelope: bool,
    pub is_ordered: bool,
    /// It is an endpoint for all projects, and the event is not of its own.
    pub is_foreign: bool,
}

impl Target {
    /// Targets of one shape get the same bytes.
    pub fn shape(&self) -> (Format, bool) {
        (self.format, self.has_envelope)
    }
}

/// Where an event goes.
#[derive(Default)]
pub struct Audience {
    /// Those of one shape are together.
    pub targets: Vec<Target>,
    pub is_logged: bool,
}

impl Audience {
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty() && !self.is_logged
    }
}

/// What all projects share.
pub struct Common {
    pub max_payload_bytes: usize,
    pub position_offset: i64,
    pub body_table: Oid,
    pub queue_table: Oid,
    pub dead_table: Oid,
    /// None while the database still has version 0.1.0, between the install of these files and its update.
    pub inbox_table: Option<Oid>,
    keeps_events: bool,
    opt_in: HashSet<String>,
    for_all_projects: Vec<Route>,
}

type Route = (Target, Filter);

/// Exact types, and prefixes that end in `*`.
#[derive(Clone)]
struct Filter(Vec<String>);

impl Filter {
    /// Reads the list as the queries here give it. No type holds a space.
    fn new(list: &str) -> Self {
        Filter(list.split(' ').map(String::from).collect())
    }

    fn takes(&self, kind: &str, opt_in: bool) -> bool {
        let takes = |entry: &String| {
            entry == kind || (!opt_in && entry.strip_suffix('*').is_some_and(|prefix| kind.starts_with(prefix)))
        };
        self.0.iter().any(takes)
    }
}

thread_local! {
    static COMMON: Cache<(), Common> = Cache::new(Origin::Routes);
    static BY_PROJECT: Cache<String, Vec<Route>> = Cache::new(Origin::Routes);
    static SAMPLED_FILTERS: Cache<(), Option<Vec<Filter>>> = Cache::new(Origin::Routes);
}

fn load<T>(sql: &'static str, args: &[Arg<'_>], each: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
    // Locked before the snapshot is taken, or one from before pg_repack's swap would miss its last rows.
    for table in [c"endpoint", c"event_type", c"setting"].map(private_table) {
        Origin::Routes.depends_on(table);
        Relation::open(table);
    }
    read_latest(sql, args, each)
}

fn route(row: &Row<'_>) -> Route {
    let (endpoint, format) = (row.at(0).uuid(), row.at(1).with_text(Format::named));
    let (has_envelope, is_ordered) = (row.at(3).boolean(), row.at(4).boolean());
    (Target { endpoint, format, has_envelope, is_ordered, is_foreign: false }, row.at(2).with_text(Filter::new))
}

fn load_common() -> Common {
    if serves_citus() {
        load("select firemoot_private.require_shared_rows()", &[], |_| ());
    }
    let settings = "select (select value::bigint from firemoot.settings where name = 'max_payload_bytes'),
                           exists (select from firemoot_private.setting where name = 'keep_events' and value <> 'off'),
                           exists (select from firemoot_private.setting where name = 'position_origin')";
    let (limit, keeps_events, has_positions) =
        load(settings, &[], |row| (row.at(0).integer(), row.at(1).boolean(), row.at(2).boolean()))[0];
    let offset = || load("select firemoot_private.position_offset()", &[], |row| row.at(0).integer())[0];
    let opt_in = "select type from firemoot_private.event_type where opt_in";
    let for_all_projects = "select id, format, coalesce(array_to_string(events, ' '), '*'), envelope, ordered
                            from firemoot_private.endpoint where all_projects and enabled and deleted_at is null";
    let inbox_table = find_private_table(c"inbox");
    Common {
        max_payload_bytes: limit as usize,
        position_offset: if has_positions { offset() } else { 0 },
        body_table: private_table(c"body"),
        queue_table: private_table(c"queue"),
        dead_table: private_table(c"dead"),
        inbox_table,
        keeps_events,
        opt_in: HashSet::from_iter(load(opt_in, &[], |row| row.at(0).string())),
        for_all_projects: if inbox_table.is_some() { load(for_all_projects, &[], route) } else { Vec::new() },
    }
}

fn load_project(project: &str, common: &Common) -> Vec<Route> {
    let sql = match common.inbox_table {
        Some(_) => {
            "select id, format, coalesce(array_to_string(events, ' '), '*'), envelope, ordered
                    from firemoot_private.endpoint where project = $1 and enabled and deleted_at is null"
        }
        None => {
            "select id, format, coalesce(array_to_string(events, ' '), '*'), true, false
                 from firemoot_private.endpoint where project = $1 and enabled and deleted_at is null"
        }
    };
    let mut routes = load(sql, &[Arg::Text(project)], route);
    let foreign = common.for_all_projects.iter().filter(|_| project != "default");
    routes.extend(foreign.map(|(target, filter)| (Target { is_foreign: true, ..*target }, filter.clone())));
    routes.sort_by_key(|(target, _)| target.shape());
    routes
}

pub fn common() -> Rc<Common> {
    COMMON.with(|cache| cache.get(&(), load_common))
}

/// `sql/citus/sharing.sql` sets it on a Citus worker's connections that cannot see this transaction's change.
static IS_STALE: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn define_stale_setting() {
    let (name, description) = (c"firemoot.has_stale_routes", c"Set by Firemoot on Citus's workers.");
    let flags = GucFlags::NO_SHOW_ALL | GucFlags::from_bits_retain(pg_sys::GUC_DISALLOW_IN_FILE as i32);
    GucRegistry::define_bool_guc(name, description, description, &IS_STALE, GucContext::Userset, flags);
}

fn catch_up() {
    if IS_STALE.get() {
        raise(
            PgSqlErrorCode::ERRCODE_ACTIVE_SQL_TRANSACTION,
            "this transaction has changed who gets events, and a Citus worker cannot see that yet".into(),
            "Commit the change before you write to watched tables, or make it last in the transaction.",
        );
    }
    cache::catch_up();
}

pub fn audience(project: &str, kind: &str) -> Audience {
    audience_of(project, kind, false)
}

/// An event that `is_opt_in` reaches only the endpoints that list its type, however that type is defined.
pub fn audience_of(project: &str, kind: &str, is_opt_in: bool) -> Audience {
    // No project's name is longer than 200 characters, and the cache would keep a copy of any.
    if project.len() > 200 * char::MAX.len_utf8() {
        return Audience::default();
    }
    catch_up();
    let common = common();
    let opt_in = is_opt_in || common.opt_in.contains(kind);
    let routes = BY_PROJECT.with(|cache| cache.get(project, || load_project(project, &common)));
    let targets = routes.iter().filter(|(_, filter)| filter.takes(kind, opt_in)).map(|(target, _)| *target).collect();
    Audience { targets, is_logged: common.keeps_events }
}

/// Whether any project may have an endpoint for the type: asked before the work of finding an event's project.
/// With many endpoints the answer is always yes, since reading them all would cost more than it saves.
pub fn anyone_wants(kind: &str, is_opt_in: bool) -> bool {
    catch_up();
    let common = common();
    let load_sample = || {
        let sql = "select case when enabled and deleted_at is null then coalesce(array_to_string(events, ' '), '*') end
                   from firemoot_private.endpoint order by id limit $1";
        let filters = load(sql, &[Arg::Int8(MOST_SAMPLED)], |row| Some(row.get(0)?.with_text(Filter::new)));
        ((filters.len() as i64) < MOST_SAMPLED).then(|| filters.into_iter().flatten().collect())
    };
    let opt_in = is_opt_in || common.opt_in.contains(kind);
    let takes = |filters: &Vec<Filter>| filters.iter().any(|filter| filter.takes(kind, opt_in));
    common.keeps_events || SAMPLED_FILTERS.with(|cache| (*cache.get(&(), load_sample)).as_ref().is_none_or(takes))
}

#[pg_extern]
fn invalidate_routes(call: pg_sys::FunctionCallInfo) {
    cache::invalidate(Firing::new(&call).table());
}
