//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;

use super::store::Store;
use crate::metrics::Metrics;

/// Below the ten seconds after which Prometheus gives up on a scrape.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);

pub fn router(store: Store, metrics: Arc<Metrics>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state((store, metrics))
}

async fn ready(State((_, metrics)): State<(Store, Arc<Metrics>)>) -> impl IntoResponse {
    match metrics.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the database is away, or is a standby\n"),
    }
}

async fn scrape(State((store, metrics)): State<(Store, Arc<Metrics>)>) -> impl IntoResponse {
    let mut registry = metrics.registry();
    let mut gauge = |name: &str, help: &str, value: f64| {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    };
    gauge("database_up", "Whether this dispatcher is in touch with its database", metrics.is_ready().into());
    // Left out while the database is away: zero would read as good news.
    if let Ok(Ok(backlog)) = tokio::time::timeout(BACKLOG_TIMEOUT, store.backlog()).await {
        gauge(
            "backlog",
            "Deliveries that are waiting or in flight, in the whole database",
            (backlog.pending + backlog.processing) as f64,
        );
        gauge(
            "oldest_due_age_seconds",
            "How long the oldest due delivery has been due",
            backlog.oldest_due_age.unwrap_or(0.0),
        );
        gauge("dead_letters", "Dead letters in the whole database", backlog.dead as f64);
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a String takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
