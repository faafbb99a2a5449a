//! Recording an extraction as it happens. It has one writer, its `Recording`, so it needs no actor.

use std::sync::Arc;
use std::time::Duration;

use wal::Seq;

use crate::domain::Error;
use crate::domain::access::{Drive, May};
use crate::domain::delivery::{Delivery, Topic};
use crate::domain::extraction::{
    AttemptResult, Ending, Extraction, ExtractionChange, ExtractionEvent, Model, SchemaLabel,
    Webhook,
};
use crate::domain::id::{ExtractionId, RunId};
use crate::domain::json::Json;
use crate::domain::money::Money;
use crate::domain::record::{Change, Idempotency, Record};
use crate::domain::redact::{Redaction, Redactor};
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::limits::admission::Ticket;
use crate::engine::{Engine, Result};
use crate::store::{self, View};

/// How often a repeated request looks whether the first one has ended.
const REPEAT_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct NewExtraction {
    pub schema: SchemaLabel,
    pub prompt: String,
    pub requested: Model,
    pub run: Option<RunId>,
    pub user: Option<String>,
}

pub enum Begun {
    /// Its first attempt is on record.
    New(Box<Recording>),
    Repeat(ExtractionId),
}

/// An extraction that has ended.
#[derive(Clone, Debug)]
pub struct Extracted {
    pub extraction: Extraction,
    pub output: Option<Json>,
}

/// Dropping it before `end` ends the extraction as interrupted.
pub struct Recording {
    engine: Engine,
    extraction: Extraction,
    /// As they were at the start, for an end that cannot wait to look them up.
    webhooks: Arc<[Webhook]>,
    /// Of its run's agent.
    redaction: Option<Arc<Redaction>>,
    unwritten: Vec<ExtractionEvent>,
}

impl Engine {
    /// The extraction that this idempotency key has already begun.
    pub async fn repeated_extraction(
        &self,
        caller: May<Drive>,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<ExtractionId>> {
        if idempotency.is_none() {
            return Ok(None);
        }
        let ticket = self.admit(Lane::Read).await?;
        let find = self.ask_project(caller.project, ticket, async move |actor, engine| {
            actor.journal.first_answer(engine, idempotency).await
        });
        find.await
    }

    /// Durably records an extraction, and that `first` is about to be asked.
    pub async fn begin_extraction(
        &self,
        caller: May<Drive>,
        new: NewExtraction,
        first: Model,
        idempotency: Option<Idempotency>,
    ) -> Result<Begun> {
        let (project, ticket) = (caller.project, self.admit(Lane::Write).await?);
        let webhooks = self.webhooks_of(project).await?;
        let redaction = self.redaction_in(new.run).await?;
        let start = move |engine: &Engine| {
            let NewExtraction { schema, prompt, requested, run, user } = new;
            let now = engine.now();
            let extraction = Extraction {
                id: engine.core.ids.mint(now),
                project,
                schema,
                run,
                user,
                model: requested.clone(),
                requested,
                attempts: 0,
                tokens: 0,
                cost: Money::default(),
                priced: 0,
                created_at: now,
                updated_at: now,
                ending: None,
                subject_of_erased_run: None,
            };
            let started =
                ExtractionEvent::Started { extraction: extraction.clone().into(), prompt };
            let unwritten = vec![started, ExtractionEvent::Asking(first)];
            Box::new(Recording {
                engine: engine.clone(),
                extraction,
                webhooks,
                redaction,
                unwritten,
            })
        };
        if idempotency.is_none() {
            let mut recording = start(self);
            self.core.log.wait(recording.write()).await?;
            return Ok(Begun::New(recording));
        }
        let begin = self.ask_project(project, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(Begun::Repeat(first));
            }
            let (mut recording, at) = (start(engine), engine.now());
            let change = recording.take_change(at);
            actor.journal.commit(
                engine,
                project,
                at,
                change,
                idempotency,
                &recording.extraction.id,
            );
            Ok(Begun::New(recording))
        });
        begin.await
    }

    async fn redaction_in(&self, run: Option<RunId>) -> Result<Option<Arc<Redaction>>> {
        let Some(run) = run else { return Ok(None) };
        let read = self.ask_run(None, run, Ticket::EXEMPT, async |run, _| {
            Ok(run.read_agent().config.agent.settings.redact.clone())
        });
        read.early().await.0
    }

    pub async fn extraction_once_ended(
        &self,
        caller: May<Drive>,
        id: ExtractionId,
    ) -> Result<Extracted> {
        loop {
            let transcript = self.transcript(caller.read(), id).await?;
            if transcript.extraction.ending.as_ref().is_some_and(|own| own.is_redacted) {
                let why = "the output that this `Idempotency-Key` was given has been redacted; use a new key";
                return Err(Error::Conflict(why.into()).into());
            }
            if transcript.extraction.ending.is_some() {
                return Ok(Extracted {
                    extraction: transcript.extraction,
                    output: transcript.output,
                });
            }
            tokio::time::sleep(REPEAT_POLL).await;
        }
    }

    /// At start-up: ends the extractions that a crash cut off.
    pub(in crate::engine) fn interrupt_extractions(&self, view: &View) -> Result<(), store::Error> {
        for extraction in view.running_extractions()? {
            let webhooks = view.webhooks(extraction.project)?.into();
            drop(Recording {
                engine: self.clone(),
                extraction,
                webhooks,
                redaction: None,
                unwritten: Vec::new(),
            });
        }
        Ok(())
    }
}

