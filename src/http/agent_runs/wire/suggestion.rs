//! The request for suggested rules, and its answer.

use std::ops::Range;

use serde::Serialize;
use utoipa::ToSchema;

use super::replay::read_span;
use super::tool::ToolView;
use crate::domain::suggestion::{Evidence, Omitted, Suggestion};
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};

fields! {
    pub const SUGGEST: SuggestFields = {
        since: optional(kind::time),
        until: optional(kind::time),
    };
}

/// The span in which the runs started.
pub fn parse_suggest(text: &str) -> Result<Range<Timestamp>, ApiError> {
    let SuggestFields { since, until } = SUGGEST.read(text)?;
    read_span(since, until)
}

#[derive(Serialize, ToSchema)]
pub struct SuggestionView<'a> {
    runs: u64,
    calls: u64,
    tools: Vec<ToolView<'a>>,
    evidence: Vec<EvidenceView<'a>>,
    omitted: Vec<OmittedView<'a>>,
}

/// For one rule that was added.
#[derive(Serialize, ToSchema)]
#[schema(as = RuleEvidence)]
struct EvidenceView<'a> {
    tool: &'a str,
    rule: &'static str,
    field: Option<&'a str>,
    summary: &'a str,
    supported: u64,
    stopped: u64,
}

/// A tool that was called and is not in `tools`.
#[derive(Serialize, ToSchema)]
#[schema(as = OmittedTool)]
struct OmittedView<'a> {
    tool: &'a str,
    calls: u64,
    reason: &'static str,
}

impl<'a> From<&'a Suggestion> for SuggestionView<'a> {
    fn from(Suggestion { runs, calls, tools, evidence, omitted }: &'a Suggestion) -> Self {
        let evidence = evidence.iter().map(|own| {
            let Evidence { ref tool, rule, ref field, ref summary, supported, stopped } = *own;
            EvidenceView { tool, rule, field: field.as_deref(), summary, supported, stopped }
        });
        let omitted = omitted.iter().map(|Omitted { tool, calls, reason }| OmittedView {
            tool,
            calls: *calls,
            reason,
        });
        Self {
            runs: *runs,
            calls: *calls,
            tools: tools.iter().map(ToolView::from).collect(),
            evidence: evidence.collect(),
            omitted: omitted.collect(),
        }
    }
}
