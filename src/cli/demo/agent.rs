//! An ordinary agent loop. It knows nothing of Checkrein but a base URL and a key.

use serde_json::{Value, json};

use super::say;
use crate::cli::client::Api;
use crate::cli::{CommandResult, terminal};

pub const MODEL: &str = "scripted";

pub struct Conversation<'a> {
    gateway: &'a Api,
    messages: Vec<Value>,
}

impl<'a> Conversation<'a> {
    pub fn new(gateway: &'a Api) -> Self {
        Self { gateway, messages: Vec::new() }
    }

    /// Runs the model's calls until it has no more, or the gateway refuses for lack of budget.
    pub async fn ask(&mut self, text: &str) -> CommandResult {
        terminal::line(format_args!("  > {text}"))?;
        self.messages.push(json!({"role": "user", "content": text}));
        loop {
            let body = json!({"model": MODEL, "max_tokens": 500, "messages": self.messages});
            let request = self.gateway.post(&["gateway", MODEL, "v1", "chat", "completions"]);
            let mut answer: Value = match request.body(body).send().await {
                Err(refusal) if refusal.status() == Some(402) => {
                    return say("halted", "the next turn could pass the run's budget");
                }
                answer => serde_json::from_str(answer?.text())?,
            };
            let message = answer["choices"][0]["message"].take();
            self.messages.push(message.clone());
            let Some(calls) = message["tool_calls"].as_array() else {
                return say("answer", text_of(&message["content"]));
            };
            for call in calls {
                let [tool, args] =
                    ["name", "arguments"].map(|part| text_of(&call["function"][part]));
                say("allowed", &format!("{tool} {args}"))?;
                let content = run_tool(tool, &serde_json::from_str(args)?).to_string();
                let result =
                    json!({"role": "tool", "tool_call_id": call["id"], "content": content});
                self.messages.push(result);
            }
        }
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn run_tool(tool: &str, args: &Value) -> Value {
    match tool {
        "get_order" => json!({"id": args["order_id"], "total_usd": 80, "status": "shipped"}),
        _ => json!({"status": "refunded"}),
    }
}
