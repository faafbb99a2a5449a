//! Saving, changing and reading agents.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Administer, Caller, Kill, May, Read};
use crate::domain::agent::{Agent, AgentConfig, Edit, SavedAgent};
use crate::domain::guard::{RuleSet, Rules, Toolbox};
use crate::domain::id::{AgentId, Id, KeyId, ProjectId};
use crate::domain::record::{Change, Idempotency};
use crate::engine::agent::{AgentActor, AgentHandle, ConfigSize};
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::live::signals::Signal;
use crate::engine::mailbox::Reply;
use crate::engine::{Engine, Listing, Result, Window};
use crate::memory::Use;

pub const STILL_KILLED: &str = "the agent stays killed: to turn its kill switch off, send a PATCH \
    with only `kill_switch: false`, or run `checkrein agents revive`";

/// An edit that is ready for the actor: its tools, if it has any, are known to compile.
struct Prepared {
    edit: Edit,
    toolbox: Option<Toolbox>,
    warnings: Vec<String>,
    by: KeyId,
    idempotency: Option<Idempotency>,
}

impl Engine {
    /// Creates the agent called `name`, or replaces its config and undeletes it.
    pub async fn save_agent(
        &self,
        caller: May<Administer>,
        name: String,
        edit: Edit,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        self.upsert_agent(caller, name, edit.replacing(), idempotency).await
    }

    /// Creates or undeletes the agent called `name`, and changes only what `edit` gives. It never
    /// turns the kill switch off.
    pub async fn upsert_agent(
        &self,
        caller: May<Administer>,
        name: String,
        edit: Edit,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        let edit = Edit { name: Some(name.clone()), deleted: Some(false), ..edit };
        let (ticket, prepared) = self
            .prepare(
                (caller.project, caller.key),
                edit,
                self.core.directory.agent_named(caller.project, &name).as_deref(),
                idempotency,
            )
            .await?;
        let save = self.ask_project(caller.project, ticket, async move |_, engine| {
            let known = engine.core.directory.agent_named(caller.project, &name);
            let handle = known.unwrap_or_else(|| {
                let now = engine.now();
                let id = engine.core.ids.mint(now);
                let config = AgentConfig::unsaved(id, caller.project, caller.key, now);
                AgentHandle::new(
                    config,
                    &engine.memory_of(caller.project),
                    engine.core.options.timezone,
                )
            });
            engine.edit_and_list(&handle, prepared).await
        });
        self.with_brakes_applied(save.await?).await
    }

    /// Changes only what `edit` gives. `agent` is an id or a name.
    pub async fn edit_agent(
        &self,
        caller: May<Administer>,
        agent: &str,
        edit: Edit,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        self.edit_as(*caller, agent, edit, idempotency).await
    }

    /// The one edit that an approver may make too.
    pub async fn kill_agent(
        &self,
        caller: May<Kill>,
        agent: &str,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        let saved = self.edit_as(*caller, agent, Edit::kill_switch(true), idempotency).await?;
        Ok(SavedAgent { config: saved.config.shown_to(caller.role), ..saved })
    }

    async fn edit_as(
        &self,
        caller: Caller,
        agent: &str,
        edit: Edit,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        let handle = self.core.directory.find_agent(&caller, agent)?;
        let (ticket, prepared) =
            self.prepare((caller.project, caller.key), edit, Some(&handle), idempotency).await?;
        let Some(name) = prepared.edit.name.clone() else {
            let saved = self.edit(&handle, ticket, prepared).durable(self).await?;
            return self.with_brakes_applied(saved).await;
        };
        let rename = self.ask_project(caller.project, ticket, async move |_, engine| {
            let holder = engine.core.directory.agent_named(caller.project, &name);
            if holder.is_some_and(|holder| !Arc::ptr_eq(&holder, &handle)) {
                return Err(Error::NameTaken(name).into());
            }
            engine.edit_and_list(&handle, prepared).await
        });
        self.with_brakes_applied(rename.await?).await
    }

