//! A durable execution's part of the story: a step that takes a token, one that waits for
//! approval, and its end.

use std::time::Duration;

use checkrein::domain::agent::{Edit, Endpoint, Secret};
use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::execution::{
    Attempted, Conclusion, NewExecution, StepStatus, Submission, Submitted,
};
use checkrein::domain::guard::CallKind;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Choice, LabelledRun, NewRun, Review, Status};
use checkrein::domain::step::{Decision, Report, StepKind};
use checkrein::engine::{Signer, Viewer};

use super::json;
use crate::world::{World, call};

const BUNDLE: &str = "
default_action: deny
rules:
  - id: searches
    when: {target: search}
    then: {decision: allow, rate_limit: {max_calls: 1, window: 1m, per_what: agent}}
  - id: refunds
    when: {target: refund}
    then: {decision: require_approval, approval_config: {approvers: [ana], message: Check it}}
  - id: notes
    when: {history: [{target: note, at_most: 2}], target: note}
    then: {decision: allow}
";

fn create(world: &World, agent: &str) -> LabelledRun {
    let (input, session) = (Some(json(r#"{"q": 1}"#)), Some(agent.into()));
    let new =
        NewExecution { input, session, idempotency_key: Some("once".into()), ..Default::default() };
    world.wait(world.engine.create_execution(world.may(), agent, new)).unwrap()
}

/// Sends the claim that is due, and signs under its lease.
fn dispatch(world: &World, agent: &str) -> Signer {
    let engine = &world.engine;
    world.wait(engine.wake_due_executions());
    let claim = engine.take_due_claim().unwrap();
    world.wait(engine.begin_dispatch(claim)).unwrap().unwrap();
    world.wait(engine.record_dispatch(claim, Attempted::Acked, Duration::ZERO)).unwrap();
    engine.signer(agent, |_| Some(true)).unwrap().with_lease(Some(claim.lease))
}

fn submit(world: &World, signer: &Signer, id: RunId, tool: &str) -> Submitted {
    let call = Submission::new(CallKind::Tool, tool.into(), Some(json("{}")), true).unwrap();
    world.wait(world.engine.submit_step(signer.clone(), id, call)).unwrap()
}

/// Leaves one allowed call logged, and one that the history counts though it is not.
fn count_calls_of_a_run(world: &World, agent: &str) {
    let engine = &world.engine;
    let run =
        world.wait(engine.start_run(world.may(), agent, NewRun::default(), None)).unwrap().run.id;
    (0..2).for_each(|_| assert_eq!(world.guard(run, "note").decision(), Decision::Allow));
    let (kind, tool_name) = (StepKind::ToolCall, Some("note".into()));
    let report = Report { kind, tool_name, input: call("note").args, ..Report::default() };
    world.wait(engine.log_step(world.may(), run, report, None)).unwrap();
}

pub fn tell(world: &World, name: &str) {
    let (engine, agent) = (&world.engine, format!("durable {name}"));
    let (secret, lease) = (Secret("hush".into()), Some(Duration::from_secs(30)));
    let endpoint = Some(Endpoint::new("https://agent.example/".into(), secret, lease));
    let edit = Edit { endpoint, bundle: Some(Some(BUNDLE.into())), ..Edit::default() };
    world.wait(engine.save_agent(world.may(), agent.clone(), edit, None)).unwrap();
    count_calls_of_a_run(world, &agent);
    let id = create(world, &agent).run.id;
    let signer = dispatch(world, &agent);
    let search = submit(world, &signer, id, "search");
    let Submitted::Proceed(step) = search else { panic!("{search:?}") };
    world.wait(engine.settle_step(signer.clone(), id, step, Ok(Some(json("[7]"))))).unwrap();
    let refund = submit(world, &signer, id, "refund");
    let Submitted::AwaitingApproval(step, Some(approval)) = refund else { panic!("{refund:?}") };
    let (choice, decided_by) = (Choice::Approve { edited_args: None }, Some("ana".into()));
    let review =
        Review { choice, decided_by, note: Some("fine".into()), first_only: true, revision: None };
    world.wait(engine.decide_approval(world.may(), id, approval, review, None)).unwrap();

    let signer = dispatch(world, &agent);
    assert_eq!(submit(world, &signer, id, "refund"), Submitted::Proceed(step));
    world.wait(engine.settle_step(signer.clone(), id, step, Err(Some(json("[9]"))))).unwrap();
    let done = Conclusion::Completed { output: Some(json("7")), state: Some(json("[8]")) };
    world.wait(engine.conclude_execution(signer, id, done)).unwrap();
    world.wait(engine.wake_due_executions());
}

pub fn check(world: &World, name: &str) {
    let (engine, agent) = (&world.engine, format!("durable {name}"));
    let LabelledRun { run, labels } = create(world, &agent);
    assert_eq!(run.status, Status::Completed);
    let payloads = labels.payloads.unwrap();
    assert_eq!((payloads.output, payloads.state), (Some(json("7")), Some(json("[8]"))));
    let (_, steps) = world
        .wait(engine.execution_steps(Viewer::Key(world.may()), run.id, Default::default()))
        .unwrap();
    let steps = world.wait(steps.all()).unwrap();
    let [search, refund] = steps.as_slice() else { panic!("{} steps", steps.len()) };
    assert_eq!(search.result, Some(json("[7]")));
    assert_eq!(refund.state.status, StepStatus::Failed(json("[9]")));
    let approval = refund.state.approval.unwrap();
    let approval = world.wait(engine.approval(world.may(), run.id, approval, Duration::ZERO));
    assert_eq!(approval.unwrap().status(), ApprovalStatus::Approved);

    // The search took the agent's only token.
    let next = engine.create_execution(world.may(), &agent, NewExecution::default());
    let next = world.wait(next).unwrap().run.id;
    let answer = submit(world, &dispatch(world, &agent), next, "search");
    assert_eq!(answer, Submitted::RateLimited { parked: false });
}
