//! Finding all that is kept about one subject.

use super::Error;
use super::index::{Tag, Window, select};
use super::tables::{EXTRACTIONS, Key, Rows, View};
use crate::domain::id::{ExtractionId, Id, ProjectId, RunId};
use crate::domain::spending::owner_hash;

#[derive(Debug, Default)]
pub struct OfSubject {
    /// Its runs and executions, newest first, so that children come before their parents.
    pub runs: Vec<RunId>,
    /// Those of them that are running, or that others have yet to hear the end of.
    pub unsettled: Vec<RunId>,
    /// Those of its runs, erased ones too, and those that name it as their user.
    pub extractions: Vec<ExtractionId>,
    pub has_running_extraction: bool,
}

impl View {
    /// It reads a small row for each of the project's extractions.
    pub fn of_subject(&self, project: ProjectId, subject: &str) -> Result<OfSubject, Error> {
        let (mut found, project) = (OfSubject::default(), project.ordinal());
        let tagged = |tags: &[Tag]| select(self, tags, Window::ALL).map(|page| page.items);
        let mut ordinals = Vec::new();
        for of_project in [Tag::RunOfProject, Tag::ExecutionOfProject] {
            ordinals.extend(tagged(&[Tag::subject(subject), of_project(project)])?);
        }
        ordinals.sort_unstable();
        for &ordinal in ordinals.iter().rev() {
            let run = self.bare_run_at(ordinal)?;
            let owes_follow_up = run.execution.as_ref().is_some_and(|own| own.owes_follow_up);
            found.unsettled.extend((run.is_running() || owes_follow_up).then_some(run.id));
            found.runs.push(run.id);
        }
        let hash = Some(owner_hash(Some(subject)));
        for ordinal in tagged(&[Tag::ExtractionOfProject(project)])? {
            let own = self.require(EXTRACTIONS, &Key::number(ordinal))?;
            let is_of_run =
                own.run.is_some_and(|run| ordinals.binary_search(&run.ordinal()).is_ok());
            if is_of_run
                || own.subject_of_erased_run == hash
                || own.user.as_deref() == Some(subject)
            {
                found.has_running_extraction |= own.ending.is_none();
                found.extractions.push(own.id);
            }
        }
        Ok(found)
    }
}