    /// For an edit that leaves the name and the kill switch alone.
    pub(super) async fn edit_in_place(
        &self,
        handle: &AgentHandle,
        by: KeyId,
        edit: Edit,
    ) -> Result<SavedAgent> {
        let (ticket, prepared) = self
            .prepare((handle.published().config.agent.project, by), edit, Some(handle), None)
            .await?;
        self.edit(handle, ticket, prepared).durable(self).await
    }

    fn edit(&self, handle: &AgentHandle, ticket: Ticket, prepared: Prepared) -> Reply<SavedAgent> {
        handle.ask(self, ticket, async move |actor, engine| actor.edit(engine, prepared).await)
    }

    async fn with_brakes_applied(&self, saved: SavedAgent) -> Result<SavedAgent> {
        let agent = &saved.config.agent;
        if agent.settings.kill_switch && agent.settings.endpoint.is_some() {
            self.cancel_killed_executions(agent.project, agent.id).await?;
        }
        Ok(saved)
    }

    /// It starts no more runs; its running ones stay guarded.
    pub async fn delete_agent(
        &self,
        caller: May<Administer>,
        agent: &str,
        idempotency: Option<Idempotency>,
    ) -> Result<SavedAgent> {
        let edit = Edit { deleted: Some(true), ..Edit::default() };
        self.edit_agent(caller, agent, edit, idempotency).await
    }

    pub async fn agent(&self, caller: May<Read>, agent: &str) -> Result<AgentConfig> {
        let config = self.agent_even_if_deleted(caller, agent).await?;
        match config.agent.settings.deleted {
            true => Err(Error::not_found("agent", agent).into()),
            false => Ok(config),
        }
    }

    pub async fn agent_even_if_deleted(
        &self,
        caller: May<Read>,
        agent: &str,
    ) -> Result<AgentConfig> {
        let published = self.core.directory.find_agent(&caller, agent)?.published();
        self.core.log.wait(published.seq).await?;
        Ok(published.config.clone().shown_to(caller.role))
    }

    /// Newest first.
    pub async fn agents(&self, caller: May<Read>) -> Result<Vec<AgentConfig>> {
        let mut all: Vec<_> = self.core.directory.agents().iter().map(|a| a.published()).collect();
        all.retain(|published| caller.reaches_agent(&published.config.agent));
        self.core.log.wait(all.iter().map(|published| published.seq).max().unwrap_or(0)).await?;
        all.retain(|published| !published.config.agent.settings.deleted);
        all.sort_by_key(|published| Reverse(published.config.agent.id.ordinal()));
        Ok(all.iter().map(|published| published.config.clone().shown_to(caller.role)).collect())
    }

    /// Its present name. The id must come from something that the caller has been given.
    pub fn agent_name(&self, id: AgentId) -> String {
        let agent = self.core.directory.agent(id);
        agent.map(|agent| agent.published().config.agent.settings.name.clone()).unwrap_or_default()
    }

    pub async fn agent_versions(
        &self,
        caller: May<Read>,
        agent: &str,
        window: Window,
    ) -> Result<Listing<AgentConfig>> {
        let _ticket = self.admit(Lane::Read).await?;
        let id: AgentId = self.agent_even_if_deleted(caller, agent).await?.agent.id;
        self.list(
            move |view| view.agent_versions(id, window),
            move |view, version| Ok(Some(view.agent_version(id, version)?.shown_to(caller.role))),
        )
        .await
    }

    pub async fn agent_version(
        &self,
        caller: May<Read>,
        agent: &str,
        version: u64,
    ) -> Result<AgentConfig> {
        let _ticket = self.admit(Lane::Read).await?;
        let Agent { id, version: latest, .. } =
            self.agent_even_if_deleted(caller, agent).await?.agent;
        if !(1..=latest).contains(&version) {
            return Err(Error::not_found("version", &version.to_string()).into());
        }
        self.query(move |view| Ok(view.agent_version(id, version)?.shown_to(caller.role))).await
    }

