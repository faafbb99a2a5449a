//! `checkrein hook claude-code`.
//!
//! The host runs a tool unless its hook denies it or exits with 2. A crash, another exit code and
//! a late answer all let it through, so every denial, every failure and our own deadline exit with 2.

mod event;
mod session;
mod settings;

use std::fmt::Display;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use self::event::Event;
use self::session::Session;
use super::Options;
use super::denial::Denial;
use super::gate::{Call, Holder};
use crate::cli::client::{self, Raw};
use crate::cli::{Outcome, terminal};

const BLOCK: i32 = 2;

#[derive(Subcommand)]
pub enum Hook {
    /// Check each tool call of a Claude Code session before it runs, and record it afterwards
    ClaudeCode(ClaudeCode),
}

#[derive(Args)]
pub struct ClaudeCode {
    #[command(flatten)]
    options: Options,
    /// Print the settings that install this hook, to merge into .claude/settings.json
    #[arg(long)]
    print_settings: bool,
}

impl Hook {
    pub fn run(self) -> Outcome {
        let Self::ClaudeCode(ClaudeCode { options, print_settings }) = self;
        if print_settings {
            return settings::print(&options);
        }
        std::panic::set_hook(Box::new(|panic| block(panic)));
        let deadline = deadline(&options);
        // A thread, since input that never ends blocks this one.
        std::thread::spawn(move || {
            std::thread::sleep(deadline);
            block(format_args!("there was no decision within {} seconds", deadline.as_secs()));
        });
        client::block_on(answer(&options)).map_err(|failure| block(failure))
    }
}

fn deadline(options: &Options) -> Duration {
    Duration::from_secs(options.wait + options.timeout)
}

/// The host shows the model what is written here.
fn block(cause: impl Display) -> ! {
    terminal::note(format_args!(
        "The Checkrein hook failed: {cause}. No tool runs until it works again. Do not work \
         around this; tell the user."
    ));
    std::process::exit(BLOCK)
}

async fn answer(options: &Options) -> Outcome {
    let open = |id| Session::new(options, id);
    let halt = match Event::read(std::io::stdin().lock())? {
        Event::Before { session, call } => match before(&open(session)?, &call).await {
            Ok(()) => None,
            Err(denial) => deny(&denial),
        },
        Event::After { session, name, step } => open(session)?.record(&name, &step).await?,
        Event::Other => None,
    };
    // Never "allow", which would skip the user's own permission prompt.
    terminal::line(halt.as_ref().map_or_else(|| json!({}), stop))
}

/// Some versions of the host ignore a hook's `updatedInput` and run the original, so an edit goes
/// back to the model instead.
struct Host;

impl Holder for Host {
    const CAN_EDIT: bool = false;
}

async fn before(session: &Session, call: &Call) -> Result<(), Denial> {
    let (run, standing) = session.catch_up().await?;
    session.gate.admit(&run, call, Some(Raw::of(&standing)), &Host).await.map(drop)
}

/// By JSON and by exit code, since the host loses the JSON if its shell prints anything first.
fn deny(denial: &Denial) -> ! {
    let mut answer = if denial.halts { stop(denial) } else { json!({}) };
    answer["hookSpecificOutput"] = json!({
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": denial.message,
    });
    let _ = terminal::line(answer); // The exit code is enough.
    terminal::note(denial);
    std::process::exit(BLOCK)
}

fn stop(denial: &Denial) -> Value {
    json!({"continue": false, "stopReason": denial.message})
}
