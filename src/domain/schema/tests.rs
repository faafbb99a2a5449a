use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{MAX_ERRORS, Schema, ValidationError};
use crate::domain::json::Json;

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

/// Backtracks without end on `a`s that something else follows.
const RUNAWAY: &str = r"^(a|aa|(?=a)a)+\1$";

fn text(json: impl ToString) -> Json {
    Json::parse(&json.to_string()).unwrap()
}

fn compile(schema: impl ToString) -> Arc<Schema> {
    Schema::compile(&text(schema)).unwrap()
}

fn refusal(schema: impl ToString) -> String {
    Schema::compile(&text(schema)).map(drop).unwrap_err().to_string()
}

fn errors(schema: &Schema, value: impl ToString) -> Vec<ValidationError> {
    schema.validate(&text(value)).err().unwrap_or_default()
}

/// `good` and `bad` are JSON values with spaces between them.
#[track_caller]
fn sorts(schema: impl ToString, good: &str, bad: &str) {
    let schema = compile(schema);
    for value in good.split_whitespace() {
        assert_eq!(errors(&schema, value), [], "{value}");
    }
    for value in bad.split_whitespace() {
        assert_ne!(errors(&schema, value), [], "{value}");
    }
}

#[track_caller]
fn sorts_text(pattern: &str, good: &str, bad: &str) {
    let schema = compile(json!({ "pattern": pattern }));
    let passes = [good, bad].map(|value| errors(&schema, json!(value)).is_empty());
    assert_eq!(passes, [true, false], "{pattern}");
}

/// A root that refers to `d0`, with `d0` to `d{count}` defined.
fn definitions(count: usize, each: impl Fn(Value) -> Value, last: Value) -> Value {
    let next = |n: usize| json!({ "$ref": format!("#/$defs/d{}", n + 1) });
    let mut all: Map<_, _> = (0..count).map(|n| (format!("d{n}"), each(next(n)))).collect();
    all.insert(format!("d{count}"), last);
    json!({ "$ref": "#/$defs/d0", "$defs": all })
}

fn nested(open: &str, depth: usize, core: &str, close: &str) -> String {
    open.repeat(depth) + core + &close.repeat(depth)
}

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(3 << 19);
    thread.spawn(test).unwrap().join().unwrap();
}

