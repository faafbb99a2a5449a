//! The `tests` in an agent's file, and `checkrein agents test`.

mod reading;
mod running;

use std::path::{Path, PathBuf};

use clap::Args;

use self::reading::Answer;
pub use self::reading::{Test, read};
use self::running::Mismatch;
use super::file::{self, Wanted};
use crate::cli::client::{self, Object, array};
use crate::cli::terminal::{self, counted};
use crate::cli::{CommandResult, Failure, about, files};

#[derive(Args)]
pub struct TestFile {
    /// The file that `agents apply` would take; `-` is standard input
    file: PathBuf,
}

/// How one agent's tests went.
struct Report<'a> {
    agent: &'a Wanted,
    failures: Vec<(&'a Test, Mismatch)>,
}

impl TestFile {
    pub fn run(self, json: bool) -> CommandResult {
        let agents = file::agents(&self.file, &files::documents(&self.file)?)?;
        if agents.iter().all(|agent| agent.tests.is_empty()) {
            return Err(about(&self.file)("it has no `tests`"));
        }
        let reports = client::block_on(run_all(&agents))?;
        if json {
            let agents = array(reports.iter().map(Report::to_json));
            terminal::line(Object::new().json("agents", agents))?;
        } else {
            for report in &reports {
                report.lines().into_iter().try_for_each(terminal::line)?;
                report.agent.warn();
            }
        }
        match reports.iter().map(|report| report.failures.len() as u64).sum() {
            0 => Ok(()),
            failed => Err(about(&self.file)(format!("{} failed", counted(failed, "test")))),
        }
    }
}

/// For the commands that use a file only if its tests pass.
pub async fn refuse_if_failing(path: &Path, agents: &[Wanted]) -> CommandResult {
    let mut reports = run_all(agents).await?;
    reports.retain(|report| !report.failures.is_empty());
    if reports.is_empty() {
        return Ok(());
    }
    let lines = Vec::from_iter(reports.iter().flat_map(Report::lines));
    Err(about(path)(format!("its tests fail\n{}", lines.join("\n"))))
}

async fn run_all(agents: &[Wanted]) -> Result<Vec<Report<'_>>, Failure> {
    let mut reports = Vec::new();
    for agent in agents {
        let mut failures = Vec::new();
        for test in &agent.tests {
            failures.extend(running::run(agent, test).await?.map(|mismatch| (test, mismatch)));
        }
        reports.push(Report { agent, failures });
    }
    Ok(reports)
}

impl Report<'_> {
    fn passed(&self) -> usize {
        self.agent.tests.len() - self.failures.len()
    }

    fn lines(&self) -> Vec<String> {
        let (name, passed, failed) = (&self.agent.name, self.passed(), self.failures.len());
        let mut lines = vec![format!("{name}: {passed} passed, {failed} failed")];
        for (test, Mismatch { at, expected, actual, reason, compared }) in &self.failures {
            lines.push(format!("  FAILED {}", test.name));
            let details = [
                ("at", Some(at.clone())),
                ("expected", expected.as_ref().map(Answer::to_string)),
                ("actual", Some(actual.as_ref().map_or("an error".into(), Answer::to_string))),
                ("reason", reason.clone()),
            ];
            let compared = compared
                .iter()
                .map(|(operand, value)| ("compared", Some(format!("{operand} = {value}"))));
            let details = details.into_iter().chain(compared);
            lines.extend(
                details.filter_map(|(label, text)| Some(format!("    {label:<9} {}", text?))),
            );
        }
        lines
    }

    fn to_json(&self) -> Object {
        let answer = |Answer { decision, rule, quorums }: &Answer| {
            let quorums = (!quorums.is_empty()).then(|| serde_json::json!(quorums));
            let answer = Object::new().text("decision", decision.name());
            answer.text_if("rule", rule.as_ref()).json_if("requirements", quorums)
        };
        let failures = self.failures.iter().map(|(test, mismatch)| {
            let compared = mismatch.compared.iter().map(|(expression, value)| {
                Object::new().text("expression", expression).text("value", value)
            });
            Object::new()
                .text("name", &test.name)
                .text("at", &mismatch.at)
                .json_if("expected", mismatch.expected.as_ref().map(answer))
                .json_if("actual", mismatch.actual.as_ref().map(answer))
                .text_if("reason", mismatch.reason.as_ref())
                .json("compared", array(compared))
        });
        Object::new()
            .text("name", &self.agent.name)
            .json("passed", self.passed())
            .json("failures", array(failures))
            .json("warnings", serde_json::json!(self.agent.warnings))
    }
}
