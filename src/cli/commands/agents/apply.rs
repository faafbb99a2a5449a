//! `checkrein agents apply`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::changes::{self, Change};
use crate::cli::client::{Object, Raw, array};
use crate::cli::commands::Context;
use crate::cli::{Exit, Failure, Outcome, about, files, terminal};
use crate::domain::agent::AgentConfig;
use crate::domain::guard::Toolbox;
use crate::domain::id::Id;
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::domain::tool_patch::patch;
use crate::http::Limits;
use crate::http::agent_runs::{AgentView, parse_new_agent};
#[derive(Args)]
pub struct Apply {
    /// One agent or a list of them; `-` is standard input
    file: PathBuf,
    /// Check the file and show what would change, but save nothing
    #[arg(long)]
    dry_run: bool,
    /// A dry run that exits with 3 if anything would change
    #[arg(long)]
    check: bool,
}

/// An agent of the file, known to be valid.
struct Wanted {
    name: String,
    config: Json,
    /// As the server would show it, with every default filled in.
    view: Json,
    warnings: Vec<String>,
}

/// Each document may be an agent, a list of them, or `{agents: [...]}`.
pub fn agents_in(documents: &[Json]) -> Vec<Raw<'_>> {
    let agents = documents.iter().map(Raw::of).flat_map(|document| match &document.members()[..] {
        [(name, agents)] if name == "agents" && agents.is_list() => agents.items(),
        _ if document.is_list() => document.items(),
        _ => vec![document],
    });
    agents.collect()
}

impl Apply {
    pub async fn run(self, context: &Context) -> Outcome {
        let (saves, mut results, mut differing) = (!self.dry_run && !self.check, Vec::new(), 0);
        for wanted in read(&self.file)? {
            let current = match context.api.get(&["agents", &wanted.name]).send().await {
                Err(problem) if problem.is("not_found") => None,
                // A name that is another agent's id finds that agent.
                found => Some(found?).filter(|agent| Raw::of(agent).get("name").is(&wanted.name)),
            };
            let (config, view) = (Raw::of(&wanted.config), Raw::of(&wanted.view));
            let changes = changes::of_agent(current.as_ref().map(Raw::of), view, config);
            // No one can read a secret back, so one that is given is always sent.
            let has_secret = config.get("webhook_secret").present().is_some();
            let mut is_changed = current.is_none() || !changes.is_empty();
            if saves && (is_changed || has_secret) {
                let saved = context.api.post(&["agents"]).body(config).send().await?;
                let version = |agent| Raw::of(agent).get("version").count();
                is_changed |= current.as_ref().and_then(version) != version(&saved);
            }
            let action = match (&current, is_changed) {
                (None, _) => "created",
                (_, true) => "updated",
                (_, false) => "unchanged",
            };
            differing += u64::from(is_changed);
            if !context.json {
                print(&wanted, action, &changes, saves)?;
            }
            let result = Object::new().text("name", &wanted.name).text("action", action);
            let result = result.json("changes", array(changes.iter().map(Change::to_json)));
            results.push(result.json("warnings", serde_json::json!(wanted.warnings)));
        }
        if context.json {
            terminal::line(Object::new().json("dry_run", !saves).json("agents", array(results)))?;
        }
        if self.check && differing > 0 {
            let agents = terminal::counted(differing, "agent");
            return Err(Exit::CheckFailed.because(format!("{agents} would change")));
        }
        Ok(())
    }
}

fn print(wanted: &Wanted, action: &str, changes: &[Change], saved: bool) -> Outcome {
    let would = if saved || action == "unchanged" { "" } else { "would be " };
    terminal::line(format_args!("{}: {would}{action}", wanted.name))?;
    changes.iter().try_for_each(|change| terminal::line(format_args!("  {change}")))?;
    wanted.warnings.iter().for_each(|warning| terminal::note(format_args!("warning: {warning}")));
    Ok(())
}

/// The whole file is checked before any of it is saved.
fn read(path: &Path) -> Result<Vec<Wanted>, Failure> {
    let (documents, mut all) = (files::documents(path)?, Vec::<Wanted>::new());
    for (config, number) in agents_in(&documents).into_iter().zip(1..) {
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
fn preview(config: Raw) -> Result<Wanted, Failure> {
    let (name, edit) = parse_new_agent(config.source(), Limits::NONE)?;
    let now = Timestamp::default();
    let blank = AgentConfig::unsaved(Id::none(), Id::none(), Id::none(), now);
    let agent = blank.edited(edit.replacing(), Id::none(), now)?.unwrap_or(blank);
    let warnings = Toolbox::compile(agent.tools.clone())?.warnings().to_vec();
    if let Some(shadow) = &agent.agent.settings.shadow {
        let (tools, problem) = patch(&agent.tools, &shadow.patches, "shadow_tools");
        problem.map_or(Ok(()), Err)?;
        Toolbox::compile(tools)?;
    }
    let view = Json::parse(&serde_json::to_string(&AgentView::from(&agent))?)?;
    Ok(Wanted { name, config: config.to_json(), view, warnings })
}
