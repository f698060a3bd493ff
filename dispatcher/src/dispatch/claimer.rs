//! Claims deliveries, and fetches the bodies that are too large to come with their claim.
//!
//! A claim holds locks until its answer has been read, and every other endpoint's waits behind it. So it brings only
//! what the link to the database carries in a moment, and a larger body comes over a connection of its own.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use uuid::Uuid;

use super::delivery::Delivery;
use super::queue::{self, Ask, Grant};
use super::session::{Membership, Session};

const BYTES_PER_CLAIM: (usize, usize) = (128 << 10, 4 << 20);
const TIME_PER_CLAIM: Duration = Duration::from_millis(500);
/// Large bodies keep a server busy, so those for endpoints that are not known to answer come no faster than this.
const DOUBTFUL_BYTES_PER_SECOND: f64 = 64e6;
/// A claim that was given up on may still commit, so its leases are named for this long.
const ABANDON_FOR: Duration = Duration::from_secs(20);

pub struct Claimer {
    /// Marks this dispatcher's leases.
    id: Uuid,
    bytes_per_claim: AtomicUsize,
    body_session: tokio::sync::Mutex<Session>,
    /// When the next body may be fetched for an endpoint that is not known to answer.
    rested_at: tokio::sync::Mutex<Instant>,
    is_stopping: AtomicBool,
    /// The lease of each delivery whose body is on its way.
    fetching: Mutex<HashMap<Uuid, Uuid>>,
    /// The leases whose results a slow settle is keeping waiting.
    unsettled: Mutex<Vec<Uuid>>,
    abandoned: Mutex<VecDeque<(Instant, Uuid)>>,
}

impl Claimer {
    pub fn new(membership: &Arc<Membership>) -> Self {
        Claimer {
            id: Uuid::now_v7(),
            bytes_per_claim: BYTES_PER_CLAIM.0.into(),
            body_session: Session::new(membership).into(),
            rested_at: Instant::now().into(),
            is_stopping: false.into(),
            fetching: Mutex::default(),
            unsettled: Mutex::default(),
            abandoned: Mutex::default(),
        }
    }

    pub async fn claim(&self, session: &mut Session, asks: &[Ask]) -> Option<HashMap<Uuid, Grant>> {
        let (started, most_bytes) = (Instant::now(), self.bytes_per_claim.load(Relaxed));
        let Some(grants) = queue::claim(session, self.id, asks, most_bytes).await else {
            self.bytes_per_claim.store(BYTES_PER_CLAIM.0, Relaxed);
            let mut abandoned = self.abandoned.lock().expect("not poisoned");
            while abandoned.pop_front_if(|(at, _)| at.elapsed() > ABANDON_FOR).is_some() {}
            abandoned.extend(asks.iter().map(|ask| (Instant::now(), ask.lease)));
            return None;
        };
        let bytes = grants.values().flat_map(|grant| &grant.deliveries).map(|delivery| delivery.body.len()).sum();
        self.note_transfer(bytes, started.elapsed());
        Some(grants)
    }

    /// A small transfer says nothing of the link.
    fn note_transfer(&self, bytes: usize, took: Duration) {
        if bytes >= BYTES_PER_CLAIM.0 {
            let fitting = (bytes as f64 * TIME_PER_CLAIM.div_duration_f64(took)) as usize;
            self.bytes_per_claim.store(fitting.clamp(BYTES_PER_CLAIM.0, BYTES_PER_CLAIM.1), Relaxed);
        }
    }

    /// Its lease is renewed meanwhile, however long that is.
    pub async fn fetch_body(&self, delivery: &Delivery, is_healthy: bool) -> Option<Bytes> {
        self.fetching.lock().expect("not poisoned").insert(delivery.id, delivery.lease);
        let body = if is_healthy { self.fetch_now(delivery).await } else { self.fetch_when_rested(delivery).await };
        self.fetching.lock().expect("not poisoned").remove(&delivery.id);
        body
    }

    async fn fetch_now(&self, delivery: &Delivery) -> Option<Bytes> {
        let mut session = self.body_session.lock().await;
        let started = Instant::now();
        queue::body(&mut session, delivery).await.inspect(|body| self.note_transfer(body.len(), started.elapsed()))
    }

    async fn fetch_when_rested(&self, delivery: &Delivery) -> Option<Bytes> {
        let mut rested_at = self.rested_at.lock().await;
        if self.is_stopping.load(Relaxed) {
            return None;
        }
        tokio::time::sleep_until((*rested_at).into()).await;
        *rested_at = Instant::now() + Duration::from_secs_f64(delivery.size as f64 / DOUBTFUL_BYTES_PER_SECOND);
        self.fetch_now(delivery).await
    }

    /// Bodies that wait for their turn are then not fetched.
    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// They would otherwise expire, and their deliveries be sent again and blamed for it.
    pub fn keep_unsettled(&self, leases: Vec<Uuid>) {
        *self.unsettled.lock().expect("not poisoned") = leases;
    }

    pub fn leases_to_renew(&self) -> Vec<Uuid> {
        let (fetching, unsettled) =
            (self.fetching.lock().expect("not poisoned"), self.unsettled.lock().expect("not poisoned"));
        fetching.values().chain(unsettled.iter()).copied().collect()
    }

    pub fn leases_to_abandon(&self) -> Vec<Uuid> {
        let abandoned = self.abandoned.lock().expect("not poisoned");
        abandoned.iter().filter(|(at, _)| at.elapsed() <= ABANDON_FOR).map(|(_, lease)| *lease).collect()
    }
}
