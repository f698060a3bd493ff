//! Runs the writers and two dispatchers, and brings the faults.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use firemoot_tests::*;
use rand::prelude::*;

use super::ledger::{self, Ledger};

const WRITERS: u64 = 3;
/// The portable install has no worker, so there a backend of a dispatcher takes its place.
const WORKER: &str = "select pid from pg_stat_activity
    where case when exists (select from pg_extension where extname = 'firemoot') then backend_type = 'firemoot worker'
               else application_name = 'firemoot' and query like '%dispatch_wait%' end";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillDispatcher,
    FreezeDispatcher,
    TerminateWorker,
    KillWorker,
    CrashPostgres,
    CutConnections,
    Prune,
    Requeue,
    Repack,
    Backfill,
}

impl Fault {
    pub const ALL: [Fault; 10] = {
        use Fault::*;
        [
            KillDispatcher,
            FreezeDispatcher,
            TerminateWorker,
            KillWorker,
            CrashPostgres,
            CutConnections,
            Prune,
            Requeue,
            Repack,
            Backfill,
        ]
    };
}

pub struct Storm<'a> {
    pub seed: u64,
    pub events: u64,
    pub faults: usize,
    pub kinds: &'a [Fault],
    /// SQL that breaks the product.
    pub sabotage: &'a str,
}

pub struct Outcome {
    pub violations: Vec<String>,
    /// After each fault: the dispatcher's MB, the worker's MB, connections, and the tables' MB.
    pub samples: Vec<[u64; 4]>,
}

/// The writers go on until `committed` reaches `allowed`, which is `u64::MAX` once they must end.
#[derive(Default)]
struct Progress {
    marks: AtomicU64,
    committed: AtomicU64,
    allowed: AtomicU64,
}

fn connect(url: &str) -> Session {
    eventually("Postgres to accept connections", || Session::try_open(url).ok())
}

fn write(url: &str, seed: u64, progress: &Progress) {
    let (mut random, mut session) = (StdRng::seed_from_u64(seed), connect(url));
    loop {
        until("the next round", || progress.committed.load(SeqCst) < progress.allowed.load(SeqCst));
        if progress.allowed.load(SeqCst) == u64::MAX {
            return;
        }
        let (sql, events) = ledger::transaction(&mut random, &progress.marks);
        match session.try_run(&sql) {
            Ok(()) => _ = progress.committed.fetch_add(events, SeqCst),
            Err(error) => {
                assert!(error.starts_with("57P0") || error.starts_with("Error"), "a write failed: {error}");
                session = connect(url);
            }
        }
    }
}

impl Storm<'_> {
    pub fn run(&self) -> Outcome {
        let cluster = Cluster::new("fsync = on\nautovacuum_naptime = 1s");
        let (db, ledger) = (cluster.database(), Ledger::default());
        let receiver = ledger.flaky_receiver(self.seed);
        ledger::set_up(&db, &receiver);
        db.ask_for_worker();
        db.run(self.sabotage);

        let (url, progress) = (db.url(), Progress { marks: 1.into(), ..Progress::default() });
        let mut random = StdRng::seed_from_u64(self.seed);
        let mut faults: Vec<Fault> = self.kinds.iter().copied().cycle().take(self.faults).collect();
        faults.shuffle(&mut random);
        // A repack shrinks the tables, which would hide their growth. So those come in the first quarter.
        faults.sort_by_key(|fault| !matches!(fault, Fault::Repack));
        faults[..self.faults / 4].shuffle(&mut random);
        // The first is never killed, so that a leak would show in it.
        let mut dispatchers = [db.dispatcher(), db.dispatcher()];
        let mut samples = Vec::new();

        std::thread::scope(|threads| {
            for writer in 0..WRITERS {
                let (url, progress) = (&url, &progress);
                threads.spawn(move || write(url, self.seed * 100 + writer, progress));
            }
            let round = self.events / self.faults as u64 + 1;
            for (number, fault) in (1..).zip(faults) {
                progress.allowed.store(number * round, SeqCst);
                let strike_at = number * round - random.random_range(round / 4..round * 3 / 4);
                until("the writers", || progress.committed.load(SeqCst) >= strike_at);
                strike(fault, &db, &mut dispatchers, &mut random, &progress);
                until("the writers", || progress.committed.load(SeqCst) >= number * round);
                dispatchers.iter().for_each(|dispatcher| dispatcher.signal("CONT"));

                let session = connect(&url);
                wait_for_backlog(&session, &format!("pending < {round}"));
                // A real server has checkpoints between its crashes. Without one, a crash forgets the space that vacuum freed.
                session.run("checkpoint");
                samples.push(sample(&session, &dispatchers[0]));
                receiver.take();
            }
            progress.allowed.store(u64::MAX, SeqCst);
        });

        let session = connect(&url);
        wait_for_backlog(&session, "pending + processing = 0 and not exists (select from firemoot.blocked_keys)");
        assert!(dispatchers.iter_mut().all(Process::is_running));
        assert!(!cluster.log().contains("signal 11") && !cluster.log().contains("signal 6"));
        Outcome { violations: ledger.violations(&session), samples }
    }
}

