//! Finding deliveries, and acting on all that were found.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_postgres::types::{Json, Type};
use uuid::Uuid;

use super::deliveries::COLUMNS;
use super::{Delivery, Problem, Result, Status, Store};
use crate::database::Params;

const SEARCH_TIME: Duration = Duration::from_secs(2);
const LONGEST_SEARCH: usize = 1000;
const SELECTION_TIME: Duration = Duration::from_secs(10);
const MOST_SELECTED: usize = 100_000;
/// Few enough for one statement's time on Citus, where each is a call to every worker.
const ACTED_AT_ONCE: usize = 500;

/// It starts at what was searched for, or else at the part of the body that differs from event to event.
const EXCERPT: &str = r#"(select substr(text, greatest(1, coalesce(
        nullif(strpos(lower(text), lower($2)), 0) - 30, nullif(strpos(text, '"record":{'), 0) + 9,
        nullif(strpos(text, '"old_record":{'), 0) + 13, nullif(strpos(text, '"data":'), 0) + 7, strpos(text, '"message":'))), 120)
    from (select left(body, case when $2 is null then 2000 else 200000 end) offset 0) head (text))"#;

#[derive(Clone, Default, Serialize)]
pub struct DeliveryFilter {
    pub endpoint: Option<Uuid>,
    /// A type, a prefix up to a dot, or any prefix with `*`.
    pub event_type: Option<String>,
    pub status: Option<Status>,
    /// Any part of the body or the ordering key, or a whole idempotency key or event id.
    pub search: Option<String>,
    pub idempotency_key: Option<String>,
    pub ordering_key: Option<String>,
    pub event_id: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub finished_by: Option<DateTime<Utc>>,
    pub before: Option<Uuid>,
}

#[derive(Deserialize)]
struct Stretch {
    ids: Vec<Uuid>,
    reached: Option<Uuid>,
    reached_at: Option<DateTime<Utc>>,
}

pub struct Found {
    /// Newest first.
    pub deliveries: Vec<Delivery>,
    /// The last that was looked at, and its time. None if there are no older ones.
    pub reached: Option<(Uuid, DateTime<Utc>)>,
}

/// The finished deliveries that a bulk action covers.
pub struct Selection {
    pub ids: Vec<Uuid>,
    pub is_complete: bool,
    status: Status,
}

/// The ways in which a body may hold that text: in a case that the database cannot fold, escaped as JSON writers do, and
/// spaced otherwise than a page shows it.
fn spellings(text: &str) -> BTreeSet<String> {
    let escape = |letter: char| match letter {
        ' '..='~' => letter.to_string(),
        _ => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    let ways: [&dyn Fn(&str) -> String; 7] = [
        &str::to_lowercase,
        &str::to_uppercase,
        &|text| text.chars().map(escape).collect(),
        &|text| text.replace('/', "\\/"),
        &|text| text.replace("\": ", "\":"),
        &|text| text.replace("\": ", "\" : "),
        &|text| text.replace('"', "\\\""),
    ];
    let widen = |known: BTreeSet<String>, way: &&dyn Fn(&str) -> String| {
        known.iter().flat_map(|text| [text.to_ascii_lowercase(), way(text).to_ascii_lowercase()]).collect()
    };
    ways.iter().fold(BTreeSet::from([text.to_owned()]), widen)
}

impl Store {
    async fn stretch(&self, filter: &DeliveryFilter, most: usize) -> Result<Stretch> {
        if filter.search.as_ref().is_some_and(|text| text.len() > LONGEST_SEARCH || text.contains('\0')) {
            return Err(Problem::bad_request(format!("search must be text of at most {LONGEST_SEARCH} bytes")));
        } else if filter.since.zip(filter.until).is_some_and(|(since, until)| since > until) {
            return Err(Problem::bad_request("the time range ends before it starts"));
        }
        let mut wanted = json!(filter);
        wanted["spellings"] = json!(filter.search.as_deref().map(spellings).unwrap_or_default());
        let params: &Params<'_> =
            &[(&Json(wanted), Type::JSONB), (&(most as i32), Type::INT4), (&SEARCH_TIME.as_secs_f64(), Type::FLOAT8)];
        self.value("firemoot_private.find_deliveries($project, $1, $2, $3 * interval '1 s')", params).await
    }

    /// It may stop short of `limit` when its time is up.
    pub async fn search(&self, filter: &DeliveryFilter, limit: usize) -> Result<Found> {
        let Stretch { ids, reached, reached_at } = self.stretch(filter, limit).await?;
        let sql =
            format!("select {COLUMNS}, {EXCERPT} as excerpt from deliveries where id = any ($1) order by id desc");
        let deliveries = self.all(&sql, &[(&ids, Type::UUID_ARRAY), (&filter.search, Type::TEXT)]).await?;
        Ok(Found { deliveries, reached: reached.zip(reached_at) })
    }

    /// By the database's clock, which has stamped what is stored.
    pub async fn now(&self) -> Result<DateTime<Utc>> {
        self.value("now()", &[]).await
    }

    /// The newest that match, as many as one action may cover.
    pub async fn select(&self, filter: &DeliveryFilter) -> Result<Selection> {
        let status = filter.status.filter(|status| matches!(status, Status::Dead | Status::Delivered));
        let status = status.ok_or_else(|| Problem::bad_request("status must be dead or delivered"))?;
        let (mut filter, mut ids, started) = (filter.clone(), Vec::new(), Instant::now());
        loop {
            let stretch = self.stretch(&filter, (MOST_SELECTED - ids.len()).min(20_000)).await?;
            // Matches by key can lie beyond the stretch, and come again in their turn.
            ids.extend(stretch.ids.into_iter().filter(|id| stretch.reached.is_none_or(|reached| *id >= reached)));
            filter.before = stretch.reached;
            if stretch.reached.is_none() || ids.len() == MOST_SELECTED {
                return Ok(Selection { ids, is_complete: stretch.reached.is_none(), status });
            } else if started.elapsed() > SELECTION_TIME {
                return Err(Problem::bad_request(
                    "there are too many deliveries to look through; narrow the time range",
                ));
            }
        }
    }

    async fn count_where(&self, selection: &Selection, action: &str) -> Result<i64> {
        let call =
            format!("(select count(*) filter (where {action}) from deliveries where id = any ($1) and status = $2)");
        let mut count = 0;
        for ids in selection.ids.rchunks(ACTED_AT_ONCE) {
            count +=
                self.value::<i64>(&call, &[(&ids, Type::UUID_ARRAY), (&selection.status.name(), Type::TEXT)]).await?;
        }
        Ok(count)
    }

    /// It leaves those of suspended and disabled endpoints, which would only die again.
    pub async fn replay_all(&self, selection: &Selection) -> Result<i64> {
        self.spend_send()?;
        let action = "case when endpoint_id not in (select id from endpoints where state in ('suspended', 'disabled')) then firemoot.requeue(id) end";
        self.count_where(selection, action).await
    }

    pub async fn discard_all(&self, selection: &Selection) -> Result<i64> {
        self.require_operator()?;
        self.count_where(selection, "firemoot.discard(id)").await
    }
}
