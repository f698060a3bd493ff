//! The lanes' rules, each held in a simulation.

use std::collections::HashMap;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;

use super::{MOST_REQUESTS, STEP, TIMEOUT, World};

fn prompt(_: Duration, _: u128) -> (Duration, u16) {
    (STEP * 2, 200)
}

fn hung(_: Duration, _: u128) -> (Duration, u16) {
    (Duration::MAX, 0)
}

#[test]
fn a_rate_limited_receiver_is_hardly_asked_in_vain() {
    for seed in 0..5 {
        let (mut world, mut taken) = (World::new(seed), HashMap::new());
        let limited = world.add(json!({}), 3000, move |time, _| {
            let taken = taken.entry(time.as_secs()).or_insert(0);
            *taken += 1;
            (STEP * (1 + seed as u32 * 3), if *taken <= 50 { 200 } else { 429 })
        });
        world.run(110);
        let (succeeded, failed) = world.counts(limited);
        assert!(succeeded + failed == 3000 && failed < 300, "{succeeded} succeeded and {failed} failed");
    }
}

#[test]
fn an_outage_costs_few_attempts_and_is_followed_by_a_ramp() {
    for (seed, options) in [json!({}), json!({"max_in_flight": 500})].into_iter().enumerate() {
        let mut world = World::new(seed as u64);
        let flaky =
            world.add(
                options,
                100_000,
                |time, _| if (2..200).contains(&time.as_secs()) { (STEP, 0) } else { (STEP * 20, 200) },
            );
        world.run(300);
        let (succeeded, failed) = world.counts(flaky);
        assert!(succeeded + failed == 100_000 && failed < 200, "{succeeded} succeeded and {failed} failed");
        let mut later = world.endpoints[flaky].requests.iter().map(|(at, _)| *at).filter(|at| at.as_secs() >= 200);
        let (first, hundredth) = (later.next().unwrap(), later.nth(98).unwrap());
        assert!(first.as_secs() <= 261 && hundredth - first > STEP * 100, "{first:?} and {hundredth:?}");
    }
}

#[test]
fn a_receiver_that_serves_one_at_a_time_times_out_only_in_the_first_round() {
    for (seed, millis) in [(0, 700), (1, 1000), (2, 2000), (3, 4000)] {
        let (mut world, mut free_at) = (World::new(seed), Duration::ZERO);
        let serial = world.add(json!({}), 22, move |time, _| {
            free_at = free_at.max(time) + STEP * millis;
            (free_at - time, 200)
        });
        world.run(120);
        let requests = &world.endpoints[serial].requests;
        assert!(
            requests.len() == 22 && requests[8..].iter().all(|(_, succeeded)| *succeeded),
            "{millis} ms: {requests:?}"
        );
    }
}

#[test]
fn events_that_hang_do_not_starve_the_others() {
    for (seed, share) in [(0, 0.01), (1, 0.1), (2, 0.3)] {
        let (mut world, mut random) = (World::new(seed), StdRng::seed_from_u64(seed));
        let picky =
            world.add(
                json!({}),
                2000,
                move |time, id| if random.random_bool(share) { hung(time, id) } else { prompt(time, id) },
            );
        world.run(90);
        assert_eq!(world.endpoints[picky].requests.len(), 2000, "with a share of {share}");
    }
}

#[test]
fn events_that_hang_do_not_keep_a_held_endpoint_at_one_request() {
    let mut world = World::new(0);
    let picky = world.add(json!({}), 1024, |time, id| match id {
        12..24 => (STEP, 503),
        _ if id < 12 || id % 10 == 0 => hung(time, id),
        _ => prompt(time, id),
    });
    world.run(90);
    assert_eq!(world.endpoints[picky].requests.len(), 1024);
}

#[test]
fn hung_endpoints_leave_a_reserve_for_one_that_answers() {
    let cases = [(1, json!({"max_in_flight": 500})), (2000, json!({})), (40, json!({"body_bytes": 16 << 20}))];
    for (seed, (count, options)) in (0..).zip(cases) {
        let mut world = World::new(seed);
        (0..count).for_each(|_| _ = world.add(options.clone(), 20 + 1000 / count, hung));
        world.run(1);
        let healthy = world.add(json!({"last_succeeded": true}), 0, prompt);
        let wait = world.longest_wait_of(healthy);
        assert!(wait < STEP * 20, "{wait:?} beside {count} with {options}");
        assert!(world.endpoints.iter().all(|endpoint| endpoint.most_in_flight <= MOST_REQUESTS / 4));
    }
}

