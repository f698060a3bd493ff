//! Takes turns between endpoints, so that a slow, hung or backlogged one never delays another.
//! It does no I/O and reads no clock, so its rules can be simulated.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::delivery::{Attempt, Delivery};
use super::endpoint::Endpoint;
use super::lane::{Lane, Ticket};
use super::queue::{Ask, Due, Grant};
use super::results::Results;
use super::shares::{Crowd, Groups, Member, Shares, Standing, Usage, Uses};

pub const TICK: Duration = Duration::from_millis(50);
/// The bodies held are kept to about this, shared evenly, though each endpoint may hold one of any size.
const SHARED_BYTES: usize = 24 << 20;
const BYTE_SHARE: (usize, usize) = (256 << 10, 12 << 20);
/// With this many waiting to start, only an idle and healthy endpoint claims.
const ENOUGH_READY: usize = 4000;
/// A claim is kept short, because the next endpoint's waits for it.
const ENDPOINTS_PER_CLAIM: usize = 200;
/// While some lanes have no room, those that are not known to answer take one delivery each, and few share a claim.
const DOUBTFUL_PER_CLAIM: usize = 6;
const DELIVERIES_PER_CLAIM: usize = 2000;
/// Requests begun in the last two ticks. More at once would only open connections; older ones cost nothing.
const MOST_FRESH_REQUESTS: usize = 512;

struct Entry {
    lane: Lane,
    project: Member,
    origin: Member,
    waits_to_start: bool,
    waits_to_claim: bool,
    waits_for_room: bool,
}

impl Entry {
    fn uses(&self, total: Usage) -> Uses {
        [total, self.project.usage(), self.origin.usage()]
    }

    /// `promised` is the number of requests that other lanes are about to start.
    fn has_room(&self, shares: Shares, total: Usage, promised: usize, now: Instant) -> bool {
        let uses = self.uses(total).map(|usage| Usage { requests: usage.requests + promised, ..usage });
        let standing = self.lane.standing(now);
        let waits_for_bytes = self.lane.needs_more_bytes() && standing <= Standing::Untried;
        shares.has_request_for(standing, uses) && (!waits_for_bytes || shares.has_bytes_for(standing, uses))
    }

    /// Its first claim tells a lane its project and how it has been doing.
    fn is_known(&self) -> bool {
        self.project.is_known()
    }
}

pub struct Request {
    pub endpoint: Arc<Endpoint>,
    pub delivery: Delivery,
    pub receipt: Receipt,
}

/// What to pass to `answered`.
pub struct Receipt {
    pub endpoint: Uuid,
    pub ticket: Ticket,
    tick: usize,
}

pub struct Lanes {
    entries: HashMap<Uuid, Entry>,
    projects: Groups,
    origins: Groups,
    to_start: VecDeque<Uuid>,
    to_claim: VecDeque<Uuid>,
    /// Lanes that have used up their share. They are looked at again on each tick, and as requests end.
    without_room: VecDeque<Uuid>,
    ended_since_look: usize,
    alarms: BTreeSet<(Instant, Uuid)>,
    shares: Shares,
    usage: Usage,
    ready: usize,
    holding: usize,
    tick: usize,
    /// Requests still in flight from this tick and the last.
    fresh: [usize; 2],
    /// What the database has yet to be told.
    pub results: Results,
}

impl Lanes {
    pub fn new(most_requests: usize) -> Self {
        Lanes {
            entries: HashMap::new(),
            projects: Groups::default(),
            origins: Groups::default(),
            to_start: VecDeque::new(),
            to_claim: VecDeque::new(),
            without_room: VecDeque::new(),
            ended_since_look: 0,
            alarms: BTreeSet::new(),
            shares: Shares { most_requests, others: Crowd::default() },
            usage: Usage::default(),
            ready: 0,
            holding: 0,
            tick: 0,
            fresh: [0; 2],
            results: Results::default(),
        }
    }

    fn byte_share(&self) -> usize {
        (SHARED_BYTES / self.holding.max(1)).clamp(BYTE_SHARE.0, BYTE_SHARE.1)
    }

