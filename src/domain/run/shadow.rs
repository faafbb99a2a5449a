//! Recording where an agent's shadow tools would have decided otherwise.

use std::sync::Arc;

use serde_json::json;

use super::RunEvent;
use crate::domain::guard::{Evaluation, ToolCall};
use crate::domain::step::{Decision, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;

impl Evaluation {
    /// The shadow's decision and the step that records it, if it differs.
    pub(in crate::domain) fn shadow_difference(
        &self,
        call: &ToolCall,
        at: Timestamp,
    ) -> Option<(Decision, RunEvent)> {
        let shadow = self.shadow.as_ref()?;
        let stored = if shadow.assessment.is_masked { shadow } else { self };
        let (in_shadow, decision, shadow) = (shadow.decision(), self.decision(), &shadow.violation);
        if in_shadow == decision {
            return None;
        }
        let difference = json!({
            "decision": decision.name(),
            "shadow_decision": in_shadow.name(),
            "policy_rule": shadow.as_ref().map(|own| own.cause.name()),
            "reason": shadow.as_ref().map_or("no shadow rule objects", |own| &own.reason),
        });
        let report = Report {
            kind: StepKind::ShadowDecision,
            tool_name: Some(call.tool_name.clone()),
            input: Some(stored.assessment.args.clone()),
            output: Some(difference.into()),
            context: call.context.clone(),
            ..Report::default()
        };
        let step = Step { at, report, source: Source::Shadow, late: false };
        Some((in_shadow, RunEvent::StepLogged(Arc::new(step))))
    }
}
