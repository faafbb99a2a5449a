//! What an erased run leaves: what it spent, and none of its text.

use checkrein::domain::agent::Edit;
use checkrein::domain::budget::Budget;
use checkrein::domain::guard::ToolCall;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Choice, Ending, NewRun, Review};
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::tool::Period;
use checkrein::engine::Result;
use serde_json::json;

use crate::world::{AGENT, World, key};

const SUBJECT: &str = "private@example.com";

fn with_three_tokens_a_subject() -> World {
    let (world, caps) = (World::new(), Budget { tokens: Some(3), ..Budget::default() });
    world.edit(Edit {
        budgets: Some(vec![SharedBudget { period: Period::Daily, per_subject: true, caps }]),
        webhook_url: Some(Some("https://hooks.example/".into())),
        ..Edit::default()
    });
    world
}

fn start(world: &World, once: &str, parent: Option<RunId>) -> Result<RunId> {
    let (text, subject) = (Some("private".to_owned()), parent.is_none().then(|| SUBJECT.into()));
    let new =
        NewRun { goal: text.clone(), external_id: text, subject, parent, ..NewRun::default() };
    Ok(world.wait(world.engine.start_run(world.may(), AGENT, new, key(once)))?.run.id)
}

fn erase(world: &World, run: RunId) {
    let ending = Ending { failed: false, summary: Some("private".into()) };
    world.wait(world.engine.end_run(world.may(), run, ending, key("end"))).unwrap();
    world.wait(world.engine.erase_run(world.may(), run)).unwrap();
}

fn is_backed_up(world: &World) -> bool {
    String::from_utf8_lossy(&world.backup().unwrap()).contains("private")
}

/// The tokens that each subject in the answer has spent.
fn spent(world: &World, only: Option<&str>) -> Vec<u64> {
    let standings = world.wait(world.engine.spend(world.may(), AGENT, only.map(Into::into)));
    standings.unwrap().iter().map(|standing| standing.balance.spent.tokens).collect()
}

#[test]
fn no_text_of_an_erased_family_is_in_a_later_backup() {
    for folds_first in [false, true] {
        let world = with_three_tokens_a_subject();
        let parent = start(&world, "parent", None).unwrap();
        let (child, engine) = (start(&world, "child", Some(parent)).unwrap(), &world.engine);
        world.step_once(child, "private").unwrap();
        let args = || Some(json!({"to": "private"}).into());
        let call = ToolCall { tool_name: "ask".into(), args: args(), context: args() };
        let asked = world.wait(engine.guard(world.may(), child, call, key("ask"))).unwrap();
        let (id, text) = (asked.stop.unwrap().approval.unwrap(), Some("private".to_owned()));
        let choice = Choice::Approve { edited_args: args() };
        let review = Review { decided_by: text.clone(), note: text, ..Review::new(choice) };
        world.wait(engine.decide_approval(world.may(), child, id, review, key("yes"))).unwrap();
        world.wait(engine.claim(world.may(), child, id, key("claim"))).unwrap();
        assert!(!folds_first || is_backed_up(&world));

        erase(&world, child);
        erase(&world, parent);
        assert!(!is_backed_up(&world));
        assert!(!is_backed_up(&world.lose_power_and_restart()));
    }
}

#[test]
fn a_subject_is_listed_until_its_last_run_is_erased_and_its_spend_counts_on() {
    let world = with_three_tokens_a_subject();
    let [first, second] = ["first", "second"].map(|once| start(&world, once, None).unwrap());
    world.step(first, "one token").unwrap();
    erase(&world, first);
    let world = world.lose_power_and_restart();
    assert_eq!(spent(&world, None), [1]);

    world.step(second, "one token").unwrap();
    erase(&world, second);
    assert_eq!((spent(&world, None), spent(&world, Some(SUBJECT))), (vec![], vec![2]));
    let world = world.lose_power_and_restart();
    assert_eq!((spent(&world, None), spent(&world, Some(SUBJECT))), (vec![], vec![2]));

    let third = start(&world, "third", None).unwrap();
    world.step(third, "the last token").unwrap();
    assert!(!world.run(third).unwrap().run.is_running());
    assert_eq!(spent(&world, None), [3]);
    let world = world.lose_power_and_restart();
    assert_eq!(spent(&world, None), [3]);
    assert_eq!(start(&world, "fourth", None).unwrap_err().code(), "budget_exhausted");
}

#[test]
fn the_keyed_start_of_an_erased_run_is_refused_and_starts_nothing() {
    let world = with_three_tokens_a_subject();
    let parent = start(&world, "parent", None).unwrap();
    erase(&world, start(&world, "child", Some(parent)).unwrap());
    erase(&world, start(&world, "alone", None).unwrap());
    let repeat = |world: &World| {
        assert_eq!(start(world, "parent", None).unwrap(), parent);
        assert_eq!(start(world, "child", Some(parent)).unwrap_err().code(), "conflict");
        assert_eq!(start(world, "alone", None).unwrap_err().code(), "conflict");
        assert_eq!(world.runs().unwrap().len(), 1);
    };
    repeat(&world);
    repeat(&world.lose_power_and_restart());
}
