//! What this dispatcher measures. No label holds a URL or grows with the number of endpoints.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};
use uuid::Uuid;

type Attempts = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    attempts: Attempts,
    delivered: Counter,
    failed: Counter,
    timed_out: Counter,
    request_time: Histogram,
    delivery_time: Histogram,
    database_answered_at: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let attempts = Attempts::default();
        let outcome = |name| attempts.get_or_create_owned(&[("outcome", name)]);
        let request_buckets = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
        Metrics {
            delivered: outcome("delivered"),
            failed: outcome("failed"),
            timed_out: outcome("timeout"),
            request_time: Histogram::new(request_buckets),
            delivery_time: Histogram::new(request_buckets.into_iter().chain([120.0, 600.0, 3600.0, 10_800.0])),
            database_answered_at: Mutex::default(),
            attempts,
        }
    }
}

impl Metrics {
    pub fn record(&self, delivery: Uuid, took: Duration, succeeded: bool, timed_out: bool) {
        self.request_time.observe(took.as_secs_f64());
        match (succeeded, timed_out) {
            (true, _) => &self.delivered,
            (_, true) => &self.timed_out,
            _ => &self.failed,
        }
        .inc();
        // A delivery's id holds the time at which its transaction queued it.
        if let Some((seconds, nanos)) = delivery.get_timestamp().filter(|_| succeeded).map(|time| time.to_unix()) {
            let queued_at = UNIX_EPOCH + Duration::new(seconds, nanos);
            self.delivery_time.observe(SystemTime::now().duration_since(queued_at).unwrap_or_default().as_secs_f64());
        }
    }

    pub fn database_answered(&self) {
        *self.database_answered_at.lock().expect("not poisoned") = Some(Instant::now());
    }

    /// Whether the dispatcher is in touch with a database that it can serve.
    pub fn is_ready(&self) -> bool {
        self.database_answered_at.lock().expect("not poisoned").is_some_and(|at| at.elapsed() < Duration::from_secs(5))
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("firemoot");
        registry.register("attempts", "Attempts by this dispatcher", self.attempts.clone());
        registry.register_with_unit(
            "request_duration",
            "From connecting to the answer",
            Unit::Seconds,
            self.request_time.clone(),
        );
        let help = "From the write to the attempt that delivered it";
        registry.register_with_unit("commit_to_delivery", help, Unit::Seconds, self.delivery_time.clone());
        registry
    }
}
