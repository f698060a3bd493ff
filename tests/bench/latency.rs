//! From just before a write is sent to its arrival at the receiver.

use std::time::{Duration, Instant};

use firemoot_tests::Cluster;

use crate::contender::{BATCHED, Contender, Entrant, PEER, UNBATCHED, data};
use crate::report::{Report, Target, alternate};
use crate::sink::{Manner, Sink};

/// Connections are opened and Node's compiler warms up during these.
const WARM_UP: usize = 2000;
const SECONDS: usize = 6;

/// p50 and p99 in milliseconds.
fn latencies(entrant: &Entrant<'_>, sink: &Sink, rate: usize) -> [f64; 2] {
    let write = entrant.write_one("$1::bigint", &data(&entrant.db, 1000));
    let mut client = entrant.db.client();
    let write = client.prepare(&write).unwrap();
    let mut send = |numbers: std::ops::Range<usize>, rate: usize| -> Vec<Instant> {
        let start = Instant::now();
        let send_one = |(place, number): (usize, usize)| {
            std::thread::sleep(
                (start + Duration::from_secs(1) * place as u32 / rate as u32).saturating_duration_since(Instant::now()),
            );
            let sent_at = Instant::now();
            client.execute(&write, &[&(number as i64)]).unwrap();
            sent_at
        };
        let sent = numbers.clone().enumerate().map(send_one).collect();
        sink.wait_for(numbers.end);
        sent
    };
    send(0..WARM_UP, 1500);
    let sent = send(WARM_UP..WARM_UP + rate * SECONDS, rate);
    let mut took: Vec<Duration> =
        sent.iter().enumerate().map(|(place, sent_at)| sink.arrival(WARM_UP + place) - *sent_at).collect();
    took.sort();
    [50, 99].map(|percent| took[took.len() * percent / 100].as_secs_f64() * 1000.0)
}

pub fn beside_the_peer(cluster: &Cluster, report: &mut Report) {
    for (rate, shown) in [(100, "100"), (1000, "1,000")] {
        let [ours, batched, unbatched] = alternate(|turn| {
            let sink = Sink::start(Manner::Prompt);
            let entrant = Entrant::new(cluster, [Contender::Firemoot, BATCHED, UNBATCHED][turn], &sink, 1);
            let _sender = entrant.start();
            latencies(&entrant, &sink, rate)
        });
        for (place, name) in ["p50", "p99"].into_iter().enumerate() {
            let work = format!("Write to receiver at {shown} a second, {name}");
            report.compare(
                &work,
                " ms",
                ours[place],
                (PEER, batched[place].min(unbatched[place])),
                Target::AtMost(0.5),
            );
        }
    }
}

pub fn beside_hung_endpoints(cluster: &Cluster, report: &mut Report) {
    let [beside, alone] = alternate(|turn| {
        let (sink, hung) = (Sink::start(Manner::Prompt), Sink::start(Manner::Never));
        let entrant = Entrant::new(cluster, Contender::Firemoot, &sink, 1);
        if turn == 0 {
            (0..50).for_each(|number| {
                _ = entrant.db.endpoint_at(&format!("{}/{number}", hung.origin), "events => '{stuck}'")
            });
            entrant.db.run(&format!(
                "select count(firemoot.emit('stuck', {})) from generate_series(1, 20000) n",
                data(&entrant.db, 1000)
            ));
            entrant.db.run("vacuum analyze");
            entrant.db.run("checkpoint");
        }
        let _sender = entrant.start();
        latencies(&entrant, &sink, 500)
    });
    report.compare(
        "p99 beside 50 hung endpoints that hold a million",
        " ms",
        beside[1],
        ("alone", alone[1]),
        Target::AtMost(2.0),
    );
}
