//! An engine on a fake disk and a fake clock, stepped for as long as each call needs.

// The tests of the format use only a part of this.
#![allow(dead_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use actix::{System, SystemRunner};
use checkrein::domain::access::{Caller, May, Permission};
use checkrein::domain::agent::AgentConfig;
use checkrein::domain::agent::Edit;
use checkrein::domain::guard::ToolCall;
use checkrein::domain::id::{ApprovalId, RunId};
use checkrein::domain::record::Idempotency;
use checkrein::domain::replay::Against;
use checkrein::domain::run::{Choice, Ending, LabelledRun, NewRun, Review, Verdict};
use checkrein::domain::step::{Report, Step};
use checkrein::domain::time::Timestamp;
use checkrein::domain::tool::{Period, RateLimit, Tool};
use checkrein::engine::ReplayPlan;
use checkrein::engine::{Engine, Listing, Machinery, Options, Result, RunFilter, Window};
use checkrein::store::{self, Durability};
use serde_json::json;
use wal::Disk;
use wal::fake::FakeDisk;

pub const AGENT: &str = "support";
pub const ADMIN_KEY: &str = "the admin key";
pub const OPENING: &str = "2026-05-04T12:00:00Z";
pub const STORE: &str = "store.redb";
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

pub struct World {
    pub engine: Engine,
    pub disk: FakeDisk,
    machinery: RefCell<Machinery>,
    admin: Option<Caller>,
    clock: Arc<AtomicU64>,
    options: Options,
    system: SystemRunner,
}

pub fn at(time: &str) -> Timestamp {
    chrono::DateTime::parse_from_rfc3339(time).unwrap().into()
}

impl World {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    /// With an agent that has the [`tools`].
    pub fn with(options: Options) -> Self {
        let world = Self::open(FakeDisk::new(1), options).unwrap();
        let edit = Edit { tools: Some(tools().into()), ..Edit::default() };
        world.wait(world.engine.save_agent(world.may(), AGENT.into(), edit, None)).unwrap();
        world
    }

    pub fn open(disk: FakeDisk, options: Options) -> Result<Self, store::Error> {
        Self::open_at(disk, options, at(OPENING))
    }

    fn open_at(disk: FakeDisk, options: Options, now: Timestamp) -> Result<Self, store::Error> {
        let (system, clock) = (System::new(), Arc::new(AtomicU64::new(now.millis())));
        let reading = clock.clone();
        let read = Arc::new(move || Timestamp::from_millis(reading.load(Relaxed)));
        let options = Options { clock: read, ..options };
        let (engine, machinery) = Engine::open_stepped(Arc::new(disk.clone()), options.clone())?;
        let machinery = RefCell::new(machinery);
        let world = Self { engine, disk, machinery, admin: None, clock, options, system };
        world.wait(world.engine.configure_admin_key(ADMIN_KEY)).unwrap();
        Ok(Self { admin: world.engine.authenticate(ADMIN_KEY.as_bytes()), ..world })
    }

    pub fn lose_power_and_restart(self) -> Self {
        Self::open_at(self.disk.lose_power(), self.options.clone(), self.engine.now()).unwrap()
    }

    pub fn restart_with(mut self, options: Options) -> Self {
        self.options = options;
        self.lose_power_and_restart()
    }

    /// What a crash leaves once the log has been idle for a moment.
    pub fn lose_power(self) -> FakeDisk {
        self.machinery.borrow_mut().idle().unwrap();
        self.disk.lose_power()
    }

