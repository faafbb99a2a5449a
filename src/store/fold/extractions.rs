//! Folding extractions, their schemas and webhooks, and the tallies behind the metrics.

use std::collections::BTreeMap;

use super::Round;
use crate::domain::extraction::{
    Attempt, Day, Extraction, ExtractionChange, ExtractionEvent, Family, OutputSchema, Tally,
    TallyRow,
};
use crate::domain::id::{ExtractionId, Id};
use crate::domain::record::fingerprint;
use crate::store::Error;
use crate::store::extractions::{family_key, webhook_key};
use crate::store::index::Tag;
use crate::store::search::Kind;
use crate::store::tables::{
    ATTEMPTS, EXTRACTIONS, EXTRACTIONS_ENDED, FAMILIES, Key, OUTPUTS, PROMPTS, Rows,
    SCHEMA_TALLIES, SCHEMA_VERSIONS, SCHEMAS, TALLIES, WEBHOOKS,
};
use crate::store::usage::Spender;

/// The rows that this round has changed and not yet written.
#[derive(Default)]
pub(super) struct OpenExtractions {
    /// By ordinal. An extraction leaves when it ends.
    running: BTreeMap<u64, Open>,
    tallies: BTreeMap<Key, TallyRow>,
}

struct Open {
    extraction: Extraction,
    /// The call that is out.
    asking: Option<Attempt>,
}

fn attempt_key(extraction: &Extraction) -> Key {
    Key::of(extraction.id).and(extraction.attempts.into())
}

fn ended_key(extraction: &Extraction) -> Key {
    Key::at(extraction.updated_at).and(extraction.id.ordinal())
}

