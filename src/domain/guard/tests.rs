use std::sync::Arc;

use chrono::DateTime;
use serde_json::json;

use super::history::Past;
use super::*;
use crate::domain::agent::Settings;
use crate::domain::tool::{Action, ActiveHours, Enforced, MaxValue, Policy, Tool, ValueList};
use crate::domain::zone::Zone;

/// What an assessment depends on besides the tools and the call.
#[derive(Clone, Copy)]
struct Setting {
    unknown_tools: Option<Action>,
    timezone: Zone,
    now: Timestamp,
    stage: Stage,
}

const ANY_TIME: Setting = Setting {
    unknown_tools: None,
    timezone: Zone::UTC,
    now: Timestamp::MAX,
    stage: Stage::Proposed,
};

fn assess(tools: &Arc<Toolbox>, call: &ToolCall, setting: Setting) -> Assessment {
    let settings = Settings { unknown_tools: setting.unknown_tools, ..Settings::default() };
    let proposal = Proposal::new(call, CallKind::Tool, setting.now);
    RuleSet::compile(&settings, tools.clone(), setting.timezone.into())
        .assess(Proposal { stage: setting.stage, ..proposal }, &Past::default())
}

fn text(json: impl ToString) -> Json {
    Json::parse(&json.to_string()).unwrap()
}

fn refund(policy: Policy) -> Tool {
    Tool {
        name: "issue_refund".into(),
        description: None,
        args_schema: Json::empty_object(),
        requires_approval: false,
        quorum: Default::default(),
        on_violation: Action::Block,
        policy,
        facts: Vec::new(),
    }
}

fn toolbox(tool: Tool) -> Arc<Toolbox> {
    Toolbox::compile([tool].into(), Arc::default()).unwrap().into()
}

fn max_value(field: &str, limit: &str) -> Policy {
    let rule = MaxValue { field: field.into(), limit: text(limit) };
    Policy { max_value: vec![rule.into()], ..Policy::default() }
}

fn list(field: &str, values: &str) -> Vec<Enforced<ValueList>> {
    vec![ValueList { field: field.into(), values: values.split(' ').map(text).collect() }.into()]
}

fn allowed(field: &str, values: &str) -> Policy {
    Policy { allowed_values: list(field, values), ..Policy::default() }
}

fn blocked(field: &str, values: &str) -> Policy {
    Policy { blocked_values: list(field, values), ..Policy::default() }
}

fn hours(start: u16, end: u16, days: Option<Vec<u8>>) -> Policy {
    Policy { active_hours: vec![ActiveHours { start, end, days }.into()], ..Policy::default() }
}

fn call(name: &str, args: impl ToString) -> ToolCall {
    ToolCall { tool_name: name.into(), args: Some(text(args)), context: None }
}

fn violation(tools: &Arc<Toolbox>, args: impl ToString) -> Option<Violation> {
    assess(tools, &call("issue_refund", args), ANY_TIME).violation
}

/// `good` and `bad` are arguments with spaces between them.
#[track_caller]
fn sorts(policy: Policy, good: &str, bad: &str) {
    let tools = toolbox(refund(policy));
    for args in good.split_whitespace() {
        assert_eq!(violation(&tools, args), None, "{args}");
    }
    for args in bad.split_whitespace() {
        assert!(matches!(violation(&tools, args).expect(args).cause, Cause::Rule(_)), "{args}");
    }
}

