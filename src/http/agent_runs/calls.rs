//! Finding tool calls across runs.

use serde::Serialize;
use utoipa::ToSchema;

use super::agents;
use super::wire::StepView;
use crate::domain::access::Read;
use crate::domain::id::{AgentId, RunId};
use crate::domain::step::Decision;
use crate::engine::{CallFilter, FoundCall};
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{WORDS, paged_params};
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, encode_onto};

fields! {
    pub(super) const FILTER: FilterParams = {
        q: WORDS,
        tool: optional(kind::text),
        decision: optional(|| kind::one_of(&Decision::ALL, Decision::name)),
        rule: optional(kind::text),
        agent_id: optional(kind::agent),
        subject: optional(kind::text),
        run_id: optional(kind::id),
        since: optional(kind::time),
        until: optional(kind::time),
    };
}

#[derive(Serialize, ToSchema)]
#[schema(as = FoundCall)]
pub(super) struct CallView<'a> {
    run_id: RunId,
    agent_id: AgentId,
    subject: Option<&'a str>,
    decision: &'static str,
    #[serde(flatten)]
    step: StepView<'a>,
}

impl<'a> From<&'a FoundCall> for CallView<'a> {
    fn from(FoundCall { run, index, step }: &'a FoundCall) -> Self {
        Self {
            run_id: run.id,
            agent_id: run.agent,
            subject: run.shares().subject.as_deref(),
            decision: step.decision().unwrap_or(Decision::Allow).name(),
            step: StepView::new(*index, step),
        }
    }
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    let (given, paging) = paged_params(&call.request, &FILTER, 20)?;
    let filter = CallFilter {
        words: given.q.words()?,
        tool: given.tool.value,
        decision: given.decision.one_of(&Decision::ALL, Decision::name)?,
        rule: given.rule.value,
        agent: agents::filter(&call, given.agent_id).await?,
        subject: given.subject.value,
        run: given.run_id.expect("a run's id", |text| text.parse().ok())?,
        since: given.since.time()?,
        until: given.until.time()?,
        owner: None,
    };
    let found = call.engine().tool_calls(call.caller, filter, paging.window()).await?;
    let envelope = List::of("calls", [(); 0]).paged_by_search(paging, found.total, true);
    let format = array(envelope, |out, one| encode_onto(out, &CallView::from(one)));
    listing::answer(call.caller, found, format).await
}
