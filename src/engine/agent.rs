//! The agent actor: it owns the config, the kill switch, the rate-limit counters and the balances.
//!
//! It publishes each version as an immutable snapshot. Runs judge calls against that without a
//! message, so one busy agent can use every core. It lends its counters and balances under a lock,
//! which a run holds from reading them until its record is appended.

mod compiling;
mod declared;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use wal::Seq;

use self::compiling::LazyRules;
pub(super) use self::compiling::RunSchemas;
use self::declared::DeclaredSchemas;
use super::limits::admission::Ticket;
use super::mailbox::{Mailbox, Reply};
use super::storage::journal::Journal;
use super::{Engine, Result};
use crate::domain;
use crate::domain::agent::AgentConfig;
use crate::domain::conversation::GatewayLists;
use crate::domain::counter::Calendar;
use crate::domain::counter::Counters;
use crate::domain::guard::{Rules, Toolbox};
use crate::domain::id::AgentId;
use crate::domain::json::Json;
use crate::domain::record::Scope;
use crate::domain::run::{Context, RunEvent, SharedCaps};
use crate::domain::schema::{InvalidSchema, Schema};
use crate::domain::spending::Balances;
use crate::domain::time::Timestamp;
use crate::domain::zone::Zone;
use crate::memory::{Account, Charge, Use};
use crate::store::codec;

/// A balance's part of the longest name that a subject may have, which its periods share.
const SUBJECT_BYTES: usize = 96;

pub(super) struct AgentHandle {
    published: Arc<ArcSwap<Published>>,
    mailbox: Mailbox<AgentActor>,
    totals: Mutex<AgentTotals>,
    idle_checked_at: Mutex<Timestamp>,
    /// Its project's.
    pub memory: Account,
    run_schemas: Mutex<Vec<Weak<RunSchemas>>>,
    declared: DeclaredSchemas,
}

pub(super) struct AgentActor {
    pub published: Arc<ArcSwap<Published>>,
    pub journal: Journal,
    pub size: ConfigSize,
    /// For the config.
    pub charge: Charge,
}

/// Roughly the bytes of memory that a config holds.
#[derive(Clone, Copy, Default)]
pub(super) struct ConfigSize {
    agent: usize,
    tools: usize,
}

impl ConfigSize {
    /// A kill must not wait while unchanged tools are measured, so those are `known`.
    pub fn of(config: &AgentConfig, known: Option<Self>) -> Self {
        let measure = || size_of_val(&*config.tools) + 2 * codec::encode(&&*config.tools).len();
        let agent = 2 * size_of::<Published>() + 2 * codec::encode(&config.agent).len();
        Self { agent, tools: known.map_or_else(measure, |known| known.tools) }
    }

    pub fn bytes(self) -> usize {
        self.agent + self.tools
    }
}

pub(super) struct Published {
    pub config: AgentConfig,
    /// The record that made this version.
    pub seq: Seq,
    rules: Arc<LazyRules>,
    /// Equal for two versions that share their compiled rules.
    pub rules_version: u64,
    /// Kept apart, so that a change to another rule does not compile every schema again.
    toolbox: Arc<OnceLock<Arc<Toolbox>>>,
    server_timezone: Zone,
    pub calendar: Calendar,
    input_schema: OnceLock<Result<Arc<Schema>, InvalidSchema>>,
    gateway_lists: OnceLock<GatewayLists>,
}

/// What all of an agent's runs count in.
pub(super) struct AgentTotals {
    pub counters: Counters,
    pub balances: Balances,
    /// The latest record that changed them.
    pub seq: Seq,
    charge: Charge,
}

impl AgentTotals {
    pub fn new(counters: Counters, balances: Balances, memory: &Account) -> Self {
        let mut totals = Self { counters, balances, seq: 0, charge: memory.empty(Use::Counters) };
        totals.settle_charge();
        totals
    }

    /// Drops the periods that no rule or approval can ask about any more.
    pub fn forget_closed(&mut self, now: Timestamp) {
        self.counters.calendar.forget_closed(now);
        self.balances.named.forget_closed(now);
        self.balances.unnamed.forget_closed(now);
        self.settle_charge();
    }

    fn settle_charge(&mut self) {
        let Balances { named, unnamed } = &self.balances;
        let balances = named.bytes() + named.entries() * SUBJECT_BYTES + unnamed.bytes();
        self.charge.force(self.counters.bytes() + balances);
    }

    /// Takes an event that record `seq` holds.
    pub fn apply(&mut self, event: &RunEvent, seq: Seq, now: Timestamp) {
        match event {
            RunEvent::SlotTaken(slot) => self.counters.take(slot, now),
            RunEvent::SlotReturned(slot) => self.counters.give_back(slot, now),
            RunEvent::TokenTaken(bucket) => self.counters.buckets.take(*bucket),
            RunEvent::Booked(entry) => self.balances.enter(&entry.0, entry.1, now),
            _ => return,
        }
        self.seq = self.seq.max(seq);
        self.settle_charge();
    }
}

impl AgentHandle {
    pub fn new(config: AgentConfig, memory: &Account, server_timezone: Zone) -> Arc<Self> {
        let totals = AgentTotals::new(Counters::default(), Balances::default(), memory);
        let calendar = config.agent.timezone(server_timezone).into();
        Self::reopen(config, totals, server_timezone, calendar)
    }

