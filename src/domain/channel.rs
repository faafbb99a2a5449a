//! A project's notification channels: where messages go, and which events each one wants.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::agent::Secret;
use super::id::{AgentId, ChannelId, ProjectId};
use super::redaction::redacted_url;
use super::time::Timestamp;

/// In one project.
pub const MAX_CHANNELS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub id: ChannelId,
    pub project: ProjectId,
    /// From 1.
    pub version: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub settings: ChannelSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelSettings {
    pub name: String,
    pub destination: Destination,
    /// Empty for every agent.
    pub agents: Vec<AgentId>,
    pub events: Vec<Event>,
    /// How much of a budget must be spent for a warning.
    pub budget_percent: u8,
    /// How many blocks of one agent within `window` are a burst.
    pub block_burst: u32,
    /// How many events of one kind and agent within `window` get a message each.
    pub storm_after: u32,
    pub window: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Webhook { url: String, secret: Secret },
    Slack(Slack),
    Email(Email),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slack {
    /// Slack's id for the conversation, such as `C0123456789`.
    pub conversation: String,
    pub token: Secret,
    /// Without it, clicks cannot be verified, so messages have no buttons.
    pub signing_secret: Option<Secret>,
    pub api_url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Email {
    pub host: String,
    pub port: u16,
    pub tls: Tls,
    pub login: Option<(String, Secret)>,
    pub from: String,
    pub to: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tls {
    /// The connection must be upgraded before anything is sent.
    Starttls,
    Implicit,
    None,
}

impl Tls {
    pub const ALL: [Self; 3] = [Self::Starttls, Self::Implicit, Self::None];

    pub fn name(self) -> &'static str {
        ["starttls", "implicit", "none"][self as usize]
    }

    pub fn usual_port(self) -> u16 {
        [587, 465, 25][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChannelKind {
    Slack,
    Email,
    Webhook,
}

impl ChannelKind {
    pub const ALL: [Self; 3] = [Self::Slack, Self::Email, Self::Webhook];

    pub fn name(self) -> &'static str {
        ["slack", "email", "webhook"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Event {
    ApprovalRequested,
    ApprovalExpiring,
    ApprovalResolved,
    RunHalted,
    BudgetWarning,
    BudgetExhausted,
    KillSwitch,
    BlockBurst,
}

impl Event {
    pub const ALL: [Self; 8] = [
        Self::ApprovalRequested,
        Self::ApprovalExpiring,
        Self::ApprovalResolved,
        Self::RunHalted,
        Self::BudgetWarning,
        Self::BudgetExhausted,
        Self::KillSwitch,
        Self::BlockBurst,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApprovalRequested => "agent.approval_requested",
            Self::ApprovalExpiring => "agent.approval_expiring",
            Self::ApprovalResolved => "agent.approval_resolved",
            Self::RunHalted => "agent.run_halted",
            Self::BudgetWarning => "agent.budget_warning",
            Self::BudgetExhausted => "agent.budget_exhausted",
            Self::KillSwitch => "agent.kill_switch",
            Self::BlockBurst => "agent.block_burst",
        }
    }

    /// Whether its message asks someone to decide, and so is wrong once the approval has closed.
    pub fn asks_for_decision(self) -> bool {
        matches!(self, Self::ApprovalRequested | Self::ApprovalExpiring)
    }
}

impl Destination {
    pub fn kind(&self) -> ChannelKind {
        match self {
            Self::Webhook { .. } => ChannelKind::Webhook,
            Self::Slack(_) => ChannelKind::Slack,
            Self::Email(_) => ChannelKind::Email,
        }
    }

    /// Where it leads, without anything that could be a secret.
    pub fn address(&self) -> String {
        match self {
            Self::Webhook { url, .. } => redacted_url(url),
            Self::Slack(slack) => slack.conversation.clone(),
            Self::Email(email) => email.to.join(", "),
        }
    }
}

impl ChannelSettings {
    pub fn new(name: String, destination: Destination) -> Self {
        Self {
            name,
            destination,
            agents: Vec::new(),
            events: Event::ALL.into(),
            budget_percent: 80,
            block_burst: 20,
            storm_after: 5,
            window: Duration::from_mins(1),
        }
    }

    pub fn covers(&self, agent: AgentId) -> bool {
        self.agents.is_empty() || self.agents.contains(&agent)
    }

    pub fn wants(&self, event: Event, agent: AgentId) -> bool {
        self.events.contains(&event) && self.covers(agent)
    }

    pub fn slack(&self) -> Option<&Slack> {
        if let Destination::Slack(slack) = &self.destination { Some(slack) } else { None }
    }
}

impl Channel {
    pub fn refuse_unless_at(&self, expected: Option<u64>) -> Result<(), Error> {
        match expected.filter(|expected| *expected != self.version) {
            None => Ok(()),
            Some(expected) => Err(Error::Conflict(format!(
                "`if_version` is {expected}, but channel `{}` is at version {}: someone has \
                 changed it, so read it again and redo the edit",
                self.settings.name, self.version
            ))),
        }
    }
}
