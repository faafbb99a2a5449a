//! Replaying a run, or all of an agent's, under other rules.

use std::ops::Range;
use std::sync::Arc;

use super::LazyView;
use super::recorded::{Views, each_run, read_trace};
use crate::domain::Error;
use crate::domain::access::{Administer, May, Oversee};
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::guard::RuleSet;
use crate::domain::id::{AgentId, Id, ReplayId, RunId};
use crate::domain::record::Idempotency;
use crate::domain::replay::{Against, Reach, Replay, ReplayReport, Replayer, Selection, Unlisted};
use crate::domain::run::{Run, RunEvent};
use crate::domain::time::Timestamp;
use crate::domain::tool_patch::{ToolPatch, patch};
use crate::engine::limits::admission::Lane;
use crate::engine::run::stored_updates;
use crate::engine::{Engine, Listing, Result, Trace, Window};
use crate::memory::{Charge, Use};
use crate::store::{Store, View};

/// The rules that a replay tries, and what it compares them with.
pub struct ReplayPlan {
    pub config: AgentConfig,
    /// To its tools.
    pub patches: Vec<ToolPatch>,
    pub against: Against,
}

impl Engine {
    /// Judges the run's calls again, and keeps the report.
    pub async fn replay(
        &self,
        caller: May<Administer>,
        run: RunId,
        plan: ReplayPlan,
        idempotency: Option<Idempotency>,
    ) -> Result<Arc<Replay>> {
        let trace = self.trace(caller.read(), run).await?;
        let ticket = self.admit(Lane::Write).await?;
        let (agent, project) = (plan.config.agent.id, caller.project);
        let recorded_by = trace.run.run.agent;
        let judge = move |replayer: &mut Replayer, store: &Store, charge: &mut Charge| {
            add_trace(replayer, &trace, |other| other.id == run, &mut Views::of(store), charge)
        };
        let (report, _) =
            self.judge_again(plan, recorded_by, Reach::OneRun, Selection::ALL, judge).await?;
        let saving = self.ask_run(Some(*caller), run, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(first);
            }
            actor.decide(engine, idempotency, |_, context| {
                let (id, created_at) = (context.ids.mint(context.now), context.now);
                let replay = Arc::new(Replay { id, project, run, agent, created_at, report });
                Ok((vec![RunEvent::Replayed(replay.clone())], replay))
            })
        });
        saving.durable(self).await
    }

    /// The same for every run and execution of the agent that started in `span`. It reads only the
    /// store and keeps nothing, so no live call waits for it.
    pub async fn replay_agent(
        &self,
        caller: May<Administer>,
        plan: ReplayPlan,
        span: Range<Timestamp>,
        selection: Selection,
    ) -> Result<(ReplayReport, Unlisted)> {
        let agent = plan.config.agent.id;
        if plan.config.agent.project != caller.project {
            return Err(agent.not_found().into());
        }
        let _ticket = self.admit(Lane::Read).await?;
        let judge = move |replayer: &mut Replayer, store: &Store, charge: &mut Charge| {
            let is_judged = |run: &Run| run.agent == agent && span.contains(&run.started_at);
            each_run(store, agent, span.clone(), |trace, views| {
                add_trace(replayer, trace, is_judged, views, charge)
            })
        };
        self.judge_again(plan, agent, Reach::AllRuns, selection, judge).await
    }

    /// The calls were made by `recorded_by`, whose rules are the ones in force.
    async fn judge_again(
        &self,
        ReplayPlan { config, patches, against }: ReplayPlan,
        recorded_by: AgentId,
        reach: Reach,
        selection: Selection,
        judge: impl FnOnce(&mut Replayer, &Store, &mut Charge) -> Result<()> + Send + 'static,
    ) -> Result<(ReplayReport, Unlisted)> {
        let mut charge = self.memory_of(config.agent.project).empty(Use::Requests);
        let stored = self.core.directory.agent(config.agent.id)?.published();
        let saved = self.core.directory.agent(recorded_by)?.published();
        let (zone, recorded_in) =
            (config.agent.timezone(self.core.options.timezone), saved.calendar);
        let calendar = if zone == recorded_in.zone { recorded_in } else { zone.into() };
        if against == Against::Rules {
            saved.compile_rules(self).await?;
        }
        let compiling = self.compile(config.agent.project, move || {
            let (settings, (tools, problem)) =
                (&config.agent.settings, patch(&config.tools, &patches, "tools"));
            problem.map_or(Ok(()), Err)?;
            let bundle = Some(settings.bundle.clone())
                .filter(|own| *own != stored.config.agent.settings.bundle);
            let (tools, policies) = (Some(tools), Some(settings.policies.clone()));
            let (toolbox, _) =
                Edit { tools, policies, bundle, ..Edit::default() }.check(&stored.config)?;
            let toolbox = Arc::new(toolbox.expect("the edit gives tools"));
            Ok::<_, Error>(RuleSet::compile(settings, toolbox, calendar))
        });
        let tried = compiling.await??;
        self.catch_up().await?;
        let store = self.core.store.clone();
        self.background_job(move || {
            let in_force = (against == Against::Rules).then(|| &saved.rules().enforced);
            let mut replayer = Replayer::new(&tried, in_force, recorded_in, reach, selection);
            judge(&mut replayer, &store, &mut charge)?;
            Ok(replayer.finish())
        })
        .await
    }

    pub async fn saved_replay(&self, caller: May<Oversee>, id: ReplayId) -> Result<Replay> {
        let _ticket = self.admit(Lane::Read).await?;
        let found = self.query(move |view| view.replay(id)).await?;
        Ok(found.filter(|replay| replay.project == caller.project).ok_or_else(|| id.not_found())?)
    }

    pub async fn replays(
        &self,
        caller: May<Oversee>,
        run: RunId,
        window: Window,
    ) -> Result<Listing<Replay>> {
        self.run(caller.read(), run).await?;
        let _ticket = self.admit(Lane::Read).await?;
        self.list(move |view| view.replay_ordinals(run, window), View::replay_at).await
    }
}

/// `is_judged` says which other runs the replay adds.
fn add_trace(
    replayer: &mut Replayer,
    trace: &Trace,
    is_judged: impl Fn(&Run) -> bool,
    views: &mut Views,
    charge: &mut Charge,
) -> Result<()> {
    let (run, memory) = (&trace.run.run, charge.account().clone());
    for group in replayer.unopened_groups(run) {
        let (judged, others): (Vec<_>, _) =
            views.recent()?.members(group)?.into_iter().partition(&is_judged);
        let (mut events, wanted) = (Vec::new(), |kind, name: &str| replayer.remembers(kind, name));
        for other in others {
            stored_updates(&mut LazyView::of_store(views.store), other, &memory, wanted, |own| {
                charge.grow(own.bytes())?;
                events.extend(own.event);
                Ok(())
            })?;
        }
        replayer.open_group(group, judged.len(), events);
    }
    let (mut reader, held) = (replayer.reader(run), replayer.bytes());
    read_trace(&mut reader, trace, views, |reader| hold(charge, held + reader.bytes()))?;
    replayer.add(trace.run.clone(), reader);
    hold(charge, replayer.bytes())
}

fn hold(charge: &mut Charge, bytes: usize) -> Result<()> {
    let (why, cure) = ("this replay needs more memory than is free", "replay a shorter period");
    Ok(charge.resize(bytes).map_err(|full| full.because(why, cure))?)
}
