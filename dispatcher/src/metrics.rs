//! What this dispatcher measures. No label holds a URL or grows with the number of endpoints.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};
use uuid::Uuid;

use crate::dispatch::chores::Worker;
use crate::dispatch::delivery::Attempt;

pub type Labels = Vec<(&'static str, String)>;

const REQUEST_BUCKETS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// The metrics of all databases.
#[derive(Clone)]
pub struct Families {
    attempts: Family<Labels, Counter>,
    request_time: Family<Labels, Histogram>,
    delivery_time: Family<Labels, Histogram>,
}

impl Default for Families {
    fn default() -> Self {
        Families {
            attempts: Family::default(),
            request_time: Family::new_with_constructor(|| Histogram::new(REQUEST_BUCKETS)),
            delivery_time: Family::new_with_constructor(|| {
                Histogram::new(REQUEST_BUCKETS.into_iter().chain([120.0, 600.0, 3600.0, 10_800.0]))
            }),
        }
    }
}

/// One database's metrics.
pub struct Metrics {
    pub labels: Labels,
    families: Families,
    /// For project default and for tenants: delivered, failed and timed out.
    counters: [[Counter; 3]; 2],
    request_time: Histogram,
    delivery_time: Histogram,
    database_answered_at: Mutex<Option<Instant>>,
    workers: Mutex<BTreeMap<Worker, Arc<Metrics>>>,
}

impl Metrics {
    pub fn new(families: &Families, database: &str) -> Self {
        // The library writes a label's value as it is.
        let labels = vec![("database", database.replace(['"', '\\', '\n'], "_"))];
        let counter = |outcome: &str, scope: &str| {
            families
                .attempts
                .get_or_create_owned(&[&labels[..], &[("outcome", outcome.into()), ("scope", scope.into())]].concat())
        };
        Metrics {
            counters: ["default", "tenants"]
                .map(|scope| ["delivered", "failed", "timeout"].map(|outcome| counter(outcome, scope))),
            request_time: families.request_time.get_or_create_owned(&labels),
            delivery_time: families.delivery_time.get_or_create_owned(&labels),
            database_answered_at: Mutex::default(),
            workers: Mutex::default(),
            families: families.clone(),
            labels,
        }
    }

    pub fn add_worker(&self, worker: Worker, name: &str) -> Arc<Metrics> {
        let metrics = Arc::new(Metrics::new(&self.families, name));
        self.workers.lock().expect("not poisoned").insert(worker, metrics.clone());
        metrics
    }

    pub fn forget_worker(&self, worker: &Worker) {
        self.workers.lock().expect("not poisoned").remove(worker);
    }

    pub fn workers(&self) -> Vec<Arc<Metrics>> {
        self.workers.lock().expect("not poisoned").values().cloned().collect()
    }

    pub fn record(&self, attempt: &Attempt, deliveries: impl Iterator<Item = Uuid>, is_tenants: bool) {
        self.request_time.observe(attempt.duration.as_secs_f64());
        let outcome = usize::from(attempt.failure.is_some()) + usize::from(attempt.timed_out());
        self.counters[usize::from(is_tenants)][outcome].inc();
        // A delivery's id holds the time at which its transaction queued it.
        let ended_at = attempt.started_at + attempt.duration;
        for time in deliveries.filter(|_| attempt.failure.is_none()).filter_map(|id| id.get_timestamp()) {
            let (seconds, nanos) = time.to_unix();
            let queued_at = UNIX_EPOCH + Duration::new(seconds, nanos);
            self.delivery_time.observe(ended_at.duration_since(queued_at).unwrap_or_default().as_secs_f64());
        }
    }

    pub fn database_answered(&self) {
        *self.database_answered_at.lock().expect("not poisoned") = Some(Instant::now());
    }

    /// Whether the dispatcher is in touch with a database that it can serve.
    pub fn is_ready(&self) -> bool {
        self.database_answered_at.lock().expect("not poisoned").is_some_and(|at| at.elapsed() < Duration::from_secs(8))
    }

    /// With every database's counters and histograms.
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("firemoot");
        registry.register("attempts", "Requests by this dispatcher", self.families.attempts.clone());
        registry.register_with_unit(
            "request_duration",
            "From connecting to the answer",
            Unit::Seconds,
            self.families.request_time.clone(),
        );
        let help = "From the write to the attempt that delivered it";
        registry.register_with_unit("commit_to_delivery", help, Unit::Seconds, self.families.delivery_time.clone());
        registry
    }
}
