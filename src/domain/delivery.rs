//! A message that is owed to one receiver: one entry in the durable outbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::approval::Approval;
use super::budget::{Budget, Cost, HaltReason};
use super::channel::Event;
use super::extraction::Status;
use super::id::{
    AgentId, ApprovalId, ChannelId, DeliveryId, ExtractionId, ProjectId, RunId, WebhookId,
};
use super::record::Fingerprint;
use super::time::Timestamp;
use super::tool::Period;

/// With the waits below, about three days of trying.
const MAX_ATTEMPTS: u32 = 84;
const LONGEST_WAIT: Duration = Duration::from_hours(1);
const ATTEMPTS_KEPT: usize = 10;
pub const KEPT_AFTER_FINISHING: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub project: ProjectId,
    pub topic: Topic,
    pub created_at: Timestamp,
    pub state: DeliveryState,
    pub attempt_count: u32,
    /// The latest few, oldest first.
    pub attempts: Vec<Attempt>,
    /// Without one, it is for the webhook of its topic's agent or extraction.
    #[serde(default)]
    pub channel: Option<ChannelId>,
    /// For a storm: the events of each of its first few agents.
    #[serde(default)]
    pub counts: Vec<(AgentId, u64)>,
}

/// Whoever a delivery is for. Each has a queue of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Receiver {
    Agent(AgentId),
    Webhook(WebhookId),
    Channel(ChannelId),
}

/// What a delivery announces. The message is built when it is sent, so that erasing a run leaves
/// none of its content in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    ApprovalRequested(ApprovalOf),
    ApprovalResolved(ApprovalOf),
    ExtractionEnded {
        webhook: WebhookId,
        extraction: ExtractionId,
        status: Status,
    },
    ApprovalExpiring(ApprovalOf),
    /// It was signed or edited and is still pending, so its Slack message is out of date.
    ApprovalUpdated(ApprovalOf),
    RunHalted {
        run: RunId,
        agent: AgentId,
        reason: HaltReason,
    },
    Budget {
        usage: BudgetUse,
        is_exhausted: bool,
    },
    KillSwitch {
        agent: AgentId,
        is_on: bool,
    },
    BlockBurst {
        agent: AgentId,
        since: Timestamp,
        count: u64,
    },
    /// Events that came too fast for a message each, from the delivery's creation to `until`.
    Storm {
        event: Event,
        count: u64,
        until: Timestamp,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalOf {
    pub id: ApprovalId,
    pub run: RunId,
    pub agent: AgentId,
}

impl From<&Approval> for ApprovalOf {
    fn from(&Approval { id, run, agent, .. }: &Approval) -> Self {
        Self { id, run, agent }
    }
}

/// How one of an agent's shared budgets stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetUse {
    pub agent: AgentId,
    /// For a subject's budget: the run that spent, and the hash of the subject's name.
    pub subject: Option<(RunId, Fingerprint)>,
    pub period: Period,
    /// Names the period in progress.
    pub bucket_start: Timestamp,
    pub caps: Budget,
    pub spent: Cost,
}

impl BudgetUse {
    pub fn has_reached(&self, percent: u8) -> bool {
        let (tokens, usd) =
            (self.caps.tokens.map(u128::from), self.caps.usd.map(|cap| cap.units()));
        // In two parts, since a hundred times an amount may not fit.
        let share = |cap: u128| {
            cap / 100 * u128::from(percent) + (cap % 100 * u128::from(percent)).div_ceil(100)
        };
        tokens.is_some_and(|cap| u128::from(self.spent.tokens) >= share(cap))
            || usd.is_some_and(|cap| self.spent.usd.units() >= share(cap))
    }
}

