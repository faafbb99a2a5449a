//! What an execution records. Most changes are also an entry in its public event log.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::Lease;
use crate::domain::Error;
use crate::domain::approval::Resolution;
use crate::domain::guard::CallKind;
use crate::domain::guard::bundle::NO_BUNDLE;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::domain::usage::Usage;

/// A SHA-256, which is a step's id or the hash of its arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct StepId(pub [u8; 32]);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExecutionChange {
    Created,
    Started {
        previous: Option<RunId>,
        session_tokens: u64,
    },
    Blocked {
        suspended: bool,
    },
    Resumed,
    /// How and why is in the run's own `Stopped`.
    Finished,
    FollowedUp,
    Dispatch(Lease, DispatchChange),
    /// A new step, whose number is the count of steps before it.
    Proposed(Arc<Call>),
    Step(u32, StepChange),
    /// No step is stored. `parked` means that the execution waits for a token.
    RateLimited {
        call: Arc<Call>,
        rule: DecidingRule,
        parked: bool,
    },
    /// A later attempt has been given the same refusal, so that it takes the same path.
    RefusedAgain(StepId),
    /// So many of the tokens just charged to its run were a subagent's.
    SubagentSpent(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DispatchChange {
    Queued {
        due: Timestamp,
    },
    Claimed,
    SignedRequest,
    Acked,
    /// There is no retry if the attempt was the last, or was no longer in flight.
    Failed {
        retry_at: Option<Timestamp>,
        #[serde(default)]
        failure: Option<Arc<DispatchFailure>>,
    },
    /// The execution ended before the webhook was sent.
    Discarded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DispatchFailure {
    /// The version of the agent whose endpoint was tried. A URL may hold a secret, so it stays there.
    pub agent_version: u64,
    /// The status of the answer, or why there was none.
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepChange {
    /// By a rule, or else by a person.
    Allowed(Option<DecidingRule>),
    Denied {
        rule: Option<DecidingRule>,
        reason: Arc<str>,
    },
    AwaitingApproval(DecidingRule),
    /// Requested, or else resolved.
    Approval(ApprovalId, Option<Box<Resolution>>),
    Executing,
    /// `result_at` is an index in the trace.
    Succeeded {
        result_at: u64,
        usage: Option<Usage>,
    },
    Failed(Json),
    Cancelled,
    /// Submitted again, which uses up one occurrence.
    Revisited,
    Spawned(RunId),
    /// Its outcome came after the execution had ended, and is in the trace.
    ReportedLate,
    /// Its error has been redacted. The real one is with the step at this index in the trace.
    ErrorKept(u64),
}

/// What a step asks to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: StepId,
    pub kind: CallKind,
    pub target: String,
    pub args_hash: StepId,
    pub occurrence: u64,
    pub at_most_once: bool,
    /// The index in the trace of the step that holds its arguments.
    pub args_at: u64,
}

/// The rule behind a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecidingRule {
    pub id: Arc<str>,
    pub reason: Option<Arc<str>>,
    pub policy_hash: Option<Arc<str>>,
}

impl DecidingRule {
    /// Whether a bundle, or the lack of one, decided; and not a tool's rule or the engine.
    pub fn is_bundles(&self) -> bool {
        self.policy_hash.is_some() || &*self.id == NO_BUNDLE
    }
}

impl ExecutionChange {
    pub fn is_public(&self) -> bool {
        !matches!(
            self,
            Self::FollowedUp
                | Self::RefusedAgain(_)
                | Self::SubagentSpent(_)
                | Self::Dispatch(_, DispatchChange::Claimed | DispatchChange::SignedRequest)
                | Self::Step(
                    _,
                    StepChange::Revisited
                        | StepChange::Spawned(_)
                        | StepChange::ReportedLate
                        | StepChange::ErrorKept(_)
                )
        )
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        out.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for StepId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl FromStr for StepId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| Error::not_found("step", text))?;
        Ok(Self(bytes))
    }
}

/// Hex inside JSON; bytes in the stored format.
impl Serialize for StepId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { self.0.serialize(out) }
    }
}
