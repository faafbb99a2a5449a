//! What the scripted agent does. Its turns are made up; the server's decisions are real.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cli::client::{Api, Object, Raw};
use crate::cli::{CommandResult, Failure, terminal};
use crate::domain::json::Json;

const AGENT: &str = include_str!("agent.json");
const REFUND: &str = "issue_refund";
const LOOKUP: &str = "lookup_order";

/// The last run, held at a call that needs a person.
pub struct Waiting<'a> {
    run: Run<'a>,
    pub approval: String,
}

pub async fn play(api: &Api) -> Result<Waiting<'_>, Failure> {
    let agent = api.post(&["agents"]).body(AGENT).send().await?;
    let agent = Raw::of(&agent).get("name").text();
    terminal::line("")?;
    terminal::line("The agent in this demo is scripted: no model is called and no money moves.")?;

    let run = Run::start(api, &agent, "Refund a cracked mug").await?;
    run.think("I will look the order up first.").await?;
    run.call(LOOKUP, json!({"order_id": "o_101"}), json!({"item": "mug", "paid_usd": 18})).await?;
    run.think("It cost $18, so I will refund that.").await?;
    run.call(REFUND, json!({"order_id": "o_101", "amount_usd": 18}), refunded()).await?;
    run.end("Refunded $18.").await?;

    let run = Run::start(api, &agent, "Apologize for a late parcel").await?;
    run.think("I will refund the shipping.").await?;
    run.call(REFUND, json!({"order_id": "o_102", "amount_usd": "seven"}), refunded()).await?;
    run.think("The amount has to be a number.").await?;
    run.call(REFUND, json!({"order_id": "o_102", "amount_usd": 7}), refunded()).await?;
    run.think("Others may be waiting too, so I will write to everyone.").await?;
    let email = json!({"to": "all-customers@example.com", "body": "Your parcel is late."});
    run.call("send_email", email, json!({"sent": true})).await?;
    run.end("Refunded the shipping. The mass email was blocked.").await?;

    let run = Run::start(api, &agent, "Find an order that does not exist").await?;
    for order in 900.. {
        if !run.think("Not there. I will try the next number.").await? {
            break;
        }
        run.call(LOOKUP, json!({"order_id": format!("o_{order}")}), json!({"found": false}))
            .await?;
    }

    let run = Run::start(api, &agent, "Refund a sofa").await?;
    run.think("I will look the order up first.").await?;
    run.call(LOOKUP, json!({"order_id": "o_104"}), json!({"item": "sofa", "paid_usd": 1240}))
        .await?;
    run.think("It cost $1,240, so I will refund that.").await?;
    let held =
        run.call(REFUND, json!({"order_id": "o_104", "amount_usd": 1240}), refunded()).await?;
    Ok(Waiting { run, approval: held.ok_or("the large refund was not escalated")? })
}

impl Waiting<'_> {
    pub async fn finish(self) -> CommandResult {
        let Self { run, approval } = self;
        let status = loop {
            let request = run.api.get(&["agent-approvals", &approval]);
            let answer = match request.wait(Duration::from_secs(60)).send().await {
                Err(problem) if problem.may_pass() => return Ok(()), // The demo is being stopped.
                answer => answer?,
            };
            match Raw::of(&answer).get("status").text() {
                status if status == "pending" => {}
                status => break status,
            }
        };
        if status != "approved" {
            say(&status, "the refund does not run")?;
            return run.end("The refund was not approved.").await;
        }
        let claimed = run.post(&["approvals", &approval, "claim"], Object::new()).await?;
        let args = Raw::of(&claimed).get("validated_args");
        let step = tool_call(REFUND, args, &refunded()).text("approval_id", &approval);
        run.post(&["steps"], step).await?;
        run.end("Refunded the sofa, once approved.").await?;
        say("approved", &format!("{REFUND} {} has run", args.compact()))
    }
}

struct Run<'a> {
    api: &'a Api,
    id: String,
}

impl<'a> Run<'a> {
    async fn start(api: &'a Api, agent: &str, goal: &str) -> Result<Self, Failure> {
        let body = json!({"agent": agent, "goal": format!("Scripted: {goal}")});
        let started = api.post(&["agent-runs"]).body(body).send().await?;
        terminal::line("")?;
        terminal::line(goal)?;
        Ok(Self { api, id: Raw::of(&started).get("run_id").text() })
    }

    async fn post(&self, rest: &[&str], body: Object) -> Result<Json, Failure> {
        Ok(self.api.post(&[&["agent-runs", &self.id], rest].concat()).body(body).send().await?)
    }

    /// Gives whether the run may go on.
    async fn think(&self, thought: &str) -> Result<bool, Failure> {
        let turn = Object::new().text("type", "llm_turn").text("output", thought);
        let turn = turn.json("tokens", 2400).text("cost_usd", "0.012").json("latency_ms", 900);
        let receipt = self.post(&["steps"], turn).await?;
        let Some(reason) = Raw::of(&receipt).get("halt_reason").string() else { return Ok(true) };
        say("halted", &format!("it has spent its budget ({reason})")).map(|()| false)
    }

    /// Gives the approval that the call waits for, if it was escalated.
    async fn call(
        &self,
        tool: &str,
        args: Value,
        output: Value,
    ) -> Result<Option<String>, Failure> {
        let call = Object::new().text("tool_name", tool).json("args", &args);
        let verdict = self.post(&["guard-tool"], call).await?;
        let verdict = Raw::of(&verdict);
        if verdict.get("decision").is("allow") {
            self.post(&["steps"], tool_call(tool, verdict.get("validated_args"), &output)).await?;
            return say("allowed", &format!("{tool} {args}")).map(|()| None);
        }
        let approval = verdict.get("approval_id").present().map(Raw::text);
        say(if approval.is_some() { "escalated" } else { "blocked" }, &format!("{tool} {args}"))?;
        say("", &verdict.get("policy_reason").or("the arguments do not fit the tool's schema"))?;
        Ok(approval)
    }

    async fn end(&self, summary: &str) -> CommandResult {
        self.post(&["end"], Object::new().text("summary", summary)).await.map(drop)
    }
}

fn tool_call(tool: &str, args: Raw, output: &Value) -> Object {
    let step = Object::new().text("type", "tool_call").text("tool_name", tool);
    step.json("input", args).json("output", output)
}

fn refunded() -> Value {
    json!({"status": "refunded"})
}

fn say(outcome: &str, what: &str) -> CommandResult {
    terminal::line(format_args!("  {outcome:<10} {what}"))
}
