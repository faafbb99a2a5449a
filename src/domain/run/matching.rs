//! Telling which of a run's open calls a step is the outcome of.

use super::LiveRun;
use crate::domain::guard::Args;
use crate::domain::json::{Comparand, Json, QUICK_BYTES};
use crate::domain::step::{Report, StepKind};

/// A step's input, and the arguments of the open calls of its tool.
pub struct Candidates {
    input: Json,
    args: Vec<Json>,
    /// Oldest first. There may be thousands, and only the first that matches is used.
    permitted: Vec<Json>,
}

/// Those of the arguments that the input stands for.
#[derive(Default)]
pub struct Matches(Vec<Json>);

impl LiveRun {
    pub fn candidates(&self, report: &Report) -> Option<Candidates> {
        let input = report.input.as_ref().filter(|_| report.kind == StepKind::ToolCall)?;
        let tool = report.tool_name.as_ref()?;
        let allowed = self.allowed.iter().map(|own| (&own.call.tool_name, own.call.args.as_ref()));
        let approved =
            self.approvals_awaiting_step().map(|own| (&own.tool_name, own.approved_args()));
        let of_tool = allowed.chain(approved).filter(|(name, _)| *name == tool);
        let args = Vec::from_iter(of_tool.filter_map(|(_, args)| args.cloned()));
        let mut permitted = Vec::new();
        for permit in self.permits.values().filter(|permit| permit.tool_name == *tool) {
            permitted.push(permit.args.clone());
            if permit.args == *input {
                break;
            }
        }
        (args.len() + permitted.len() > 0).then(|| Candidates {
            input: input.clone(),
            args,
            permitted,
        })
    }
}

impl Candidates {
    pub fn is_slow(&self) -> bool {
        let texts = self.args.iter().chain(&self.permitted).chain([&self.input]);
        texts.map(|json| json.text().len()).sum::<usize>() > QUICK_BYTES
    }

    /// The input may be in any form that the guard takes arguments in.
    pub fn compare(mut self) -> Matches {
        let input = Args::new(Some(&self.input)).json;
        let input = Comparand::new(&input);
        self.args.retain(|args| input.is(args));
        self.args.extend(self.permitted.into_iter().find(|args| input.is(args)));
        Matches(self.args)
    }
}

impl Matches {
    pub(super) fn has(&self, args: &Json) -> bool {
        self.0.contains(args)
    }
}
