//! Keeping a run's history up to date for the rules that look at earlier calls. Each call is read
//! once for each load of the run and change of the rules.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::RunActor;
use crate::domain::execution::{Fact, StepDetail, StepFact, StepState};
use crate::domain::guard::history::{CallEvent, Entry, History, Scope};
use crate::domain::guard::{CallKind, Rules};
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::run::OpenCall;
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::api::{LazyView, stored_steps};
use crate::engine::panics::deciding;
use crate::engine::{Engine, Result};
use crate::store::ExecutionFilter;

const BYTES_AT_ONCE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct RunHistory {
    rules_version: u64,
    /// Of the enforced rules, and of the shadow.
    pub histories: [History; 2],
    /// How many steps of a run, or events of an execution, have been read.
    read: u64,
    /// What each call that is not logged yet has added, to which history. Its step replaces that.
    open: HashMap<OpenCall, Vec<(usize, Entry, Timestamp)>>,
    /// The calls that have opened or closed since.
    pub changed: HashSet<OpenCall>,
}

impl RunHistory {
    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        let open = self.open.len() * (size_of::<OpenCall>() + 2 * size_of::<Entry>());
        self.histories.iter().map(History::bytes).sum::<usize>() + open
    }

    fn add(&mut self, rules: &Rules, event: &CallEvent, open: Option<OpenCall>, least: Scope) {
        for (set, rules) in rules.sets().enumerate() {
            for entry in rules.entries(event).into_iter().filter(|entry| entry.scope >= least) {
                self.histories[set].add(&entry, event.at);
                if let Some(call) = open {
                    self.open.entry(call).or_default().push((set, entry, event.at));
                }
            }
        }
    }
}

impl RunActor {
    /// The agent's rules must have been compiled.
    pub(super) async fn update_history(
        &mut self,
        engine: &Engine,
        agent: &Arc<Published>,
    ) -> Result<()> {
        let mut history = match self.history.take() {
            Some(kept) if kept.rules_version == agent.rules_version => kept,
            _ => self.new_history(engine, agent).await?,
        };
        let mut events = Vec::new();
        for call in std::mem::take(&mut history.changed) {
            for (set, entry, at) in history.open.remove(&call).into_iter().flatten() {
                history.histories[set].remove(&entry, at);
            }
            events.extend(self.live.open_call(call).map(|event| (event, Some(call))));
        }
        loop {
            let mut bytes: usize = events.iter().map(|(event, _)| event.bytes()).sum();
            while history.read < self.history_length() && bytes < BYTES_AT_ONCE {
                for event in self.events_at(engine, agent.rules(), history.read).await? {
                    bytes += event.bytes();
                    events.push((event, None));
                }
                history.read += 1;
            }
            if events.is_empty() {
                self.history = Some(history);
                return Ok(());
            }
            let (agent, events) = (agent.clone(), std::mem::take(&mut events));
            let add = move || {
                for (event, open) in &events {
                    history.add(agent.rules(), event, *open, Scope::Run);
                }
                history
            };
            history = if bytes > QUICK_BYTES { engine.compute(add).await? } else { deciding(add)? };
        }
    }

    fn history_length(&self) -> u64 {
        self.live.ledger.as_ref().map_or(self.live.run.trace_length, |own| own.event_count())
    }

    /// What the run's step or the execution's event at `index` says of a call that rules count.
    async fn events_at(
        &mut self,
        engine: &Engine,
        rules: &Rules,
        index: u64,
    ) -> Result<Vec<CallEvent>> {
        let Some(ledger) = &self.live.ledger else {
            let step = self.step_at(engine, index).await?;
            let event = step.call_event(|name| remembers(rules, CallKind::Tool, name));
            return Ok(event.into_iter().flat_map(CallEvent::with_start).collect());
        };
        let (number, result_at) = match ledger.events(index, 1).pop().map(|event| event.fact) {
            Some(Fact::Step(number, StepFact::Executing)) => (number, None),
            Some(Fact::Step(number, StepFact::Succeeded { result_at, .. })) => {
                (number, Some(result_at))
            }
            _ => return Ok(Vec::new()),
        };
        let state = ledger.steps()[number as usize].clone();
        if !remembers(rules, state.call.kind, &state.call.target) {
            return Ok(Vec::new());
        }
        let args = self.step_at(engine, state.call.args_at).await?.payload();
        let result = match result_at {
            Some(index) => self.step_at(engine, index).await?.payload().or(Some(Json::null())),
            None => None,
        };
        Ok(vec![CallEvent { result, ..StepDetail { state, args, result: None }.call_event() }])
    }

    /// The session's other executions have all finished or not begun, so they are read once.
    async fn new_history(
        &self,
        engine: &Engine,
        agent: &Arc<Published>,
    ) -> Result<Box<RunHistory>> {
        let (run, rules_version) = (&self.live.run, agent.rules_version);
        let changed = self.live.open_calls().collect();
        let mut history = Box::new(RunHistory { rules_version, changed, ..RunHistory::default() });
        let spans_session = agent.rules().sets().any(|own| own.reads_session());
        let Some(session) = run.session().filter(|_| spans_session) else { return Ok(history) };
        let filter = ExecutionFilter { before: Some(run.id), ..ExecutionFilter::session(session) };
        let (project, agent) = (run.project, agent.clone());
        engine.catch_up().await?;
        let mut view = LazyView::of(engine);
        let reading = engine.long_job(move || {
            let rules = agent.rules();
            let counts = |step: &StepState| {
                step.started_at.is_some() && remembers(rules, step.call.kind, &step.call.target)
            };
            for run in view.get()?.execution_runs(project, &filter, u64::MAX)? {
                let steps = stored_steps(&mut view, &run, counts)?;
                for event in steps.iter().flat_map(|step| step.call_event().with_start()) {
                    history.add(rules, &event, None, Scope::Session);
                }
            }
            Ok(history)
        });
        reading.await
    }
}

fn remembers(rules: &Rules, kind: CallKind, name: &str) -> bool {
    rules.sets().any(|rules| rules.remembers(kind, name))
}
