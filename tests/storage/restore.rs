//! A backup cannot know which approved calls ran after it, so a restore asks again.

use std::time::Duration;

use checkrein::domain::agent::{Edit, Endpoint, Secret};
use checkrein::domain::approval::Decider;
use checkrein::domain::execution::{Attempted, NewExecution, Submission, Submitted};
use checkrein::domain::guard::CallKind;
use checkrein::domain::id::{ApprovalId, Id, KeyId, RunId};
use checkrein::domain::run::{Choice, Review};
use checkrein::domain::step::Decision;
use checkrein::engine::Options;
use wal::fake::FakeDisk;

use crate::backup::checkrein;
use crate::support::{Expect, Launch, REFUND, Server, json, refund, supervised};
use crate::world::{AGENT, HOUR, World, key, restore, tools};

const APPROVE: Choice = Choice::Approve { edited_args: None };

fn restored(world: &World) -> World {
    let disk = FakeDisk::new(0);
    restore(&world.backup().unwrap(), &disk).unwrap();
    World::open(disk.lose_power(), Options::default()).unwrap()
}

#[test]
fn an_open_approval_is_pending_again_with_its_edit_and_a_mark() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let asked = [5, 6, 7].map(|amount| run.escalates(REFUND, refund(amount)));
    let paths: Vec<_> = (server.get("/agent-approvals").ok()["approvals"].list().iter().rev())
        .map(|approval| run.path(&format!("/approvals/{}", approval["id"].as_str().unwrap())))
        .collect();
    let [edited, pending, denied] = paths.as_slice() else { panic!("{paths:?}") };
    server.post(&format!("{edited}/approve"), json!({"args": refund(4)})).ok();
    server.post(&format!("{denied}/deny"), json!({})).ok();
    server.crash();
    server.get(edited).ok().has(json!({"status": "approved", "may_have_run": false}));
    checkrein(&server, &["backup", "saved"]).unwrap();
    server.post(&format!("{edited}/claim"), json!({})).ok();
    asked[1].approve().ok();

    checkrein(&server, &["restore", "saved", "--data-dir", "restored"]).unwrap();
    let folder = server.path("restored");
    let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir", folder.to_str().unwrap()];
    let server = Launch::default().args(&args).set("ADMIN_KEY", server.key()).start();
    let reopened = json!({"status": "pending", "may_have_run": true, "edited_args": refund(4)});
    server.get(edited).ok().has(reopened);
    server.get(pending).ok().has(json!({"status": "pending", "may_have_run": true}));
    server.get(denied).ok().has(json!({"status": "denied", "may_have_run": false}));
    let listed = checkrein(&server, &["approvals", "list"]).unwrap();
    assert_eq!(listed.matches("may already have run").count(), 2, "{listed}");
    server.post(&format!("{edited}/claim"), json!({})).refused(409, "not_approved");

    server.post(&format!("{edited}/approve"), json!({})).ok();
    server.crash();
    server.get(edited).ok().has(json!({"status": "approved", "validated_args": refund(4)}));
    server.post(&format!("{edited}/claim"), json!({})).ok();
}

#[test]
fn no_repeated_key_gets_a_grant_from_before_the_restore() {
    let world = World::new();
    let run = world.start();
    let id = world.escalate(run);
    let approve = |world: &World| {
        let review = Review::new(APPROVE);
        world.wait(world.engine.decide_approval(world.may(), run, id, review, key("yes"))).unwrap()
    };
    let claim = |world: &World| world.wait(world.engine.claim(world.may(), run, id, key("claim")));
    approve(&world);
    claim(&world).unwrap();
    let step = world.step_once(run, "a step").unwrap();

    let world = restored(&world);
    assert_eq!(claim(&world).unwrap_err().code(), "not_approved");
    assert_eq!(world.step_once(run, "a step").unwrap(), step);
    assert!(approve(&world).progress.may_have_run);
    claim(&world).unwrap();
}

