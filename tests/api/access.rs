//! Keys, roles and the wall between projects.

// The agent's side of `/v0`, of which this uses only a part.
#[allow(dead_code, unused_imports)]
#[path = "../v0/harness.rs"]
mod harness;

use std::collections::BTreeSet;

use harness::{Agent, Attempt, GATED, Outcome, mac};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    /// A key of the first project, which owns everything in the `World`.
    Role(&'static str),
    /// The admin key of another project.
    Stranger,
    NoKey,
    EmptyKey,
    NearlyTheKey,
    /// The executions' own agent, with its signature and lease.
    Signer,
    /// Another agent of the project, with the same lease.
    Sibling,
    /// Another project's agent of the same name, with the same lease.
    Twin,
}
use Caller::*;

#[rustfmt::skip]
const ANYONE: &[Caller] = &[
    Role("admin"), Role("agent"), Role("approver"), Role("viewer"),
    Stranger, NoKey, EmptyKey, NearlyTheKey, Signer, Sibling, Twin,
];
const OPERATOR: &[Caller] = &[Role("admin")];
const ADMIN: &[Caller] = &[Role("admin"), Stranger];
const DRIVERS: &[Caller] = &[Role("admin"), Role("agent"), Stranger];
const DECIDERS: &[Caller] = &[Role("admin"), Role("approver"), Stranger];
const HALTERS: &[Caller] = &[Role("admin"), Role("agent"), Role("approver"), Stranger];
const READERS: &[Caller] =
    &[Role("admin"), Role("agent"), Role("approver"), Role("viewer"), Stranger];
/// Only a key for one agent opens these, and no caller here has one. Their own tests do.
const ONE_AGENT: &[Caller] = &[];
const SIGNERS: &[Caller] = &[Signer, Twin];
const READERS_AND_SIGNERS: &[Caller] =
    &[Role("admin"), Role("agent"), Role("approver"), Role("viewer"), Stranger, Signer, Twin];

/// Method, path, body, the status of a success, and who may use it on what their project owns.
type Route = (&'static str, &'static str, &'static str, u16, &'static [Caller]);

