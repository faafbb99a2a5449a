//! Handles on a run and on an approval, so that a test reads as an agent's loop would.

use std::fmt::Display;

use serde_json::{Value, json};

use super::{Client, Expect, Reply};

#[derive(Clone)]
pub struct Run {
    client: Client,
    pub id: String,
    /// The answer that started it.
    pub started: Value,
}

impl Run {
    #[track_caller]
    pub fn new(client: &Client, started: Value) -> Self {
        Self { client: client.clone(), id: started["run_id"].string(), started }
    }

    /// The same run, reached through another client.
    pub fn by(&self, client: &Client) -> Self {
        Self { client: client.clone(), ..self.clone() }
    }

    pub fn idempotent(&self, key: &str) -> Self {
        self.by(&self.client.idempotent(key))
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/agent-runs/{}{rest}", self.id)
    }

    pub fn get(&self, rest: &str) -> Reply {
        self.client.get(&self.path(rest))
    }

    pub fn post(&self, rest: &str, body: impl Display) -> Reply {
        self.client.post(&self.path(rest), body)
    }

    pub fn step(&self, step: impl Display) -> Reply {
        self.post("/steps", step)
    }

    /// Logs an LLM turn.
    pub fn spend(&self, tokens: u64, usd: f64) -> Reply {
        self.step(json!({"type": "llm_turn", "tokens": tokens, "cost_usd": usd}))
    }

    /// Logs a tool call that was run.
    #[track_caller]
    pub fn called(&self, tool: &str, args: Value) -> Value {
        self.step(json!({"type": "tool_call", "tool_name": tool, "input": args})).ok()
    }

    /// Logs many steps, in batches.
    pub fn log(&self, steps: impl IntoIterator<Item = Value>) {
        let item = |step| json!({"run_id": self.id, "step": step});
        for items in Vec::from_iter(steps.into_iter().map(item)).chunks(500) {
            let answer = self.client.post("/agent-runs/batch", json!({"items": items})).ok();
            assert!(answer["results"].list().iter().all(|own| own["status"] == 200), "{answer}");
        }
    }

    /// `args` goes out as printed, so it may be text that no `Value` could hold.
    pub fn try_guard(&self, tool: &str, args: impl Display) -> Reply {
        self.post("/guard-tool", format!(r#"{{"tool_name":{},"args":{args}}}"#, json!(tool)))
    }

    #[track_caller]
    pub fn guard(&self, tool: &str, args: impl Display) -> Value {
        self.try_guard(tool, args).ok()
    }

    #[track_caller]
    pub fn allows(&self, tool: &str, args: impl Display) -> Value {
        self.decides("allow", tool, args)
    }

    #[track_caller]
    pub fn blocks(&self, tool: &str, args: impl Display) -> Value {
        self.decides("block", tool, args)
    }

    #[track_caller]
    pub fn escalates(&self, tool: &str, args: impl Display) -> Approval {
        self.approval(&self.decides("escalate", tool, args)["approval_id"])
    }

    /// Also checks what must come with each kind of decision.
    #[track_caller]
    pub fn decides(&self, decision: &str, tool: &str, args: impl Display) -> Value {
        let verdict = self.guard(tool, &args);
        let call = format!("{tool} {:.300} gave {verdict}", args.to_string());
        assert_eq!(verdict["decision"], decision, "{call}");
        assert_eq!(verdict["validated_args"].is_null(), decision == "block", "{call}");
        assert_eq!(verdict["approval_id"].is_string(), decision == "escalate", "{call}");
        assert_eq!(verdict["step_index"].is_null(), decision == "allow", "{call}");
        let guided = verdict["retry_guidance"].as_str().is_some_and(|text| !text.is_empty());
        assert_eq!(guided, decision != "allow", "{call}");
        verdict
    }

    #[track_caller]
    pub fn approval(&self, id: &Value) -> Approval {
        Approval { run: self.clone(), id: id.string() }
    }

    #[track_caller]
    pub fn end(&self, status: &str) -> Value {
        self.post("/end", json!({"status": status})).ok()
    }

    #[track_caller]
    pub fn halt(&self) -> Value {
        self.post("/halt", "").ok()
    }

    #[track_caller]
    pub fn trace(&self) -> Value {
        self.get("").ok()
    }

    pub fn save(&self, checkpoint: impl Display) -> Reply {
        self.client.put(&self.path("/checkpoint"), checkpoint)
    }

    #[track_caller]
    pub fn resume(&self) -> Value {
        self.get("/resume").ok()
    }

    /// The report of a replay with these changes to the tools.
    #[track_caller]
    pub fn replay(&self, tools: Value) -> Value {
        self.post("/replay", json!({"tools": tools})).created()["report"].take()
    }
}

#[derive(Clone)]
pub struct Approval {
    run: Run,
    pub id: String,
}

impl Approval {
    pub fn by(&self, client: &Client) -> Self {
        self.run.by(client).approval(&json!(self.id))
    }

    pub fn get(&self, rest: &str) -> Reply {
        self.run.get(&format!("/approvals/{}{rest}", self.id))
    }

    pub fn post(&self, rest: &str, body: impl Display) -> Reply {
        self.run.post(&format!("/approvals/{}{rest}", self.id), body)
    }

    #[track_caller]
    pub fn read(&self) -> Value {
        self.get("").ok()
    }

    pub fn approve(&self) -> Reply {
        self.post("/approve", "")
    }

    pub fn deny(&self) -> Reply {
        self.post("/deny", "")
    }

    pub fn claim(&self) -> Reply {
        self.post("/claim", "")
    }
}
