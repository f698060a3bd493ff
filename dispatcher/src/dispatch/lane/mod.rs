//! One endpoint's share of the dispatcher: what it holds, and what it should claim and start next.

mod answers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use uuid::Uuid;

use super::delivery::Delivery;
use super::endpoint::Endpoint;
use super::hold::FailureRun;
use super::parcel::{self, Items, Packer, Parcel};
use super::queue::{Ask, Grant};
use super::results::Results;
use super::shares::{Standing, Usage};
use super::track_record::TrackRecord;
use super::window::{Stamp, Window};

/// A lane claims what it can send in this time, beyond its window.
const CLAIM_AHEAD: Duration = Duration::from_millis(40);
const MOST_PER_CLAIM: usize = 2000;
/// A change to an endpoint is obeyed within a second: nothing starts under a copy older than this.
const CONFIG_LIFE: Duration = Duration::from_millis(600);
const CONFIG_REFRESH: Duration = Duration::from_millis(250);
/// A delivery that has not started in this time goes back, for other dispatchers and operators to reach.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Half of a lease's margin. The other half is for settling.
const LEASE_START: Duration = Duration::from_secs(10);
/// Under a rate limit, a delivery that misses its send time by more than this goes back, or it would cause a burst.
const PACE_SLACK: Duration = Duration::from_millis(50);
/// Keeping an idle lane keeps what it has learned of its window.
const IDLE_LIFE: Duration = Duration::from_secs(90);

struct Ready {
    parcel: Parcel,
    is_probe: bool,
    not_before: Instant,
    not_after: Instant,
}

/// What a lane needs back when a request ends.
pub struct Ticket {
    pub items: Items,
    stamp: Stamp,
    bytes: usize,
    is_probe: bool,
    is_retry: bool,
    revision: Uuid,
}

/// Whether this lane has called for a hold.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    No,
    Unsettled,
    /// A claim from before this time did not know of it.
    SettledAt(Instant),
}

/// What a body that is on its way is for.
#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    Usual,
    Probe,
    /// A hold has begun since its claim.
    Unwanted,
}

pub struct Lane {
    id: Uuid,
    /// None before the first claim, and while it is paused or deleted.
    endpoint: Option<Arc<Endpoint>>,
    checked_at: Instant,
    /// The queue may have work from this due time on. Starting there skips the index's dead entries.
    cursor: Option<SystemTime>,
    claim_after: Instant,
    is_claiming: bool,
    ready: VecDeque<Ready>,
    /// Claimed deliveries whose bodies are still on their way, by lease and id.
    fetching: HashMap<(Uuid, Uuid), Fetch>,
    in_flight: usize,
    most_in_flight: usize,
    bytes: usize,
    typical_bytes: usize,
    window: Window,
    packer: Packer,
    failures: FailureRun,
    holding: Holding,
    ramping_since: Option<Instant>,
    /// Deliveries had to go back unstarted, and no answer has come since.
    is_stalled: bool,
    /// The due time from which a claim with few bytes to spend brought nothing. Work of any other time may be small.
    too_large_at: Option<SystemTime>,
    record: TrackRecord,
}

impl Lane {
    pub fn new(id: Uuid, most_in_flight: usize, now: Instant) -> Self {
        Lane {
            id,
            endpoint: None,
            checked_at: now,
            cursor: None,
            claim_after: now,
            is_claiming: false,
            ready: VecDeque::new(),
            fetching: HashMap::new(),
            in_flight: 0,
            most_in_flight,
            bytes: 0,
            typical_bytes: 1,
            window: Window::default(),
            packer: Packer::default(),
            failures: FailureRun::default(),
            holding: Holding::No,
            ramping_since: None,
            is_stalled: false,
            too_large_at: None,
            record: TrackRecord::default(),
        }
    }

    pub fn has_work_from(&mut self, due_at: SystemTime) {
        self.cursor = Some(self.cursor.map_or(due_at, |cursor| cursor.min(due_at)));
        self.too_large_at.take_if(|at| *at != due_at);
    }

