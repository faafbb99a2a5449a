//! The host's settings that install the hook.

use std::path::Path;

use serde_json::{Value, json};

use super::event::TOOL_EVENTS;
use super::turn::TURN_EVENTS;
use super::{BLOCK, deadline};
use crate::cli::guard::Options;
use crate::cli::{CommandResult, Failure, about, terminal};

/// The host's timeout is this much later than ours, for a machine that is slow to start us.
const MARGIN_SECONDS: u64 = 15;

/// The key itself is never among them, since settings get committed.
pub fn print(options: &Options) -> CommandResult {
    let key_file = options.key_file.as_deref().map(absolute).transpose()?;
    if key_file.is_none() {
        terminal::note("With no --key-file, start Claude Code with an agent key in CHECKREIN_KEY.");
    }
    let flags = [
        ("agent", Some(options.agent.clone())),
        ("subject", options.subject.clone()),
        ("run", options.run.map(|run| run.to_string())),
        ("url", Some(options.url.to_string())),
        ("key-file", key_file),
        ("wait", Some(options.wait.to_string())),
        ("timeout", Some(options.timeout.to_string())),
    ];
    let mut command = format!("{} hook claude-code", quoted(&absolute(&std::env::current_exe()?)?));
    for (flag, value) in flags {
        command.extend(value.map(|value| format!(" --{flag}={}", quoted(&value))));
    }
    let timeout = deadline(options).as_secs() + MARGIN_SECONDS;
    let guarding = json!([{"matcher": "*", "hooks": [{
        "type": "command",
        // For a host too old to know `onFailure`, should the program be missing or killed.
        "command": format!("{command} || exit {BLOCK}"),
        "timeout": timeout,
        "onFailure": "block",
    }]}]);
    // Here exit code 2 would erase the user's prompt, or keep the model from stopping.
    let following = json!([{"hooks": [{
        "type": "command",
        "command": format!("{command} || exit 1"),
        "timeout": timeout,
    }]}]);
    let hooks = TOOL_EVENTS.map(|event| (event, guarding.clone())).into_iter();
    let hooks = hooks.chain(TURN_EVENTS.map(|event| (event, following.clone())));
    let settings = json!({"hooks": Value::from_iter(hooks)});
    format!("{settings:#}").lines().try_for_each(terminal::line)
}

fn absolute(path: &Path) -> Result<String, Failure> {
    let path = path.canonicalize().map_err(about(path))?;
    Ok(path.to_str().ok_or_else(|| about(&path)("its name is not UTF-8"))?.into())
}

/// As one word of a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-:".contains(letter);
    match word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
