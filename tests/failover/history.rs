//! Clients that keep working through faults, and the model that their histories must fit.
//!
//! A request that got no answer may or may not have happened. Every answer must fit one history.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::*;

/// Each run may refund this much, a dollar at a time, and reserve this many dollars.
const CAP: u64 = 12;
const PAY: &str = "pay";
const BETWEEN_REQUESTS: Duration = Duration::from_millis(15);

pub struct History {
    nodes: Vec<Client>,
    pub is_over: AtomicBool,
    pub answers: AtomicUsize,
    pub violations: Mutex<Vec<String>>,
    /// For each run, the steps that were acknowledged, and whether each was sent until it was.
    steps: Mutex<Vec<(Run, Vec<usize>, bool)>>,
    /// For each run, the refunds that were allowed and the dollars that were reserved.
    granted: Mutex<BTreeMap<String, [u64; 2]>>,
    /// Approvals that were granted, and how many of the claims of each succeeded.
    claims: Mutex<Vec<(Approval, usize)>>,
    pub killed_agents: Mutex<Vec<String>>,
    /// The paths, and the numbers of the steps, that got a 503. That means nothing was changed.
    refused: Mutex<BTreeSet<(String, Option<u64>)>>,
}

fn is_to_retry(reply: &Reply) -> bool {
    reply.status == 503 || (reply.status == 500 && reply.json()["code"] == "outcome_unknown")
}

impl History {
    pub fn begin(nodes: Vec<Client>) -> Self {
        let (is_over, answers, violations, steps, granted, claims, killed_agents, refused) =
            Default::default();
        let history = Self {
            nodes,
            is_over,
            answers,
            violations,
            steps,
            granted,
            claims,
            killed_agents,
            refused,
        };
        let pay = json!({"name": PAY, "args_schema": {}, "requires_approval": true});
        let tools = [refund_tool(json!({"policy": refund_total(CAP, "run")})), pay];
        let agent =
            json!({"name": "support", "max_usd": CAP, "max_steps": 1_000_000, "tools": tools});
        history.insist("POST", "/agents", agent).created();
        history
    }

    /// Keeps every kind of client busy until `is_over`.
    pub fn work(&self) {
        let work = |client| match client {
            0 | 1 => self.log_steps(true),
            2 => self.log_steps(false),
            3 => self.exhaust_caps(),
            _ => self.race_for_approvals(),
        };
        together(6, |client| {
            if catch_unwind(AssertUnwindSafe(|| work(client))).is_err() {
                self.violated(format!("client {client} got an answer that fits no history"));
            }
        });
    }

    pub fn violated(&self, what: String) {
        self.violations.lock().push(what);
    }

    fn any_node(&self) -> &Client {
        &self.nodes[fastrand::usize(..self.nodes.len())]
    }

    /// `None` if it got no answer, or one to retry.
    fn attempt(&self, node: &Client, method: &str, path: &str, body: &Value) -> Option<Reply> {
        thread::sleep(BETWEEN_REQUESTS);
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let reply = node.try_send(method, path, text).ok()?;
        if reply.status == 503 {
            self.refused.lock().insert((path.into(), body["input"].as_u64()));
        }
        (!is_to_retry(&reply)).then(|| self.answers.fetch_add(1, SeqCst)).map(|_| reply)
    }

    fn once(&self, path: &str, body: Value) -> Option<Reply> {
        self.attempt(self.any_node(), "POST", path, &body)
    }

    /// Sends it under one key until it is answered.
    pub fn insist(&self, method: &str, path: &str, body: Value) -> Reply {
        self.insist_on(&self.nodes, method, path, body)
    }

    pub fn insist_on(&self, nodes: &[Client], method: &str, path: &str, body: Value) -> Reply {
        let key = fastrand::u128(..).to_string();
        eventually(path, || {
            self.attempt(
                &nodes[fastrand::usize(..nodes.len())].idempotent(&key),
                method,
                path,
                &body,
            )
        })
    }

    pub fn start_run(&self, agent: &str) -> Run {
        Run::new(
            &self.nodes[0],
            self.insist("POST", "/agent-runs", json!({"agent": agent})).created(),
        )
    }

    fn log_steps(&self, retries: bool) {
        while !self.is_over.load(SeqCst) {
            let (run, mut acknowledged) = (self.start_run("support"), Vec::new());
            for n in (0..200).take_while(|_| !self.is_over.load(SeqCst)) {
                let step =
                    json!({"type": "llm_turn", "input": n, "output": "x".repeat(n * 397 % 3000)});
                let reply = match retries {
                    true => Some(self.insist("POST", &run.path("/steps"), step)),
                    false => self.once(&run.path("/steps"), step),
                };
                acknowledged.extend(reply.map(|reply| reply.ok()).map(|_| n));
            }
            self.steps.lock().push((run, acknowledged, retries));
        }
    }

