//! Learns which endpoints have work: at once from writers' commits, and by polling for all that those miss.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, timeout};

use super::claimer::Claimer;
use super::event::Event;
use super::queue;
use super::session::{Membership, Session};
use crate::metrics::Metrics;

/// Also how late a retry may be. Short enough that a waiting query stays out of slow-query logs.
const POLL_EVERY: Duration = Duration::from_millis(240);
const QUIET_POLL_EVERY: Duration = Duration::from_millis(480);
/// An old snapshot, or thousands of endpoints with retries waiting, makes polls slow.
/// They then get one part of the time in this many.
const POLL_DUTY: u32 = 50;
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(3);

/// Above this many commits a second, waking for each costs more than sending it, so they are gathered.
const BUSY_RATE: f64 = 2500.0;
const GATHER_FOR: Duration = Duration::from_millis(8);
const RATE_PERIOD: Duration = Duration::from_millis(100);

pub async fn run(
    membership: Arc<Membership>,
    claimer: Arc<Claimer>,
    metrics: Arc<Metrics>,
    events: UnboundedSender<Event>,
) {
    let poll_now = Notify::new();
    tokio::join!(wait(&membership, &events, &poll_now), poll(&membership, &claimer, &metrics, &events, &poll_now));
}

async fn wait(membership: &Arc<Membership>, events: &UnboundedSender<Event>, poll_now: &Notify) {
    let mut session = Session::new(membership);
    let (mut position, mut is_busy) = (None, false);
    let (mut period_start, mut period_position) = (Instant::now(), None::<i64>);
    loop {
        let Some(wakes) = queue::wait(&mut session, position, membership.pause(POLL_EVERY)).await else {
            position = None;
            continue;
        };
        position = wakes.position.or(position);
        if wakes.missed_some {
            poll_now.notify_one();
        }
        if !wakes.due.is_empty() {
            membership.note_work();
            _ = events.send(Event::Due(wakes.due));
        }

        if period_start.elapsed() >= RATE_PERIOD {
            let commits = position.zip(period_position).map_or(0, |(now, then)| now - then);
            is_busy = commits as f64 / period_start.elapsed().as_secs_f64() > BUSY_RATE;
            (period_start, period_position) = (Instant::now(), position);
        }
        if is_busy {
            sleep(GATHER_FOR).await;
        }
    }
}

async fn poll(
    membership: &Arc<Membership>,
    claimer: &Claimer,
    metrics: &Metrics,
    events: &UnboundedSender<Event>,
    poll_now: &Notify,
) {
    let mut session = Session::connected(membership).await;
    loop {
        let started = Instant::now();
        let (renewed, abandoned) = (claimer.leases_to_renew(), claimer.leases_to_abandon());
        let Some(due) = queue::poll(&mut session, &membership.environment, &renewed, &abandoned).await else {
            continue;
        };
        metrics.database_answered();
        if !(due.is_empty() && renewed.is_empty()) {
            membership.note_work();
        }
        _ = events.send(Event::Due(due));

        let took = started.elapsed();
        sleep((took * 4).min(LONGEST_POLL_PAUSE)).await;
        let shortest = if membership.is_quiet() { QUIET_POLL_EVERY } else { POLL_EVERY };
        let pause = (took * POLL_DUTY).clamp(shortest, LONGEST_POLL_PAUSE).max(membership.pause(POLL_EVERY));
        _ = timeout(pause.saturating_sub(started.elapsed()), poll_now.notified()).await;
    }
}
