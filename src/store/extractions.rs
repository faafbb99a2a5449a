//! What the execute API asks of the store.

use std::ops::RangeInclusive;

use super::Error;
use super::index::{Page, Tag, Window, select};
use super::search::Search;
use super::tables::{
    ATTEMPTS, EXTRACTIONS, EXTRACTIONS_ENDED, FAMILIES, Key, OUTPUTS, PROMPTS, Rows,
    SCHEMA_TALLIES, SCHEMA_VERSIONS, SCHEMAS, TALLIES, View, WEBHOOKS,
};
use crate::domain::extraction::{
    Day, Extraction, Family, SchemaVersion, Status, Tally, TallyRow, Transcript, Webhook,
};
use crate::domain::id::{ExtractionId, Id, ProjectId, RunId, SchemaId, WebhookId};
use crate::domain::json::shorten;
use crate::domain::record::fingerprint;
use crate::domain::search::Query;
use crate::domain::time::Timestamp;

/// Characters of each prompt and each attempt's text that a list shows.
const LISTED_CHARS: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct ExtractionFilter {
    /// In its id, slug, prompt or output.
    pub words: Option<Query>,
    pub status: Option<Status>,
    /// The id of one version, or a slug for all of them.
    pub schema: Option<String>,
    pub run: Option<RunId>,
}

pub(super) fn family_key(project: ProjectId, slug: &str) -> Key {
    Key::of(project).and_bytes(&fingerprint(&[slug.as_bytes()]))
}

pub(super) fn webhook_key(project: ProjectId, id: WebhookId) -> Key {
    Key::of(project).and(id.ordinal())
}

/// Schemas and webhooks.
impl View {
    pub fn family(&self, project: ProjectId, slug: &str) -> Result<Option<Family>, Error> {
        self.get(FAMILIES, &family_key(project, slug))
    }

    /// By id, or else the latest version of a slug. It may not be active.
    pub fn schema(&self, project: ProjectId, text: &str) -> Result<Option<SchemaVersion>, Error> {
        let id = match self.own_schema_id(project, text)? {
            Some(id) => Some(id),
            None => self.family(project, text)?.map(|family| family.latest),
        };
        id.map(|id| self.schema_version(id)).transpose()
    }

    fn own_schema_id(&self, project: ProjectId, text: &str) -> Result<Option<SchemaId>, Error> {
        let Ok(id) = text.parse::<SchemaId>() else { return Ok(None) };
        let schema = self.get(SCHEMAS, &Key::of(id))?;
        Ok(schema.filter(|s| s.label.id == id && s.project == project).map(|_| id))
    }

    pub fn schema_version(&self, id: SchemaId) -> Result<SchemaVersion, Error> {
        let schema = self.require(SCHEMAS, &Key::of(id))?;
        let family = self.require(FAMILIES, &family_key(schema.project, &schema.label.slug))?;
        Ok(SchemaVersion { is_active: schema.label.version > family.deleted_through, schema })
    }

    /// The latest version of each slug that is active.
    pub fn schema_ids(&self, project: ProjectId, window: Window) -> Result<Page<SchemaId>, Error> {
        let mut families = self.all(FAMILIES, Key::of(project))?;
        families.retain(|family| family.versions > family.deleted_through);
        families.sort_by_key(|family| std::cmp::Reverse(family.latest.ordinal()));
        Ok(window.of(families.iter().map(|family| family.latest)))
    }

    pub fn version_ids(
        &self,
        project: ProjectId,
        slug: &str,
        window: Window,
    ) -> Result<Page<SchemaId>, Error> {
        Ok(window.of(self.all(SCHEMA_VERSIONS, family_key(project, slug))?.into_iter().rev()))
    }

    /// Oldest first.
    pub fn webhooks(&self, project: ProjectId) -> Result<Vec<Webhook>, Error> {
        self.all(WEBHOOKS, Key::of(project))
    }
}

/// Extractions and their tallies.
impl View {
    pub fn extraction(&self, id: ExtractionId) -> Result<Option<Extraction>, Error> {
        Ok(self.get(EXTRACTIONS, &Key::of(id))?.filter(|extraction| extraction.id == id))
    }

    pub fn transcript(&self, extraction: Extraction) -> Result<Transcript, Error> {
        self.transcript_with(extraction, |_| {})
    }

    /// As a list shows it, with its long texts shortened.
    pub fn short_transcript_at(&self, ordinal: u64) -> Result<Option<Transcript>, Error> {
        let Some(extraction) = self.get(EXTRACTIONS, &Key::number(ordinal))? else {
            return Ok(None);
        };
        let shorten = |text: &mut String| *text = shorten(text, LISTED_CHARS).into_owned();
        self.transcript_with(extraction, shorten).map(Some)
    }

    /// `edit` gets each text before the next is read.
    fn transcript_with(
        &self,
        extraction: Extraction,
        edit: fn(&mut String),
    ) -> Result<Transcript, Error> {
        let key = Key::of(extraction.id);
        let (mut prompt, mut attempts) = (self.require(PROMPTS, &key)?, Vec::new());
        edit(&mut prompt);
        for row in self.scan(ATTEMPTS, key.prefix())? {
            let mut attempt = row?.1;
            attempt.result.iter_mut().flat_map(|result| &mut result.text).for_each(edit);
            attempts.push(attempt);
        }
        Ok(Transcript { extraction, prompt, attempts, output: self.get(OUTPUTS, &key)? })
    }

    pub fn extraction_ordinals(
        &self,
        project: ProjectId,
        filter: &ExtractionFilter,
        window: Window,
    ) -> Result<Page<u64>, Error> {
        let schema = filter.schema.as_ref().map(|text| {
            let id = self.own_schema_id(project, text)?;
            Ok::<_, Error>(id.map_or(Tag::slug(text), |id| Tag::ExtractionOfSchema(id.ordinal())))
        });
        let tags = [
            filter.run.map(|run| Tag::ExtractionOfRun(run.ordinal())),
            schema.transpose()?,
            filter.status.map(Tag::ExtractionIn),
            Some(Tag::ExtractionOfProject(project.ordinal())),
        ];
        let search = Search::extractions(project, filter.words.as_ref());
        search.select(self, &Tag::given(tags), window, |_, bitmap| Ok(bitmap))
    }

    /// Of every project.
    pub fn running_extractions(&self) -> Result<Vec<Extraction>, Error> {
        let running = select(self, &[Tag::ExtractionIn(Status::Running)], Window::ALL)?;
        Ok(running.load(|key| self.require(EXTRACTIONS, &key))?.items)
    }

    /// Oldest first.
    pub fn extractions_ended_before(
        &self,
        cutoff: Timestamp,
        limit: usize,
    ) -> Result<Vec<Extraction>, Error> {
        let ended = self.scan(EXTRACTIONS_ENDED, Key::EMPTY..Key::at(cutoff))?;
        ended.take(limit).map(|row| self.require(EXTRACTIONS, &Key::of(row?.1))).collect()
    }

    pub fn each_tally(
        &self,
        project: ProjectId,
        days: RangeInclusive<Day>,
        mut each: impl FnMut(TallyRow),
    ) -> Result<(), Error> {
        let span = Key::of(project).and(days.start().0)..Key::of(project).and(days.end().0 + 1);
        self.scan(TALLIES, span)?.try_for_each(|row| row.map(|(_, row)| each(row)))
    }

    pub fn schema_tally(&self, id: SchemaId) -> Result<Tally, Error> {
        Ok(self.get(SCHEMA_TALLIES, &Key::of(id))?.unwrap_or_default())
    }
}
