use std::time::Duration;

use serde_json::json;

use super::*;
use crate::domain::agent::Settings;
use crate::domain::guard::history::{CallEvent, Event, History, Progress};
use crate::domain::guard::{Proposal, RuleSet, ToolCall, Toolbox, Uncounted};
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::domain::zone::Zone;

const NOW: u64 = 1_800_000_000_000;
const DENY: Option<Action> = Some(Action::Block);
const ASK: Option<Action> = Some(Action::Escalate);

fn text(json: &str) -> Json {
    Json::parse(json).unwrap()
}

fn compiled(text: &str) -> Arc<Bundle> {
    Bundle::compile(text).unwrap().into()
}

fn rule(when: &str, then: &str) -> String {
    format!("rules:\n  - id: r\n    when: {when}\n    then: {then}\n")
}

/// Allows what `when` matches, and nothing else.
fn allowing(when: &str) -> Arc<Bundle> {
    compiled(&rule(when, "{decision: allow}"))
}

/// Denies what `when` matches, and nothing else.
fn denying(when: &str) -> Arc<Bundle> {
    compiled(&(rule(when, "{decision: deny}") + "default_action: allow"))
}

#[derive(Clone)]
struct PastCall {
    event: CallEvent,
    in_this_execution: bool,
}

fn rules_of(bundle: &Arc<Bundle>) -> RuleSet {
    let settings = Settings { name: "picker".into(), ..Settings::default() };
    let rules = RuleSet::compile(
        &settings,
        Toolbox::reopen(Arc::default(), Arc::default()).into(),
        Zone::UTC.into(),
    );
    rules.with(rules.tools().clone(), Some(bundle.clone()))
}

fn judge(
    bundle: &Arc<Bundle>,
    kind: CallKind,
    target: &str,
    args: &str,
    past: &[PastCall],
) -> Arc<Effect> {
    let (rules, mut history, now) =
        (rules_of(bundle), History::default(), Timestamp::from_millis(NOW));
    for PastCall { event, in_this_execution } in past {
        let seen = |scope| *in_this_execution || scope != Scope::Run;
        let entries =
            event.clone().with_start().flat_map(|own| rules.entries(&Event::Call(own), seen));
        entries.for_each(|entry| history.add(&entry, event.started_at));
    }
    let call = ToolCall { tool_name: target.into(), args: Some(text(args)), context: None };
    let past = &mut Past::of_run(&mut history);
    let assessment = rules.assess(Proposal::new(&call, kind, now), past);
    assessment.weigh(target, now, past, &mut Uncounted).effect.unwrap()
}

fn allows(bundle: &Arc<Bundle>, target: &str, args: &str, past: &[PastCall]) -> bool {
    judge(bundle, CallKind::Tool, target, args, past).action.is_none()
}

fn past(target: &str, args: &str) -> PastCall {
    let (name, args, at) = (target.into(), Some(text(args)), Timestamp::from_millis(NOW));
    let event =
        CallEvent { kind: CallKind::Tool, name, args, progress: Progress::Started, started_at: at };
    PastCall { event, in_this_execution: true }
}

impl PastCall {
    fn giving(mut self, result: Option<&str>) -> Self {
        self.event.progress = result.map(text).map_or(Progress::Started, Progress::Succeeded);
        self
    }
}

