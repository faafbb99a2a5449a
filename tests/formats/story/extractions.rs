//! The execute API's part of the story: schemas, their webhooks and extractions.

use checkrein::domain::extraction::{
    AttemptEnd, AttemptResult, Ending, Model, SchemaDraft, Source, Status, WebhookSettings,
};
use checkrein::domain::id::ExtractionId;
use checkrein::domain::usage::Usage;
use checkrein::engine::{Begun, NewExtraction};

use super::{json, usd};
use crate::world::{World, key};

fn slug(name: &str) -> String {
    SchemaDraft::slug_for(name)
}

fn begin(world: &World, name: &str, prompt: &str) -> Begun {
    let schema = world.wait(world.engine.schema(world.may(), &slug(name))).unwrap().schema.label;
    let model = Model { provider: "house".into(), name: "small".into() };
    let (requested, user, key) =
        (model.clone(), Some(name.into()), key(&format!("{name} {prompt}")));
    let new = NewExtraction { schema, prompt: prompt.into(), requested, run: None, user };
    world.wait(world.engine.begin_extraction(world.may(), new, model, key)).unwrap()
}

fn extract(world: &World, name: &str, prompt: &str) -> ExtractionId {
    let Begun::New(mut recording) = begin(world, name, prompt) else { panic!("a repeat") };
    let id = recording.id();
    recording.answered(AttemptResult {
        outcome: AttemptEnd::Valid,
        text: Some(r#"{"total": 3}"#.into()),
        temperature: Some(0.5),
        usage: Some(Usage { input: 40, cached_input: 3, cache_write: 2, output: 10 }),
        cost: Some(usd("0.002")),
        latency_ms: 300,
    });
    let ending = Ending {
        source: Source::Requested,
        error: None,
        run_status: None,
        skipped: Vec::new(),
        is_redacted: false,
    };
    world.wait(recording.end(ending, Some(json(r#"{"total": 3}"#)))).unwrap();
    id
}

pub fn tell(world: &World, name: &str) {
    let engine = &world.engine;
    let draft = SchemaDraft {
        name: Some(name.into()),
        definition: Some(json(r#"{"type": "object"}"#)),
        ..SchemaDraft::default()
    };
    let settings = WebhookSettings {
        name: name.into(),
        url: "https://hooks.example/".into(),
        secret: None,
        user: Some(name.into()),
        statuses: vec![Status::Success],
        is_active: true,
    };
    let [_, spare_webhook] = [slug(name), "spare".into()].map(|slug| {
        world.wait(engine.create_schema(world.may(), slug, draft.clone(), None)).unwrap();
        world.wait(engine.create_webhook(world.may(), settings.clone(), None)).unwrap().id
    });
    world.wait(engine.delete_schema(world.may(), "spare", None)).unwrap();
    world.wait(engine.delete_webhook(world.may(), spare_webhook, None)).unwrap();
    extract(world, name, "kept");
    world.wait(engine.erase_extraction(world.may(), extract(world, name, "erased"))).unwrap();
}

pub fn check(world: &World, name: &str) {
    let engine = &world.engine;
    let Begun::Repeat(id) = begin(world, name, "kept") else { panic!("its key is forgotten") };
    let transcript = world.wait(engine.transcript(world.may(), id)).unwrap();
    assert_eq!((transcript.prompt.as_str(), transcript.attempts.len()), ("kept", 1));
    assert_eq!((transcript.extraction.tokens, transcript.extraction.cost), (50, usd("0.002")));
    assert_eq!(transcript.output, Some(json(r#"{"total": 3}"#)));
    let webhooks = world.wait(engine.webhooks(world.may())).unwrap();
    assert_eq!(webhooks.iter().filter(|webhook| webhook.settings.name == name).count(), 1);
}
