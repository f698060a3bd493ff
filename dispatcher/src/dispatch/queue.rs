//! The dispatcher's calls to the extension.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Json, Type};
use uuid::Uuid;

use super::delivery::{Attempt, Delivery, Failure, Outcome};
use super::endpoint::Config;
use super::results::Results;
use super::session::Session;
use crate::database::Params;

const UNFIT_FOR_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// An endpoint, and the earliest due time of its work, on the database's clock.
pub type Due = (Uuid, SystemTime);

pub struct Wakes {
    pub position: Option<i64>,
    pub due: Vec<Due>,
    pub missed_some: bool,
}

pub async fn wait(session: &mut Session, after: Option<i64>, timeout: Duration) -> Option<Wakes> {
    let params: &Params<'_> = &[(&after, Type::INT8), (&(timeout.as_millis() as i32), Type::INT4)];
    let rows =
        session.query("select next_after, endpoint_id, due_at from firemoot.dispatch_wait($1, $2)", params).await?;
    let due: Vec<Due> = rows.iter().filter_map(|row| Some((row.get::<_, Option<Uuid>>(1)?, row.get(2)))).collect();
    Some(Wakes { position: rows.first().map(|row| row.get(0)), missed_some: due.len() < rows.len(), due })
}

pub async fn poll(session: &mut Session, environment: &str, renewed: &[Uuid], abandoned: &[Uuid]) -> Option<Vec<Due>> {
    let params: &Params<'_> =
        &[(&environment, Type::TEXT), (&renewed, Type::UUID_ARRAY), (&abandoned, Type::UUID_ARRAY)];
    let rows = session.query("select endpoint_id, due_at from firemoot.dispatch_poll($1, $2, $3)", params).await?;
    Some(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// One endpoint's part of a claim. With a count of 0 it only checks the configuration.
pub struct Ask {
    pub at: Instant,
    pub endpoint: Uuid,
    pub lease: Uuid,
    pub revision: Option<Uuid>,
    pub count: usize,
    pub bytes: usize,
    /// Whether the last delivery may take it past `bytes`.
    pub may_exceed: bool,
    pub cursor: Option<SystemTime>,
}

/// An endpoint that is paused or deleted gets none.
pub struct Grant {
    /// If it has changed.
    pub config: Option<Config>,
    /// Then its one delivery, if it has one, is a probe.
    pub is_held: bool,
    pub start_in: Duration,
    /// More may be due from this time on.
    pub resume_at: Option<SystemTime>,
    /// The next claim should wait this long.
    pub retry_in: Duration,
    pub deliveries: Vec<Delivery>,
}

/// The grants, by lease.
pub async fn claim(
    session: &mut Session,
    claimer: Uuid,
    asks: &[Ask],
    total_bytes: usize,
) -> Option<HashMap<Uuid, Grant>> {
    let params: &Params<'_> = &[
        (&claimer, Type::UUID),
        (&column(asks, |ask| ask.lease), Type::UUID_ARRAY),
        (&column(asks, |ask| ask.endpoint), Type::UUID_ARRAY),
        (&column(asks, |ask| ask.revision), Type::UUID_ARRAY),
        (&column(asks, |ask| ask.count as i32), Type::INT4_ARRAY),
        (&column(asks, |ask| ask.bytes as i64), Type::INT8_ARRAY),
        (&column(asks, |ask| ask.may_exceed), Type::BOOL_ARRAY),
        (&column(asks, |ask| ask.cursor), Type::TIMESTAMPTZ_ARRAY),
        (&(total_bytes as i64), Type::INT8),
    ];
    let mut grants = HashMap::<Uuid, Grant>::new();
    let take = |row: Row| {
        let lease = row.get(0);
        match row.get(6) {
            None => _ = grants.insert(lease, grant(&row)),
            Some(id) => grants.get_mut(&lease).expect("a grant comes first").deliveries.push(delivery(id, lease, &row)),
        }
    };
    session.for_each("select * from firemoot.dispatch_claim($1, $2, $3, $4, $5, $6, $7, $8, $9)", params, take).await?;
    // The sort is stable, and followers have their head's due time, so they stay in their order.
    grants.values_mut().for_each(|grant| grant.deliveries.sort_by_key(|delivery| delivery.due_at));
    Some(grants)
}

fn grant(row: &Row) -> Grant {
    Grant {
        config: row.get::<_, Option<Json<Config>>>(1).map(|config| config.0),
        is_held: row.get(2),
        start_in: Duration::from_secs_f64(row.get(3)),
        resume_at: row.get(4),
        retry_in: Duration::from_secs_f64(row.get(5)),
        deliveries: Vec::new(),
    }
}

fn delivery(id: Uuid, lease: Uuid, row: &Row) -> Delivery {
    let header = |project| utf8_percent_encode(project, UNFIT_FOR_HEADER).to_string().try_into().expect("it is ASCII");
    Delivery {
        id,
        lease,
        attempts: row.get(7),
        due_at: row.get(8),
        format: row.get::<_, &str>(9).parse().expect("the protocol fixes the formats"),
        kind: row.get::<_, &str>(10).try_into().expect("a type is letters, digits and punctuation"),
        size: row.get::<_, i32>(11) as usize,
        body: row.get::<_, Option<Body>>(12).map_or_else(Bytes::new, |body| body.0),
        project: row.get::<_, Option<&str>>(13).map(header),
        follows: row.get(14),
    }
}

/// None if it could not be had, or is gone.
pub async fn body(session: &mut Session, delivery: &Delivery) -> Option<Bytes> {
    let mut body = Vec::with_capacity(delivery.size);
    // In FROM, the pieces would pass through a temporary file.
    let sql = "select firemoot.dispatch_body($1), firemoot.dispatch_deadline()";
    session.for_each(sql, &[(&delivery.id, Type::UUID)], |row| body.extend_from_slice(row.get(0))).await?;
    (!body.is_empty()).then(|| body.into())
}

/// Text, without a second check that it is UTF-8.
struct Body(Bytes);

impl FromSql<'_> for Body {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Body(Bytes::copy_from_slice(raw)))
    }

    fn accepts(column: &Type) -> bool {
        *column == Type::TEXT
    }
}

