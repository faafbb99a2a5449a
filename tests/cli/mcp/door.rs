//! `/mcp/{server}`, with a scripted server behind it. `tests/mcp` has the real ones.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use super::smuggling::ambiguous_lines;
use super::*;

const PATH: &str = "/mcp/shop";
const TOKEN: &str = "token-for-the-shop";
const STATELESS: &str = "2026-07-28";

struct Door {
    checkrein: Server,
    shop: Receiver,
    key: Client,
}

/// What a call does is chosen by its amount.
fn shop(index: usize, request: &Hook) -> Answer {
    let sent: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let gives =
        |status, headers, own| Answer::Body(status, headers, result(&sent["id"], own).to_string());
    let amount = sent["params"]["arguments"]["amount_usd"].as_u64();
    match (sent["method"].as_str(), amount) {
        (Some("initialize"), _) => gives(200, &[("mcp-session-id", "at-the-shop")], json!({})),
        (Some("tools/list"), _) => {
            let amount = json!({"type": "integer", "x-mcp-header": "Amount"});
            gives(200, &[], listing(json!({"properties": {"amount_usd": amount}})))
        }
        (_, Some(status @ (401 | 404 | 500))) => {
            gives(status as u16, &[("www-authenticate", "Bearer")], json!(TOKEN))
        }
        (_, Some(307)) => Answer::Redirect("http://127.0.0.1:1/".into()),
        (_, Some(0)) => Answer::HangUp,
        (_, Some(99)) => Answer::Hang,
        (_, Some(7)) => {
            gives(200, &[("set-cookie", "a=b")], json!({"content": [], "sent": request.headers}))
        }
        _ if sent["id"].is_null() => Answer::Status(202),
        _ => gives(200, &[], merged(done(), json!({"number": index}))),
    }
}

impl Door {
    fn new(agent: Value) -> Self {
        let shop = Receiver::answering(shop);
        let config = format!(
            "[mcp_servers.shop]\nurl = '{0}'\n[mcp_servers.other]\nurl = '{0}'",
            shop.url()
        );
        let launch = Launch::default().file("config.toml", &config);
        let checkrein = launch.variable("MCP_SHOP_API_KEY", TOKEN).start();
        checkrein.agent(agent);
        Self { key: checkrein.for_agent("support"), checkrein, shop }
    }

    fn stateless(&self) -> Client {
        self.key.with_header("Mcp-Protocol-Version", STATELESS)
    }

    fn calls(&self) -> Vec<Hook> {
        let mut received = self.shop.received();
        received.retain(|request| request.body.contains("tools/call"));
        received
    }

    fn run(&self, answer: &Reply) -> Run {
        let id = answer.headers["x-checkrein-run"].to_str().unwrap();
        Run::new(&self.checkrein, json!({"run_id": id}))
    }
}

fn open(client: &Client) -> Client {
    let opened = client.post(PATH, json!({"jsonrpc": "2.0", "id": 0, "method": "initialize"}));
    opened.ok();
    client.with_header("Mcp-Session-Id", opened.headers["mcp-session-id"].to_str().unwrap())
}

fn refunds(client: &Client, amount: u64) -> Reply {
    client.post(PATH, call(1, refund(amount)))
}

#[track_caller]
fn is_refused(answer: &Reply, why: &str) {
    answer.ok()["result"].has(json!({"isError": true}))["content"][0]["text"].mentions(why);
}

/// A request whose client leaves when the connection is dropped.
fn left_open(door: &Door, body: Value) -> TcpStream {
    let mut connection = TcpStream::connect(&door.key.url()["http://".len()..]).unwrap();
    let (key, body) = (door.key.key(), body.to_string());
    let head = format!("authorization: Bearer {key}\r\ncontent-length: {}", body.len());
    write!(connection, "POST {PATH} HTTP/1.1\r\nhost: a\r\n{head}\r\n\r\n{body}").unwrap();
    connection
}

#[test]
fn only_a_key_for_one_agent_of_a_listed_project_gets_through() {
    let door = Door::new(json!({}));
    let server = &door.checkrein;
    refunds(&server.without_key(), 1).refused(401, "unauthorized");
    for role in ["admin", "agent", "approver", "viewer"] {
        refunds(&server.as_role(role), 1).refused(403, "forbidden");
    }
    let project = server.new_project();
    project.agent(json!({}));
    refunds(&project.for_agent("support"), 1).refused(403, "forbidden")["message"]
        .mentions("projects");
    door.key.post("/mcp/unheard-of", call(1, refund(1))).refused(404, "not_found");
    door.key.get(PATH).raw(405);
    door.key.delete(PATH).raw(405);
    assert!(door.shop.received().is_empty());
    refunds(&server.without_key().with_header("X-Checkrein-Key", door.key.key()), 1).ok();
}

