//! Reads the whole visible state through the engine's own methods, in the model's terms.

use std::collections::BTreeMap;

use checkrein::domain::agent::AgentConfig;
use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::delivery::DeliveryState;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{LabelledRun, Phase};
use checkrein::engine::{ApprovalFilter, Result, RunFilter, Window};

use crate::client::{Client, ticket_of};
use crate::commands::AGENTS;
use crate::model::{Agent, Approval, Run, Step, Ticket, Visible, Webhook};

/// Also teaches the client the ids whose answers a crash kept from it.
pub async fn everything(client: Client) -> Result<Visible> {
    let (mut seen, mut agent_names) = (Visible::default(), BTreeMap::new());
    for name in AGENTS {
        match client.engine.agent_even_if_deleted(client.may(), name).await {
            Err(error) if error.is_not_found() => {}
            found => {
                let config = found?;
                agent_names.insert(config.agent.id, name);
                seen.agents.insert(name.into(), agent(&config));
            }
        }
    }
    keys(&client, &mut seen).await?;
    let listed = client.engine.runs(client.may(), RunFilter::default(), Window::ALL).await?.items;
    for stored in &listed {
        let ticket = stored.labels.goal.as_deref().unwrap().parse().unwrap();
        client.known.borrow_mut().runs.insert(ticket, stored.run.id);
        let run = run(&client, stored, agent_names[&stored.run.agent]).await?;
        assert!(seen.runs.insert(ticket, run).is_none(), "run {ticket} was started twice");
    }
    for phase in Phase::ALL {
        let filter = RunFilter { phase: Some(phase), ..RunFilter::default() };
        let filtered = client.engine.runs(client.may(), filter, Window::ALL).await?.items;
        let expected = listed.iter().filter(|it| it.run.status.phase() == phase);
        assert!(filtered.iter().eq(expected), "the list of {phase:?} runs is wrong");
    }
    approvals(&client, &mut seen).await?;
    webhooks(&client, &mut seen).await?;
    Ok(seen)
}

pub fn agent(config: &AgentConfig) -> Agent {
    let limit =
        config.tools.iter().find_map(|tool| tool.policy.rate_limit.first().map(|own| own.rule));
    Agent {
        version: config.agent.version,
        killed: config.agent.settings.kill_switch,
        deleted: config.agent.settings.deleted,
        max_steps: config.agent.settings.budget.steps,
        hourly_limit: limit.unwrap().max,
    }
}

async fn keys(client: &Client, seen: &mut Visible) -> Result<()> {
    let keys = client.engine.keys(client.may()).await?;
    let mut known = client.known.borrow_mut();
    for key in keys.iter().filter(|key| !key.configured) {
        let ticket = key.name.parse().unwrap();
        known.keys.insert(ticket, key.id);
        assert!(seen.keys.insert(ticket), "key {ticket} was made twice");
    }
    for (ticket, secret) in &known.secrets {
        let works = client.engine.authenticate(secret.as_bytes()).is_some();
        assert_eq!(works, seen.keys.contains(ticket), "whether key {ticket} works");
    }
    Ok(())
}

async fn run(client: &Client, stored: &LabelledRun, agent: &str) -> Result<Run> {
    let (live, steps) = trace(client, stored.run.id).await?;
    assert_eq!(live, *stored, "the actor and the store disagree");
    let LabelledRun { run, labels } = live;
    let checkpoint = match client.engine.checkpoint(client.may(), run.id).await {
        Err(error) if error.code() == "not_found" => None,
        found => Some(ticket_of(&found?.state)),
    };
    Ok(Run {
        agent: agent.into(),
        max_steps: run.budget.steps,
        status: run.status,
        tokens: run.spent.tokens + run.late.tokens,
        updated_at: run.updated_at.millis(),
        ended_at: run.ended_at.map(|at| at.millis()),
        summary: labels.summary,
        steps,
        checkpoint,
        approvals: BTreeMap::new(),
    })
}

pub async fn trace(client: &Client, run: RunId) -> Result<(LabelledRun, Vec<Step>)> {
    let (trace, mut steps) = (client.engine.trace(client.may(), run).await?, Vec::new());
    loop {
        let page = client.engine.steps(&trace, steps.len() as u64).await?;
        if page.is_empty() {
            return Ok((trace.run, steps));
        }
        steps.extend(page.iter().map(|step| Step {
            ticket: ticket_of(step.report.input.as_ref().unwrap()),
            at: step.at.millis(),
            late: step.late,
        }));
    }
}

async fn approvals(client: &Client, seen: &mut Visible) -> Result<()> {
    for status in ApprovalStatus::ALL {
        let filter = ApprovalFilter { status: Some(status), ..ApprovalFilter::default() };
        for found in client.engine.approvals(client.may(), filter, Window::ALL).await?.items {
            assert_eq!(found.status(), status, "an approval is in the wrong list");
            let mut known = client.known.borrow_mut();
            let run: Ticket = *known.runs.iter().find(|(_, id)| **id == found.run).unwrap().0;
            known.approvals.insert(ticket_of(&found.args), (run, found.id));
            let approval = Approval {
                status,
                asked_at: found.created_at.millis(),
                claimed: found.progress.claimed_at.is_some(),
                logged: found.progress.logged,
                webhooks: BTreeMap::new(),
            };
            let run = seen.runs.get_mut(&run).expect("an approval's run is listed");
            run.approvals.insert(ticket_of(&found.args), approval);
        }
    }
    Ok(())
}

async fn webhooks(client: &Client, seen: &mut Visible) -> Result<()> {
    for delivery in client.engine.deliveries(client.may(), None, None, Window::ALL).await?.items {
        let known = client.known.borrow();
        let (asked, (run, _)) = known
            .approvals
            .iter()
            .find(|(_, (_, id))| Some(*id) == delivery.topic.approval())
            .unwrap();
        let delivered_at = match delivery.state {
            DeliveryState::Delivered(at) => Some(at.millis()),
            DeliveryState::Pending { .. } | DeliveryState::Failed(_) => None,
        };
        let run = seen.runs.get_mut(run).expect("a webhook's run is listed");
        let webhook = Webhook { attempts: delivery.attempt_count, delivered_at };
        run.approvals.get_mut(asked).unwrap().webhooks.insert(delivery.topic.name(), webhook);
    }
    Ok(())
}
