//! A dispatcher's connection: it joins the database on every connect, and reconnects with back-off.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio_postgres::Row;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::Type;

use super::supervisor::Stopper;
use crate::cli::{DispatchOptions, given};
use crate::database::{Connection, Database, Params, Silence, Standby, describe, server_error};

/// The version of the `dispatch_` functions that this binary calls.
const PROTOCOL: i32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a connection may be silent before it is given up. That grows while statements are really that slow.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(120));

const QUIET_AFTER: Duration = Duration::from_secs(10);
const MOST_STRETCH: u32 = 20;

/// What the sessions of one database share.
pub struct Membership {
    pub database: Database,
    /// How many this dispatcher serves.
    databases: usize,
    /// It is a Citus worker, which takes its settings from its coordinator.
    is_worker: bool,
    had_work_at: Mutex<Instant>,
    pub environment: String,
    reminder_settings: [Option<String>; 2],
    has_joined: AtomicBool,
    /// The trouble that was last logged, so that an outage is one line and not one for each try.
    trouble: Mutex<Option<String>>,
    /// Counts connections that went silent. Those that were opened before the last probably have too.
    silences: AtomicUsize,
    stopper: Stopper,
}

/// Trouble that waiting does not mend.
#[derive(Debug)]
struct Unservable(String);

impl std::fmt::Display for Unservable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Membership {
    pub fn new(
        database: Database,
        options: &DispatchOptions,
        stopper: Stopper,
        databases: usize,
        is_worker: bool,
    ) -> Self {
        Membership {
            database,
            databases,
            is_worker,
            had_work_at: Instant::now().into(),
            environment: options.environment.trim().into(),
            reminder_settings: [&options.unread_reminder_interval, &options.unread_reminder_max_members]
                .map(|value| given(value).map(String::from)),
            has_joined: AtomicBool::new(false),
            trouble: Mutex::default(),
            silences: AtomicUsize::new(0),
            stopper,
        }
    }

    pub fn note_work(&self) {
        *self.had_work_at.lock().expect("not poisoned") = Instant::now();
    }

    pub fn is_quiet(&self) -> bool {
        self.had_work_at.lock().expect("not poisoned").elapsed() > QUIET_AFTER
    }

    /// The time between two routine queries. Among many databases, one that has been quiet is asked less often.
    pub fn pause(&self, usual: Duration) -> Duration {
        usual * if self.is_quiet() { (self.databases as u32 / 2).clamp(1, MOST_STRETCH) } else { 1 }
    }

    async fn join(&self) -> anyhow::Result<Connection> {
        let mut connection = self.database.connect().await?;
        let protocol: i32 = connection.query("select firemoot.dispatch_protocol()", &[]).await?[0].get(0);
        if protocol != PROTOCOL {
            let remedy = if protocol > PROTOCOL {
                "Install a newer dispatcher."
            } else {
                "Run ALTER EXTENSION firemoot UPDATE, or `firemoot install` if it has no extension."
            };
            let problem = format!(
                "its Firemoot is of a version that this dispatcher cannot serve (protocol {protocol}, not {PROTOCOL})"
            );
            return Err(anyhow!(Unservable(format!("{problem}. {remedy}"))));
        }
        // Only at start: a reconnect must not undo what an operator has configured since.
        let [interval, max_members] = self
            .reminder_settings
            .each_ref()
            .map(|value| value.as_deref().filter(|_| !self.has_joined.load(Relaxed) && !self.is_worker));
        let params: &Params<'_> =
            &[(&self.environment, Type::TEXT), (&interval, Type::TEXT), (&max_members, Type::TEXT)];
        connection.query("select firemoot.dispatch_join($1, $2, $3)", params).await?;
        if !self.has_joined.swap(true, Relaxed) {
            tracing::info!(version = env!("CARGO_PKG_VERSION"), address = self.database.address(), "dispatching");
        }
        Ok(connection)
    }