#[test]
fn neither_sides_credentials_reach_the_other() {
    let door = Door::new(json!({}));
    let bearer = format!("Bearer {}", door.key.key());
    let session =
        open(&door.key.with_header("Authorization", &bearer).with_header("Cookie", "c=d"));
    let answer = refunds(&session, 7);
    let sent = &answer.ok()["result"]["sent"];
    sent.has(json!({"mcp-session-id": "at-the-shop"})).lacks("cookie")["authorization"]
        .mentions("[key]");
    assert!(!answer.headers.contains_key("set-cookie"));
    for (amount, status) in [(401, 502), (307, 502), (500, 500), (0, 502)] {
        let failed = refunds(&session, amount);
        failed.expect(status).has(json!({"id": 1, "error": {"code": -32603}}));
        assert!(!failed.text.contains(TOKEN) && !failed.headers.contains_key("www-authenticate"));
    }
    let trace = door.run(&answer).trace();
    assert_eq!(trace["steps"].list().iter().filter(|step| !step["error"].is_null()).count(), 4);
    assert!(!(trace.to_string() + &door.checkrein.logs()).contains(TOKEN));
    for request in door.shop.received() {
        assert_eq!(request.headers["authorization"], format!("Bearer {TOKEN}"));
        assert!(!format!("{request:?}").contains(door.key.key()));
    }
}

