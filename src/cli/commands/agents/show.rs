//! `checkrein agents show`.

use super::state;
use crate::cli::CommandResult;
use crate::cli::client::Raw;
use crate::cli::terminal::{self, Table};
use crate::domain::approval::Quorum;

pub fn agent(agent: Raw) -> CommandResult {
    let text = |name| agent.get(name).text();
    let each = |name, part: fn(Raw) -> String| {
        Vec::from_iter(agent.get(name).items().into_iter().map(part)).join(", ")
    };
    terminal::fields([
        ("Agent", text("name")),
        ("Id", text("id")),
        ("State", state(agent)),
        ("Description", text("description")),
        ("Version", format!("{} ({})", text("version"), terminal::time(agent.get("updated_at")))),
        ("Max steps", agent.get("max_steps").or("no cap")),
        ("Max tokens", agent.get("max_tokens").or("no cap")),
        ("Max USD", agent.get("max_usd").or("no cap")),
        ("Budgets", each("budgets", |budget| budget.compact())),
        ("Max repeats", text("max_repeats")),
        ("Unknown tools", text("unknown_tools")),
        ("Shadow tools", each("shadow_tools", |tool| tool.get("name").text())),
        ("Timezone", text("timezone")),
        ("Approval timeout (s)", text("approval_timeout_seconds")),
        ("Idle timeout (s)", text("idle_timeout_seconds")),
        ("Models", each("models", |glob| glob.text())),
        ("Max output tokens", text("max_output_tokens")),
        ("Gateway wait (s)", text("gateway_wait_seconds")),
        ("Provider tools", each("provider_tools", |glob| glob.text())),
        ("Redacts", redacts(agent.get("redact"))),
        ("Webhook", text("approval_webhook_url")),
    ])?;
    for (name, heading) in
        [("tools", "TOOL"), ("policies", "POLICY FOR"), ("shadow_policies", "SHADOW POLICY FOR")]
    {
        rules(heading, &agent.get(name).items())?;
    }
    for (name, heading) in [("bundle", "BUNDLE"), ("shadow_bundle", "SHADOW BUNDLE")] {
        if let Some(bundle) = agent.get(name).string() {
            ["", heading].into_iter().try_for_each(terminal::line)?;
            bundle.lines().try_for_each(|line| terminal::line(format_args!("  {line}")))?;
        }
    }
    Ok(())
}

fn redacts(redact: Raw) -> String {
    let all = redact.pick(["fields", "kinds"]).into_iter().flat_map(|list| list.items());
    Vec::from_iter(all.map(Raw::text)).join(", ")
}

/// A tool's name, or the tools that a policy binds.
pub fn subject(owner: Raw) -> String {
    let tools = Vec::from_iter(owner.get("tools").items().into_iter().map(Raw::text));
    owner.get("name").or(&tools.join(", "))
}

/// `owners` are tools or policies. Each fact and each rule has a line.
fn rules(heading: &'static str, owners: &[Raw]) -> CommandResult {
    if owners.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([heading, "APPROVAL", "ON VIOLATION", "RULES"]).whole(true);
    for owner in owners {
        let facts = owner.get("facts").members().into_iter();
        let facts = facts.map(|(name, fact)| format!("fact {name}: {}", fact.compact()));
        let rules = owner.get("policy").members().into_iter().flat_map(|(name, rules)| {
            let is_several = rules.is_list() && name != "safe_result";
            let rules = if is_several { rules.items() } else { vec![rules] };
            rules.into_iter().map(move |rule| describe(&name, rule))
        });
        let mut lines = facts.chain(rules);
        let required = owner.get("requires_approval").is_true().then(|| "required".to_owned());
        let approval = Vec::from_iter(required.into_iter().chain(quorum(*owner))).join(": ");
        let approval = if approval.is_empty() { "-".into() } else { approval };
        let action = owner.get("on_violation").text();
        table.row([subject(*owner), approval, action, lines.next().unwrap_or("-".into())]);
        lines.for_each(|line| table.row([String::new(), String::new(), String::new(), line]));
    }
    terminal::line("")?;
    table.print()
}

fn describe(field: &str, rule: Raw) -> String {
    if field != "require" {
        return format!("{field}: {}", rule.compact());
    }
    let [id, that, action] = rule.pick(["id", "that", "on_violation"]);
    let id = id.string().map(|id| format!(" {id}")).unwrap_or_default();
    let action = action.string().map(|action| format!(" (or {action})")).unwrap_or_default();
    let that = Vec::from_iter(that.text().lines().map(|line| line.trim().to_owned())).join(" ");
    let quorum = quorum(rule).map(|quorum| format!(" (approved by {quorum})")).unwrap_or_default();
    format!("require{id}{action}{quorum}: {that}")
}

fn quorum(owner: Raw) -> Option<String> {
    let approvers = owner.get("approvers").items().into_iter().map(Raw::text).collect();
    let quorum = Quorum { approvers, approvals_needed: owner.get("approvals_needed").count() };
    (!quorum.is_any_one()).then(|| quorum.to_string())
}
