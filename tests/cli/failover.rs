//! What a failover looks like to a client, and how commands and `wrap` outlast it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::shell::{Running, Shell, run};
use crate::support::*;

/// The server's own answer to a request that a stand-in has received.
pub fn relay(server: &Client, request: &Hook) -> Answer {
    let [method, path, _] = Vec::from_iter(request.request_line.split(' '))[..] else {
        return Answer::HangUp;
    };
    let headers = ["authorization", "idempotency-key"].into_iter();
    let headers = headers.filter_map(|name| Some((name, request.headers.get(name)?)));
    let client = headers.fold(server.clone(), |all, (name, value)| all.with_header(name, value));
    let answer = client.try_send(method, path, &request.body);
    answer.map_or(Answer::HangUp, |answer| Answer::Body(answer.status, &[], answer.text))
}

/// Passes every request on, but loses the first three answers to each write, and the first to each
/// read, in the ways that a failover does.
pub struct Flaky(Receiver);

impl Flaky {
    pub fn before(server: &Server) -> Self {
        let (server, seen) = (server.without_key(), parking_lot::Mutex::new(Vec::new()));
        Self(Receiver::answering(move |_, request| {
            let answer = relay(&server, request);
            let key = request.headers.get("idempotency-key").cloned();
            let (mut seen, own) = (seen.lock(), (request.request_line.clone(), key));
            let earlier = seen.iter().filter(|other| **other == own).count();
            seen.push(own);
            match (earlier, request.request_line.starts_with("GET")) {
                (0, _) => Answer::HangUp,
                (1, false) => Answer::Body(502, &[], "<html>Bad Gateway</html>".into()),
                (2, false) => Answer::Body(503, &[], json!({"code": "unavailable"}).to_string()),
                _ => answer,
            }
        }))
    }

    pub fn url(&self) -> String {
        self.0.url().replace("/hook", "")
    }
}

#[test]
fn a_command_outlasts_a_failover_and_writes_once() {
    let server = Server::new();
    let (run, front) = (server.run_of(json!({"max_usd": 1})), Flaky::before(&server));
    let cli = |line: &str| server.cli(&format!("{line} --url {}", front.url()));
    cli(&format!("runs halt {}", run.id)).ok();
    cli("agents kill support").ok();
    server.get("/agents/support").ok().has(json!({"kill_switch": true}));
    run.trace().has(json!({"status": "halted"}));
}

#[test]
fn a_write_that_cannot_be_repeated_is_sent_once() {
    let server = Server::new();
    let front = Receiver::scripted([Answer::HangUp]);
    server.cli(&format!("executions create support --url {}", front.url())).exits(6, "no answer");
    assert_eq!(front.received().len(), 1);
}

#[test]
fn a_server_that_asks_for_a_longer_wait_than_is_left_is_not_asked_again() {
    let server = Server::new();
    let front = Receiver::scripted([Answer::Body(503, &[("Retry-After", "60")], "{}".into())]);
    server.cli(&format!("agents list --url {}", front.url())).exits(6, "503");
    assert_eq!(front.received().len(), 1);
}

#[test]
fn wrap_replaces_a_key_whose_secret_was_lost_and_ends_its_run() {
    let server = Server::new();
    server.agent(json!({}));
    let (behind, writes) = (server.without_key(), Arc::new(AtomicUsize::new(0)));
    let counted = writes.clone();
    // The first answer to each write is lost, except to that which makes the second key.
    let front = Receiver::answering(move |_, request| {
        let answer = relay(&behind, request);
        let is_write = !request.request_line.starts_with("GET");
        let is_lost = is_write && [0, 2, 4, 7, 9].contains(&counted.fetch_add(1, SeqCst));
        if is_lost { Answer::HangUp } else { answer }
    });
    let url = front.url().replace("/hook", "");
    let script = "echo $CHECKREIN_KEY; read line";
    let args = ["wrap", "--agent", "support", "--url", &url, "--", "sh", "-c", script];
    let mut program = Running::start(&mut server.command(&args));
    let key = server.with_key(program.lines.next().trim());
    let runs = server.get("/agent-runs").ok()["runs"].take();
    key.get(&format!("/agent-runs/{}", runs[0]["id"].string())).ok();
    assert_eq!(server.get("/keys").ok()["keys"].list().len(), 2);
    program.send("\n");
    program.wait().exits(0, "the run completed");
    server.get("/agent-runs").ok().has(json!({"runs": [{"status": "completed"}]}));
    assert_eq!(writes.load(SeqCst), 11);
}

#[test]
fn the_local_admin_key_is_not_retried_on_a_port_that_its_server_has_left() {
    let server = Launch::default().unset("ADMIN_KEY").start();
    server.kill();
    // The test stands in for a server that dies on the first request, and for its port's next owner.
    let file = std::fs::File::open(server.path("data/address")).unwrap();
    file.lock().unwrap();
    let port = Receiver::answering(move |_, _| {
        file.unlock().unwrap();
        Answer::HangUp
    });
    server.write("data/address", port.url().split('/').nth(2).unwrap());
    run(&mut server.bare(&["agents", "list", "--retry-for", "1"])).exits(6, "no answer");
    assert_eq!(port.received().len(), 1);
}