/// As an operator would, it requeues the dead letters that block a key meanwhile.
fn wait_for_backlog(session: &Session, condition: &str) {
    until(condition, || {
        session.run("select firemoot.requeue_all(project => 'copy')");
        session.holds(&format!("select {condition} from firemoot.backlog"))
    });
}

fn strike(fault: Fault, db: &Database<'_>, dispatchers: &mut [Process; 2], random: &mut StdRng, progress: &Progress) {
    let session = connect(&db.url());
    match fault {
        Fault::KillDispatcher => {
            dispatchers[1].signal("KILL");
            dispatchers[1] = db.dispatcher();
        }
        Fault::FreezeDispatcher => dispatchers.choose(random).unwrap().signal("STOP"),
        Fault::TerminateWorker => {
            session.wait_for(&format!("select bool_or(pg_terminate_backend(pid, 60000)) from ({WORKER}) worker"))
        }
        Fault::KillWorker => {
            let kill = |workers: Vec<postgres::Row>| {
                workers.iter().for_each(|worker| signal(worker.get::<_, i32>(0) as u32, "KILL"))
            };
            until("Postgres to restart its backends", || session.client().query(WORKER, &[]).map(kill).is_err());
        }
        Fault::CrashPostgres => {
            assert!(!db.cluster.log().contains("signal 11"));
            db.cluster.stop("QUIT");
            db.cluster.start();
        }
        Fault::CutConnections => {
            session.run("select pg_terminate_backend(pid) from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()");
        }
        Fault::Backfill => session.run("select firemoot.backfill('counters'), pg_sleep(0.2)"),
        Fault::Prune => session.run("select firemoot.prune()"),
        // pg_repack comes only with the system's own Postgres. VACUUM FULL rewrites a table too, under a lock.
        Fault::Repack if !session.has_extension("pg_repack") => session.run("vacuum full"),
        Fault::Repack => repack(db, &session, random, progress),
        Fault::Requeue => {
            session.run("select firemoot.requeue_all(project => 'default')");
            for id in session
                .all::<uuid::Uuid>("select id from firemoot.deliveries order by id desc limit 2000")
                .sample(random, 100)
            {
                // It may have been pruned since.
                if let Err(error) = session.try_run(&format!("select firemoot.requeue('{id}')")) {
                    assert_mentions(&error, &["P0002"]);
                }
            }
        }
    }
}

/// Rewrites every table, and goes on writing for as long as that takes.
fn repack(db: &Database<'_>, session: &Session, random: &mut StdRng, progress: &Progress) {
    session.run("create extension if not exists pg_repack");
    let mut command = db.cluster.program("pg_repack");
    command.args([
        "--host=127.0.0.1",
        "--username=postgres",
        "--port",
        &db.cluster.port.to_string(),
        "--dbname",
        &db.name,
    ]);
    let mut repack = Process::start(command.args(["--schema=firemoot_private", "--no-kill-backend"]));
    until("pg_repack", || {
        session.run(&ledger::transaction(random, &progress.marks).0);
        !repack.is_running()
    });
    assert!(repack.wait().success());
    assert_mentions(&repack.log(), &["firemoot_private.queue", "firemoot_private.body"]);
}

fn sample(session: &Session, dispatcher: &Process) -> [u64; 4] {
    let worker = eventually("the worker", || memory(session.all::<i32>(WORKER).pop()? as u32, "RssAnon"));
    let tables = "select (sum(pg_total_relation_size(oid)) / 1048576)::bigint from pg_class where relkind = 'r' and relnamespace = 'firemoot_private'::regnamespace";
    let connections = session.count("pg_stat_activity where application_name = 'firemoot'");
    [memory(dispatcher.pid(), "VmRSS").unwrap(), worker, connections as u64, session.one::<i64>(tables) as u64]
}
