//! Budgets and counters where one calendar period meets the next.

use checkrein::domain::agent::Edit;
use checkrein::domain::budget::{Budget, Cost};
use checkrein::domain::replay::Selection;
use checkrein::domain::run::Status;
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::step::{Billing, Decision, Report, StepKind};
use checkrein::domain::time::Timestamp;
use checkrein::domain::tool::Period;
use checkrein::domain::zone::Zone;
use checkrein::engine::Options;

use crate::world::{AGENT, HOUR, World, at, call, unedited};

#[test]
fn a_hold_settled_after_its_period_reaches_only_the_budgets_that_it_counts_in() {
    for (daily, goes_on) in [(1_000, true), (120, false)] {
        let world = World::new();
        let budgets = [(Period::Hourly, 100), (Period::Daily, daily)].map(|(period, tokens)| {
            let caps = Budget { tokens: Some(tokens), ..Budget::default() };
            SharedBudget { period, per_subject: false, caps }
        });
        world.edit(Edit { budgets: Some(budgets.into()), ..Edit::default() });
        let (engine, run, cost) =
            (&world.engine, world.start(), Cost { tokens: 60, ..Cost::default() });
        let hold = world.wait(engine.reserve(world.may(), run, cost, None, None)).unwrap();
        let spend = |reservation| {
            let billing = Some(Box::new(Billing { reservation, ..Billing::default() }));
            let report = Report { tokens: 60, billing, ..Report::default() };
            world.wait(engine.log_step(world.may(), run, report, None)).unwrap().standing.status
        };

        world.pass(HOUR);
        assert_eq!(spend(None), Status::Running);
        assert_eq!(spend(Some(hold.id)) == Status::Running, goes_on, "{daily} a day");
        let standings = world.wait(engine.spend(world.may(), AGENT, None)).unwrap();
        assert!(standings.iter().map(|one| one.balance.spent.tokens).eq([60, 120]));
    }
}

#[test]
fn a_change_of_zone_keeps_what_the_hour_the_day_and_the_month_have_counted() {
    // In Kiritimati it is June, at GMT+12 the day before, and in Kathmandu another hour.
    for (name, now) in [
        ("Pacific/Kiritimati", "2026-05-31T12:20:00Z"),
        ("Etc/GMT+12", "2026-06-01T06:20:00Z"),
        ("Asia/Kathmandu", "2026-05-31T20:20:00Z"),
    ] {
        for is_servers in [false, true] {
            let (mut world, zone) = (World::new(), Zone::named(name).unwrap());
            let caps = Budget { tokens: Some(100), ..Budget::default() };
            let budgets =
                Period::ALL.map(|period| SharedBudget { period, per_subject: false, caps });
            world.edit(Edit { budgets: Some(budgets.into()), ..Edit::default() });
            world.set_clock(at(now));
            let (run, report) = (world.start(), Report { tokens: 60, ..Report::default() });
            assert_eq!(world.guard(run, "pay").decision(), Decision::Allow);
            world.wait(world.engine.log_step(world.may(), run, report.clone(), None)).unwrap();

            match is_servers {
                true => {
                    world = world.restart_with(Options { timezone: zone, ..Options::default() })
                }
                false => world.edit(Edit { timezone: Some(Some(zone)), ..Edit::default() }),
            }
            let spent = |world: &World| {
                let standings = world.wait(world.engine.spend(world.may(), AGENT, None)).unwrap();
                Vec::from_iter(standings.iter().map(|one| one.balance.spent.tokens))
            };
            for _ in 0..2 {
                assert_eq!(spent(&world), [60; 3], "{name}");
                assert_eq!(world.guard(run, "pay").decision(), Decision::Block, "{name}");
                world = world.lose_power_and_restart();
            }
            let answer = world.wait(world.engine.log_step(world.may(), run, report, None)).unwrap();
            assert_ne!(answer.standing.status, Status::Running, "{name}");
            world.pass(32 * 24 * HOUR);
            assert_eq!(spent(&world), [0; 3], "{name}");
        }
    }
}

#[test]
fn a_replay_in_another_timezone_allows_a_call_that_falls_on_the_next_day_there() {
    let world = World::new();
    world.edit(Edit { timezone: Some(Some(Zone::UTC)), ..Edit::default() });
    let (engine, run) = (&world.engine, world.start());
    world.set_clock(at("2026-05-04T14:00:00Z"));
    assert_eq!(world.guard(run, "pay").decision(), Decision::Allow);
    let (tool_name, input) = (Some("pay".into()), call("pay").args);
    let paid = Report { kind: StepKind::ToolCall, tool_name, input, ..Report::default() };
    world.wait(engine.log_step(world.may(), run, paid, None)).unwrap();
    world.pass(2 * HOUR);
    assert_eq!(world.guard(run, "pay").decision(), Decision::Block);

    for (zone, newly_allowed) in [(Zone::UTC, 0), (Zone::named("Asia/Tokyo").unwrap(), 1)] {
        let mut config = world.wait(engine.agent(world.may(), AGENT)).unwrap();
        config.agent.settings.timezone = Some(zone);
        let always = Timestamp::default()..Timestamp::MAX;
        let replay = engine.replay_agent(world.may(), unedited(config), always, Selection::ALL);
        let (report, _) = world.wait(replay).unwrap();
        assert_eq!((report.evaluated(), report.newly_allowed), (2, newly_allowed), "{zone}");
    }
}
