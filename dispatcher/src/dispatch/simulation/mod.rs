//! A model of the database and of receivers around the lanes, in simulated time.

mod rules;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use http::HeaderValue;
use rand::prelude::*;
use serde_json::json;
use uuid::Uuid;

use super::delivery::{Attempt, Delivery, Failure};
use super::lanes::{Lanes, Receipt, Request, TICK};
use super::queue::{Ask, Grant};
use super::results::Results;
use crate::send::signing::Format;

const STEP: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REQUESTS: usize = 384;

/// The time since the start and the number of the delivery give how long the answer takes, and its status.
/// Status 0 is a refused connection.
type Receiver = Box<dyn FnMut(Duration, u128) -> (Duration, u16)>;

struct Modelled {
    receiver: Receiver,
    options: serde_json::Value,
    body_bytes: usize,
    /// A failed delivery does not come back within a simulation.
    waiting: VecDeque<Uuid>,
    held_until: Option<Duration>,
    failed_probes: u32,
    /// When each request began, and whether it succeeded.
    requests: Vec<(Duration, bool)>,
    in_flight: usize,
    most_in_flight: usize,
    claims: usize,
}

struct World {
    random: StdRng,
    lanes: Lanes,
    endpoints: Vec<Modelled>,
    leased: HashMap<Uuid, usize>,
    /// By when they end. The number only tells them apart.
    in_flight: BTreeMap<(Duration, u128), (Receipt, Attempt)>,
    claim: Option<(Duration, Vec<Ask>, HashMap<Uuid, Grant>)>,
    settle: Option<(Duration, Results)>,
    start: Instant,
    time: Duration,
    made: u128,
}

impl World {
    fn new(seed: u64) -> Self {
        World {
            random: StdRng::seed_from_u64(seed),
            lanes: Lanes::new(MOST_REQUESTS),
            endpoints: Vec::new(),
            leased: HashMap::new(),
            in_flight: BTreeMap::new(),
            claim: None,
            settle: None,
            start: Instant::now(),
            time: Duration::ZERO,
            made: 0,
        }
    }

    fn add(
        &mut self,
        options: serde_json::Value,
        backlog: usize,
        receiver: impl FnMut(Duration, u128) -> (Duration, u16) + 'static,
    ) -> usize {
        self.endpoints.push(Modelled {
            receiver: Box::new(receiver),
            body_bytes: options["body_bytes"].as_u64().unwrap_or(2) as usize,
            options,
            waiting: VecDeque::new(),
            held_until: None,
            failed_probes: 0,
            requests: Vec::new(),
            in_flight: 0,
            most_in_flight: 0,
            claims: 0,
        });
        self.emit(self.endpoints.len() - 1, backlog);
        self.endpoints.len() - 1
    }

    fn emit(&mut self, endpoint: usize, count: usize) {
        self.endpoints[endpoint].waiting.extend((self.made..).take(count).map(Uuid::from_u128));
        self.made += count as u128;
        self.announce(endpoint);
    }

    fn announce(&mut self, endpoint: usize) {
        let oldest = self.endpoints[endpoint].waiting.front().map_or(0, |id| id.as_u128() as u64);
        let due_at = SystemTime::UNIX_EPOCH + Duration::from_micros(oldest);
        self.lanes.work_found(vec![(Uuid::from_u128(endpoint as u128), due_at)], self.start + self.time);
    }

    fn grant(&mut self, ask: &Ask) -> Grant {
        let number = ask.endpoint.as_u128() as usize;
        let endpoint = &mut self.endpoints[number];
        endpoint.claims += 1;
        let mut config = json!({
            "revision": Uuid::nil(), "project": "default", "url": format!("http://n{number}.example"), "format": "stream", "enabled": true,
            "internal": false, "timeout": TIMEOUT.as_secs(), "secret": "s", "ordered": false,
        });
        config.as_object_mut().unwrap().extend(endpoint.options.as_object().unwrap().clone());
        let by_bytes = ask.bytes / endpoint.body_bytes + usize::from(ask.may_exceed);
        let count = match endpoint.held_until {
            Some(until) => usize::from(until <= self.time),
            None => by_bytes,
        };
        let count = count.min(ask.count).min(endpoint.waiting.len());
        let is_held = endpoint.held_until.is_some();
        let ids: Vec<Uuid> = match is_held && count > 0 {
            true => {
                endpoint.held_until = Some(self.time + TIMEOUT * 2);
                let place = match endpoint.failed_probes {
                    0 => 0,
                    probes if probes % 3 == 1 => endpoint.waiting.len() - 1,
                    _ => self.random.random_range(0..endpoint.waiting.len()),
                };
                Vec::from_iter(endpoint.waiting.remove(place))
            }
            false => endpoint.waiting.drain(..count).collect(),
        };
        self.leased.extend(ids.iter().map(|id| (*id, number)));
        let delivery = |id| Delivery {
            id,
            lease: ask.lease,
            attempts: 0,
            due_at: SystemTime::UNIX_EPOCH,
            format: Format::Stream,
            kind: HeaderValue::from_static("t"),
            project: None,
            follows: None,
            size: endpoint.body_bytes,
            body: "{}".into(),
        };
        Grant {
            config: ask.revision.is_none().then(|| serde_json::from_value(config).unwrap()),
            is_held,
            start_in: Duration::ZERO,
            resume_at: ask.cursor.filter(|_| count > 0 && !is_held && !endpoint.waiting.is_empty()),
            retry_in: Duration::ZERO,
            deliveries: ids.into_iter().map(delivery).collect(),
        }
    }

