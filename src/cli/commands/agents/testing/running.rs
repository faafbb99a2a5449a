//! Running one test on an engine of its own, so that it is judged exactly as live calls are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wal::fake::FakeDisk;

use super::reading::{Answer, Entry, Event, Test};
use crate::cli::Failure;
use crate::cli::commands::agents::file::Wanted;
use crate::domain::access::{Caller, new_secret};
use crate::domain::agent::Edit;
use crate::domain::approval::{Approval, Approver, Credential, Decider, Quorum};
use crate::domain::guard::ToolCall;
use crate::domain::id::{ApprovalId, Id, Ordinals, RunId};
use crate::domain::run::{Choice, NewRun, Review};
use crate::domain::step::Report;
use crate::domain::time::Timestamp;
use crate::engine::{self, Engine, Options};

/// Noon UTC on Wednesday 15 January 2025. It is fixed so that no test depends on when it is run.
const DEFAULT_TIME_MILLIS: u64 = 1_736_942_400_000;

/// Where a test first went otherwise than it says.
#[derive(Default)]
pub struct Mismatch {
    pub at: String,
    /// `None` unless the entry is a call.
    pub expected: Option<Answer>,
    /// `None` if the entry was refused with an error.
    pub actual: Option<Answer>,
    pub reason: Option<String>,
    pub compared: Vec<(String, String)>,
}

/// Plays the client of the agent under test.
struct Player<'a> {
    engine: &'a Engine,
    caller: Caller,
    agent: &'a str,
    run: RunId,
}

/// Gives `None` if the test passes.
pub async fn run(agent: &Wanted, test: &Test) -> Result<Option<Mismatch>, Failure> {
    let first_time = test.entries.iter().find_map(|entry| entry.time);
    let now =
        Arc::new(Mutex::new(first_time.unwrap_or(Timestamp::from_millis(DEFAULT_TIME_MILLIS))));
    let (engine, threads) = Engine::open(Arc::new(FakeDisk::new(0)), options(now.clone()))?;
    engine.configure_admin_key(&new_secret().0.0).await?;
    let caller = engine.operator().await?;
    engine.save_agent(caller.may()?, agent.name.clone(), under_test(&agent.edit), None).await?;

    let mut player = Player { engine: &engine, caller, agent: &agent.name, run: Id::none() };
    for Entry { at, time, event } in &test.entries {
        if let Some(time) = time {
            *now.lock() = *time;
        }
        let refused = |error: engine::Error| {
            Some(Mismatch { reason: Some(error.to_string()), ..Mismatch::default() })
        };
        if let Some(mismatch) = player.play(event).await.unwrap_or_else(refused) {
            let expected = match event {
                Event::Call { expected, .. } => Some(expected.clone()),
                Event::Run { .. } | Event::Step(_) => None,
            };
            return Ok(Some(Mismatch { at: at.clone(), expected, ..mismatch }));
        }
    }
    threads.shut_down()?;
    Ok(None)
}

fn options(now: Arc<Mutex<Timestamp>>) -> Options {
    Options {
        clock: Arc::new(move || *now.lock()),
        log: wal::Options { prefill: false, ..wal::Options::default() },
        min_free_bytes: 0,
        ..Options::default()
    }
}

/// A file that kills its agent must still pass, and a jump of the clock must not race a timer.
fn under_test(edit: &Edit) -> Edit {
    Edit {
        kill_switch: None,
        idle_timeout: None,
        if_version: None,
        copied_from: None,
        ..edit.clone()
    }
}

