//! The audit log must tell the same story as the state, however a crash cut the log.

use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::audit::Action;
use checkrein::domain::budget::HaltReason;
use checkrein::domain::run::Status;
use checkrein::engine::{AuditFilter, Result};

use crate::client::Client;
use crate::model::Visible;

pub async fn check(client: &Client, seen: &Visible) -> Result<()> {
    let log = client.engine.export_audit_log(client.may(), AuditFilter::default()).await?;
    let acts = Vec::from_iter(log.all().await?.into_iter().map(|entry| entry.act));
    let count = |action, target: Option<String>| {
        let is_about = |own: &String| target.as_ref().is_none_or(|target| target == own);
        acts.iter().filter(|act| act.action == action && is_about(&act.target)).count()
    };
    // The admin key is not among those that are seen.
    let keys = count(Action::KeyCreated, None) - count(Action::KeyRevoked, None);
    assert_eq!(keys, seen.keys.len() + 1, "keys in the audit log");
    for (name, agent) in &seen.agents {
        let id = client.engine.agent_even_if_deleted(client.may(), name).await?.agent.id;
        let count = |action| count(action, Some(id.to_string()));
        let kills = count(Action::AgentKilled) - count(Action::AgentRevived);
        let lives = count(Action::AgentCreated) - count(Action::AgentDeleted);
        let expected = (usize::from(agent.killed), usize::from(!agent.deleted));
        assert_eq!((kills, lives), expected, "agent {name} in the audit log");
    }
    let known = client.known.borrow();
    for (ticket, run) in &seen.runs {
        let id = || Some(known.runs[ticket].to_string());
        let by_hand = usize::from(run.status == Status::Halted(HaltReason::Manual));
        let told = (count(Action::RunHalted, id()), count(Action::RunErased, id()));
        assert_eq!(told, (by_hand, 0), "run {ticket} in the audit log");
        for (ticket, approval) in &run.approvals {
            let denials = count(Action::Denied, Some(known.approvals[ticket].1.to_string()));
            let is_denied = approval.status == ApprovalStatus::Denied;
            assert_eq!(denials, usize::from(is_denied), "approval {ticket} in the audit log");
        }
    }
    Ok(())
}
