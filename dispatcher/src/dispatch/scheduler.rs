//! The dispatcher's loop. It alone owns the lanes, and starts each request, claim and settle as a task.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use uuid::Uuid;

use super::claimer::Claimer;
use super::delivery::{Attempt, Delivery};
use super::event::Event;
use super::lanes::{Lanes, Request, TICK};
use super::queue;
use super::results::Results;
use super::session::{Membership, Session};
use super::shares::{Commons, Usage};
use super::supervisor::Stopper;
use crate::metrics::Metrics;
use crate::send::Sender;

const IDLE_TICK: Duration = Duration::from_secs(1);
/// Results are gathered this long, since each settle waits for the disk.
const SETTLE_EVERY: Duration = Duration::from_millis(25);
const SLOW_SETTLE: Duration = Duration::from_secs(2);
const MOST_PER_SETTLE: usize = 5000;
/// Claims stop when settling falls this far behind, before leases can expire.
const MOST_UNSETTLED: usize = 10_000;
/// When stopping, how long to keep trying a database that is away. The leases then expire by themselves.
const LAST_SETTLE: Duration = Duration::from_secs(10);

/// A session is here while it is idle, and with its task while it works.
enum Slot {
    Connecting,
    Idle(Box<Session>),
    Busy,
}

impl Slot {
    fn take(&mut self) -> Option<Box<Session>> {
        match std::mem::replace(self, Slot::Busy) {
            Slot::Idle(session) => Some(session),
            other => {
                *self = other;
                None
            }
        }
    }
}

pub struct Scheduler {
    lanes: Lanes,
    commons: Arc<Commons>,
    /// What the other databases have been told that this one uses.
    reported: Usage,
    claimer: Arc<Claimer>,
    stopper: Stopper,
    sender: Arc<Sender>,
    metrics: Arc<Metrics>,
    events: UnboundedSender<Event>,
    claim_session: Slot,
    settle_session: Slot,
    settle_at: Option<Instant>,
    /// What the database is being told, and since when.
    settling: Option<(Arc<Results>, Instant)>,
    stopping: Option<anyhow::Result<()>>,
}

impl Scheduler {
    pub fn new(
        membership: &Arc<Membership>,
        claimer: Arc<Claimer>,
        stopper: Stopper,
        sender: Arc<Sender>,
        metrics: Arc<Metrics>,
        events: UnboundedSender<Event>,
        commons: Arc<Commons>,
    ) -> Self {
        let (membership, ready) = (membership.clone(), events.clone());
        stopper.supervise("connects", async move {
            _ = ready.send(Event::Settled(Session::connected(&membership).await.into()));
            _ = ready.send(Event::Claimed(Session::connected(&membership).await.into(), Vec::new(), None));
        });
        Scheduler {
            lanes: Lanes::new(commons.most_requests),
            commons,
            reported: Usage::default(),
            claimer,
            stopper,
            sender,
            metrics,
            events,
            claim_session: Slot::Connecting,
            settle_session: Slot::Connecting,
            settle_at: None,
            settling: None,
            stopping: None,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: UnboundedReceiver<Event>,
        mut stops: UnboundedReceiver<anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let (mut events, mut tick_at, mut give_up_at) = (Vec::new(), Instant::now(), None);
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            tokio::select! {
                biased;
                Some(outcome) = stops.recv() => self.stopping = self.stopping.take().or(Some(outcome)),
                _ = inbox.recv_many(&mut events, 1024) => {}
                () = &mut alarm => {}
            }
            let now = Instant::now();
            events.drain(..).for_each(|event| self.handle(event, now));
            if tick_at <= now {
                tick_at = now + TICK;
                self.lanes.tick(now);
                self.keep_leases_of_slow_settle(now);
            }
            self.lanes.sound_alarms(now);

            self.share_with_other_databases();
            if self.stopping.is_none() {
                self.start_requests(now);
                self.start_claim(now);
            } else {
                self.claimer.stop();
                self.lanes.hand_back_all(now);
            }
            self.start_settle(now);
            self.share_with_other_databases();

            if self.lanes.in_flight() == 0 && self.stopping.is_some() {
                let is_done = self.lanes.results.outcomes.is_empty()
                    && self.lanes.is_empty_handed()
                    && !matches!(self.claim_session, Slot::Busy)
                    && !matches!(self.settle_session, Slot::Busy);
                if is_done || *give_up_at.get_or_insert(now + LAST_SETTLE) <= now {
                    return self.stopping.take().unwrap_or(Ok(()));
                }
            }
            let rest = if self.lanes.is_empty_handed() { IDLE_TICK } else { Duration::ZERO };
            let settle_at = self.settle_at.filter(|at| *at > now);
            let wake_at =
                [self.lanes.next_alarm(), settle_at].into_iter().flatten().fold(tick_at + rest, Instant::min).into();
            if alarm.deadline() != wake_at || alarm.is_elapsed() {
                alarm.as_mut().reset(wake_at);
            }
        }
    }

