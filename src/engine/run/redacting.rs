//! A run's part in its agent's `redact`: large values are redacted in the pool ahead of the commit.

use std::sync::Arc;

use super::RunActor;
use crate::domain::agent::Agent;
use crate::domain::guard::{CallKind, Evaluation, ToolCall};
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::redact::{Part, Redactor};
use crate::domain::run::Context;
use crate::domain::step::Report;
use crate::engine::Engine;

impl RunActor {
    /// With what has been redacted ahead, unless the agent's settings have changed since.
    pub(super) fn take_redactor(&mut self, agent: &Agent) -> Option<Box<Redactor>> {
        let redaction = agent.settings.redact.as_ref()?;
        let ahead = self.redactor.take().filter(|own| Arc::ptr_eq(&own.redaction, redaction));
        Some(ahead.unwrap_or_else(|| Box::new(Redactor::new(redaction.clone()))))
    }

    pub(super) async fn redact_ahead<const N: usize>(
        &mut self,
        engine: &Engine,
        values: [(Option<&Json>, Part); N],
    ) {
        let sizes = values.iter().filter_map(|(json, _)| json.map(|own| own.text().len()));
        if sizes.sum::<usize>() <= QUICK_BYTES {
            return;
        }
        let agent = self.agent.published();
        let Some(mut redactor) = self.take_redactor(&agent.config.agent) else { return };
        let values = values.map(|(json, part)| json.cloned().map(|json| (json, part)));
        let redacting = engine.compute(move || {
            values.iter().flatten().for_each(|(json, part)| drop(redactor.hide(json, *part)));
            redactor
        });
        // A step has happened, so a busy pool does not refuse it. The commit does the work then.
        self.redactor = Box::pin(redacting).await.ok();
    }

    pub(super) async fn redact_step_ahead(&mut self, engine: &Engine, step: &Report) {
        let [input, output] = Part::of_step(step.kind);
        let values = [
            (step.input.as_ref(), input),
            (step.output.as_ref(), output),
            (step.context.as_ref(), Part::Context),
            (step.error.as_ref(), Part::Other),
        ];
        self.redact_ahead(engine, values).await
    }
}

/// An execution's events repeat why a step was stopped, so that must hold no redacted value.
pub(super) fn unquoted(
    mut rules: Evaluation,
    call: &ToolCall,
    kind: CallKind,
    context: Context,
) -> Evaluation {
    if let (Some(violation), Some(mut redactor)) =
        (&mut rules.violation, Redactor::of(context.agent))
    {
        redactor.unquote(call, kind, violation);
    }
    rules
}
