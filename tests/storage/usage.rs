//! The usage report, against the steps that it is made from.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein::domain::money::Money;
use checkrein::domain::run::NewRun;
use checkrein::domain::step::{Billing, Report};
use checkrein::domain::time::Timestamp;
use checkrein::domain::usage_report::{GroupBy, UsageQuery};
use checkrein::domain::zone::Zone;

use crate::world::{OPENING, World, at};

#[test]
fn any_period_in_any_zone_adds_up_to_its_steps() {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let subjects = [Some("ann"), Some("bob"), Some("ann"), None];
    let start =
        |subject: Option<&str>| NewRun { subject: subject.map(Into::into), ..NewRun::default() };
    let runs = subjects.map(|subject| (world.start_as(start(subject)), subject));
    let mut logged = Vec::new();
    for number in 0..400 {
        world.pass(Duration::from_secs(random.u64(..900)));
        let ((run, subject), tokens) = (runs[random.usize(..4)], random.u64(1..1000));
        let model = [Some("small"), Some("large"), None][random.usize(..3)];
        let billing = Billing {
            model: model.map(Into::into),
            counted: true,
            priced: true,
            ..Billing::default()
        };
        let cost = Money::from_units(u128::from(tokens) * 7);
        let report = Report { tokens, cost, billing: Some(Box::new(billing)), ..Report::default() };
        world.wait(world.engine.log_step(world.may(), run, report, None)).unwrap();
        logged.push((world.engine.now(), subject, model, tokens));
        match number % 100 {
            99 => world = world.lose_power_and_restart(),
            _ if random.u8(..10) == 0 => world.snapshot(),
            _ => {}
        }
    }

    let zones =
        ["UTC", "Asia/Kathmandu", "America/St_Johns"].map(|name| Zone::named(name).unwrap());
    for _ in 0..60 {
        // Half of the edges are exactly at a step.
        let mut edge = || match random.bool() {
            true => logged[random.usize(..logged.len())].0,
            false => at(OPENING).plus(Duration::from_millis(random.u64(..200_000_000))),
        };
        let edges: [Timestamp; 2] = [edge(), edge()];
        let query = UsageQuery {
            period: edges[0].min(edges[1])..edges[0].max(edges[1]),
            group_by: GroupBy::ALL.into_iter().filter(|_| random.bool()).collect(),
            zone: zones[random.usize(..3)],
            agent: None,
            subject: random.choice([Some("ann".into()), None, None]).unwrap(),
            model: random.choice([Some("small".into()), None, None]).unwrap(),
        };
        let mut expected = BTreeMap::new();
        for &(at, subject, model, tokens) in &logged {
            let fits = |wanted: Option<&str>, own| wanted.is_none() || wanted == own;
            if query.period.contains(&at)
                && fits(query.subject.as_deref(), subject)
                && fits(query.model.as_deref(), model)
            {
                let part =
                    |by, own: Option<&str>| own.filter(|_| query.groups_by(by)).map(String::from);
                let day = query.groups_by(GroupBy::Day).then(|| query.zone.local_time(at).date());
                *expected
                    .entry((day, part(GroupBy::Subject, subject), part(GroupBy::Model, model)))
                    .or_insert(0) += tokens;
            }
        }
        let rows =
            world.wait(async { world.engine.usage(world.may(), query.clone()).await?.all().await });
        let found = rows.unwrap().into_iter().map(|(group, used)| {
            assert_eq!(used.usd.units(), u128::from(used.tokens) * 7);
            ((group.day, group.subject.as_deref().map(String::from), group.model), used.tokens)
        });
        assert_eq!(BTreeMap::from_iter(found), expected, "{query:?}");
    }
}

#[test]
fn an_edge_among_the_steps_of_many_models_splits_each() {
    const MODELS: usize = 50;
    let world = World::new();
    let run = world.start_as(NewRun::default());
    let log_each = |tokens: u64| {
        for number in 0..MODELS {
            let model = Some(format!("model-{number}"));
            let billing = Billing { model, counted: true, priced: true, ..Billing::default() };
            let report = Report { tokens, billing: Some(Box::new(billing)), ..Report::default() };
            world.wait(world.engine.log_step(world.may(), run, report, None)).unwrap();
        }
    };
    log_each(1);
    world.pass(Duration::from_secs(1));
    let edge = world.engine.now();
    log_each(10);

    for (period, tokens) in [(Timestamp::default()..edge, 1_u64), (edge..Timestamp::MAX, 10)] {
        let query = UsageQuery {
            period,
            group_by: vec![GroupBy::Model],
            zone: Zone::UTC,
            agent: None,
            subject: None,
            model: None,
        };
        let rows =
            world.wait(async { world.engine.usage(world.may(), query.clone()).await?.all().await });
        let found = Vec::from_iter(rows.unwrap().into_iter().map(|(_, used)| used.tokens));
        assert_eq!(found, [tokens; MODELS]);
    }
}