    pub fn reopen(
        config: AgentConfig,
        totals: AgentTotals,
        server_timezone: Zone,
        calendar: Calendar,
    ) -> Arc<Self> {
        let journal = Journal::reopened(Scope::Agent(config.agent.id));
        let (memory, size) = (totals.charge.account().clone(), ConfigSize::of(&config, None));
        let mut charge = memory.empty(Use::Agents);
        charge.force(size.bytes());
        let published = Published::new(config, server_timezone, calendar);
        let published = Arc::new(ArcSwap::from_pointee(published));
        let actor = AgentActor { published: published.clone(), journal, size, charge };
        Arc::new(Self {
            published,
            mailbox: Mailbox::new(actor),
            totals: Mutex::new(totals),
            idle_checked_at: Mutex::default(),
            memory,
            run_schemas: Mutex::default(),
            declared: DeclaredSchemas::default(),
        })
    }

    pub fn published(&self) -> Arc<Published> {
        self.published.load_full()
    }

    pub fn id(&self) -> AgentId {
        self.published.load().config.agent.id
    }

    pub fn is_current(&self, version: &Arc<Published>) -> bool {
        Arc::ptr_eq(&self.published.load(), version)
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.published.load().config.agent.settings.idle_timeout
    }

    /// The check reads every running run's row, so a long timeout is checked less often.
    pub fn is_idle_check_due(&self, now: Timestamp, timeout: Duration) -> bool {
        let mut checked_at = self.idle_checked_at.lock();
        let interval = (timeout / 10).min(Duration::from_secs(60));
        let due = now < *checked_at || now.since(*checked_at) >= interval;
        if due {
            *checked_at = now;
        }
        due
    }

    pub fn ask<T: Send + 'static>(
        &self,
        engine: &Engine,
        ticket: Ticket,
        work: impl AsyncFnOnce(&mut AgentActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.mailbox.ask(engine, ticket, async move |actor, engine| {
            (work(actor, engine).await, actor.journal.last)
        })
    }

    pub fn totals(&self) -> MutexGuard<'_, AgentTotals> {
        self.totals.lock()
    }
}

impl Published {
    /// For an agent that has just been loaded or made.
    fn new(config: AgentConfig, server_timezone: Zone, calendar: Calendar) -> Self {
        let ((toolbox, input_schema), (rules, rules_version)) =
            (Default::default(), LazyRules::numbered());
        Self {
            config,
            seq: 0,
            rules,
            rules_version,
            toolbox,
            server_timezone,
            calendar,
            input_schema,
            gateway_lists: OnceLock::new(),
        }
    }

    /// The version that record `seq` made. It keeps what is compiled and has not changed.
    pub fn next(&self, config: AgentConfig, seq: Seq, compiled: Option<Toolbox>) -> Self {
        let zone = config.agent.timezone(self.server_timezone);
        let calendar = match self.config.agent.version {
            0 => zone.into(), // It is new, so it has counted nothing.
            _ => self.calendar.moved_to(zone, config.agent.updated_at),
        };
        let mut next = Self { seq, ..Self::new(config, self.server_timezone, calendar) };
        let (agent, policies) = (&next.config.agent, next.config.agent.settings.policies.clone());
        if agent.tools_version == self.config.agent.tools_version
            && policies == self.config.agent.settings.policies
        {
            next.toolbox = self.toolbox.clone();
        }
        // Another edit may have changed the half that this one did not give.
        let fits = |own: &Toolbox| *own.tools() == next.config.tools && *own.policies() == policies;
        if let Some(compiled) = compiled.filter(|own| next.toolbox.get().is_none() && fits(own)) {
            next.toolbox = Arc::new(OnceLock::from(Arc::new(compiled)));
        }
        if Rules::are_same(&self.config, &next.config) {
            (next.rules, next.rules_version) = (self.rules.clone(), self.rules_version);
        }
        next
    }

    pub fn has_budgets(&self) -> bool {
        !self.config.agent.settings.budgets.is_empty()
    }

    pub async fn check_input(self: Arc<Self>, engine: &Engine, input: Option<Json>) -> Result<()> {
        let Some(schema) = self.config.agent.settings.profile.input_schema.clone() else {
            return Ok(());
        };
        if self.input_schema.get().is_none() {
            let compiling =
                engine.compile(self.config.agent.project, move || Schema::compile(&schema));
            drop(self.input_schema.set(compiling.await?));
        }
        let check = move || {
            let schema = self.input_schema.get().expect("it has been compiled");
            let schema = schema.as_ref().map_err(ToString::to_string)?;
            let errors =
                schema.validate(&input.unwrap_or_else(Json::null)).err().unwrap_or_default();
            let errors: Vec<_> =
                errors.iter().map(|error| format!("{} {}", error.path, error.message)).collect();
            if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
        };
        let invalid = |why| {
            domain::Error::Invalid(format!("`input` fails the agent's `input_schema`: {why}"))
        };
        Ok(engine.compute(check).await?.map_err(invalid)?)
    }

    pub fn context<'a>(&'a self, engine: &'a Engine, now: Timestamp) -> Context<'a> {
        Context {
            now,
            agent: &self.config.agent,
            ids: &engine.core.ids,
            terms: &engine.core.options.terms,
            shared_caps: SharedCaps::NONE,
        }
    }
}
