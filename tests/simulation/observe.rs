//! Reads the whole visible state through the engine's own methods, in the model's terms.

mod audit;

use std::collections::BTreeMap;

use checkrein::domain::access::{Caller, Role};
use checkrein::domain::agent::AgentConfig;
use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::budget::{self, Budget, Cost};
use checkrein::domain::delivery::DeliveryState;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{LabelledRun, Phase};
use checkrein::engine::{ApprovalFilter, Result, RunFilter, Window};

use crate::client::{Client, ticket_of};
use crate::commands::{AGENTS, SUBJECTS};
use crate::model::{
    Account, Agent, Approval, Balance, Caps, Hold, RESOLVED, Run, Spend, Step, Ticket, Visible,
    Webhook, plain,
};

/// The part of a reading that depends on the time: halting orphans, and today's books.
pub async fn present(client: Client) -> Result<BTreeMap<Account, Balance>> {
    let running = RunFilter { phase: Some(Phase::Running), ..RunFilter::default() };
    for LabelledRun { run, .. } in
        client.engine.runs(client.may(), running, Window::ALL).await?.all().await?
    {
        if run.parent().is_some() {
            checkpoint(&client, run.id).await?; // Any message would do.
        }
    }
    let mut books = BTreeMap::new();
    for (agent, subject) in AGENTS.iter().flat_map(|agent| SUBJECTS.map(|it| (agent, it))) {
        match balances(&client, agent, subject).await {
            Err(error) if error.is_not_found() => {}
            found => books.extend(found?),
        }
    }
    Ok(books)
}

pub async fn balances(
    client: &Client,
    agent: &str,
    subject: &str,
) -> Result<Vec<(Account, Balance)>> {
    let standings = client.engine.spend(client.may(), agent, Some(subject.into())).await?;
    let balances = standings.into_iter().map(|it| {
        let balance = Balance { spent: spend(it.balance.spent), held: spend(it.balance.held) };
        (Account::at(agent, it.subject.as_deref(), it.starts_at.millis()), balance)
    });
    Ok(balances.collect())
}

fn spend(spend: impl Into<budget::Spend>) -> Spend {
    let budget::Spend { steps, tokens, usd } = spend.into();
    Spend { steps, tokens, money: usd.units() as u64 }
}

fn caps(Budget { steps, tokens, usd }: Budget) -> Caps {
    Caps { steps, tokens, money: usd.map(|usd| usd.units() as u64) }
}

/// The rest. Also teaches the client the ids whose answers a crash kept from it.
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
    let listed =
        client.engine.runs(client.may(), RunFilter::default(), Window::ALL).await?.all().await?;
    let ticket_of = |it: &LabelledRun| it.labels.goal.as_deref().unwrap().parse().unwrap();
    client.known.borrow_mut().runs.extend(listed.iter().map(|it| (ticket_of(it), it.run.id)));
    for stored in &listed {
        let ticket: Ticket = ticket_of(stored);
        let run = run(&client, stored, agent_names[&stored.run.agent]).await?;
        assert!(seen.runs.insert(ticket, run).is_none(), "run {ticket} was started twice");
    }
    for phase in Phase::ALL {
        let filter = RunFilter { phase: Some(phase), ..RunFilter::default() };
        let filtered = client.engine.runs(client.may(), filter, Window::ALL).await?.all().await?;
        let expected = listed.iter().filter(|it| it.run.status.phase() == phase);
        assert!(filtered.iter().eq(expected), "the list of {phase:?} runs is wrong");
    }
    approvals(&client, &mut seen).await?;
    webhooks(&client, &mut seen).await?;
    audit::check(&client, &seen).await?;
    Ok(seen)
}

