//! `make bench`: Firemoot beside graphile-worker and PL/pgSQL, on one cluster with fsync on.
//! Contenders take turns, and each figure is the median of its rounds.

mod chart;
mod chat;
mod contender;
mod databases;
mod drain;
mod latency;
mod portable;
mod receivers;
mod report;
mod scale;
mod sink;
mod writers;

use firemoot_tests::Cluster;

use crate::report::Report;

const SETTINGS: &str = "
    fsync = on
    max_connections = 300
    shared_buffers = 1GB
    min_wal_size = 4GB
    max_wal_size = 16GB
    checkpoint_timeout = 1h
    default_toast_compression = lz4
";

type Part = fn(&Cluster, &mut Report);

const PARTS: [(&str, Part); 29] = [
    ("drain", drain::beside_the_peer),
    ("release", drain::beside_the_release),
    ("bodies", drain::of_other_kinds),
    ("options", drain::with_options),
    ("sustained", writers::sustained),
    ("latency", latency::beside_the_peer),
    ("bulk", writers::bulk),
    ("writes", writers::of_other_kinds),
    ("commits", writers::single_row_commits),
    ("chat", chat::beside_plpgsql),
    ("hung", latency::beside_hung_endpoints),
    ("receivers", receivers::that_struggle),
    ("snapshot", drain::under_an_old_snapshot),
    ("slow", drain::to_a_slow_receiver),
    ("idle", scale::idle),
    ("databases", databases::under_one_dispatcher),
    ("endpoints", scale::many_endpoints),
    ("edits", writers::beside_endpoint_edits),
    ("first-write", scale::first_write),
    ("history", scale::long_history),
    ("million", scale::a_million_rows),
    ("chat-history", chat::at_scale),
    ("help-desk", chat::help_desk),
    ("crowds", chat::crowds),
    ("reminders", chat::reminders),
    ("portable-writes", writers::without_the_extension),
    ("portable-sending", portable::sending),
    ("portable-quiet", portable::when_quiet),
    ("peer-settings", drain::peer_settings),
];

/// Touches the shared buffers and makes WAL files to recycle, as in a server that has been up a while.
fn warm_up(cluster: &Cluster) {
    let session = cluster.superuser();
    session.run("create table filler as select repeat('x', 1900) from generate_series(1, 600000); drop table filler");
    session.run("checkpoint");
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the parts are {}", names.join(", "));

    let (cluster, mut report) = (Cluster::new(SETTINGS), Report::new());
    warm_up(&cluster);
    for (name, part) in PARTS {
        if (chosen.is_empty() && name != "peer-settings") || chosen.iter().any(|chosen| chosen == name) {
            part(&cluster, &mut report);
        }
    }
    report.finish();
}
