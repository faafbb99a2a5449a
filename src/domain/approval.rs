//! A tool call that waits for a person.
//!
//! ```text
//! pending ─▶ approved ─▶ claimed ─▶ logged
//!    ├─────▶ denied
//!    └─────▶ expired
//! ```

mod counting;
mod decider;
mod quorum;
mod redacting;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::decider::{Credential, Decider};
pub use self::quorum::{
    Approver, MOST_APPROVALS_NEEDED, MOST_APPROVERS, Quorum, Requirement, Requirements,
};
use super::counter::Slot;
use super::execution::StepId;
use super::guard::{Args, ToolCall, without_model_prefix};
use super::id::{AgentId, ApprovalId, KeyId, ProjectId, RunId};
use super::json::{Json, canonical};
use super::record::{Fingerprint, fingerprint};
use super::redact::RedactedApproval;
use super::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub project: ProjectId,
    pub agent: AgentId,
    pub run: RunId,
    pub step_index: u64,
    /// The step that it holds up, if the run is an execution.
    pub step: Option<StepId>,
    pub tool_name: String,
    /// As the model proposed them.
    pub args: Json,
    pub rule: String,
    pub reason: String,
    /// Everyone that `required` names.
    pub approvers: Vec<String>,
    pub message: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// What to give back if the call never goes ahead.
    pub slots: Vec<Slot>,
    pub progress: Progress,
    /// If the guard call named its turn.
    #[serde(default)]
    pub asked: Option<Asked>,
    /// The values that the rule compared.
    #[serde(default)]
    pub compared: Vec<(String, String)>,
    /// By the rules that the call broke as it was proposed.
    #[serde(default)]
    pub required: Requirements,
    /// The key that made the call.
    #[serde(default)]
    pub asked_by: Option<KeyId>,
}

/// A call, and the latest turn of the model that made it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    pub turn: Fingerprint,
    /// Equal for calls of one name with equal arguments.
    pub call: Fingerprint,
}

impl Asked {
    /// `None` if the arguments cannot be read, which blocks the call.
    pub fn new(turn: &str, call: &ToolCall) -> Option<Self> {
        let args = Args::new(call.args.as_ref());
        let name = without_model_prefix(&call.tool_name);
        let call = fingerprint(&[name.as_bytes(), &canonical(args.read().ok()?.root())]);
        Some(Self { turn: fingerprint(&[turn.as_bytes()]), call })
    }
}

