//! `checkrein agents apply`.

use std::path::PathBuf;

use clap::Args;

use super::changes::{self, Change};
use super::file::{self, Wanted};
use super::testing;
use crate::cli::client::{Object, Raw, array};
use crate::cli::commands::Context;
use crate::cli::{CommandResult, Exit, files, terminal};
use crate::engine::STILL_KILLED;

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

impl Apply {
    pub async fn run(self, context: &Context) -> CommandResult {
        let (saves, mut results, mut differing) = (!self.dry_run && !self.check, Vec::new(), 0);
        let agents = file::agents(&self.file, &files::documents(&self.file)?)?;
        testing::refuse_if_failing(&self.file, &agents).await?;
        for mut wanted in agents {
            let current = match context.api.get(&["agents", &wanted.name]).send().await {
                Err(problem) if problem.is("not_found") => None,
                // A name that is another agent's id finds that agent.
                found => Some(found?).filter(|agent| Raw::of(agent).get("name").is(&wanted.name)),
            };
            let is_killed = |agent| Raw::of(agent).get("kill_switch").is_true();
            if current.as_ref().is_some_and(is_killed) && !is_killed(&wanted.view) {
                wanted.warnings.push(STILL_KILLED.into());
            }
            let (config, view) = (Raw::of(&wanted.config), Raw::of(&wanted.view));
            let changes = changes::of_agent(current.as_ref().map(Raw::of), view, config);
            wanted.warnings.extend(changes::warning_of_removals(&changes));
            // No one can read a secret back, so one that is given is always sent.
            let has_secret = config.get("webhook_secret").present().is_some();
            let mut is_changed = current.is_none() || !changes.is_empty();
            if saves && (is_changed || has_secret) {
                let version = |agent| Raw::of(agent).get("version").count();
                let seen = current.as_ref().and_then(version);
                // So that it replaces nothing but what it shows. The file may name a version itself.
                let expected = config.get("if_version").or(&seen.unwrap_or(0).to_string());
                let body = Object::replacing(config, "if_version", expected);
                let saved = context.api.post(&["agents"]).repeatable().body(body).send().await?;
                // It may have been killed and then deleted.
                if current.is_none() && is_killed(&saved) && !is_killed(&wanted.view) {
                    wanted.warnings.push(STILL_KILLED.into());
                }
                is_changed |= seen != version(&saved);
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

fn print(wanted: &Wanted, action: &str, changes: &[Change], saved: bool) -> CommandResult {
    let would = if saved || action == "unchanged" { "" } else { "would be " };
    terminal::line(format_args!("{}: {would}{action}", wanted.name))?;
    let mut lines = changes.iter().flat_map(Change::lines);
    lines.try_for_each(|line| terminal::line(format_args!("  {line}")))?;
    wanted.warn();
    Ok(())
}
