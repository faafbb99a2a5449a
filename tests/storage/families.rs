//! A run that has children, once it has ended or been erased.

use checkrein::domain::agent::{Edit, Endpoint, Secret};
use checkrein::domain::budget::{Budget, Cost};
use checkrein::domain::execution::{Conclusion, NewExecution, Origin, Submission, Submitted};
use checkrein::domain::guard::CallKind;
use checkrein::domain::run::{NewRun, Run};
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::step::{Billing, Report};
use checkrein::domain::tool::Period;
use checkrein::engine::Options;

use crate::world::{AGENT, DAY, World, call};

#[test]
fn retention_passes_over_a_parent_whose_child_still_runs() {
    let world = World::with(Options { retention: Some(DAY), ..Options::default() });
    let (parent, unrelated) = (world.start(), world.start());
    let child = world.start_as(NewRun { parent: Some(parent), ..NewRun::default() });
    world.end(parent);
    world.end(unrelated);
    world.pass(2 * DAY);
    world.snapshot();
    assert_eq!(world.wait(world.engine.apply_retention()).unwrap(), 1);
    world.run(parent).unwrap();

    world.end(child);
    world.snapshot();
    assert_eq!(world.wait(world.engine.apply_retention()).unwrap(), 1);
    assert!(world.run(parent).unwrap_err().is_not_found());
}

#[test]
fn a_hold_is_released_from_the_budget_of_an_erased_parents_agent() {
    let world = World::new();
    let (engine, caps) = (&world.engine, Budget { tokens: Some(100), ..Budget::default() });
    let budget = SharedBudget { period: Period::Daily, per_subject: false, caps };
    world.edit(Edit { budgets: Some(vec![budget]), ..Edit::default() });
    world.wait(engine.save_agent(world.may(), "research".into(), Edit::default(), None)).unwrap();
    let parent = world.start();
    let new = NewRun { parent: Some(parent), ..NewRun::default() };
    let child = world.wait(engine.start_run(world.may(), "research", new, None)).unwrap().run.id;
    let cost = Cost { tokens: 60, ..Cost::default() };
    let hold = world.wait(engine.reserve(world.may(), child, cost, None, None)).unwrap();
    world.end(child);
    world.end(parent);
    world.wait(engine.erase_run(world.may(), parent)).unwrap();

    let held = || world.wait(engine.spend(world.may(), AGENT, None)).unwrap()[0].balance.held;
    assert_eq!(held(), cost);
    world.wait(engine.release(world.may(), child, hold.id, None)).unwrap();
    assert_eq!(held(), Cost::default());
}

#[test]
fn a_hold_that_a_completed_parent_settles_late_makes_no_room_for_its_child() {
    let world = World::new();
    let (engine, budget) = (&world.engine, Budget { tokens: Some(100), ..Budget::default() });
    let parent = world.start_as(NewRun { budget, ..NewRun::default() });
    let child = world.start_as(NewRun { parent: Some(parent), ..NewRun::default() });
    let reserve = |run, tokens| {
        world.wait(engine.reserve(world.may(), run, Cost { tokens, ..Cost::default() }, None, None))
    };
    let billing =
        Billing { reservation: Some(reserve(parent, 60).unwrap().id), ..Billing::default() };
    world.end(parent);
    let report = Report { tokens: 60, billing: Some(Box::new(billing)), ..Report::default() };
    assert!(world.wait(engine.log_step(world.may(), parent, report, None)).unwrap().late);

    assert_eq!(reserve(child, 41).unwrap_err().code(), "budget_exhausted");
    reserve(child, 40).unwrap();
}

/// No thread follows up here, so the news has yet to reach them.
#[test]
fn once_an_execution_has_completed_nothing_goes_ahead_for_its_subagents() {
    let world = World::new();
    let endpoint = Endpoint::new("https://agent.example/".into(), Secret("s".into()), None);
    world.edit(Edit { endpoint: Some(endpoint), ..Edit::default() });
    let engine = &world.engine;
    let create = |spawned_by| {
        let new = NewExecution { spawned_by, ..NewExecution::default() };
        world.wait(engine.create_execution(world.may(), AGENT, new)).unwrap().run
    };
    let signer = |run: &Run| {
        let lease = run.execution.as_ref().unwrap().dispatch.map(|dispatch| dispatch.lease);
        engine.signer(AGENT, |_| Some(true)).unwrap().with_lease(lease)
    };
    let submit = |run: &Run| {
        let step = Submission::new(CallKind::Tool, "pack".into(), None, false).unwrap();
        world.wait(engine.submit_step(signer(run), run.id, step)).unwrap()
    };
    let spawn = |parent: &Run| {
        let Submitted::Proceed(step) = submit(parent) else { panic!("it may not spawn") };
        create(Some(Origin { execution: parent.id, step }))
    };
    let root = create(None);
    let child = spawn(&root);
    let grandchild = spawn(&child);
    let [of_root, of_child] = [&root, &child]
        .map(|parent| world.start_as(NewRun { parent: Some(parent.id), ..NewRun::default() }));
    let done = Conclusion::Completed { output: None, state: None };
    world.wait(engine.conclude_execution(signer(&root), root.id, done)).unwrap();

    let refusal = world.wait(engine.guard(world.may(), of_child, call("pack"), None));
    assert_eq!(refusal.unwrap_err().code(), "run_stopped");
    for subagent in [&grandchild, &child] {
        assert_eq!(submit(subagent), Submitted::ExecutionTerminal);
    }
    assert!(world.guard(of_root, "pack").stop.is_none());
}
