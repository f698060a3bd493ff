//! What a lane makes of an answer: its window, its record, a split batch or a hold.

use std::time::{Duration, Instant};

use super::{Holding, Lane, Ticket};
use crate::dispatch::delivery::Attempt;
use crate::dispatch::endpoint::Endpoint;
use crate::dispatch::hold::Sent;
use crate::dispatch::results::Results;
use crate::send::signing::Format;

/// For this long after a hold, an endpoint with `max_in_flight` goes by its window too.
const RAMP: Duration = Duration::from_secs(10);

impl Lane {
    pub fn answered(&mut self, ticket: Ticket, attempt: Attempt, now: Instant, results: &mut Results) {
        self.in_flight -= 1;
        self.bytes -= ticket.bytes;
        self.is_stalled = false;
        self.ramping_since.take_if(|since| now - *since > RAMP);
        self.record.warn_of_failure(self.id, &attempt, now);
        // A connection that keeps being dropped may be one item's fault too, so a retried batch is split for that as well.
        let may_be_one_items = attempt.may_be_events_fault() || (ticket.is_retry && attempt.status != Some(429));
        let is_split = attempt.failure.is_some() && may_be_one_items && !ticket.items.is_one();
        if let Some(endpoint) = self.endpoint.clone() {
            let weight = if is_split { 1 } else { ticket.items.ids().count() };
            self.judge(&endpoint, &ticket, weight, &attempt, now, results);
        }
        if is_split {
            self.packer.split(&ticket.items);
            results.awaited_by.insert(self.id);
        } else {
            self.packer.forget(&ticket.items);
        }
        ticket.items.report(Some(attempt), !is_split, &mut results.outcomes);
    }

    fn judge(
        &mut self,
        endpoint: &Endpoint,
        ticket: &Ticket,
        weight: usize,
        attempt: &Attempt,
        now: Instant,
        results: &mut Results,
    ) {
        if endpoint.max_in_flight.is_some() || endpoint.is_ordered {
            results.awaited_by.insert(self.id);
        }
        let reading = self.window.answered(ticket.stamp, attempt, endpoint.timeout, now);
        let is_outdated = attempt.failure.is_some() && ticket.revision != endpoint.revision;
        if is_outdated || (reading.was_overtaken && !ticket.is_probe) {
            return;
        }
        self.record.note(attempt, now);
        // The database suspends the endpoint for this, so nothing more should start.
        let gone = (attempt.status == Some(410) && endpoint.format == Format::Standard).then_some(Duration::ZERO);
        let Ticket { is_probe, revision, .. } = *ticket;
        let sent = Sent { first_delivery: ticket.items.first, weight, is_probe, revision };
        let Some(change) = self.failures.note(sent, attempt, reading.backlog.or(gone)) else { return };
        results.change_hold(self.id, change);
        if change.wait.is_some() {
            self.holding = Holding::Unsettled;
            self.stop_for_hold(now, results);
        } else if self.failures.leeway() > 1 {
            self.window.restart(self.failures.leeway());
        }
    }
}
