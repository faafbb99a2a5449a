//! Keys, roles and the wall between projects.

use crate::support::*;

const ROLES: [&str; 4] = ["admin", "agent", "approver", "viewer"];
const ADMIN: &[&str] = &["admin"];
const DRIVERS: &[&str] = &["admin", "agent"];
const DECIDERS: &[&str] = &["admin", "approver"];
const HALTERS: &[&str] = &["admin", "agent", "approver"];

/// Method, path, body, the status of a success, and who may. Capitals stand for ids. Taken in
/// this order, every route succeeds on one `World`.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &str, u16, &[&str])] = &[
    ("GET", "/agents", "", 200, &ROLES),
    ("GET", "/agents/AGENT", "", 200, &ROLES),
    ("GET", "/agents/AGENT/versions", "", 200, &ROLES),
    ("GET", "/agents/AGENT/spend", "", 200, &ROLES),
    ("GET", "/agent-runs", "", 200, &ROLES),
    ("GET", "/agent-runs/export", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/checkpoint", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/resume", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/approvals", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/approvals/YES", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/approvals/GRANTED?wait=1", "", 200, &ROLES),
    ("GET", "/agent-runs/RUN/replays", "", 200, &ROLES),
    ("GET", "/agent-replays/REPLAY", "", 200, &ROLES),
    ("GET", "/agent-approvals", "", 200, &ROLES),
    ("GET", "/agent-approvals/YES", "", 200, &ROLES),
    ("GET", "/webhook-deliveries", "", 200, &ROLES),
    ("GET", "/backup", "", 200, ADMIN),
    ("GET", "/keys", "", 200, ADMIN),
    ("POST", "/keys", r#"{"name":"more","role":"admin"}"#, 201, ADMIN),
    ("DELETE", "/keys/KEY", "", 200, ADMIN),
    ("POST", "/projects", r#"{"name":"more"}"#, 201, ADMIN),
    ("POST", "/agents", r#"{"name":"more"}"#, 201, ADMIN),
    ("PUT", "/agents/AGENT", r#"{"max_steps":99}"#, 200, ADMIN),
    ("PATCH", "/agents/AGENT", r#"{"kill_switch":false}"#, 200, ADMIN),
    ("POST", "/agent-runs", r#"{"agent":"AGENT"}"#, 201, DRIVERS),
    ("POST", "/agent-runs/RUN/steps", r#"{"type":"llm_turn"}"#, 200, DRIVERS),
    ("POST", "/agent-runs/RUN/guard-tool", r#"{"tool_name":"think"}"#, 200, DRIVERS),
    ("PUT", "/agent-runs/RUN/checkpoint", r#"{"state":2}"#, 200, DRIVERS),
    ("POST", "/agent-runs/batch", r#"{"items":[{"run_id":"RUN","step":{"type":"llm_turn"}}]}"#, 200, DRIVERS),
    ("POST", "/agent-runs/RUN/approvals/YES/approve", "", 200, DECIDERS),
    ("POST", "/agent-runs/RUN/approvals/NO/deny", "", 200, DECIDERS),
    ("POST", "/agent-approvals/YES/approve", "", 200, DECIDERS),
    ("POST", "/agent-approvals/NO/deny", "", 200, DECIDERS),
    ("POST", "/agent-approvals/sweep", "", 200, DECIDERS),
    ("POST", "/agent-runs/RUN/approvals/GRANTED/claim", "", 200, DRIVERS),
    ("POST", "/agent-runs/RUN/reservations", r#"{"tokens":1}"#, 201, DRIVERS),
    ("DELETE", "/agent-runs/RUN/reservations/HOLD", "", 200, DRIVERS),
    ("PUT", "/agent-runs/RUN/tool-schemas", r#"{"tools":[]}"#, 200, DRIVERS),
    ("POST", "/agent-runs/RUN/budget", r#"{"max_steps":999}"#, 200, ADMIN),
    ("POST", "/agents/AGENT/replay", "", 200, ADMIN),
    ("POST", "/agent-runs/RUN/replay", "", 201, ADMIN),
    ("POST", "/agent-runs/RUN/halt", "", 200, HALTERS),
    ("POST", "/agent-runs/RUN/end", r#"{"status":"failed"}"#, 200, DRIVERS),
    ("DELETE", "/agent-runs/RUN", "", 200, ADMIN),
    ("DELETE", "/agents/AGENT", "", 200, ADMIN),
];

/// One of everything that a route can name.
struct World {
    run: Run,
    ids: [(&'static str, String); 8],
}

impl World {
    fn new(admin: &Client, name: &str) -> Self {
        let run = admin.run_of(supervised(json!({"name": name})));
        let [yes, no, granted] = [1, 2, 3].map(|amount| run.escalates(REFUND, refund(amount)));
        granted.approve().ok();
        run.save(json!({"state": 1})).ok();
        let key = admin.post("/keys", json!({"name": "spare", "role": "viewer"})).created();
        let ids = [
            ("AGENT", run.started["agent_id"].string()),
            ("RUN", run.id.clone()),
            ("YES", yes.id),
            ("NO", no.id),
            ("GRANTED", granted.id),
            ("REPLAY", run.post("/replay", "").created()["id"].string()),
            ("KEY", key["id"].string()),
            ("HOLD", run.post("/reservations", json!({"tokens": 1})).created()["id"].string()),
        ];
        Self { run, ids }
    }

    fn fill(&self, template: &str) -> String {
        self.ids.iter().fold(template.into(), |text, (name, id)| text.replace(name, id))
    }

    fn state(&self, admin: &Client) -> Vec<Value> {
        let lists = ["/agents", "/agent-runs", "/agent-approvals", "/keys"];
        let lists = lists.map(|path| admin.get(path).ok());
        [self.run.trace(), self.run.resume()].into_iter().chain(lists).collect()
    }
}

#[test]
fn each_role_may_use_its_own_routes_and_no_others() {
    let server = Server::new();
    for role in ROLES {
        let (client, world) = (server.as_role(role), World::new(&server, role));
        let (open, closed): (Vec<_>, Vec<_>) = ROUTES.iter().partition(|r| r.4.contains(&role));
        let before = world.state(&server);
        for &(method, path, body, ..) in closed {
            let reply = client.send(method, &world.fill(path), world.fill(body));
            reply.refused(403, "forbidden")["message"].mentions(role);
        }
        assert_eq!(world.state(&server), before, "a refused `{role}` changed something");
        for &(method, path, body, status, _) in open {
            client.send(method, &world.fill(path), world.fill(body)).raw(status);
        }
        Stream::open(&client, "");
    }
}

#[test]
fn no_route_opens_without_a_valid_key() {
    let server = Server::new();
    let world = World::new(&server, "support");
    let before = world.state(&server);
    let nearly = &server.key()[..server.key().len() - 1];
    for client in [server.without_key(), server.with_key(""), server.with_key(nearly)] {
        for (method, path, body, ..) in ROUTES {
            client.send(method, &world.fill(path), world.fill(body)).refused(401, "unauthorized");
        }
    }
    assert_eq!(world.state(&server), before);
}

#[test]
fn another_projects_ids_do_not_exist() {
    let server = Server::new();
    let (world, stranger) = (World::new(&server, "support"), server.new_project());
    let before = world.state(&server);
    for &(method, path, body, ..) in ROUTES {
        let (filled_path, filled_body) = (world.fill(path), world.fill(body));
        let reply = stranger.send(method, &filled_path, &filled_body);
        if path == "/agent-runs/batch" {
            reply.ok()["results"].has(json!([{"status": 404, "body": {"code": "not_found"}}]));
        } else if ["/projects", "/backup"].contains(&path) {
            reply.refused(403, "forbidden");
        } else if filled_path != path || filled_body != body {
            reply.refused(404, "not_found");
        } else {
            assert!(reply.status < 300, "{reply:?}");
            assert!(world.ids.iter().all(|(_, id)| !reply.text.contains(id)), "{reply:?}");
        }
    }
    for filtered in ["/agent-runs?agent_id=AGENT", "/agent-approvals?agent_id=AGENT"] {
        let reply = stranger.get(&world.fill(filtered));
        assert!(reply.status < 500 && !reply.text.contains(&world.run.id), "{reply:?}");
    }
    stranger.get("/agents/support").refused(404, "not_found");
    let own = stranger.run_of(json!({}));
    own.post("/replay", world.fill(r#"{"agent_id":"AGENT"}"#)).refused(404, "not_found");
    own.post(&world.fill("/approvals/GRANTED/claim"), "").refused(404, "not_found");
    assert_eq!(world.state(&server), before);
}

#[test]
fn a_key_works_in_either_header_until_it_is_deleted() {
    let server = Server::new();
    let made = server.post("/keys", json!({"name": "ci", "role": "viewer"})).created();
    made.has(json!({"name": "ci", "role": "viewer"}))["key"].mentions("rel_");
    let (id, secret) = (made["id"].string(), made["key"].string());
    let bearer = server.without_key().with_header("Authorization", &format!("Bearer {secret}"));
    let clients = [server.with_key(&secret), bearer];
    server.crash();
    for client in &clients {
        client.get("/agents").ok();
    }
    server.get("/keys").ok()["keys"][0].has(json!({"id": id, "role": "viewer"})).lacks("key");

    server.delete(&format!("/keys/{id}")).ok().is(json!({"success": true}));
    for client in &clients {
        client.get("/agents").refused(401, "unauthorized");
    }
    server.crash();
    clients[0].get("/agents").refused(401, "unauthorized");
}

#[test]
fn a_key_in_the_url_opens_only_the_stream() {
    let server = Server::new();
    server.without_key().get(&format!("/agents?key={}", server.key())).refused(401, "unauthorized");
}

#[test]
fn keys_and_secrets_reach_no_log_and_no_later_answer() {
    let receiver = Receiver::scripted([Answer::Status(500)]);
    let server = Launch::default().set("LOG_LEVEL", "debug").start();
    let (worker, stranger) = (server.as_role("agent"), server.new_project());
    let hooked = json!({"approval_webhook_url": receiver.url(), "webhook_secret": "whsec_hush"});
    let saved = server.agent(supervised(hooked));
    saved.has(json!({"has_webhook_secret": true}));
    let _stream = Stream::open(&worker, "");
    assert_eq!(Stream::try_open(&server, "key=rel_mistyped").err(), Some(401));
    worker.run().escalates(REFUND, refund(1));
    let mut seen = saved.to_string() + &receiver.wait_for(1)[0].body;
    for path in ["/keys", "/agents", "/agents/support/versions", "/webhook-deliveries", "/metrics"]
    {
        seen += server.get(path).raw(200);
    }
    server.kill();

    seen += &(server.logs() + &server.printed());
    for secret in [server.key(), worker.key(), stranger.key(), "rel_mistyped", "whsec_hush"] {
        assert!(!seen.contains(secret), "{secret} got out:\n{seen}");
    }
    assert!(server.has_on_disk("support"), "the search cannot see into the data folder");
    for key in [server.key(), worker.key(), stranger.key()] {
        assert!(!server.has_on_disk(key));
    }
}

#[test]
fn an_agent_key_may_lower_a_cap_but_not_raise_it() {
    let server = Server::new();
    server.agent(json!({"max_steps": 10, "max_tokens": 10, "max_usd": 10}));
    let worker = server.as_role("agent");
    for cap in ["max_steps", "max_tokens", "max_usd"] {
        let refusal = worker.post("/agent-runs", json!({"agent": "support", cap: 11}));
        refusal.refused(403, "forbidden")["message"].mentions(cap);
        worker.start(json!({cap: 10}));
        worker.start(json!({cap: 9})).started["budget"].has(json!({cap: 9}));
        worker.start(json!({cap: null})).started["budget"].has(json!({cap: 10}));
        server.start(json!({cap: 11})).started["budget"].has(json!({cap: 11}));
    }
}