    /// Its bytes are the bodies that it holds, waiting or in flight.
    pub fn usage(&self) -> Usage {
        Usage { requests: self.in_flight, bytes: self.bytes }
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn project(&self) -> Option<&str> {
        Some(&self.endpoint.as_ref()?.project)
    }

    pub fn origin(&self) -> Option<&str> {
        Some(&self.endpoint.as_ref()?.target.as_ref().ok()?.origin)
    }

    pub fn standing(&self, now: Instant) -> Standing {
        self.record.standing(self.in_flight, self.window.mean_answer().unwrap_or_default(), now)
    }

    pub fn is_healthy(&self) -> bool {
        self.record.is_healthy()
    }

    /// Its receiver is well and has nothing to do, so it goes before endpoints that may be hung or backlogged.
    pub fn is_idle_and_healthy(&self) -> bool {
        self.in_flight == 0 && self.is_healthy()
    }

    /// Its next body is probably large, so asking again is of no use until bytes are free.
    pub fn needs_more_bytes(&self) -> bool {
        self.too_large_at.is_some() && self.ready.is_empty()
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        self.bytes == 0 && self.cursor.is_none() && !self.is_claiming && now - self.checked_at > IDLE_LIFE
    }

    /// Its results have reached the database, which may have freed its share of `max_in_flight`, or some keys.
    pub fn settled(&mut self, told_hold: bool, now: Instant) {
        self.claim_after = now;
        if told_hold {
            self.holding = Holding::SettledAt(now);
            // Its next probe may be due at once.
            self.has_work_from(SystemTime::UNIX_EPOCH);
        }
    }

    fn max_in_flight(&self) -> Option<usize> {
        self.endpoint.as_ref()?.max_in_flight
    }

    fn width(&self) -> usize {
        let width = match self.max_in_flight() {
            Some(most) if self.ramping_since.is_some() => most.min(self.window.size()),
            most => most.unwrap_or(self.window.size()),
        };
        width.min(self.most_in_flight)
    }

    /// How many deliveries to claim now. Claims wait until half of what was claimed ahead is gone, so that they are large.
    fn wanted(&self, byte_share: usize) -> usize {
        let per_request = self.endpoint.as_ref().and_then(|endpoint| endpoint.batch_size).unwrap_or(1);
        let most_requests = MOST_PER_CLAIM / per_request;
        let ahead = match self.window.mean_answer() {
            _ if self.is_stalled || self.max_in_flight().is_some() => 0,
            Some(mean) => ((self.width() as f64 * CLAIM_AHEAD.div_duration_f64(mean)) as usize).min(most_requests),
            None => self.width(),
        };
        if self.holding == Holding::Unsettled
            || self.ready.len() > ahead / 2
            || (self.bytes > byte_share / 2 && !self.ready.is_empty())
            || self.bytes >= byte_share
        {
            return 0;
        }
        let requests = (self.width() + ahead).saturating_sub(self.fetching.len() + self.ready.len() + self.in_flight);
        requests.min(most_requests).min((byte_share - self.bytes) / self.typical_bytes + 1) * per_request
    }

    /// Whether what waits to start would soon be under a stale copy of the endpoint.
    fn needs_refresh(&self, now: Instant) -> bool {
        !self.ready.is_empty() && now - self.checked_at > CONFIG_REFRESH
    }

    /// When it has something to ask the database, if it has.
    pub fn ask_at(&self, byte_share: usize, now: Instant) -> Option<Instant> {
        if self.is_claiming {
            None
        } else if self.needs_refresh(now) {
            Some(now)
        } else {
            (self.cursor.is_some() && self.wanted(byte_share) > 0).then_some(self.claim_after)
        }
    }

    /// It asks for at `most` that many deliveries. With none, it only checks the endpoint.
    pub fn ask(&mut self, byte_share: usize, may_exceed: bool, most: usize, now: Instant) -> Option<Ask> {
        self.ask_at(byte_share, now).filter(|at| *at <= now)?;
        let count =
            if self.claim_after <= now && self.cursor.is_some() { self.wanted(byte_share).min(most) } else { 0 };
        self.is_claiming = true;
        Some(Ask {
            at: now,
            endpoint: self.id,
            lease: Uuid::now_v7(),
            revision: self.endpoint.as_ref().map(|endpoint| endpoint.revision),
            count,
            bytes: byte_share.saturating_sub(self.bytes),
            may_exceed,
            // Taken, so that work announced during the claim is told apart from what the claim covers.
            cursor: self.cursor.take_if(|_| count > 0),
        })
    }

    pub fn claim_failed(&mut self, ask: &Ask) {
        self.is_claiming = false;
        ask.cursor.into_iter().for_each(|cursor| self.has_work_from(cursor));
    }

    /// Returns the deliveries whose bodies must be fetched.
    pub fn granted(&mut self, ask: &Ask, grant: Option<Grant>, now: Instant, results: &mut Results) -> Vec<Delivery> {
        (self.is_claiming, self.checked_at) = (false, now);
        let Some(grant) = grant else {
            // If it is only paused, its work is announced again when it resumes.
            (self.endpoint, self.cursor) = (None, self.cursor.filter(|_| ask.count > 0));
            self.hand_back_all(results);
            return Vec::new();
        };
        results.note_lease(ask.lease, self.id, grant.deliveries.len(), now);
        let may_have_more = grant.is_held || grant.resume_at.is_some() || self.cursor.is_some();
        self.too_large_at = ask.cursor.filter(|_| !ask.may_exceed && grant.deliveries.is_empty() && !may_have_more);
        if let Some(config) = grant.config {
            self.record.start_from(config.last_succeeded);
            self.reconfigure(Endpoint::new(config), results);
        }
        grant.resume_at.into_iter().for_each(|resume_at| self.has_work_from(resume_at));
        if !grant.retry_in.is_zero() {
            self.claim_after = now + grant.retry_in;
        }
        if grant.is_held {
            self.stop_for_hold(now, results);
        }

        let is_from_before_hold = match self.holding {
            Holding::No => false,
            Holding::Unsettled => true,
            Holding::SettledAt(at) => ask.at < at && !grant.is_held,
        };
        if is_from_before_hold {
            grant.deliveries.iter().for_each(|delivery| parcel::hand_back(delivery, &mut results.outcomes));
            return Vec::new();
        }
        let (whole, unfetched) =
            grant.deliveries.into_iter().partition::<Vec<_>, _>(|delivery| !delivery.body.is_empty());
        let fetch = if grant.is_held { Fetch::Probe } else { Fetch::Usual };
        self.fetching.extend(unfetched.iter().map(|delivery| ((delivery.lease, delivery.id), fetch)));
        self.bytes += unfetched.iter().map(|delivery| delivery.size).sum::<usize>();

        let spacing =
            self.endpoint.as_ref().and_then(|endpoint| endpoint.rate_limit).map(|rate| Duration::from_secs(1) / rate);
        let slack = if spacing.is_some() { PACE_SLACK } else { LONGEST_WAIT };
        for (place, parcel) in (0..).zip(self.pack(whole, results)) {
            let not_before = now + grant.start_in + spacing.unwrap_or_default() * place;
            let not_after = (not_before + slack).min(ask.at + LEASE_START);
            self.ready.push_back(Ready { parcel, is_probe: grant.is_held, not_before, not_after });
        }
        unfetched
    }

    fn pack(&mut self, deliveries: Vec<Delivery>, results: &mut Results) -> Vec<Parcel> {
        let endpoint = self.endpoint.as_ref().expect("a grant brings the endpoint");
        let parcels = self.packer.pack(endpoint, deliveries, &mut results.outcomes);
        let bytes = parcels.iter().map(|parcel| parcel.request.size).sum::<usize>();
        self.bytes += bytes;
        self.typical_bytes = bytes.checked_div(parcels.len()).unwrap_or(self.typical_bytes);
        parcels
    }

    /// Its body is still empty if the fetch failed.
    pub fn fetched(&mut self, delivery: Delivery, now: Instant, results: &mut Results) {
        let fetch = self.fetching.remove(&(delivery.lease, delivery.id));
        self.bytes -= delivery.size;
        if delivery.body.is_empty() || self.endpoint.is_none() || fetch == Some(Fetch::Unwanted) {
            return parcel::hand_back(&delivery, &mut results.outcomes);
        }
        for parcel in self.pack(vec![delivery], results) {
            self.ready.push_front(Ready {
                parcel,
                is_probe: fetch == Some(Fetch::Probe),
                not_before: now,
                not_after: now + LONGEST_WAIT,
            });
        }
    }

    fn reconfigure(&mut self, endpoint: Endpoint, results: &mut Results) {
        // What is waiting was not claimed under these limits, nor leased for this timeout.
        self.hand_back_all(results);
        if self.endpoint.as_ref().is_none_or(|known| known.uri() != endpoint.uri()) {
            (self.window, self.failures, self.is_stalled) = (Window::default(), FailureRun::default(), false);
        }
        self.endpoint = Some(Arc::new(endpoint));
    }

    fn stop_for_hold(&mut self, now: Instant, results: &mut Results) {
        self.hand_back(results, |ready| !ready.is_probe);
        self.fetching.values_mut().filter(|fetch| **fetch == Fetch::Usual).for_each(|fetch| *fetch = Fetch::Unwanted);
        self.window.restart(self.failures.leeway());
        self.ramping_since = Some(now);
    }

    fn hand_back(&mut self, results: &mut Results, goes: impl Fn(&Ready) -> bool) {
        while let Some(Ready { parcel, .. }) = self.ready.pop_front_if(|ready| goes(ready)) {
            self.bytes -= parcel.request.size;
            parcel.items.report(None, false, &mut results.outcomes);
        }
    }

    pub fn hand_back_all(&mut self, results: &mut Results) {
        self.hand_back(results, |_| true);
    }

    pub fn hand_back_late(&mut self, now: Instant, results: &mut Results) {
        let before = self.ready.len();
        self.hand_back(results, |ready| ready.not_after < now);
        self.is_stalled |= self.ready.len() < before && self.in_flight >= self.width();
    }

    /// When it can start a request, if it can.
    pub fn start_at(&self, now: Instant) -> Option<Instant> {
        let may_start =
            |ready: &&Ready| (ready.is_probe || self.in_flight < self.width()) && now - self.checked_at < CONFIG_LIFE;
        self.ready.front().filter(may_start).map(|ready| ready.not_before)
    }

    pub fn start(&mut self, now: Instant, results: &mut Results) -> Option<(Arc<Endpoint>, Delivery, Ticket)> {
        self.hand_back_late(now, results);
        self.start_at(now).filter(|at| *at <= now)?;
        let (endpoint, Ready { parcel, is_probe, .. }) = (self.endpoint.clone()?, self.ready.pop_front()?);
        self.in_flight += 1;
        let stamp = self.window.started(self.in_flight);
        let (bytes, is_retry) = (parcel.request.size, parcel.request.attempts > 0);
        let ticket = Ticket { items: parcel.items, stamp, bytes, is_probe, is_retry, revision: endpoint.revision };
        Some((endpoint, parcel.request, ticket))
    }
}