    /// Folds only if `work` waits for it.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.drive(work, true)
    }

    /// As if the fold had fallen behind.
    pub fn wait_without_folding<T>(&self, work: impl Future<Output = T>) -> T {
        self.drive(work, false)
    }

    fn drive<T>(&self, work: impl Future<Output = T>, may_fold: bool) -> T {
        // If a step fails, so does the engine, and `work` says so.
        let stepping = async {
            let mut idle_turns = 0u64;
            loop {
                tokio::task::yield_now().await;
                let mut machinery = self.machinery.borrow_mut();
                idle_turns = if machinery.write().unwrap_or(false) { 0 } else { idle_turns + 1 };
                if may_fold && idle_turns % 16 == 15 && self.metric("fold_lag_records") > 0 {
                    let _ = machinery.fold(Durability::Visible);
                }
            }
        };
        self.system.block_on(async {
            tokio::select! { biased; done = work => done, never = stepping => never }
        })
    }

    pub fn snapshot(&self) {
        let mut machinery = self.machinery.borrow_mut();
        machinery.write().unwrap();
        machinery.fold(Durability::Durable).unwrap();
    }

    /// One step of the log, and one of a wipe.
    pub fn wipe(&self, bytes: usize) -> Result<checkrein::engine::WipeState, store::Error> {
        let mut machinery = self.machinery.borrow_mut();
        machinery.write()?;
        machinery.wipe(bytes)
    }

    /// As many sweeps for idle runs as that many seconds would bring.
    pub fn sweep(&self, seconds: u64) {
        self.wait_without_folding(async {
            for _ in 0..seconds {
                self.engine.unload_idle_runs();
                tokio::task::yield_now().await;
            }
        });
    }

    pub fn set_clock(&self, now: Timestamp) {
        self.clock.store(now.millis(), Relaxed);
    }

    pub fn pass(&self, span: Duration) {
        self.set_clock(self.engine.now().plus(span));
    }

    pub fn may<P: Permission>(&self) -> May<P> {
        self.admin.unwrap().may().unwrap()
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (mut registry, mut text) = (Default::default(), String::new());
        self.engine.register_metrics(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap().parse().unwrap()
    }

    pub fn edit(&self, edit: Edit) {
        self.wait(self.engine.edit_agent(self.may(), AGENT, edit, None)).unwrap();
    }

    pub fn start(&self) -> RunId {
        self.start_as(NewRun::default())
    }

    pub fn start_as(&self, new: NewRun) -> RunId {
        self.wait(self.engine.start_run(self.may(), AGENT, new, None)).unwrap().run.id
    }

    /// Gives the step's index.
    pub fn step(&self, run: RunId, text: &str) -> Result<u64> {
        Ok(self.wait(self.engine.log_step(self.may(), run, report(text), None))?.index)
    }

    pub fn step_once(&self, run: RunId, text: &str) -> Result<u64> {
        Ok(self.wait(self.engine.log_step(self.may(), run, report(text), key(text)))?.index)
    }

    pub fn guard(&self, run: RunId, tool: &str) -> Verdict {
        self.wait(self.engine.guard(self.may(), run, call(tool), None)).unwrap()
    }

    pub fn escalate(&self, run: RunId) -> ApprovalId {
        self.guard(run, "ask").stop.unwrap().approval.unwrap()
    }

    pub fn decide(&self, run: RunId, id: ApprovalId, choice: Choice) {
        let (decided_by, note) = (Some("Ana".into()), Some("seen".into()));
        let review = Review { decided_by, note, ..Review::new(choice) };
        self.wait(self.engine.decide_approval(self.may(), run, id, review, None)).unwrap();
    }

    pub fn end(&self, run: RunId) {
        self.wait(self.engine.end_run(self.may(), run, Ending::default(), None)).unwrap();
    }

    pub fn run(&self, run: RunId) -> Result<LabelledRun> {
        self.wait(self.engine.run(self.may(), run))
    }

    pub fn all<T: Send + 'static>(
        &self,
        list: impl Future<Output = Result<Listing<T>>>,
    ) -> Result<Vec<T>> {
        self.wait(async { list.await?.all().await })
    }

    pub fn runs(&self) -> Result<Vec<LabelledRun>> {
        self.all(self.engine.runs(self.may(), RunFilter::default(), Window::ALL))
    }

    pub fn steps(&self, run: RunId) -> Result<Vec<Arc<Step>>> {
        self.wait(async {
            let (trace, mut steps) = (self.engine.trace(self.may(), run).await?, Vec::new());
            loop {
                match self.engine.steps(&trace, steps.len() as u64).await? {
                    page if page.is_empty() => return Ok(steps),
                    page => steps.extend(page),
                }
            }
        })
    }

    pub fn texts(&self, run: RunId) -> Result<Vec<String>> {
        Ok(self.steps(run)?.iter().map(|step| text_of(step)).collect())
    }

    pub fn backup(&self) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
        self.wait(self.engine.back_up(self.may(), file.try_clone().unwrap()))?;
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        Ok(bytes)
    }

    /// In all of the store's tables.
    pub fn rows(&self) -> u64 {
        store::backup::check(self.backup().unwrap().as_slice()).unwrap().rows
    }
}

/// `pay` may be called once a day and `ask` needs a person. Any other name is allowed.
pub fn tools() -> [Tool; 2] {
    let tool = |name: &str| Tool::new(name.into(), json!({"type": "object"}).into());
    let mut pay = tool("pay");
    pay.policy.rate_limit =
        vec![RateLimit { max: 1, period: Period::Daily, per_subject: false }.into()];
    [pay, Tool { requires_approval: true, ..tool("ask") }]
}

pub fn unedited(config: AgentConfig) -> ReplayPlan {
    ReplayPlan { config, patches: Vec::new(), against: Against::Record }
}

pub fn call(tool: &str) -> ToolCall {
    ToolCall { tool_name: tool.into(), args: Some(json!({"order": 7}).into()), context: None }
}

pub fn report(text: &str) -> Report {
    Report { output: Some(json!(text).into()), tokens: 1, ..Report::default() }
}

pub fn text_of(step: &Step) -> String {
    let output = step.report.output.as_ref();
    output.map_or_else(String::new, |output| serde_json::from_str(output.text()).unwrap())
}

pub fn key(text: &str) -> Option<Idempotency> {
    Some(Idempotency::new(&[text.as_bytes()], &[]))
}

/// Text that does not compress.
pub fn noise(random: &mut fastrand::Rng, bytes: usize) -> String {
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files(disk: &FakeDisk) -> Files {
    let read = |name: String| {
        let file = disk.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        (name, bytes)
    };
    disk.list().unwrap().into_iter().map(read).collect()
}

pub fn disk_of(files: &Files) -> FakeDisk {
    let disk = FakeDisk::new(2);
    for (name, bytes) in files {
        let file = disk.create(name).unwrap();
        file.write_at(0, bytes).and_then(|()| file.sync()).unwrap();
    }
    disk.sync_folder().unwrap();
    disk
}

pub fn verify(disk: &FakeDisk) -> Result<store::Verified, store::Error> {
    store::verify(&(Arc::new(disk.clone()) as Arc<dyn Disk>))
}

pub fn restore(backup: &[u8], disk: &FakeDisk) -> Result<wal::Seq, store::Error> {
    store::backup::restore(backup, &(Arc::new(disk.clone()) as Arc<dyn Disk>), at(OPENING))
}
