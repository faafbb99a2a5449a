//! Lists of large executions and schemas.

use crate::provider::say;
use crate::support::*;
use crate::world::*;

#[test]
fn large_outputs_are_listed_whole_in_little_memory() {
    let world = World::launched(|launch, _| launch.without_caches());
    world.schema(json!({"definition": {"type": "object"}}));
    for number in 0..LARGE_ITEMS {
        world.execute(once(), [say(json!({"text": large_text(number)}))]).raw(200);
    }
    world.restart();
    let listed = world.get_in_little_memory(&world, "/executions?limit=100").ok();
    let texts = listed["executions"].list().iter().rev().map(|one| one["output"]["text"].string());
    assert!(texts.eq((0..LARGE_ITEMS).map(large_text)));
}

#[test]
fn large_schemas_are_listed_whole_in_little_memory() {
    let world = World::launched(|launch, _| launch.without_caches());
    let text = "x".repeat(1_000_000);
    world.schema(json!({"description": text}));
    (0..LARGE_ITEMS).for_each(|_| _ = world.put("/schemas/contact", "{}").raw(200));
    world.restart();
    let listed = world.get_in_little_memory(&world, "/schemas/contact/versions").ok();
    let whole = listed["versions"].list().iter().filter(|one| one["description"] == text);
    assert_eq!(whole.count(), LARGE_ITEMS + 1);
}

#[test]
fn an_execution_is_found_by_its_prompt_and_its_output_until_it_is_erased() {
    let world = World::launched(|launch, _| launch);
    world.schema(json!({"definition": {"type": "object"}}));
    for (prompt, city) in [("Read invoice INV-7", "Lisbon"), ("Read invoice INV-8", "Porto")] {
        world.execute(merged(once(), json!({"prompt": prompt})), [say(json!({"city": city}))]).ok();
    }
    let found = |query| world.get(&format!("/executions?q={query}")).ok()["executions"].take();
    assert_eq!(found("invoice").list().len(), 2);
    let first = found("inv-7+LISBON");
    first.has(json!([{"output": {"city": "Lisbon"}}]));
    world.delete(&format!("/executions/{}", first[0]["id"].string())).ok();
    found("invoice").has(json!([{"output": {"city": "Porto"}}]));
}
