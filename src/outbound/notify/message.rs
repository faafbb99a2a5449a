//! What an announcement says to a person, before it is laid out for Slack or for mail.

use super::Dashboard;
use crate::domain::approval::Approval;
use crate::domain::channel::{Channel, Event};
use crate::domain::delivery::{BudgetUse, Topic};
use crate::domain::json::shorten;
use crate::domain::time::Timestamp;
use crate::domain::visible::escaped;
use crate::engine::Announcement;

const LONGEST_FACT: usize = 300;
const LONGEST_NAME: usize = 80;
/// In characters. A section of a Slack message takes 3,000.
const LONGEST_ARGUMENTS: usize = 2_800;

pub(super) struct Message {
    /// One line, with nothing in it that a running agent chose.
    pub title: String,
    /// By label. Each value is one line, and may be an agent's text.
    pub facts: Vec<(&'static str, String)>,
    /// By label. Both are ours.
    pub links: Vec<(String, String)>,
    /// Whether it shows the whole of the call that it is about.
    pub is_whole: bool,
}

/// On one line, with what cannot be seen spelt out. Gives whether all of it fitted too.
fn shown(text: &str, most: usize) -> (String, bool) {
    let start = shorten(text, most);
    let visible = escaped(&start);
    let cut = shorten(&visible, most);
    (cut.to_string(), start == text && cut == visible)
}

fn time(at: Timestamp) -> String {
    at.utc().to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

impl Message {
    fn new(title: String) -> Self {
        Self { title, facts: Vec::new(), links: Vec::new(), is_whole: true }
    }

    fn add(&mut self, label: &'static str, value: impl AsRef<str>) {
        self.facts.push((label, shown(value.as_ref(), LONGEST_FACT).0));
    }

    fn add_any(&mut self, label: &'static str, value: Option<impl AsRef<str>>) {
        value.into_iter().for_each(|value| self.add(label, value));
    }

    pub fn test(channel: &Channel) -> Self {
        let mut message = Self::new("A test from Checkrein".into());
        message.add("Channel", &channel.settings.name);
        message
    }

    pub fn of(announcement: &Announcement, dashboard: &Dashboard) -> Self {
        let Announcement { topic, at, agent, run, approval, counts, waiting } = announcement;
        let agent = agent.as_ref().map(|agent| shown(&agent.name, LONGEST_NAME).0);
        let mut message = Self::new(title(announcement, &agent.unwrap_or_default()));
        message.links.push(("Open in Checkrein".into(), dashboard.page_for(announcement)));
        approval.iter().for_each(|approval| message.add_approval(approval));
        match *topic {
            Topic::RunHalted { reason, .. } => {
                message.add("Reason", reason.name());
                message.add_any("Budget of", reason.scope().map(|scope| scope.name()));
            }
            Topic::Budget { usage, .. } => {
                message.add_any("Subject", announcement.subject());
                message.add("Spent", spent(usage));
            }
            Topic::BlockBurst { since, .. } => message.add("Since", time(since)),
            Topic::Storm { event, until, .. } => {
                let each = counts.iter().map(|(agent, count)| match (event, agent.kill_switch) {
                    (Event::KillSwitch, true) => format!("{} ({count}, now on)", agent.name),
                    (Event::KillSwitch, false) => format!("{} ({count}, now off)", agent.name),
                    _ => format!("{} ({count})", agent.name),
                });
                message.add("Agents", Vec::from_iter(each).join(", "));
                message.add("Between", format!("{} and {}", time(*at), time(until)));
            }
            _ => {}
        }
        if waiting.total > 0 {
            let mut tools = Vec::from_iter(waiting.items.iter().map(|own| &*own.tool_name));
            tools.sort_unstable();
            tools.dedup();
            message.add("Waiting now", waiting.total.to_string());
            message.add("Tools", tools.join(", "));
            let link = |(index, own): (usize, &crate::engine::Waiting)| {
                (format!("Approval {}", index + 1), dashboard.approval(own.of.id))
            };
            message.links.extend(waiting.items.iter().enumerate().map(link));
        }
        message.add_any("Goal", run.as_ref().and_then(|run| run.labels.goal.as_ref()));
        if approval.is_none() && counts.is_empty() {
            message.add("At", time(*at));
        }
        message
    }

    fn add_approval(&mut self, approval: &Approval) {
        if !approval.is_pending() {
            self.add("Outcome", approval.outcome());
            self.add_any("Note", approval.decider().and_then(|by| by.note.as_ref()));
        }
        let is_edited = approval.is_edited();
        for (label, text, most) in [
            ("Tool", &*approval.tool_name, LONGEST_FACT),
            (
                if is_edited { "Arguments, as edited" } else { "Arguments" },
                approval.current_args().text(),
                LONGEST_ARGUMENTS,
            ),
        ] {
            let (text, is_whole) = shown(text, most);
            self.facts.push((label, text));
            self.is_whole &= is_whole;
        }
        self.add("Why", &approval.reason);
        self.add_any("Message", approval.message.as_ref());
        if approval.is_pending() {
            let signed = Vec::from_iter(approval.signatures().map(|(_, by)| by.label())).join(", ");
            self.add_any("Approved so far by", Some(signed).filter(|names| !names.is_empty()));
            self.add_any("Waiting for", approval.waiting_for());
            self.add_any("Expires", approval.expires_at.map(time));
            let warning =
                "The server was restored from a backup, so this call may have run already.";
            self.add_any("Warning", approval.progress.may_have_run.then_some(warning));
        }
    }
}

fn title(Announcement { topic, approval, .. }: &Announcement, agent: &str) -> String {
    if let Some(closed) = approval.as_ref().filter(|approval| !approval.is_pending()) {
        return format!("Approval {}: {agent}", closed.status().name());
    }
    match *topic {
        Topic::ApprovalResolved(_) => format!("Approval erased with its run: {agent}"),
        Topic::ApprovalExpiring(_) => format!("Approval about to expire: {agent}"),
        Topic::RunHalted { .. } => format!("Run halted: {agent}"),
        Topic::Budget { usage, is_exhausted } => {
            let state = if is_exhausted { "used up" } else { "nearly used up" };
            format!("The {} budget is {state}: {agent}", usage.period.name())
        }
        Topic::KillSwitch { is_on: true, .. } => format!("Kill switch on: {agent}"),
        Topic::KillSwitch { is_on: false, .. } => format!("Kill switch off: {agent}"),
        Topic::BlockBurst { count, .. } => format!("A burst of {count} blocked calls: {agent}"),
        Topic::Storm { event, count, .. } => {
            let what = match event {
                Event::ApprovalRequested => "Approvals asked for",
                Event::ApprovalExpiring => "Approvals about to expire",
                Event::ApprovalResolved => "Approvals closed",
                Event::RunHalted => "Runs halted",
                Event::BudgetWarning => "Budgets nearly used up",
                Event::BudgetExhausted => "Budgets used up",
                Event::KillSwitch => "Kill switches turned",
                Event::BlockBurst => "Bursts of blocked calls",
            };
            format!("{what}: {count} more")
        }
        _ => format!("Approval needed: {agent}"),
    }
}

fn spent(BudgetUse { caps, spent, .. }: BudgetUse) -> String {
    let dollars = caps.usd.map(|cap| format!("${} of ${cap}", spent.usd));
    let tokens = caps.tokens.map(|cap| format!("{} of {cap} tokens", spent.tokens));
    Vec::from_iter(dollars.into_iter().chain(tokens)).join(", and ")
}
