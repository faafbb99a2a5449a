//! Every error code, with its status and its whole body.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[track_caller]
fn check(reply: Reply, status: u16, code: &str, error: &str, message: &str) {
    reply.refused(status, code).is(json!({"error": error, "message": message, "code": code}));
}

#[test]
fn errors_of_runs_and_agents() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let message = "this project has no agent `sales`";
    check(server.get("/agents/sales"), 404, "not_found", "Agent not found", message);
    let message = "this project has no run `nowhere`";
    check(server.get("/agent-runs/nowhere"), 404, "not_found", "Run not found", message);
    let message = "this run has no checkpoint yet; save one with PUT";
    check(run.get("/checkpoint"), 404, "not_found", "Checkpoint not found", message);

    run.idempotent("key").save(json!({"state": 1, "cursor": 5})).ok();
    let stale = json!({"state": 1, "cursor": 4});
    let message = "`cursor` 4 is below 5, which is already saved; resume to catch up";
    check(run.save(&stale), 409, "stale_checkpoint", "Conflict", message);
    let message = "this `Idempotency-Key` was used for a different request; use a new key";
    check(
        run.idempotent("key").save(&stale),
        422,
        "idempotency_mismatch",
        "Unprocessable Entity",
        message,
    );
    let message = "this run is still running; halt or end it first";
    check(server.delete(&run.path("")), 409, "run_live", "Conflict", message);

    run.halt();
    let stopped = json!({
        "error": "Run has stopped",
        "code": "run_stopped", "message": "this run has halted; start a new run to continue",
        "halt": true, "halt_reason": "manual",
    });
    run.try_guard("think", "{}").refused(409, "run_stopped").is(stopped);

    server.agent(json!({"name": "sales", "kill_switch": true}));
    let message = "the kill switch of agent `sales` is on; set `kill_switch` to false to carry on";
    check(
        server.post("/agent-runs", json!({"agent": "sales"})),
        423,
        "kill_switch",
        "Kill switch is on",
        message,
    );
    let message = "another agent is named `sales`; choose a different `name`";
    check(
        server.patch("/agents/support", json!({"name": "sales"})),
        409,
        "name_taken",
        "Conflict",
        message,
    );
}

#[test]
fn the_error_of_a_budget_with_no_room() {
    let server = Server::new();
    let run =
        server.run_of(json!({"max_usd": 1, "budgets": [{"period": "monthly", "max_tokens": 9}]}));
    run.spend(0, 0.25).ok();
    let cure = "ask for less, raise the cap or wait for its next period";
    let message = format!("the run's `max_usd` has $0.75 left; {cure}");
    check(run.try_reserve(0.8), 402, "budget_exhausted", "Budget exhausted", &message);
    run.spend(9, 0.0).ok();
    let message = format!("the agent's `max_tokens` has 0 tokens left; {cure}");
    let refused = server.post("/agent-runs", json!({"agent": "support"}));
    check(refused, 402, "budget_exhausted", "Budget exhausted", &message);
    run.try_reserve(0.1).refused(409, "run_stopped").is(json!({
        "error": "Run has stopped",
        "code": "run_stopped", "message": "this run has halted; top it up, or start a new run to continue",
        "halt": true, "halt_reason": "budget_tokens", "halt_scope": "agent",
    }));
}

#[test]
fn errors_of_approvals() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(400));
    let message = "this approval is pending; only an approved one can be claimed";
    check(approval.claim(), 409, "not_approved", "Conflict", message);
    approval.approve().ok();
    let message = "this decision came too late: the call is already approved by `admin`";
    check(approval.deny(), 409, "already_decided", "Conflict", message);

    server.edit(refunding(json!({"policy": refund_cap(100)})));
    let message = "the approved arguments no longer pass the agent's rules: \
        \"amount_usd\" (400) exceeds the limit of 100";
    approval.claim().expect(409).is(json!({
        "error": "Conflict", "message": message, "code": "no_longer_allowed",
        "rule": "max_value", "policy_rule": "max_value",
    }));
    server.edit(supervised(json!({})));
    approval.claim().ok();
    let message = "this approval has already been used; guard the call again for a new one";
    check(approval.claim(), 409, "already_claimed", "Conflict", message);
}