#[test]
fn what_the_stdio_proxy_refuses_is_refused() {
    let door = Door::new(json!({}));
    let unasked = json!({"method": "tools/call", "params": {"name": REFUND}});
    let deep =
        format!(r#"{{"id":1,"method":"ping","params":{}{}}}"#, "[".repeat(999), "]".repeat(999));
    for client in [open(&door.key), door.stateless()] {
        for (line, code) in ambiguous_lines() {
            client.post(PATH, &line).expect(400)["error"].has(json!({"code": code}));
        }
        for line in [json!([call(1, refund(1))]).to_string(), unasked.to_string(), deep.clone()] {
            client.post(PATH, line).expect(400);
        }
        is_refused(
            &client.post(PATH, with_params(call(1, json!({})), json!({"name": "wipe"}))),
            "no tool",
        );
        is_refused(&client.post(PATH, call(1, json!({"Amount_USD": 1}))), "Spell");
        is_refused(&client.post(PATH, call(1, refund("much"))), "schema");
    }
    assert!(door.calls().is_empty());
}

#[test]
fn headers_that_repeat_a_call_say_what_was_judged() {
    let door = Door::new(supervised(json!({})));
    for (name, value) in
        [("Mcp-Name", "wipe"), ("Mcp-Name", "=?base64?d2lwZQ==?="), ("Mcp-Method", "ping")]
    {
        let refusal = refunds(&door.stateless().with_header(name, value), 1).expect(400);
        refusal["error"].has(json!({"code": -32020}));
    }
    let twice = door.stateless().with_header("Mcp-Name", REFUND).with_header("Mcp-Name", "wipe");
    refunds(&twice, 1).expect(400);
    let ping = json!({"id": 1, "method": "ping"});
    door.stateless().with_header("Mcp-Method", "tools/call").post(PATH, ping).expect(400);
    assert!(door.shop.received().is_empty());

    let lying =
        door.stateless().with_header("Mcp-Param-Amount", "900").with_header("Mcp-Param-More", "1");
    thread::scope(|scope| {
        let held = scope.spawn(|| refunds(&lying, 5));
        let approve = pending_approval(&door.checkrein) + "/approve";
        door.checkrein.post(&approve, json!({"args": refund(3)})).ok();
        held.join().unwrap().ok()["result"]["content"][1]["text"].mentions("changed");
    });
    json!(door.calls()[0].headers)
        .has(json!({"mcp-method": "tools/call", "mcp-name": REFUND, "mcp-param-amount": "3"}))
        .lacks("mcp-param-more");
}

#[test]
fn an_edit_must_fit_the_servers_schema() {
    let door = Door::new(json!({"unknown_tools": "escalate"}));
    thread::scope(|scope| {
        let held = scope.spawn(|| refunds(&door.key, 5));
        let approve = pending_approval(&door.checkrein) + "/approve";
        door.checkrein.post(&approve, json!({"args": refund("much")})).ok();
        is_refused(&held.join().unwrap(), "other arguments");
    });
    assert!(door.calls().is_empty());
}

#[test]
fn sessions_are_bounded_by_the_memory_budget_and_give_it_back() {
    let tools = json!({"tools": [{"name": REFUND, "inputSchema": {"title": "x".repeat(1 << 20)}}]});
    let shop =
        Receiver::answering(move |index, request| match request.body.contains("tools/list") {
            true => {
                let id = &request.body.parse::<Value>().unwrap()["id"];
                Answer::Body(200, &[], result(id, tools.clone()).to_string())
            }
            false => shop(index, request),
        });
    let config = format!("max_memory_bytes = 134217728\nmcp_servers.shop.url = '{}'", shop.url());
    let checkrein = Launch::default().file("config.toml", &config).start();
    checkrein.agent(json!({}));
    let (key, mut sessions) = (checkrein.for_agent("support"), Vec::new());
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize"});
    // Each session keeps the server's list of tools.
    let is_refused = (0..200).any(|_| {
        let opened = key.post(PATH, &hello);
        let Some(id) = opened.headers.get("mcp-session-id") else { return opened.status == 503 };
        sessions.push(key.with_header("Mcp-Session-Id", id.to_str().unwrap()));
        let unlisted = with_params(call(1, json!({})), json!({"name": "wipe"}));
        drop(sessions.last().unwrap().post(PATH, unlisted));
        false
    });
    assert!(is_refused && sessions.len() > 4, "{}", sessions.len());
    sessions.iter().for_each(|session| _ = session.delete(PATH).raw(200));
    eventually("room", || (key.post(PATH, &hello).status == 200).then_some(()));
}

#[test]
fn a_session_is_one_run_and_is_bound_to_its_key_and_its_server() {
    let door = Door::new(json!({}));
    let [first, second] = [(); 2].map(|()| open(&door.key));
    let run = door.run(&refunds(&first, 1));
    assert_eq!(door.run(&refunds(&first, 2)).id, run.id);
    let other = door.run(&refunds(&second, 1));
    assert_ne!(other.id, run.id);
    refunds(&first.with_key(door.checkrein.for_agent("support").key()), 1).expect(404);
    refunds(&door.key.with_header("Mcp-Session-Id", "at-the-shop"), 1).expect(404);
    first.post("/mcp/other", call(1, refund(1))).expect(404);
    refunds(&first.with_header("X-Checkrein-Run", &other.id), 1).expect(400);
    first.with_header("Last-Event-ID", "1.00.1").get(PATH).expect(400);
    assert_eq!(door.calls().len(), 3);

    first.delete(PATH).raw(200);
    assert!(door.shop.received().last().unwrap().request_line.starts_with("DELETE"));
    run.trace().has(json!({"status": "completed", "step_count": 2, "goal": "MCP server: shop"}));
    refunds(&first, 1).expect(404);
    // The server has forgotten this one.
    refunds(&second, 404).expect(404);
    eventually("the run to end", || (other.trace()["status"] == "completed").then_some(()));
    other.trace()["steps"][1]["error"].mentions("may have run");
}

#[test]
fn a_key_or_a_header_names_the_run_which_the_session_then_leaves_open() {
    let door = Door::new(json!({}));
    let run = door.key.start(json!({"subject": "mia"}));
    let for_run = door.key.new_key(json!({"name": "k", "role": "agent", "run_id": run.id}));
    for client in [door.key.with_header("X-Checkrein-Run", &run.id), for_run.clone()] {
        let session = open(&client);
        assert_eq!(door.run(&refunds(&session, 1)).id, run.id);
        assert_eq!(door.run(&refunds(&client, 1)).id, run.id);
        session.delete(PATH).raw(200);
    }
    run.trace().has(json!({"status": "running", "step_count": 4}));
    refunds(&for_run.with_header("X-Checkrein-Subject", "bo"), 1).refused(403, "forbidden");
    let foreign = door.key.with_header("X-Checkrein-Run", &door.checkrein.run().id);
    is_refused(&refunds(&foreign, 1), "could not check");

    let chat = door
        .key
        .with_header("X-Checkrein-Session", "chat")
        .with_header("X-Checkrein-Subject", "bo");
    let named = door.run(&refunds(&open(&chat), 1));
    named.trace().has(json!({"session": "chat", "subject": "bo"}));
    door.checkrein.crash();
    assert_eq!(door.run(&refunds(&open(&chat), 1)).id, named.id);
}

#[test]
fn calls_with_no_session_share_a_run_whose_halt_holds_through_a_restart() {
    let door = Door::new(json!({"max_steps": 9}));
    // Every client counts its ids from 1.
    let answers = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| refunds(&door.stateless(), 1))).map(|it| it.join().unwrap())
    });
    let run = door.run(&answers[0]);
    let outputs = run.trace()["steps"].each("output");
    assert!(answers.iter().all(|answer| outputs.list().contains(&answer.ok()["result"])));
    let mia = door.stateless().with_header("X-Checkrein-Subject", "mia");
    assert_ne!(door.run(&refunds(&mia, 1)).id, run.id);

    assert!(door.checkrein.terminate().success());
    door.checkrein.start_again();
    assert_eq!(door.run(&refunds(&door.stateless(), 1)).id, run.id);
    door.checkrein.crash();
    is_refused(&refunds(&door.stateless(), 1), "budget_steps");
    assert_eq!(door.calls().len(), 10);
}