    /// Every change to a lane goes through here, which keeps the totals and the two lines right.
    fn update<R>(&mut self, id: Uuid, now: Instant, change: impl FnOnce(&mut Lane, &mut Results) -> R) -> R {
        let byte_share = self.byte_share();
        let entry = self.entries.entry(id).or_insert_with(|| Entry {
            lane: Lane::new(id, self.shares.most_requests_per_endpoint(), now),
            project: Member::default(),
            origin: Member::default(),
            waits_to_start: false,
            waits_to_claim: false,
            waits_for_room: false,
        });
        let (before, ready) = (entry.lane.usage(), entry.lane.ready());
        let result = change(&mut entry.lane, &mut self.results);
        let (lane, after) = (&entry.lane, entry.lane.usage());
        self.usage = self.usage.after_change(before, after);
        self.ready = self.ready + lane.ready() - ready;
        self.holding = self.holding + usize::from(after.bytes > 0) - usize::from(before.bytes > 0);
        self.projects.update(&mut entry.project, lane.project(), before, after);
        self.origins.update(&mut entry.origin, lane.origin(), before, after);

        let mut line_up = |line: &mut VecDeque<Uuid>, waits: &mut bool, at: Option<Instant>, goes_first: bool| match at
        {
            Some(at) if at > now => _ = self.alarms.insert((at, id)),
            Some(_) if std::mem::replace(waits, true) => {}
            Some(_) if goes_first => line.push_front(id),
            Some(_) => line.push_back(id),
            None => {}
        };
        let goes_first = lane.is_idle_and_healthy();
        line_up(&mut self.to_start, &mut entry.waits_to_start, lane.start_at(now), goes_first);
        line_up(
            &mut self.to_claim,
            &mut entry.waits_to_claim,
            lane.ask_at(byte_share, now),
            (goes_first && lane.ready() == 0) || !entry.project.is_known(),
        );
        result
    }

    fn update_those_holding(&mut self, now: Instant, mut change: impl FnMut(&mut Lane, &mut Results)) {
        let holding = self.entries.iter().filter(|(_, entry)| entry.lane.usage().bytes > 0).map(|(id, _)| *id);
        Vec::from_iter(holding).into_iter().for_each(|id| self.update(id, now, &mut change));
    }

    pub fn tick(&mut self, now: Instant) {
        self.tick += 1;
        self.fresh[self.tick % 2] = 0;
        let is_in_line = |entry: &Entry| entry.waits_to_start || entry.waits_to_claim || entry.waits_for_room;
        self.entries.retain(|_, entry| !entry.lane.is_finished(now) || is_in_line(entry));
        self.projects.forget_empty();
        self.origins.forget_empty();
        self.look_for_room(now);
        self.update_those_holding(now, |lane, results| lane.hand_back_late(now, results));
    }

    pub fn hand_back_all(&mut self, now: Instant) {
        self.update_those_holding(now, Lane::hand_back_all);
    }