    fn exhaust_caps(&self) {
        while !self.is_over.load(SeqCst) {
            let (run, mut granted) = (self.start_run("support"), [0; 2]);
            let call = json!({"tool_name": REFUND, "args": refund(1)});
            let hold = json!({"cost_usd": 1, "ttl_seconds": 3600});
            for _ in 0..CAP + 3 {
                let verdicts = together(2, |_| self.once(&run.path("/guard-tool"), call.clone()));
                granted[0] +=
                    verdicts.iter().flatten().filter(|own| own.ok()["decision"] == "allow").count()
                        as u64;
            }
            for _ in 0..CAP + 3 {
                let reply = self.once(&run.path("/reservations"), hold.clone());
                assert!(
                    reply.as_ref().is_none_or(|own| [201, 402].contains(&own.status)),
                    "{reply:?}"
                );
                granted[1] += u64::from(reply.is_some_and(|reply| reply.status == 201));
            }
            self.granted.lock().insert(run.id, granted);
        }
    }

    fn race_for_approvals(&self) {
        while !self.is_over.load(SeqCst) {
            let run = self.start_run("support");
            let call = json!({"tool_name": PAY, "args": {}});
            let id = self.insist("POST", &run.path("/guard-tool"), call).ok()["approval_id"].take();
            let path = |verb: &str| run.path(&format!("/approvals/{}/{verb}", id.string()));
            self.insist("POST", &path("approve"), json!({})).ok();
            // Each claimer goes on until it is told yes or no, and under no key.
            let claim = |_| eventually("a claim", || self.once(&path("claim"), json!({})));
            let (won, refused): (Vec<_>, Vec<_>) =
                together(2, claim).into_iter().partition(|reply| reply.status == 200);
            if refused.iter().any(|reply| reply.json()["code"] != "already_claimed") {
                self.violated(format!("an approval was lost: {refused:?}"));
            }
            self.claims.lock().push((run.approval(&id), won.len()));
        }
    }

    /// Compares what `node` holds with every answer that was given.
    pub fn check(&self, node: &Client) {
        let read =
            |path: &str| self.insist_on(std::slice::from_ref(node), "GET", path, Value::Null).ok();
        for (run, acknowledged, were_retried) in self.steps.lock().iter() {
            let stored = read(&run.path(""))["steps"].each("input");
            let stored: Vec<usize> = serde_json::from_value(stored).unwrap();
            let mut distinct = stored.clone();
            distinct.sort();
            distinct.dedup();
            if distinct.len() < stored.len() || (*were_retried && stored != *acknowledged) {
                self.violated(format!("steps were doubled or reordered: {stored:?}"));
            }
            let was_refused =
                |n: &&usize| self.refused.lock().contains(&(run.path("/steps"), Some(**n as u64)));
            if let Some(stored) = stored.iter().find(was_refused).filter(|_| !were_retried) {
                self.violated(format!("step {stored} of {} was refused and stored", run.id));
            }
            if let Some(lost) = acknowledged.iter().find(|n| !stored.contains(n)) {
                self.violated(format!("step {lost} of {} was lost", run.id));
            }
        }
        for (run, granted) in
            self.granted.lock().iter().filter(|(_, own)| own.iter().any(|n| *n > CAP))
        {
            self.violated(format!("a cap was passed in {run}: {granted:?}"));
        }
        for (approval, won) in self.claims.lock().iter() {
            let again = eventually("a claim", || {
                Some(approval.by(node).claim()).filter(|own| !is_to_retry(own))
            });
            if *won > 1 || again.json()["code"] != "already_claimed" {
                self.violated(format!(
                    "approval {} was claimed twice: {won}, {again:?}",
                    approval.id
                ));
            }
        }
        for agent in self.killed_agents.lock().iter() {
            if read(&format!("/agents/{agent}"))["kill_switch"] != true {
                self.violated(format!("the kill of {agent} was lost"));
            }
        }
    }

    /// What the check had to go on.
    pub fn summary(&self) -> BTreeMap<&'static str, usize> {
        let reached =
            |kind: usize| self.granted.lock().values().filter(|own| own[kind] == CAP).count();
        BTreeMap::from([
            ("answers", self.answers.load(SeqCst)),
            ("steps", self.steps.lock().iter().map(|(_, own, _)| own.len()).sum()),
            ("caps reached", reached(0) + reached(1)),
            ("claims", self.claims.lock().iter().map(|(_, won)| won).sum()),
            ("kills", self.killed_agents.lock().len()),
        ])
    }
}
