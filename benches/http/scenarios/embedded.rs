//! The `Engine` in this process, with no HTTP. It is the library that cargo built, whatever
//! `--binary` says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use checkrein::domain::access::new_secret;
use checkrein::domain::agent::Edit;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{NewRun, Status};
use checkrein::domain::step::{Decision, Report, StepKind};
use checkrein::domain::tool::{MaxValue, Tool};
use checkrein::engine::{self, Engine};
use checkrein::http::agent_runs::parse_guard;
use futures_util::future::join_all;

use super::prelude::*;
use crate::common::{GUARD, STEP, disk_folder};

const WARM_UP: Duration = Duration::from_millis(250);

pub fn run(options: &Options, table: &mut Table) {
    let [guard, step, steps] = medians(options, || {
        let folder = disk_folder();
        let disk = Arc::new(wal::Folder::lock(folder.path()).expect("a locked folder"));
        let (engine, threads) = Engine::open(disk, engine::Options::default()).expect("an engine");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let timings = runtime.expect("a runtime").block_on(time(options, &engine));
        threads.shut_down().expect("a clean shutdown");
        timings
    });
    table.show("guard, 1 caller", Figure::per_second(guard.per_second));
    table.show(
        "guard, p50 and p99",
        format!("{:.1} µs, {:.1} µs", guard.p50_ms * 1e3, guard.p99_ms * 1e3),
    );
    table.timings("durable step", &[("1 caller", step), ("64 callers on one thread", steps)]);
}

async fn time(options: &Options, engine: &Engine) -> [Timing; 3] {
    engine.configure_admin_key(&new_secret().0.0).await.expect("a key");
    let me = engine.operator().await.expect("the operator");
    let mut tool = Tool::new(REFUND.into(), refund_tool(json!({}))["args_schema"].take().into());
    tool.policy.max_value =
        vec![MaxValue { field: "amount_usd".into(), limit: json!(500).into() }.into()];
    let config =
        Edit { max_tokens: Some(Some(1 << 40)), tools: Some([tool].into()), ..Edit::default() };
    engine
        .save_agent(me.may().expect("an admin"), AGENT.into(), config, None)
        .await
        .expect("an agent");
    let driver = me.may().expect("an admin");
    let start = async |_| {
        engine.start_run(driver, AGENT, NewRun::default(), None).await.expect("a run").run.id
    };
    let runs = join_all((0..LIVE_RUNS).map(start)).await;

    let [allowed, too_much] =
        [GUARD, &GUARD.replace("120", "900")].map(|text| parse_guard(text).expect("a call"));
    let decide = async |run, call| {
        engine.guard(driver, run, call, None).await.expect("a verdict").decision()
    };
    assert_eq!(decide(runs[0], too_much).await, Decision::Block);
    let guard = async |run| assert_eq!(decide(run, allowed.clone()).await, Decision::Allow);

    let output = Some(STEP.parse::<Value>().expect("a step")["output"].take().into());
    let turn = Report { kind: StepKind::LlmTurn, output, tokens: 1840, ..Report::default() };
    let log = async |run, report| {
        engine.log_step(driver, run, report, None).await.expect("a stored step").standing.status
    };
    let step = async |run| assert_eq!(log(run, turn.clone()).await, Status::Running);

    let timings = [
        repeat(options, &runs, 1, &guard).await,
        repeat(options, &runs, 1, &step).await,
        repeat(options, &runs, 64, &step).await,
    ];
    // Only a run that has counted its steps is halted by this one.
    let rest = Report { tokens: (1 << 40) - turn.tokens, ..turn.clone() };
    assert!(log(runs[0], rest).await.halt_reason().is_some(), "the steps were not counted");
    timings
}

async fn repeat(
    options: &Options,
    runs: &[RunId],
    callers: usize,
    call: &impl AsyncFn(RunId),
) -> Timing {
    let (from, span) = (Instant::now() + WARM_UP, Duration::from_secs(options.seconds()));
    let caller = async |first: usize| {
        let mut latencies = Vec::new();
        for run in runs.iter().cycle().skip(first).step_by(callers) {
            let started = Instant::now();
            if started > from + span {
                break;
            }
            call(*run).await;
            latencies.extend((started > from).then(|| started.elapsed()));
        }
        latencies
    };
    let latencies = join_all((0..callers).map(caller)).await.concat();
    Timing { per_second: latencies.len() as f64 / span.as_secs_f64(), ..Timing::of(latencies) }
}
