use serde_json::{Value, json};

use super::quotes::Unquoting;
use super::stand_in::Digest;
use super::*;
use crate::domain::json::Document;

const CARD: &str = "4111 1111 1111 1111";

fn redaction(fields: &[&str]) -> Redaction {
    Redaction {
        fields: fields.iter().map(|own| (*own).into()).collect(),
        kinds: ContentKind::ALL.into(),
    }
}

fn shown(fields: &[&str], part: Part, value: &Value) -> Value {
    let hiding = Hiding::of(&redaction(fields), &value.clone().into(), part);
    hiding.map_or(value.clone(), |own| serde_json::from_str(own.shown.text()).unwrap())
}

#[test]
fn a_path_matches_at_any_depth_and_through_lists_dots_and_strings() {
    let r = REDACTED;
    for (field, sent, expected) in [
        ("ssn", json!({"a": [{"SSN": 1}], "ssn": null}), json!({"a": [{"SSN": r}], "ssn": null})),
        ("a.b", json!({"a": [{"b": {"c": 1}}], "b": 2}), json!({"a": [{"b": r}], "b": 2})),
        ("a.b", json!({"a.b": 1, "a": {"x": {"b": 2}}}), json!({"a.b": r, "a": {"x": {"b": 2}}})),
        ("a.1", json!({"a": [1, 2, 3]}), json!({"a": [1, r, 3]})),
        ("a.*.b", json!({"a": {"x": {"b": 1, "c": 2}}}), json!({"a": {"x": {"b": r, "c": 2}}})),
        ("a.b", json!({"a": r#"{"b":1}"#}), json!({"a": r#"{"b":"[redacted]"}"#})),
        ("a.b", json!([r#"```{"B" : 1"#, "{'b': 1}", "b: 1"]), json!([r, r, "b: 1"])),
        ("b", json!(["{b: 1}", "{a: 1, B : 2", "{ab: 1}"]), json!([r, r, "{ab: 1}"])),
        ("args.a", json!({"a": 1}), json!({"a": r})),
        ("result.a", json!({"a": 1}), json!({"a": 1})),
        ("args", json!({"a": 1}), json!(r)),
        (
            "x",
            json!({CARD: format!("pay {CARD}.")}),
            json!({"[card_number] #1": "pay [card_number]."}),
        ),
    ] {
        assert_eq!(shown(&[field], Part::Args, &sent), expected, "{field} in {sent}");
    }
    assert_eq!(shown(&["result.a"], Part::Other, &json!({"a": 1})), json!({"a": r}));
}

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    let children = 0..random.usize(..4);
    match random.u8(..if depth == 0 { 3 } else { 8 }) {
        0 => json!(random.i8(..)),
        1 => json!("a \"plain\\\" é"),
        2 => json!(format!("card {CARD}")),
        3 => json!({"pin": [{"PRIVATE": "PRIVATE"}], "other": random_value(random, depth - 1)}),
        4 => json!(format!("{:#}", random_value(random, depth - 1))),
        5 => children.map(|_| random_value(random, depth - 1)).collect(),
        _ => children.map(|at| (at.to_string(), random_value(random, depth - 1))).collect(),
    }
}

#[test]
fn neither_form_holds_a_value_however_it_is_wrapped() {
    let (mut random, mut redacted) = (fastrand::Rng::with_seed(21), 0);
    let is_private = |json: &Json| json.text().contains("PRIVATE") || json.text().contains(CARD);
    for _ in 0..2_000 {
        let sent = Json::from(random_value(&mut random, 5));
        let hiding = Hiding::of(&redaction(&["pin"]), &sent, Part::Result);
        assert_eq!(hiding.is_some(), is_private(&sent), "{sent:?}");
        let Some(Hiding { shown, for_rules, .. }) = hiding else { continue };
        let as_result = stand_in::for_result(&sent, &for_rules);
        assert!(![shown, for_rules, as_result].iter().any(is_private), "{sent:?}");
        redacted += 1;
    }
    assert!(redacted > 500);
}

#[test]
fn what_is_too_deep_or_would_swell_is_redacted_whole() {
    let deep = format!("{}1{}", "[".repeat(100_000), "]".repeat(100_000));
    let wide = json!({"a": vec![0; 100_000]}).to_string();
    for text in [deep, wide] {
        let hiding = Hiding::of(&redaction(&["a.*"]), &Json::parse(&text).unwrap(), Part::Args);
        let Hiding { shown, for_rules, .. } = hiding.unwrap();
        assert!(shown.text().len() < 1_000 && for_rules.text().contains(stand_in::UNKNOWN));
    }
}

#[test]
fn a_stand_in_equals_its_value_and_no_other() {
    let digest = |json: &Json| Digest::of_recorded(Document::read(json).unwrap().root()).unwrap();
    let hidden = Hiding::of(&redaction(&["args"]), &json!(7).into(), Part::Args).unwrap();
    let own = digest(&hidden.for_rules);
    let [number, text, other] = [json!(7.0), json!("7"), json!(8)].map(|own| digest(&own.into()));
    assert_eq!((own.kind, own.loose), (number.kind, number.loose));
    assert!(own.loose == text.loose && own.kind != text.kind && own.loose != other.loose);
}

#[test]
fn a_sentence_loses_values_that_are_whole_escaped_or_cut_short() {
    let sent = json!({"pin": 12, "note": "a \"secret\" note", "text": format!("pay {CARD}")});
    let hiding = Hiding::of(&redaction(&["pin", "note"]), &sent.into(), Part::Args).unwrap();
    let unquoting = Unquoting { kinds: &ContentKind::ALL, hidings: vec![&hiding] };
    for (sentence, expected) in [
        ("\"pin\" (12) is over 120 or 312", "\"pin\" ([redacted]) is over 120 or 312"),
        (r#"("a \"secret\" note")"#, r#"("[redacted]")"#),
        (r#"({"note":"a \"sec…)"#, r#"({"note":"[redacted]…)"#),
        ("(\"pay 4111 1111 11…)", "(\"pay [redacted]…)"),
    ] {
        assert_eq!(unquoting.text(sentence), expected);
    }
}