pub fn agent(config: &AgentConfig) -> Agent {
    let limit =
        config.tools.iter().find_map(|tool| tool.policy.rate_limit.first().map(|own| own.rule));
    let budget = |per_subject| {
        let mut budgets = config.agent.settings.budgets.iter();
        budgets.find(|it| it.per_subject == per_subject).map(|it| caps(it.caps)).unwrap_or_default()
    };
    Agent {
        version: config.agent.version,
        killed: config.agent.settings.kill_switch,
        deleted: config.agent.settings.deleted,
        has_shadow: config.agent.settings.shadow.is_some(),
        max_steps: config.agent.settings.budget.steps,
        hourly_limit: limit.unwrap().max,
        hourly_budget: budget(false).tokens,
        hourly_money: budget(false).money,
        subject_budget: budget(true).tokens,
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
    let (checkpoint, holds) = (checkpoint(client, run.id).await?, holds(client, run.id).await?);
    let sum = |of: fn(&Hold) -> bool| {
        holds.values().filter(|it| of(it)).fold(Spend::default(), |sum, it| sum + it.cost)
    };
    let (shares, mut known) = (run.shares(), client.known.borrow_mut());
    let sums = [shares.held, shares.lapsed].map(spend);
    assert_eq!(sums, [sum(|_| true), sum(|it| it.lapsed)], "a run and its holds disagree");
    known.met.extend(run.status.halt_reason().map(|reason| format!("a halt for {reason:?}")));
    Ok(Run {
        agent: agent.into(),
        subject: shares.subject.as_deref().map(Into::into),
        ancestors: shares.ancestors.iter().map(|id| known.ticket_of(*id)).collect(),
        has_children: shares.has_children,
        caps: caps(run.budget),
        status: plain(run.status),
        spent: spend(run.spent),
        late: spend(run.late),
        holds,
        held_below: spend(shares.held_below),
        updated_at: run.updated_at.millis(),
        ended_at: run.ended_at.map(|at| at.millis()),
        summary: labels.summary,
        steps,
        checkpoint,
        approvals: BTreeMap::new(),
    })
}

async fn checkpoint(client: &Client, run: RunId) -> Result<Option<Ticket>> {
    match client.engine.checkpoint(client.may(), run).await {
        Err(error) if error.code() == "not_found" => Ok(None),
        found => Ok(Some(ticket_of(&found?.state))),
    }
}

pub fn ticket_of_hold(cost: Cost) -> Ticket {
    spend(cost).money
}

async fn holds(client: &Client, run: RunId) -> Result<BTreeMap<Ticket, Hold>> {
    // A worker's resume could halt the run.
    let viewer = Caller { role: Role::Viewer, ..client.admin }.may()?;
    let open = client.engine.resume(viewer, run).await?.reservations.into_iter().map(|it| {
        let ticket = ticket_of_hold(it.cost);
        client.known.borrow_mut().reserved.entry(ticket).and_modify(|own| own.id = Some(it.id));
        (
            ticket,
            Hold { cost: spend(it.cost), expires_at: it.expires_at.millis(), lapsed: it.lapsed },
        )
    });
    Ok(open.collect())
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
        for found in client.engine.approvals(client.may(), filter, Window::ALL).await?.all().await?
        {
            assert_eq!(found.status(), status, "an approval is in the wrong list");
            let mut known = client.known.borrow_mut();
            let run = known.ticket_of(found.run);
            known.approvals.insert(ticket_of(&found.args), (run, found.id));
            let approval = Approval {
                status,
                asked_at: found.created_at.millis(),
                edit: (found.progress.revision > 0).then(|| ticket_of(found.current_args())),
                signers: Vec::from_iter(found.signatures().map(|(_, by)| {
                    (by.label().into(), by.note.as_ref().unwrap().parse().unwrap())
                })),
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
    let all = client.engine.deliveries(client.may(), Default::default(), Window::ALL).await?.items;
    for delivery in all.into_iter().map(|own| own.delivery) {
        let known = client.known.borrow();
        let of = delivery.topic.approval().unwrap();
        let found = known.approvals.iter().find(|(_, (_, id))| *id == of.id);
        let Some((asked, run)) =
            found.and_then(|(asked, (run, _))| Some((asked, seen.runs.get_mut(run)?)))
        else {
            assert_eq!(delivery.topic.name(), RESOLVED, "it has outlived its run");
            seen.closings_owed += usize::from(delivery.next_due().is_some());
            continue;
        };
        let delivered_at = match delivery.state {
            DeliveryState::Delivered(at) => Some(at.millis()),
            _ => None,
        };
        let webhook = Webhook { attempts: delivery.attempt_count, delivered_at };
        run.approvals.get_mut(asked).unwrap().webhooks.insert(delivery.topic.name(), webhook);
    }
    Ok(())
}
