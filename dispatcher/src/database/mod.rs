//! Connections to Postgres. Nothing is kept in a session, so a pooler in transaction mode works.

mod connection;
mod conninfo;
mod keywords;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use postgres_native_tls::MakeTlsConnector;
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres::error::DbError;

pub use self::connection::{Connection, Params, Silence, Standby};
use self::conninfo::ConnectionInfo;

#[derive(Clone)]
pub struct Database {
    info: Arc<ConnectionInfo>,
    name: Arc<str>,
}

impl Database {
    /// Each is known by its name, or by its whole address if another has that name.
    pub fn all(urls: &[String]) -> anyhow::Result<Vec<Self>> {
        let parse = |url: &String| conninfo::parse(url).context("--database-url is not valid").map(Arc::new);
        let all = urls.iter().map(parse).collect::<anyhow::Result<Vec<_>>>()?;
        let named = |info: &Arc<ConnectionInfo>| {
            let others = || all.iter().filter(|other| !Arc::ptr_eq(other, info));
            ensure!(
                others().all(|other| other.address != info.address),
                "the database at {} is given twice",
                info.address
            );
            let is_plain = !info.name.is_empty() && others().all(|other| other.name != info.name);
            Ok(Database { name: if is_plain { &info.name } else { &info.address }.as_str().into(), info: info.clone() })
        };
        all.iter().map(named).collect()
    }

    /// This database on one of its Citus workers.
    pub fn on_worker(&self, host: &str, port: i32) -> anyhow::Result<Self> {
        let info = Arc::new(self.info.at(host, port)?);
        Ok(Database { name: info.address.as_str().into(), info })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> &str {
        &self.info.address
    }

    /// To the first address of the first host that takes writes.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let mut failure = None;
        for ways in &self.info.hosts {
            // tokio-postgres times only the TCP handshake, which a frozen server still completes.
            let patience = ways[0].get_connect_timeout().copied().unwrap_or(Duration::MAX);
            let found =
                timeout(patience, for_each_address(ways)).await.context("looking the host up timed out").flatten();
            for ways in found.map_err(|error| failure = Some(error)).unwrap_or_default() {
                match timeout(patience, self.connect_to(&ways)).await.context("connecting timed out").flatten() {
                    Ok(connection) => return Ok(connection),
                    Err(error) => failure = Some(error),
                }
            }
        }
        Err(failure.unwrap_or_else(|| anyhow!("the host has no address")))
    }

    async fn connect_to(&self, ways: &[Config]) -> anyhow::Result<Connection> {
        let (tls, mut failure) = (MakeTlsConnector::new(self.info.tls.clone()), None);
        for config in ways {
            match config.connect(tls.clone()).await {
                Ok((client, driver)) => return Connection::new(client, driver, tls).await,
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Err(failure.expect("there is at least one way").into())
    }
}

/// A host's ways to connect, once for each of its addresses.
async fn for_each_address(ways: &[Config]) -> anyhow::Result<Vec<Vec<Config>>> {
    let ([Host::Tcp(name)], []) = (ways[0].get_hosts(), ways[0].get_hostaddrs()) else {
        return Ok(vec![ways.to_vec()]);
    };
    let addresses = tokio::net::lookup_host((name.as_str(), 0)).await.context("cannot look the host up")?;
    Ok(addresses.map(|address| ways.iter().map(|way| way.clone().hostaddr(address.ip()).clone()).collect()).collect())
}

/// The server's own error, if that is what this is.
pub fn server_error(error: &anyhow::Error) -> Option<&DbError> {
    error.downcast_ref::<tokio_postgres::Error>()?.as_db_error()
}

/// One line: the server's message and hint, or the chain of causes.
pub fn describe(error: &anyhow::Error) -> String {
    match server_error(error) {
        Some(error) => error.hint().map_or(error.message().into(), |hint| format!("{}. {hint}", error.message())),
        None => format!("{error:#}"),
    }
}
