//! A file of agents, as `agents apply`, `agents test` and `replay` read it.

use std::path::Path;

use super::testing::{self, Test};
use crate::cli::client::{Object, Raw};
use crate::cli::{Failure, about, terminal};
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::id::Id;
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::http::Limits;
use crate::http::agent_runs::{AgentView, parse_new_agent};

/// An agent of the file, known to be valid.
pub struct Wanted {
    pub name: String,
    /// Without its `tests`, which no server sees.
    pub config: Json,
    pub edit: Edit,
    /// As the server would show it, with every default filled in.
    pub view: Json,
    pub warnings: Vec<String>,
    pub tests: Vec<Test>,
}

impl Wanted {
    pub fn warn(&self) {
        self.warnings.iter().for_each(|warning| terminal::note(format_args!("warning: {warning}")));
    }
}

/// Each document may be one entry, a list of them, or `{agents: [...]}`.
pub fn entries(documents: &[Json]) -> Vec<Raw<'_>> {
    let agents = documents.iter().map(Raw::of).flat_map(|document| match &document.members()[..] {
        [(name, agents)] if name == "agents" && agents.is_list() => agents.items(),
        _ if document.is_list() => document.items(),
        _ => vec![document],
    });
    agents.collect()
}

/// The whole file is checked before any of it is saved.
pub fn agents(path: &Path, documents: &[Json]) -> Result<Vec<Wanted>, Failure> {
    let mut all = Vec::<Wanted>::new();
    for (config, number) in entries(documents).into_iter().zip(1..) {
        let label = config.get("name").or(&format!("number {number}"));
        let fault = |problem: Failure| about(path)(format!("agent `{label}`: {problem}"));
        let wanted = preview(config).map_err(fault)?;
        if all.iter().any(|earlier| earlier.name == wanted.name) {
            return Err(fault("it is listed twice".into()));
        }
        all.push(wanted);
    }
    if all.is_empty() { Err(about(path)("it lists no agent")) } else { Ok(all) }
}

/// Reads an agent with the server's own code, so that a dry run means what a real one does.
fn preview(entry: Raw) -> Result<Wanted, Failure> {
    let tests = testing::read(entry.source())?;
    let config = Object::without(entry, &["tests"]).to_json();
    let (name, edit) = parse_new_agent(config.text(), Limits::NONE)?;
    let now = Timestamp::default();
    let blank = AgentConfig::unsaved(Id::none(), Id::none(), Id::none(), now);
    let (_, warnings) = edit.check(&blank)?;
    let agent = blank
        .edited(Edit { if_version: None, ..edit.clone().replacing() }, Id::none(), now)?
        .unwrap_or(blank);
    let view = Json::parse(&serde_json::to_string(&AgentView::from(&agent))?)?;
    Ok(Wanted { name, config, edit, view, warnings, tests })
}
