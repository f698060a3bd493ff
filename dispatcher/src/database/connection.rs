//! One connection. Each statement is a transaction of its own, which depends on none of the role's defaults.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use postgres_native_tls::MakeTlsConnector;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, SimpleQueryMessage};

/// A server that is this slow has frozen, or been cut off.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// After reading this much of an answer, the thread looks at its other sockets.
const BYTES_PER_TURN: usize = 60 << 10;
const FAREWELL: Duration = Duration::from_secs(2);

/// All of it is local to the transaction, since a pooler lends the session to others.
const BEGIN: &str = "begin isolation level read committed, read write; set local statement_timeout = 0;
    set local lock_timeout = 0; set local idle_in_transaction_session_timeout = '1 min';
    set local search_path = pg_catalog, pg_temp; set local client_min_messages = warning";

const WITHOUT_DEFAULT_ROLE: &str = "; set local role none";

/// A default `role` is put aside, unless it is what gives the login its rights.
const INSPECT: &str = "begin isolation level read committed, read only; set local statement_timeout = 0;
    select pg_catalog.pg_is_in_recovery(),
    pg_catalog.current_setting('transaction_timeout', true) is not null,
    exists (select from pg_catalog.pg_roles where (pg_catalog.starts_with(rolname::pg_catalog.text, 'firemoot_')
                or oid = (select nspowner from pg_catalog.pg_namespace where nspname = 'firemoot'))
              and pg_catalog.pg_has_role(oid, 'usage') and not pg_catalog.pg_has_role(session_user, oid, 'usage'));
    commit";

pub type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Debug)]
pub struct Standby;

#[derive(Debug)]
pub struct Silence(Duration);

impl fmt::Display for Standby {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the database is a standby")
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the database did not answer for {} s", self.0.as_secs())
    }
}

pub struct Connection {
    client: Client,
    driver: AbortHandle,
    tls: MakeTlsConnector,
    begin: String,
    is_busy: bool,
}

type Driver =
    tokio_postgres::Connection<tokio_postgres::Socket, postgres_native_tls::TlsStream<tokio_postgres::Socket>>;

impl Connection {
    pub(super) async fn new(client: Client, mut driver: Driver, tls: MakeTlsConnector) -> anyhow::Result<Self> {
        let drive = async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| driver.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    tracing::warn!("the database says: {}", notice.message());
                }
            }
        };
        let driver = tokio::spawn(drive).abort_handle();
        let mut connection = Connection { client, driver, tls, begin: BEGIN.into(), is_busy: false };
        let found = connection.client.simple_query(INSPECT).await?;
        let is_true = |place: usize| {
            found.iter().any(|part| matches!(part, SimpleQueryMessage::Row(row) if row.get(place) == Some("t")))
        };
        let [is_standby, has_transaction_timeout, needs_default_role] = [0, 1, 2].map(is_true);
        anyhow::ensure!(!is_standby, Standby);
        if has_transaction_timeout {
            connection.begin += "; set local transaction_timeout = 0";
        }
        if !needs_default_role {
            connection.begin += WITHOUT_DEFAULT_ROLE;
        }
        Ok(connection)
    }

    /// What it then creates belongs to the same role as what the login's other sessions do.
    pub fn with_default_role(mut self) -> Self {
        self.begin = self.begin.replace(WITHOUT_DEFAULT_ROLE, "");
        self
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub async fn query(&mut self, sql: &str, params: &Params<'_>) -> anyhow::Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each(sql, params, DEFAULT_PATIENCE, |row| rows.push(row)).await?;
        Ok(rows)
    }

    /// It fails with `Silence` when no row has come for as long as `patience`.
    pub async fn for_each(
        &mut self,
        sql: &str,
        params: &Params<'_>,
        patience: Duration,
        mut each: impl FnMut(Row),
    ) -> anyhow::Result<()> {
        let progress = Notify::new();
        let statement = async {
            let params: Vec<_> = params.iter().map(|(value, kind)| (*value, kind.clone())).collect();
            let mut rows = pin!(self.client.query_typed_raw(sql, params).await?);
            let mut bytes_in_turn = 0;
            while let Some(row) = rows.try_next().await? {
                bytes_in_turn += row.raw_size_bytes();
                each(row);
                progress.notify_one();
                if bytes_in_turn > BYTES_PER_TURN {
                    bytes_in_turn = 0;
                    tokio::task::yield_now().await;
                }
            }
            Ok(())
        };
        // All three are sent at once, so the server never holds a lock while it waits to be told to commit.
        let transaction = async {
            let (begun, ran, committed) = tokio::join!(biased; self.client.batch_execute(&self.begin), statement, self.client.batch_execute("commit"));
            begun.and(ran).and(committed)
        };
        let silence = async { while timeout(patience, progress.notified()).await.is_ok() {} };

        self.is_busy = true;
        let outcome = tokio::select! {
            biased;
            outcome = transaction => outcome,
            () = silence => anyhow::bail!(Silence(patience)),
        };
        self.is_busy = false;
        Ok(outcome?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A backend that waits for a lock does not notice a closed socket, so abandoned ones would pile up.
        let (cancel, tls, driver) =
            (self.is_busy.then(|| self.client.cancel_token()), self.tls.clone(), self.driver.clone());
        tokio::spawn(async move {
            if let Some(cancel) = cancel {
                _ = timeout(FAREWELL, cancel.cancel_query(tls)).await;
            }
            // The driver says goodbye by itself, unless the server has frozen.
            tokio::time::sleep(FAREWELL).await;
            driver.abort();
        });
    }
}