#[test]
fn a_call_that_may_have_run_stays_counted_and_has_its_whole_timeout() {
    let (world, [mut pay, _]) = (World::new(), tools());
    pay.requires_approval = true;
    world.edit(Edit {
        tools: Some([pay].into()),
        approval_timeout: Some(Some(HOUR)),
        ..Edit::default()
    });
    let run = world.start();
    let id = world.guard(run, "pay").stop.unwrap().approval.unwrap();
    world.decide(run, id, APPROVE);

    world.pass(2 * HOUR);
    let (disk, now) = (FakeDisk::new(0), world.engine.now());
    let shared: std::sync::Arc<dyn wal::Disk> = std::sync::Arc::new(disk.clone());
    checkrein::store::backup::restore(world.backup().unwrap().as_slice(), &shared, now).unwrap();
    let world = World::open(disk, Options::default()).unwrap();
    world.set_clock(now);
    let approval = world.wait(world.engine.approval(world.may(), run, id, Duration::ZERO)).unwrap();
    assert_eq!(approval.next_due(), Some(now.plus(HOUR)));
    world.decide(run, id, Choice::Deny);
    assert_eq!(world.guard(run, "pay").decision(), Decision::Block);
}

/// Delivers the execution, whose worker then submits its one step.
fn attempt(world: &World, id: RunId) -> Submitted {
    let engine = &world.engine;
    world.wait(engine.wake_due_executions());
    let claim = engine.take_due_claim().unwrap();
    world.wait(engine.begin_dispatch(claim)).unwrap().unwrap();
    world.wait(engine.record_dispatch(claim, Attempted::Acked, Duration::ZERO)).unwrap();
    let signer = engine.signer(AGENT, |_| Some(true)).unwrap().with_lease(Some(claim.lease));
    let step = Submission::new(CallKind::Tool, "ask".into(), Some(json!({}).into()), true).unwrap();
    world.wait(engine.submit_step(signer, id, step)).unwrap()
}

fn awaited(answer: Submitted) -> ApprovalId {
    let Submitted::AwaitingApproval(_, Some(approval)) = answer else { panic!("{answer:?}") };
    approval
}

#[test]
fn an_execution_waits_again_for_a_step_that_was_granted_in_the_backup() {
    let world = World::new();
    let endpoint = Endpoint::new("https://agent.example/".into(), Secret("hush".into()), None);
    world.edit(Edit { endpoint: Some(endpoint), ..Edit::default() });
    let created = world.engine.create_execution(world.may(), AGENT, NewExecution::default());
    let id = world.wait(created).unwrap().run.id;
    let approval = awaited(attempt(&world, id));
    world.decide(id, approval, APPROVE);

    let waiting = restored(&world);
    assert_eq!(awaited(attempt(&waiting, id)), approval);
    waiting.decide(id, approval, APPROVE);
    assert!(matches!(attempt(&waiting, id), Submitted::Proceed(_)));

    let denied_at_once = restored(&world);
    denied_at_once.decide(id, approval, Choice::Deny);
    assert!(matches!(attempt(&denied_at_once, id), Submitted::Denied { .. }));
}

#[test]
fn a_restore_drops_signatures_since_a_denial_may_have_followed_them() {
    let (world, [_, mut ask]) = (World::new(), tools());
    ask.quorum.approvals_needed = Some(2);
    world.edit(Edit { tools: Some([ask].into()), ..Edit::default() });
    let run = world.start();
    let id = world.escalate(run);
    let sign = |world: &World, number, address: &str| {
        let (by, review) =
            (Decider::person(KeyId::from_bits(number), address, Vec::new()), Review::new(APPROVE));
        let signed =
            world.engine.decide_approval_as(world.may(), by, run, id, review, key(address));
        world.wait(signed).unwrap().is_pending()
    };
    assert!(sign(&world, 1, "ana@acme.com"));
    let world = restored(&world);
    assert!(sign(&world, 2, "bo@acme.com"));
    assert!(!sign(&world, 1, "ana@acme.com"));
}
