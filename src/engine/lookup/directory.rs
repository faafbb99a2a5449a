//! What project actors publish, so that a request finds its key and agent without a message.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::pricing::ProjectPrices;
use crate::domain::Error;
use crate::domain::access::{Caller, Key, KeyHash, Project};
use crate::domain::id::{AgentId, Id, KeyId, ProjectId, RunId};
use crate::domain::run::Status;
use crate::domain::session::Sessions;
use crate::domain::spending::Subject;
use crate::engine::agent::AgentHandle;
use crate::engine::api::People;
use crate::engine::mailbox::Mailbox;
use crate::engine::project::ProjectActor;

#[derive(Default)]
pub(in crate::engine) struct Directory {
    /// Of the projects that have needed a price since the start.
    pub prices: RwLock<HashMap<ProjectId, Arc<ProjectPrices>>>,
    projects: RwLock<HashMap<ProjectId, Arc<Mailbox<ProjectActor>>>>,
    /// Oldest first.
    pub project_names: RwLock<Vec<Project>>,
    pub people: RwLock<People>,
    pub sessions: RwLock<Sessions>,
    keys: RwLock<Keys>,
    agents: RwLock<HashMap<AgentId, Arc<AgentHandle>>>,
    names: RwLock<HashMap<String, HashMap<ProjectId, Arc<AgentHandle>>>>,
}

#[derive(Default)]
struct Keys {
    callers: HashMap<KeyHash, Caller>,
    /// Expired ones too, until they are revoked.
    unrevoked: HashMap<KeyId, Key>,
    /// Those of `unrevoked` that are for one run.
    of_runs: HashMap<RunId, RunKeys>,
}

#[derive(Default)]
struct RunKeys {
    ids: Vec<KeyId>,
    is_halted: bool,
}

impl Keys {
    fn remove(&mut self, id: KeyId) {
        let Some(key) = self.unrevoked.remove(&id) else { return };
        self.callers.remove(&key.hash);
        if let Some(Entry::Occupied(mut of_run)) = key.run.map(|run| self.of_runs.entry(run)) {
            of_run.get_mut().ids.retain(|other| *other != id);
            if of_run.get().ids.is_empty() {
                of_run.remove();
            }
        }
    }
}

impl Directory {
    pub fn add_project(&self, project: Project, actor: ProjectActor) {
        self.projects.write().insert(project.id, Arc::new(Mailbox::new(actor)));
        self.project_names.write().push(project);
    }

    pub fn project(&self, id: ProjectId) -> Result<Arc<Mailbox<ProjectActor>>, Error> {
        self.projects.read().get(&id).cloned().ok_or_else(|| id.not_found())
    }

    pub fn first_project(&self) -> Option<ProjectId> {
        self.projects.read().keys().copied().min_by_key(|id| id.ordinal())
    }

    /// Makes a key usable, or unusable if it is revoked.
    pub fn publish_key(&self, key: &Key) {
        let mut keys = self.keys.write();
        if key.revoked_at.is_some() {
            return keys.remove(key.id);
        }
        keys.unrevoked.insert(key.id, key.clone());
        keys.callers.insert(key.hash, key.caller());
        if let Some(run) = key.run {
            keys.of_runs.entry(run).or_default().ids.push(key.id);
        }
    }

    /// Brings a run's keys in line with its status, which is `None` once it is erased. Gives
    /// whether that has made any unusable.
    ///
    /// A halted run keeps its keys: their holder must learn why it stopped and report what it has
    /// spent, and the run may be resumed.
    pub fn follow_run(&self, run: RunId, status: Option<Status>) -> bool {
        if !self.keys.read().of_runs.contains_key(&run) {
            return false;
        }
        let mut keys = self.keys.write();
        let Some(of_run) = keys.of_runs.get_mut(&run) else { return false };
        if let Some(status @ (Status::Running | Status::Halted(_))) = status {
            of_run.is_halted = status != Status::Running;
            return false;
        }
        of_run.ids.clone().into_iter().for_each(|id| keys.remove(id));
        true
    }

    /// Only for a run that has a key of its own.
    pub fn is_halted(&self, run: RunId) -> bool {
        self.keys.read().of_runs.get(&run).is_some_and(|of_run| of_run.is_halted)
    }

    pub fn caller(&self, hash: &KeyHash) -> Option<Caller> {
        self.keys.read().callers.get(hash).copied()
    }

    /// A person is never revoked: their role is looked up for each request.
    pub fn is_revoked(&self, key: KeyId) -> bool {
        let is_key = self.keys.read().unrevoked.contains_key(&key);
        !is_key && self.people.read().get(key).is_none()
    }

    pub fn key(&self, id: KeyId) -> Result<Key, Error> {
        self.keys.read().unrevoked.get(&id).cloned().ok_or_else(|| id.not_found())
    }

    /// See [`Key::subject_for`].
    pub fn subject_for(
        &self,
        caller: &Caller,
        stated: Option<Subject>,
    ) -> Result<Option<Subject>, Error> {
        if caller.agent.is_none() {
            return Ok(stated);
        }
        match self.keys.read().unrevoked.get(&caller.key) {
            Some(key) => key.subject_for(stated),
            None => Err(Error::Forbidden("this key is no longer valid".into())),
        }
    }

    /// Lists an agent under its present name, and no longer under `former_name`.
    pub fn publish_agent(&self, handle: &Arc<AgentHandle>, former_name: Option<String>) {
        let published = handle.published();
        let agent = &published.config.agent;
        self.agents.write().insert(agent.id, handle.clone());
        let mut names = self.names.write();
        if let Some(Entry::Occupied(mut holders)) = former_name.map(|name| names.entry(name)) {
            holders.get_mut().remove(&agent.project);
            if holders.get().is_empty() {
                holders.remove();
            }
        }
        names.entry(agent.settings.name.clone()).or_default().insert(agent.project, handle.clone());
    }

    pub fn agent(&self, id: AgentId) -> Result<Arc<AgentHandle>, Error> {
        self.agents.read().get(&id).cloned().ok_or_else(|| id.not_found())
    }

    pub fn agent_named(&self, project: ProjectId, name: &str) -> Option<Arc<AgentHandle>> {
        self.names.read().get(name)?.get(&project).cloned()
    }

    /// Of every project.
    pub fn agents_named(&self, name: &str) -> Vec<Arc<AgentHandle>> {
        self.names.read().get(name).into_iter().flat_map(|all| all.values().cloned()).collect()
    }

    /// By id, or else by name. Deleted agents are found too.
    pub fn find_agent(&self, caller: &Caller, text: &str) -> Result<Arc<AgentHandle>, Error> {
        let is_reached =
            |handle: &Arc<AgentHandle>| caller.reaches_agent(&handle.published().config.agent);
        let by_id = text.parse().and_then(|id| self.agent(id)).ok().filter(is_reached);
        let found = by_id.or_else(|| self.agent_named(caller.project, text).filter(is_reached));
        match (found, caller.agent) {
            (Some(found), _) => Ok(found),
            (None, None) => Err(Error::not_found("agent", text)),
            // The same whether or not the other agent exists.
            (None, Some(own)) => {
                let own = self.agent(own)?.published();
                let name = &own.config.agent.settings.name;
                Err(Error::Forbidden(format!("this key is only for agent `{name}`")))
            }
        }
    }

    pub fn agents(&self) -> Vec<Arc<AgentHandle>> {
        self.agents.read().values().cloned().collect()
    }
}
