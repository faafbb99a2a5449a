//! Metrics of spend, budgets and waiting approvals. Only a project's own keys see its agents' names.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::MutexGuard;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::domain::access::{May, Oversee};
use crate::domain::approval::ApprovalStatus;
use crate::domain::budget::Cost;
use crate::domain::id::{AgentId, ProjectId};
use crate::domain::money::Money;
use crate::domain::spending::{SharedBudget, Standing, standings};
use crate::domain::time::Timestamp;
use crate::engine::agent::AgentHandle;
use crate::engine::{ApprovalFilter, Engine, Grain, Window};
use crate::store::{self, View};

/// Anyone may scrape, so scrapes within this time share one reading.
const REUSED_FOR: Duration = Duration::from_secs(1);
/// The other metrics matter most when the server is too busy for these.
const PATIENCE: Duration = Duration::from_secs(2);
/// The rest are summed under an empty name.
const AGENTS_NAMED: usize = 200;

/// The latest reading, and when it was finished.
#[derive(Default)]
pub(in crate::engine) struct Readings(Arc<tokio::sync::Mutex<(Timestamp, Arc<[AgentUsage]>)>>);

struct AgentUsage {
    project: ProjectId,
    name: String,
    today: Cost,
    waiting: u64,
    /// The share that is spent of each budget, or of its most used subject's.
    budgets: Vec<(SharedBudget, f64)>,
}

/// Prometheus has only floats.
fn dollars(amount: Money) -> f64 {
    amount.to_string().parse().unwrap_or(f64::NAN)
}

fn share_spent(Standing { budget, balance, .. }: &Standing) -> f64 {
    let share = |spent: f64, cap: f64| if cap > 0.0 { spent / cap } else { 1.0 };
    let tokens = budget.caps.tokens.map(|cap| share(balance.spent.tokens as f64, cap as f64));
    let usd = budget.caps.usd.map(|cap| share(dollars(balance.spent.usd), dollars(cap)));
    tokens.into_iter().chain(usd).fold(0.0, f64::max)
}

impl AgentUsage {
    fn most_used(&self) -> f64 {
        self.budgets.iter().map(|(_, share)| *share).fold(0.0, f64::max)
    }
}

fn read(
    view: &View,
    agents: &[Arc<AgentHandle>],
    now: Timestamp,
) -> Result<Arc<[AgentUsage]>, store::Error> {
    let waiting = |project, agent| {
        let filter =
            ApprovalFilter { agent, status: Some(ApprovalStatus::Pending), ..Default::default() };
        view.approval_ordinals(project, filter, Window { skip: 0, take: 0 }).map(|page| page.total)
    };
    let (mut has_waiting, mut today) = (HashMap::default(), HashMap::<AgentId, Cost>::default());
    let mut all = Vec::new();
    for handle in agents {
        let published = handle.published();
        let (agent, project) = (&published.config.agent, published.config.agent.project);
        if let std::collections::hash_map::Entry::Vacant(unread) = has_waiting.entry(project) {
            unread.insert(waiting(project, None)? > 0);
            let rows = view
                .activity(project, Grain::Day, Grain::Day.floor(now)..Timestamp::MAX)?
                .into_iter();
            today.extend(rows.map(|row| {
                (row.agent, Cost { tokens: row.activity.tokens, usd: row.activity.usd })
            }));
        }
        let lock = || MutexGuard::map(handle.totals(), |totals| &mut totals.balances);
        let used = |budget: &SharedBudget| {
            let each = standings(lock, &[*budget], None, published.calendar, now);
            (*budget, each.iter().map(share_spent).fold(0.0, f64::max))
        };
        let budgets = agent.settings.budgets.iter().filter(|_| !agent.settings.deleted);
        let usage = AgentUsage {
            project,
            name: agent.settings.name.clone(),
            today: today.get(&agent.id).copied().unwrap_or_default(),
            waiting: if has_waiting[&project] { waiting(project, Some(agent.id))? } else { 0 },
            budgets: budgets.map(used).collect(),
        };
        let is_idle = usage.waiting == 0 && usage.today == Cost::default();
        all.extend((!(agent.settings.deleted && is_idle)).then_some(usage));
    }
    // Those that most need watching keep their names.
    let urgency = |own: &AgentUsage| ((own.most_used() * 100.0) as u64, own.waiting, own.today.usd);
    all.sort_by_cached_key(|own| (Reverse(urgency(own)), own.name.clone()));
    Ok(all.into())
}

type Level = Gauge<f64, AtomicU64>;
type Levels = Family<Vec<(&'static str, String)>, Level>;

impl Engine {
    async fn read_usage(&self) -> Option<Arc<[AgentUsage]>> {
        let mut latest = self.core.metrics.usage.0.clone().lock_owned().await;
        let (engine, now) = (self.clone(), self.now());
        if latest.0 <= now && now.since(latest.0) < REUSED_FOR {
            return Some(latest.1.clone());
        }
        // The lock goes with the work, so a scraper that gives up does not start a second reading.
        let reading = self.read(move |view| {
            let all = read(view, &engine.core.directory.agents(), now)?;
            *latest = (engine.now(), all.clone());
            Ok(all)
        });
        reading.await.ok()
    }

    /// Adds the whole server's totals, and for a `caller` those of each agent of its project.
    pub async fn register_usage_metrics(
        &self,
        registry: &mut Registry,
        caller: Option<May<Oversee>>,
    ) {
        let Ok(Some(all)) = tokio::time::timeout(PATIENCE, self.read_usage()).await else { return };
        let today = all.iter().fold(Cost::default(), |sum, own| sum.plus(own.today));
        let most_used = all.iter().map(AgentUsage::most_used).fold(0.0, f64::max);
        let waiting: u64 = all.iter().map(|own| own.waiting).sum();
        for (name, help, value) in [
            ("spend_today_usd", "Dollars spent since midnight UTC", dollars(today.usd)),
            ("spend_today_tokens", "Tokens used since midnight UTC", today.tokens as f64),
            ("budget_use_max_ratio", "The share spent of the most used shared budget", most_used),
            ("approvals_waiting", "Pending approvals", waiting as f64),
            (
                "deliveries_owed",
                "Pending notifications and webhooks",
                self.deliveries_owed(None) as f64,
            ),
        ] {
            let level = Level::default();
            level.set(value);
            registry.register(name, help, level);
        }
        let Some(caller) = caller else { return };
        let [usd, tokens, waiting, budgets] = std::array::from_fn(|_| Levels::default());
        for (place, own) in all.iter().filter(|own| own.project == caller.project).enumerate() {
            let agent =
                ("agent", if place < AGENTS_NAMED { own.name.clone() } else { String::new() });
            let labels = vec![agent.clone()];
            usd.get_or_create(&labels).inc_by(dollars(own.today.usd));
            tokens.get_or_create(&labels).inc_by(own.today.tokens as f64);
            waiting.get_or_create(&labels).inc_by(own.waiting as f64);
            for (budget, share) in &own.budgets {
                let per = if budget.per_subject { "subject" } else { "agent" };
                let labels = vec![
                    agent.clone(),
                    ("period", budget.period.name().into()),
                    ("per", per.into()),
                ];
                let level = budgets.get_or_create(&labels);
                level.set(share.max(level.get()));
            }
        }
        registry.register("agent_spend_today_usd", "Dollars spent since midnight UTC", usd);
        registry.register("agent_spend_today_tokens", "Tokens used since midnight UTC", tokens);
        registry.register("agent_approvals_waiting", "Pending approvals", waiting);
        registry.register("agent_budget_use_ratio", "The share spent of a shared budget", budgets);
    }
}
