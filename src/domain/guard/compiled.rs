//! One tool, or one entry of `policies`, compiled.

use std::sync::Arc;

use super::Rule;
use super::enforcement::{Escalation, refuse_unused};
use super::globs::Globs;
use super::names::{is_blank, spellings};
use super::policy::{CompiledPolicy, PolicySource};
use crate::domain::Error;
use crate::domain::condition::Regexes;
use crate::domain::json::shorten;
use crate::domain::schema::Schema;
use crate::domain::tool::{SharedPolicy, Tool};

pub const MAX_NAME_CHARS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InvalidTool {
    /// Whether the fault lies in `args_schema`.
    pub in_schema: bool,
    pub message: String,
}

impl InvalidTool {
    pub(super) fn new(tool: &Tool, in_schema: bool, problem: &str) -> Self {
        Self { in_schema, message: about(tool, problem) }
    }

    pub(super) fn in_policies(position: usize, problem: &str) -> Self {
        Self { in_schema: false, message: format!("policies[{position}].{problem}") }
    }
}

pub fn about(tool: &Tool, text: &str) -> String {
    format!("tool \"{}\": {text}", shorten(&tool.name, MAX_NAME_CHARS))
}

#[derive(Debug)]
pub struct CompiledTool {
    pub name: String,
    pub schema: Arc<Schema>,
    pub policy: CompiledPolicy,
    pub requires_approval: bool,
    /// With its own `approvers` and `approvals_needed`.
    pub escalation: Arc<Escalation>,
}

impl CompiledTool {
    /// `visible` are the facts of the policies that bind it.
    pub fn compile(
        tool: &Tool,
        visible: &[&str],
        tools: &[Tool],
        regexes: &mut Regexes,
    ) -> Result<Self, InvalidTool> {
        if is_blank(&tool.name) || tool.name.chars().count() > MAX_NAME_CHARS {
            let cure =
                format!("name must have 1 to {MAX_NAME_CHARS} characters besides separators");
            return Err(InvalidTool::new(tool, false, &cure));
        }
        let schema = Schema::compile(&tool.args_schema)
            .map_err(|problem| InvalidTool::new(tool, true, &format!("args_schema {problem}")))?;
        let policy = CompiledPolicy::compile(tool.into(), visible, tools, regexes)
            .map_err(|problem| InvalidTool::new(tool, false, &problem))?;
        let escalation = PolicySource::from(tool).usual_escalation(Rule::RequiresApproval);
        let requires_approval = tool.requires_approval;
        Ok(Self { name: tool.name.clone(), schema, policy, requires_approval, escalation })
    }
}

/// The tools that an entry of `policies` binds.
#[derive(Debug)]
pub struct Bound(Option<Globs>);

impl Bound {
    /// One that does not compile binds every tool, so that its error blocks them.
    pub fn compile(policy: &SharedPolicy, regexes: &mut Regexes) -> (Self, Result<(), String>) {
        let globs = match policy.tools.is_empty() {
            true => Err("must list at least one name or glob".to_owned()),
            false => Globs::compile(&policy.tools, regexes),
        };
        let checked = globs.as_ref().map(drop).map_err(|cure| format!("tools {cure}"));
        (Self(globs.ok()), checked)
    }

    /// An unregistered tool has no spelling of its own, so it is bound under any.
    pub fn binds(&self, name: &str, registered: Option<&str>) -> bool {
        let Some(globs) = &self.0 else { return true };
        globs.matches(name)
            || match registered {
                Some(registered) if registered == name => false,
                Some(registered) => globs.matches(registered),
                None => spellings(name).any(|spelling| globs.matches(&spelling)),
            }
    }
}

pub fn compile_shared(
    policy: &SharedPolicy,
    visible: &[&str],
    tools: &[Tool],
    regexes: &mut Regexes,
) -> Result<CompiledPolicy, String> {
    // No tool's name has a line break, so its counters are no tool's.
    let name = format!("\n{}", policy.tools.join("\n"));
    let source = PolicySource::shared(&name, policy);
    if !source.escalates() {
        refuse_unused(source.quorum)?;
    }
    CompiledPolicy::compile(source, visible, tools, regexes)
}

impl From<InvalidTool> for Error {
    fn from(InvalidTool { in_schema, message }: InvalidTool) -> Self {
        if in_schema { Self::InvalidSchema(message) } else { Self::Invalid(message) }
    }
}
