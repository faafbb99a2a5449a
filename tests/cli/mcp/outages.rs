//! A Checkrein that is down, hangs or answers nonsense.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use super::*;
use crate::failover::{Flaky, relay};

fn reply(status: u16, body: impl Display) -> Answer {
    Answer::Body(status, &[], body.to_string())
}

/// A steady address for a server, which can be cut off.
pub struct Detour {
    front: Receiver,
    is_open: Arc<AtomicBool>,
}

impl Detour {
    pub fn to(server: &Server) -> Self {
        Self::watching(server, |_| {})
    }

    /// `watch` is given each request's path before the server is.
    pub fn watching(server: &Server, watch: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let (is_open, server) = (Arc::new(AtomicBool::new(true)), server.without_key());
        let passes = is_open.clone();
        let front = Receiver::answering(move |_, request| {
            watch(request.request_line.split(' ').nth(1).unwrap_or_default());
            if passes.load(SeqCst) { relay(&server, request) } else { Answer::HangUp }
        });
        Self { front, is_open }
    }

    pub fn url(&self) -> String {
        Vec::from_iter(self.front.url().split('/').take(3)).join("/")
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, SeqCst);
    }
}

pub fn broken_answers() -> [Answer; 6] {
    [
        Answer::HangUp,
        Answer::Hang,
        reply(500, json!({"decision": "allow", "halt": false})),
        reply(200, "<html>"),
        reply(200, json!({"decision": "maybe", "halt": false})),
        reply(200, json!({"decision": "allow"})),
    ]
}

/// All its other answers are in order.
pub fn checkrein_whose_guard_gives(verdict: Answer) -> Receiver {
    Receiver::answering(move |_, request| match &request.request_line {
        line if line.contains("/guard-tool") => verdict.clone(),
        line if line.contains("/keys") => reply(403, json!({"code": "forbidden"})),
        _ => reply(
            200,
            json!({"run_id": "01a2d7c2-71c1-7000-8000-0003f87be897", "status": "running"}),
        ),
    })
}

#[test]
fn only_a_clear_allow_lets_a_call_through() {
    let through = |verdict| {
        let checkrein = checkrein_whose_guard_gives(verdict);
        let session = Session::with(json!({}), |_| {
            vec![format!("--url={}", checkrein.url()), "--timeout=3".into()]
        });
        session.first_call(call(1, refund(5)));
        (session, checkrein)
    };
    let broken = broken_answers();
    together(broken.len(), |index| {
        let (session, _checkrein) = through(broken[index].clone());
        session.is_blocked(1, "could not check");
        session.nothing_got_through();
    });
    through(reply(200, json!({"decision": "allow", "halt": false}))).0.runs(refund(5));
}

fn by_detour(agent: Value, is_open: bool) -> (Session, Detour) {
    let mut detour = None;
    let session = Session::with(agent, |checkrein| {
        let detour = detour.insert(Detour::to(checkrein));
        detour.set_open(is_open);
        vec![format!("--url={}", detour.url()), "--timeout=3".into()]
    });
    (session, detour.unwrap())
}

#[test]
fn calls_are_blocked_during_an_outage_and_no_step_is_lost_to_it() {
    let (session, detour) = by_detour(json!({}), false);
    session.client_sends(call(1, refund(1)));
    session.is_blocked(1, "no answer");
    detour.set_open(true);
    session.first_call(call(2, refund(2)));
    session.requests.json();

    session.checkrein.kill();
    session.server_sends(result(&json!(2), done()));
    session.proxy.lines.json();
    session.client_sends(call(3, refund(3)));
    session.is_blocked(3, "an earlier call is not recorded");
    session.checkrein.start_again();
    session.end().has(json!({"status": "completed", "steps": [{"input": refund(2)}]}));
}

#[test]
fn the_steps_of_a_proxy_that_ends_in_an_outage_are_recorded_once_by_the_next() {
    for (signal, calls) in [(Signal::KILL, 1), (Signal::TERM, 2)] {
        let (mut session, detour) = by_detour(json!({}), true);
        session.first_call(call(1, refund(1)));
        session.requests.json();
        session.client_sends(call(2, refund(2)));
        session.requests.json();
        detour.set_open(false);
        session.server_sends(result(&json!(1), done()));
        session.proxy.lines.json();
        session.client_sends(call(3, refund(3)));
        session.is_blocked(3, "an earlier call is not recorded");
        session.proxy.signal(signal);
        let ended = session.proxy.wait();
        assert_eq!(ended.err.contains("2 calls ran, and will be recorded"), calls == 2);

        let flags = [format!("--url={}", detour.url())];
        let _next =
            [(); 2].map(|()| Running::start(&mut wrapping(&session.checkrein, &flags, "cat")));
        detour.set_open(true);
        let runs = session.checkrein.path("home/.local/state/checkrein/runs");
        let folder = runs.read_dir().unwrap().next().unwrap().unwrap().path();
        eventually("the steps to go", || (folder.read_dir().unwrap().count() == 1).then_some(()));
        let inputs = session.checkrein.get(&session.run_path()).ok()["steps"].each("input");
        inputs.is(Value::from_iter((1..=calls).map(refund)));
    }
}

#[test]
fn a_failover_blocks_no_call_and_doubles_no_step() {
    let mut front = None;
    let mut session = Session::with(json!({}), |checkrein| {
        vec![format!("--url={}", front.insert(Flaky::before(checkrein)).url())]
    });
    session.first_call(call(1, refund(1)));
    session.runs(refund(1));
    session.client_sends(call(2, refund(2)));
    session.runs(refund(2));
    let steps = json!([{"input": refund(1)}, {"input": refund(2)}]);
    session.proxy.end().exits(0, "");
    session
        .checkrein
        .get(&session.run_path())
        .ok()
        .has(json!({"status": "completed", "steps": steps}));
}

#[test]
fn a_step_is_kept_on_disk_while_it_is_being_retried() {
    let mut detour = None;
    let session = Session::with(json!({}), |checkrein| {
        vec![
            format!("--url={}", detour.insert(Detour::to(checkrein)).url()),
            "--timeout=600".into(),
        ]
    });
    session.first_call(call(1, refund(1)));
    session.requests.json();
    detour.as_ref().unwrap().set_open(false);
    session.server_sends(result(&json!(1), done()));
    let runs = session.checkrein.path("home/.local/state/checkrein/runs");
    eventually("the step's file", || {
        let mut files = runs.read_dir().ok()?.next()?.ok()?.path().read_dir().ok()?.flatten();
        files.find(|file| std::fs::read_to_string(file.path()).is_ok_and(|it| it.contains(REFUND)))
    });
}

#[test]
fn a_held_call_outlasts_a_crash_of_checkrein() {
    let (session, _detour) = by_detour(supervised(json!({})), true);
    session.first_call(with_params(call(1, refund(5)), json!({"_meta": {"progressToken": 1}})));
    session.proxy.lines.json();
    session.checkrein.crash();
    session.checkrein.post(&format!("{}/approve", pending_approval(&session.checkrein)), "").ok();
    session.requests.json().has(json!({"id": 1}));
}
