//! Telling which of a run's open calls a step is the outcome of.

use super::permits::call_key;
use super::{LiveRun, Permit};
use crate::domain::guard::Args;
use crate::domain::json::{Comparand, Json, QUICK_BYTES};
use crate::domain::record::Fingerprint;
use crate::domain::step::{Report, StepKind};

/// A step's input, and the arguments of the open calls of its tool.
pub struct Candidates {
    input: Json,
    args: Vec<Json>,
    /// The oldest permit, if its arguments are the very text of the input.
    permit: Option<u64>,
    /// Otherwise: the step's tool, and the permits that have no key yet.
    search: Option<(String, Vec<Permit>)>,
}

/// Those of the arguments that the input stands for, and the permit that it uses.
#[derive(Default)]
pub struct Matches {
    args: Vec<Json>,
    pub(super) permit: Option<u64>,
}

/// The same before the permit has been looked up.
pub struct Compared {
    matches: Matches,
    key: Option<Fingerprint>,
    new_keys: Vec<(u64, Fingerprint)>,
}

impl LiveRun {
    pub fn candidates(&self, report: &Report) -> Option<Candidates> {
        let input = report.input.as_ref().filter(|_| report.kind == StepKind::ToolCall)?;
        let tool = report.tool_name.as_ref()?;
        let allowed = self.allowed.iter().map(|own| (&own.call.tool_name, own.call.args.as_ref()));
        let approved =
            self.approvals_awaiting_step().map(|own| (&own.tool_name, own.approved_args()));
        let of_tool = allowed.chain(approved).filter(|(name, _)| *name == tool);
        let args = Vec::from_iter(of_tool.filter_map(|(_, args)| args.cloned()));
        let oldest = self.permits.values().next();
        let permit = oldest.filter(|own| own.tool_name == *tool && own.args == *input);
        let search = (oldest.is_some() && permit.is_none())
            .then(|| (tool.clone(), self.permits.unkeyed().cloned().collect()));
        let permit = permit.map(|own| own.number);
        (oldest.is_some() || !args.is_empty()).then(|| Candidates {
            input: input.clone(),
            args,
            permit,
            search,
        })
    }

    /// No permit may have opened or closed since `candidates`.
    pub fn matches(&mut self, Compared { matches, key, new_keys }: Compared) -> Matches {
        self.permits.add_keys(new_keys);
        let permit = matches.permit.or_else(|| self.permits.oldest_with(key?));
        Matches { permit, ..matches }
    }
}

impl Candidates {
    pub fn is_slow(&self) -> bool {
        let unkeyed = self.search.iter().flat_map(|(_, permits)| permits).map(Permit::weight);
        let texts = self.args.iter().chain([&self.input]).map(|json| json.text().len());
        texts.chain(unkeyed).sum::<usize>() > QUICK_BYTES
    }

    /// The input may be in any form that the guard takes arguments in.
    pub fn compare(self) -> Compared {
        let Self { input, mut args, permit, search } = self;
        let input = Args::new(Some(&input)).json;
        let comparand = Comparand::new(&input);
        args.retain(|args| comparand.is(args));
        let (tool, unkeyed) = search.unzip();
        let keyed = |own: Permit| {
            (own.number, own.key.unwrap_or_else(|| call_key(&own.tool_name, &own.args)))
        };
        Compared {
            matches: Matches { args, permit },
            key: tool.map(|tool| call_key(&tool, &input)),
            new_keys: unkeyed.into_iter().flatten().map(keyed).collect(),
        }
    }
}

impl Matches {
    pub(super) fn has(&self, args: &Json) -> bool {
        self.args.contains(args)
    }
}
