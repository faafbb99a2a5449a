//! A short history with every kind of record in it, and what must be true after it.
//!
//! It is told twice, so that the data folder holds all of it both in its store and in its log.

mod executions;
mod extractions;
mod sharing;

use std::sync::Arc;

use checkrein::domain::agent::{Edit, Secret};
use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::budget::HaltReason;
use checkrein::domain::delivery::{DeliveryStatus, SendResult};
use checkrein::domain::guard::ToolCall;
use checkrein::domain::id::RunId;
use checkrein::domain::json::Json;
use checkrein::domain::money::Money;
use checkrein::domain::run::{Choice, Ending, NewRun, Phase, Status, Verdict};
use checkrein::domain::search::Query;
use checkrein::domain::step::{Decision, Report, StepKind};
use checkrein::domain::tool::{
    Action, ActiveHours, Enforced, MaxTotal, MaxValue, Patterns, Period, RateLimit, RequiresPrior,
    Tool, ValueList,
};
use checkrein::domain::zone::Zone;
use checkrein::engine::{
    ApprovalFilter, CallFilter, DeliveryFilter, Options, RunFilter, SavedAgent, Window,
};
use wal::fake::FakeDisk;

use crate::world::{DAY, Files, HOUR, World, call, disk_of, files, key, tools, unedited};

const AGENTS: [&str; 2] = ["in the store", "in the log"];
const OUTPUT: &str = r#"{"z": 12345678901234567890123, "a": "é"}"#;

pub struct Remains {
    pub records: Vec<Vec<u8>>,
    pub data: Files,
    pub backup: Vec<u8>,
}

pub fn play() -> Remains {
    fastrand::seed(1);
    let options = || Options {
        log: wal::Options { segment_bytes: 1 << 20, prefill: false },
        ..Options::default()
    };
    let world = World::open(FakeDisk::new(1), options()).unwrap();
    tell(&world, AGENTS[0]);
    let mut records = Vec::new();
    let keep = |_, record: &[u8]| {
        records.push(record.to_vec());
        Ok::<_, wal::Error>(())
    };
    wal::inspect(Arc::new(world.disk.clone()), Some(0)).unwrap().read(keep).unwrap();

    let world = world.lose_power_and_restart();
    tell(&world, AGENTS[1]);
    let data = files(&world.lose_power());
    let backup = World::open(disk_of(&data), options()).unwrap().backup().unwrap();
    Remains { records, data, backup }
}

fn json(text: &str) -> Json {
    Json::parse(text).unwrap()
}

fn usd(text: &str) -> Money {
    Money::parse(text).unwrap()
}

