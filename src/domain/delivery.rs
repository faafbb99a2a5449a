//! A webhook that is owed: one entry in the durable outbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::extraction::Status;
use super::id::{AgentId, ApprovalId, DeliveryId, ExtractionId, ProjectId, RunId, WebhookId};
use super::time::Timestamp;

/// With the waits below, about three days of trying.
const MAX_ATTEMPTS: u32 = 84;
const LONGEST_WAIT: Duration = Duration::from_hours(1);
const ATTEMPTS_KEPT: usize = 10;
const KEPT_AFTER_FINISHING: Duration = Duration::from_hours(7 * 24);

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
}

/// What the webhook announces. The body is built when it is sent, so that erasing a run leaves
/// none of its content in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    ApprovalRequested(ApprovalOf),
    ApprovalResolved(ApprovalOf),
    ExtractionEnded { webhook: WebhookId, extraction: ExtractionId, status: Status },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalOf {
    pub id: ApprovalId,
    pub run: RunId,
    pub agent: AgentId,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Self::ApprovalRequested(_) => "agent.approval_requested",
            Self::ApprovalResolved(_) => "agent.approval_resolved",
            Self::ExtractionEnded { status, .. } => status.event(),
        }
    }

    pub fn approval(self) -> Option<ApprovalOf> {
        match self {
            Self::ApprovalRequested(of) | Self::ApprovalResolved(of) => Some(of),
            Self::ExtractionEnded { .. } => None,
        }
    }

    pub fn extraction(self) -> Option<(WebhookId, ExtractionId)> {
        match self {
            Self::ExtractionEnded { webhook, extraction, .. } => Some((webhook, extraction)),
            Self::ApprovalRequested(_) | Self::ApprovalResolved(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeliveryState {
    Pending { next_attempt: Timestamp },
    Delivered(Timestamp),
    Failed(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
}

impl DeliveryStatus {
    pub const ALL: [Self; 3] = [Self::Pending, Self::Delivered, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub outcome: SendResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SendResult {
    Answered(u16),
    /// No answer came. Worth trying again.
    Unreachable(String),
    /// There is nothing to send, or nowhere to send it.
    Abandoned(String),
}

impl SendResult {
    /// The receiver's status, or why there is none.
    pub fn status(&self) -> Result<u16, &str> {
        match self {
            Self::Answered(status) => Ok(*status),
            Self::Unreachable(why) | Self::Abandoned(why) => Err(why),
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
        }
    }

    /// The delivery as it stands after one more attempt.
    pub fn attempted(mut self, outcome: SendResult, now: Timestamp) -> Self {
        self.attempt_count += 1;
        self.state = match outcome {
            SendResult::Answered(200..300) => DeliveryState::Delivered(now),
            SendResult::Abandoned(_) => DeliveryState::Failed(now),
            _ if self.attempt_count >= MAX_ATTEMPTS => DeliveryState::Failed(now),
            _ => {
                let doubled = Duration::from_secs(2u64.saturating_pow(self.attempt_count - 1));
                DeliveryState::Pending { next_attempt: now.plus(doubled.min(LONGEST_WAIT)) }
            }
        };
        if self.attempts.len() >= ATTEMPTS_KEPT {
            self.attempts.remove(0);
        }
        self.attempts.push(Attempt { at: now, outcome });
        self
    }

    pub fn status(&self) -> DeliveryStatus {
        match self.state {
            DeliveryState::Pending { .. } => DeliveryStatus::Pending,
            DeliveryState::Delivered(_) => DeliveryStatus::Delivered,
            DeliveryState::Failed(_) => DeliveryStatus::Failed,
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        match self.state {
            DeliveryState::Pending { next_attempt } => Some(next_attempt),
            DeliveryState::Delivered(_) | DeliveryState::Failed(_) => None,
        }
    }

    pub fn forgotten_at(&self) -> Option<Timestamp> {
        match self.state {
            DeliveryState::Pending { .. } => None,
            DeliveryState::Delivered(at) | DeliveryState::Failed(at) => {
                Some(at.plus(KEPT_AFTER_FINISHING))
            }
        }
    }
}