impl Player<'_> {
    async fn play(&mut self, event: &Event) -> engine::Result<Option<Mismatch>> {
        match event {
            Event::Run { new, is_child } => {
                let new = NewRun { parent: is_child.then_some(self.run), ..new.clone() };
                self.run =
                    self.engine.start_run(self.caller.may()?, self.agent, new, None).await?.run.id;
            }
            Event::Step(step) => self.log(step.clone()).await?,
            Event::Call { call, expected, step } => {
                return self.call(call, expected, step.as_ref()).await;
            }
        }
        Ok(None)
    }

    async fn call(
        &self,
        call: &ToolCall,
        expected: &Answer,
        step: Option<&Report>,
    ) -> engine::Result<Option<Mismatch>> {
        let verdict = self.engine.guard(self.caller.may()?, self.run, call.clone(), None).await?;
        let violation = verdict.stop.as_ref().map(|stop| &stop.objection);
        let rule = violation.map(|violation| violation.cause.name().to_owned());
        let decision = verdict.decision();
        let approval = verdict.stop.as_ref().and_then(|stop| stop.approval);
        let mut quorums = Vec::new();
        if let Some(id) = approval.filter(|_| !expected.quorums.is_empty()) {
            let required = self.approval(id).await?.requirements().list;
            quorums.extend(required.into_iter().map(|own| own.quorum));
        }
        if decision != expected.decision
            || (expected.rule.is_some() && rule != expected.rule)
            || !expected.quorums.iter().all(|own| quorums.iter().any(|found| is_same(own, found)))
        {
            return Ok(Some(Mismatch {
                actual: Some(Answer { decision, rule, quorums }),
                reason: violation.map(|violation| violation.reason.clone()),
                compared: violation.map(|violation| violation.compared.clone()).unwrap_or_default(),
                ..Mismatch::default()
            }));
        }
        if let Some(step) = step {
            if let Some(id) = approval {
                self.approve_and_claim(id).await?;
            }
            self.log(Report { input: verdict.args, approval, ..step.clone() }).await?;
        }
        Ok(None)
    }

    async fn approval(&self, id: ApprovalId) -> engine::Result<Arc<Approval>> {
        self.engine.approval(self.caller.may()?, self.run, id, Duration::ZERO).await
    }

    /// Plays each of the people who must agree.
    async fn approve_and_claim(&self, id: ApprovalId) -> engine::Result<()> {
        let Self { engine, caller, run, .. } = *self;
        let mut approval = self.approval(id).await?;
        while let Some(by) = next_approver(&approval) {
            let review = Review::new(Choice::Approve { edited_args: None });
            let reviewed = engine.decide_approval_as(caller.may()?, by, run, id, review, None);
            approval = reviewed.await?.approval;
        }
        engine.claim(caller.may()?, run, id, None).await.map(drop)
    }

    async fn log(&self, step: Report) -> engine::Result<()> {
        self.engine.log_step(self.caller.may()?, self.run, step, None).await.map(drop)
    }
}

fn is_same(a: &Quorum, b: &Quorum) -> bool {
    let names = |own: &Quorum| BTreeSet::from_iter(own.approvers.clone());
    a.needed() == b.needed() && names(a) == names(b)
}

/// Someone who has not signed, and whose signature is still needed.
fn next_approver(approval: &Approval) -> Option<Decider> {
    let required = approval.requirements();
    let quorum = &approval.first_unmet(&required)?.quorum;
    let stranger = format!("approver{}@example.com", approval.signatures().count());
    let play = |approver| {
        let (name, credential) = match approver {
            Approver::Group(group) => {
                let groups = vec![group.to_owned()];
                (&*stranger, Credential::Person { address: None, unverified_address: None, groups })
            }
            Approver::KeyName(name) | Approver::KeyId(name) | Approver::Address(name) => {
                (name, Credential::Relayed)
            }
        };
        let key = Ordinals::default().mint(Timestamp::default());
        Decider { key, name: Some(name.into()), note: None, key_name: None, credential }
    };
    let listed = quorum.approvers.iter().map(|entry| Approver::read(entry));
    let is_new = |by: &Decider| approval.signatures().all(|(_, earlier)| !by.may_be(earlier));
    listed.chain([Approver::Address(&stranger)]).map(play).find(is_new)
}
