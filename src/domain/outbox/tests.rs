use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::domain::agent::Secret;
use crate::domain::budget::{Budget, Cost, HaltReason};
use crate::domain::channel::{ChannelSettings, Destination};
use crate::domain::delivery::{ApprovalOf, BudgetUse};
use crate::domain::id::Ordinals;
use crate::domain::money::Money;
use crate::domain::tool::Period;

const SECOND: Duration = Duration::from_secs(1);

struct World {
    outbox: Outbox,
    receiver: Receiver,
    ids: Ordinals,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        let (ids, now) = (Ordinals::default(), Timestamp::from_millis(1 << 40));
        let (id, project) = (ids.mint(now), ids.mint(now));
        let to = Destination::Webhook { url: String::new(), secret: Secret(String::new()) };
        let (settings, mut outbox) = (ChannelSettings::new("ops".into(), to), Outbox::new(project));
        outbox.load_channel(Channel {
            id,
            project,
            version: 1,
            created_at: now,
            updated_at: now,
            settings,
        });
        Self { outbox, receiver: Receiver::Channel(id), ids, now }
    }

    fn id<I: Id>(&self) -> I {
        self.ids.mint(self.now)
    }

    fn tell(&mut self, news: News) {
        self.outbox.tell_all(&[news], &self.ids, self.now);
    }

    fn halt(&mut self, agent: AgentId) {
        self.tell(News::Of(Topic::RunHalted { run: self.id(), agent, reason: HaltReason::Manual }));
    }

    fn pass(&mut self, time: Duration) {
        self.now = self.now.plus(time);
    }

    /// Attempts all that is due.
    fn send(&mut self, outcome: &SendResult) -> Vec<Topic> {
        let mut sent = Vec::new();
        while let Some(delivery) = self.outbox.take(self.receiver, self.now) {
            sent.push(self.outbox.attempted(delivery, outcome.clone(), self.now).topic);
        }
        sent
    }
}

const OK: &SendResult = &SendResult::Answered(200);
const DOWN: &SendResult = &SendResult::Answered(503);

#[test]
fn every_event_is_delivered_or_counted_once_and_the_queue_stays_bounded() {
    for seed in 0..20 {
        let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let agents: Vec<AgentId> = (0..random.usize(1..40)).map(|_| world.id()).collect();
        let (mut halts, mut delivered, mut in_flight) = (0, BTreeMap::new(), None);
        let failing = random.u8(..=100);
        for _ in 0..2_000 {
            match random.u8(..20) {
                0 => world.pass(SECOND * random.u32(..30)),
                1 => world.outbox.hurry(world.receiver, world.now),
                2..6 => match in_flight.take() {
                    None => in_flight = world.outbox.take(world.receiver, world.now),
                    Some(taken) => {
                        let outcome = if random.u8(..100) < failing { DOWN } else { OK };
                        let done = world.outbox.attempted(taken, outcome.clone(), world.now);
                        if done.next_due().is_none() {
                            assert!(delivered.insert(done.id, done.topic).is_none());
                        }
                    }
                },
                _ => {
                    world.halt(agents[random.usize(..agents.len())]);
                    halts += 1;
                }
            }
            assert!(world.outbox.owed() <= 4 * 5 + 3, "seed {seed}");
        }
        let last =
            in_flight.map(|taken| world.outbox.attempted(taken, OK.clone(), world.now).topic);
        world.outbox.hurry(world.receiver, world.now);
        let all = delivered.into_values().chain(last).chain(world.send(OK));
        let count = |topic| if let Topic::Storm { count, .. } = topic { count } else { 1 };
        assert_eq!(all.map(count).sum::<u64>(), halts, "seed {seed}");
        assert_eq!(world.outbox.owed(), 0);
    }
}

