//! What events cost the transaction that writes them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use firemoot_tests::*;

use crate::contender::{BATCHED, Contender, Entrant, FIREMOOT, PEER, Scratch, data};
use crate::report::{Report, Target, alternate};
use crate::scale::projects;
use crate::sink::{Manner, Sink};

const BASELINE: &str = "PL/pgSQL outbox";
const WRITERS: usize = 8;
const SECONDS: usize = 4;

pub const OUTBOX: &str = "create table outbox (
    id bigint generated always as identity primary key, type text not null, payload jsonb not null,
    created_at timestamptz not null default now())";

/// Rows of about 300 bytes.
const ORDERS: &str = "create table orders (
    id bigint generated always as identity primary key, customer uuid, status text, total numeric(10, 2), note text,
    paid boolean, created_at timestamptz default now())";
const INSERT: &str = "insert into orders (customer, status, total, note, paid)
    select md5(n::text)::uuid, 'new', n % 9999 / 7.0, repeat(md5(n::text), 7), n % 2 = 0";

const PLPGSQL: &str = "
    create function to_outbox() returns trigger language plpgsql as $$
    begin
      insert into outbox (type, payload) values ('orders.created', jsonb_build_object(
        'schema', tg_table_schema, 'table', tg_table_name, 'operation', 'insert', 'record', to_jsonb(new),
        'old_record', to_jsonb(old)));
      return null;
    end $$;
    create trigger to_outbox after insert or update on orders for each row execute function to_outbox()";
const WATCH: &str = "select firemoot.watch('orders')";

fn orders<'a>(cluster: &'a Cluster, wiring: &str) -> Scratch<'a> {
    orders_in(Scratch::new(cluster), wiring)
}

fn orders_in<'a>(db: Scratch<'a>, wiring: &str) -> Scratch<'a> {
    db.sink("");
    db.run(&format!("{ORDERS}; {OUTBOX}; {wiring}"));
    db.run("checkpoint");
    db
}

/// Microseconds and bytes of WAL for each row.
fn cost_per_row(db: &Scratch<'_>, sql: &str, rows: i64) -> [f64; 2] {
    let wal = || db.one::<f64>("select (pg_current_wal_insert_lsn() - '0/0')::float8");
    let before = wal();
    [db.seconds(sql) * 1e6 / rows as f64, (wal() - before) / rows as f64]
}

pub fn bulk(cluster: &Cluster, report: &mut Report) {
    const ROWS: i64 = 300_000;
    let insert = format!("{INSERT} from generate_series(1, {ROWS}) n");
    let emit = format!(
        "with written as ({insert} returning *) select count(firemoot.emit('orders.created', row_to_json(written))) from written"
    );
    let conditional = "select firemoot.watch('orders', condition => $$new.status = 'new'$$)";
    let ways = [("", &insert), (PLPGSQL, &insert), (WATCH, &insert), (conditional, &insert), ("", &emit)];
    let [bare, others @ ..]: [[f64; 2]; 5] = alternate(|turn| {
        let db = orders(cluster, ways[turn].0);
        let cost = cost_per_row(&db, ways[turn].1, ROWS);
        assert_eq!(db.count("outbox") + db.count("firemoot.deliveries"), if turn == 0 { 0 } else { ROWS });
        cost
    });
    let [baseline, added @ ..] = others.map(|[micros, wal]| [micros - bare[0], wal - bare[1]]);
    for (way, [micros, _]) in ["a watch", "a watch with a condition", "`emit`"].into_iter().zip(added) {
        let work = format!("Added to each row of a bulk insert by {way}");
        report.compare(&work, " µs", micros, (BASELINE, baseline[0]), Target::AtMost(0.5));
    }
    report.compare(
        "WAL that a watch adds to each row",
        " B",
        added[0][1],
        (BASELINE, baseline[1]),
        Target::AtMost(1.0),
    );
}

pub fn without_the_extension(cluster: &Cluster, report: &mut Report) {
    const ROWS: i64 = 200_000;
    let bulk = format!("{INSERT} from generate_series(1, {ROWS}) n");
    let single = format!("{INSERT} from (select :n::bigint) one (n)");
    let tenants = "select firemoot.watch('orders', project => $$case when paid is not null then 'default' end$$)";
    let guarded = format!(
        "{}; alter function to_outbox security definer set search_path = pg_catalog, pg_temp set timezone = 'UTC'",
        PLPGSQL.replace("into outbox", "into public.outbox")
    );
    let [bare, baseline, guarded, watched, routed] = alternate(|turn| {
        let db = orders_in(Scratch::with(cluster, Install::Portable), ["", PLPGSQL, &guarded, WATCH, tenants][turn]);
        let single = SECONDS as f64 * 1e6 / pgbench(&db, &single, None) as f64;
        [cost_per_row(&db, &bulk, ROWS)[0], single]
    });
    for (place, work) in ["each row of a bulk insert", "a single-row commit"].into_iter().enumerate() {
        for (watch, cost) in [("a watch", watched), ("a watch whose project comes from the row", routed)] {
            let (ours, theirs) = (cost[place] - bare[place], (BASELINE, baseline[place] - bare[place]));
            report.compare(&format!("Added to {work} by {watch}"), " µs", ours, theirs, Target::AtMost(1.5));
        }
        let (ours, theirs) = (watched[place] - bare[place], ("a guarded outbox", guarded[place] - bare[place]));
        report.compare(&format!("Added to {work} by a watch"), " µs", ours, theirs, Target::None);
    }
}

