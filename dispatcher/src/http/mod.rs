//! The management API, the dashboard and the probes. They call the public SQL surface, on a thread and
//! connections of their own, so that a slow page never delays a delivery.

mod api;
mod dashboard;
mod probes;
mod store;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;

use self::store::Store;
use crate::cli::{DispatchOptions, given};
use crate::database::Database;
use crate::metrics::Metrics;

/// Not the API's port, because browsers refuse that one.
const ADMIN_PORT: u16 = 8668;

/// Opens what is configured, and nothing else.
pub fn start(options: &DispatchOptions, database: &Database, metrics: &Arc<Metrics>) -> anyhow::Result<()> {
    let (http, store) = (&options.http, Store::new(database));
    let mut servers = Vec::new();

    if let Some(secret) = given(&http.api_secret) {
        let listener = bind("--api-listen", http.api_listen)?;
        tracing::info!("the API is at http://{}/v1", listener.local_addr()?);
        servers.push((listener, api::router(store, secret, options.api_key_id.clone())));
    }

    let password = given(&http.admin_password);
    if password.is_some() || http.admin_listen.is_some() {
        let listener = bind("--admin-listen", http.admin_listen.unwrap_or(([127, 0, 0, 1], ADMIN_PORT).into()))?;
        let mut router = probes::router(Store::new(database), metrics.clone());
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        if let Some(password) = password {
            tracing::info!("the dashboard is at http://{}/admin", listener.local_addr()?);
            router = router.merge(dashboard::router(Store::new(database), password));
        }
        servers.push((listener, router));
    }

    if !servers.is_empty() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || runtime.block_on(serve(servers)));
    }
    Ok(())
}

fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {flag} {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn serve(servers: Vec<(TcpListener, Router)>) {
    for (listener, router) in servers {
        let listener = tokio::net::TcpListener::from_std(listener).expect("it is non-blocking");
        tokio::spawn(axum::serve(listener, router).into_future());
    }
    std::future::pending().await
}
