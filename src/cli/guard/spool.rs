//! Calls that have run, kept on this machine until Checkrein has them.
//!
//! Each run has a private folder, with its id and a file for each step. A step's name is its
//! idempotency key, so any number of processes may deliver it. A call that has been allowed and has
//! not ended is an open step, which is not delivered until it is closed.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::{Gate, digest};
use crate::cli::client::Raw;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::gate::{Denial, Problem};

const RUN_FILE: &str = "run";
const STEP_EXTENSION: &str = "step";
const OPEN_EXTENSION: &str = "open";
const PLACE_EXTENSION: &str = "place";
const FORGET_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct Spool {
    /// A user with no home has none, and nothing is kept.
    folder: Option<PathBuf>,
}

/// A call's place in line for the run's steps, kept while it is being judged.
pub struct Place {
    /// The calls that came before it, and that Checkrein may not have counted yet.
    pub ahead: usize,
    /// Locked, so that one which a killed process leaves behind can be told apart.
    _file: NamedTempFile,
}

impl Spool {
    /// For the run with this `external_id`.
    pub fn of(gate: &Gate, run_name: &str) -> Self {
        let name = format!("{}-{}", owner(gate), digest(run_name));
        Self { folder: state_folder().map(|all| all.join(name)) }
    }

    pub fn run(&self) -> Option<RunId> {
        fs::read_to_string(self.folder.as_ref()?.join(RUN_FILE)).ok()?.parse().ok()
    }

    pub fn remember_run(&self, run: RunId) -> io::Result<()> {
        self.write(RUN_FILE, &run.to_string())
    }

    /// `name` is hexadecimal.
    pub fn keep(&self, name: &str, step: &Json) -> io::Result<()> {
        self.write(&step_file(name), step.text())
    }

    /// `step` is what to record if the call turns out to have no result.
    pub fn open(&self, name: &str, step: &Json) -> io::Result<()> {
        self.write(&format!("{name}.{OPEN_EXTENSION}"), step.text())
    }

    pub fn open_step(&self, name: &str) -> Option<Json> {
        Some(read_step(&self.open_path(name)?)?.1)
    }

    pub fn forget_open(&self, name: &str) {
        if let Some(path) = self.open_path(name) {
            let _ = fs::remove_file(path); // Another process may have.
        }
    }

    /// Makes the open steps that `has_ended` picks ready to deliver.
    pub fn close(&self, has_ended: impl Fn(&str, Raw) -> bool) {
        for path in self.paths(OPEN_EXTENSION) {
            if let Some((name, step)) = read_step(&path)
                && has_ended(name, Raw::of(&step))
            {
                let closed = path.with_file_name(step_file(&closed_name(name)));
                let _ = fs::rename(&path, closed); // Another process may have.
            }
        }
    }

    pub fn line_up(&self, name: &str) -> io::Result<Place> {
        let folder = self.made_folder()?;
        let one_at_a_time = File::open(folder)?;
        one_at_a_time.lock()?;
        let is_kept = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock().is_err());
        let (kept, left): (Vec<_>, Vec<_>) = self.paths(PLACE_EXTENSION).partition(is_kept);
        left.iter().for_each(|path| drop(fs::remove_file(path)));
        // In the order that a call goes through them, so that one which moves on is still seen.
        let later = [OPEN_EXTENSION, STEP_EXTENSION].into_iter().flat_map(|end| self.paths(end));
        let name_of = |path: PathBuf| Some(path.file_prefix()?.to_owned());
        let mut names = BTreeSet::from_iter(kept.into_iter().chain(later).filter_map(name_of));
        names.retain(|other| other != name);
        let (start, end) = (format!("{name}."), format!(".{PLACE_EXTENSION}"));
        let file = tempfile::Builder::new().prefix(&start).suffix(&end).tempfile_in(folder)?;
        file.as_file().lock()?;
        Ok(Place { ahead: names.len(), _file: file })
    }

    pub fn has_steps(&self) -> bool {
        self.paths(STEP_EXTENSION).next().is_some()
    }

    fn open_path(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name).with_extension(OPEN_EXTENSION))
    }

    /// Records a step, kept or not. Gives a denial for what follows, if the run has stopped.
    pub async fn deliver(
        &self,
        gate: &Gate,
        run: RunId,
        name: &str,
        step: &Json,
    ) -> Result<Option<Denial>, Problem> {
        let halt = gate.log(run, name, step).await?;
        self.forget(name);
        Ok(halt)
    }

    pub fn forget(&self, name: &str) {
        if let Some(folder) = &self.folder {
            let _ = fs::remove_file(folder.join(step_file(name))); // Another process may have.
        }
    }

    /// Oldest first.
    pub async fn deliver_all(&self, gate: &Gate, run: RunId) -> Result<(), Problem> {
        let mut paths = Vec::from_iter(self.paths(STEP_EXTENSION));
        paths.sort_by_cached_key(|path| (modified(path), path.clone()));
        for (name, step) in paths.iter().filter_map(|path| read_step(path)) {
            self.deliver(gate, run, name, &step).await?;
        }
        Ok(())
    }

    pub fn remove_if_empty(&self) {
        if let Some(folder) = &self.folder
            && !self.has_steps()
        {
            let left = self.paths(OPEN_EXTENSION).chain(self.paths(PLACE_EXTENSION));
            left.for_each(|path| drop(fs::remove_file(path)));
            let _ = fs::remove_file(folder.join(RUN_FILE)).and_then(|()| fs::remove_dir(folder));
        }
    }

    fn paths(&self, extension: &'static str) -> impl Iterator<Item = PathBuf> {
        let paths = self.folder.iter().flat_map(|folder| entries(folder));
        paths.filter(move |path| path.extension().is_some_and(|end| end == extension))
    }

    fn made_folder(&self) -> io::Result<&Path> {
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other("HOME is not set"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        Ok(folder)
    }

    /// The file appears whole, since other processes read the folder meanwhile.
    fn write(&self, file: &str, text: &str) -> io::Result<()> {
        let folder = self.made_folder()?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        Ok(draft.persist(folder.join(file)).map(drop)?)
    }
}

/// Delivers what earlier sessions of this agent left behind, and forgets those long idle. It fails
/// only if another try may help: steps that are refused stay, for a key that may record them.
pub async fn sweep(gate: &Gate) -> Result<(), Problem> {
    let owner = owner(gate);
    for folder in state_folder().iter().flat_map(|all| entries(all)) {
        let is_ours =
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&owner));
        let idle = modified(&folder).and_then(|used| used.elapsed().ok());
        let spool = Spool { folder: Some(folder) };
        if is_ours
            && let Some(run) = spool.run()
            && let Err(problem) = spool.deliver_all(gate, run).await
            && problem.may_pass
        {
            return Err(problem);
        }
        if idle > Some(FORGET_AFTER) {
            spool.remove_if_empty();
        }
    }
    Ok(())
}

/// So that no step goes to another server than the one that allowed its call.
fn owner(gate: &Gate) -> String {
    digest(&gate.backend.api.link(&gate.backend.agent))
}

/// A closed step has a name of its own, so that a result which comes after all is recorded too.
pub fn closed_name(name: &str) -> String {
    digest(name)
}

fn step_file(name: &str) -> String {
    format!("{name}.{STEP_EXTENSION}")
}

fn read_step(path: &Path) -> Option<(&str, Json)> {
    let name = path.file_stem()?.to_str().filter(|name| hex::decode(name).is_ok())?;
    Some((name, Json::parse(&fs::read_to_string(path).ok()?).ok()?))
}

fn state_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    Some(state?.join("checkrein/runs"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}
