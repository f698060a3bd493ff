//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::future::join_all;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::store::Store;
use crate::metrics::{Labels, Metrics};

type Served = Arc<[(Store, Arc<Metrics>)]>;

pub fn router(served: Served) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(served)
}

/// One database that is away must not take the dispatcher out of service for the others.
async fn ready(State(served): State<Served>) -> impl IntoResponse {
    match served.iter().any(|(_, metrics)| metrics.is_ready()) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the database is away, or is a standby\n"),
    }
}

/// A gauge's name, help and value.
type Reading = (String, String, f64);

fn is_up(metrics: &Metrics) -> Reading {
    ("database_up".into(), "Whether this dispatcher is in touch with the database".into(), metrics.is_ready().into())
}

/// The database's own are left out while it is away, since zero would read as good news.
async fn gauges(store: &Store, metrics: &Metrics) -> Vec<Reading> {
    let mut gauges = vec![is_up(metrics)];
    let (backlog, trouble) = tokio::join!(store.backlog_size(), store.trouble());
    gauges.extend(backlog.map(|size| {
        ("backlog".into(), "Deliveries that are waiting or in flight, in the whole database".into(), size as f64)
    }));
    for scope in trouble.unwrap_or_default() {
        // Tenants have names of their own and not a label, so that an alert which names no label leaves them out.
        let (prefix, place) = if scope.is_tenants { ("tenant_", "tenants' projects") } else { ("", "project default") };
        let figures = [
            ("dead_letters", "Dead letters other than failed tests", scope.dead as f64),
            (
                "oldest_due_age_seconds",
                "How long the oldest due delivery has been due",
                scope.oldest_due_age.unwrap_or(0.0),
            ),
            ("failing_endpoints", "Endpoints that are failing", scope.failing as f64),
            ("suspended_endpoints", "Endpoints that are suspended", scope.suspended as f64),
        ];
        gauges.extend(
            figures.map(|(name, help, value)| (format!("{prefix}{name}"), format!("{help}, in {place}"), value)),
        );
    }
    gauges
}

async fn scrape(State(served): State<Served>) -> impl IntoResponse {
    let mut registry = served[0].1.registry();
    let mut families = BTreeMap::<(String, String), Family<Labels, Gauge<f64, AtomicU64>>>::new();
    let measured = join_all(served.iter().map(|(store, metrics)| gauges(store, metrics))).await;
    let mut set = |metrics: &Metrics, (name, help, value): Reading| {
        families.entry((name, help)).or_default().get_or_create(&metrics.labels).set(value);
    };
    for ((_, metrics), gauges) in served.iter().zip(measured) {
        gauges.into_iter().for_each(|reading| set(metrics, reading));
        metrics.workers().iter().for_each(|worker| set(worker, is_up(worker)));
    }
    families.into_iter().for_each(|((name, help), family)| registry.register(name, help, family));
    let mut text = String::new();
    encode(&mut text, &registry).expect("a String takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