/// Each list holds JSON values, apart by ` | `.
fn sorts(predicate: &str, passing: &str, failing: &str) {
    let bundle = allowing(&format!("{{arguments: {{v: {predicate}}}}}"));
    for (values, expected) in [(passing, true), (failing, false)] {
        for value in values.split(" | ") {
            let allowed = allows(&bundle, "t", &format!(r#"{{"v":{value}}}"#), &[]);
            assert_eq!(allowed, expected, "{predicate} on {value}");
        }
    }
}

#[test]
fn an_unquoted_value_also_passes_what_yaml_takes_it_for() {
    for spelt in ["True", "TRUE", "yes", "On"] {
        sorts(&format!("{{equals: {spelt}}}"), &format!(r#"true | "{spelt}""#), "false | 1");
    }
    sorts(
        "{one_of: [1_000, +5, .5, 7., -0x1F, 0o17, 1_0.2_5]}",
        "1e3 | 5 | 0.50 | 7 | -31 | 15 | 10.25",
        "1 | 31",
    );
    sorts("{equals: 007}", r#"7 | "007""#, r#""7""#);
    sorts("{one_of: ['True', \"1_000\", 'no']}", r#""True" | "1_000""#, "true | 1000 | false");
}

#[test]
fn a_stored_bundle_of_white_space_goes_on_denying() {
    assert!(!allows(&Arc::new(Bundle::reopen("\n")), "t", "{}", &[]));
}

#[test]
fn the_first_matching_rule_decides_and_the_default_takes_the_rest() {
    let bundle = compiled(
        "rules:
          - {id: other, when: {agent_ids: [packer]}, then: {decision: allow}}
          - {id: wipe, when: {target: 'wipe_*'}, then: {decision: deny, reason: never}}
          - {id: both, when: {target: 'w*', targets: [wipe_disk, weigh, sort]}, then: {decision: allow}}
          - {id: llm, when: {step_kind: llm_call, agent_id: picker}, then: {decision: require_approval}}",
    );
    for (kind, target, action, rule_id, reason) in [
        (CallKind::Tool, "wipe_disk", DENY, "wipe", Some("never")),
        (CallKind::Local, "wipe_disk", DENY, "wipe", Some("never")),
        (CallKind::Tool, "weigh", None, "both", None),
        (CallKind::Llm, "large", ASK, "llm", None),
        (CallKind::Tool, "sort", DENY, "default", Some("no explicit allow rule matched")),
        (CallKind::Local, "sort", None, "local", Some("local step")),
    ] {
        let found = judge(&bundle, kind, target, "{}", &[]);
        assert_eq!(
            (found.action, &*found.rule_id, found.reason.as_deref()),
            (action, rule_id, reason)
        );
    }
    assert!(bundle.rule_ids().eq(["other", "wipe", "both", "llm"]));
    assert!(allows(&allowing(""), "any", "{}", &[]));
    let empty = compiled("");
    assert!(!allows(&empty, "any", "{}", &[]));
    assert_eq!(empty.hash(), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
}

#[test]
fn a_stored_bundle_that_no_longer_compiles_denies_even_local_steps() {
    let bundle = Arc::new(Bundle::reopen("default_action: allow\npriority: 1"));
    for kind in CallKind::ALL {
        let found = judge(&bundle, kind, "t", "{}", &[]);
        assert_eq!((found.action, &*found.rule_id), (DENY, "bundle-error"));
    }
}

#[test]
fn a_glob_matches_the_whole_target_across_slashes() {
    for (glob, passing, failing) in [
        ("acme*", "acme/large", "Acme"),
        ("*/large", "a/b\n/large", "a/large\n"),
        ("a?c", "a🤖c", "ac"),
        ("a.[b-d]", "a.c", "axc"),
        ("[^a-f]*", "/a", "b"),
        (r"a\*", "a*", "ab"),
        (r"[\]\-]", "-", r"\"),
    ] {
        let bundle = allowing(&format!("{{target: '{glob}'}}"));
        assert!(allows(&bundle, passing, "{}", &[]), "{glob}");
        assert!(!allows(&bundle, failing, "{}", &[]), "{glob}");
    }
}

#[test]
fn any_glob_agrees_with_a_plain_matcher() {
    fn plainly(glob: &[char], target: &[char]) -> bool {
        match (glob, target) {
            (['*', rest @ ..], _) => (0..=target.len()).any(|at| plainly(rest, &target[at..])),
            ([a, glob @ ..], [b, target @ ..]) => (a == b || *a == '?') && plainly(glob, target),
            _ => glob.is_empty() && target.is_empty(),
        }
    }
    let mut random = fastrand::Rng::with_seed(7);
    let mut word = |letters: &[char]| -> Vec<char> {
        (0..random.usize(1..5)).map(|_| letters[random.usize(..letters.len())]).collect()
    };
    for _ in 0..200 {
        let globs = [(); 2].map(|()| word(&['*', '?', 'a', '.', '|', 'é']));
        let bundle =
            allowing(&json!({"targets": globs.each_ref().map(String::from_iter)}).to_string());
        for _ in 0..30 {
            let target = word(&['a', '.', '|', 'é', '\n']);
            let expected = globs.iter().any(|glob| plainly(glob, &target));
            let allowed = allows(&bundle, &String::from_iter(&target), "{}", &[]);
            assert_eq!(allowed, expected, "{globs:?} {target:?}");
        }
    }
}

#[test]
fn spelling_does_not_get_a_value_past_a_predicate() {
    sorts("{equals: 500}", r#"500 | 500.0 | 5e2 | "500" | "\u003500""#, r#""500.0" | [500] | 501"#);
    sorts("{equals: 9007199254740993}", "9007199254740993", "9007199254740992");
    sorts("{equals: 1.10}", r#"1.1 | "1.10""#, r#""1.1""#);
    sorts("{one_of: [true, 'null', 'no', '']}", r#"true | null | "no" | """#, "false | []");
    sorts(r#"{equals: '{"a":1,"b":2}'}"#, r#"{ "b": 2.0, "a": 1 }"#, r#"{"a":1}"#);
    sorts("{contains: rm}", r#""a rm" | ["\u0072m"] | {"r\u006d":1}"#, r#"["r","m"] | 1"#);
    sorts(r#"{contains: '"b":[1.0,"<'}"#, r#"{ "b" : [ 1.0, "\u003c" ] }"#, r#"{"b":[1,"<"]}"#);
    sorts(r"{regex: '^\d{4,}$'}", "5000 | 5e3 | 5000.0", "500 | 5e2");
    sorts("{contains: a, regex: z$}", r#""az""#, r#""a" | "z""#);
}

#[test]
fn a_regex_means_what_it_does_in_re2() {
    sorts(r"{regex: '^\d\w\s$'}", r#""1a ""#, r#""٣a " | "1é " | "1a\u00a0" | "1a \n""#);
    sorts(r"{regex: '\brm\B'}", r#""érmdir""#, r#""farmer" | "rmé""#);
    sorts(r"{regex: '^\<a{,2}\>{2}$'}", r#""<a{,2}>>""#, r#""aa""#);
    sorts(r"{regex: '^[^;&&[~~\W]+$'}", r#""ab""#, r#""a&" | "[" | "é""#);
    sorts(r"{regex: '^[]\w-.+--[:upper:]\p{Greek}\x23-\x25]+$'}", r#""]a-.,Aλ$""#, r#""/""#);
    sorts(r"{regex: '(?i)^\Q.*\Ea\x{42}$'}", r#"".*Ab""#, r#""xxab""#);
}

#[test]
fn a_path_goes_through_objects_and_a_literal_key_wins() {
    let bundle = allowing("{arguments: {a.0: {equals: x}}}");
    for (args, expected) in [
        (r#"{"a":{"0":"x"}}"#, true),
        (r#"{"a":{"0":"y"},"a.0":"x"}"#, true),
        (r#"{"a":{"0":"x"},"a.0":"y"}"#, false),
        (r#"{"a":["x"]}"#, false),
        (r#""x""#, false),
    ] {
        assert_eq!(allows(&bundle, "t", args, &[]), expected, "{args}");
    }
}

#[test]
fn arguments_that_a_rule_cannot_read_are_denied() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(128), "]".repeat(128));
    for when in ["{arguments: {a: {equals: x}}}", "{history: [{sum: a, at_least: 9}]}"] {
        for args in [r#"{"a":"y","a":"z"}"#, &deep] {
            let found = judge(&denying(when), CallKind::Tool, "t", args, &[]);
            assert_eq!(found.action, DENY);
            assert!(found.reason.as_ref().unwrap().starts_with("the arguments must NOT"));
        }
    }
}

#[test]
fn history_counts_the_new_call_and_keeps_to_its_scope_and_span() {
    let elsewhere = PastCall { in_this_execution: false, ..past("pay", "{}") };
    let mut old = past("pay", "{}");
    old.event.started_at = Timestamp::from_millis(NOW - 60_001);
    let history = [elsewhere, old, past("pay", "{}"), past("look", "{}")];
    for (selectors, count) in [("", 3), ("scope: session,", 4), ("within: 1m,", 2)] {
        let bundle = allowing(&format!(
            "{{history: [{{target: pay, {selectors} at_least: {count}, at_most: {count}}}]}}"
        ));
        assert!(allows(&bundle, "pay", "{}", &history), "{selectors}");
        assert!(!allows(&bundle, "look", "{}", &history), "{selectors}");
        assert!(
            rules_of(&bundle).remembers(CallKind::Tool, "pay")
                && !rules_of(&bundle).remembers(CallKind::Tool, "look")
        );
    }
    assert!(allows(&allowing("{history: [{target: pay, at_most: 0}]}"), "look", "{}", &[]));
    assert!(!rules_of(&allowing("{history: [{}]}")).spans_runs());
    assert!(rules_of(&allowing("{history: [{scope: session}, {}]}")).spans_runs());
}

#[test]
fn a_call_can_need_an_earlier_success_on_the_same_thing() {
    let bundle = allowing(
        "{history: [{arguments: {id: {equals_arg: order.id}}, result: {paid: {equals: true}}}]}",
    );
    let checked = |id: &str, result: Option<&str>| {
        [past("check", &format!(r#"{{"id":{id}}}"#)).giving(result)]
    };
    let (refund, paid) = (r#"{"order":{"id":7}}"#, Some(r#"{"paid":true}"#));
    assert!(allows(&bundle, "refund", refund, &checked("7.0", paid)));
    assert!(allows(&bundle, "refund", refund, &checked(r#""7""#, paid)));
    assert!(!allows(&bundle, "refund", refund, &checked("8", paid)));
    assert!(!allows(&bundle, "refund", "{}", &[past("c", "{}").giving(paid)]));
    for result in [None, Some(r#"{"paid":false}"#), Some(r#"{"paid":true,"paid":true}"#)] {
        assert!(!allows(&bundle, "refund", refund, &checked("7", result)));
    }
}

#[test]
fn sums_are_exact_and_no_odd_amount_makes_room() {
    let within = allowing("{history: [{sum: n, at_most: 0.3}]}");
    let beyond = denying("{history: [{sum: n, at_least: 0.31}]}");
    for bundle in [within, beyond] {
        let spent = past("pay", r#"{"n":0.1}"#);
        assert!(allows(&bundle, "pay", r#"{"n":"0.2"}"#, std::slice::from_ref(&spent)));
        for odd in ["0", "-5", r#""-Inf""#, r#""NaN""#, "null", "-1e30", "1e999", r#"0,"n":0"#] {
            let history = [spent.clone(), past("pay", &format!(r#"{{"n":{odd}}}"#))];
            assert!(!allows(&bundle, "pay", r#"{"n":0.21}"#, &history), "{odd}");
        }
        assert!(!allows(&bundle, "pay", "{}", &[]));
    }
}

#[test]
fn a_rule_in_doubt_never_softens_a_later_denial() {
    let doubtful = rule("{history: [{sum: n, at_most: 9}]}", "{decision: require_approval}");
    for (default, action) in [("deny", DENY), ("allow", ASK)] {
        let bundle = compiled(&format!("{doubtful}default_action: {default}"));
        assert_eq!(judge(&bundle, CallKind::Tool, "t", r#"{"n":"lots"}"#, &[]).action, action);
    }
}

#[test]
fn distinct_counts_values_and_not_spellings() {
    let bundle = allowing("{history: [{distinct: to, at_most: 2}]}");
    let history =
        [r#"{"to":1}"#, r#"{"to":1.0}"#, r#"{"to":"a"}"#, "{}"].map(|args| past("m", args));
    assert!(allows(&bundle, "m", r#"{"to":"\u0061"}"#, &history));
    assert!(!allows(&bundle, "m", r#"{"to":"b"}"#, &history));
}

#[test]
fn a_effect_carries_its_limits_and_a_reached_budget_changes_an_allow() {
    let then = "{decision: allow, approval_config: {approvers: [mina], timeout: 20m},
        rate_limit: {max_calls: 9, window: 1m, per_what: agent, max_wait: 30s},
        budget: {max_tokens: 40_000, on_exceed: require_approval, scope: session}}";
    let find = |then: &str| judge(&compiled(&rule("{}", then)), CallKind::Llm, "m", "{}", &[]);
    let RateLimit { max_calls, window, per, max_wait } = find(then).rate_limit.unwrap();
    assert_eq!((max_calls, window.as_secs(), per), (9, 60, None));
    assert_eq!(max_wait, Some(Duration::from_secs(30)));
    assert_eq!(
        find(then).after_spending(|scope| if scope == Scope::Run { 1 } else { 39_999 }).action,
        None
    );
    let spent = find(then).after_spending(|scope| if scope == Scope::Run { 1 } else { 40_000 });
    assert_eq!(
        (spent.action, spent.reason.as_deref()),
        (ASK, Some("execution_token_budget_exceeded"))
    );
    let approval = spent.approval.clone().unwrap();
    assert_eq!(approval.quorum.approvers, ["mina"]);
    assert_eq!(approval.timeout, Some(Duration::from_secs(1_200)));
    assert_eq!(
        find(&then.replace("session", "execution"))
            .after_spending(|scope| if scope == Scope::Run { 1 } else { 40_000 })
            .action,
        None
    );
    assert_eq!(
        find(&then.replace("allow", "deny"))
            .after_spending(|scope| if scope == Scope::Run { 1 } else { 40_000 })
            .action,
        DENY
    );
}

#[test]
fn a_mistake_is_refused_with_its_cause_and_its_line() {
    let refuses = |text: &str, cause: &str, line: u8| {
        let message = Bundle::compile(text).expect_err(text);
        let is_placed = message.contains(&format!("line {line},"));
        assert!(message.contains(cause) && is_placed, "{text}\n{message}");
    };
    for (when, cause) in [
        ("{step_kind: toolcall}", "`step_kind` must be one of"),
        ("{targets: []}", "empty list"),
        ("{targets: }", ""),
        ("{agent_ids: []}", "empty list"),
        ("{target: ''}", "must not be empty"),
        ("{target: }", ""),
        ("{target: a, target: b}", "duplicate"),
        ("{target: '[a'}", "malformed glob"),
        ("{target: '[z-a]'}", "malformed glob"),
        ("{tagret: a}", "tagret"),
        ("{subjects: [a]}", "not supported"),
        ("{arguments: {a: {}}}", "a predicate needs"),
        ("{arguments: {a: {equals: ''}}}", "must not be empty"),
        ("{arguments: {a: {contains: !rm x}}}", "tag"),
        ("{arguments: {a: {regex: '(?=a)'}}}", "look-around"),
        ("{arguments: {a: {regex: '(.{999}){999}'}}}", "too large"),
        ("{arguments: {a.*.b: {equals: x}}}", "`*`"),
        ("{arguments: {a: {equals_arg: b}}}", "belongs in"),
        (&format!("{{history: [{{sum: {}a}}]}}", "a.".repeat(32)), "32 steps"),
        ("{history: []}", "empty list"),
        ("{history: [{sum: a, distinct: b}]}", "not both"),
        ("{history: [{at_least: 2, at_most: 1}]}", "above"),
        ("{history: [{at_most: .inf}]}", "a number"),
        ("{history: [{within: 1d}]}", "a duration"),
    ] {
        refuses(&rule(when, "{decision: allow}"), cause, 3);
    }
    for (then, cause) in [
        ("{decision: Allow}", "must be one of"),
        ("{decision: judge, judge: {threshold: 0.6}}", "not supported"),
        ("{decision: allow, rate_limit: {max_calls: 1}}", "needs both"),
        ("{decision: allow, rate_limit: {max_calls: 0, window: 1s}}", "above zero"),
        ("{decision: allow, rate_limit: {per_what: subject}}", "not supported"),
        ("{decision: allow, budget: {on_exceed: deny}}", "needs `max_tokens`"),
    ] {
        refuses(&rule("{}", then), cause, 4);
    }
    refuses(&rule("{}", "{}"), "`then.decision` is required", 2);
    refuses("rules:\n- then: {decision: allow}", "needs an `id`", 2);
    refuses(&(rule("{}", "{decision: deny}") + "  - id: r"), "unique", 5);
    refuses("default_action: require_approval", "must be one of", 1);
    refuses("default_action: allow\n---\nrules: []", "document", 3);
}

#[test]
fn aliases_may_share_a_list_but_not_multiply_it_without_bound() {
    let shared = |list: String| {
        let first =
            format!("- {{id: a, when: {{agent_ids: &x [{list}]}}, then: &t {{decision: allow}}}}");
        let more = (0..500).map(|n| format!("\n- {{id: r{n}, when: {{agent_ids: *x}}, then: *t}}"));
        Bundle::compile(&format!("rules:\n{first}{}", more.collect::<String>()))
    };
    assert_eq!(shared("a, b".into()).unwrap().rule_ids().count(), 501);
    assert!(shared("a,".repeat(5_000)).is_err());
    assert!(shared("a".repeat(100_000)).is_err());
}

#[test]
fn only_reading_much_is_slow() {
    let (small, large) = (100, 1 << 20);
    assert!(!allowing("{target: t}").is_slow(large));
    for when in ["{arguments: {a: {regex: x+}}}", "{history: [{sum: a}]}"] {
        assert!(!allowing(when).is_slow(small) && allowing(when).is_slow(large));
    }
}
