//! Connections to Postgres. Nothing is kept in a session, so a pooler in transaction mode works.

mod conninfo;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use postgres_native_tls::MakeTlsConnector;
use tokio::task::AbortHandle;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, IsolationLevel, Row};

use self::conninfo::ConnectionInfo;

/// A server that is this slow has frozen, or been cut off.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
const FAREWELL: Duration = Duration::from_secs(2);

pub type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub struct Database(Arc<ConnectionInfo>);

impl Database {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Database(Arc::new(conninfo::parse(url).context("--database-url is not valid")?)))
    }

    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// To the first host that takes writes.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let mut failure = None;
        for ways in &self.0.hosts {
            // tokio-postgres times only the TCP handshake, which a frozen server still completes.
            let patience = ways[0].get_connect_timeout().copied().unwrap_or(QUERY_TIMEOUT);
            match tokio::time::timeout(patience, self.connect_to(ways)).await.context("connecting timed out").flatten()
            {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("there is at least one host"))
    }

    async fn connect_to(&self, ways: &[Config]) -> anyhow::Result<Connection> {
        let (tls, mut failure) = (MakeTlsConnector::new(self.0.tls.clone()), None);
        for config in ways {
            match config.connect(tls.clone()).await {
                Ok((client, driver)) => return Connection::new(client, driver, tls).await,
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Err(failure.expect("there is at least one way").into())
    }
}

pub struct Connection {
    client: Client,
    driver: AbortHandle,
    tls: MakeTlsConnector,
    defaults_to_read_committed: bool,
    is_busy: bool,
}

type Driver =
    tokio_postgres::Connection<tokio_postgres::Socket, postgres_native_tls::TlsStream<tokio_postgres::Socket>>;

impl Connection {
    async fn new(client: Client, mut driver: Driver, tls: MakeTlsConnector) -> anyhow::Result<Self> {
        let drive = async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| driver.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    tracing::warn!("the database says: {}", notice.message());
                }
            }
        };
        let driver = tokio::spawn(drive).abort_handle();
        let mut connection = Connection { client, driver, tls, defaults_to_read_committed: true, is_busy: false };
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
        self.is_busy = true;
        let rows = tokio::time::timeout(QUERY_TIMEOUT, query).await.context("the database did not answer")?;
        self.is_busy = false;
        Ok(rows?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A backend that waits for a lock does not notice a closed socket, so abandoned ones would pile up.
        let (cancel, tls, driver) =
            (self.is_busy.then(|| self.client.cancel_token()), self.tls.clone(), self.driver.clone());
        tokio::spawn(async move {
            if let Some(cancel) = cancel {
                _ = tokio::time::timeout(FAREWELL, cancel.cancel_query(tls)).await;
            }
            // The driver says goodbye by itself, unless the server has frozen.
            tokio::time::sleep(FAREWELL).await;
            driver.abort();
        });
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
