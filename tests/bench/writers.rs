//! What events cost the transaction that writes them.

use firemoot_tests::*;

use crate::contender::{BATCHED, Contender, Entrant, PEER, Scratch, data};
use crate::report::{Report, Target, alternate};
use crate::sink::{Manner, Sink};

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
        'schema', tg_table_schema, 'table', tg_table_name, 'operation', 'insert', 'record', to_jsonb(new), 'old_record', null));
      return null;
    end $$;
    create trigger to_outbox after insert on orders for each row execute function to_outbox()";
const WATCH: &str = "select firemoot.watch('orders')";

fn orders<'a>(cluster: &'a Cluster, wiring: &str) -> Scratch<'a> {
    let db = Scratch::new(cluster);
    db.sink("");
    db.run(&format!("{ORDERS}; {OUTBOX}; {wiring}"));
    db.run("checkpoint");
    db
}

pub fn bulk(cluster: &Cluster, report: &mut Report) {
    const ROWS: i64 = 300_000;
    let insert = format!("{INSERT} from generate_series(1, {ROWS}) n");
    let emit = format!(
        "with written as ({insert} returning *) select count(firemoot.emit('orders.created', row_to_json(written))) from written"
    );
    let conditional = "select firemoot.watch('orders', condition => $$new.status = 'new'$$)";
    let ways = [("", &insert), (PLPGSQL, &insert), (WATCH, &insert), (conditional, &insert), ("", &emit)];
    let [bare, others @ ..]: [[f64; 1]; 5] = alternate(|turn| {
        let db = orders(cluster, ways[turn].0);
        let seconds = db.seconds(ways[turn].1);
        assert_eq!(db.count("outbox") + db.count("firemoot.deliveries"), if turn == 0 { 0 } else { ROWS });
        [seconds * 1e6 / ROWS as f64]
    });
    let [baseline, added @ ..] = others.map(|[micros]| micros - bare[0]);
    for (way, added) in ["a watch", "a watch with a condition", "`emit`"].into_iter().zip(added) {
        report.compare(
            &format!("Added to each row of a bulk insert by {way}"),
            " µs",
            added,
            ("PL/pgSQL outbox", baseline),
            Target::AtMost(0.5),
        );
    }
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
    report.compare("The same", "/s", watched[0], ("PL/pgSQL outbox", baseline[0]), Target::None);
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
        let contender = [Contender::Firemoot, BATCHED][turn];
        let (mut rate, mut kept_up) = try_rate(cluster, contender, None);
        while !kept_up {
            (rate, kept_up) = try_rate(cluster, contender, Some(rate * 0.92));
        }
        [rate]
    });
    report.compare("8 writers and delivery, keeping up", "/s", ours[0], (PEER, theirs[0]), Target::AtLeast(3.0));
}
