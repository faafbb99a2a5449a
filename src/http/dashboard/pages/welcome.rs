//! What an empty project shows in place of its overview: the way to a first guarded call.

use maud::{Markup, html};

use crate::domain::access::Administer;
use crate::domain::id::AgentId;
use crate::http::dashboard::parts::widgets::{card, heading};
use crate::http::dashboard::visit::Visit;

const AGENT: &str = r#"{"name": "checkrein-example", "max_usd": 1, "tools": [{"name": "refund",
  "args_schema": {"type": "object"}, "on_violation": "escalate",
  "policy": {"max_value": {"field": "amount", "limit": 500}}}]}"#;
const RUN: &str = r#"{"agent": "checkrein-example", "goal": "My first run"}"#;
const CALL: &str = r#"{"tool_name": "refund", "args": {"amount": 900}}"#;

pub fn page(visit: &Visit) -> Markup {
    let describing = format!("post /agents '{AGENT}'");
    let steps = [
        ("Describe an agent: its budget, its tools and their rules", describing),
        ("Start a run, and ask before a tool call", guarding(RUN, CALL)),
    ];
    let example = html! {
        .padded {
            p {
                "This creates an example agent that may refund up to $500, and has it ask for $900. \
                    The call then waits for you."
            }
            .actions {
                button.button.primary type="button" data-acts data-agent=(AGENT) data-run=(RUN)
                    data-example=(CALL) { "Send an example call" }
                a.button href="/ui/new-agent" { "Create your own agent" }
            }
        }
    };
    html! {
        (heading(
            "Send your first run",
            "An agent asks Checkrein before each tool call, and its rules allow it, block it or ask a person.",
            html! {},
        ))
        .stack.narrow {
            @if visit.may::<Administer>() { (card("Try it here", html! {}, example)) }
            (card("With an agent that you have", html! {}, wrapping()))
            (card("From a terminal", html! {}, recipe(steps)))
        }
    }
}

fn wrapping() -> Markup {
    html! {
        .padded {
            p {
                "Start the server with your provider's key, and run any program that calls OpenAI, \
                    Anthropic or Gemini behind the gateway. Its code does not change."
            }
            pre tabindex="0" {
                "echo '{name: support, max_usd: 2}' | checkrein agents apply -\n\
                    checkrein wrap --agent support -- python my_agent.py"
            }
        }
    }
}

/// For an agent that has had no run. It is named by its id, which needs no quoting.
pub fn connecting(agent: AgentId) -> Markup {
    let run = format!(r#"{{"agent": "{agent}", "goal": "My first run"}}"#);
    let steps = [("Start a run, and ask before a tool call", guarding(&run, CALL))];
    card("Send its first call", html! {}, recipe(steps))
}

fn guarding(run: &str, call: &str) -> String {
    format!(
        "run=$(post /agent-runs '{run}' | cut -d'\"' -f4)\npost /agent-runs/$run/guard-tool '{call}'"
    )
}

fn recipe<const N: usize>(steps: [(&str, String); N]) -> Markup {
    // Only the browser knows for sure how it reached the server, so the script fills that in.
    let helper = html! {
        r#"post() { curl -sS ""# span data-origin {}
        r#"$1" -H "X-Reliant-Key: $CHECKREIN_KEY" -d "$2"; echo; }"#
    };
    let setup = ("With an admin key in $CHECKREIN_KEY, define a helper", helper);
    let steps = steps.map(|(step, command)| (step, html! { (command) }));
    html! {
        ol.recipe {
            @for (step, command) in [setup].into_iter().chain(steps) {
                li {
                    h3 { (step) }
                    button.button.small type="button" data-copy="next" { "Copy" }
                    pre tabindex="0" { (command) }
                }
            }
        }
    }
}