#[test]
fn a_noisy_agent_leaves_a_quiet_one_its_own_message() {
    let mut world = World::new();
    let (noisy, quiet) = (world.id(), world.id());
    (0..1_000).for_each(|_| world.halt(noisy));
    world.halt(quiet);
    let agents = Vec::from_iter(world.send(OK).into_iter().filter_map(Topic::agent));
    assert_eq!(agents, [noisy, noisy, noisy, noisy, noisy, quiet]);
    world.pass(60 * SECOND);
    assert!(matches!(world.send(OK)[..], [Topic::Storm { count: 995, .. }]));
}

#[test]
fn a_budget_is_told_once_a_period_even_if_a_refund_takes_it_back_under() {
    let mut world = World::new();
    let (agent, caps) = (world.id(), Budget { usd: Money::parse("10"), ..Budget::default() });
    let mut spend = |day: u32, usd: &str, is_short| {
        world.pass(60 * SECOND);
        let usage = BudgetUse {
            agent,
            subject: None,
            period: Period::Daily,
            bucket_start: Timestamp::from_millis(1 << 40).plus(86_400 * day * SECOND),
            caps,
            spent: Cost { tokens: 0, usd: Money::parse(usd).unwrap() },
        };
        world.tell(News::Spent { usage, is_short });
        world.send(OK).into_iter().map(Topic::name).collect::<String>()
    };
    let (warning, exhausted) = ("agent.budget_warning", "agent.budget_exhausted");
    let first_day =
        ["7.999999999999", "8", "2", "9", "10", "9", "11"].map(|usd| spend(0, usd, false));
    assert_eq!(first_day, ["", warning, "", "", exhausted, "", ""]);
    // One call that is too large does not use up a budget that is hardly touched.
    let second_day = [("1", true), ("9.5", true), ("9.6", false)].map(|it| spend(1, it.0, it.1));
    assert_eq!(second_day, ["", exhausted, ""]);
}

#[test]
fn a_burst_is_told_once_until_it_has_ended() {
    let mut world = World::new();
    let agent = world.id();
    let mut block = |times: u32, gap: Duration| {
        for _ in 0..times {
            world.pass(gap);
            world.tell(News::Blocked(agent));
        }
        world.pass(61 * SECOND);
        world.send(OK)
    };
    assert_eq!(block(19, SECOND), []);
    assert_eq!(block(100, 4 * SECOND), []);
    assert!(matches!(block(600, SECOND)[..], [Topic::BlockBurst { count: 600, .. }]));
    assert!(matches!(block(20, SECOND)[..], [Topic::BlockBurst { count: 20, .. }]));
}

#[test]
fn retry_after_holds_the_whole_queue_even_across_a_restart() {
    let mut world = World::new();
    let agent = world.id();
    (0..3).for_each(|_| world.halt(agent));
    let retry_after = Some(30 * SECOND);
    let limited = SendResult::Refused { why: String::new(), status: Some(429), retry_after };
    assert_eq!(world.send(&limited).len(), 1);
    world.pass(29 * SECOND);
    world.outbox.resume(world.now);
    assert_eq!(world.send(OK), []);
    world.pass(SECOND);
    assert_eq!(world.send(OK).len(), 3);
}

#[test]
fn a_mended_webhook_gets_its_backlog_one_at_a_time_and_oldest_first() {
    let mut world = World::new();
    let (agent, run, project) = (world.id(), world.id(), world.id());
    world.receiver = Receiver::Agent(agent);
    let topics: Vec<_> = (0..12)
        .map(|_| Topic::ApprovalRequested(ApprovalOf { id: world.id(), run, agent }))
        .collect();
    for topic in &topics {
        world.outbox.enqueue(Delivery::new(world.id(), project, *topic, world.now));
    }
    let hanging =
        Vec::from_iter(std::iter::from_fn(|| world.outbox.take(world.receiver, world.now)));
    assert_eq!(hanging.len(), 8);
    world.outbox.hurry(world.receiver, world.now);
    for delivery in hanging.into_iter().rev() {
        assert_eq!(world.outbox.take(world.receiver, world.now), None);
        world.outbox.attempted(delivery, DOWN.clone(), world.now);
    }
    assert_eq!(world.send(OK), topics);
}