/// Tries until the database has them. Saying it twice is harmless.
pub async fn settle(session: &mut Session, results: &Results) {
    let (outcomes, holds) = (&results.outcomes, Vec::from_iter(&results.holds));
    fn of_attempt<'a, T>(outcomes: &'a [Outcome], field: impl Fn(&'a Attempt) -> Option<T>) -> Vec<Option<T>> {
        column(outcomes, |outcome| field(outcome.attempt.as_ref()?))
    }
    fn of_failure<'a, T>(outcomes: &'a [Outcome], field: impl Fn(&'a Failure) -> Option<T>) -> Vec<Option<T>> {
        of_attempt(outcomes, |attempt| field(attempt.failure.as_ref()?))
    }
    let params: &Params<'_> = &[
        (&column(outcomes, |outcome| outcome.lease), Type::UUID_ARRAY),
        (&column(outcomes, |outcome| outcome.id), Type::UUID_ARRAY),
        (&of_attempt(outcomes, |attempt| Some(attempt.started_at)), Type::TIMESTAMPTZ_ARRAY),
        (
            &of_attempt(outcomes, |attempt| Some(attempt.duration.as_micros().try_into().unwrap_or(i32::MAX))),
            Type::INT4_ARRAY,
        ),
        (&of_attempt(outcomes, |attempt| attempt.status.map(i32::from)), Type::INT4_ARRAY),
        (&of_failure(outcomes, |failure| Some(&failure.error)), Type::TEXT_ARRAY),
        (&of_failure(outcomes, |failure| failure.response.as_ref()), Type::TEXT_ARRAY),
        (&of_failure(outcomes, |failure| failure.retry_after.map(|wait| wait.as_secs_f64())), Type::FLOAT8_ARRAY),
        (&column(outcomes, |outcome| outcome.is_counted), Type::BOOL_ARRAY),
        (&column(&holds, |(endpoint, _)| **endpoint), Type::UUID_ARRAY),
        (&column(&holds, |(_, change)| change.wait.map(|wait| wait.as_secs_f64())), Type::FLOAT8_ARRAY),
        (&column(&holds, |(_, change)| change.after_probe), Type::BOOL_ARRAY),
        (&column(&holds, |(_, change)| change.revision), Type::UUID_ARRAY),
    ];
    let sql = "select firemoot.dispatch_settle($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
    while session.query(sql, params).await.is_none() {}
}

fn column<'a, T, U>(rows: &'a [T], field: impl Fn(&'a T) -> U) -> Vec<U> {
    rows.iter().map(field).collect()
}