fn tools_with_every_rule() -> Arc<[Tool]> {
    let [pay, mut ask] = tools();
    ask.policy.rate_limit =
        vec![RateLimit { max: 9, period: Period::Monthly, per_subject: false }.into()];
    let mut strict = Tool::new("strict".into(), json(r#"{"required": ["amount"]}"#));
    let list = |value| vec![ValueList { field: "to".into(), values: vec![json(value)] }.into()];
    strict.description = Some("has every rule".into());
    strict.policy.confidence_min = Some(json("0.5"));
    strict.policy.max_value = vec![MaxValue { field: "amount".into(), limit: json("100") }.into()];
    (strict.policy.allowed_values, strict.policy.blocked_values) = (list("1"), list("2"));
    strict.policy.active_hours =
        vec![ActiveHours { start: 540, end: 1020, days: Some(vec![1]) }.into()];
    let patterns = Patterns { field: "to".into(), patterns: vec!["^x".into()] };
    strict.policy.blocked_patterns =
        vec![Enforced { on_violation: Some(Action::Escalate), ..patterns.into() }];
    let total = MaxTotal {
        per_subject: false,
        field: "amount".into(),
        limit: json("500"),
        period: Some(Period::Daily),
        by: Some("to".into()),
    };
    (strict.policy.max_total, strict.policy.max_repeats) = (vec![total.into()], Some(3));
    strict.policy.requires_prior =
        vec![RequiresPrior { tool: "pay".into(), same: vec!["to".into()] }.into()];
    strict.policy.safe_result = Some(json("[]"));
    [pay, ask, strict].into()
}

// These have idempotency keys, whose first answers are stored too, so `check` repeats them.

fn save_agent(world: &World, name: &str) -> SavedAgent {
    let edit = Edit {
        description: Some(Some("refunds".into())),
        max_steps: Some(Some(50)),
        max_tokens: Some(Some(9_000)),
        max_usd: Some(Some(usd("2.5"))),
        webhook_url: Some(Some("https://hooks.example/".into())),
        webhook_secret: Some(Some(Secret("hush".into()))),
        approval_timeout: Some(Some(HOUR)),
        idle_timeout: Some(Some(DAY)),
        timezone: Some(Zone::named("Asia/Kolkata")),
        tools: Some(tools_with_every_rule()),
        ..Edit::default()
    };
    world.wait(world.engine.save_agent(world.may(), name.into(), edit, key("save"))).unwrap()
}

fn start(world: &World, agent: &str, name: &str) -> RunId {
    let (goal, external_id) = (Some("a refund".into()), Some(name.into()));
    let new = NewRun { goal, external_id, ..NewRun::default() };
    world.wait(world.engine.start_run(world.may(), agent, new, key(name))).unwrap().run.id
}

fn step(world: &World, run: RunId) -> u64 {
    let (output, cost, latency_ms) = (Some(json(OUTPUT)), usd("0.125"), Some(12.5));
    let report = Report { output, tokens: 700, cost, latency_ms, ..Report::default() };
    world.wait(world.engine.log_step(world.may(), run, report, key("step"))).unwrap().index
}

fn guard(world: &World, run: RunId, tool: &str) -> Verdict {
    let call = ToolCall { context: Some(json(r#"{"confidence": 0.9}"#)), ..call(tool) };
    world.wait(world.engine.guard(world.may(), run, call, key(tool))).unwrap()
}

fn tell(world: &World, agent: &str) {
    let (engine, config) = (&world.engine, save_agent(world, agent).config);
    let run = start(world, agent, "live");
    step(world, run);
    guard(world, run, "pay");
    guard(world, run, "strict");
    let approved = guard(world, run, "ask").stop.unwrap().approval.unwrap();
    let denied = world.escalate(run);
    world.escalate(run);
    let approve = Choice::Approve { edited_args: Some(json(r#"{"order": 8}"#)) };
    world.decide(run, approved, approve);
    world.decide(run, denied, Choice::Deny);
    world.wait(engine.claim(world.may(), run, approved, None)).unwrap();
    let ran = Report { kind: StepKind::ToolCall, approval: Some(approved), ..Report::default() };
    world.wait(engine.log_step(world.may(), run, ran, None)).unwrap();
    world.wait(engine.save_checkpoint(world.may(), run, json("[1, 2]"), Some(3), None)).unwrap();
    world.wait(engine.replay(world.may(), run, unedited(config.clone()), None)).unwrap();
    let due = std::iter::from_fn(|| engine.take_due_delivery());
    let own: Vec<_> = due
        .filter(|delivery| delivery.topic.approval().is_some_and(|of| of.agent == config.agent.id))
        .collect();
    let outcomes = [SendResult::Answered(200), SendResult::Unreachable("timed out".into())];
    own.into_iter().zip(outcomes).for_each(|it| _ = engine.record_attempt(it.0, it.1));

    let ending = Ending { failed: false, summary: Some("done".into()) };
    world.wait(engine.end_run(world.may(), start(world, agent, "ended"), ending, None)).unwrap();
    let [halted, erased] = ["halted", "erased"].map(|name| start(world, agent, name));
    for run in [halted, erased] {
        world.escalate(run);
        world.wait(engine.halt_run(world.may(), run, None)).unwrap();
    }
    world.wait(engine.erase_run(world.may(), erased)).unwrap();
    executions::tell(world, agent);
    extractions::tell(world, agent);
    sharing::tell(world, agent);
}

pub fn check(world: &World) {
    let engine = &world.engine;
    for agent in AGENTS {
        let config = world.wait(engine.agent(world.may(), agent)).unwrap();
        assert_eq!(config.tools, tools_with_every_rule());
        assert_eq!(config.agent.settings.budget.usd, Some(usd("2.5")));
        let repeated = save_agent(world, agent);
        assert!(repeated.created && repeated.config == config);

        let of_agent = RunFilter { agent: Some(config.agent.id), ..RunFilter::default() };
        let list = |filter| world.all(engine.runs(world.may(), filter, Window::ALL)).unwrap();
        let [halted, ended, live] = list(of_agent.clone()).try_into().unwrap();
        assert_eq!(halted.run.status, Status::Halted(HaltReason::Manual));
        assert_eq!(ended.labels.summary.as_deref(), Some("done"));
        assert_eq!((live.run.spent.tokens, live.run.spent.usd), (700, usd("0.125")));
        let (phase, external_id) = (Some(Phase::Running), Some("live".into()));
        let filter = RunFilter { phase, external_id, since: Some(engine.now()), ..of_agent };
        let run = live.run.id;
        assert_eq!(list(filter), [live]);
        let with = |words| RunFilter {
            words: Query::parse(words).unwrap(),
            agent: Some(config.agent.id),
            ..RunFilter::default()
        };
        assert_eq!((list(with("REFUND")).len(), list(with("refund done"))), (3, vec![ended]));
        let strict = CallFilter {
            words: with("strict").words,
            agent: Some(config.agent.id),
            ..CallFilter::default()
        };
        let calls = world.all(engine.tool_calls(world.may(), strict, Window::ALL)).unwrap();
        assert_eq!(Vec::from_iter(calls.iter().map(|call| (call.run.id, call.index))), [(run, 1)]);

        assert_eq!((start(world, agent, "live"), step(world, run)), (run, 0));
        assert_eq!(guard(world, run, "pay").decision(), Decision::Allow);
        assert_eq!(guard(world, run, "strict").stop.unwrap().step_index, 1);
        let steps = world.steps(run).unwrap();
        assert_eq!((steps.len(), &steps[0].report.output), (6, &Some(json(OUTPUT))));
        assert_eq!(world.guard(run, "pay").decision(), Decision::Block);

        let resumed = world.wait(engine.resume(world.may(), run)).unwrap();
        assert_eq!(
            (resumed.checkpoint.unwrap().state, resumed.approvals.len()),
            (json("[1, 2]"), 1)
        );
        let filter = ApprovalFilter { run: Some(run), ..ApprovalFilter::default() };
        let approvals = world.all(engine.approvals(world.may(), filter, Window::ALL)).unwrap();
        let statuses: Vec<_> = approvals.iter().map(|approval| approval.status()).collect();
        assert_eq!(
            statuses,
            [ApprovalStatus::Pending, ApprovalStatus::Denied, ApprovalStatus::Approved]
        );
        assert_eq!(approvals[2].approved_args(), Some(&json(r#"{"order": 8}"#)));
        assert_eq!(world.wait(engine.replays(world.may(), run, Window::ALL)).unwrap().total, 1);
        let owed = Some(DeliveryStatus::Pending);
        let owed =
            DeliveryFilter { agent: Some(config.agent.id), status: owed, ..Default::default() };
        let owed = engine.deliveries(world.may(), owed, Window::ALL);
        assert_eq!(world.wait(owed).unwrap().total, 3);
        executions::check(world, agent);
        extractions::check(world, agent);
        sharing::check(world, agent);
    }
    world.pass(HOUR);
    assert_eq!(world.wait(engine.sweep_approvals(world.may())).unwrap(), 2);
}
