//! How fast a backlog goes out.

use std::time::Duration;

use firemoot_tests::{Cluster, Install, Link, Process, RELEASED};

use crate::contender::{BATCHED, Contender, Entrant, FIREMOOT, ORDERED, PEER};
use crate::report::{Report, Target, alternate};
use crate::sink::{Manner, Sink};

struct Backlog {
    events: usize,
    bytes: usize,
    endpoints: usize,
    manner: Manner,
    old_snapshot: bool,
    /// The round trip that is added between the sender and its database.
    distance: Option<Duration>,
}

const USUAL: Backlog =
    Backlog { events: 100_000, bytes: 1000, endpoints: 1, manner: Manner::Prompt, old_snapshot: false, distance: None };

/// Deliveries a second, and the sender's peak memory in MB.
fn drain(cluster: &Cluster, contender: Contender, backlog: &Backlog) -> [f64; 2] {
    let sink = Sink::start(backlog.manner);
    let entrant = Entrant::new(cluster, contender, &sink, backlog.endpoints);
    entrant.write_backlog(backlog.events, backlog.bytes);
    let bystander = entrant.db.session();
    if backlog.old_snapshot {
        bystander.run("begin isolation level repeatable read; select 1");
    }
    let link = Link::to(cluster.port);
    backlog.distance.into_iter().for_each(|distance| link.lengthen_round_trip(distance));
    let sender = entrant.start_through(if backlog.distance.is_some() { link.port } else { cluster.port });
    [sink.rate(backlog.events * backlog.endpoints), sender.peak_memory() as f64]
}

pub fn usual(cluster: &Cluster, contender: Contender) -> [f64; 2] {
    drain(cluster, contender, &USUAL)
}

/// Returns the dispatcher's peak memory.
fn compare(cluster: &Cluster, report: &mut Report, work: &str, backlog: &Backlog, target: f64) -> f64 {
    let [ours, theirs] = alternate(|turn| drain(cluster, [FIREMOOT, BATCHED][turn], backlog));
    report.compare(work, "/s", ours[0], (PEER, theirs[0]), Target::AtLeast(target));
    ours[1]
}

pub fn beside_the_peer(cluster: &Cluster, report: &mut Report) {
    let memory = compare(cluster, report, "Drain 100,000 bodies of 1 KB", &USUAL, 4.0);
    report.note("Dispatcher's peak memory meanwhile", " MB", memory, Target::AtMost(64.0));
}

pub fn beside_the_release(cluster: &Cluster, report: &mut Report) {
    let (released, root) = Cluster::released(RELEASED[0], crate::SETTINGS);
    crate::warm_up(&released);
    let released_rate = || {
        let sink = Sink::start(Manner::Prompt);
        let entrant = Entrant::new(&released, FIREMOOT, &sink, 1);
        entrant.write_backlog(USUAL.events, USUAL.bytes);
        let _sender = Process::dispatcher(&mut entrant.db.released_dispatch(root.path()));
        sink.rate(USUAL.events)
    };
    let [[ours], [before], [peer]] = alternate(|turn| match turn {
        0 => [usual(cluster, FIREMOOT)[0]],
        1 => [released_rate()],
        _ => [usual(cluster, BATCHED)[0]],
    });
    report.compare("Drain 100,000 bodies of 1 KB", "/s", ours, ("0.1.0", before), Target::None);
    report.note("0.1.0's drain, as a multiple of graphile-worker's", "x", before / peer, Target::None);
}

pub fn of_other_kinds(cluster: &Cluster, report: &mut Report) {
    for (work, backlog) in [
        ("Drain 100,000 of 200 B", Backlog { bytes: 200, ..USUAL }),
        ("Drain 20,000 of 50 KB", Backlog { events: 20_000, bytes: 50_000, ..USUAL }),
        ("Drain 100,000 of 1 KB over TLS", Backlog { manner: Manner::OverTls, ..USUAL }),
        ("Drain 10,000 of 1 KB to 10 endpoints", Backlog { events: 10_000, endpoints: 10, ..USUAL }),
        ("Drain 1 KB, 2 ms from the database", Backlog { distance: Some(Duration::from_millis(2)), ..USUAL }),
    ] {
        compare(cluster, report, work, &backlog, 2.0);
    }
}

pub fn with_options(cluster: &Cluster, report: &mut Report) {
    let contenders = [Contender::Firemoot(Install::Extension, ", batch_size => 100"), ORDERED, BATCHED];
    let [batches, ordered, theirs] = alternate(|turn| drain(cluster, contenders[turn], &USUAL));
    report.compare("Drain 1 KB in batches of 100", "/s", batches[0], (PEER, theirs[0]), Target::AtLeast(10.0));
    report.compare("Drain 1 KB in order, over 10,000 keys", "/s", ordered[0], (PEER, theirs[0]), Target::AtLeast(2.5));
}

pub fn under_an_old_snapshot(cluster: &Cluster, report: &mut Report) {
    let [held, usual] =
        alternate(|turn| drain(cluster, FIREMOOT, &Backlog { events: 500_000, old_snapshot: turn == 0, ..USUAL }));
    report.compare("Drain 500,000 under an old snapshot", "/s", held[0], ("without", usual[0]), Target::AtLeast(0.7));
}

pub fn to_a_slow_receiver(cluster: &Cluster, report: &mut Report) {
    let backlog = Backlog { events: 20_000, manner: Manner::After(Duration::from_millis(100)), ..USUAL };
    let [[rate, _]] = alternate(|_| drain(cluster, FIREMOOT, &backlog));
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