    fn share_with_other_databases(&mut self) {
        let usage = self.lanes.usage();
        self.lanes.make_room_for(self.commons.exchange(std::mem::replace(&mut self.reported, usage), usage));
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Due(due) => self.lanes.work_found(due, now),
            Event::Claimed(session, asks, grants) => {
                self.claim_session = Slot::Idle(session);
                for (endpoint, delivery) in self.lanes.claimed(&asks, grants, now) {
                    self.start_fetch(endpoint, delivery);
                }
            }
            Event::Fetched(endpoint, delivery) => self.lanes.fetched(endpoint, *delivery, now),
            Event::Answered { receipt, attempt, is_tenants } => {
                let (delivery, endpoint) = (receipt.ticket.items.first, receipt.endpoint);
                self.metrics.record(&attempt, receipt.ticket.items.ids(), is_tenants);
                match &attempt.failure {
                    Some(failure) => tracing::debug!(%delivery, %endpoint, error = failure.error, "attempt failed"),
                    None => tracing::debug!(%delivery, %endpoint, status = attempt.status, "delivered"),
                }
                self.lanes.answered(receipt, attempt, now);
            }
            Event::Settled(session) => {
                self.settle_session = Slot::Idle(session);
                self.claimer.keep_unsettled(Vec::new());
                self.settling.take().into_iter().for_each(|(told, _)| self.lanes.settled(&told, now));
            }
        }
    }

    fn keep_leases_of_slow_settle(&self, now: Instant) {
        if let Some((told, _)) = self.settling.as_ref().filter(|(_, since)| now - *since > SLOW_SETTLE) {
            let outcomes = told.outcomes.iter().chain(&self.lanes.results.outcomes);
            self.claimer.keep_unsettled(Vec::from_iter(outcomes.map(|outcome| outcome.lease).collect::<HashSet<_>>()));
        }
    }

    fn start_fetch(&self, endpoint: Uuid, mut delivery: Delivery) {
        let (claimer, events) = (self.claimer.clone(), self.events.clone());
        let is_healthy = self.lanes.is_healthy(endpoint);
        self.stopper.supervise("fetches a body", async move {
            delivery.body = claimer.fetch_body(&delivery, is_healthy).await.unwrap_or_default();
            _ = events.send(Event::Fetched(endpoint, delivery.into()));
        });
    }

    fn start_requests(&mut self, now: Instant) {
        while let Some(Request { endpoint, delivery, receipt }) = self.lanes.next_request(now) {
            let (sender, events) = (self.sender.clone(), self.events.clone());
            tokio::spawn(async move {
                // What a receiver answers must not be able to stop the dispatcher, so this panic only fails the attempt.
                let attempt = AssertUnwindSafe(sender.send(&endpoint, delivery)).catch_unwind().await;
                let attempt = attempt.unwrap_or_else(|_| Attempt::panicked());
                _ = events.send(Event::Answered { receipt, attempt, is_tenants: endpoint.project != "default" });
            });
        }
    }

    fn start_claim(&mut self, now: Instant) {
        if !matches!(self.claim_session, Slot::Idle(_)) || self.lanes.results.outcomes.len() >= MOST_UNSETTLED {
            return;
        }
        let asks = self.lanes.next_claim(now);
        if let Some(mut session) = (!asks.is_empty()).then(|| self.claim_session.take()).flatten() {
            let (claimer, events) = (self.claimer.clone(), self.events.clone());
            self.stopper.supervise("claims", async move {
                let grants = claimer.claim(&mut session, &asks).await;
                _ = events.send(Event::Claimed(session, asks, grants));
            });
        }
    }

    fn start_settle(&mut self, now: Instant) {
        let results = &mut self.lanes.results;
        if results.outcomes.is_empty() {
            return;
        }
        let is_urgent =
            !results.awaited_by.is_empty() || self.stopping.is_some() || results.outcomes.len() >= MOST_PER_SETTLE;
        let is_time = *self.settle_at.get_or_insert(now + SETTLE_EVERY) <= now;
        if !(is_urgent || is_time) || !matches!(self.settle_session, Slot::Idle(_)) {
            return;
        }
        self.settle_at = Some(now + SETTLE_EVERY);
        if let Some(told) = results.take(MOST_PER_SETTLE, now)
            && let Some(mut session) = self.settle_session.take()
        {
            let (told, events) = (Arc::new(told), self.events.clone());
            (self.settle_at, self.settling) = (None, Some((told.clone(), now)));
            self.stopper.supervise("settles", async move {
                queue::settle(&mut session, &told).await;
                _ = events.send(Event::Settled(session));
            });
        }
    }
}