    /// Why the dispatcher must exit, if it must. Credentials that have worked may work again.
    fn unservable(&self, error: &anyhow::Error) -> Option<String> {
        let starting = !self.has_joined.load(Relaxed);
        let Some(refusal) = server_error(error) else {
            let is_setup = |cause: &(dyn std::error::Error + 'static)| {
                ["invalid configuration", "error performing TLS handshake"].contains(&cause.to_string().as_str())
            };
            return (error.is::<Unservable>() || (starting && error.chain().any(is_setup))).then(|| describe(error));
        };
        match *refusal.code() {
            // After an update, the next connection finds out which version it is.
            SqlState::UNDEFINED_FUNCTION if !starting => None,
            SqlState::INVALID_SCHEMA_NAME | SqlState::UNDEFINED_FUNCTION => {
                Some("it has no Firemoot. Run `firemoot install`, or CREATE EXTENSION firemoot there.".into())
            }
            // Another environment. A database that takes no connections for now has the same code, as FATAL.
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE if refusal.parsed_severity() == Some(Severity::Error) => {
                Some(describe(error))
            }
            SqlState::INSUFFICIENT_PRIVILEGE if starting => {
                Some(format!("{}. Grant firemoot_dispatcher to the role.", describe(error)))
            }
            SqlState::INVALID_PASSWORD
            | SqlState::INVALID_AUTHORIZATION_SPECIFICATION
            | SqlState::INVALID_CATALOG_NAME
            | SqlState::INVALID_PARAMETER_VALUE => starting.then(|| describe(error)),
            _ => None,
        }
    }

    fn report(&self, error: &anyhow::Error) {
        let address = self.database.address();
        let reason = self.unservable(error);
        // With others to serve, it keeps trying instead.
        if let Some(reason) = reason.as_ref().filter(|_| self.databases == 1 && !self.is_worker) {
            self.stopper.stop(Err(anyhow!("cannot serve the database at {address}: {reason}")));
            return;
        }
        let trouble = reason.unwrap_or_else(|| describe(error));
        if self.trouble.lock().expect("not poisoned").replace(trouble.clone()).as_ref() == Some(&trouble) {
            return;
        }
        if error.is::<Standby>() {
            tracing::info!(address, "the database is read-only; waiting for it to be promoted");
        } else {
            tracing::warn!(address, error = trouble, "cannot use the database; trying again");
        }
    }
}

pub struct Session {
    membership: Arc<Membership>,
    /// With the number of silences there had been when it was opened.
    connection: Option<(Connection, usize)>,
    patience: Duration,
    /// Zero while all is well.
    pause: Duration,
}

impl Session {
    pub fn new(membership: &Arc<Membership>) -> Self {
        Session { membership: membership.clone(), connection: None, patience: PATIENCE.0, pause: Duration::ZERO }
    }

    /// Connects ahead of the first query, which a delivery would otherwise wait for.
    pub async fn connected(membership: &Arc<Membership>) -> Self {
        let mut session = Self::new(membership);
        while session.query("select", &[]).await.is_none() {}
        session
    }

    /// None if it failed. The failure has then been reported, and the back-off waited out.
    pub async fn query(&mut self, sql: &str, params: &Params<'_>) -> Option<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each(sql, params, |row| rows.push(row)).await.map(|()| rows)
    }

    /// As `query`, for an answer that should not be held twice.
    pub async fn for_each(&mut self, sql: &str, params: &Params<'_>, each: impl FnMut(Row)) -> Option<()> {
        match self.try_query(sql, params, each).await {
            Ok(()) => {
                let recovered = !std::mem::take(&mut self.pause).is_zero();
                if recovered && self.membership.trouble.lock().expect("not poisoned").take().is_some() {
                    tracing::info!("the database is back");
                }
                Some(())
            }
            Err(error) => {
                self.membership.report(&error);
                self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                tokio::time::sleep(self.pause).await;
                None
            }
        }
    }

    async fn try_query(&mut self, sql: &str, params: &Params<'_>, each: impl FnMut(Row)) -> anyhow::Result<()> {
        let silences = self.membership.silences.load(Relaxed);
        let mut connection = match self.connection.take() {
            Some((connection, opened_after)) if opened_after == silences && !connection.is_closed() => connection,
            _ => self.membership.join().await?,
        };
        let started = Instant::now();
        let outcome = connection.for_each(sql, params, self.patience, each).await;
        self.patience = (started.elapsed() * 2).clamp(PATIENCE.0, PATIENCE.1);
        match &outcome {
            Ok(()) => self.connection = Some((connection, silences)),
            Err(error) if error.is::<Silence>() => _ = self.membership.silences.fetch_add(1, Relaxed),
            Err(_) => {}
        }
        outcome
    }
}
