//! The agent actor: it owns the config, the kill switch, the rate-limit counters and the balances.
//!
//! It publishes each version as an immutable snapshot. Runs judge calls against that without a
//! message, so one busy agent can use every core. It lends its counters and balances under a lock,
//! which a run holds from reading them until its record is appended.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use wal::Seq;

use super::admission::Ticket;
use super::journal::Journal;
use super::mailbox::{Mailbox, Reply};
use super::panics::deciding;
use super::{Engine, Result};
use crate::domain;
use crate::domain::agent::AgentConfig;
use crate::domain::bundle::{Bundle, CallKind, Throttle};
use crate::domain::counter::Counters;
use crate::domain::guard::{Setting, ToolCall, Toolbox};
use crate::domain::id::AgentId;
use crate::domain::json::Json;
use crate::domain::record::{Fingerprint, Scope};
use crate::domain::run::{Assessment, Context, RunEvent, SharedCaps};
use crate::domain::schema::{InvalidSchema, Schema};
use crate::domain::spending::Balances;
use crate::domain::throttle::{TokenBucket, TokenBuckets};
use crate::domain::time::Timestamp;
use crate::domain::tool_patch::patch;

pub(super) struct AgentHandle {
    published: Arc<ArcSwap<Published>>,
    mailbox: Mailbox<AgentActor>,
    totals: Mutex<AgentTotals>,
    idle_checked_at: Mutex<Timestamp>,
}

pub(super) struct AgentActor {
    pub published: Arc<ArcSwap<Published>>,
    pub journal: Journal,

    buckets: TokenBuckets,
}

pub(super) struct Published {
    pub config: AgentConfig,
    /// The record that made this version.
    pub seq: Seq,
    /// Compiled when first needed, so that start-up does not wait for every agent's schemas.
    pub toolbox: Arc<OnceLock<Toolbox>>,
    shadow: OnceLock<Toolbox>,
    bundle: OnceLock<(Arc<Bundle>, Arc<str>)>,
    input_schema: OnceLock<Result<Schema, InvalidSchema>>,
}

/// What all of an agent's runs count in.
#[derive(Default)]
pub(super) struct AgentTotals {
    pub counters: Counters,
    pub balances: Balances,
    /// The latest record that changed them.
    pub seq: Seq,
}

impl AgentTotals {
    /// Takes an event that record `seq` holds.
    pub fn apply(&mut self, event: &RunEvent, seq: Seq, now: Timestamp) {
        match event {
            RunEvent::SlotTaken(slot) => self.counters.take(slot, now),
            RunEvent::SlotReturned(slot) => self.counters.give_back(slot),
            RunEvent::Booked(entry) => self.balances.enter(&entry.0, entry.1, now),
            _ => return,
        }
        self.seq = self.seq.max(seq);
    }
}