    /// The rules that `agent` enforces now.
    pub async fn rules(&self, caller: May<Read>, agent: &str) -> Result<RuleSet> {
        let published = self.core.directory.find_agent(&caller, agent)?.published();
        Ok(published.compile_rules(self).await?.enforced.clone())
    }

    /// Compiles before any actor is involved, so that a kill switch never queues behind it.
    async fn prepare(
        &self,
        (project, by): (ProjectId, KeyId),
        edit: Edit,
        agent: Option<&AgentHandle>,
        idempotency: Option<Idempotency>,
    ) -> Result<(Ticket, Prepared)> {
        let stops = edit.kill_switch == Some(true) || edit.deleted == Some(true);
        let ticket = self.admit(if stops { Lane::Urgent } else { Lane::Write }).await?;
        let (mut toolbox, mut warnings) = (None, Vec::new());
        if edit.has_documents() {
            let (edit, none) =
                (edit.clone(), || AgentConfig::unsaved(Id::none(), Id::none(), by, self.now()));
            let current = agent.map_or_else(none, |agent| agent.published().config.clone());
            (toolbox, warnings) = self.compile(project, move || edit.check(&current)).await??;
        }
        Ok((ticket, Prepared { edit, toolbox, warnings, by, idempotency }))
    }

    /// For the project actor, which alone changes names.
    async fn edit_and_list(&self, handle: &Arc<AgentHandle>, edit: Prepared) -> Result<SavedAgent> {
        let former_name = handle.published().config.agent.settings.name.clone();
        let saved = self.edit(handle, Ticket::EXEMPT, edit).early().await.0?;
        self.core.directory.publish_agent(handle, Some(former_name));
        Ok(saved)
    }
}

impl AgentActor {
    async fn edit(&mut self, engine: &Engine, prepared: Prepared) -> Result<SavedAgent> {
        let Prepared { edit, toolbox, mut warnings, by, idempotency } = prepared;
        if let Some(first) = self.journal.first_answer(engine, idempotency).await? {
            return Ok(first);
        }
        let (current, now) = (self.published.load_full(), engine.now());
        let expects_to_run = edit.kill_switch.map_or(edit.deleted == Some(false), |on| !on);
        let edited = current.config.edited(edit, by, now)?;
        if expects_to_run && edited.as_ref().unwrap_or(&current.config).agent.settings.kill_switch {
            warnings.push(STILL_KILLED.into());
        }
        let Some(config) = edited else {
            return Ok(SavedAgent { config: current.config.clone(), created: false, warnings });
        };
        let has_new_tools = config.agent.tools_version == config.agent.version;
        let size = ConfigSize::of(&config, (!has_new_tools).then_some(self.size));
        let (old, new) = (&current.config.agent, &config.agent);
        let stops = |own: &Agent| [own.settings.kill_switch, own.settings.deleted];
        // Stopping an agent never fails for want of memory.
        if old.version == 0 || !stops(old).into_iter().zip(stops(new)).any(|(was, is)| is && !was) {
            let more = size.bytes().saturating_sub(self.size.bytes());
            self.charge.account().has_room(Use::Agents, more)?;
        }
        if !Rules::are_same(&current.config, &config) {
            let own = config.clone();
            engine
                .core
                .watched
                .set(&config.agent, engine.compute(move || own.watched_tools()).await?);
        }
        let saved =
            SavedAgent { created: config.agent.version == 1, config: config.clone(), warnings };
        let tools = has_new_tools.then(|| config.tools.clone());
        let change = Change::AgentSaved { agent: Box::new(config.agent.clone()), tools };
        engine.commit_agent((old, &saved.config.agent), change, |change| {
            self.journal.commit(engine, config.agent.project, now, change, idempotency, &saved)
        });
        self.size = size;
        self.charge.force(size.bytes());
        self.published.store(Arc::new(current.next(config, self.journal.last, toolbox)));
        engine.core.signals.raise(Signal::AgentEdited(current.config.agent.id));
        engine.agent_published(old, &saved.config.agent);
        engine.discard(current);
        Ok(saved)
    }
}
