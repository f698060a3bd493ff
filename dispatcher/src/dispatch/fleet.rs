//! The databases that a dispatcher serves, each on a thread of its own: those that it was given, and their Citus workers.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::chores::{self, Worker};
use super::claimer::Claimer;
use super::discovery;
use super::scheduler::Scheduler;
use super::session::Membership;
use super::shares::Commons;
use super::supervisor::Stopper;
use crate::cli::DispatchOptions;
use crate::database::Database;
use crate::metrics::Metrics;
use crate::send::Sender;

/// More than tokio's default, so that a busy thread sends in longer runs between its looks for answers.
const TASKS_PER_POLL: u32 = 300;

/// What a database's thread tells the main one.
pub enum Report {
    /// The place of a database among those given, and its workers.
    Workers(usize, Vec<Worker>),
    Ended(anyhow::Result<()>),
}

pub struct Fleet {
    options: DispatchOptions,
    given: Vec<(Database, Arc<Metrics>)>,
    sender: Arc<Sender>,
    commons: Arc<Commons>,
    reports: UnboundedSender<Report>,
    /// By the place of the given database, and the worker of it if this is one.
    stoppers: HashMap<(usize, Option<Worker>), Stopper>,
    running: usize,
}

impl Fleet {
    pub fn start(
        options: DispatchOptions,
        given: Vec<(Database, Arc<Metrics>)>,
        sender: Arc<Sender>,
        commons: Arc<Commons>,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Self> {
        let mut fleet = Fleet { options, given, sender, commons, reports, stoppers: HashMap::new(), running: 0 };
        (0..fleet.given.len()).try_for_each(|place| fleet.serve(place, None))?;
        Ok(fleet)
    }

    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    pub fn is_stopping(&self) -> bool {
        self.stoppers.is_empty()
    }

    pub fn note_ending(&mut self) {
        self.running -= 1;
    }

    pub fn stop(&mut self) {
        self.stoppers.drain().for_each(|(_, stopper)| stopper.stop(Ok(())));
    }

    /// Serves these workers of that database from now on, and no others.
    pub fn follow(&mut self, place: usize, workers: Vec<Worker>) {
        let is_gone = |(of, worker): &(usize, Option<Worker>), _: &mut Stopper| {
            *of == place && worker.as_ref().is_some_and(|worker| !workers.contains(worker))
        };
        for ((_, worker), stopper) in self.stoppers.extract_if(is_gone) {
            let (host, port) = worker.expect("only workers go");
            tracing::warn!(host, port, "a worker has left the cluster, so what is still queued there is not sent");
            self.given[place].1.forget_worker(&(host, port));
            stopper.stop(Ok(()));
        }
        for worker in workers {
            if !self.is_stopping()
                && !self.stoppers.contains_key(&(place, Some(worker.clone())))
                && let Err(error) = self.serve(place, Some(worker))
            {
                tracing::warn!(error = format!("{error:#}"), "cannot serve a worker");
            }
        }
    }

    /// One thread sends more than the one backend that claims for it can supply.
    fn serve(&mut self, place: usize, worker: Option<Worker>) -> anyhow::Result<()> {
        let (mut database, mut metrics) = self.given[place].clone();
        if let Some(worker) = &worker {
            database = database.on_worker(&worker.0, worker.1)?;
            metrics = metrics.add_worker(worker.clone(), database.name());
        }
        let ((stopper, stops), is_worker) = (Stopper::new(), worker.is_some());
        let span = tracing::error_span!("serving", database = database.name());
        let membership =
            Arc::new(Membership::new(database, &self.options, stopper.clone(), self.given.len(), is_worker));
        let (sender, commons, reports, own_stopper) =
            (self.sender.clone(), self.commons.clone(), self.reports.clone(), stopper.clone());
        let found_workers = move |workers| {
            if !is_worker {
                _ = reports.send(Report::Workers(place, workers));
            }
        };
        let serving = async move || {
            let ((events, inbox), claimer) = (unbounded_channel(), Arc::new(Claimer::new(&membership)));
            stopper.supervise(
                "finds work",
                discovery::run(membership.clone(), claimer.clone(), metrics.clone(), events.clone()),
            );
            stopper.supervise("does chores", chores::run(membership.clone(), found_workers));
            Scheduler::new(&membership, claimer, stopper, sender, metrics, events, commons).run(inbox, stops).await
        };

        let (runtime, reports) = (
            tokio::runtime::Builder::new_current_thread().event_interval(TASKS_PER_POLL).enable_all().build()?,
            self.reports.clone(),
        );
        std::thread::spawn(move || {
            let _in_every_log_line = span.entered();
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(serving())));
            _ = reports.send(Report::Ended(
                outcome.unwrap_or_else(|_| Err(anyhow!("stopped, because the scheduler has panicked"))),
            ));
            // Other databases' requests may be using connections that this thread drives.
            runtime.block_on(std::future::pending::<()>());
        });
        self.stoppers.insert((place, worker), own_stopper);
        self.running += 1;
        Ok(())
    }
}