#[test]
fn errors_of_keys() {
    let server = Server::new();
    let message = "send a key as `X-Reliant-Key` or `Authorization: Bearer`";
    check(
        server.without_key().get("/agents"),
        401,
        "unauthorized",
        "Authentication required",
        message,
    );
    let message = "this key is unknown, has expired or has been deleted";
    check(server.with_key("rel_0").get("/agents"), 401, "unauthorized", "Invalid API key", message);
    let message = "a key with role `agent` cannot decide approvals; \
        use one with role `admin` or `approver`";
    check(
        server.as_role("agent").post("/agent-approvals/sweep", ""),
        403,
        "forbidden",
        "Forbidden",
        message,
    );

    let other = server.new_project();
    let only = other.get("/keys").ok()["keys"][0]["id"].string();
    let message = "this is the project's only admin key that never expires; create another before deleting it";
    check(other.delete(&format!("/keys/{only}")), 409, "last_admin_key", "Conflict", message);
}

#[test]
fn errors_of_requests() {
    let server = Launch::default().set("MAX_BODY_BYTES", "200").start();
    let post = |body: Value| server.post("/agents", body);
    let message = "the body is not valid JSON: EOF while parsing an object at line 1 column 1";
    check(server.post("/agents", "{"), 400, "validation_error", "Validation error", message);
    let message = "unknown field `maxUsd`; did you mean `max_usd`?";
    check(post(json!({"maxUsd": 1})), 400, "validation_error", "Validation error", message);
    let tools = json!([{"name": "think", "args_schema": {"required": "id"}}]);
    let message = "tool \"think\": args_schema /required must be a list of property names";
    check(
        post(json!({"name": "a", "tools": tools})),
        400,
        "invalid_schema",
        "Invalid schema",
        message,
    );
    let message = "the body is over the limit of 200 bytes (`max_body_bytes`); send less at once";
    check(post(json!("x".repeat(200))), 413, "body_too_large", "Payload Too Large", message);

    let message = "there is no route `/agent`";
    check(server.get("/agent"), 404, "not_found", "Not Found", message);
    let message = "`/agents` does not take DELETE";
    check(server.delete("/agents"), 405, "method_not_allowed", "Method Not Allowed", message);
    server.get("/agent-runs/nowhere/steps").refused(405, "method_not_allowed");
    server.get("/agents/%FF%00").refused(404, "not_found");
}

#[test]
fn the_error_of_a_full_disk() {
    let server = Launch::default().set("MIN_FREE_BYTES", &i64::MAX.to_string()).start();
    let reply = server.post("/agents", json!({"name": "support"}));
    let message = "the server's disk is nearly full and nothing was changed; free some space";
    check(reply, 507, "disk_full", "Insufficient Storage", message);
    server.get("/agents").ok().has(json!({"agents": []}));
}

/// Promises a body of `bytes` and sends nine tenths of it.
fn stalled_upload(server: &Server, bytes: usize) -> TcpStream {
    let mut connection = TcpStream::connect(server.url().replace("http://", "")).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("Host: test\r\nX-Reliant-Key: {}\r\nContent-Length: {bytes}", server.key());
    let request = format!("POST /agents HTTP/1.1\r\n{head}\r\n\r\n{}", " ".repeat(bytes * 9 / 10));
    connection.write_all(request.as_bytes()).unwrap();
    connection
}

#[test]
fn the_error_of_a_server_at_capacity() {
    let launch = Launch::default().set("MAX_BODY_BYTES", "30000");
    let launch = launch.set("MAX_MEMORY_BYTES", "268435456");
    let server = launch.set("MAX_UNFOLDED_BYTES", "30000").start();
    let mut upload = stalled_upload(&server, 30_000);
    // With room to read it, this blank body is an agent without a name.
    let large = || server.post("/agents", " ".repeat(30_000));
    let reply = std::thread::scope(|scope| {
        let refusal = || Some(large()).filter(|reply| reply.status != 400);
        let refused = scope.spawn(move || eventually("a refusal", refusal));
        // An upload that stopped altogether would be cut to make room.
        while !refused.is_finished() {
            upload.write_all(b" ").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        refused.join().unwrap()
    });

    assert_eq!(reply.headers["retry-after"], "1");
    let message = "this project has used its share of the server's memory (`max_memory_bytes` is \
        268435456), and nothing was changed; retry later, send less, or raise the setting";
    check(reply, 503, "memory_full", "Service Unavailable", message);
    drop(upload);
    eventually("room", || (large().status == 400).then_some(()));
}

#[test]
fn the_error_of_a_body_that_never_arrives() {
    let server = Launch::default().set("CLIENT_TIMEOUT_SECONDS", "1").start();
    let mut answer = String::new();
    stalled_upload(&server, 9).read_to_string(&mut answer).unwrap();

    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
    answer.split_once("\r\n\r\n").unwrap().1.parse::<Value>().unwrap().is(json!({
        "error": "Request Timeout", "code": "body_timeout",
        "message": "the body arrived too slowly; send it again",
    }));
}
