//! The tools whose calls other agents' rules may ask about before they are logged.
//!
//! A fact that spans a family or a session is in doubt while a call of its tool has no result,
//! whichever agent made the call. So every agent of the project records those calls when it allows
//! them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;

use crate::domain::agent::Agent;
use crate::domain::guard::Sources;
use crate::domain::id::{AgentId, ProjectId};

type ByAgent = HashMap<AgentId, Arc<Sources>>;

#[derive(Default)]
pub(in crate::engine) struct Watched(ArcSwap<HashMap<ProjectId, Arc<ByAgent>>>);

impl Watched {
    pub fn set(&self, agent: &Agent, tools: Option<Sources>) {
        let is_listed =
            self.0.load().get(&agent.project).is_some_and(|own| own.contains_key(&agent.id));
        let Some(tools) = tools.map(|tools| Some(Arc::new(tools))).or(is_listed.then_some(None))
        else {
            return;
        };
        self.0.rcu(|all| {
            let mut all = HashMap::clone(all);
            let of_project = Arc::make_mut(all.entry(agent.project).or_default());
            match tools.clone() {
                Some(tools) => of_project.insert(agent.id, tools),
                None => of_project.remove(&agent.id),
            };
            all
        });
    }

    pub fn includes(&self, project: ProjectId, tool: &str) -> bool {
        let all = self.0.load();
        all.get(&project).is_some_and(|own| own.values().any(|tools| tools.may_be(tool)))
    }
}
