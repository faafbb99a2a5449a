//! Versioned schemas.

use crate::support::*;
use crate::world::*;

fn path(schema: &Value) -> String {
    format!("/schemas/{}", schema["id"].string())
}

#[test]
fn each_change_is_a_new_version_and_the_old_ones_stay_as_they_were() {
    let world = World::new();
    let body = json!({
        "name": "Invoice Line (EU)", "definition": {"type": "object"}, "description": "d",
        "systemPrompt": "p", "safeFallback": {"n": 0}, "fallbackProviders": ["groq"],
    });
    let first = world.post("/schemas", body).created();
    first.is(json!({
        "id": first["id"], "name": "Invoice Line (EU)", "slug": "invoice-line-eu", "version": 1,
        "description": "d", "definition": {"type": "object"}, "safe_fallback": {"n": 0},
        "system_prompt": "p", "fallback_providers": ["groq"], "is_active": true,
        "created_at": first["created_at"],
    }));
    let second = world.put(&path(&first), json!({"safe_fallback": null, "slug": "x"})).ok();
    second.has(json!({"version": 2, "slug": "invoice-line-eu", "safe_fallback": null, "system_prompt": "p"}));
    let third = world.put(&path(&first), json!({"system_prompt": null})).ok();
    third.has(json!({"version": 3, "safe_fallback": {"n": 0}, "system_prompt": null}));

    world.crash();
    world.get(&path(&first)).ok().is(first.clone());
    world.get(&(path(&second) + "/versions")).ok().is(json!({"versions": [third, second, first]}));
    world.get("/schemas").ok().has(json!({"schemas": [third, {"slug": "contact"}]}));
}

#[test]
fn an_id_pins_a_version_and_a_slug_follows_the_latest() {
    let world = World::new();
    let version_used = |name: &Value| {
        world.execute(json!({"schema_id": name}), [valid()]).ok()["metadata"]["schema_version"]
            .take()
    };
    let (slug, first) = (json!("contact"), world.get("/schemas/contact").ok());
    assert_eq!(version_used(&slug), 1);
    world.schema(json!({}));
    assert_eq!([version_used(&slug), version_used(&first["id"])], [2, 1]);
}

#[test]
fn a_deleted_schema_no_longer_executes_and_keeps_its_executions() {
    let world = World::new();
    let second = world.schema(json!({}));
    let by_id = json!({"schema_id": second["id"]});
    let answer = world.execute(by_id.clone(), [valid()]).ok();
    world.delete(&path(&second)).ok().has(json!({"success": true}));
    world.execute(json!({}), []).refused(404, "not_found");
    world.get("/schemas").ok().is(json!({"schemas": []}));
    world.stored(&answer).has(json!({"schema_version": 2}));

    world.schema(json!({})).has(json!({"version": 3}));
    world.get("/schemas/contact/versions").ok()["versions"]
        .each("is_active")
        .is(json!([true, false, false]));
    world.execute(by_id, []).refused(404, "not_found");
    world.execute(json!({}), [valid()]).ok();
}

#[test]
fn versions_saved_at_once_get_numbers_of_their_own_and_a_repeat_gets_none() {
    let world = World::new();
    let mut versions = together(12, |caller| {
        let client = world.idempotent(&format!("key {}", caller / 2));
        client.put("/schemas/contact", json!({})).ok()["version"].as_u64().unwrap()
    });
    versions.sort_unstable();
    assert_eq!(versions, [2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]);
}

#[test]
fn a_schema_that_is_accepted_can_be_passed() {
    let world = World::new();
    world.schema(json!({"definition": merged(contact_schema(), json!({"x-owner": "crm"}))}));
    world.execute(json!({}), [valid()]).ok();
}

#[test]
fn a_wrong_schema_is_refused_with_the_cause() {
    let world = World::new();
    let create =
        |fields| world.post("/schemas", merged(json!({"name": "n", "definition": {}}), fields));
    create(json!({"slug": "Has Space"})).invalid("`slug`");
    create(json!({"name": null})).invalid("`name` is required");
    create(json!({"name": "請求書"})).invalid("`slug` is required");
    create(json!({"definition": null})).invalid("`definition` is required");
    create(json!({"fallback_providers": ["cohere"]})).invalid("unknown provider `cohere`");
    let refusal = create(json!({"definition": {"type": "text"}})).refused(400, "invalid_schema");
    refusal.has(json!({"error": "Invalid schema"}))["message"].mentions("/type");
}
