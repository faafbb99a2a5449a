//! Reading people, their sessions and the audit log.

use super::Error;
use super::index::{Page, Tag, Window, select_narrowed, within};
use super::tables::{AUDIT, AUDIT_TIMES, Key, PEOPLE, Rows, SESSIONS, View};
use crate::domain::audit::{Action, AuditEntry};
use crate::domain::id::{AgentId, Id, ProjectId};
use crate::domain::people::Person;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::session::Session;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub action: Option<Action>,
    /// An id, a key's name or a person's label.
    pub by: Option<String>,
    pub agent: Option<AgentId>,
    /// A run's id also finds the decisions on its approvals.
    pub target: Option<String>,
    /// At or after this.
    pub since: Option<Timestamp>,
    /// Before this.
    pub until: Option<Timestamp>,
}

fn in_any_case(text: &str) -> Fingerprint {
    fingerprint(&[text.to_ascii_lowercase().as_bytes()])
}

pub(super) fn tags_of(AuditEntry { act, author, .. }: &AuditEntry) -> Vec<Tag> {
    Tag::given([
        Some(Tag::AuditOfProject(act.project.ordinal())),
        Some(Tag::AuditOfAction(act.action)),
        Some(Tag::AuditBy(in_any_case(&act.by.to_string()))),
        Some(Tag::AuditBy(in_any_case(author.label()))),
        Some(Tag::AuditOfTarget(in_any_case(&act.target))),
        act.run.map(|run| Tag::AuditOfTarget(in_any_case(&run.to_string()))),
        act.agent.map(|agent| Tag::AuditOfAgent(agent.ordinal())),
    ])
}

impl View {
    pub fn people(&self) -> Result<Vec<Person>, Error> {
        self.all(PEOPLE, Key::EMPTY)
    }

    /// Some may have expired.
    pub fn sessions(&self) -> Result<Vec<Session>, Error> {
        self.all(SESSIONS, Key::EMPTY)
    }

    pub fn audit_ordinals(
        &self,
        project: ProjectId,
        filter: &AuditFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let tags = Tag::given([
            filter.target.as_deref().map(in_any_case).map(Tag::AuditOfTarget),
            filter.by.as_deref().map(in_any_case).map(Tag::AuditBy),
            filter.agent.map(|agent| Tag::AuditOfAgent(agent.ordinal())),
            filter.action.map(Tag::AuditOfAction),
            Some(Tag::AuditOfProject(project.ordinal())),
        ]);
        let time_of = |ordinal| Ok(self.require(AUDIT, &Key::number(ordinal))?.at);
        let span = filter.since.unwrap_or_default()..filter.until.unwrap_or(Timestamp::MAX);
        select_narrowed(self, &tags, window, within(self, &span, AUDIT_TIMES, time_of))
    }

    pub fn audit_entry_at(&self, ordinal: u64) -> Result<Option<AuditEntry>, Error> {
        self.get(AUDIT, &Key::number(ordinal))
    }
}