impl Topic {
    pub fn name(self) -> &'static str {
        match (self, self.event()) {
            (Self::ExtractionEnded { status, .. }, _) => status.event(),
            (Self::Storm { .. }, _) => "agent.storm",
            (_, Some(event)) => event.name(),
            (_, None) => "agent.approval_updated",
        }
    }

    /// What a channel's filter knows it as.
    pub fn event(self) -> Option<Event> {
        match self {
            Self::ApprovalRequested(_) => Some(Event::ApprovalRequested),
            Self::ApprovalExpiring(_) => Some(Event::ApprovalExpiring),
            Self::ApprovalResolved(_) => Some(Event::ApprovalResolved),
            Self::RunHalted { .. } => Some(Event::RunHalted),
            Self::Budget { is_exhausted: false, .. } => Some(Event::BudgetWarning),
            Self::Budget { is_exhausted: true, .. } => Some(Event::BudgetExhausted),
            Self::KillSwitch { .. } => Some(Event::KillSwitch),
            Self::BlockBurst { .. } => Some(Event::BlockBurst),
            Self::Storm { event, .. } => Some(event),
            Self::ExtractionEnded { .. } | Self::ApprovalUpdated(_) => None,
        }
    }

    pub fn approval(self) -> Option<ApprovalOf> {
        match self {
            Self::ApprovalRequested(of)
            | Self::ApprovalExpiring(of)
            | Self::ApprovalUpdated(of)
            | Self::ApprovalResolved(of) => Some(of),
            _ => None,
        }
    }

    pub fn agent(self) -> Option<AgentId> {
        match self {
            Self::RunHalted { agent, .. }
            | Self::KillSwitch { agent, .. }
            | Self::BlockBurst { agent, .. } => Some(agent),
            Self::Budget { usage, .. } => Some(usage.agent),
            _ => self.approval().map(|of| of.agent),
        }
    }

    /// The run with which its delivery is erased.
    pub fn run(self) -> Option<RunId> {
        match self {
            Self::RunHalted { run, .. } => Some(run),
            Self::Budget { usage, .. } => usage.subject.map(|(run, _)| run),
            _ => self.approval().map(|of| of.run),
        }
    }

    pub fn extraction(self) -> Option<(WebhookId, ExtractionId)> {
        let Self::ExtractionEnded { webhook, extraction, .. } = self else { return None };
        Some((webhook, extraction))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeliveryState {
    Pending { next_attempt: Timestamp },
    Delivered(Timestamp),
    Failed(Timestamp),
    Skipped(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
    Skipped,
}

impl DeliveryStatus {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Delivered, Self::Failed, Self::Skipped];

    pub fn name(self) -> &'static str {
        ["pending", "delivered", "failed", "skipped"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub outcome: SendResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SendResult {
    /// With this HTTP status.
    Answered(u16),
    /// No answer came. Worth trying again.
    Unreachable(String),
    /// There is nothing to send, or nowhere to send it.
    Abandoned(String),
    /// By Slack or a mail server.
    Accepted { posted: Option<Posted> },
    /// The receiver said no. Worth trying again, but not sooner than it asked.
    Refused { why: String, status: Option<u16>, retry_after: Option<Duration> },
    /// What it would say is no longer true.
    Skipped(String),
}

/// Where a message is in Slack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Posted {
    pub conversation: String,
    pub ts: String,
}

impl SendResult {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Answered(200..300) | Self::Accepted { .. })
    }

    pub fn status_code(&self) -> Option<u16> {
        match self {
            Self::Answered(status) => Some(*status),
            Self::Refused { status, .. } => *status,
            _ => None,
        }
    }

    /// What went wrong, where a status does not say it all.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Answered(_) | Self::Accepted { .. } => None,
            Self::Unreachable(why)
            | Self::Abandoned(why)
            | Self::Skipped(why)
            | Self::Refused { why, .. } => Some(why),
        }
    }

    /// Why nothing was delivered, in words.
    pub fn cause(&self) -> Option<String> {
        match self {
            Self::Answered(status) if !self.is_success() => {
                Some(format!("the receiver answered HTTP {status}"))
            }
            _ => self.error().map(String::from),
        }
    }
}

impl Delivery {
    pub fn new(id: DeliveryId, project: ProjectId, topic: Topic, now: Timestamp) -> Self {
        Self {
            id,
            project,
            topic,
            created_at: now,
            state: DeliveryState::Pending { next_attempt: now },
            attempt_count: 0,
            attempts: Vec::new(),
            channel: None,
            counts: Vec::new(),
        }
    }

    pub fn receiver(&self) -> Receiver {
        let webhook = || Some(Receiver::Webhook(self.topic.extraction()?.0));
        let agent = || self.topic.agent().map(Receiver::Agent);
        let receiver = self.channel.map(Receiver::Channel).or_else(webhook).or_else(agent);
        receiver.expect("only channels are told of storms")
    }

    /// The delivery as it stands after one more attempt.
    pub fn attempted(mut self, outcome: SendResult, now: Timestamp) -> Self {
        self.attempt_count = self.attempt_count.saturating_add(1);
        if self.attempts.len() >= ATTEMPTS_KEPT {
            self.attempts.remove(0);
        }
        self.attempts.push(Attempt { at: now, outcome: outcome.clone() });
        self.state = match outcome {
            _ if outcome.is_success() => DeliveryState::Delivered(now),
            SendResult::Skipped(_) => DeliveryState::Skipped(now),
            SendResult::Abandoned(_) => DeliveryState::Failed(now),
            _ if self.attempt_count >= MAX_ATTEMPTS => DeliveryState::Failed(now),
            _ => {
                let doubled = Duration::from_secs(2u64.saturating_pow(self.attempt_count - 1));
                let backoff = now.plus(doubled.min(LONGEST_WAIT));
                DeliveryState::Pending { next_attempt: backoff.max(self.paused_until()) }
            }
        };
        self
    }

    /// Until when its receiver asked to be left alone, at the latest attempt.
    pub fn paused_until(&self) -> Timestamp {
        match self.attempts.last() {
            Some(Attempt { at, outcome: SendResult::Refused { retry_after: Some(wait), .. } }) => {
                at.plus(LONGEST_WAIT.min(*wait))
            }
            _ => Timestamp::default(),
        }
    }

    pub fn posted(&self) -> Option<&Posted> {
        self.attempts.iter().rev().find_map(|attempt| match &attempt.outcome {
            SendResult::Accepted { posted } => posted.as_ref(),
            _ => None,
        })
    }

    /// Why its latest attempt delivered nothing.
    pub fn cause(&self) -> Option<String> {
        self.attempts.last()?.outcome.cause()
    }

    pub fn status(&self) -> DeliveryStatus {
        match self.state {
            DeliveryState::Pending { .. } => DeliveryStatus::Pending,
            DeliveryState::Delivered(_) => DeliveryStatus::Delivered,
            DeliveryState::Failed(_) => DeliveryStatus::Failed,
            DeliveryState::Skipped(_) => DeliveryStatus::Skipped,
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let DeliveryState::Pending { next_attempt } = self.state else { return None };
        Some(next_attempt)
    }

    pub fn due_at(self, next_attempt: Timestamp) -> Self {
        Self { state: DeliveryState::Pending { next_attempt }, ..self }
    }

    pub fn forgotten_at(&self) -> Option<Timestamp> {
        use DeliveryState::{Delivered, Failed, Skipped};
        let (Delivered(at) | Failed(at) | Skipped(at)) = self.state else { return None };
        Some(at.plus(KEPT_AFTER_FINISHING))
    }
}