/// All that changes after an approval is requested.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub resolution: Option<(Timestamp, Resolution)>,
    pub claimed_at: Option<Timestamp>,
    pub logged: bool,
    /// It was open in a backup that has been restored, so its call may have run since.
    #[serde(default)]
    pub may_have_run: bool,
    /// The arguments as they were last edited, until they are approved.
    #[serde(default)]
    pub edit: Option<Json>,
    /// Those that left it pending. The one that approves it is in `resolution`.
    #[serde(default)]
    pub signatures: Vec<(Timestamp, Decider)>,
    /// Names the current arguments. It is 0 until they are edited.
    #[serde(default)]
    pub revision: u64,
    /// By the rules that its edit breaks, and by rules that have changed while it was pending.
    #[serde(default)]
    pub also_required: Requirements,
    /// Whether its next signature is that of whoever has just edited it.
    #[serde(default)]
    pub awaits_editor: bool,
    /// While it holds values that its agent redacts.
    #[serde(default)]
    pub redacted: Option<Box<RedactedApproval>>,
    /// Those values are gone, so its call can no longer be given out.
    #[serde(default)]
    pub is_redacted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resolution {
    Approved { by: Decider, edited_args: Option<Json> },
    Denied { by: Decider },
    Expired(ClosedReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClosedReason {
    Timeout,
    RunHalted,
    RunFailed,
}

impl ClosedReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::RunHalted => "run_halted",
            Self::RunFailed => "run_failed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Denied,
    Expired,
}

impl ApprovalStatus {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Approved, Self::Denied, Self::Expired];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Expired => "expired",
        }
    }

    pub fn name_for_executions(self) -> &'static str {
        if self == Self::Approved { "granted" } else { self.name() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ApprovalEvent {
    Resolved(Resolution),
    Claimed,
    /// The step that ran the call has been logged.
    Logged,
    /// A later turn has repeated the call.
    AskedAgain(Asked),
    /// It has new arguments, so the count starts again.
    Edited {
        args: Json,
        slots: Vec<Slot>,
        /// If `args` holds anything to redact.
        #[serde(default)]
        redacted: Option<Json>,
    },
    /// Replaces `also_required`.
    Required(Requirements),
    /// A signature that leaves it pending.
    Signed(Decider),
    /// It was approved, and its run has stopped for good before the call began.
    Abandoned,
}

impl Resolution {
    pub fn status(&self) -> ApprovalStatus {
        match self {
            Self::Approved { .. } => ApprovalStatus::Approved,
            Self::Denied { .. } => ApprovalStatus::Denied,
            Self::Expired(_) => ApprovalStatus::Expired,
        }
    }
}

impl Approval {
    pub fn apply(&mut self, event: &ApprovalEvent, at: Timestamp) {
        self.progress.awaits_editor = matches!(event, ApprovalEvent::Edited { .. });
        match event {
            ApprovalEvent::Resolved(how) => {
                self.progress.edit.take_if(|_| how.status() == ApprovalStatus::Approved);
                self.progress.resolution = Some((at, how.clone()));
            }
            ApprovalEvent::Claimed => self.progress.claimed_at = Some(at),
            ApprovalEvent::Logged => self.progress.logged = true,
            ApprovalEvent::AskedAgain(asked) => self.asked = Some(*asked),
            ApprovalEvent::Abandoned => self.redact(),
            ApprovalEvent::Edited { args, slots, redacted } => {
                self.note_redacted_edit(redacted.clone());
                self.slots.clone_from(slots);
                self.progress.edit = Some(args.clone());
                self.progress.signatures.clear();
                // A plain count would give one number to two edits, if a restore lost the first.
                self.progress.revision = at.millis().max(self.progress.revision + 1);
            }
            ApprovalEvent::Required(all) => self.progress.also_required = all.clone(),
            ApprovalEvent::Signed(by) => self.progress.signatures.push((at, by.clone())),
        }
        if !self.is_open() {
            self.redact();
        }
    }

    /// As a restore leaves an open approval: pending, with its whole time to be decided.
    /// Its signatures go, since a denial may have followed them.
    /// What the call was counted as stays counted, whatever is decided.
    pub fn reopened(self, now: Timestamp) -> Self {
        let edit = Some(self.current_args().clone()).filter(|args| *args != self.args);
        let asked_for = |at: Timestamp| {
            Duration::from_millis(at.millis().saturating_sub(self.created_at.millis()))
        };
        let Progress { revision, also_required, redacted, is_redacted, .. } = self.progress;
        Self {
            expires_at: self.expires_at.map(|at| now.plus(asked_for(at)).max(at)),
            slots: Vec::new(),
            progress: Progress {
                may_have_run: true,
                edit,
                revision,
                also_required,
                redacted,
                is_redacted,
                ..Progress::default()
            },
            ..self
        }
    }

    /// What it was approved with, or else what approving it with no edit would allow.
    pub fn current_args(&self) -> &Json {
        self.approved_args().or(self.progress.edit.as_ref()).unwrap_or(&self.args)
    }

    pub fn resolution(&self) -> Option<&Resolution> {
        self.progress.resolution.as_ref().map(|(_, how)| how)
    }

    pub fn status(&self) -> ApprovalStatus {
        self.resolution().map_or(ApprovalStatus::Pending, Resolution::status)
    }

    pub fn is_pending(&self) -> bool {
        self.progress.resolution.is_none()
    }

    /// The arguments that may be dispatched, once it is approved.
    pub fn approved_args(&self) -> Option<&Json> {
        match self.resolution()? {
            Resolution::Approved { edited_args, .. } => edited_args.as_ref().or(Some(&self.args)),
            Resolution::Denied { .. } | Resolution::Expired(_) => None,
        }
    }

    /// Who denied it, or gave the last of its signatures.
    pub fn decider(&self) -> Option<&Decider> {
        match self.resolution()? {
            Resolution::Approved { by, .. } | Resolution::Denied { by } => Some(by),
            Resolution::Expired(_) => None,
        }
    }

    pub fn edited_args(&self) -> Option<&Json> {
        let Resolution::Approved { edited_args, .. } = self.resolution()? else { return None };
        edited_args.as_ref()
    }

    /// Approved, with no step yet to say that the call ran.
    pub fn awaits_step(&self) -> bool {
        self.status() == ApprovalStatus::Approved && !self.progress.logged
    }

    /// Whether a resuming worker has anything to do about it.
    pub fn is_open(&self) -> bool {
        self.is_pending() || self.awaits_step()
    }

    /// Whether its call has not started, and still could.
    pub fn is_unclaimed(&self) -> bool {
        self.is_open() && self.progress.claimed_at.is_none() && !self.progress.is_redacted
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.expires_at.filter(|_| self.is_pending())
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let edited = self.edited_args().or(self.progress.edit.as_ref());
        let edited = edited.map_or(0, |args| args.text().len());
        let deciders = self.progress.signatures.iter().map(|(_, by)| by).chain(self.decider());
        let deciders = deciders.map(Decider::weight).sum::<usize>();
        let texts = self.message.iter().chain([&self.reason]).chain(&self.approvers);
        let texts = texts.map(String::len).sum::<usize>();
        let required = self.required.weight() + self.progress.also_required.weight();
        let redacted = self.progress.redacted.as_ref().map_or(0, |own| own.bytes());
        size_of::<Self>() + self.args.text().len() + edited + deciders + texts + required + redacted
    }
}
