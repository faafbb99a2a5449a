//! `checkrein agents suggest`.

use clap::Args;

use super::yaml::Yaml;
use crate::cli::CommandResult;
use crate::cli::client::{Object, Raw};
use crate::cli::commands::Context;
use crate::cli::terminal::{self, counted, progress};

/// They describe the agent as it stands, and are no part of its config.
const NOT_CONFIG: [&str; 6] =
    ["id", "version", "created_at", "updated_at", "has_webhook_secret", "kill_switch"];

#[derive(Args)]
pub struct Suggest {
    agent: String,
    /// Only runs started at or after this time or UTC date
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only runs started before this time or UTC date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Suggest {
    pub async fn run(self, context: &Context) -> CommandResult {
        let span = Object::new().text_if("since", self.since).text_if("until", self.until);
        let spinner = progress::spinner("Reading calls");
        let answer =
            context.api.post(&["agents", &self.agent, "suggest"]).body(span).send().await?;
        let agent = context.api.get(&["agents", &self.agent]).send().await?;
        drop(spinner);
        if Raw::of(&answer).get("calls").count() == Some(0) {
            terminal::note("warning: no tool call is recorded yet; run the agent, then ask again");
        }
        context.show(&answer, |suggestion| {
            agent_file(Raw::of(&agent), suggestion).lines.iter().try_for_each(terminal::line)
        })
    }
}

/// The whole agent, since `apply` clears what a file leaves out.
fn agent_file(agent: Raw, suggestion: Raw) -> Yaml {
    let mut yaml = Yaml::default();
    let (calls, runs) = (count(suggestion, "calls", "call"), count(suggestion, "runs", "run"));
    yaml.comment(0, &format!("Suggested from {calls} in {runs}. Each comment is of a new rule."));
    for omitted in suggestion.get("omitted").items() {
        let [tool, reason] = omitted.pick(["tool", "reason"]).map(Raw::text);
        yaml.comment(
            0,
            &format!("Left out `{tool}` ({}): {reason}.", count(omitted, "calls", "call")),
        );
    }
    for (name, value) in agent.members() {
        // Any list of shadow policies, even an empty one, is tried in place of the agent's.
        let is_shadow = name == "shadow_policies" && value.is_list();
        if (is_set(value) || is_shadow) && name != "tools" && !NOT_CONFIG.contains(&&*name) {
            yaml.member(0, &name, value);
        }
    }
    let (tools, evidence) = (suggestion.get("tools").items(), suggestion.get("evidence").items());
    let mut evidence = evidence.into_iter().peekable();
    yaml.lines.push(if tools.is_empty() { "tools: []" } else { "tools:" }.into());
    for tool in tools {
        yaml.lines.push(String::new());
        // Evidence comes in the order of the tools.
        while let Some(rule) =
            evidence.next_if(|rule| rule.get("tool").is(&tool.get("name").text()))
        {
            let [kind, summary, stopped] = rule.pick(["rule", "summary", "stopped"]).map(Raw::text);
            let support = count(rule, "supported", "call");
            yaml.comment(2, &format!("{kind}: {summary} Supported by {support}, stops {stopped}."));
        }
        yaml.item(2, |yaml, indent| {
            for (name, value) in tool.members() {
                if is_set(value) || name == "args_schema" {
                    yaml.member(indent, &name, value);
                }
            }
        });
    }
    yaml
}

fn count(object: Raw, name: &str, noun: &str) -> String {
    counted(object.get(name).count().unwrap_or(0), noun)
}

fn is_set(value: Raw) -> bool {
    !matches!(value.source(), "null" | "false" | "[]" | "{}")
}