impl Recording {
    pub fn id(&self) -> ExtractionId {
        self.extraction.id
    }

    /// Durably records that `model` is about to be asked.
    pub async fn ask(&mut self, model: Model) -> Result<()> {
        // It is under way, so it is not refused; but it does wait for the fold to have room.
        let (backlog, limit) =
            (&self.engine.core.backlog, self.engine.core.options.max_unfolded_bytes);
        backlog.until(|backlog| backlog.bytes() < limit).await?;
        self.unwritten.push(ExtractionEvent::Asking(model));
        let record = self.write();
        Ok(self.engine.core.log.wait(record).await?)
    }

    /// Kept for the next record, so that it shares a sync. Call `write` before any wait.
    pub fn answered(&mut self, result: AttemptResult) {
        self.unwritten.push(ExtractionEvent::Answered(Box::new(result)));
    }

    /// Appends what is unwritten, without waiting for the disk.
    pub fn write(&mut self) -> Seq {
        let at = self.engine.now();
        if self.unwritten.is_empty() {
            return 0;
        }
        let change = self.take_change(at);
        self.engine.append_for(self.extraction.project, &Record { at, change, receipt: None })
    }

    fn take_change(&mut self, at: Timestamp) -> Change {
        let mut events = std::mem::take(&mut self.unwritten);
        events.iter().for_each(|event| self.extraction.apply(event, at));
        if let Some(mut redactor) = self.redaction.clone().map(Redactor::new) {
            events.iter_mut().for_each(|event| redactor.extraction_event(event));
        }
        Change::Extraction(ExtractionChange::Progressed { id: self.extraction.id, events })
    }

    pub async fn end(mut self, ending: Ending, output: Option<Json>) -> Result<Extracted> {
        if let Ok(webhooks) = self.engine.webhooks_of(self.extraction.project).await {
            self.webhooks = webhooks;
        }
        let record = self.write_end(ending, output.clone());
        self.engine.core.log.wait(record).await?;
        Ok(Extracted { extraction: self.extraction.clone(), output })
    }

    fn write_end(&mut self, ending: Ending, output: Option<Json>) -> Seq {
        let (core, now, status) =
            (self.engine.core.clone(), self.engine.now(), ending.source.status());
        let Extraction { id, ref user, .. } = self.extraction;
        let wanting = self.webhooks.iter().filter(|hook| hook.settings.wants(status, user));
        let owed = |hook: &Webhook| {
            let topic = Topic::ExtractionEnded { webhook: hook.id, extraction: id, status };
            Delivery::new(core.ids.mint(now), hook.project, topic, now)
        };
        let owed: Vec<_> = wanting.map(owed).collect();
        self.unwritten.push(ExtractionEvent::Ended { ending, output });
        self.unwritten
            .extend(owed.iter().map(|owed| ExtractionEvent::DeliveryQueued(owed.clone().into())));
        let record = self.write();
        owed.into_iter().for_each(|delivery| self.engine.enqueue(delivery));
        record
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.extraction.ending.is_none() {
            let record = self.write_end(Ending::interrupted(), None);
            self.engine.core.catalog.note(record);
        }
    }
}
