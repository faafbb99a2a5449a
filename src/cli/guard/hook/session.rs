//! One run for each session, though each hook is a process of its own.
//!
//! The server knows which run that is. A private folder remembers it, to spare a search, and keeps
//! each finished call until the server has it.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::cli::Failure;
use crate::cli::client::{Object, Problem, Raw};
use crate::cli::guard::Options;
use crate::cli::guard::denial::Denial;
use crate::cli::guard::gate::{Call, Gate};
use crate::domain::json::Json;

const RUN_FILE: &str = "run";
const STEP_EXTENSION: &str = "step";
const FORGET_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct Session {
    pub gate: Gate,
    /// The run's `external_id`.
    name: String,
    /// All but the keeping of steps works without one.
    folder: Option<PathBuf>,
}

impl Session {
    pub fn new(options: &Options, id: String) -> Result<Self, Failure> {
        let identity = serde_json::json!([options.url.as_str(), options.agent, id]).to_string();
        let folder = state_folder().map(|all| all.join(hex::encode(Sha256::digest(identity))));
        Ok(Self { gate: options.gate(&options.key()?)?, name: format!("claude-code:{id}"), folder })
    }

    /// The run and its standing, once it has every step that this machine knows of. The budget and
    /// the rules depend on them.
    pub async fn catch_up(&self) -> Result<(String, Json), Denial> {
        self.gate.check_key().await.map_err(Denial::unchecked)?;
        let (run, standing) = self.find_run().await?;
        for (name, step) in self.kept_steps() {
            self.log(&run, &standing, &name, &step).await?;
        }
        Ok((run, standing))
    }

    /// Gives a denial for what follows, if the run has stopped.
    pub async fn record(&self, name: &str, step: Json) -> Result<Option<Denial>, Failure> {
        let is_kept = self.write(&step_file(name), step.text()).is_ok();
        let logged = async {
            self.gate.check_key().await?;
            let (run, standing) = self.find_run().await?;
            Ok(self.log(&run, &standing, name, &step).await?)
        };
        logged.await.map_err(|cause: Failure| {
            let fate = if is_kept { "will be recorded later" } else { "is not recorded" };
            format!("the tool has run, and {fate}: {cause}").into()
        })
    }

    async fn log(
        &self,
        run: &str,
        standing: &Json,
        name: &str,
        step: &Json,
    ) -> Result<Option<Denial>, Problem> {
        let step = Raw::of(step);
        let call = Call { tool: step.get("tool_name").text(), args: step.get("input").to_json() };
        let approval = Raw::of(standing).get("approvals").items().into_iter().find(|approval| {
            approval.get("outcome_unknown").is_true() && call.is_in(*approval, "validated_args")
        });
        let step = match approval {
            Some(approval) => Object::replacing(step, "approval_id", approval.get("id")).to_json(),
            None => step.to_json(),
        };
        let halt = self.gate.log(run, name, Raw::of(&step)).await?;
        if let Some(folder) = &self.folder {
            let _ = fs::remove_file(folder.join(step_file(name))); // Another hook may have.
        }
        Ok(halt)
    }

    async fn find_run(&self) -> Result<(String, Json), Problem> {
        let remembered =
            self.folder.as_ref().map(|folder| fs::read_to_string(folder.join(RUN_FILE)));
        if let Some(Ok(run)) = remembered {
            match self.gate.standing(&run).await {
                Ok(standing) if Raw::of(&standing).get("run").get("external_id").is(&self.name) => {
                    return Ok((run, standing));
                }
                Err(problem) if problem.may_pass() => return Err(problem),
                _ => {}
            }
        }
        // An idempotency key settles a race, but lasts a day, and a session can be resumed later.
        // The oldest run stands, so that starting another under its name escapes no halt.
        let search = || {
            let request = self.gate.api.get(&["agent-runs"]).query("external_id", &self.name);
            request.query("agent_id", &self.gate.agent).query("limit", 1)
        };
        let mut found = search().send().await?;
        if let Some(last @ 2..) = Raw::of(&found).get("pagination").get("pages").count() {
            found = search().query("page", last).send().await?;
        }
        let run = match Raw::of(&found).get("runs").items().first() {
            Some(run) => run.get("id").text(),
            None => self.gate.start_run(&self.name, "Claude Code session").await?,
        };
        if self.write(RUN_FILE, &run).is_ok() {
            forget_old_sessions();
        }
        let standing = self.gate.standing(&run).await?;
        Ok((run, standing))
    }

    /// Each with its name, oldest first.
    fn kept_steps(&self) -> Vec<(String, Json)> {
        let read = |path: PathBuf| {
            path.extension().filter(|end| *end == STEP_EXTENSION)?;
            let name = path.file_stem()?.to_str().filter(|name| hex::decode(name).is_ok())?;
            let step = Json::parse(&fs::read_to_string(&path).ok()?).ok()?;
            Some((path.metadata().ok()?.modified().ok()?, name.to_owned(), step))
        };
        let mut steps =
            Vec::from_iter(self.folder.iter().flat_map(|it| entries(it)).filter_map(read));
        steps.sort_by_key(|(written, ..)| *written);
        steps.into_iter().map(|(_, name, step)| (name, step)).collect()
    }

    /// The file appears whole, since other hooks read the folder meanwhile.
    fn write(&self, file: &str, text: &str) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        Ok(draft.persist(folder.join(file)).map(drop)?)
    }
}

fn step_file(name: &str) -> String {
    format!("{name}.{STEP_EXTENSION}")
}

fn state_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    Some(state?.join("checkrein/sessions"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A folder that still holds a step stays.
fn forget_old_sessions() {
    for folder in state_folder().iter().flat_map(|all| entries(all)) {
        let age = folder.metadata().and_then(|it| it.modified()).map(|used| used.elapsed());
        if matches!(age, Ok(Ok(age)) if age > FORGET_AFTER) {
            let _ = fs::remove_file(folder.join(RUN_FILE)).and_then(|()| fs::remove_dir(&folder));
        }
    }
}