#[test]
fn the_kill_switch_holds_for_old_sessions_and_new_ones_until_it_is_lifted() {
    let door = Door::new(json!({}));
    let clients = [open(&door.key), door.stateless()];
    clients.iter().for_each(|client| drop(refunds(client, 1).ok()));
    door.checkrein.edit(json!({"kill_switch": true}));
    for client in clients.iter().chain(&clients).chain([&open(&door.key)]) {
        refunds(client, 1).ok()["result"].has(json!({"isError": true}));
    }
    assert_eq!(door.calls().len(), 2);
    door.checkrein.edit(json!({"kill_switch": false}));
    refunds(&clients[1], 1).ok()["result"].lacks("isError");
}

#[test]
fn a_held_call_never_runs_once_its_client_has_left_or_its_key_is_revoked() {
    let door = Door::new(supervised(json!({})));
    let connection = left_open(&door, call(1, refund(1)));
    let approval = pending_approval(&door.checkrein);
    drop(connection);
    thread::sleep(std::time::Duration::from_millis(700));
    door.checkrein.post(&format!("{approval}/approve"), "").ok();
    // The repeat finds the approval unused.
    refunds(&door.key, 1).ok()["result"].lacks("isError");
    assert_eq!(door.calls().len(), 1);

    thread::scope(|scope| {
        let held = scope.spawn(|| refunds(&door.key, 2));
        let approval = pending_approval(&door.checkrein);
        let key = door.checkrein.get("/keys").ok()["keys"][0]["id"].string();
        door.checkrein.delete(&format!("/keys/{key}")).ok();
        drop(door.checkrein.post(&format!("{approval}/approve"), ""));
        assert!(!held.join().unwrap().text.contains("done"));
    });
    assert_eq!(door.calls().len(), 1);
}

#[test]
fn a_call_that_is_cancelled_or_cut_off_by_a_shutdown_is_recorded() {
    let door = Door::new(json!({}));
    let run = door.run(&refunds(&door.key, 1));
    let connection = left_open(&door, call(1, refund(99)));
    eventually("the call", || (door.calls().len() == 2).then_some(()));
    drop(connection);
    eventually("its step", || run.trace()["steps"].get(1).cloned())["error"].mentions("cancelled");

    let session = open(&door.key);
    let run = door.run(&refunds(&session, 1));
    thread::scope(|scope| {
        scope.spawn(|| session.try_send("POST", PATH, call(2, refund(99))).map(drop));
        eventually("the call", || (door.calls().len() == 4).then_some(()));
        session.post(PATH, json!({"id": "2", "method": "ping"})).expect(400);
        assert!(door.checkrein.terminate().success());
    });
    door.checkrein.start_again();
    run.trace().has(json!({"status": "completed"}))["steps"][1]["error"].mentions("may have run");
}

#[test]
fn a_keys_oldest_idle_session_makes_way_for_a_new_one() {
    let door = Door::new(json!({}));
    let others = open(&door.checkrein.for_agent("support"));
    let sessions = Vec::from_iter((0..1025).map(|_| open(&door.key)));
    refunds(&sessions[0], 1).expect(404);
    refunds(&sessions[1], 1).ok();
    refunds(&others, 1).ok();
}

#[test]
fn a_server_that_could_not_work_stops_the_start_and_no_secret_is_shown() {
    for (settings, culprit) in [
        ("url = 'ftp://hush@example.com'", "`url`"),
        ("url = 'http://127.0.0.1:1'\napi_key = \"hush\\u0001x\"", "authorization"),
        ("url = 'http://127.0.0.1:1'\nheaders = { Mcp-Name = 'hush' }", "mcp-name"),
        ("url = 'http://127.0.0.1:1'\nprojects = ['mine']", "projects"),
    ] {
        let refusal = Launch::default()
            .file("config.toml", &format!("[mcp_servers.a]\n{settings}"))
            .refusal();
        assert!(refusal.contains(culprit) && !refusal.contains("hush"), "{refusal}");
    }
}