/// Capitals stand for the ids of a `World`, but `OWN` is a run of the caller's own project and
/// `URL` is a receiver. Taken in this order, every route succeeds on one `World`.
#[rustfmt::skip]
const ROUTES: &[Route] = &[
    ("GET", "/health", "", 200, ANYONE),
    ("GET", "/metrics", "", 200, ANYONE),
    ("GET", "/openapi.json", "", 200, ANYONE),
    ("GET", "/v0/health", "", 200, ANYONE),
    ("GET", "/v0/ready", "", 200, ANYONE),
    ("GET", "/backup", "", 200, OPERATOR),
    ("GET", "/audit", "", 200, ADMIN),
    ("GET", "/keys", "", 200, ADMIN),
    ("POST", "/keys", r#"{"name":"more","role":"admin"}"#, 201, ADMIN),
    ("DELETE", "/keys/KEY", "", 200, ADMIN),
    ("GET", "/prices", "", 200, READERS),
    ("GET", "/prices/rates?model=m", "", 200, READERS),
    ("PATCH", "/prices", r#"{"models":{"m":{"input":1,"output":1}}}"#, 200, ADMIN),
    ("PUT", "/prices/data", r#"[{"id":"p","name":"P","api_pattern":"p","models":[{"id":"m","match":{"equals":"m"},"prices":{}}]}]"#, 200, ADMIN),
    ("DELETE", "/prices/data", "", 200, ADMIN),
    ("POST", "/projects", r#"{"name":"more"}"#, 201, OPERATOR),

    ("GET", "/usage?group_by=agent", "", 200, READERS),
    ("GET", "/agents", "", 200, READERS),
    ("GET", "/agents/AGENT", "", 200, READERS),
    ("GET", "/agents/AGENT/versions", "", 200, READERS),
    ("GET", "/agents/AGENT/spend", "", 200, READERS),
    ("GET", "/agent-runs", "", 200, READERS),
    ("GET", "/agent-runs?agent_id=AGENT", "", 200, READERS),
    ("GET", "/agent-runs/stream", "", 101, READERS),
    ("GET", "/tool-calls", "", 200, READERS),
    ("GET", "/agent-runs/export", "", 200, READERS),
    ("GET", "/agent-runs/RUN", "", 200, READERS),
    ("GET", "/agent-runs/RUN/checkpoint", "", 200, READERS),
    ("GET", "/agent-runs/RUN/brakes", "", 200, READERS),
    ("GET", "/agent-runs/RUN/resume", "", 200, READERS),
    ("GET", "/agent-runs/RUN/approvals", "", 200, READERS),
    ("GET", "/agent-runs/RUN/approvals/YES", "", 200, READERS),
    ("GET", "/agent-runs/RUN/approvals/GRANTED?wait=1", "", 200, READERS),
    ("GET", "/agent-runs/RUN/replays", "", 200, READERS),
    ("GET", "/agent-replays/REPLAY", "", 200, READERS),
    ("GET", "/agent-approvals", "", 200, READERS),
    ("GET", "/agent-approvals?agent_id=AGENT", "", 200, READERS),
    ("GET", "/agent-approvals/YES", "", 200, READERS),
    ("GET", "/webhook-deliveries", "", 200, READERS),
    ("POST", "/webhook-deliveries/DELIVERY/send", "", 200, ADMIN),
    ("GET", "/channels", "", 200, ADMIN),
    ("GET", "/channels/CHANNEL", "", 200, ADMIN),
    ("POST", "/channels", r#"{"name":"more","type":"webhook","url":"URL","secret":"s"}"#, 201, ADMIN),
    ("PATCH", "/channels/CHANNEL", r#"{"budget_percent":50}"#, 200, ADMIN),
    ("POST", "/channels/CHANNEL/test", "", 200, ADMIN),
    ("DELETE", "/channels/CHANNEL", "", 200, ADMIN),
    // It takes only Slack's signature.
    ("POST", "/slack/actions", "", 200, &[]),
    ("POST", "/agents", r#"{"name":"more"}"#, 201, ADMIN),
    ("PUT", "/agents/AGENT", r#"{"max_steps":99}"#, 200, ADMIN),
    ("PATCH", "/agents/AGENT", r#"{"kill_switch":false}"#, 200, ADMIN),
    ("POST", "/agents/AGENT/check", r#"{"max_steps":9}"#, 200, ADMIN),
    ("POST", "/agents/AGENT/promote", "{}", 200, ADMIN),
    ("POST", "/agents/AGENT/restore", r#"{"version":1}"#, 200, ADMIN),
    ("POST", "/agent-runs", r#"{"agent":"AGENT"}"#, 201, DRIVERS),
    ("POST", "/agent-runs", r#"{"agent":"support","parent_run_id":"ELDER"}"#, 201, DRIVERS),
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
    ("POST", "/agent-runs/OWN/approvals/CLEARED/claim", "", 200, DRIVERS),
    ("POST", "/agent-runs/RUN/reservations", r#"{"tokens":1}"#, 201, DRIVERS),
    ("DELETE", "/agent-runs/RUN/reservations/HOLD", "", 200, DRIVERS),
    ("PUT", "/agent-runs/RUN/tool-schemas", r#"{"tools":[]}"#, 200, DRIVERS),
    ("POST", "/agent-runs/RUN/budget", r#"{"max_steps":999}"#, 200, ADMIN),
    ("POST", "/agents/AGENT/replay", "", 200, ADMIN),
    ("POST", "/agents/AGENT/suggest", "", 200, ADMIN),
    ("POST", "/agent-runs/RUN/replay", "", 201, ADMIN),
    ("POST", "/agent-runs/OWN/replay", r#"{"agent_id":"AGENT"}"#, 201, ADMIN),
    ("POST", "/agent-runs/RUN/halt", "", 200, HALTERS),
    ("POST", "/agent-runs/RUN/end", r#"{"status":"failed"}"#, 200, DRIVERS),
    ("DELETE", "/agent-runs/RUN", "", 200, ADMIN),
    ("DELETE", "/subjects/Nobody", "", 200, ADMIN),
    ("DELETE", "/agents/AGENT", "", 200, ADMIN),

    ("GET", "/schemas", "", 200, READERS),
    ("GET", "/schemas/SCHEMA", "", 200, READERS),
    ("GET", "/schemas/SLUG", "", 200, READERS),
    ("GET", "/schemas/SCHEMA/versions", "", 200, READERS),
    ("GET", "/executions", "", 200, READERS),
    ("GET", "/executions?schema_id=SCHEMA", "", 200, READERS),
    ("GET", "/executions/OUTPUT", "", 200, READERS),
    ("GET", "/metrics/summary", "", 200, READERS),
    ("GET", "/metrics/by-schema", "", 200, READERS),
    ("GET", "/metrics/by-provider", "", 200, READERS),
    ("GET", "/metrics/schemas/SCHEMA", "", 200, READERS),
    ("GET", "/analytics/summary", "", 200, READERS),
    ("GET", "/analytics/by-schema", "", 200, READERS),
    ("GET", "/analytics/by-provider", "", 200, READERS),
    ("POST", "/execute", r#"{"prompt":"p","schema_id":"SCHEMA","provider":"local","model":"m"}"#, 200, DRIVERS),
    ("POST", "/execute-batch", r#"{"prompts":["p"],"schema_id":"SLUG","provider":"local","model":"m"}"#, 200, DRIVERS),
    ("DELETE", "/executions/OUTPUT", "", 200, ADMIN),
    ("POST", "/schemas", r#"{"name":"more","definition":{}}"#, 201, ADMIN),
    ("PUT", "/schemas/SCHEMA", r#"{"description":"new"}"#, 200, ADMIN),
    ("PUT", "/schemas/SLUG", r#"{"description":"newer"}"#, 200, ADMIN),
    ("DELETE", "/schemas/SCHEMA", "", 200, ADMIN),
    ("GET", "/webhooks", "", 200, ADMIN),
    ("POST", "/webhooks", r#"{"name":"more","url":"URL"}"#, 201, ADMIN),
    ("PUT", "/webhooks/WEBHOOK", r#"{"name":"new"}"#, 200, ADMIN),
    ("POST", "/webhooks/WEBHOOK/test", "", 200, ADMIN),
    ("DELETE", "/webhooks/WEBHOOK", "", 204, ADMIN),

    ("GET", "/gateway/PROVIDER/MODELS", "", 200, ONE_AGENT),
    ("POST", "/gateway/PROVIDER/CHAT", r#"{"model":"m","messages":[]}"#, 200, ONE_AGENT),
    ("POST", "/mcp/SERVER", "{}", 200, ONE_AGENT),
    ("GET", "/mcp/SERVER", "", 200, ONE_AGENT),
    ("DELETE", "/mcp/SERVER", "", 200, ONE_AGENT),

    ("GET", "/v0/agents", "", 200, READERS),
    ("GET", "/v0/agents/PICKER", "", 200, READERS),
    ("GET", "/v0/executions", "", 200, READERS),
    ("GET", "/v0/executions/FIRST", "", 200, READERS_AND_SIGNERS),
    ("GET", "/v0/executions/FIRST/steps", "", 200, READERS_AND_SIGNERS),
    ("GET", "/v0/executions/FIRST/steps/STEP", "", 200, READERS_AND_SIGNERS),
    ("GET", "/v0/executions/FIRST/previous", "", 200, READERS_AND_SIGNERS),
    ("GET", "/v0/executions/FIRST/events", "", 200, READERS),
    ("GET", "/v0/executions/FIRST/stream", "", 200, READERS),
    ("GET", "/v0/approvals", "", 200, READERS),
    ("GET", "/v0/approvals/PASS", "", 200, READERS),
    ("POST", "/v0/executions", r#"{"agent_id":"PICKER"}"#, 201, DRIVERS),
    ("POST", "/v0/approvals/PASS/grant", "", 204, DECIDERS),
    ("POST", "/v0/approvals/STOP/deny", "", 204, DECIDERS),
    ("POST", "/v0/executions/FIRST/cancel", "", 204, HALTERS),
    ("POST", "/v0/executions/FIRST/steps", r#"{"kind":"local","target":"t"}"#, 200, SIGNERS),
    ("POST", "/v0/executions/FIRST/steps/STEP/stream", r#"{"seq":0,"data":"d"}"#, 204, SIGNERS),
    ("POST", "/v0/executions/FIRST/steps/STEP/complete", r#"{"result":1}"#, 200, SIGNERS),
    ("POST", "/v0/executions/FIRST/steps/STEP/fail", r#"{"error":1}"#, 200, SIGNERS),
    ("POST", "/v0/executions/FIRST/heartbeat", "", 204, SIGNERS),
    ("POST", "/v0/executions/FIRST/suspend", "", 200, SIGNERS),
    ("POST", "/v0/executions/FIRST/complete", r#"{"output":1}"#, 204, SIGNERS),
    ("POST", "/v0/executions/SECOND/fail", r#"{"error":"e"}"#, 204, SIGNERS),
    ("PUT", "/v0/agents/PICKER/metadata", r#"{"description":"new"}"#, 204, SIGNERS),
    ("POST", "/v0/agents", r#"{"id":"more","webhook_url":"URL","secret":"s"}"#, 201, ADMIN),
    ("POST", "/v0/policies/PICKER/test", r#"{"cases":[{"target":"t"}]}"#, 200, ADMIN),
    ("POST", "/v0/policies/PICKER", r#"{"bundle":"rules: []"}"#, 204, ADMIN),
    ("DELETE", "/v0/agents/PICKER", "", 204, ADMIN),
];

/// One of everything that a route can name, and one caller's means of asking for it.
struct World {
    server: Server,
    /// Takes webhooks, and answers as the provider `local`.
    receiver: Receiver,
    ids: Vec<(&'static str, String)>,
    attempts: [Attempt; 2],
    own_run: String,
    client: Client,
    signer: Option<Agent>,
}

impl World {
    fn new(caller: Caller) -> Self {
        let answer = json!({"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}]});
        let receiver = Receiver::scripted([Answer::Body(200, &[], answer.to_string())]);
        let config = format!("[providers.local]\nbase_url = '{}'\nmodel = 'm'", receiver.url());
        let server = Launch::default().file("config.toml", &config).start();
        let create = |path: &str, body: Value| server.post(path, body).created()["id"].string();

        let channel = json!({"name": "ops", "type": "webhook", "url": receiver.url(), "secret": "s",
            "events": ["agent.run_halted"]});
        let channel = create("/channels", channel);
        let run = server.run_of(supervised(json!({})));
        server.run().halt();
        let delivered = || {
            server.get("/webhook-deliveries?status=delivered").ok()["deliveries"]
                .list()
                .first()
                .cloned()
        };
        let delivery = eventually("a delivery", delivered)["id"].string();
        let [yes, no, granted, cleared] = [1, 2, 3, 4].map(|n| run.escalates(REFUND, refund(n)));
        granted.approve().ok();
        cleared.approve().ok();
        run.save(json!({"state": 1})).ok();

        let schema = create("/schemas", json!({"name": "contact", "definition": {}}));
        let ask = json!({"prompt": "p", "schema_id": schema, "provider": "local", "model": "m"});
        let output = server.post("/execute", ask).ok()["metadata"]["execution_id"].string();

        let picker = Agent::register(&server, "picker");
        picker.set_policy(GATED).no_content();
        // A signature of the body alone suits any path.
        let attempts = [(); 2].map(|()| picker.begin().with(|attempt| attempt.body_only = true));

        let ids = vec![
            ("KEY", create("/keys", json!({"name": "spare", "role": "viewer"}))),
            ("AGENT", run.started["agent_id"].string()),
            ("RUN", run.id.clone()),
            ("ELDER", server.run().id),
            ("YES", yes.id),
            ("NO", no.id),
            ("GRANTED", granted.id),
            ("CLEARED", cleared.id),
            ("REPLAY", create(&run.path("/replay"), json!({}))),
            ("HOLD", create(&run.path("/reservations"), json!({"tokens": 1}))),
            ("SCHEMA", schema),
            ("SLUG", "contact".into()),
            ("OUTPUT", output),
            ("WEBHOOK", create("/webhooks", json!({"name": "pager", "url": receiver.url()}))),
            ("CHANNEL", channel),
            ("DELIVERY", delivery),
            ("PICKER", picker.name.clone()),
            ("FIRST", attempts[0].id.clone()),
            ("SECOND", attempts[1].id.clone()),
            ("STEP", attempts[0].starts("weigh", "{}")),
            ("PASS", picker.begin().blocks()),
            ("STOP", picker.begin().blocks()),
        ];
        let client = match caller {
            Role(role) => server.as_role(role),
            Stranger => server.new_project(),
            EmptyKey => server.with_key(""),
            NearlyTheKey => server.with_key(&server.key()[..server.key().len() - 1]),
            NoKey | Signer | Sibling | Twin => server.without_key(),
        };
        let signer = match caller {
            Signer => Some(picker),
            Sibling => Some(Agent::register(&server, "packer")),
            Twin => {
                let project = server.new_project();
                let mut twin = Agent::unregistered(&project, "picker", Receiver::accepting());
                twin.secret = "another".into();
                twin.save(json!({})).created();
                Some(twin)
            }
            _ => None,
        };
        let own_run = if caller == Stranger { client.run_of(json!({})).id } else { run.id };
        Self { server, receiver, ids, attempts, own_run, client, signer }
    }

    fn fill(&self, template: &str) -> String {
        let text = template.replace("OWN", &self.own_run).replace("URL", &self.receiver.url());
        let text = text.replace("PROVIDER/MODELS", "local/v1/models");
        let text = text.replace("PROVIDER/CHAT", "local/v1/chat/completions");
        self.ids.iter().fold(text, |text, (name, id)| text.replace(name, id))
    }

    fn send(&self, &(method, path, body, ..): &Route) -> Reply {
        let (attempt, body) =
            (&self.attempts[usize::from(path.contains("SECOND"))], self.fill(body));
        let client = self.signer.as_ref().map_or(self.client.clone(), |agent| {
            attempt.leased(&agent.presenting(&format!("sha256={}", mac(&agent.secret, &body))))
        });
        client.send(method, &self.fill(path), body)
    }

    /// Gives the answer's text. That of a stream has no end, so it is only opened.
    fn succeeds(&self, route: &Route) -> String {
        match *route {
            (_, _, _, 101, _) => drop(Stream::open(&self.client, "")),
            ("GET", path, _, status, _) if path.ends_with("/stream") => {
                let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
                let request = http.get(self.client.url() + &self.fill(path));
                let answer = request.bearer_auth(self.client.key()).send().unwrap();
                assert_eq!(answer.status().as_u16(), status, "{path}");
            }
            (_, _, _, status, _) => return self.send(route).raw(status).to_owned(),
        }
        String::new()
    }

    fn refuses(&self, route: &Route, status: u16, code: &str) -> Value {
        match route.1 {
            path if path.starts_with("/v0/") => self.send(route).fails(status, code),
            path if path.starts_with("/gateway/") => self.send(route).expect(status)["error"]
                .has(json!({"code": code}))["message"]
                .clone(),
            _ => self.send(route).refused(status, code)["message"].take(),
        }
    }

    /// A caller from another project may use the route, and finds nothing of this world by it.
    fn hides_from_outsider(&self, route: &Route) {
        let &(_, path, body, ..) = route;
        let target = format!("{} {body}", without_query(path));
        let names_an_id = self.ids.iter().any(|(name, _)| target.contains(name));
        if path == "/agent-runs/batch" {
            let results = self.send(route).ok()["results"].take();
            results.has(json!([{"status": 404, "body": {"code": "not_found"}}]));
        } else if names_an_id && !path.ends_with("/metadata") {
            self.refuses(route, 404, "not_found");
        } else {
            let text = self.succeeds(route);
            assert!(self.ids.iter().all(|(_, id)| !text.contains(id)), "{path} gave {text}");
        }
    }

    fn state(&self) -> Vec<Value> {
        let paths = "/keys /agents /agent-runs /agent-approvals /agent-runs/RUN /schemas \
            /agent-runs/RUN/resume /agent-runs/RUN/replays /executions /webhooks /v0/agents \
            /v0/executions /v0/executions/FIRST/events";
        paths.split(' ').map(|path| self.server.get(&self.fill(path)).ok()).collect()
    }
}

fn is_for_one_agent(path: &str) -> bool {
    path.starts_with("/gateway/") || path.starts_with("/mcp/")
}

fn without_query(path: &str) -> &str {
    path.split_once('?').map_or(path, |(path, _)| path)
}

/// One spelling for a route of the table and one of the OpenAPI document.
fn shape(method: &str, path: &str) -> String {
    let is_id = |segment: &str| segment.starts_with(|c: char| c == '{' || c.is_uppercase());
    let segments = without_query(path).split('/').map(|it| if is_id(it) { "{}" } else { it });
    format!("{} {}", method.to_uppercase(), Vec::from_iter(segments).join("/"))
}

#[test]
fn every_route_opens_only_to_its_roles_and_only_on_their_own_project() {
    let document = Server::new().get("/openapi.json").ok();
    let mut untried = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        untried.extend(methods.as_object().unwrap().keys().map(|method| shape(method, path)));
    }
    for (method, path, ..) in ROUTES {
        untried.remove(&shape(method, path));
    }
    assert!(untried.is_empty(), "add these to `ROUTES`: {untried:?}");

    for &caller in ANYONE {
        println!("as {caller:?}");
        let world = World::new(caller);
        let (open, closed): (Vec<&Route>, Vec<&Route>) =
            ROUTES.iter().partition(|route| route.4.contains(&caller));
        let before = world.state();
        for route in closed {
            let takes_keys = route.4.contains(&Role("admin"));
            match caller {
                Role(_) | Stranger if is_for_one_agent(route.1) => {
                    world.refuses(route, 403, "forbidden")
                }
                Role(role) if takes_keys => {
                    world.refuses(route, 403, "forbidden").mentions(role).clone()
                }
                Stranger if takes_keys => world.refuses(route, 403, "forbidden"),
                Sibling if route.4.contains(&Signer) => world.refuses(route, 403, "forbidden"),
                _ => world.refuses(route, 401, "unauthorized"),
            };
        }
        assert_eq!(world.state(), before, "a refused {caller:?} changed something");
        if matches!(caller, Stranger | Twin) {
            open.into_iter().for_each(|route| world.hides_from_outsider(route));
            assert_eq!(world.state(), before, "{caller:?} changed another project");
        } else {
            open.into_iter().for_each(|route| drop(world.succeeds(route)));
        }
    }
}

#[test]
fn no_route_shows_or_changes_for_a_scoped_key_what_it_did_not_start() {
    type Scope = fn(&Server) -> Value;
    let scopes: [(&str, Scope); 4] = [
        ("AGENT", |_| json!({"agent": "support"})),
        ("PICKER", |_| json!({"agent": "picker"})),
        ("AGENT", |_| json!({"agent": "support", "subject": "ana"})),
        ("AGENT", |server| json!({"run_id": server.run().id})),
    ];
    for (own, scope) in scopes {
        let mut world = World::new(NoKey);
        let key = merged(json!({"name": "scoped", "role": "agent"}), scope(&world.server));
        world.client = world.server.new_key(key);
        let is_hidden = |name: &str| ![own, "SCHEMA", "SLUG"].contains(&name);
        let hidden = Vec::from_iter(world.ids.iter().filter(|(name, _)| is_hidden(name)));
        let before = world.state();
        for route @ &(method, path, body, _, callers) in ROUTES {
            let target = format!("{path} {body}");
            let names_hidden = hidden.iter().any(|(name, _)| target.contains(name));
            if is_for_one_agent(path)
                || (method == "POST" && callers == DRIVERS && body.contains(own))
            {
                continue; // It starts a run of its own.
            } else if path == "/agent-runs/batch" {
                world.hides_from_outsider(route);
            } else if names_hidden || method != "GET" || !callers.contains(&Role("agent")) {
                let status = world.send(route).status;
                assert!([401, 403, 404].contains(&status), "{method} {target} gave {status}");
            } else if !path.ends_with("/stream") {
                let text = world.send(route).text;
                assert!(hidden.iter().all(|(_, id)| !text.contains(id)), "{path} gave {text}");
            }
        }
        assert_eq!(world.state(), before);
    }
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
