//! Takes turns between endpoints, so that a slow, hung or backlogged one never delays another.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::delivery::{Delivery, Outcome};
use super::endpoint::Endpoint;
use super::lane::{Lane, Ticket};
use super::queue::Ask;

/// The bodies held are kept to about this, shared evenly, though each endpoint may hold one of any size.
const SHARED_BYTES: usize = 24 << 20;
const BYTE_SHARE: (usize, usize) = (256 << 10, 12 << 20);
/// Nothing more is claimed while this much is held.
const MOST_BYTES: usize = 512 << 20;
/// With this many waiting to start, only a prompt endpoint claims.
const ENOUGH_READY: usize = 4000;
/// A claim is kept short, because the next endpoint's waits for it.
const ENDPOINTS_PER_CLAIM: usize = 200;
const DELIVERIES_PER_CLAIM: usize = 2000;

struct Seat {
    lane: Lane,
    waits_to_start: bool,
    waits_to_claim: bool,
}

#[derive(Default)]
pub struct Lanes {
    seats: HashMap<Uuid, Seat>,
    to_start: VecDeque<Uuid>,
    to_claim: VecDeque<Uuid>,
    alarms: BTreeSet<(Instant, Uuid)>,
    bytes: usize,
    ready: usize,
    holding: usize,
    /// Results and handed-back deliveries that the database has yet to get.
    pub outcomes: Vec<Outcome>,
}

impl Lanes {
    fn byte_share(&self) -> usize {
        (SHARED_BYTES / self.holding.max(1)).clamp(BYTE_SHARE.0, BYTE_SHARE.1)
    }

    /// Every change to a lane goes through here, which keeps the totals and the two lines right.
    pub fn update<R>(&mut self, id: Uuid, now: Instant, change: impl FnOnce(&mut Lane, &mut Vec<Outcome>) -> R) -> R {
        let byte_share = self.byte_share();
        let seat = self.seats.entry(id).or_insert_with(|| Seat {
            lane: Lane::new(id, now),
            waits_to_start: false,
            waits_to_claim: false,
        });
        let (bytes, ready) = (seat.lane.bytes(), seat.lane.ready());
        let result = change(&mut seat.lane, &mut self.outcomes);
        let lane = &seat.lane;
        self.bytes = self.bytes + lane.bytes() - bytes;
        self.ready = self.ready + lane.ready() - ready;
        self.holding = self.holding + usize::from(lane.bytes() > 0) - usize::from(bytes > 0);

        let mut line_up = |line: &mut VecDeque<Uuid>, waits: &mut bool, at: Option<Instant>, goes_first: bool| match at
        {
            Some(at) if at > now => _ = self.alarms.insert((at, id)),
            Some(_) if !std::mem::replace(waits, true) => {
                if goes_first {
                    line.push_front(id)
                } else {
                    line.push_back(id)
                }
            }
            _ => {}
        };
        line_up(&mut self.to_start, &mut seat.waits_to_start, lane.start_at(now), lane.is_prompt());
        line_up(
            &mut self.to_claim,
            &mut seat.waits_to_claim,
            lane.ask_at(byte_share, now),
            lane.is_prompt() && lane.ready() == 0,
        );
        result
    }

    pub fn update_all(&mut self, now: Instant, mut change: impl FnMut(&mut Lane, &mut Vec<Outcome>)) {
        self.seats.retain(|_, seat| !seat.lane.is_finished(now) || seat.waits_to_start || seat.waits_to_claim);
        let holding: Vec<Uuid> =
            self.seats.iter().filter(|(_, seat)| seat.lane.bytes() > 0).map(|(id, _)| *id).collect();
        holding.into_iter().for_each(|id| self.update(id, now, &mut change));
    }

    pub fn is_empty_handed(&self) -> bool {
        self.holding == 0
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

    /// The first in line, if it is prompt or need not be.
    fn pop(line: &mut VecDeque<Uuid>, seats: &HashMap<Uuid, Seat>, only_prompt: bool) -> Option<Uuid> {
        line.pop_front_if(|id| !only_prompt || seats[id].lane.is_prompt())
    }

    pub fn next_start(&mut self, only_prompt: bool, now: Instant) -> Option<(Arc<Endpoint>, Delivery, Ticket)> {
        loop {
            let id = Self::pop(&mut self.to_start, &self.seats, only_prompt)?;
            self.seats.get_mut(&id).expect("a lane in line is kept").waits_to_start = false;
            if let Some(start) = self.update(id, now, |lane, returned| lane.start(now, returned)) {
                return Some(start);
            }
        }
    }

    pub fn next_claim(&mut self, now: Instant) -> Vec<Ask> {
        let (mut asks, mut count) = (Vec::new(), 0);
        while asks.len() < ENDPOINTS_PER_CLAIM && count < DELIVERIES_PER_CLAIM && self.bytes < MOST_BYTES {
            let Some(id) = Self::pop(&mut self.to_claim, &self.seats, self.ready >= ENOUGH_READY) else { break };
            self.seats.get_mut(&id).expect("a lane in line is kept").waits_to_claim = false;
            let byte_share = self.byte_share();
            if let Some(ask) = self.update(id, now, |lane, _| lane.ask(byte_share, now)) {
                count += ask.count;
                asks.push(ask);
            }
        }
        asks
    }
}
