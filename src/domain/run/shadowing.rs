//! Recording where an agent's shadow tools would have decided otherwise.

use std::sync::Arc;

use serde_json::json;

use super::{Assessment, RunEvent};
use crate::domain::guard::ToolCall;
use crate::domain::step::{Decision, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;

impl Assessment {
    /// The shadow's decision and the step that records it, if it differs.
    pub(in crate::domain) fn dissent(
        &self,
        call: &ToolCall,
        at: Timestamp,
    ) -> Option<(Decision, RunEvent)> {
        let name = &call.tool_name;
        let (shadow, enforced) = (self.shadow.as_ref()?.objection(name), self.objection(name));
        let [in_shadow, decision] = [&shadow, &enforced]
            .map(|objection| Decision::from(objection.as_ref().map(|o| o.action)));
        if in_shadow == decision {
            return None;
        }
        let difference = json!({
            "decision": decision.name(),
            "shadow_decision": in_shadow.name(),
            "policy_rule": shadow.as_ref().map(|objection| objection.cause.name()),
            "reason": shadow.as_ref().map_or("no shadow rule objects", |objection| &objection.reason),
        });
        let report = Report {
            kind: StepKind::ShadowDecision,
            tool_name: Some(name.clone()),
            input: Some(self.args.clone()),
            output: Some(difference.into()),
            context: call.context.clone(),
            ..Report::default()
        };
        let step = Step { at, report, source: Source::Shadow, late: false };
        Some((in_shadow, RunEvent::StepLogged(Arc::new(step))))
    }
}