#[test]
fn a_violation_does_what_the_tool_says_and_names_the_limit() {
    for action in [Action::Block, Action::Escalate] {
        let tool = Tool { on_violation: action, ..refund(max_value("amount_usd", "500")) };
        let raised = violation(&toolbox(tool), r#"{"amount_usd":1200}"#).unwrap();
        assert_eq!((raised.action, raised.cause), (action, Cause::Rule(Rule::MaxValue)));
        assert_eq!(raised.reason, r#""amount_usd" (1200) exceeds the limit of 500"#);
        assert!(raised.guidance.contains(&raised.reason));
        assert_eq!(raised.guidance.contains("approval"), action == Action::Escalate);
    }
}

#[test]
fn a_schema_failure_blocks_even_a_tool_that_escalates() {
    let args_schema = text(json!({ "properties": { "amount_usd": { "type": "number" } } }));
    let tool = refund(max_value("amount_usd", "500"));
    let tools = toolbox(Tool { args_schema, on_violation: Action::Escalate, ..tool });
    let assessment = assess(&tools, &call("issue_refund", r#"{"amount_usd":"9"}"#), ANY_TIME);
    let raised = assessment.violation.unwrap();
    assert!(assessment.validated);
    assert_eq!(raised.action, Action::Block);
    assert_eq!(
        raised.guidance,
        "The arguments you produced for the tool \"issue_refund\" did not match its schema. \
         Fix the following and call it again:\n- /amount_usd must be number, but is the string \"9\""
    );
}

#[test]
fn arguments_that_are_not_one_plain_object_are_blocked() {
    let tools = toolbox(refund(Policy::default()));
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(128), "]".repeat(128));
    for (args, keyword) in [
        (text(json!(r#"{"amount_usd": 9"#)), "json"),
        (text(json!(r#"{"amount_usd": NaN}"#)), "json"),
        (text(json!("[]")), "type"),
        (text(json!(r#""[]""#)), "type"),
        (text("[]"), "type"),
        (text(r#"{"a":[{"n":1,"\u006e":900}]}"#), "duplicateKey"),
        (text(json!(r#"{"n":1,"n":900}"#)), "duplicateKey"),
        (text(json!(deep)), "limit"),
        (text(&deep), "limit"),
    ] {
        let raised = violation(&tools, args.text()).unwrap();
        assert_eq!(raised.action, Action::Block);
        let Cause::InvalidArgs(errors) = raised.cause else { panic!("{args:?}") };
        assert_eq!(errors[0].keyword, keyword, "{args:?}");
    }
}

#[test]
fn arguments_are_dispatched_as_they_were_judged() {
    let tools = toolbox(refund(max_value("n", "500")));
    let exact = r#"{"z": 9007199254740993, "n": 1.0, "s": "ok \ud83e"}"#;
    for name in ["issue_refund", "unregistered"] {
        for sent in [exact.to_owned(), json!(exact).to_string()] {
            let assessment = assess(&tools, &call(name, sent), ANY_TIME);
            assert_eq!((assessment.args.text(), assessment.violation), (exact, None));
        }
        let bare = ToolCall { args: None, ..call(name, 0) };
        assert_eq!(assess(&tools, &bare, ANY_TIME).args.text(), "{}");
    }
    assert!(violation(&tools, json!(r#"{"n": 900}"#)).unwrap().reason.contains("exceeds"));
}

#[test]
fn max_value_passes_only_numbers_within_the_limit() {
    sorts(
        max_value("n", "500"),
        r#"{"n":500.0} {"n":-1e999} {"n":[1,5e2]} {"\u006e":1}"#,
        r#"{"n":500.0000000000000000001} {"n":1e999} {"n":"1"} {"n":null} {"n":true} {}
           {"n":[]} {"n":[1,501]} {"n":[[1]]} {"n":{"a":1}}"#,
    );
    sorts(max_value("n", "9007199254740992"), "", r#"{"n":9007199254740993}"#);
    sorts(
        max_value("a.1.n", "5"),
        r#"{"a":[9,{"n":1}]} {"a":{"1":{"n":1}}}"#,
        r#"{"a":[{"n":1}]}"#,
    );
    sorts(
        max_value("a.*.n", "5"),
        r#"{"a":[{"n":1},{"n":[2]}]} {"a":{"x":{"n":1}}}"#,
        r#"{"a":[{"n":1},{"n":6}]} {"a":[{"n":1},{}]} {"a":[]} {"a":{}} {"a":1} {"a.*.n":1}
           {"a":{"*":{"n":1},"x":{"n":6}}}"#,
    );
    let tools = toolbox(refund(max_value("a.*.n", "5")));
    let reason = violation(&tools, r#"{"a":[{"n":1},{"n":6}]}"#).unwrap().reason;
    assert_eq!(reason, r#""a.1.n" (6) exceeds the limit of 5"#);
}

#[test]
fn allowed_values_needs_every_value_to_be_listed() {
    sorts(
        allowed("to", r#"9007199254740993 "ana" {"a":1,"b":2} "\ufffd""#),
        r#"{"to":9007199254740993} {"to":["\u0061na","ana"]} {"to":{"b":2.0,"a":1}}"#,
        r#"{"to":9007199254740992} {"to":"Ana"} {"to":["ana","bo"]} {"to":[]} {"to":null} {}
           {"to":"9007199254740993"} {"to":"\ud800"} {"to":[["ana"]]}"#,
    );
    sorts(allowed("cc", r#""ana" [] null"#), r#"{"cc":[]} {"cc":null}"#, "{}");
}

#[test]
fn a_blocked_value_cannot_be_hidden() {
    sorts(
        blocked("user.role", r#""root" 0"#),
        r#"{} {"user":null} {"user":{}} {"user":[]} {"user":{"role":"dev"}} {"role":"root"}
           {"user":[{"role":["dev"]}]} {"user":{"name":"root"}} {"user.name":"root"}"#,
        r#"{"user":{"role":"r\u006fot"}} {"user":{"role":-0.0}} {"user":{"role":["dev",["root"]]}}
           {"user":[{"role":"dev"},{"role":"root"}]} {"user":{"role":{"is":"root"}}}
           {"user":"{\"role\":\"root\"}"} {"user":[1]} {"user.role":"root"}"#,
    );
    sorts(
        blocked("a.*.b", "1"),
        r#"{"a":[{},{"b":2}]}"#,
        r#"{"a":[{},{"b":1}]} {"a":{"x":{"b":1}}}"#,
    );
    sorts(blocked("a.0", "1"), r#"{"a":[2,1]} {"a":[]}"#, r#"{"a":[1]} {"a":"1"}"#);
}

#[test]
fn confidence_must_be_stated_and_is_checked_first() {
    let policy = Policy { confidence_min: Some(text("0.8")), ..max_value("n", "5") };
    let tools = toolbox(refund(policy));
    let broken_rule = |context: Option<&str>| {
        let call = ToolCall { context: context.map(text), ..call("issue_refund", "{}") };
        assess(&tools, &call, ANY_TIME).violation.unwrap().cause
    };
    assert_eq!(broken_rule(Some(r#"{"confidence":0.80}"#)), Cause::Rule(Rule::MaxValue));
    for context in [
        None,
        Some("0.9"),
        Some(r#"{"confidence":"0.9"}"#),
        Some(r#"{"confidence":0.79999999999999999999}"#),
        Some(r#"{"confidence":0.9,"confidence":0.1}"#),
    ] {
        assert_eq!(broken_rule(context), Cause::Rule(Rule::ConfidenceMin), "{context:?}");
    }
}

#[test]
fn active_hours_follow_the_local_clock_across_midnight() {
    let is_open = |policy: &Policy, timezone, time| {
        let now = DateTime::parse_from_rfc3339(time).unwrap().into();
        let setting = Setting { timezone, now, ..ANY_TIME };
        let tools = toolbox(refund(policy.clone()));
        assess(&tools, &call("issue_refund", "{}"), setting).violation.is_none()
    };
    let friday_night = hours(22 * 60, 6 * 60, Some(vec![5]));
    for (time, open) in [
        ("2026-09-11T05:00:00+05:30", false),
        ("2026-09-11T21:59:59+05:30", false),
        ("2026-09-11T22:00:00+05:30", true),
        ("2026-09-12T05:59:59+05:30", true),
        ("2026-09-12T06:00:00+05:30", false),
        ("2026-09-12T22:00:00+05:30", false),
    ] {
        assert_eq!(
            is_open(&friday_night, Zone::named("Asia/Kolkata").unwrap(), time),
            open,
            "{time}"
        );
    }
    let office = hours(9 * 60, 17 * 60, None);
    assert!(is_open(&office, Zone::named("Europe/Lisbon").unwrap(), "2026-07-01T08:00:00Z"));
    assert!(!is_open(&office, Zone::named("Europe/Lisbon").unwrap(), "2026-01-01T08:00:00Z"));
    assert!(!is_open(&office, Zone::named("Europe/Lisbon").unwrap(), "2026-01-01T17:00:00Z"));
}

#[test]
fn a_name_is_guarded_blocked_or_left_to_the_agents_setting() {
    let tools = toolbox(refund(max_value("n", "5")));
    for unknown_tools in [None, Some(Action::Block), Some(Action::Escalate)] {
        let judge =
            |name, args| assess(&tools, &call(name, args), Setting { unknown_tools, ..ANY_TIME });

        let through_mcp = judge("mcp__billing__issue_refund", r#"{"n":6}"#);
        assert!(through_mcp.registered);
        assert_eq!(through_mcp.violation.unwrap().cause, Cause::Rule(Rule::MaxValue));

        let near_miss = judge("issueRefund", r#"{"n":1}"#).violation.unwrap();
        assert_eq!(
            (near_miss.action, near_miss.cause),
            (Action::Block, Cause::Rule(Rule::ToolName))
        );
        assert!(near_miss.guidance.contains("exactly \"issue_refund\""));

        let unknown = judge("lookup_order", r#""free text""#);
        assert!(!unknown.registered && !unknown.validated);
        assert_eq!(unknown.violation.map(|raised| raised.action), unknown_tools);

        let ambiguous = judge("lookup_order", r#"{"n":1,"n":2}"#).violation.unwrap();
        assert_eq!(ambiguous.action, Action::Block);
    }
}

#[test]
fn a_recheck_applies_only_what_blocks_on_the_arguments() {
    let policy = Policy {
        confidence_min: Some(text(1)),
        active_hours: hours(0, 1, None).active_hours,
        ..max_value("n", "5")
    };
    let tool = Tool { args_schema: text(r#"{"required":["n"]}"#), ..refund(policy) };
    let lenient = toolbox(Tool { on_violation: Action::Escalate, ..tool.clone() });
    let strict = toolbox(tool);
    let recheck = |tools: &Arc<Toolbox>, name, args: &Json, unknown_tools| {
        let setting = Setting { unknown_tools, stage: Stage::Approved, ..ANY_TIME };
        let Assessment { args, violation, .. } =
            assess(tools, &call(name, Json::text(args)), setting);
        violation.filter(|own| own.action == Action::Block).map_or(Ok(args), Err)
    };
    let (small, large) = (text(r#"{"n":5}"#), text(r#"{"n":6}"#));
    assert_eq!(recheck(&strict, "issue_refund", &text(json!(small.text())), None), Ok(small));
    assert!(recheck(&strict, "issue_refund", &large, None).is_err());
    assert!(recheck(&lenient, "issue_refund", &large, None).is_ok());
    assert!(recheck(&lenient, "issue_refund", &text("{}"), None).is_err());
    assert!(recheck(&lenient, "Issue_Refund", &large, None).is_err());
    assert!(recheck(&lenient, "other", &large, Some(Action::Escalate)).is_ok());
    assert!(recheck(&lenient, "other", &large, Some(Action::Block)).is_err());
}

#[test]
fn an_invalid_tool_is_refused_when_new_and_blocks_when_stored() {
    let named = |name: &str| Tool { name: name.into(), ..refund(Policy::default()) };
    let confidence = |minimum| Policy { confidence_min: Some(text(minimum)), ..Policy::default() };
    let untyped = Tool { args_schema: text(r#"{"type":"dict"}"#), ..named("issue_refund") };
    for (tools, fault) in [
        (vec![untyped], "args_schema /type must be"),
        (vec![named("issue_refund"), named("issue_refund")], "name is used twice"),
        (vec![named("issueRefund"), named("issue_refund")], "name differs from \"issueRefund\""),
        (vec![refund(max_value("n", r#""5""#))], "policy.max_value.limit"),
        (vec![refund(max_value("a..b", "5"))], "policy.max_value.field"),
        (vec![refund(blocked("items[0].sku", "5"))], "policy.blocked_values.field"),
        (vec![refund(confidence("1.01"))], "policy.confidence_min"),
        (vec![refund(confidence("true"))], "policy.confidence_min"),
        (vec![refund(hours(60, 60, None))], "policy.active_hours starts when it ends"),
        (vec![refund(hours(0, 60, Some(vec![])))], "policy.active_hours must list days"),
        (vec![refund(hours(0, 60, Some(vec![7])))], "policy.active_hours must list days"),
    ] {
        let tools: Arc<[Tool]> = tools.into_iter().chain([named("search")]).collect();
        let invalid = Toolbox::compile(Arc::clone(&tools), Arc::default()).unwrap_err();
        assert!(
            invalid.message.starts_with(&format!("tool \"issue_refund\": {fault}")),
            "{invalid}"
        );
        assert_eq!(invalid.in_schema, fault.starts_with("args_schema"));

        let stored = Arc::new(Toolbox::reopen(tools, Arc::default()));
        assert_eq!(violation(&stored, r#"{"n":1}"#).unwrap().action, Action::Block);
        assert_eq!(assess(&stored, &call("search", "{}"), ANY_TIME).violation, None);
    }
}

#[test]
fn messages_stay_short_whatever_is_sent() {
    let long = "🤖".repeat(50_000);
    let tools = toolbox(refund(allowed("*", &vec![json!(long).to_string(); 30].join(" "))));
    let setting = Setting { unknown_tools: Some(Action::Block), ..ANY_TIME };
    for call in [call("issue_refund", json!({ &long: [[long]] })), call(&long, "{}")] {
        let raised = assess(&tools, &call, setting).violation.unwrap();
        assert!(raised.reason.chars().count() < 400 && raised.guidance.chars().count() < 1_500);
    }
}

#[test]
fn only_large_calls_and_costly_schemas_are_slow() {
    let with_pattern = |pattern| {
        let args_schema = text(json!({ "properties": { "a": { "pattern": pattern } } }));
        toolbox(Tool { args_schema, ..refund(Policy::default()) })
    };
    let (small, large) = (9, 99_000);
    let plain = with_pattern("^(?!tmp_)[a-z_]+$");
    assert!(!plain.is_slow("issue_refund", small));
    assert!(plain.is_slow("issue_refund", large) && plain.is_slow("other", large));
    let backtracking = with_pattern(r"(a+)+\1");
    assert!(backtracking.is_slow("mcp__billing__issue_refund", small));
    assert!(!backtracking.is_slow("other", small));
}

#[test]
fn a_time_without_an_offset_is_told_that_it_needs_one() {
    for (format, local) in [("date-time", "2030-01-31T09:30:00"), ("time", "09:30:00")] {
        let args_schema = text(json!({ "properties": { "at": { "format": format } } }));
        let tools = toolbox(Tool { args_schema, ..refund(Policy::default()) });
        let guidance = violation(&tools, json!({ "at": local })).unwrap().guidance;
        assert!(guidance.contains(&format!("needs a UTC offset, as in {local}Z")), "{guidance}");
        assert_eq!(violation(&tools, json!({ "at": format!("{local}Z") })), None);
    }
}
