//! The README's quick start, played out. Only the model and the tools are made up.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::agent::Conversation;
use super::outside::{ABOVE_TOTAL, ENDLESS, MALFORMED, Outside, USUAL};
use super::say;
use crate::cli::client::{self, Api, Raw};
use crate::cli::{CommandResult, Failure, terminal};

/// With no wait, a call that needs a person is answered at once, and made again once approved.
const AGENT: &str = "name: support
description: A scripted demo. No model is called, and the orders and costs are made up.
max_usd: 0.05
budgets: [{period: daily, max_usd: 20}]
gateway_wait_seconds: 0
";
const RULE: &str = "policies:
  - tools: [refund]
    facts:
      order: {from: get_order, match: {result.id: order_id}}
    policy:
      require: {id: within-total, that: args.amount_usd <= order.total_usd}
    on_violation: escalate
";

pub struct Script<'a> {
    /// For the files that its commands read.
    pub folder: &'a Path,
    pub url: &'a str,
    pub key: &'a str,
}

impl Script<'_> {
    pub async fn play(&self, mut outside: Outside) -> CommandResult {
        heading("The model in this demo is scripted: no LLM is called and no money moves.")?;

        heading("1. Put an agent behind the gateway")?;
        self.apply("agents", "support.yaml", AGENT)?;
        let key = self.run("keys create support --role agent --agent support")?;
        let gateway = self.api(key.trim())?;
        for task in USUAL {
            Conversation::new(&gateway).ask(task.request).await?;
        }

        heading("2. See its spend")?;
        show(self.run("agents spend support")?.lines())?;

        heading("3. Accept the rules that its calls suggest")?;
        let suggested = self.run("agents suggest support")?;
        show(suggested.lines().filter_map(|line| line.strip_prefix("  # ")))?;
        self.apply("agents", "support.yaml", &suggested)?;
        Conversation::new(&gateway).ask(MALFORMED.request).await?;
        say("", "The model first sent this, which was blocked, and it was asked again:")?;
        show(self.run("search --decision block")?.lines())?;
        Conversation::new(&gateway).ask(ENDLESS.request).await?;

        heading("4. Add a rule over a fact: a refund above the order's total needs a person")?;
        show(RULE.lines())?;
        self.apply("agents", "support.yaml", &(suggested + RULE))?;

        heading("5. Approve a call from a notification")?;
        let channel = format!(
            "{{name: approvals, type: webhook, url: 'http://{}/notifications', secret: demo, \
             events: [agent.approval_requested]}}",
            outside.address
        );
        self.apply("channels", "channel.yaml", &channel)?;
        let mut conversation = Conversation::new(&gateway);
        conversation.ask(ABOVE_TOTAL.request).await?;
        let notification = outside.notifications.recv().await.ok_or("no notification came")?;
        let notification: Value = serde_json::from_slice(&notification)?;
        let text = |path| notification.pointer(path).and_then(Value::as_str).unwrap_or_default();
        say("escalated", &format!("the notification says that {}", text("/approval/reason")))?;
        self.invite(text("/approval/id"), text("/approval_url"))?;
        match self.decision(text("/approval/id")).await?.as_deref() {
            Some("approved") => conversation.ask("It is approved now. Please try again.").await?,
            Some(status) => say(status, "the refund does not run")?,
            None => return Ok(()),
        }

        heading("6. Find that call, now or next month")?;
        show(self.run("search o_991")?.lines())
    }

    fn api(&self, key: &str) -> Result<Api, Failure> {
        Api::new(client::parse_url(self.url)?, key)
    }

    /// Shows a command, runs it as a user would, and gives its output.
    fn run(&self, line: &str) -> Result<String, Failure> {
        terminal::line(format_args!("  $ checkrein {line}"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(line.split(' ')).current_dir(self.folder);
        let ended =
            command.env("CHECKREIN_URL", self.url).env("CHECKREIN_KEY", self.key).output()?;
        if !ended.status.success() {
            return Err(String::from_utf8_lossy(&ended.stderr).trim().into());
        }
        Ok(String::from_utf8(ended.stdout)?)
    }

    fn apply(&self, kind: &str, file: &str, text: &str) -> CommandResult {
        fs::write(self.folder.join(file), text)?;
        self.run(&format!("{kind} apply {file}")).map(drop)
    }

    fn invite(&self, approval: &str, page: &str) -> CommandResult {
        let Self { url, key, .. } = self;
        [
            "",
            "Open the dashboard, signed in:",
            &format!("  {url}/sign-in#key={key}"),
            "",
            "Then follow the notification's link, and decide:",
            &format!("  {page}"),
            "",
            "Or from another terminal:",
            &format!("  export CHECKREIN_URL={url} CHECKREIN_KEY={key}"),
            &format!("  checkrein approvals approve {approval}"),
            "",
            "Ctrl-C stops the demo and deletes its data.",
            "",
        ]
        .into_iter()
        .try_for_each(terminal::line)
    }

    /// `None` if the demo is being stopped.
    async fn decision(&self, approval: &str) -> Result<Option<String>, Failure> {
        let api = self.api(self.key)?;
        loop {
            let request = api.get(&["agent-approvals", approval]).wait(Duration::from_secs(60));
            let status = match request.send().await {
                Err(problem) if problem.may_pass() => return Ok(None),
                answer => Raw::of(&answer?).get("status").text(),
            };
            if status != "pending" {
                return Ok(Some(status));
            }
        }
    }
}

fn heading(text: &str) -> CommandResult {
    ["", text].into_iter().try_for_each(terminal::line)
}

fn show<'a>(mut lines: impl Iterator<Item = &'a str>) -> CommandResult {
    lines.try_for_each(|line| terminal::line(format_args!("    {line}")))
}