pub fn of_other_kinds(cluster: &Cluster, report: &mut Report) {
    const ROWS: i64 = 100_000;
    let insert = format!("{INSERT} from generate_series(1, {ROWS}) n");
    let large = format!("insert into orders (note) select note from generate_series(1, {ROWS}), long_note");
    let long_note = "create table long_note as select string_agg(md5(n::text), '') note from generate_series(1, 58) n";
    let endpoints = |count: usize, options: &str| {
        format!(
            "select from generate_series(1, {count}) n, firemoot.create_endpoint('http://a.example/' || n{options})"
        )
    };
    let make_ordered = "select firemoot.update_endpoint(id, ordered => true) from firemoot.endpoints";
    for (work, before, sql) in [
        ("an update", insert.as_str(), "update orders set status = 'paid'"),
        ("a row of 2 KB", long_note, &large),
        ("an insert with ten recipients", &endpoints(9, ""), &insert),
        ("an insert for an ordered endpoint", make_ordered, &insert),
    ] {
        let [bare, baseline, watched] = alternate(|turn| {
            cost_per_row(&orders(cluster, &format!("{before}; {}", ["", PLPGSQL, WATCH][turn])), sql, ROWS)
        });
        let work = format!("Added by a watch to {work}");
        report.compare(&work, " µs", watched[0] - bare[0], (BASELINE, baseline[0] - bare[0]), Target::None);
    }
}

pub fn beside_endpoint_edits(cluster: &Cluster, report: &mut Report) {
    let db = Scratch::new(cluster);
    projects(&db, 25_000);
    db.run(
        "create table things (tenant text); select firemoot.watch('things', project => 'new.tenant', event => 'bench')",
    );
    db.run("vacuum analyze");
    let ids: Vec<uuid::Uuid> = db.all("select id from firemoot.endpoints order by random() limit 1000");
    let [edited, quiet] = alternate(|turn| {
        let (url, is_over) = (db.url(), AtomicBool::new(turn == 1));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let editor = Session::open(&url);
                for id in ids.iter().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                    editor.run(&format!(
                        "select firemoot.update_endpoint('{id}', events => array['bench', 'x' || md5(random()::text)])"
                    ));
                    std::thread::sleep(Duration::from_millis(48));
                }
            });
            let written = pgbench(&db, "insert into things values ((random() * 24999)::int)", None);
            is_over.store(true, Ordering::SeqCst);
            [(written / SECONDS) as f64]
        })
    });
    let work = "8 writers over 50,000 endpoints, with 20 endpoint edits a second";
    report.compare(work, "/s", edited[0], ("no edits", quiet[0]), Target::AtLeast(0.8));
}

/// The number of transactions that eight writers commit, at that rate or flat out. `:n` counts from 0 in each.
fn pgbench(db: &Database<'_>, sql: &str, rate: Option<f64>) -> usize {
    let folder = scratch();
    let script = folder.path().join("script.sql");
    std::fs::write(&script, format!("\\set n :n + 1\n{sql}")).unwrap();
    let mut command = db.cluster.program("pgbench");
    command.args(["--no-vacuum", "--protocol=prepared", "--define=n=-1", "--file"]).arg(script);
    command
        .args([format!("--client={WRITERS}"), format!("--time={SECONDS}")])
        .args(rate.map(|rate| format!("--rate={rate}")));
    let printed = output_of(command.arg(db.url()));
    printed.split_once("actually processed: ").unwrap().1.lines().next().unwrap().parse().unwrap()
}

pub fn single_row_commits(cluster: &Cluster, report: &mut Report) {
    let insert = format!("{INSERT} from (select :n::bigint) one (n)");
    let [watched, bare, baseline] =
        alternate(|turn| [(pgbench(&orders(cluster, [WATCH, "", PLPGSQL][turn]), &insert, None) / SECONDS) as f64]);
    report.compare(
        "Single-row commits on a watched table, 8 writers",
        "/s",
        watched[0],
        ("bare table", bare[0]),
        Target::AtLeast(0.9),
    );
    report.compare("The same", "/s", watched[0], (BASELINE, baseline[0]), Target::None);
}

/// The rate that was written, and whether the sender kept up with it.
fn try_rate(cluster: &Cluster, contender: Contender, rate: Option<f64>) -> (f64, bool) {
    let sink = Sink::start(Manner::Prompt);
    let entrant = Entrant::new(cluster, contender, &sink, 1);
    let _sender = entrant.start();
    let data = data(&entrant.db, 1000);
    let written =
        pgbench(&entrant.db, &entrant.write_one(&format!(":n::bigint * {WRITERS} + :client_id"), &data), rate);
    let behind = written - sink.count();
    sink.wait_for(written);
    ((written / SECONDS) as f64, behind < written / 25)
}

pub fn sustained(cluster: &Cluster, report: &mut Report) {
    let [ours, theirs] = alternate(|turn| {
        let contender = [FIREMOOT, BATCHED][turn];
        let (mut rate, mut kept_up) = try_rate(cluster, contender, None);
        while !kept_up {
            (rate, kept_up) = try_rate(cluster, contender, Some(rate * 0.92));
        }
        [rate]
    });
    report.compare("8 writers and delivery, keeping up", "/s", ours[0], (PEER, theirs[0]), Target::AtLeast(3.0));
}