#[test]
fn every_keyword_fails_in_ajvs_words() {
    let table = r#"
        {"type":"number"} | "1" | / type must be number {"type":"number"}
        {"type":["string","null"]} | 1 | / type must be string,null {"type":["string","null"]}
        {"required":["a"]} | {} | / required must have required property 'a' {"missingProperty":"a"}
        {"additionalProperties":false} | {"a":1} | / additionalProperties must NOT have additional properties {"additionalProperty":"a"}
        {"unevaluatedProperties":false} | {"a":1} | / unevaluatedProperties must NOT have unevaluated properties {"unevaluatedProperty":"a"}
        {"properties":{"a/b":false}} | {"a/b":1} | /a~1b false schema boolean schema is false {}
        {"items":{"enum":[1,"a"]}} | [1,2] | /1 enum must be equal to one of the allowed values {"allowedValues":[1,"a"]}
        {"const":1e999} | 1 | / const must be equal to constant {"allowedValue":1e999}
        {"maximum":5} | 6 | / maximum must be <= 5 {"comparison":"<=","limit":5}
        {"exclusiveMinimum":5} | 5 | / exclusiveMinimum must be > 5 {"comparison":">","limit":5}
        {"multipleOf":2} | 3 | / multipleOf must be multiple of 2 {"multipleOf":2}
        {"minLength":2} | "🤖" | / minLength must NOT have fewer than 2 characters {"limit":2}
        {"maxItems":0} | [1] | / maxItems must NOT have more than 0 items {"limit":0}
        {"minProperties":1} | {} | / minProperties must NOT have fewer than 1 properties {"limit":1}
        {"pattern":"^a"} | "b" | / pattern must match pattern "^a" {"pattern":"^a"}
        {"format":"date"} | "b" | / format must match format "date" {"format":"date"}
        {"uniqueItems":true} | [1,2,1.0] | / uniqueItems must NOT have duplicate items (items ## 0 and 2 are identical) {"i":2,"j":0}
        {"prefixItems":[{}],"items":false} | [1,2] | / items must NOT have more than 1 items {"limit":1}
        {"items":[{}],"additionalItems":false} | [1,2] | / additionalItems must NOT have more than 1 items {"limit":1}
        {"prefixItems":[{}],"unevaluatedItems":false} | [1,2,3] | / unevaluatedItems must NOT have more than 1 items {"limit":1}
        {"contains":{},"maxContains":1} | [1,2] | / contains must contain at least 1 and no more than 1 valid item(s) {"maxContains":1,"minContains":1}
        {"dependencies":{"a":["b"]}} | {"a":1} | / dependencies must have property b when property a is present {"deps":"b","depsCount":1,"missingProperty":"b","property":"a"}
        {"propertyNames":{"maxLength":1}} | {"ab":1} | / propertyNames property name must be valid {"propertyName":"ab"}
        {"not":{}} | 1 | / not must NOT be valid {}
        {"anyOf":[false]} | 1 | / anyOf must match a schema in anyOf {}
        {"oneOf":[false,{},true]} | 1 | / oneOf must match exactly one schema in oneOf {"passingSchemas":[1,2]}
        {"if":{},"then":{"type":"null"}} | 1 | / if must match "then" schema {"failingKeyword":"then"}"#;
    for row in table.trim().lines() {
        let [schema, value, expected] = row.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        let last = errors(&compile(schema), value).pop().expect(row);
        let ValidationError { path, keyword, message, params, .. } = last;
        assert_eq!(format!("{path} {keyword} {message} {params:?}"), expected);
    }
}

#[test]
fn numbers_in_schemas_and_values_are_exact() {
    sorts(r#"{"maximum":9007199254740992}"#, "9007199254740992.0", "9007199254740993 1e999");
    sorts(r#"{"maximum":500}"#, "500.000 -1e999", "500.0000000000000000001");
    sorts(r#"{"exclusiveMinimum":0.1000000000000000000001}"#, "0.10000000000000000001", "0.1");
    sorts(r#"{"enum":[1e999,[18446744073709551617]]}"#, "10e998", "1e998 [18446744073709551616]");
    sorts(r#"{"multipleOf":0.01}"#, "19.99 0 1e999", "19.991 1e-999");
    sorts(r#"{"type":"integer"}"#, "1.0 1e999 -0", "1.0000000000000000001 1e-999");
    sorts(r#"{"type":["integer","null"]}"#, "1.0 1e999", "1.0000000000000000001 1e-999");
    sorts(r#"{"items":{"type":"integer"}}"#, "[1.0,1e999]", "[1.0000000000000000001]");
    sorts(r#"{"uniqueItems":true}"#, "[9007199254740992,9007199254740993]", "[1e999,10e998]");
    sorts(r#"{"format":"int32"}"#, "2147483647 -2147483648", "2147483648 1.5");
}

#[test]
fn older_forms_are_honoured_under_any_label() {
    for label in [DRAFT_4, DRAFT_7, "https://json-schema.org/draft/2020-12/schema"] {
        let tuple = json!({
            "$schema": label,
            "definitions": { "n": { "type": "integer", "minimum": 0, "exclusiveMinimum": true } },
            "items": [{ "type": "string" }, { "$ref": "#/definitions/n" }],
            "additionalItems": { "const": 7 },
        });
        sorts(tuple, r#"["a",1] ["a",1,7]"#, r#"[1,"a"] ["a",0] ["a",1,8]"#);
        let linked = json!({
            "$schema": label,
            "dependencies": { "a": ["b"], "c": { "required": ["d"] } },
            "dependentRequired": { "e": ["f"] },
        });
        sorts(linked, r#"{"a":1,"b":1} {}"#, r#"{"a":1} {"c":1} {"e":1}"#);
        sorts(json!({ "$schema": label, "format": "duration" }), r#""PT0.5S" 3"#, r#""PT.5S""#);
    }
}

#[test]
fn a_wrong_type_is_told_with_what_was_sent() {
    let schema = compile(json!({ "items": { "type": "integer" } }));
    let failed = errors(&schema, json!(["5", 1.5, null, true, "é".repeat(999)]));
    let told = Vec::from_iter(failed.iter().map(ToString::to_string));
    assert_eq!(
        told[..4],
        [
            r#"/0 must be integer, but is the string "5""#,
            "/1 must be integer, but is the number 1.5",
            "/2 must be integer, but is null",
            "/3 must be integer, but is the boolean true",
        ]
    );
    assert!(told[4].len() < 250 && failed[4].message == "must be integer");
}

#[test]
fn draft_3_is_read_as_it_was_meant() {
    let with = |required: bool| {
        let query = json!({ "type": "string", "required": required });
        json!({ "properties": { "query": query, "folder": { "type": "string" } }, "required": ["folder"] })
    };
    sorts(with(false), r#"{"folder":"inbox"}"#, r#"{"folder":3} {"query":"a"}"#);
    sorts(with(true), r#"{"folder":"a","query":"b"}"#, r#"{"folder":"a"} {"query":"b"}"#);
    let labelled = json!({
        "$schema": "http://json-schema.org/draft-03/schema#",
        "required": true,
        "definitions": { "id": { "type": "any", "required": true } },
        "properties": { "id": { "$ref": "#/definitions/id" }, "n": { "divisibleBy": 2, "disallow": "string" } },
        "extends": { "dependencies": { "a": "b" } },
    });
    let bad = r#"{} {"id":1,"n":3} {"id":1,"n":"2"} {"id":1,"a":1}"#;
    sorts(labelled, r#"{"id":null,"n":4} {"id":[],"a":1,"b":1}"#, bad);
}

#[test]
fn geminis_schemas_are_read_as_either_of_its_sdks_writes_them() {
    let tags = json!({ "type": "ARRAY", "items": { "type": "STRING" }, "maxItems": "1", "nullable": true });
    let id = json!({ "type": null, "enum": null, "any_of": [{ "type": "INTEGER" }, { "ref": "#/defs/code" }] });
    let code = json!({ "type": "STRING", "max_length": 2, "pattern": null });
    let schema = json!({ "type": "OBJECT", "properties": { "tags": tags, "id": id }, "defs": { "code": code } });
    assert!(compile(&schema).warnings().is_empty());
    let bad = r#"{"tags":["a","b"]} {"tags":[1]} {"id":"abc"} {"id":true}"#;
    sorts(schema, r#"{"tags":["a"],"id":1} {"tags":null,"id":"ab"}"#, bad);
}

#[test]
fn other_languages_empty_values_are_read_as_empty() {
    sorts(r#"{"type":"object","properties":null,"required":null}"#, "{}", "1");
    sorts(r#"{"type":"object","properties":[],"required":{}}"#, "{}", "1");
    sorts(r#"{"type":["string",null]}"#, "null", "1");
    sorts(r#"{"const":null}"#, "null", "1");
    assert_eq!(compile(r#"{"maximum":null}"#).warnings(), ["/maximum is null, and so is ignored"]);
    assert!(refusal(r#"{"type":null}"#).starts_with("/type must be one of"));
}

#[test]
fn pythons_and_gos_patterns_mean_what_they_do_there() {
    for (pattern, good, bad) in [
        (r"^(?P<x>a)bc\Z", "abc", "abc\n"),
        (r"\A(?P<x>[ab])-(?P=x)\z", "b-b", "a-b"),
        (r"(?i)^(?!tmp)[a-z]+$", "Ab", "TMPa"),
        (r"(?m)\Aa$", "a\nb", "b\na"),
        (r"(?s)^a.b$", "a\nb", "ab"),
        (r"(?a)^\w$", "a", "é"),
        ("(?x) ^ a \\d+ $ # digits", "a12", "a 12"),
        (r"^a(?#note)b{,2}$", "a", "abbb"),
        (r"^\Qa.b\E+$", "a.bb", "axb"),
        (r"^[[:alpha:][:digit:]_]+$", "a1_", "a:"),
        (r"^\pL\x{e9}\p{Greek}$", "aéλ", "aéa"),
        (r#"^\<\_\ \"\é\>$"#, "<_ \"é>", "_ \"é"),
    ] {
        sorts_text(pattern, good, bad);
    }
}

#[test]
fn any_text_as_a_pattern_compiles_or_is_refused() {
    let mut random = fastrand::Rng::with_seed(60);
    let parts = [
        "(", ")", "?P<", "?P=", "?#", "(?i)", "[", "]", ":alpha:", "{", ",", "}", "\\", "Q", "E",
        "é",
    ];
    let compiled = (0..500).filter(|_| {
        let pattern =
            String::from_iter((0..random.usize(..7)).map(|_| random.choice(parts).unwrap()));
        Schema::compile(&text(json!({ "pattern": pattern }))).is_ok()
    });
    assert!((50..500).contains(&compiled.count()));
}

#[test]
fn a_tools_own_schema_takes_the_wider_forms_that_tools_do() {
    let format = |name| json!({ "format": name });
    for (schema, wider, bad) in [
        (format("date-time"), json!("2030-01-31T09:30:00"), "tomorrow"),
        (format("date-time"), json!("2030-01-31 09:30+0200"), "2030-02-31T09:30:00"),
        (format("date-time"), json!("2030-01-31"), "2030-01-31T25:00"),
        (format("time"), json!("09:30"), "9"),
        (format("duration"), json!("1h30m"), "long"),
        (format("uuid"), json!("67e5504410b1426f9247bb680e5fe0c8"), "67e5"),
        (format("email"), json!("zoë@example.com"), "zoë"),
        (format("uri"), json!("https://example.com/a b/é"), "example"),
        (json!({ "pattern": r"^\w+-\d$" }), json!("Zoë-١"), "Zoë—1"),
        (json!({ "type": "integer", "default": null }), json!(null), "1"),
    ] {
        let lenient = Schema::compile_lenient(&text(&schema)).unwrap();
        assert_eq!(errors(&lenient, &wider), [], "{wider}");
        assert_ne!(errors(&lenient, json!(bad)), [], "{bad}");
        assert_ne!(errors(&compile(schema), &wider), [], "{wider}");
    }
}

#[test]
fn nullable_admits_null_and_nothing_else() {
    sorts(json!({ "type": "string", "nullable": true }), r#"null "hi""#, "3");
    sorts(json!({ "type": "string", "nullable": false }), r#""hi""#, "null 3");
    sorts(json!({ "type": "string", "enum": ["a"], "nullable": true }), r#"null "a""#, r#""b""#);
    let untyped = json!({ "allOf": [{ "type": "string" }], "nullable": true });
    sorts(untyped, r#"null "hi""#, "3");
}

#[test]
fn names_and_data_that_look_like_keywords_are_left_alone() {
    let data = json!({ "$ref": "http://x", "nullable": true, "items": [1], "type": "string" });
    let properties = json!({
        "nullable": { "type": "boolean" },
        "$ref": { "const": data },
        "$id": { "type": "null", "default": data, "examples": [data] },
        "then": { "anyOf": [{ "type": "null" }] },
    });
    let schema = compile(json!({ "properties": properties, "x-checks": [0], "x-branch": "then" }));
    assert_eq!(errors(&schema, json!({ "nullable": true, "$ref": data })), []);
    let failed = errors(&schema, json!({ "nullable": null, "$ref": {}, "then": 1 }));
    let keywords: Vec<_> = failed.iter().map(|error| &error.keyword).collect();
    assert_eq!(keywords, ["const", "type", "type", "anyOf"]);
    assert!(schema.warnings().is_empty());
}

#[test]
fn a_constraint_that_has_no_effect_is_warned_of() {
    let beside_ref = |label| {
        json!({ "$schema": label, "$ref": "#/definitions/n", "maximum": 5, "title": "n",
            "definitions": { "n": { "type": "number" } } })
    };
    sorts(beside_ref(DRAFT_7), "6", "null");
    sorts(beside_ref("https://json-schema.org/draft/2019-09/schema"), "5", "6");
    for (schema, warning) in [
        (beside_ref(DRAFT_7), "/maximum is ignored beside $ref"),
        (json!({ "max_length": 3 }), "/max_length is ignored; the keyword is \"maxLength\""),
        (json!({ "format": "iban" }), "/format (iban) is not a known format"),
        (json!({ "additionalItems": false }), "/additionalItems is ignored"),
        (json!({ "then": false }), "/then is ignored"),
        (json!({ "divisibleBy": 2 }), "/divisibleBy is ignored"),
        (json!({ "contentEncoding": "base64" }), "/contentEncoding is not enforced"),
    ] {
        let schema = compile(schema);
        assert!(matches!(schema.warnings(), [only] if only.starts_with(warning)), "{warning}");
    }
}

#[test]
fn an_invalid_schema_is_refused_with_the_place_at_fault() {
    for (schema, start) in [
        (r#"{"properties":{"a":{"type":"str"}}}"#, "/properties/a/type must be one of"),
        (r#"{"properties":{"a":{"required":"b"}}}"#, "/properties/a/required must be a list"),
        (r#"{"$defs":{"unused":{"minLength":-1}}}"#, "/$defs/unused/minLength must be a whole"),
        (r#"{"maximum":"5"}"#, "/maximum must be a number"),
        (r#"{"exclusiveMaximum":true}"#, "/exclusiveMaximum must be a number"),
        (r#"{"maximum":5,"maximum":9}"#, "/ must NOT have duplicate key 'maximum'"),
        (r#"{"pattern":"("}"#, "/pattern must be an ECMAScript"),
        (r#"{"anyOf":[]}"#, "/anyOf must be a list"),
        (r#"{"$ref":"other.json"}"#, "/$ref (other.json) points outside"),
        (r##"{"$ref":"#/$defs/gone"}"##, "/$ref (#/$defs/gone) must point"),
        (r#"{"$schema":"http://json-schema.org/draft-02/schema#"}"#, "/$schema must name"),
        ("[]", "/ must be a schema"),
    ] {
        let message = refusal(schema);
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn references_resolve_by_pointer_anchor_and_id() {
    for reference in ["#/parts/a~1b%20c", "#/$defs/Page[int]", "#int", "inner#/$defs/n", "inner"] {
        let schema = json!({
            "$id": "https://example.com/root",
            "$ref": reference,
            "parts": { "a/b c": { "type": "integer" } },
            "$defs": {
                "n": { "type": "string" },
                "Page[int]": { "$anchor": "int", "type": "integer" },
                "in": { "$id": "inner", "$ref": "#/$defs/n", "$defs": { "n": { "type": "integer" } } },
            },
        });
        sorts(schema, "1", r#""1""#);
    }
    let list =
        json!({ "$id": "list", "$dynamicAnchor": "node", "items": { "$dynamicRef": "#node" } });
    let short =
        json!({ "$dynamicAnchor": "node", "$ref": "list", "maxItems": 1, "$defs": { "l": list } });
    sorts(short, "[[[1]]]", "[[1,2]]");
}

#[test]
fn look_aheads_work() {
    sorts(json!({ "pattern": "^(?!tmp_)[a-z_]+$" }), r#""orders""#, r#""tmp_orders" "a\n""#);
    sorts(json!({ "pattern": r"^(\w)(?:(?!x).)*\1$" }), r#""abca""#, r#""abxa" "abc""#);
    let keys = json!({ "patternProperties": { "a(?!b)": { "type": "null" } } });
    sorts(keys, r#"{"ab":1,"ac":null}"#, r#"{"ac":1}"#);
}

#[test]
fn patterns_mean_what_they_do_in_javascript() {
    for (pattern, good, bad) in [
        (r"^[\w-.]+[+-\d]$", "a-b.c-", "é,"),
        (r"^{a}\p{L}{2}x{1,y}$", "{a}éßx{1,y}", "aéßx"),
        (r"\bfoo\b(?!x)", "éfoo", "afoo"),
        (r"(?<!x)\Bfoo", "afoo", "éfoo"),
        (r"^\d$", "1", "١"),
    ] {
        sorts_text(pattern, good, bad);
        let keys = json!({ "patternProperties": { pattern: true }, "additionalProperties": false });
        sorts(keys, &json!({ good: 1 }).to_string(), &json!({ bad: 1 }).to_string());
    }
}

#[test]
fn a_pattern_that_runs_out_fails_wherever_it_stands() {
    let (pattern, bait) = (json!({ "pattern": RUNAWAY }), "a".repeat(60) + "!");
    for (schema, value) in [
        (pattern.clone(), json!(bait)),
        (json!({ "not": pattern }), json!(bait)),
        (json!({ "anyOf": [pattern, { "type": "string" }] }), json!(bait)),
        (json!({ "if": pattern, "then": false }), json!(bait)),
        (json!({ "not": { "propertyNames": pattern } }), json!({ &bait: 1 })),
        (json!({ "patternProperties": { RUNAWAY: { "type": "number" } } }), json!({ &bait: 1 })),
    ] {
        let schema = compile(schema);
        assert!(schema.is_slow(2));
        let failed = errors(&schema, value);
        assert!(matches!(&failed[..], [only] if only.message.contains("ran out")), "{schema:?}");
    }
}

#[test]
fn matches_share_one_allowance() {
    let schema = compile(json!({ "items": { "pattern": "a(?!b)" } }));
    let long = "a".repeat(3_000);
    assert_eq!(errors(&schema, json!([long])), []);
    assert!(errors(&schema, json!(vec![long; 100]))[0].message.contains("ran out"));
}

#[test]
fn a_ring_of_definitions_reports_a_deep_error_by_its_path() {
    let link = |next: Value| json!({ "type": "object", "properties": { "a": next, "b": next } });
    let schema = compile(definitions(29, link, link(json!({ "$ref": "#/$defs/d0" }))));
    let failed = errors(&schema, r#"{"a":{"b":{"a":{"b":{"a":1}}}}}"#);
    assert_eq!(failed.len(), 1);
    assert_eq!(failed[0].to_string(), "/a/b/a/b/a must be object, but is the number 1");
    assert_eq!(errors(&schema, nested(r#"{"a":"#, 127, "{}", "}")), []);
}

#[test]
fn references_that_never_reach_into_the_value_are_bounded_when_compiled() {
    assert!(refusal(r##"{"$ref":"#"}"##).contains("leads back to itself"));
    assert!(refusal(r##"{"anyOf":[true,{"not":{"$ref":"#"}}]}"##).contains("leads back"));
    let doubling = definitions(25, |next| json!({ "allOf": [next, next] }), json!({}));
    assert!(refusal(doubling).contains("subschemas to one value"));
    assert!(refusal(definitions(5_000, |next| next, json!({}))).contains("nests more than"));
}

#[test]
fn a_schema_that_doubles_at_each_level_still_gives_a_verdict() {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let branch = json!({ "type": "array", "items": { "$ref": "#" } });
        let schema = compile(json!({ keyword: [branch, branch], "unevaluatedItems": false }));
        assert!(schema.is_slow(100));
        let failed = errors(&schema, nested("[", 60, "1", "]"));
        assert!((1..=MAX_ERRORS).contains(&failed.len()), "{keyword}");
    }
}

#[test]
fn the_deepest_schemas_and_values_fit_the_stack() {
    on_a_small_stack(|| {
        for (open, close) in [
            (r#"{"items":"#, "}"),
            (r#"{"unevaluatedItems":"#, "}"),
            (r#"{"nullable":true,"contains":"#, "}"),
        ] {
            let schema = compile(nested(open, 127, r#"{"type":"null"}"#, close));
            assert_eq!(errors(&schema, nested("[", 127, "null", "]")), []);
            assert_ne!(errors(&schema, nested("[", 127, "1", "]")), []);
        }
        let link = |next| json!({ "type": "array", "items": next });
        let chain = compile(definitions(3_000, link, json!({})));
        assert_ne!(errors(&chain, nested("[", 128, "1", "]")), []);
        for links in [1, 2, 5, 30] {
            for wrap in [
                |next| json!({ "anyOf": [next, false], "unevaluatedItems": false }),
                |next| json!({ "nullable": true, "if": { "minItems": 0 }, "then": next }),
            ] {
                let schema = compile(definitions(links, wrap, link(json!({ "$ref": "#" }))));
                for depth in [3, 9, 18, 42, 70, 90, 128] {
                    assert_ne!(errors(&schema, nested("[", depth, "1", "]")), []);
                }
                assert_eq!(errors(&schema, "[[[]]]"), []);
            }
        }
    });
}

#[test]
fn running_out_of_depth_is_never_inverted_into_a_pass() {
    let lists = json!({ "type": "array", "items": { "$ref": "#/$defs/d0" } });
    let mut schema = definitions(20, |next| next, lists);
    schema["not"] = json!({ "$ref": schema.as_object_mut().unwrap().remove("$ref") });
    assert_eq!(errors(&compile(schema), nested("[", 100, "", "]"))[0].keyword, "limit");
}

#[test]
fn errors_are_few_small_and_true_however_bad_the_value() {
    let long = "é".repeat(5_000);
    let item = json!({ "required": ["id"], "properties": { "id": { "enum": vec![&long; 9] } } });
    let schema = compile(json!({ "items": item, "contains": { "required": ["last"] } }));
    let mut items = vec![json!({ "id": 1 }); 5_000];
    items.push(json!({ "last": true }));
    let failed = errors(&schema, json!(items));
    assert_eq!(failed.len(), MAX_ERRORS);
    assert!(failed.iter().all(|error| error.keyword == "enum" && error.params.text().len() < 99));

    let closed = compile(json!({ "additionalProperties": false }));
    let failed = errors(&closed, json!({ long: 1 }));
    assert!(matches!(&failed[..], [only] if only.to_string().len() < 1_000));
}
