//! Recording extractions as the extractor does, and what must be left of them after a crash.

use std::collections::BTreeMap;

use checkrein::domain::delivery::Topic;
use checkrein::domain::extraction::{
    AttemptEnd, AttemptResult, Ending, Model, SchemaDraft, Source, Status, Transcript,
    WebhookSettings,
};
use checkrein::domain::id::ExtractionId;
use checkrein::domain::json::Json;
use checkrein::domain::usage::Usage;
use checkrein::engine::{Begun, ExtractionFilter, NewExtraction, Result, Window};

use super::book::{Book, Hands, Promise};
use crate::client::{Client, idempotency, payload};
use crate::model::Ticket;

const SCHEMA: &str = "anything";

#[derive(Debug)]
pub struct Acknowledged {
    id: ExtractionId,
    /// Those before the last have their results.
    asked: u32,
    has_ended: bool,
    /// As first read after its end.
    transcript: Option<Transcript>,
}

pub async fn register(client: &Client) -> Result<()> {
    let (name, definition) = (Some(SCHEMA.into()), Some(Json::empty_object()));
    let draft = SchemaDraft { name, definition, ..SchemaDraft::default() };
    client.engine.create_schema(client.may(), SCHEMA.into(), draft, None).await?;
    let settings = WebhookSettings {
        name: "every end".into(),
        url: "https://hooks.example/".into(),
        secret: None,
        user: None,
        statuses: Status::FINAL.into(),
        is_active: true,
    };
    client.engine.create_webhook(client.may(), settings, None).await.map(drop)
}

/// Left alone, an extraction succeeds at this attempt.
fn last_attempt(ticket: Ticket) -> u32 {
    fastrand::Rng::with_seed(ticket).u32(1..=6)
}

fn model(attempt: u32) -> Model {
    Model { provider: "house".into(), name: attempt.to_string() }
}

fn result(ticket: Ticket, attempt: u32) -> AttemptResult {
    AttemptResult {
        outcome: if attempt == last_attempt(ticket) {
            AttemptEnd::Valid
        } else {
            AttemptEnd::Truncated
        },
        text: Some(format!("{ticket}/{attempt}")),
        temperature: None,
        usage: Some(Usage { input: ticket, output: attempt.into(), ..Usage::default() }),
        cost: None,
        latency_ms: 1,
    }
}

fn success() -> Ending {
    Ending {
        source: Source::Requested,
        error: None,
        run_status: None,
        skipped: Vec::new(),
        is_redacted: false,
    }
}

fn acknowledge(book: &mut Book, ticket: Ticket, id: ExtractionId, asked: u32, has_ended: bool) {
    let fresh = Acknowledged { id, asked, has_ended, transcript: None };
    let known = book.extractions.entry(ticket).or_insert(fresh);
    (known.asked, known.has_ended) = (known.asked.max(asked), known.has_ended || has_ended);
    let is_same = known.id == id;
    book.expect(is_same, Promise::Key, ticket);
}

/// Only a keyed ticket may be sent again.
pub async fn extract(mut hands: Hands, ticket: Ticket, is_keyed: bool) -> Result<()> {
    let (client, key) = (hands.client.clone(), idempotency(is_keyed.then_some(ticket)));
    let schema = client.engine.compiled_schema(client.may(), SCHEMA).await?.schema.label.clone();
    let (prompt, requested) = (ticket.to_string(), model(1));
    let new = NewExtraction { schema, prompt, requested, run: None, user: None };
    let mut recording =
        match client.engine.begin_extraction(client.may(), new, model(1), key).await? {
            Begun::New(recording) => recording,
            Begun::Repeat(id) => {
                hands.book().note("an extraction is repeated");
                acknowledge(&mut hands.book(), ticket, id, 1, false);
                return Ok(());
            }
        };
    let (id, last) = (recording.id(), last_attempt(ticket));
    for attempt in 1..=last {
        acknowledge(&mut hands.book(), ticket, id, attempt, false);
        recording.answered(result(ticket, attempt));
        if hands.mishap(3) {
            recording.write(); // As before a backoff.
        }
        if attempt < last {
            recording.ask(model(attempt + 1)).await?;
        }
    }
    recording.end(success(), Some(payload(ticket))).await?;
    acknowledge(&mut hands.book(), ticket, id, last, true);
    Ok(())
}

/// With nothing in flight, so every extraction has ended.
pub async fn audit(hands: &Hands) -> Result<()> {
    let (client, all) = (&hands.client, ExtractionFilter::default());
    let listed = client.engine.transcripts(client.may(), all, Window::ALL).await?.all().await?;
    let deliveries =
        client.engine.deliveries(client.may(), Default::default(), Window::ALL).await?.items;
    let mut announced = BTreeMap::<_, Vec<_>>::new();
    for delivery in deliveries.into_iter().map(|own| own.delivery) {
        if let Topic::ExtractionEnded { extraction, status, .. } = delivery.topic {
            announced.entry(extraction).or_default().push(status);
        }
    }
    let mut book = hands.book();
    let is_listed = |id| listed.iter().any(|found| found.extraction.id == id);
    let lost = book.extractions.iter().find(|(_, known)| !is_listed(known.id)).map(|it| *it.0);
    book.expect(lost.is_none(), Promise::Extraction, lost);
    for found in listed {
        let (ticket, extraction) = (found.prompt.parse().unwrap(), &found.extraction);
        acknowledge(&mut book, ticket, extraction.id, 1, false);
        let known = book.extractions.get_mut(&ticket).unwrap();
        let is_new = known.transcript.is_none();
        let holds = is_true_to(known, ticket, &found)
            && *known.transcript.get_or_insert_with(|| found.clone()) == found
            && announced.get(&extraction.id) == Some(&vec![extraction.status()]);
        book.expect(holds, Promise::Extraction, extraction);
        if is_new {
            book.note(format!("an extraction reads as {}", extraction.status().name()));
        }
    }
    Ok(())
}

fn is_true_to(known: &Acknowledged, ticket: Ticket, found: &Transcript) -> bool {
    let Transcript { extraction, attempts, output, .. } = found;
    let is_whole = extraction.ending == Some(success())
        && *output == Some(payload(ticket))
        && extraction.attempts == last_attempt(ticket);
    let is_cut_off =
        extraction.ending == Some(Ending::interrupted()) && output.is_none() && !known.has_ended;
    let attempts_hold = attempts.iter().zip(1..).all(|(attempt, number)| {
        let may_be_out = is_cut_off && number == extraction.attempts;
        attempt.model == model(number)
            && attempt.result.as_ref().map_or(may_be_out, |it| *it == result(ticket, number))
    });
    let used = attempts.iter().filter_map(|attempt| attempt.result.as_ref()?.usage);
    (is_whole || is_cut_off)
        && attempts_hold
        && extraction.attempts >= known.asked
        && extraction.attempts as usize == attempts.len()
        && extraction.tokens == used.map(|usage| usage.total()).sum::<u64>()
}
