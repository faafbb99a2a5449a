//! Filling a server with runs, a few hundred live at a time, through the batch route.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use serde::Deserialize;

use crate::connection::{Answer, Connection, Endpoint};
use crate::scenarios::prelude::*;

const CALLERS: usize = 16;
const LIVE_RUNS_PER_CALLER: usize = 20;
const STEPS_PER_RUN_IN_A_BATCH: u64 = 2;

pub const LONG_RUN_STEPS: u64 = 100;

// Primes, so that each kind of run falls to every agent and every trace.
const LONG_EVERY: u64 = 499;
const ESCALATES_EVERY: u64 = 11;
const FAILS_EVERY: u64 = 19;
const HALTS_EVERY: u64 = 13;

const AGENTS: usize = 4;

/// In a step, this stands for a text that no other step has.
pub const UNIQUE: &str = "<unique>";

pub fn external_id(number: u64) -> String {
    format!("ticket-{number}")
}

pub struct Loader {
    pub agents: Vec<String>,
    /// The JSON of each step of each run to imitate.
    traces: Vec<Vec<String>>,
    runs: AtomicU64,
    steps: AtomicU64,
    step_bytes: AtomicU64,
    refusals: AtomicU64,
    long_runs: Mutex<Vec<String>>,
}

struct LiveRun {
    id: String,
    number: u64,
    length: u64,
    acknowledged: u64,
}

#[derive(Deserialize)]
struct Results {
    results: Vec<ItemResult>,
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
}

impl Loader {
    pub fn new(server: &Server, traces: &[Vec<Value>]) -> Self {
        let agent = |n| server.agent(supervised(json!({"name": format!("agent-{n}")})));
        let agents = (0..AGENTS).map(|n| agent(n)["id"].string()).collect();
        let traces = traces.iter().map(|steps| steps.iter().map(Value::to_string).collect());
        let (runs, steps, step_bytes, refusals, long_runs) = Default::default();
        Self { agents, traces: traces.collect(), runs, steps, step_bytes, refusals, long_runs }
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(SeqCst)
    }

    pub fn step_bytes(&self) -> u64 {
        self.step_bytes.load(SeqCst)
    }

    /// Requests and items that got 503, and were sent again.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(SeqCst)
    }

    /// The finished runs of [`LONG_RUN_STEPS`], oldest first.
    pub fn long_runs(&self) -> Vec<String> {
        self.long_runs.lock().clone()
    }

    /// Calls `kill` under full load, once `goal` steps and a long run are in. Gives the runs that
    /// were then live, each with the number of its steps that had been acknowledged.
    pub fn load_until(&self, to: Endpoint, goal: u64, kill: impl FnOnce()) -> Vec<(String, u64)> {
        let killed = AtomicBool::new(false);
        let call = |mut connection| {
            let mut live = Vec::new();
            loop {
                if let Err(error) = self.advance(&mut connection, &mut live) {
                    assert!(killed.load(SeqCst), "a request failed: {error}");
                    return live;
                }
            }
        };
        thread::scope(|scope| {
            let connections = (0..CALLERS).map(|_| to.connect());
            let callers: Vec<_> = connections.map(|to| scope.spawn(move || call(to))).collect();
            while (self.steps() < goal || self.long_runs.lock().is_empty())
                && !callers.iter().any(|caller| caller.is_finished())
            {
                thread::sleep(Duration::from_millis(10));
            }
            killed.store(true, SeqCst);
            kill();
            let live = callers.into_iter().flat_map(|caller| caller.join().expect("a caller"));
            live.map(|run| (run.id, run.acknowledged)).collect()
        })
    }

    fn advance(&self, connection: &mut Connection, live: &mut Vec<LiveRun>) -> io::Result<()> {
        while live.len() < LIVE_RUNS_PER_CALLER {
            live.push(self.start(connection)?);
        }
        self.log_steps(connection, live)?;
        for run in live.extract_if(.., |run| run.acknowledged == run.length) {
            self.finish(connection, run)?;
        }
        Ok(())
    }

    fn start(&self, connection: &mut Connection) -> io::Result<LiveRun> {
        let number = self.runs.fetch_add(1, SeqCst);
        let request = json!({
            "agent": self.agents[number as usize % AGENTS], "external_id": external_id(number),
            "goal": "I would like to move my flight to the day after, in the same cabin.",
        });
        let started = self.post(connection, "/agent-runs", &request.to_string())?.expect(201);
        let long = number.is_multiple_of(LONG_EVERY);
        let length = if long { LONG_RUN_STEPS } else { self.trace(number).len() as u64 };
        Ok(LiveRun { id: started["run_id"].string(), number, length, acknowledged: 0 })
    }

    fn log_steps(&self, connection: &mut Connection, live: &mut [LiveRun]) -> io::Result<()> {
        let mut sent = Vec::new();
        for (position, run) in live.iter().enumerate() {
            let trace = self.trace(run.number);
            let next =
                run.acknowledged..run.length.min(run.acknowledged + STEPS_PER_RUN_IN_A_BATCH);
            let step = |index: u64| {
                trace[index as usize % trace.len()]
                    .replace(UNIQUE, &format!("{}_{index}", run.number))
            };
            sent.extend(next.map(|index| (position, step(index))));
        }
        let items =
            sent.iter().map(|(position, step)| workload::step_item(&live[*position].id, step));
        let answer = self.post(connection, "/agent-runs/batch", &workload::batch(items))?;
        let complaint = || format!("a batch gave {:.2000}", String::from_utf8_lossy(&answer.body));
        let Ok(Results { results }) = serde_json::from_slice(&answer.body) else {
            panic!("{}", complaint())
        };
        for ((position, step), result) in sent.into_iter().zip(results) {
            if result.status == 503 {
                self.refusals.fetch_add(1, SeqCst);
                continue;
            }
            assert_eq!(result.status, 200, "{}", complaint());
            live[position].acknowledged += 1;
            self.steps.fetch_add(1, SeqCst);
            self.step_bytes.fetch_add(step.len() as u64, SeqCst);
        }
        Ok(())
    }

    /// Runs end in different ways, so that every filter of the lists has something to find.
    fn finish(&self, connection: &mut Connection, run: LiveRun) -> io::Result<()> {
        let is_one_in = |every| run.number.is_multiple_of(every);
        let mut post = |route, body| {
            let answer = self.post(connection, &format!("/agent-runs/{}/{route}", run.id), body);
            answer.map(|answer| answer.expect(200))
        };
        if is_one_in(ESCALATES_EVERY) && !is_one_in(LONG_EVERY) {
            post("guard-tool", crate::common::GUARD)?;
        }
        match (is_one_in(HALTS_EVERY), is_one_in(FAILS_EVERY)) {
            (true, _) => post("halt", "")?,
            (_, true) => post("end", r#"{"status":"failed"}"#)?,
            _ => post("end", r#"{"status":"completed"}"#)?,
        };
        if is_one_in(LONG_EVERY) {
            self.long_runs.lock().push(run.id);
        }
        Ok(())
    }

    fn post(&self, connection: &mut Connection, path: &str, body: &str) -> io::Result<Answer> {
        let answer = connection.try_call("POST", path, body)?;
        if answer.status != 503 {
            return Ok(answer);
        }
        eventually("room for a request", || {
            self.refusals.fetch_add(1, SeqCst);
            let again = connection.try_call("POST", path, body);
            (!again.as_ref().is_ok_and(|answer| answer.status == 503)).then_some(again)
        })
    }

    fn trace(&self, number: u64) -> &[String] {
        &self.traces[number as usize % self.traces.len()]
    }
}