impl Round<'_> {
    pub(super) fn change_extractions(&mut self, change: ExtractionChange) -> Result<(), Error> {
        match change {
            ExtractionChange::SchemaSaved(schema) => self.save_schema(&schema),
            ExtractionChange::SchemaDeleted { project, slug } => {
                let key = family_key(project, &slug);
                let family = self.writer.require(FAMILIES, &key)?;
                self.writer.put(
                    FAMILIES,
                    &key,
                    &Family { deleted_through: family.versions, ..family },
                )
            }
            ExtractionChange::WebhookSaved(webhook) => {
                self.position.ordinals.observe(webhook.id);
                self.writer.put(WEBHOOKS, &webhook_key(webhook.project, webhook.id), &webhook)
            }
            ExtractionChange::WebhookDeleted { project, id } => {
                self.writer.delete(WEBHOOKS, &webhook_key(project, id))
            }
            ExtractionChange::Progressed { id, events } => {
                events.into_iter().try_for_each(|event| self.progress(id, event))
            }
            ExtractionChange::Erased(ids) => {
                ids.into_iter().try_for_each(|id| self.erase_extraction(id))
            }
        }
    }

    fn save_schema(&mut self, schema: &OutputSchema) -> Result<(), Error> {
        let (id, version) = (schema.label.id, schema.label.version);
        self.position.ordinals.observe(id);
        let key = family_key(schema.project, &schema.label.slug);
        let deleted_through = self.writer.get(FAMILIES, &key)?.map_or(0, |f| f.deleted_through);
        self.writer.put(
            FAMILIES,
            &key,
            &Family { latest: id, versions: version, deleted_through },
        )?;
        self.writer.put(SCHEMA_VERSIONS, &key.and(version), &id)?;
        self.writer.put(SCHEMAS, &Key::of(id), schema)
    }

    fn progress(&mut self, id: ExtractionId, event: ExtractionEvent) -> Result<(), Error> {
        let (key, ordinal) = (Key::of(id), id.ordinal());
        let mut open = match (&event, self.extractions.running.remove(&ordinal)) {
            (ExtractionEvent::DeliveryQueued(delivery), _) => {
                return self.save_delivery(&[], delivery);
            }
            (_, Some(open)) => open,
            (ExtractionEvent::Started { extraction, .. }, _) => {
                Open { extraction: (**extraction).clone(), asking: None }
            }
            _ => {
                let extraction = self.writer.require(EXTRACTIONS, &key)?;
                let latest = self.writer.get(ATTEMPTS, &attempt_key(&extraction))?;
                Open { extraction, asking: latest.filter(|attempt| attempt.result.is_none()) }
            }
        };
        let status_before = open.extraction.status();
        open.extraction.apply(&event, self.now);
        match event {
            ExtractionEvent::Started { extraction, prompt } => {
                self.position.ordinals.observe(id);
                self.tags.change(&self.writer, ordinal, &[], &Tag::of_extraction(&extraction))?;
                self.writer.put(PROMPTS, &key, &prompt)?;
                self.index_extraction(&extraction, Some(&prompt), None)?;
            }
            ExtractionEvent::Asking(model) => {
                open.asking = Some(Attempt { model, started_at: self.now, result: None });
            }
            ExtractionEvent::Answered(result) => {
                self.tally(&open.extraction, Tally::of_attempt(&result));
                if let Some(asked) = open.asking.take() {
                    self.count_attempt(
                        &open.extraction,
                        (&asked.model.name, asked.started_at),
                        &result,
                    )?;
                    let attempt = Attempt { result: Some(*result), ..asked };
                    self.writer.put(ATTEMPTS, &attempt_key(&open.extraction), &attempt)?;
                }
            }
            ExtractionEvent::Ended { output, .. } => {
                let extraction = &open.extraction;
                let [before, after] = [status_before, extraction.status()].map(Tag::ExtractionIn);
                self.tags.change(&self.writer, ordinal, &[before], &[after])?;
                let unpriced = open.asking.is_some().into();
                self.tally(extraction, Tally { unpriced, ..Tally::of_ended(extraction) });
                self.writer.put(EXTRACTIONS_ENDED, &ended_key(extraction), &id)?;
                if let Some(output) = output {
                    self.writer.put(OUTPUTS, &key, &output)?;
                    self.index_extraction(extraction, None, Some(&output))?;
                }
                return self.save_extraction(&open);
            }
            ExtractionEvent::DeliveryQueued(_) => {}
        }
        self.extractions.running.insert(ordinal, open);
        Ok(())
    }

    fn tally(&mut self, extraction: &Extraction, tally: Tally) {
        let Extraction { project, schema, model, .. } = extraction;
        let day = Day::of(extraction.created_at);
        let key = Key::of(*project).and(day.0).and(schema.id.ordinal());
        let key = key.and_bytes(&fingerprint(&[model.provider.as_bytes(), model.name.as_bytes()]));
        let row = self.extractions.tallies.entry(key).or_insert_with(|| {
            let (schema, model) = (schema.clone(), model.clone());
            TallyRow { day, schema, model, tally: Tally::default() }
        });
        row.tally.add(tally);
    }

    fn save_extraction(&mut self, Open { extraction, asking }: &Open) -> Result<(), Error> {
        if let Some(attempt) = asking {
            self.writer.put(ATTEMPTS, &attempt_key(extraction), attempt)?;
        }
        self.writer.put(EXTRACTIONS, &Key::of(extraction.id), extraction)
    }

    /// Its tallies stay: they hold none of its content.
    fn erase_extraction(&mut self, id: ExtractionId) -> Result<(), Error> {
        let key = Key::of(id);
        let Some(extraction) = self.writer.get(EXTRACTIONS, &key)? else { return Ok(()) };
        self.tags.change(&self.writer, id.ordinal(), &Tag::of_extraction(&extraction), &[])?;
        for number in 1..=extraction.attempts {
            self.writer.delete(ATTEMPTS, &key.clone().and(number.into()))?;
        }
        let lifetime = (extraction.created_at, extraction.updated_at);
        self.erase_usage(extraction.project, Spender::Extraction(id.ordinal()), lifetime)?;
        self.writer.delete(EXTRACTIONS_ENDED, &ended_key(&extraction))?;
        self.unindex(extraction.project, Kind::Extraction, id.ordinal());
        self.owe_wipe();
        self.writer.delete(PROMPTS, &key)?;
        self.writer.delete(OUTPUTS, &key)?;
        self.writer.delete(EXTRACTIONS, &key)
    }

    pub(super) fn close_extractions(&mut self) -> Result<(), Error> {
        let OpenExtractions { running, tallies } = std::mem::take(&mut self.extractions);
        running.values().try_for_each(|open| self.save_extraction(open))?;
        for (key, mut row) in tallies {
            let of_schema = Key::of(row.schema.id);
            let mut all_time = self.writer.get(SCHEMA_TALLIES, &of_schema)?.unwrap_or_default();
            all_time.add(row.tally);
            self.writer.put(SCHEMA_TALLIES, &of_schema, &all_time)?;
            row.tally.add(self.writer.get(TALLIES, &key)?.map(|row| row.tally).unwrap_or_default());
            self.writer.put(TALLIES, &key, &row)?;
        }
        Ok(())
    }
}