    pub fn is_empty_handed(&self) -> bool {
        self.holding == 0
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn make_room_for(&mut self, others: Crowd) {
        self.shares.others = others;
    }

    pub fn in_flight(&self) -> usize {
        self.usage.requests
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn sound_alarms(&mut self, now: Instant) {
        while let Some((_, id)) = self.alarms.first().copied().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.update(id, now, |_, _| ());
        }
    }

    pub fn work_found(&mut self, due: Vec<Due>, now: Instant) {
        due.into_iter().for_each(|(id, due_at)| self.update(id, now, |lane, _| lane.has_work_from(due_at)));
    }

    /// Without grants the claim failed. Returns the deliveries whose bodies must be fetched, with their endpoints.
    pub fn claimed(
        &mut self,
        asks: &[Ask],
        mut grants: Option<HashMap<Uuid, Grant>>,
        now: Instant,
    ) -> Vec<(Uuid, Delivery)> {
        let mut unfetched = Vec::new();
        // Last first, so that the endpoints that a full claim left out lead the next.
        for ask in asks.iter().rev() {
            self.update(ask.endpoint, now, |lane, results| match &mut grants {
                Some(grants) => {
                    let lacking = lane.granted(ask, grants.remove(&ask.lease), now, results);
                    unfetched.extend(lacking.into_iter().map(|delivery| (ask.endpoint, delivery)));
                }
                None => lane.claim_failed(ask),
            });
        }
        unfetched
    }

    pub fn is_healthy(&self, endpoint: Uuid) -> bool {
        self.entries.get(&endpoint).is_some_and(|entry| entry.lane.is_healthy())
    }

    pub fn fetched(&mut self, endpoint: Uuid, delivery: Delivery, now: Instant) {
        self.update(endpoint, now, |lane, results| lane.fetched(delivery, now, results));
    }

    pub fn answered(&mut self, Receipt { endpoint, ticket, tick }: Receipt, attempt: Attempt, now: Instant) {
        if self.tick - tick < 2 {
            self.fresh[tick % 2] -= 1;
        }
        self.update(endpoint, now, |lane, results| lane.answered(ticket, attempt, now, results));
        self.ended_since_look += 1;
        if self.ended_since_look > self.shares.most_requests / 16 {
            self.look_for_room(now);
        }
    }

    pub fn settled(&mut self, told: &Results, now: Instant) {
        for id in &told.awaited_by {
            // A lane that has called for another hold since goes on waiting.
            let told_hold = told.holds.contains_key(id) && !self.results.holds.contains_key(id);
            self.update(*id, now, |lane, _| lane.settled(told_hold, now));
        }
    }

    fn has_room(&self, id: Uuid, now: Instant) -> bool {
        self.entries[&id].has_room(self.shares, self.usage, 0, now)
    }

    fn wait_for_room(&mut self, id: Uuid, now: Instant) {
        let entry = self.entries.get_mut(&id).expect("a lane in line is kept");
        match std::mem::replace(&mut entry.waits_for_room, true) {
            true => {}
            // A newcomer is more likely to answer than those that have been waiting since an outage began.
            false if entry.lane.standing(now) > Standing::Doubtful => self.without_room.push_front(id),
            false => self.without_room.push_back(id),
        }
    }

    /// Lines up again no more lanes than can start, or the rest would claim what they must hand back.
    fn look_for_room(&mut self, now: Instant) {
        self.ended_since_look = 0;
        let mut promised = 0;
        for id in std::mem::take(&mut self.without_room) {
            let entry = self.entries.get_mut(&id).expect("a lane in line is kept");
            if entry.has_room(self.shares, self.usage, promised, now) {
                (entry.waits_for_room, promised) = (false, promised + 1);
                self.update(id, now, |_, _| ());
            } else {
                self.without_room.push_back(id);
            }
        }
    }

    /// Returns the next lane in line. When slots are scarce, only one whose receiver is, or may be, idle and healthy.
    fn pop(line: &mut VecDeque<Uuid>, entries: &HashMap<Uuid, Entry>, are_scarce: bool) -> Option<Uuid> {
        line.pop_front_if(|id| !are_scarce || !entries[id].is_known() || entries[id].lane.is_idle_and_healthy())
    }

    pub fn next_request(&mut self, now: Instant) -> Option<Request> {
        let fresh = Some(self.fresh[0] + self.fresh[1]).filter(|fresh| *fresh < 2 * MOST_FRESH_REQUESTS)?;
        loop {
            let id = Self::pop(&mut self.to_start, &self.entries, fresh >= MOST_FRESH_REQUESTS)?;
            self.entries.get_mut(&id).expect("a lane in line is kept").waits_to_start = false;
            if !self.has_room(id, now) {
                self.wait_for_room(id, now);
            } else if let Some((endpoint, delivery, ticket)) =
                self.update(id, now, |lane, results| lane.start(now, results))
            {
                self.fresh[self.tick % 2] += 1;
                return Some(Request {
                    endpoint,
                    delivery,
                    receipt: Receipt { endpoint: id, ticket, tick: self.tick },
                });
            }
        }
    }

    pub fn next_claim(&mut self, now: Instant) -> Vec<Ask> {
        let (mut asks, mut count, mut doubtful) = (Vec::new(), 0, 0);
        while asks.len() < ENDPOINTS_PER_CLAIM && count < DELIVERIES_PER_CLAIM && doubtful < DOUBTFUL_PER_CLAIM {
            let are_scarce = self.ready >= ENOUGH_READY;
            let Some(id) = Self::pop(&mut self.to_claim, &self.entries, are_scarce) else { break };
            let entry = self.entries.get_mut(&id).expect("a lane in line is kept");
            entry.waits_to_claim = false;
            let has_bytes = self.shares.has_bytes_for(entry.lane.standing(now), entry.uses(self.usage));
            let is_known = entry.is_known();
            let is_doubtful = !self.without_room.is_empty() && entry.lane.standing(now) <= Standing::Untried;
            if is_known && !self.has_room(id, now) {
                self.wait_for_room(id, now);
                continue;
            }
            let byte_share = if has_bytes { self.byte_share() } else { BYTE_SHARE.0 };
            let most = match (is_known, is_doubtful) {
                (true, true) => 1,
                (false, _) if is_doubtful || are_scarce || !self.has_room(id, now) => 0,
                _ => usize::MAX,
            };
            if let Some(ask) = self.update(id, now, |lane, _| lane.ask(byte_share, has_bytes, most, now)) {
                (count, doubtful) = (count + ask.count, doubtful + usize::from(is_doubtful));
                asks.push(ask);
            }
        }
        asks
    }
}
