//! Runs that format 1 halted for want of a price.
//!
//! `unpriced-v1.backup` is from 0.1.0. Its agent `halted` has a cap of $1 and a monthly budget. One
//! run logged 10,000 and 1,000 tokens of `gemini-2.5-flash`, in a shape that 0.1.0 could not read.
//! The other logged a million of `gpt-5-nano`, and then 100,000 of `house-7b`.

use checkrein::domain::budget::BudgetEdit;
use checkrein::domain::json::Json;
use checkrein::engine::Options;
use wal::fake::FakeDisk;

use super::world::{World, restore, verify};

#[test]
fn a_run_that_format_1_halted_resumes_once_all_its_steps_are_priced() {
    let disk = FakeDisk::new(0);
    restore(include_bytes!("unpriced-v1.backup"), &disk).unwrap();
    let world = World::open(disk, Options::default()).unwrap();
    let set = |edits| world.wait(world.engine.set_prices(world.may(), edits)).unwrap();
    let topped_up = || {
        let runs = world.runs().unwrap().into_iter().map(|one| {
            let top_up = world.engine.top_up(world.may(), one.run.id, BudgetEdit::default(), None);
            let run = world.wait(top_up).unwrap().run;
            format!("{} {} {}", run.is_running(), run.spent.tokens, run.spent.usd)
        });
        Vec::from_iter(runs)
    };
    assert_eq!(topped_up(), ["false 1000000 0", "false 0 0"]);
    assert_eq!(set(Vec::new()), 2);
    assert_eq!(topped_up(), ["false 1000000 0.05", "true 11000 0.0055"]);
    let budgets = world.wait(world.engine.spend(world.may(), "halted", None)).unwrap();
    assert_eq!(budgets[0].balance.spent.usd.to_string(), "0.0555");

    let price = Json::parse(r#"{"input": 1, "output": 1}"#).unwrap();
    assert_eq!(set(vec![("house-7b".into(), Some(price))]), 1);
    assert_eq!(topped_up(), ["true 1100000 0.15", "true 11000 0.0055"]);
    verify(&world.lose_power()).unwrap();
}
