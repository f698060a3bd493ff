//! Connections to Postgres. Nothing is kept in a session, so a pooler in transaction mode works.

mod conninfo;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use postgres_native_tls::MakeTlsConnector;
use tokio::task::AbortHandle;
use tokio_postgres::config::Host;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, IsolationLevel, Row};

use self::conninfo::ConnectionInfo;

/// A server that is this slow has frozen, or been cut off.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub struct Database(Arc<ConnectionInfo>);

impl Database {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Database(Arc::new(conninfo::parse(url).context("--database-url is not valid")?)))
    }

    /// Where it is, without credentials.
    pub fn address(&self) -> String {
        let config = &self.0.config;
        let host = |(place, host): (usize, &Host)| {
            let port = config.get_ports().get(place).or(config.get_ports().first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        };
        let hosts: Vec<String> = config.get_hosts().iter().enumerate().map(host).collect();
        format!("{}/{}", hosts.join(","), config.get_dbname().unwrap_or_default())
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let attempts = async {
            let mut failure = None;
            for mode in self.0.ssl_modes {
                match self.0.config.clone().ssl_mode(*mode).connect(MakeTlsConnector::new(self.0.tls.clone())).await {
                    Ok((client, connection)) => return Connection::new(client, connection).await,
                    Err(error) => _ = failure.get_or_insert(error),
                }
            }
            Err(failure.expect("there is at least one mode").into())
        };
        tokio::time::timeout(CONNECT_TIMEOUT, attempts).await.context("connecting timed out")?
    }
}

pub struct Connection {
    client: Client,
    driver: AbortHandle,
    defaults_to_read_committed: bool,
}

type Driver =
    tokio_postgres::Connection<tokio_postgres::Socket, postgres_native_tls::TlsStream<tokio_postgres::Socket>>;

impl Connection {
    async fn new(client: Client, mut driver: Driver) -> anyhow::Result<Self> {
        let drive = async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| driver.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    tracing::warn!("the database says: {}", notice.message());
                }
            }
        };
        let mut connection =
            Connection { client, driver: tokio::spawn(drive).abort_handle(), defaults_to_read_committed: true };
        let isolation = connection.query("show default_transaction_isolation", &[]).await?;
        connection.defaults_to_read_committed = isolation[0].get::<_, &str>(0) == "read committed";
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs one statement as a READ COMMITTED transaction.
    pub async fn query(&mut self, sql: &str, params: &Params<'_>) -> anyhow::Result<Vec<Row>> {
        let query = async {
            if self.defaults_to_read_committed {
                return self.client.query_typed(sql, params).await;
            }
            let transaction =
                self.client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
            let rows = transaction.query_typed(sql, params).await?;
            transaction.commit().await.map(|()| rows)
        };
        Ok(tokio::time::timeout(QUERY_TIMEOUT, query).await.context("the database did not answer")??)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The driver says goodbye by itself, unless the server has frozen.
        let driver = self.driver.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                driver.abort();
            });
        }
    }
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
