//! A Citus coordinator and its workers, on loopback. `make test-citus` runs these, on a Postgres that has Citus.

mod faults;
mod operating;
mod watching;

use firemoot_tests::*;

const SETTINGS: &str = "
    shared_preload_libraries = citus
    wal_level = logical
    citus.enable_statistics_collection = off
    citus.node_conninfo = 'sslmode=disable'
    citus.local_hostname = '127.0.0.1'
    citus.shard_count = 6
    citus.recover_2pc_interval = '1s'
";

/// The first node is the coordinator.
struct Citus(Vec<Cluster>);

impl Citus {
    /// With two workers, the extension, and the admin `app`.
    fn new() -> Self {
        let citus = Self::of(Vec::from_iter((0..3).map(|_| Cluster::new(SETTINGS))));
        citus.coordinator().run("create role installer login superuser");
        citus.coordinator().session_as("installer").run("create extension firemoot");
        citus.coordinator().run("create role app login in role firemoot_admin; grant create on schema public to app");
        citus
    }

    fn of(nodes: Vec<Cluster>) -> Self {
        let citus = Citus(nodes);
        citus.0.iter().for_each(|node| node.superuser().run("create extension citus"));
        citus.coordinator().run(&format!("select citus_set_coordinator_host('127.0.0.1', {})", citus.0[0].port));
        citus.0[1..].iter().for_each(|worker| citus.add(worker));
        citus
    }

    fn add(&self, worker: &Cluster) {
        self.coordinator().run(&format!("select citus_add_node('127.0.0.1', {})", worker.port));
    }

    fn node(&self, place: usize) -> Database<'_> {
        Database::open(&self.0[place], "postgres")
    }

    fn coordinator(&self) -> Database<'_> {
        self.node(0)
    }

    /// A session of `app`, with a distributed table of its own that is not yet watched.
    fn app_with_orders(&self) -> Session {
        let app = self.coordinator().session_as("app");
        app.run("create table orders (id bigint primary key, status text, card text)");
        app.run("select create_distributed_table('orders', 'id')");
        app
    }
}

fn spare_node() -> Cluster {
    let node = Cluster::new(SETTINGS);
    node.superuser().run("create extension citus");
    node
}

fn insert_orders(from: i64, to: i64) -> String {
    format!("insert into orders select n, 'new', 'private' from generate_series({from}, {to}) n")
}
