//! The dialog that changes a run's caps, and resumes it.

use maud::{Markup, html};

use super::halts::{Obstacles, may_resume};
use crate::domain::run::Run;
use crate::http::dashboard::parts::format::{counted, usd};
use crate::http::dashboard::parts::forms::{Field, problem};

/// The button that opens it, and the dialog. Nothing, if the caps no longer matter.
pub fn control(run: &Run, obstacles: &Obstacles) -> Markup {
    let (resumes, caps) = (may_resume(run), run.budget);
    if !run.is_running() && !resumes {
        return html! {};
    }
    let spent = run.spent.plus(run.late.cost().into());
    let caps = [
        ("max_steps", "Steps", caps.steps.map(|cap| cap.to_string())),
        ("max_tokens", "Tokens", caps.tokens.map(|cap| cap.to_string())),
        ("max_usd", "Dollars", caps.usd.map(|cap| cap.to_string())),
    ];
    let shown = caps
        .iter()
        .map(|(name, _, cap)| format!(r#""{name}":{}"#, cap.as_deref().unwrap_or("null")));
    let shown = format!("{{{}}}", Vec::from_iter(shown).join(","));
    let title = match resumes {
        true if obstacles.is_clear() => "Resume",
        true => "Top up and resume",
        false => "Change the caps",
    };
    html! {
        button.button.primary[resumes] id="top-up" data-opens="caps" { (title) }
        dialog id="caps" aria-label=(title) {
            form method="dialog" data-run=(run.id.to_string()) {
                h2 { "This run's caps" }
                p.hint {
                    "So far: " (counted(spent.steps, "step")) ", " (counted(spent.tokens, "token"))
                    " and " @if run.has_unpriced_steps() { "at least " } (usd(spent.usd)) "."
                }
                // What is being typed outlasts the run reaching its cap.
                .stack data-keep data-version=(shown) {
                    @for (name, label, cap) in &caps {
                        (Field { name, label, hint: "", json: cap.as_deref() }.number("No cap"))
                    }
                    (problem())
                }
                .actions {
                    button.button type="button" data-closes { "Cancel" }
                    button.button.primary { @if resumes { "Save and resume" } @else { "Save" } }
                }
            }
        }
    }
}
