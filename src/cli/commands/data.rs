//! Data in bulk: backups and exports from a running server, and checks of files with none.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use wal::{Disk, Folder};

use super::runs::Filter;
use crate::cli::client::{Api, Request};
use crate::cli::terminal::{self, counted, progress};
use crate::cli::{CommandResult, Exit, Failure, about};
use crate::cluster::marker;
use crate::store::backup::Contents;
use crate::store::{self, Verified};

/// The file appears only once it is whole, checked and synced, and never replaces another.
pub async fn backup(api: &Api, path: &Path) -> CommandResult {
    if path.exists() {
        return Err(about(path)("it exists already; choose a new name"));
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(about(folder))?;
    let (mut response, bar) = (api.get(&["backup"]).stream().await?, progress::transfer("Saving"));
    while let Some(piece) = response.chunk().await.map_err(cut_short(api, "backup"))? {
        draft.write_all(&piece).map_err(about(path))?;
        bar.inc(piece.len() as u64);
    }
    let bytes = draft.stream_position()?;
    draft.rewind()?;
    store::backup::check(BufReader::new(draft.as_file()))?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path).map_err(about(path))?;
    File::open(folder)?.sync_all()?;
    drop(bar);
    terminal::line(format_args!("saved {bytes} bytes to {}", path.display()))
}

pub async fn export(api: &Api, filter: &Filter) -> CommandResult {
    print_export(api, filter.request(api, &["agent-runs", "export"]).await?).await
}

pub async fn print_export(api: &Api, request: Request<'_>) -> CommandResult {
    let mut response = request.stream().await?;
    let bar = (!io::stdout().is_terminal()).then(|| progress::transfer("Exporting"));
    let mut unfinished = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(cut_short(api, "export"))? {
        if let Some(bar) = &bar {
            terminal::write(&piece)?;
            bar.inc(piece.len() as u64);
        } else {
            // A file gets every byte as it was recorded, and a terminal gets text.
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                unfinished.extend(part);
                if part.ends_with(b"\n") {
                    let line = String::from_utf8_lossy(&unfinished).replace('\t', " ");
                    terminal::line(line.trim_ascii_end())?;
                    unfinished.clear();
                }
            }
        }
        if terminal::is_closed() {
            break;
        }
    }
    Ok(())
}

fn cut_short(api: &Api, what: &str) -> impl Fn(reqwest::Error) -> Failure {
    move |error| {
        Exit::Unavailable.because(format!("the {what} was cut short: {}", api.no_answer(error)))
    }
}

pub fn restore(backup: &Path, data_dir: &Path) -> CommandResult {
    let spinner = progress::spinner("Restoring");
    // Checked first, so that damage is named as damage before any row is believed.
    let Contents { runs, steps, .. } =
        store::backup::check(open(backup)?).map_err(about(backup))?;
    let disk: Arc<dyn Disk> = Arc::new(Folder::lock(data_dir)?);
    store::backup::restore(open(backup)?, &disk, chrono::Utc::now().into())
        .map_err(about(data_dir))?;
    drop(spinner);
    terminal::line(format_args!("restored {} into {}", history(runs, steps), data_dir.display()))
}

pub fn detach(data_dir: &Path) -> CommandResult {
    data_dir.metadata().map_err(about(data_dir))?;
    let disk: Arc<dyn Disk> = Arc::new(Folder::lock(data_dir)?);
    marker::detach(&disk, chrono::Utc::now().into()).map_err(about(data_dir))?;
    terminal::line(format_args!("{} now has a log of its own", data_dir.display()))
}

pub fn verify(path: &Path) -> CommandResult {
    let spinner = progress::spinner("Verifying");
    let found = if path.metadata().map_err(about(path))?.is_dir() {
        let disk: Arc<dyn Disk> = Arc::new(Folder::lock(path)?);
        if marker::read(&*disk).map_err(about(path))?.is_some() {
            return Err(about(path)("it is a copy of data in PostgreSQL; verify a backup instead"));
        }
        let Verified { runs, steps, unfolded_records } =
            store::verify(&disk).map_err(about(path))?;
        format!(
            "{}, and {} in the log",
            history(runs, steps),
            counted(unfolded_records, "more record")
        )
    } else {
        let Contents { runs, steps, .. } =
            store::backup::check(open(path)?).map_err(about(path))?;
        format!("a whole backup of {}", history(runs, steps))
    };
    drop(spinner);
    terminal::line(format_args!("ok: {found}"))
}

fn history(runs: u64, steps: u64) -> String {
    format!("{} and {}", counted(runs, "run"), counted(steps, "step"))
}

fn open(path: &Path) -> Result<BufReader<File>, Failure> {
    Ok(BufReader::with_capacity(1 << 20, File::open(path).map_err(about(path))?))
}