    fn apply(&mut self, results: &Results) {
        for outcome in &results.outcomes {
            let endpoint = self.leased.remove(&outcome.id).expect("each claimed delivery has one outcome");
            if outcome.attempt.is_none() {
                self.endpoints[endpoint].waiting.push_front(outcome.id);
            }
        }
        for (id, change) in &results.holds {
            let endpoint = &mut self.endpoints[id.as_u128() as usize];
            endpoint.failed_probes = change.wait.map_or(0, |_| endpoint.failed_probes + u32::from(change.after_probe));
            let gap = Duration::from_secs(60.min(1 << endpoint.failed_probes.min(6)));
            let in_whole_steps = |wait: Duration| STEP * wait.as_millis() as u32;
            endpoint.held_until =
                change.wait.map(|wait| self.time + if wait.is_zero() { gap } else { in_whole_steps(wait) });
        }
    }

    fn send(&mut self, Request { delivery, receipt, .. }: Request) {
        let endpoint = &mut self.endpoints[receipt.endpoint.as_u128() as usize];
        let (took, status) = (endpoint.receiver)(self.time, delivery.id.as_u128());
        let (timed_out, duration) = (took >= TIMEOUT, took.min(TIMEOUT));
        let (status, retry_after) = (
            Some(status).filter(|status| *status > 0 && !timed_out),
            (status == 429).then_some(Duration::from_secs(1)),
        );
        let failure = (status != Some(200))
            .then(|| Box::new(Failure { timed_out, unreachable: status.is_none(), retry_after, ..Failure::default() }));
        endpoint.requests.push((self.time, failure.is_none()));
        endpoint.in_flight += 1;
        endpoint.most_in_flight = endpoint.most_in_flight.max(endpoint.in_flight);
        let attempt = Attempt { started_at: SystemTime::UNIX_EPOCH, duration, status, failure };
        self.in_flight.insert((self.time + duration, delivery.id.as_u128()), (receipt, attempt));
        assert!(self.in_flight.len() <= MOST_REQUESTS);
    }

    /// What the scheduler does in one step, and what the database does meanwhile.
    fn step(&mut self) {
        self.time += STEP;
        let (time, now) = (self.time, self.start + self.time);
        while let Some((receipt, attempt)) =
            self.in_flight.first_entry().filter(|first| first.key().0 <= time).map(|first| first.remove())
        {
            self.endpoints[receipt.endpoint.as_u128() as usize].in_flight -= 1;
            self.lanes.answered(receipt, attempt, now);
        }
        if let Some((_, asks, grants)) = self.claim.take_if(|(ends, ..)| *ends <= time) {
            self.lanes.claimed(&asks, Some(grants), now);
        }
        if let Some((_, results)) = self.settle.take_if(|(ends, _)| *ends <= time) {
            self.apply(&results);
            self.lanes.settled(&results, now);
        }
        if time.as_millis().is_multiple_of(TICK.as_millis()) {
            self.lanes.tick(now);
        }
        let is_due =
            |endpoint: &Modelled| !endpoint.waiting.is_empty() && endpoint.held_until.is_none_or(|until| until <= time);
        for endpoint in 0..if time.as_millis().is_multiple_of(240) { self.endpoints.len() } else { 0 } {
            is_due(&self.endpoints[endpoint]).then(|| self.announce(endpoint));
        }
        self.lanes.sound_alarms(now);

        while let Some(request) = self.lanes.next_request(now) {
            self.send(request);
        }
        let ends = time + STEP * self.random.random_range(1..=3);
        if let Some(asks) = self.claim.is_none().then(|| self.lanes.next_claim(now)).filter(|asks| !asks.is_empty()) {
            let grants = asks.iter().map(|ask| (ask.lease, self.grant(ask))).collect();
            self.claim = Some((ends, asks, grants));
        }
        if self.settle.is_none() {
            self.settle = self.lanes.results.take(usize::MAX, now).map(|told| (ends, told));
        }
    }

    fn run(&mut self, seconds: u32) {
        (0..seconds * 1000).for_each(|_| self.step());
    }

    /// The successful and the failed requests.
    fn counts(&self, endpoint: usize) -> (usize, usize) {
        let requests = &self.endpoints[endpoint].requests;
        let succeeded = requests.iter().filter(|(_, succeeded)| *succeeded).count();
        (succeeded, requests.len() - succeeded)
    }

    /// Emits to it now and then for half a minute, and returns the longest wait for a request.
    fn longest_wait_of(&mut self, endpoint: usize) -> Duration {
        let wait = |_| {
            let (emitted_at, before) = (self.time, self.endpoints[endpoint].requests.len());
            self.emit(endpoint, 1);
            (0..self.random.random_range(100..1100)).for_each(|_| self.step());
            self.endpoints[endpoint]
                .requests
                .get(before)
                .map_or(Duration::MAX, |(started_at, _)| *started_at - emitted_at)
        };
        (0..50).map(wait).max().unwrap()
    }
}
