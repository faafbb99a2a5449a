//! Reading what runs share: counters, balances, holds and families.

use std::ops::Range;

use super::Error;
use super::index::{Tag, Window, select};
use super::tables::{
    BOOKS, COUNTERS, HOLDS, Key, RUN_SCHEMAS, RUNS, Rows, TALLIES_OF_RUNS, TOKEN_BUCKETS, View,
    ZONE_CHANGES,
};
use crate::domain::counter::{Bucket, Counters, Tallies, ZoneChange};
use crate::domain::guard::ToolSchema;
use crate::domain::id::{AgentId, Id, RunId};
use crate::domain::run::{Group, Hold, Phase, Run};
use crate::domain::spending::{Balances, owner_hash};
use crate::domain::time::Timestamp;

pub(super) fn bucket_key(agent: AgentId, bucket: Bucket) -> Key {
    Key::of(agent).and(bucket.period as u64).and(bucket.start.millis())
}

impl View {
    pub fn counters(&self, agent: AgentId) -> Result<Counters, Error> {
        let mut counters = Counters::default();
        for (bucket, counter, used) in self.all(COUNTERS, Key::of(agent))? {
            *counters.calendar.entry(bucket, counter) = used;
        }
        for bucket in self.all(TOKEN_BUCKETS, Key::of(agent))? {
            counters.buckets.take(bucket);
        }
        Ok(counters)
    }

    pub fn balances(&self, agent: AgentId) -> Result<Balances, Error> {
        let mut balances = Balances::default();
        for row in self.scan(BOOKS, Key::of(agent).prefix())? {
            let (key, (bucket, subject, balance)) = row?;
            match key.0.last_chunk() {
                Some(&owner) if subject.is_none() && owner != owner_hash(None) => {
                    *balances.unnamed.entry(bucket, owner) = balance;
                }
                _ => *balances.named.entry(bucket, subject) = balance,
            }
        }
        Ok(balances)
    }

    /// Whether this balance has lost its subject's name, with the subject's last run.
    pub fn is_unnamed(&self, agent: AgentId, bucket: Bucket, subject: &str) -> Result<bool, Error> {
        let key = bucket_key(agent, bucket).and_bytes(&owner_hash(Some(subject)));
        Ok(self.get(BOOKS, &key)?.is_some_and(|(_, name, _)| name.is_none()))
    }

    /// Oldest first.
    pub fn zone_changes(&self) -> Result<Vec<ZoneChange>, Error> {
        self.all(ZONE_CHANGES, Key::EMPTY)
    }

    pub fn run_tallies(&self, run: RunId) -> Result<Tallies, Error> {
        Ok(Tallies(self.all(TALLIES_OF_RUNS, Key::of(run))?.into_iter().collect()))
    }

    pub fn holds(&self, run: RunId) -> Result<Vec<Hold>, Error> {
        Ok(self.all(HOLDS, Key::of(run))?.into_iter().map(|(_, hold)| hold).collect())
    }

    /// Of every run.
    pub fn open_holds(&self) -> Result<Vec<(RunId, Hold)>, Error> {
        self.all(HOLDS, Key::EMPTY)
    }

    pub fn run_schemas(&self, run: RunId) -> Result<Option<Vec<ToolSchema>>, Error> {
        self.get(RUN_SCHEMAS, &Key::of(run))
    }

    pub fn running_descendants(&self, run: RunId) -> Result<Vec<RunId>, Error> {
        let tags = [Tag::RunBelow(run.ordinal()), Tag::RunIn(Phase::Running)];
        let found = select(self, &tags, Window::ALL)?;
        Ok(found.load(|key| Ok(self.require(RUNS, &key)?.run.id))?.items)
    }

    /// The runs and executions of a family or a session, oldest first.
    pub fn members(&self, group: Group) -> Result<Vec<Run>, Error> {
        let tagged = |tag| Ok::<_, Error>(select(self, &[tag], Window::ALL)?.items);
        let mut ordinals = Vec::new();
        match group {
            Group::Session(_, name) => {
                ordinals.extend(tagged(Tag::RunInSession(name))?);
                ordinals.extend(tagged(Tag::ExecutionInSession(name))?);
            }
            Group::Family(root) => {
                let mut parents = vec![root.ordinal()];
                ordinals.extend(self.run_row(root)?.map(|_| root.ordinal()));
                ordinals.extend(tagged(Tag::RunBelow(root.ordinal()))?);
                while let Some(parent) = parents.pop() {
                    let subagents = tagged(Tag::ExecutionSpawnedBy(parent))?;
                    ordinals.extend(&subagents);
                    parents.extend(subagents);
                }
            }
        }
        ordinals.sort_unstable();
        ordinals.dedup();
        let runs = ordinals.into_iter().map(|ordinal| self.bare_run_at(ordinal));
        runs.filter(|run| run.as_ref().map_or(true, |run| run.groups().any(|own| own == group)))
            .collect()
    }

    /// Its runs and executions that started in this span, oldest first.
    pub fn ordinals_of_agent(
        &self,
        agent: AgentId,
        span: Range<Timestamp>,
    ) -> Result<Vec<u64>, Error> {
        let mut ordinals = Vec::new();
        for tag in [Tag::RunOfAgent, Tag::ExecutionOfAgent] {
            ordinals.extend(self.started_in(&[tag(agent.ordinal())], &span, Window::ALL)?.items);
        }
        ordinals.sort_unstable();
        Ok(ordinals)
    }

    /// At most so many of the agent's runs, and as many of its executions.
    pub fn newest_of_agent(&self, agent: AgentId, most: u64) -> Result<Vec<u64>, Error> {
        let (ever, window) = (Timestamp::default()..Timestamp::MAX, Window { skip: 0, take: most });
        let newest = |tag| self.started_in(&[tag], &ever, window).map(|page| page.items);
        let runs = newest(Tag::RunOfAgent(agent.ordinal()))?;
        Ok([runs, newest(Tag::ExecutionOfAgent(agent.ordinal()))?].concat())
    }
}