#[test]
fn endpoints_whose_bodies_do_not_fit_wait_for_room_without_claiming_and_then_get_their_turn() {
    let mut world = World::new(0);
    (0..40).for_each(|_| _ = world.add(json!({"body_bytes": 16 << 20}), 1, hung));
    let claims = |world: &World| world.endpoints.iter().map(|endpoint| endpoint.claims).sum::<usize>();
    world.run(1);
    let before = claims(&world);
    world.run(3);
    assert_eq!(claims(&world), before);
    world.run(30);
    assert!(world.endpoints.iter().all(|endpoint| endpoint.requests.len() == 1));
}

#[test]
fn a_failing_endpoints_small_events_do_not_wait_for_the_bytes_that_hung_ones_hold() {
    let mut world = World::new(0);
    (0..40).for_each(|_| _ = world.add(json!({"body_bytes": 16 << 20}), 1, hung));
    world.run(1);
    let failing = world.add(json!({"last_succeeded": false}), 1, |_, _| (STEP, 500));
    for sent in 1..=3 {
        world.run(1);
        assert_eq!(world.counts(failing), (0, sent));
        // Work is announced that another claim has taken already.
        world.announce(failing);
        (0..20).for_each(|_| world.step());
        world.emit(failing, 1);
    }
}

#[test]
fn one_project_cannot_keep_out_anothers_new_endpoint() {
    for (seed, took) in [(0, Duration::MAX), (1, TIMEOUT * 9 / 10)] {
        let mut world = World::new(seed);
        (0..500).for_each(|_| _ = world.add(json!({"project": "greedy"}), 200, move |_, _| (took, 200)));
        world.run(20);
        let newcomer = world.add(json!({"project": "modest"}), 0, prompt);
        let wait = world.longest_wait_of(newcomer);
        assert!(wait < STEP * 20, "{wait:?}");
    }
}

#[test]
fn long_runs_of_events_that_hang_or_crash_the_receiver_are_got_past() {
    for (seed, (bad, failure)) in (0..).zip([(200, (Duration::MAX, 0)), (1100, (STEP, 502))]) {
        let mut world = World::new(seed);
        let picky =
            world.add(json!({}), bad + 200, move |time, id| if id < bad as u128 { failure } else { prompt(time, id) });
        world.run(90);
        assert_eq!(world.counts(picky).0, 200, "behind {bad}");
    }
}

#[test]
fn endpoints_that_answered_and_then_hang_together_leave_room_for_a_quiet_one() {
    for (seed, count, events, is_one_host) in [(0, 600, 1, true), (1, 40, 10, false)] {
        let mut world = World::new(seed);
        let healthy = world.add(json!({"last_succeeded": true}), 0, prompt);
        for number in 0..count {
            let options = match is_one_host {
                true => json!({"url": "http://shared.example", "project": number.to_string()}),
                false => json!({}),
            };
            world.add(options, 1, |time, id| if time < STEP * 990 { prompt(time, id) } else { hung(time, id) });
        }
        world.run(1);
        (1..=count).for_each(|endpoint| world.emit(endpoint, events));
        world.run(1);
        let wait = world.longest_wait_of(healthy);
        assert!(wait < STEP * 20, "{wait:?} beside {count}");
    }
}

#[test]
fn a_receiver_that_keeps_crashing_is_not_taken_for_one_with_bad_events() {
    for (seed, millis) in (0..).zip([300, 1200, 1500, 2500, 7000]) {
        let (mut world, mut up_at) = (World::new(seed), Duration::ZERO);
        let crashing = world.add(json!({}), 1500, move |time, _| {
            let is_up = time >= up_at;
            up_at = if is_up { time + STEP * millis } else { up_at };
            (STEP, if is_up { 200 } else { 502 })
        });
        world.run(120);
        let (succeeded, failed) = world.counts(crashing);
        assert!(succeeded > 3 && failed <= 8 + 6 * succeeded, "{millis} ms: {succeeded} succeeded and {failed} failed");
    }
}
