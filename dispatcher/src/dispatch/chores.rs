//! Has the database prune its history and look after its watches, logs what it reports, and asks for its Citus workers.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::session::{Membership, Session};
use crate::database::Params;

const CHORES_EVERY: Duration = Duration::from_secs(10);

/// A worker's host and port.
pub type Worker = (String, i32);

pub async fn run(membership: Arc<Membership>, found_workers: impl Fn(Vec<Worker>)) {
    let (mut session, mut logged) = (Session::new(&membership), None);
    loop {
        let Some(workers) = session.query("select host, port from firemoot.dispatch_workers()", &[]).await else {
            continue;
        };
        if !workers.is_empty() {
            membership.note_work();
        }
        found_workers(workers.iter().map(|row| (row.get(0), row.get(1))).collect());

        let Some(problem) = round(&mut session).await else { continue };
        if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
            tracing::warn!(problem, "the database needs attention");
        }
        logged = problem;
        tokio::time::sleep(membership.pause(CHORES_EVERY)).await;
    }
}

/// Each step is a short transaction of its own. Returns the problem, if there is one, or None if the connection failed.
async fn round(session: &mut Session) -> Option<Option<String>> {
    let (mut stage, mut after) = (0, None::<Uuid>);
    loop {
        let params: &Params<'_> = &[(&stage, Type::INT4), (&after, Type::UUID)];
        let step = session.query("select * from firemoot.dispatch_chores($1, $2)", params).await?.remove(0);
        let Some(next) = step.get("stage") else { return Some(step.get("problem")) };
        (stage, after) = (next, step.get("after"));
    }
}
