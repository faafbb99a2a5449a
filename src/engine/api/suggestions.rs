//! What an agent's recorded calls say about its tools and the rules that they could have.

use std::collections::BTreeMap;
use std::ops::Range;

use super::recorded::{each_run, read_trace};
use crate::domain::access::{Administer, May, Oversee};
use crate::domain::agent::Agent;
use crate::domain::id::Id;
use crate::domain::json::shorten;
use crate::domain::replay::RunReader;
use crate::domain::step::StepKind;
use crate::domain::suggestion::{Learner, Room, Suggestion};
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Result};

/// A page shows them and follows its project live, so only the start of a few runs is read.
const SAMPLED_RUNS: u64 = 25;
const SAMPLED_NAME_CHARS: usize = 80;

impl Engine {
    /// From the runs and executions that started in `span`. Like a replay, it reads only the store.
    pub async fn suggest(
        &self,
        caller: May<Administer>,
        agent: &Agent,
        span: Range<Timestamp>,
        room: Room,
    ) -> Result<Suggestion> {
        let id = agent.id;
        if agent.project != caller.project {
            return Err(id.not_found().into());
        }
        let _ticket = self.admit(Lane::Read).await?;
        let saved = self.core.directory.agent(id)?.published();
        saved.compile_rules(self).await?;
        self.catch_up().await?;
        let store = self.core.store.clone();
        self.background_job(move || {
            let mut learner = Learner::new(&saved.rules().enforced);
            each_run(&store, id, span, |trace, views| {
                learner.start_run(&trace.run);
                read_trace(&mut RunReader::of_all_calls(&trace.run.run), trace, views, |reader| {
                    reader.take().for_each(|(at, recorded)| learner.add(at, recorded));
                    Ok(())
                })
            })?;
            Ok(learner.finish(room))
        })
        .await
    }

    /// The tools that the agent's newest runs called, with how often.
    pub async fn tools_in_use(
        &self,
        caller: May<Oversee>,
        agent: &Agent,
    ) -> Result<BTreeMap<String, u64>> {
        let id = agent.id;
        if agent.project != caller.project {
            return Err(id.not_found().into());
        }
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| {
            let mut calls = BTreeMap::<String, u64>::new();
            for ordinal in view.newest_of_agent(id, SAMPLED_RUNS)? {
                let run = view.run_at(ordinal)?.filter(|run| run.run.trace_length > 0);
                let Some(run) = run else { continue };
                for step in view.steps(run.run.id, 0)? {
                    let name = step.report.tool_name.as_ref();
                    if let Some(name) = name.filter(|_| step.report.kind == StepKind::ToolCall) {
                        *calls
                            .entry(shorten(name, SAMPLED_NAME_CHARS).into_owned())
                            .or_default() += 1;
                    }
                }
            }
            Ok(calls)
        })
        .await
    }
}
