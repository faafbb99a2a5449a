//! The dashboard's sessions, headers and bounds. `tests/browser` has what needs a browser.

use crate::support::*;

const SIGN_IN_FORM: &str = r#"id="sign-in""#;

struct Session {
    /// With the cookie alone, as a link or another site's request arrives.
    pages: Client,
    /// With the proof too.
    script: Client,
    proof: String,
}

fn sign_in(client: &Client) -> Session {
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

#[test]
fn a_session_sees_only_its_own_project() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(5)).read();
    let stranger = sign_in(&server.new_project()).pages;
    let [id, run, agent] = ["id", "run_id", "agent_id"].map(|name| approval[name].string());
    let paths = [
        format!("/ui/approvals/{id}"),
        format!("/ui/runs/{run}"),
        format!("/ui/runs/{run}/steps/0"),
        format!("/ui/agents/{agent}/history"),
        format!("/?agent={agent}"),
    ];
    let owner = sign_in(&server).pages;
    for path in paths {
        owner.get(&path).raw(200);
        stranger.get(&path).raw(404);
    }
    stranger.get("/").holds("Send your first run");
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
