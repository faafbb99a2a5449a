//! The audit log: who changed what, and when.
//!
//! An entry outlasts what it is about, so it holds ids and names, and never a secret or anything
//! that a run said.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::access::{Caller, principal};
use super::agent::{Agent, Settings};
use super::approval::{Approval, ApprovalEvent, Resolution};
use super::budget::BudgetEdit;
use super::id::{AgentId, KeyId, ProjectId, RunId};
use super::json::shorten;
use super::people::Identity;
use super::record::Change;
use super::time::Timestamp;

const LONGEST_DETAIL: usize = 300;

macro_rules! actions {
    ($($variant:ident = $name:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Action {
            $($variant),*
        }

        impl Action {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

// These are stored, so new ones go at the end.
actions! {
    Approved = "approval.approved";
    Denied = "approval.denied";
    AgentCreated = "agent.created";
    AgentEdited = "agent.edited";
    AgentDeleted = "agent.deleted";
    AgentKilled = "agent.killed";
    AgentRevived = "agent.revived";
    RunHalted = "run.halted";
    RunCapsChanged = "run.caps_changed";
    RunErased = "run.erased";
    ExtractionErased = "execution.erased";
    SubjectErased = "subject.erased";
    KeyCreated = "key.created";
    KeyRevoked = "key.revoked";
    ProjectCreated = "project.created";
    PricesEdited = "prices.edited";
    SchemaSaved = "schema.saved";
    SchemaDeleted = "schema.deleted";
    WebhookCreated = "webhook.created";
    WebhookEdited = "webhook.edited";
    WebhookDeleted = "webhook.deleted";
    ChannelCreated = "channel.created";
    ChannelEdited = "channel.edited";
    ChannelDeleted = "channel.deleted";
    DeliveryResent = "delivery.resent";
    SignedIn = "session.started";
    SignedOut = "session.ended";
}

/// What a key or a person did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Act {
    pub project: ProjectId,
    pub by: KeyId,
    pub action: Action,
    /// The id of what was changed, or a schema's slug.
    pub target: String,
    pub agent: Option<AgentId>,
    pub run: Option<RunId>,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub act: Act,
    /// As they were called then, and without their groups.
    pub author: Identity,
}

impl Change {
    /// This change and its entry in the audit log, which last together or not at all.
    pub fn audited(self, act: Act) -> Self {
        Self::Together(vec![self, Self::Audited(Box::new(act))])
    }
}

impl Act {
    pub fn new(caller: &Caller, action: Action, target: impl Display) -> Self {
        Self::by(caller.project, caller.key, action, target)
    }

    pub fn by(project: ProjectId, by: KeyId, action: Action, target: impl Display) -> Self {
        let target = target.to_string();
        Self { project, by, action, target, agent: None, run: None, detail: None }
    }

    pub fn agent(self, agent: AgentId) -> Self {
        Self { agent: Some(agent), ..self }
    }

    pub fn detail(self, detail: impl Display) -> Self {
        let detail = shorten(&detail.to_string(), LONGEST_DETAIL).into_owned();
        Self { detail: Some(detail).filter(|detail| !detail.is_empty()), ..self }
    }

    pub fn caps(self, &BudgetEdit { steps, tokens, usd }: &BudgetEdit) -> Self {
        fn cap(name: &str, change: Option<Option<impl Display>>) -> Option<String> {
            Some(change?.map_or(format!("{name} none"), |limit| format!("{name} {limit}")))
        }
        let caps = [cap("max_steps", steps), cap("max_tokens", tokens), cap("max_usd", usd)];
        self.detail(Vec::from_iter(caps.into_iter().flatten()).join(", "))
    }

    /// What a new version of an agent did. The agent's history has the fields that changed.
    pub fn of_version(before: Option<&Agent>, after: &Agent) -> Vec<Self> {
        let (was, is) = (before.map(|agent| &agent.settings), &after.settings);
        let existed = was.is_some_and(|was| !was.deleted);
        let was_killed = was.is_some_and(|was| was.kill_switch);
        let differs = |was: &Settings| {
            let switches_aside =
                Settings { kill_switch: is.kill_switch, deleted: is.deleted, ..was.clone() };
            after.tools_version == after.version || switches_aside != *is
        };
        let actions = [
            (Action::AgentCreated, !existed && !is.deleted),
            (Action::AgentEdited, existed && was.is_some_and(differs)),
            (Action::AgentKilled, !was_killed && is.kill_switch),
            (Action::AgentRevived, was_killed && !is.kill_switch),
            (Action::AgentDeleted, existed && is.deleted),
        ];
        let act = |action| {
            let act = Self::by(after.project, after.updated_by, action, after.id);
            act.agent(after.id).detail(format_args!("version {}", after.version))
        };
        actions.into_iter().filter(|(_, happened)| *happened).map(|(one, _)| act(one)).collect()
    }

    /// `None` unless the event is someone's decision.
    pub fn of_decision(approval: &Approval, event: &ApprovalEvent) -> Option<Self> {
        let is_editor = approval.progress.awaits_editor;
        let (action, by, is_edit) = match event {
            ApprovalEvent::Signed(by) => (Action::Approved, by, is_editor),
            ApprovalEvent::Resolved(Resolution::Approved { by, edited_args }) => {
                (Action::Approved, by, is_editor || *edited_args != approval.progress.edit)
            }
            ApprovalEvent::Resolved(Resolution::Denied { by }) => (Action::Denied, by, false),
            ApprovalEvent::Resolved(Resolution::Expired(_))
            | ApprovalEvent::Claimed
            | ApprovalEvent::Logged
            | ApprovalEvent::Abandoned
            | ApprovalEvent::Edited { .. }
            | ApprovalEvent::Required(_)
            | ApprovalEvent::AskedAgain(_) => return None,
        };
        // A name that the request stated could be a customer's, so it is erased with the run.
        let names = by.name.as_ref().zip(by.key_name.as_ref());
        let is_stated = names.is_some_and(|(name, own)| name != own && *name != principal(by.key));
        let details = [(is_edit, "with edited arguments"), (is_stated, "under a stated name")];
        let details =
            Vec::from_iter(details.into_iter().filter_map(|(is, text)| is.then_some(text)));
        let act = Self::by(approval.project, by.key, action, approval.id).agent(approval.agent);
        Some(Self { run: Some(approval.run), ..act }.detail(details.join(", ")))
    }
}
