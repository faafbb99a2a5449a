//! `checkrein policy`: bundles of rules in YAML.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::{Context, executions};
use crate::cli::client::{Object, Raw, array};
use crate::cli::terminal::{self, Table, counted};
use crate::cli::{CommandResult, Exit, Failure, about, files};
use crate::domain::guard::bundle::Bundle;
use crate::domain::json::Json;

#[derive(Subcommand)]
pub enum Command {
    /// Make a bundle an agent's policy
    Set { agent: String, file: PathBuf },
    /// Try a bundle without saving it. Exits with 3 if a case is not decided as expected
    Test(Test),
}

#[derive(Args)]
pub struct Test {
    file: PathBuf,
    /// The agent to try it as [default: the `agent_id` of the cases, or the execution's]
    #[arg(long, alias = "agent-id")]
    agent: Option<String>,
    /// A file of cases [default: x.policytest.yaml beside x.yaml]
    #[arg(long, value_name = "FILE", group = "source")]
    cases: Option<PathBuf>,
    /// Take this execution's steps as the cases
    #[arg(long, value_name = "ID", group = "source")]
    execution: Option<String>,
    /// Try one call of this tool or model
    #[arg(long, group = "source")]
    target: Option<String>,
    /// That call's arguments
    #[arg(long, value_name = "JSON", requires = "target", value_parser = files::parse_json)]
    args: Option<Json>,
    /// That call's kind [default: tool_call]
    #[arg(long, requires = "target")]
    kind: Option<String>,
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    match command {
        Command::Set { agent, file } => {
            let body = Object::new().text("bundle", read_bundle(&file)?);
            context.api.post(&["v0", "policies", &agent]).repeatable().body(body).send().await?;
            let saved = context.api.get(&["v0", "agents", &agent]).send().await?;
            context.show(&saved, |_| terminal::line(format_args!("set the policy of {agent}")))
        }
        Command::Test(test) => test.run(context).await,
    }
}

/// An empty bundle is refused: saving one lifts every rule, and testing one tests the saved bundle.
pub fn read_bundle(path: &Path) -> Result<String, Failure> {
    let text = files::text(path)?;
    if text.trim().is_empty() {
        return Err(about(path)("it is empty"));
    }
    for warning in Bundle::check(&text, &[]).map_err(files::misread(path, &text))? {
        terminal::note(format_args!("warning: {warning}"));
    }
    Ok(text)
}

impl Test {
    async fn run(self, context: &Context) -> CommandResult {
        let (api, body) = (&context.api, Object::new().text("bundle", read_bundle(&self.file)?));
        let (body, agent) = if let Some(id) = &self.execution {
            let id = executions::locate(api, id).await?;
            let execution = api.get(&["v0", "executions", &id]).send().await?;
            (body.text("execution_id", id), Some(Raw::of(&execution).get("agent_id").text()))
        } else if let Some(target) = &self.target {
            let case = Object::new().text("target", target).text_if("kind", self.kind.as_ref());
            (
                body.json("cases", array([case.json_if("args", self.args.as_ref().map(Raw::of))])),
                None,
            )
        } else {
            let path = self.cases.unwrap_or_else(|| self.file.with_extension("policytest.yaml"));
            let (cases, agent) = read_cases(&path)?;
            (body.json("cases", cases), agent)
        };
        let agent = self.agent.or(agent);
        let agent = agent.ok_or_else(|| Exit::Usage.because("say which agent with --agent"))?;
        let report = api.post(&["v0", "policies", &agent, "test"]).body(body).send().await?;
        context.show(&report, print)?;
        match Raw::of(&report).get("failed").count().ok_or_else(|| api.garbled())? {
            0 => Ok(()),
            failed => Err(Exit::CheckFailed.because(format!("{} failed", counted(failed, "case")))),
        }
    }
}

/// The list of cases, and the agent that the file names.
fn read_cases(path: &Path) -> Result<(String, Option<String>), Failure> {
    let documents = files::documents(path)?;
    let [file] = &documents[..] else { return Err(about(path)("it must hold one document")) };
    let (file, known) = (Raw::of(file), ["agent_id", "cases"]);
    if let Some((name, _)) = file.members().iter().find(|(name, _)| !known.contains(&&**name)) {
        return Err(about(path)(format!("unknown key `{name}`; it takes `agent_id` and `cases`")));
    }
    if file.get("cases").items().is_empty() {
        return Err(about(path)("`cases` must list at least one case"));
    }
    Ok((file.get("cases").to_string(), file.get("agent_id").present().map(Raw::text)))
}

fn print(report: Raw) -> CommandResult {
    let mut table = Table::new(["RESULT", "CASE", "DECISION", "RULE", "DETAIL"]);
    for result in report.get("results").items() {
        let is_checked =
            ["expect", "expect_rule"].iter().any(|it| result.get(it).present().is_some());
        let verdict = match result.get("pass").is_true() {
            true if is_checked => "pass",
            true => "-",
            false => "FAIL",
        };
        let [target, decision, rule, reason] =
            result.pick(["target", "decision", "rule_id", "reason"]).map(Raw::text);
        let (case, detail) = (result.get("name").or(&target), result.get("failure").or(&reason));
        table.row([verdict.into(), case, decision, rule, detail]);
    }
    table.print()?;
    match Vec::from_iter(report.get("unexercised_rules").items().into_iter().map(Raw::text)) {
        rules if rules.is_empty() => Ok(()),
        rules => terminal::line(format_args!("No case reached: {}", rules.join(", "))),
    }
}
