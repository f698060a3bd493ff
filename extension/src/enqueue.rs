//! The one path into the queue, for `emit`, watches, chat and reminders.

use pgrx::pg_sys;
use uuid::Uuid;

use crate::body::{self, Payload};
use crate::pg::arg::Arg;
use crate::pg::insert::insert;
use crate::pg::transaction::require_writable;
use crate::routes::{self, Target};
use crate::time::Time;
use crate::{ids, wake};

pub struct Event<'a> {
    pub id: String,
    pub kind: &'a str,
    pub project: &'a str,
    pub at: Time,
}

impl<'a> Event<'a> {
    pub fn now(kind: &'a str, project: &'a str) -> Self {
        let at = Time::now();
        Event { id: ids::event_id_text(ids::new_id(at)), kind, project, at }
    }
}

/// Why the payload cannot be sent, if it is too large.
pub fn oversize(json: &str) -> Option<String> {
    let limit = routes::common().max_payload_bytes;
    (json.len() > limit).then(|| format!("the payload has {} bytes, and max_payload_bytes is {limit}", json.len()))
}

/// Stores a body for each format and a delivery for each target, and returns the last delivery's id.
/// A payload that is too large is kept whole, as dead letters.
pub fn enqueue(event: &Event<'_>, payload: &Payload<'_>, audience: &[Target]) -> Uuid {
    require_writable(c"firemoot's enqueue");
    let tables = routes::common();
    let oversize = oversize(payload.json);
    let mut id = Uuid::nil();

    let same_format = audience.chunk_by(|left, right| left.format == right.format);
    for holders in same_format.flat_map(|targets| targets.chunks(ids::DELIVERIES_PER_BODY)) {
        let format = holders[0].format;
        let body = body::render(format, event, payload);
        let body_id = ids::new_id(event.at);
        insert(
            tables.body_table,
            [
                Arg::Uuid(&body_id),
                Arg::Int4(holders.len() as i32),
                Arg::Text(&event.id),
                Arg::Text(format.name()),
                Arg::Text(&body.kind),
                Arg::Text(&body.content),
            ],
        );

        for (counter, target) in holders.iter().enumerate() {
            id = ids::delivery_id(body_id, counter);
            let (id, endpoint, at) = (Arg::Uuid(&id), Arg::Uuid(&target.endpoint), Arg::Time(event.at));
            let (attempts, kind) = (Arg::Int4(0), Arg::Text(event.kind));
            if let Some(error) = &oversize {
                insert(
                    tables.dead_table,
                    [id, endpoint, at, attempts, kind, Arg::Text(error), Arg::Null(pg_sys::INT4OID)],
                );
            } else {
                insert(tables.queue_table, [id, endpoint, at, attempts, Arg::Int4(body.content.len() as i32), kind]);
                wake::at_commit(target.endpoint, event.at);
            }
        }
    }
    id
}
