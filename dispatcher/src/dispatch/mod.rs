//! `firemoot dispatch`. Each database has a thread of its own. Waiting, polling, claiming, settling and chores each have
//! a connection, so they overlap, and no transaction spans a request.

pub mod chores;
mod claimer;
pub mod delivery;
mod discovery;
pub mod endpoint;
mod event;
mod fleet;
mod hold;
mod lane;
mod lanes;
mod parcel;
mod queue;
mod results;
mod scheduler;
mod session;
mod shares;
#[cfg(test)]
mod simulation;
mod supervisor;
mod track_record;
mod window;

use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::fleet::{Fleet, Report};
use self::shares::Commons;
use crate::cli::DispatchOptions;
use crate::database::Database;
use crate::metrics::{Families, Metrics};
use crate::send::Sender;

/// Open files that are not connections to receivers: for the first database and the listeners, and for each further database.
const SPARE_FILES: (u64, u64) = (256, 8);
const MOST_REQUESTS: u64 = 16_384;

pub async fn run(options: DispatchOptions) -> anyhow::Result<()> {
    let (databases, families) = (Database::all(&options.database.urls()?)?, Families::default());
    let databases = Vec::from_iter(
        databases.into_iter().map(|database| (database.clone(), Arc::new(Metrics::new(&families, database.name())))),
    );
    let open_files = rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let spare_files = SPARE_FILES.0 + SPARE_FILES.1 * (databases.len() as u64 - 1);
    // Half of them for requests, and half for connections that are kept between requests.
    let most_requests = (open_files.saturating_sub(spare_files) / 2).clamp(16, MOST_REQUESTS) as usize;
    let (sender, commons) = (Arc::new(Sender::new(&options, most_requests)?), Arc::new(Commons::new(most_requests)));
    crate::manage::start(&options, &databases)?;

    let (reports, mut inbox) = mpsc::unbounded_channel();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut fleet = Fleet::start(options, databases, sender, commons, reports)?;

    let mut outcome = Ok(());
    while fleet.is_running() {
        tokio::select! {
            Some(report) = inbox.recv() => match report {
                Report::Workers(coordinator, workers) => fleet.follow(coordinator, workers),
                Report::Ended(ending) => {
                    fleet.note_ending();
                    // Only a worker that has been removed ends well by itself.
                    if ending.is_err() {
                        fleet.stop();
                    }
                    outcome = outcome.and(ending);
                }
            },
            _ = hangup.recv() => tracing::info!("ignoring SIGHUP, since there is nothing to read again"),
            _ = terminate.recv() => {
                tracing::info!("stopping once the requests in flight have ended");
                fleet.stop();
            }
            _ = interrupt.recv() => {
                if fleet.is_stopping() {
                    std::process::exit(130);
                }
                tracing::info!("stopping once the requests in flight have ended; interrupt again to stop at once");
                fleet.stop();
            }
        }
    }
    outcome
}
