//! Reading and erasing extractions, and their analytics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use wal::Seq;

use crate::domain::Error;
use crate::domain::access::{Administer, May, Oversee, Read};
use crate::domain::audit::{Act, Action};
use crate::domain::extraction::{
    Day, Extraction, ExtractionChange, SchemaLabel, Tally, TallyRow, Transcript,
};
use crate::domain::id::{ExtractionId, Id, ProjectId, SchemaId};
use crate::domain::record::{Change, Record};
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::{self, Engine, ExtractionFilter, Listing, Result, Window};
use crate::store::View;

const ERASED_PER_ROUND: usize = 20_000;
/// Callers may name any model, so the list of them needs an end.
const MODELS_LISTED: usize = 100;

/// A project's tallies over some days, summed three ways.
#[derive(Debug)]
pub struct Analytics {
    pub period: RangeInclusive<Day>,
    pub by_day: BTreeMap<Day, Tally>,
    pub by_schema: BTreeMap<SchemaId, (SchemaLabel, Tally)>,
    /// With the names of the models that were asked.
    pub by_provider: BTreeMap<String, (BTreeSet<String>, Tally)>,
}

impl Analytics {
    fn add(&mut self, TallyRow { day, schema, model, tally }: TallyRow) {
        self.by_day.entry(day).or_default().add(tally);
        self.by_schema.entry(schema.id).or_insert((schema, Tally::default())).1.add(tally);
        let (models, total) = self.by_provider.entry(model.provider).or_default();
        models.extend((models.len() < MODELS_LISTED).then_some(model.name));
        total.add(tally);
    }
}

impl Engine {
    pub async fn transcript(&self, caller: May<Read>, id: ExtractionId) -> Result<Transcript> {
        let _ticket = self.admit(Lane::Read).await?;
        let found = self.query_catalog(move |view| {
            let own = view.extraction(id)?.filter(|found| found.project == caller.project);
            own.map(|extraction| view.transcript(extraction)).transpose()
        });
        let found = found.await?.ok_or_else(|| id.not_found())?;
        if caller.agent.is_some() {
            let run = found.extraction.run.ok_or_else(|| id.not_found())?;
            let hidden = |error: engine::Error| {
                if error.is_not_found() { id.not_found().into() } else { error }
            };
            self.run(caller, run).await.map_err(hidden)?;
        }
        Ok(found)
    }

    /// Newest first, with long texts shortened.
    pub async fn transcripts(
        &self,
        caller: May<Oversee>,
        filter: ExtractionFilter,
        window: Window,
    ) -> Result<Listing<Transcript>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.catalog_is_synced().await?;
        let choose = move |view: &View| view.extraction_ordinals(caller.project, &filter, window);
        self.list(choose, View::short_transcript_at).await
    }

    /// Over today and the days before it, `days` in all.
    pub async fn analytics(&self, caller: May<Oversee>, days: u64) -> Result<Analytics> {
        let (_ticket, today) = (self.admit(Lane::Read).await?, Day::of(self.now()));
        let period = Day(today.0.saturating_sub(days.saturating_sub(1)))..=today;
        let (by_day, by_schema, by_provider) = Default::default();
        let mut analytics = Analytics { period: period.clone(), by_day, by_schema, by_provider };
        self.query_catalog(move |view| {
            view.each_tally(caller.project, period, |row| analytics.add(row))?;
            Ok(analytics)
        })
        .await
    }

    /// One version's, over all time.
    pub async fn schema_tally(
        &self,
        caller: May<Oversee>,
        name: &str,
    ) -> Result<(SchemaLabel, Tally)> {
        let label = self.schema(caller.read(), name).await?.schema.label;
        self.query(move |view| view.schema_tally(label.id).map(|tally| (label, tally))).await
    }

    /// Erases an extraction that has ended, with its prompt, attempts and output.
    pub async fn erase_extraction(&self, caller: May<Administer>, id: ExtractionId) -> Result<()> {
        let _ticket = self.admit(Lane::Urgent).await?;
        if self.extraction_of(caller.project, id).await?.ending.is_none() {
            return Err(Error::ExtractionLive.into());
        }
        let change = Change::Extraction(ExtractionChange::Erased(vec![id]));
        let change = change.audited(Act::new(&caller, Action::ExtractionErased, id));
        let seq =
            self.append_for(caller.project, &Record { at: self.now(), change, receipt: None });
        Ok(self.core.log.wait(seq).await?)
    }

    pub(in crate::engine) async fn erase_extractions_before(
        &self,
        cutoff: Timestamp,
    ) -> Result<u64> {
        let find = move |view: &View| view.extractions_ended_before(cutoff, ERASED_PER_ROUND);
        let old = self.read(find).await?;
        let count = old.len() as u64;
        if count > 0 {
            let mut by_project = BTreeMap::<_, Vec<_>>::new();
            old.iter().for_each(|one| by_project.entry(one.project).or_default().push(one.id));
            for (project, ids) in by_project {
                self.erase_extractions(project, ids);
            }
            self.core.log.wait(self.core.log.appended()).await?;
            self.catch_up().await?;
        }
        Ok(count)
    }

    pub(super) fn erase_extractions(&self, project: ProjectId, ids: Vec<ExtractionId>) -> Seq {
        let change = Change::Extraction(ExtractionChange::Erased(ids));
        self.append_for(project, &Record { at: self.now(), change, receipt: None })
    }

    pub(super) async fn extraction_of(
        &self,
        project: ProjectId,
        id: ExtractionId,
    ) -> Result<Extraction> {
        let found = self.query_catalog(move |view| view.extraction(id)).await?;
        Ok(found.filter(|found| found.project == project).ok_or_else(|| id.not_found())?)
    }
}
