//! How fast a backlog goes out.

use std::time::Duration;

use firemoot_tests::Cluster;

use crate::contender::{BATCHED, Contender, Entrant, PEER};
use crate::report::{Report, Target, alternate};
use crate::sink::{Manner, Sink};

struct Backlog {
    events: usize,
    bytes: usize,
    endpoints: usize,
    manner: Manner,
    old_snapshot: bool,
}

const USUAL: Backlog =
    Backlog { events: 100_000, bytes: 1000, endpoints: 1, manner: Manner::Prompt, old_snapshot: false };

/// Deliveries a second, and the sender's peak memory in MB.
fn drain(cluster: &Cluster, contender: Contender, backlog: &Backlog) -> [f64; 2] {
    let sink = Sink::start(backlog.manner);
    let entrant = Entrant::new(cluster, contender, &sink, backlog.endpoints);
    entrant.write_backlog(backlog.events, backlog.bytes);
    let bystander = entrant.db.session();
    if backlog.old_snapshot {
        bystander.run("begin isolation level repeatable read; select 1");
    }
    let sender = entrant.start();
    [sink.rate(backlog.events * backlog.endpoints), sender.peak_memory() as f64]
}

pub fn beside_the_peer(cluster: &Cluster, report: &mut Report) {
    let backlogs = [
        ("Drain 100,000 bodies of 1 KB", USUAL, 3.0),
        ("Drain 100,000 of 200 B", Backlog { bytes: 200, ..USUAL }, 2.0),
        ("Drain 20,000 of 50 KB", Backlog { events: 20_000, bytes: 50_000, ..USUAL }, 2.0),
        ("Drain 100,000 of 1 KB over TLS", Backlog { manner: Manner::OverTls, ..USUAL }, 2.0),
        ("Drain 10,000 of 1 KB to 10 endpoints", Backlog { events: 10_000, endpoints: 10, ..USUAL }, 2.0),
    ];
    let mut memory = Vec::new();
    for (work, backlog, target) in backlogs {
        let [ours, theirs] = alternate(|turn| drain(cluster, [Contender::Firemoot, BATCHED][turn], &backlog));
        report.compare(work, "/s", ours[0], (PEER, theirs[0]), Target::AtLeast(target));
        memory.push(ours[1]);
    }
    report.note("Dispatcher's peak memory, 1 KB bodies", " MB", memory[0], Target::AtMost(64.0));
    report.note("Dispatcher's peak memory, 50 KB bodies", " MB", memory[2], Target::None);
}

pub fn under_an_old_snapshot(cluster: &Cluster, report: &mut Report) {
    let [held, usual] = alternate(|turn| {
        drain(cluster, Contender::Firemoot, &Backlog { events: 500_000, old_snapshot: turn == 0, ..USUAL })
    });
    report.compare("Drain 500,000 under an old snapshot", "/s", held[0], ("without", usual[0]), Target::AtLeast(0.7));
}

pub fn to_a_slow_receiver(cluster: &Cluster, report: &mut Report) {
    let backlog = Backlog { events: 20_000, manner: Manner::After(Duration::from_millis(100)), ..USUAL };
    let [[rate, _]] = alternate(|_| drain(cluster, Contender::Firemoot, &backlog));
    report.note("Drain 20,000 to a receiver that takes 100 ms", "/s", rate, Target::AtLeast(2000.0));
}

/// Not part of a whole run. It shows how `BATCHED` was chosen.
pub fn peer_settings(cluster: &Cluster, report: &mut Report) {
    let settings = [(24, 500, 0), (24, 2000, 0), (100, 1000, 0), (100, 2000, 20), (100, 5000, 0), (250, 2000, 0)];
    for (concurrency, local_queue, batch_delay) in settings {
        let [[rate, _]] =
            alternate(|_| drain(cluster, Contender::Peer { concurrency, local_queue, batch_delay }, &USUAL));
        let work = format!("{PEER}: {concurrency} at once, local queue {local_queue}, batch delay {batch_delay}");
        report.note(&work, "/s", rate, Target::None);
    }
}
