//! `checkrein mcp`, with the test at both ends: as the client, and as the server that it wraps.

mod calls;
mod door;
mod facts;
mod holds;
mod methods;
mod outages;
mod smuggling;
mod tools;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::process::Command;

pub use self::outages::{Detour, broken_answers, checkrein_whose_guard_gives};
use crate::shell::{Lines, Running, Shell};
use crate::support::*;

/// Hands its input to the test, and the test's lines to its output. It ends when its input does.
const RELAY: &str = "cat < answers & cat > requests; kill $!";

pub struct Session {
    pub proxy: Running,
    /// What reaches the wrapped server.
    pub requests: Lines,
    answers: File,
    pub checkrein: Server,
}

impl Session {
    pub fn new(agent: Value) -> Self {
        Self::with(agent, |_| Vec::new())
    }

    pub fn with(agent: Value, flags: impl FnOnce(&Server) -> Vec<String>) -> Self {
        let checkrein = Server::new();
        checkrein.agent(agent);
        let (requests, answers) = (checkrein.path("requests"), checkrein.path("answers"));
        assert!(Command::new("mkfifo").args([&requests, &answers]).status().unwrap().success());
        let mut command = wrapping(&checkrein, &flags(&checkrein), RELAY);
        Self {
            proxy: Running::start(&mut command),
            requests: Lines::of(|| File::open(requests).unwrap()),
            // For reading too, so that opening it waits for no one.
            answers: File::options().read(true).write(true).open(answers).unwrap(),
            checkrein,
        }
    }

    pub fn client_sends(&self, message: impl Display) {
        self.proxy.send(format!("{message}\n"));
    }

    pub fn server_sends(&self, message: impl Display) {
        (&self.answers).write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    /// Answers the proxy's own request for the tools, and gives that request.
    #[track_caller]
    pub fn server_lists(&self, page: Value) -> Value {
        let request = self.requests.json();
        request.has(json!({"method": "tools/list"}));
        self.server_sends(result(&request["id"], page));
        request
    }

    /// The first call of a session, which makes the proxy ask for the tools.
    #[track_caller]
    pub fn first_call(&self, call: impl Display) {
        self.client_sends(call);
        self.server_lists(listing(json!({"type": "object"})));
    }

    /// The server gets a call with these arguments, and its result gets to the client.
    #[track_caller]
    pub fn runs(&self, args: Value) -> Value {
        let request = self.requests.json();
        request.has(json!({"method": "tools/call"}))["params"]["arguments"].is(args);
        self.server_sends(result(&request["id"], done()));
        let answer = self.proxy.lines.json();
        answer.has(json!({"id": request["id"]}))["result"].lacks("isError");
        answer
    }

    #[track_caller]
    pub fn is_blocked(&self, id: u64, why: &str) {
        let answer = self.proxy.lines.json();
        answer.has(json!({"id": id, "result": {"isError": true, "resultType": "complete"}}));
        answer["result"]["content"][0]["text"].mentions(why);
    }

    /// Returns once the proxy has read all that the client sent, none of which reached the server.
    #[track_caller]
    pub fn nothing_got_through(&self) {
        let ping = json!({"jsonrpc": "2.0", "id": "marker", "method": "ping"});
        self.client_sends(&ping);
        assert_eq!(self.requests.json(), ping);
    }

    pub fn run_path(&self) -> String {
        format!("/agent-runs/{}", self.checkrein.get("/agent-runs").ok()["runs"][0]["id"].string())
    }

    /// Hangs up, checks that nothing more passed either way, and gives the run.
    #[track_caller]
    pub fn end(mut self) -> Value {
        assert_eq!((self.proxy.end().ok(), self.requests.rest()), Default::default());
        self.checkrein.get(&self.run_path()).ok()
    }
}

/// The proxy around a shell script, with a key of role `agent`.
pub fn wrapping(checkrein: &Server, flags: &[String], script: &str) -> Command {
    let mut command = checkrein.command(&["mcp", "--agent", "support"]);
    command.env("CHECKREIN_KEY", checkrein.as_role("agent").key());
    command.env("HOME", checkrein.path("home"));
    command.args(flags).args(["--", "/bin/sh", "-c", script]);
    command
}

pub fn call(id: u64, args: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call",
        "params": {"name": REFUND, "arguments": args}})
}

pub fn with_params(mut call: Value, params: Value) -> Value {
    call["params"] = merged(call["params"].take(), params);
    call
}

pub fn cancellation(id: u64) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

pub fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

pub fn listing(schema: Value) -> Value {
    json!({"tools": [{"name": REFUND, "inputSchema": schema}]})
}

pub fn done() -> Value {
    json!({"content": [{"type": "text", "text": "done"}]})
}

/// The path of the one approval that is pending, once there is one.
#[track_caller]
pub fn pending_approval(checkrein: &Server) -> String {
    let pending = eventually("an approval", || {
        let approvals = checkrein.get("/agent-approvals?status=pending").ok()["approvals"].take();
        Some(approvals).filter(|approvals| !approvals.list().is_empty())
    });
    assert_eq!(pending.list().len(), 1);
    format!("/agent-approvals/{}", pending[0]["id"].string())
}
