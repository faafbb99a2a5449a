//! Compiling within the memory budget. All that is compiled is a cache: when a project needs the
//! room, it is dropped, and compiled again when it is next needed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{AgentHandle, Published};
use crate::domain::guard::{Rules, SuppliedSchemas, ToolSchema, Toolbox};
use crate::domain::id::ProjectId;
use crate::domain::time::Timestamp;
use crate::engine::{Engine, Error, Result};
use crate::memory::{MemoryFull, Use};

/// Finding that something does not fit is slow, so the calls that waited get the same answer.
const REFUSAL_STANDS_FOR: Duration = Duration::from_secs(1);

/// Compiled when first needed, so that start-up and timers compile nothing.
pub(super) struct LazyRules {
    rules: OnceCell<Rules>,
    refusal: LastRefusal,
}

/// The schemas that a run has brought.
pub(in crate::engine) struct RunSchemas {
    given: Arc<[ToolSchema]>,
    pub bytes: usize,
    compiled: ArcSwapOption<SuppliedSchemas>,
    refusal: LastRefusal,
}

#[derive(Default)]
struct LastRefusal(Mutex<Option<(Timestamp, MemoryFull)>>);

impl LastRefusal {
    async fn or_compile<T: Send + 'static>(
        &self,
        engine: &Engine,
        project: ProjectId,
        work: impl Fn() -> T + Send + 'static,
    ) -> Result<T> {
        let (last, now) = (*self.0.lock(), engine.now());
        let stands = |at: Timestamp| at <= now && now.since(at) < REFUSAL_STANDS_FOR;
        if let Some((_, full)) = last.filter(|(at, _)| stands(*at)) {
            return Err(full.into());
        }
        let compiled = engine.compile(project, work).await;
        if let Err(Error::MemoryFull(full)) = compiled {
            *self.0.lock() = Some((engine.now(), full));
        }
        compiled
    }
}

impl LazyRules {
    /// With a number that no other has, so that no history outlives the rules that made it.
    pub fn numbered() -> (Arc<Self>, u64) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let rules = Self { rules: OnceCell::new(), refusal: LastRefusal::default() };
        (Arc::new(rules), NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Published {
    pub fn has_compiled_rules(&self) -> bool {
        self.rules.rules.initialized()
    }

    pub fn rules(&self) -> &Rules {
        self.rules.rules.get().expect("`compile_rules` comes first")
    }

    pub async fn compile_rules(self: &Arc<Self>, engine: &Engine) -> Result<&Rules> {
        let (own, LazyRules { rules, refusal }) = (self.clone(), &*self.rules);
        let work = move || {
            let (config, known) = (&own.config, own.toolbox.get().cloned());
            let tools = known.unwrap_or_else(|| {
                Toolbox::reopen(config.tools.clone(), config.agent.settings.policies.clone()).into()
            });
            Rules::compile(config, tools, own.calendar)
        };
        let compiling = || refusal.or_compile(engine, self.config.agent.project, work);
        let rules = rules.get_or_try_init(compiling).await?;
        self.toolbox.get_or_init(|| rules.enforced.tools().clone());
        Ok(rules)
    }

    fn holds_compiled(&self) -> bool {
        self.toolbox.get().is_some() || self.input_schema.get().is_some()
    }
}

impl RunSchemas {
    pub async fn compiled(
        &self,
        engine: &Engine,
        project: ProjectId,
    ) -> Result<Arc<SuppliedSchemas>> {
        if let Some(compiled) = self.compiled.load_full() {
            return Ok(compiled);
        }
        let given = self.given.clone();
        let compiling =
            self.refusal.or_compile(engine, project, move || SuppliedSchemas::compile(&given));
        let compiled = Arc::new(Box::pin(compiling).await?);
        self.compiled.store(Some(compiled.clone()));
        Ok(compiled)
    }
}

impl AgentHandle {
    pub fn keep_run_schemas(
        &self,
        given: Arc<[ToolSchema]>,
        compiled: Option<Arc<SuppliedSchemas>>,
    ) -> Arc<RunSchemas> {
        let (bytes, refusal) = (given.iter().map(ToolSchema::weight).sum(), LastRefusal::default());
        let schemas = Arc::new(RunSchemas { given, bytes, compiled: compiled.into(), refusal });
        let mut all = self.run_schemas.lock();
        if all.len() == all.capacity() {
            all.retain(|own| own.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        all.push(Arc::downgrade(&schemas));
        schemas
    }

    fn drop_run_schemas(&self) {
        self.declared.forget();
        let all = Vec::from_iter(self.run_schemas.lock().iter().filter_map(Weak::upgrade));
        all.iter().for_each(|schemas| schemas.compiled.store(None));
    }

    /// Publishes the same version with nothing compiled. Calls under way finish with what they have.
    fn drop_rules(&self) {
        self.published.rcu(|current| match current.holds_compiled() {
            false => current.clone(),
            true => {
                let Published { config, seq, server_timezone, calendar, .. } = &**current;
                let bare = Published::new(config.clone(), *server_timezone, *calendar);
                Arc::new(Published { seq: *seq, ..bare })
            }
        });
    }
}

impl Engine {
    /// Runs `work` in the pool, and charges what it compiles to the project. It may run twice.
    pub(in crate::engine) async fn compile<T: Send + 'static>(
        &self,
        project: ProjectId,
        work: impl Fn() -> T + Send + 'static,
    ) -> Result<T> {
        let (engine, account) = (self.clone(), self.memory_of(project));
        let attempts = move || {
            account.compile(&work).or_else(|full| {
                let small = account.most(Use::Compiled) / 8;
                match engine.drop_compiled(project, || account.used_for(Use::Compiled) > small) {
                    true => account.compile(&work),
                    false => Err(full),
                }
            })
        };
        Ok(self.compute(attempts).await??)
    }

    /// Drops a project's compiled things while it `holds_much`, its agents' rules last. Gives
    /// whether it did at first.
    pub(in crate::engine) fn drop_compiled(
        &self,
        project: ProjectId,
        holds_much: impl Fn() -> bool,
    ) -> bool {
        if !holds_much() {
            return false;
        }
        let mut agents = self.core.directory.agents();
        agents.retain(|agent| agent.published().config.agent.project == project);
        self.core.catalog.schemas.forget(project);
        agents.iter().for_each(|agent| agent.drop_run_schemas());
        agents.iter().take_while(|_| holds_much()).for_each(|agent| agent.drop_rules());
        true
    }
}
