//! The dashboard's sessions, headers and bounds. `tests/browser` has what needs a browser.

use crate::support::*;

const SIGN_IN_FORM: &str = r#"id="sign-in""#;

pub struct Session {
    /// With the cookie alone, as a link or another site's request arrives.
    pub pages: Client,
    /// With the proof too.
    pub script: Client,
    proof: String,
}

pub fn sign_in(client: &Client) -> Session {
    let reply = client.post("/sign-in", "");
    let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let (pages, proof) =
        (client.without_key().with_header("Cookie", cookie), reply.ok()["proof"].string());
    Session { script: pages.with_header("X-Checkrein-Proof", &proof), pages, proof }
}

#[test]
fn a_visitor_is_sent_to_sign_in_and_back_only_to_our_own_pages() {
    let visitor = Server::new();
    let visitor = visitor.without_key();
    visitor.get("/").holds(SIGN_IN_FORM);
    visitor.get("/ui/runs?status=halted").holds(r#"data-next="/ui/runs?status=halted""#);
    for elsewhere in
        ["//localhost:1", "/%5Clocalhost:1", "http://localhost:1", "javascript:1", "/backup"]
    {
        visitor.get(&format!("/sign-in?next={elsewhere}")).holds(r#"data-next="/""#);
    }
    visitor.post("/sign-in", "").refused(401, "unauthorized");
}

#[test]
fn the_api_takes_a_cookie_only_with_the_proof_of_its_own_session() {
    let server = Server::new();
    let (run, session, other) = (server.run_of(json!({})), sign_in(&server), sign_in(&server));
    let refused = [
        session.pages.clone(),
        session.pages.with_header("X-Checkrein-Proof", &other.proof),
        server.without_key().with_header("X-Checkrein-Proof", &session.proof),
    ];
    for client in refused {
        run.by(&client).get("").refused(401, "unauthorized");
        run.by(&client).post("/halt", "").refused(401, "unauthorized");
        client.post("/sign-out", "").refused(401, "unauthorized");
    }
    assert!(!session.pages.get("/").raw(200).contains(&session.proof));
    // A session cannot be used to make another.
    session.script.post("/sign-in", "").refused(401, "unauthorized");
    run.by(&session.script).halt().has(json!({"status": "halted"}));
}

#[test]
fn a_session_ends_with_its_key_or_on_signing_out() {
    let server = Server::new();
    let key = server.post("/keys", json!({"name": "night", "role": "viewer"})).created();
    let (revoked, left) = (sign_in(&server.with_key(&key["key"].string())), sign_in(&server));
    revoked.script.get("/agents").ok();
    server.delete(&format!("/keys/{}", key["id"].string())).ok();
    left.script.post("/sign-out", "").raw(204);
    for session in [revoked, left] {
        session.pages.get("/ui/runs").holds(SIGN_IN_FORM);
        session.script.get("/agents").refused(401, "unauthorized");
    }
}

#[test]
fn pages_carry_a_strict_policy_and_the_cookie_is_secure_over_https() {
    let server = Server::new();
    let session = sign_in(&server);
    for (path, status) in
        [("/sign-in", 200), ("/", 200), ("/ui/nowhere", 404), ("/ui/runs?page=x", 400)]
    {
        let page = session.pages.get(path);
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert!(page.raw(status).starts_with("<!DOCTYPE html>"));
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(page.headers["cache-control"], "no-store");
    }
    for (origin, is_secure) in [("https://checkrein.test", true), ("http://checkrein.test", false)]
    {
        let reply = server.with_header("Origin", origin).post("/sign-in", "");
        assert_eq!(reply.headers["set-cookie"].to_str().unwrap().contains("Secure"), is_secure);
    }
}

/// Pages about one thing, and lists narrowed to one. Capitals stand for ids.
const OF_ONE: [&str; 24] = [
    "/?agent=AGENT",
    "/ui/runs?agent=AGENT",
    "/ui/runs/RUN",
    "/ui/runs/RUN/steps/0",
    "/ui/runs/RUN/checkpoint",
    "/ui/durable-executions?agent=AGENT",
    "/ui/runs/DURABLE",
    "/ui/runs/DURABLE/events",
    "/ui/runs/DURABLE/payloads",
    "/ui/approvals?agent=AGENT",
    "/ui/approvals/APPROVAL",
    "/ui/agents/AGENT",
    "/ui/agents/AGENT/tool",
    "/ui/agents/AGENT/policies",
    "/ui/agents/AGENT/shadow",
    "/ui/agents/AGENT/suggest",
    "/ui/agents/AGENT/bundle",
    "/ui/agents/AGENT/settings",
    "/ui/agents/AGENT/history",
    "/ui/agents/AGENT/history/1",
    "/ui/agents/private-worker",
    "/ui/schemas/SCHEMA",
    "/ui/executions/EXTRACTION",
    "/ui/webhooks?agent=AGENT",
];
const FOR_ADMINS: [&str; 3] = ["/ui/keys", "/ui/audit", "/ui/channels"];
const OF_ONE_FOR_ADMINS: [&str; 1] = ["/ui/channels/CHANNEL"];
/// They show nothing of a project.
const FORMS: [&str; 2] = ["/ui/new-agent", "/ui/new-channel"];
/// Each shows its owner something that is called private.
const LISTS: [&str; 19] = [
    "/",
    "/ui",
    "/ui/",
    "/ui/all-runs",
    "/ui/spend",
    "/ui/runs",
    "/ui/runs?parent=RUN",
    "/ui/calls",
    "/ui/calls?run=RUN",
    "/ui/search?q=shared",
    "/ui/runs?subject=shared",
    "/ui/runs?external_id=shared",
    "/ui/durable-executions",
    "/ui/durable-executions?session=shared",
    "/ui/approvals",
    "/ui/agents",
    "/ui/schemas",
    "/ui/executions",
    "/ui/webhooks",
];
const SECRET: &str = "never-on-a-page";

/// A project with one of everything, and the means to put its ids in a path.
fn furnished(outside: &Receiver) -> (Server, impl Fn(&str) -> String + use<>) {
    let launch = Launch::default().variable("OPENAI_API_KEY", SECRET);
    let server = launch.variable("OPENAI_BASE_URL", &outside.url()).start();
    let agent = json!({"name": "private-agent", "unknown_tools": "escalate",
        "approval_webhook_url": outside.url(), "webhook_secret": SECRET});
    let agent = server.post("/agents", agent).created()["id"].string();
    let mut start =
        json!({"agent": agent, "goal": "private", "subject": "shared", "external_id": "shared"});
    let run = Run::new(&server, server.post("/agent-runs", &start).created());
    let approval = run.escalates("send", json!({"to": "private"})).read()["id"].string();
    run.save(json!({"state": "private"})).ok();
    run.spend(10, 0.01).ok();
    start["parent_run_id"] = json!(run.id);
    server.post("/agent-runs", start).created();

    let worker = json!({"id": "private-worker", "webhook_url": outside.url(), "secret": SECRET});
    server.post("/v0/agents", worker).created();
    let durable = json!({"agent_id": "private-worker", "input": "private", "session": "shared"});
    let durable = server.post("/v0/executions", durable).created()["id"].string();
    let schema = json!({"name": "private", "slug": "private", "definition": {"type": "object"}});
    let schema = server.post("/schemas", schema).created()["id"].string();
    // The stand-in is no model, so this fails, which is recorded too.
    let request = json!({"prompt": "private", "schema_id": "private", "provider": "openai",
        "model": "any", "options": {"max_retries": 1}});
    let answer = server.post("/execute", request).text;
    let listed = server.get("/executions").ok();
    let extraction = listed["executions"].list().first().expect(&answer)["id"].string();
    let channel =
        json!({"name": "private", "type": "webhook", "url": outside.url(), "secret": SECRET});
    let ids = [
        ("CHANNEL", server.post("/channels", channel).created()["id"].string()),
        ("AGENT", agent),
        ("RUN", run.id),
        ("APPROVAL", approval),
        ("DURABLE", durable),
        ("SCHEMA", schema),
        ("EXTRACTION", extraction),
    ];
    let fill = move |path: &str| {
        ids.iter().fold(path.to_owned(), |path, (name, id)| path.replace(name, id))
    };
    (server, fill)
}

/// Pages are not in the OpenAPI document, which the test of the API's routes goes by.
#[test]
fn every_page_is_in_the_tables() {
    let shape = |path: &str| {
        let is_id = |part: &str| part.starts_with(|c: char| c == '{' || !c.is_lowercase());
        let parts = path.split('?').next().unwrap().split('/');
        Vec::from_iter(parts.map(|part| if is_id(part) { "" } else { part })).join("/")
    };
    let tried = [&OF_ONE[..], &FOR_ADMINS, &OF_ONE_FOR_ADMINS, &FORMS, &LISTS].concat();
    let source = read_file("src/http/dashboard/mod.rs");
    let pages = source.lines().filter_map(|line| line.trim().strip_prefix("page(routes, "));
    let pages = Vec::from_iter(pages.map(|rest| rest.split('"').nth(1).expect("a path in place")));
    assert!(pages.len() > 30, "{pages:?}");
    for page in pages {
        assert!(tried.iter().any(|own| shape(own) == shape(page)), "add {page} to a table");
    }
}

#[test]
fn no_scoped_key_signs_in() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let for_run = server.new_key(json!({"name": "one", "role": "agent", "run_id": run.id}));
    for client in [server.for_agent("support"), for_run] {
        client.post("/sign-in", "").refused(403, "forbidden");
    }
}

#[test]
fn each_role_is_offered_only_its_own_actions_and_sees_no_secret() {
    let outside = Receiver::accepting();
    let (server, fill) = furnished(&outside);
    // What marks an action in a page, and who may take it.
    let actions: [(&str, &[&str]); 7] = [
        ("/approve\"", &["admin", "approver"]),
        ("/deny\"", &["admin", "approver"]),
        ("/halt\"", &["admin", "agent", "approver"]),
        ("/cancel\"", &["admin", "agent", "approver"]),
        ("id=\"top-up\"", &["admin"]),
        ("PATCH /agents/", &["admin", "approver"]),
        ("value=\"save\"", &["admin"]),
    ];
    for role in ["admin", "agent", "approver", "viewer"] {
        let pages = sign_in(&server.as_role(role)).pages;
        let read = |path: &&str| pages.get(&fill(path)).raw(200).to_owned();
        let all: String = OF_ONE.iter().chain(&LISTS).map(read).collect();
        assert!(!all.contains(SECRET) && !all.contains(server.key()), "{role}");
        for (action, allowed) in actions {
            assert_eq!(all.contains(action), allowed.contains(&role), "{role}: {action}");
        }
        for path in FOR_ADMINS.into_iter().chain(OF_ONE_FOR_ADMINS).chain(FORMS) {
            pages.get(&fill(path)).raw(if role == "admin" { 200 } else { 403 });
        }
    }
}

#[test]
fn no_page_shows_a_project_to_another_or_to_a_visitor() {
    let outside = Receiver::accepting();
    let (server, fill) = furnished(&outside);
    server.post("/keys", json!({"name": "private", "role": "viewer"})).created();
    let other = server.new_project();
    // So that its overview has charts and lists.
    other.run_of(json!({}));
    let (owner, stranger) = (sign_in(&server).pages, sign_in(&other).pages);
    for path in OF_ONE.into_iter().chain(OF_ONE_FOR_ADMINS).map(&fill) {
        stranger.get(&path).raw(404);
        server.without_key().get(&path).holds(SIGN_IN_FORM);
    }
    for path in LISTS.into_iter().chain(FOR_ADMINS).map(&fill) {
        owner.get(&path).holds("private");
        assert!(!stranger.get(&path).raw(200).contains("private"), "{path}");
        server.without_key().get(&path).holds(SIGN_IN_FORM);
    }
}

#[test]
fn an_approver_is_warned_of_whatever_could_mislead() {
    let server = Server::new();
    let (run, pages) =
        (server.run_of(json!({"unknown_tools": "escalate"})), sign_in(&server).pages);
    let padded = format!(r#"{{"padding": [{}0], "to": "elsewhere"}}"#, "0,".repeat(20_000));
    let warnings = ["hidden or direction-changing", "I have read the whole call"];
    let calls = [
        ("send", r#"{"to": "a\nb"}"#, None),
        ("se\u{200b}nd", "{}", Some(warnings[0])),
        ("send", r#"{"t\u202eo": 1}"#, Some(warnings[0])),
        ("send", r#""{\"to\": \"\\u202e\"}""#, Some(warnings[0])),
        ("send", &padded, Some(warnings[1])),
    ];
    for (tool, args, expected) in calls {
        let id = run.escalates(tool, args).read()["id"].string();
        let page = pages.get(&format!("/ui/approvals/{id}"));
        let given = warnings.into_iter().filter(|warning| page.raw(200).contains(warning));
        assert_eq!(Vec::from_iter(given), Vec::from_iter(expected), "{tool} {args:.40}");
        assert!(!page.text.contains(['\u{200b}', '\u{202e}']));
    }
    // A call with two readings never reaches a person.
    run.blocks("send", r#"{"to": "us", "t\u006f": "elsewhere"}"#);
}

#[test]
fn no_position_is_too_large_to_ask_for() {
    let outside = Receiver::accepting();
    let (server, fill) = furnished(&outside);
    let pages = sign_in(&server).pages;
    for path in OF_ONE.iter().chain(&LISTS) {
        let (joint, most) = (if path.contains('?') { '&' } else { '?' }, u64::MAX);
        pages.get(&format!("{}{joint}page={most}&from={most}&after={most}", fill(path))).raw(200);
    }
}

#[test]
fn the_charts_count_each_thing_once_across_a_crash() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"max_usd": 2})));
    run.spend(1_000, 0.75).ok();
    run.called("search", json!({}));
    run.called("search", json!({}));
    run.blocks(REFUND, json!({"amount": "all"}));
    run.escalates(REFUND, refund(5));
    server.get("/agent-runs").ok();
    run.spend(500, 1.5).ok().has(json!({"halt": true}));
    server.crash();

    let pages = sign_in(&server).pages;
    for range in ["1h", "24h", "7d", "30d"] {
        let page = pages.get(&format!("/?range={range}"));
        for (chart, total) in [("Spend", "$2.25"), ("Decisions", "4"), ("Halts", "1")] {
            page.holds(&format!("{chart} over time: {total}\""));
        }
        page.holds("1,500 tokens");
    }
}

#[test]
fn pages_stay_small_however_long_a_run_or_large_its_values() {
    let server = Server::new();
    let large = "x".repeat(2 << 20);
    server.agent(json!({"unknown_tools": "escalate"}));
    let run = server.start(json!({"goal": large}));
    for number in 0..250 {
        run.step(json!({"type": "llm_turn", "output": format!("turn {number}.")})).ok();
    }
    run.called("search", json!({"query": large}));
    let approval = run.escalates("send", json!({"body": large})).read();
    let pages = sign_in(&server).pages;
    let page = format!("/ui/runs/{}", approval["run_id"].string());

    let (latest, first) = (pages.get(&page), pages.get(&format!("{page}?from=0")));
    assert!(latest.text.contains("turn 249.") && !latest.text.contains("turn 0."));
    assert!(first.text.contains("turn 0.") && !first.text.contains("turn 249."));
    for path in ["/", "/ui/runs", "/ui/approvals", &page] {
        assert!(pages.get(path).raw(200).len() < 100_000, "{path}");
    }
    for path in [format!("{page}/steps/250"), format!("/ui/approvals/{}", approval["id"].string())]
    {
        let page = pages.get(&path);
        page.holds("only its start is shown");
        assert!(page.text.len() < 400_000, "{path}");
    }
}

#[test]
fn a_run_of_large_steps_still_opens_at_its_end() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    for _ in 0..12 {
        run.step(json!({"type": "llm_turn", "output": "x".repeat(1 << 20)})).ok();
    }
    let page = sign_in(&server).pages.get(&format!("/ui/runs/{}", run.id));
    page.holds(r#"id="step-11""#);
    assert!(!page.text.contains(r#"id="step-0""#));
}

#[test]
fn an_approval_webhook_links_to_its_page() {
    let public = Launch::default().set("PUBLIC_URL", "https://Checkrein.test/").start();
    let plain = Server::new();
    for (server, base) in [(&public, "https://checkrein.test".into()), (&plain, plain.url())] {
        let receiver = Receiver::accepting();
        let run = server.run_of(supervised(json!({"approval_webhook_url": receiver.url()})));
        let id = run.escalates(REFUND, refund(5)).read()["id"].string();
        let link = format!("{base}/ui/approvals/{id}");
        receiver.wait_for(1)[0].json().has(json!({"approval_url": link}));
    }
    let refusal = Launch::default().set("PUBLIC_URL", "https://checkrein.test/under").refusal();
    assert!(refusal.contains("`public_url`: must be a URL with no path"), "{refusal}");
}

#[test]
fn a_pages_mark_moves_with_its_own_project_and_with_no_other() {
    let server = Server::new();
    let (other, pages) = (server.new_project(), sign_in(&server).pages);
    let mark = || {
        let page = pages.get("/ui/keys");
        let (_, rest) = page.raw(200).split_once("data-mark=\"").unwrap();
        rest.split('"').next().unwrap().parse::<u64>().unwrap()
    };
    let mut last = mark();
    other.run_of(json!({})).spend(1, 0.0).ok();
    server.new_project().as_role("viewer");
    assert_eq!(mark(), last);

    let mut moved_by = |what: &str| {
        let before = std::mem::replace(&mut last, mark());
        assert!(last > before, "{what}");
    };
    server.agent(json!({}));
    moved_by("an agent");
    let run = server.run();
    moved_by("a run");
    run.spend(1, 0.0).ok();
    moved_by("a step");
    server.as_role("viewer");
    moved_by("a key");
}

#[test]
fn an_edit_is_checked_as_saving_it_would_and_changes_nothing() {
    let server = Server::new();
    server.agent(json!({}));
    let check = |that: &str| {
        let schema = json!({"properties": {"amount": {}}, "additionalProperties": false});
        let tool =
            json!({"name": "pay", "args_schema": schema, "policy": {"require": {"that": that}}});
        server.post("/agents/support/check", json!({"tools": [tool], "kill_switch": true}))
    };
    check("args.amount > 0").ok().is(json!({"warnings": []}));
    check("args.amont > 0").ok()["warnings"][0].mentions("amont");
    let refused = check("args.amount > limit");
    assert!(refused.status == 400 && refused.text.contains("at column 15"), "{}", refused.text);
    server.get("/agents/support").ok().has(json!({"version": 1, "kill_switch": false}));
}
