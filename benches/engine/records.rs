//! Encoded log records of runs that start and then take airline-like steps in turn.

use std::sync::{Arc, LazyLock};

use checkrein::domain::access::{Caller, Role};
use checkrein::domain::agent::AgentConfig;
use checkrein::domain::execution::Terms;
use checkrein::domain::id::Ordinals;
use checkrein::domain::money::Money;
use checkrein::domain::record::{Change, Record};
use checkrein::domain::run::{Context, Labels, NewRun, Run, RunEvent, SharedCaps};
use checkrein::domain::step::{Report, Source, Step, StepKind};
use checkrein::domain::time::Timestamp;
use checkrein::store::codec;
use serde_json::Value;

use crate::common::synthetic;

pub static NOW: LazyLock<Timestamp> = LazyLock::new(|| Timestamp::from_millis(1_790_000_000_000));

pub struct Records {
    runs: Vec<Run>,
    steps: Vec<Arc<Step>>,
    steps_taken: usize,
}

impl Records {
    pub fn of(live_runs: usize) -> Self {
        let (ids, now) = (Ordinals::default(), *NOW);
        let agent = AgentConfig::unsaved(ids.mint(now), ids.mint(now), ids.mint(now), now).agent;
        let (terms, shared_caps) = (Terms::default(), SharedCaps::default());
        let context =
            Context { now, agent: &agent, ids: &ids, terms: &terms, shared_caps: &shared_caps };
        let (project, key, role) = (agent.project, agent.updated_by, Role::Admin);
        let admin = Caller {
            project,
            key,
            role,
            agent: None,
            run: None,
            acts_for_others: true,
            expires_at: None,
        };
        let start = |_| NewRun::default().start(&admin, None, context).unwrap().run;
        Self {
            runs: (0..live_runs).map(start).collect(),
            steps: synthetic::traces().iter().flatten().map(step).collect(),
            steps_taken: 0,
        }
    }

    pub fn starts(&self) -> Vec<Vec<u8>> {
        let start = |run: &Run| {
            encode(Change::RunStarted { run: Box::new(run.clone()), labels: Labels::default() })
        };
        self.runs.iter().map(start).collect()
    }

    pub fn next_steps(&mut self, count: usize) -> Vec<Vec<u8>> {
        let turns = self.steps_taken..self.steps_taken + count;
        self.steps_taken = turns.end;
        let record = |turn: usize| {
            let (run, index) = (turn % self.runs.len(), turn / self.runs.len());
            // Each run reads on from a place of its own, so none repeats itself within a round.
            let step = self.steps[(run * 31 + index) % self.steps.len()].clone();
            encode(Change::Run { run: self.runs[run].id, events: vec![RunEvent::StepLogged(step)] })
        };
        turns.map(record).collect()
    }
}

fn encode(change: Change) -> Vec<u8> {
    codec::encode(&Record { at: *NOW, change, receipt: None })
}

fn step(sent: &Value) -> Arc<Step> {
    let json = |field| sent.get(field).cloned().map(Into::into);
    let report = Report {
        kind: StepKind::LOGGED.into_iter().find(|kind| sent["type"] == kind.name()).unwrap(),
        tool_name: sent["tool_name"].as_str().map(Into::into),
        input: json("input"),
        output: json("output"),
        tokens: sent["tokens"].as_u64().unwrap_or(0),
        cost: Money::parse(&sent["cost_usd"].to_string()).unwrap_or_default(),
        ..Report::default()
    };
    Arc::new(Step { at: *NOW, report, source: Source::CLIENT, late: false })
}