impl AgentHandle {
    pub fn new(config: AgentConfig, totals: AgentTotals, buckets: TokenBuckets) -> Arc<Self> {
        let journal = Journal::reopened(Scope::Agent(config.agent.id));
        let published = Published::new(config, 0, Arc::default());
        let published = Arc::new(ArcSwap::from_pointee(published));
        let actor = AgentActor { published: published.clone(), journal, buckets };
        Arc::new(Self {
            published,
            mailbox: Mailbox::new(actor),
            totals: Mutex::new(totals),
            idle_checked_at: Mutex::default(),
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

    /// The error is the wait for a token. One that is taken is never given back.
    pub async fn take_token(
        &self,
        engine: &Engine,
        key: Fingerprint,
        limit: Throttle,
        now: Timestamp,
    ) -> Result<Result<TokenBucket, Duration>> {
        let take =
            async move |actor: &mut AgentActor, _: &Engine| Ok(actor.buckets.take(key, limit, now));
        self.ask(engine, Ticket::EXEMPT, take).early().await.0
    }
}

impl Published {
    pub fn new(config: AgentConfig, seq: Seq, toolbox: Arc<OnceLock<Toolbox>>) -> Self {
        let (shadow, bundle, input_schema) = Default::default();
        Self { config, seq, toolbox, shadow, bundle, input_schema }
    }

    pub fn has_budgets(&self) -> bool {
        !self.config.agent.settings.budgets.is_empty()
    }

    /// With its hash.
    pub async fn bundle(
        self: &Arc<Self>,
        engine: &Engine,
    ) -> Result<Option<(Arc<Bundle>, Arc<str>)>> {
        if let (Some(text), None) = (self.config.agent.settings.bundle.clone(), self.bundle.get()) {
            let version = self.clone();
            let compile = move || {
                version.toolbox(); // For `guarded_as`.
                version.bundle.get_or_init(|| {
                    let bundle = Bundle::reopen(&text);
                    let hash = bundle.hash().into();
                    (Arc::new(bundle), hash)
                });
            };
            engine.compute(compile).await?;
        }
        Ok(self.bundle.get().cloned())
    }

    /// The registered tool that a call's target stands for. Quick once the bundle is compiled.
    pub fn guarded_as(&self, kind: CallKind, target: &str) -> Option<&str> {
        self.toolbox().guarded_as(kind, target)
    }

    pub async fn check_input(self: Arc<Self>, engine: &Engine, input: Option<Json>) -> Result<()> {
        let Some(schema) = self.config.agent.settings.profile.input_schema.clone() else {
            return Ok(());
        };
        let check = move || {
            let schema = self.input_schema.get_or_init(|| Schema::compile(&schema));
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

    /// May compile: call it from the pool.
    pub fn toolbox(&self) -> &Toolbox {
        self.toolbox.get_or_init(|| Toolbox::reopen(self.config.tools.clone()))
    }

    /// Its tools, then its shadow's if it has one. May compile.
    pub fn toolboxes(&self) -> impl Iterator<Item = &Toolbox> {
        let shadow = self.config.agent.settings.shadow.as_ref().map(|shadow| {
            // A patch whose tool has since been removed has nothing left to try.
            self.shadow
                .get_or_init(|| Toolbox::reopen(patch(&self.config.tools, &shadow.patches, "").0))
        });
        [self.toolbox()].into_iter().chain(shadow)
    }

    pub async fn assess(
        self: &Arc<Self>,
        engine: &Engine,
        call: &ToolCall,
        setting: Setting,
    ) -> Result<Assessment> {
        let is_quick = |toolbox: Option<&Toolbox>| {
            toolbox.is_some_and(|toolbox| !toolbox.is_slow(&call.tool_name, call.args.as_ref()))
        };
        let has_shadow = self.config.agent.settings.shadow.is_some();
        if is_quick(self.toolbox.get()) && (!has_shadow || is_quick(self.shadow.get())) {
            return deciding(|| self.judge(call, setting));
        }
        let (version, call) = (self.clone(), call.clone());
        Box::pin(engine.compute(move || version.judge(&call, setting))).await
    }

    fn judge(&self, call: &ToolCall, setting: Setting) -> Assessment {
        let judge = |toolbox: &Toolbox| Assessment::from(toolbox.judge(call, setting));
        let mut assessment = judge(self.toolbox());
        assessment.shadow = self.toolboxes().nth(1).map(|shadow| Box::new(judge(shadow)));
        assessment
    }

    /// For arguments that a person has approved, or wants to. `proposed_at` picks their buckets.
    pub async fn assess_approved(
        self: &Arc<Self>,
        engine: &Engine,
        tool_name: &str,
        args: &Json,
        proposed_at: Timestamp,
    ) -> Result<Assessment> {
        let (version, tool_name, args) = (self.clone(), tool_name.to_owned(), args.clone());
        let setting = self.config.agent.setting(engine.core.options.timezone, proposed_at);
        engine
            .compute(move || {
                version.toolboxes().for_each(drop); // So that the actor finds them compiled.
                version.toolbox().judge_approved(&tool_name, &args, setting).into()
            })
            .await
    }
}
