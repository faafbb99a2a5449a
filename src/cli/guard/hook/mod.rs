//! `checkrein hook claude-code`.
//!
//! The host runs a tool unless its hook denies it or exits with 2. A crash, another exit code and
//! a late answer all let it through, so every denial, every failure and our own deadline exit with 2.

mod event;
mod session;
mod settings;
mod turn;

use std::fmt::Display;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use self::event::{About, BEFORE, BEFORE_SKILL_COMMAND, Event, Stage, ToolEvent};
use self::session::Session;
use super::Options;
use super::spool::Place;
use crate::cli::{CommandResult, client, terminal};
use crate::domain::id::RunId;
use crate::gate::{Backend, Denial, Holder, Permit, ToolUse, step};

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
    pub fn run(self) -> CommandResult {
        let Self::ClaudeCode(ClaudeCode { options, print_settings }) = self;
        if print_settings {
            return settings::print(&options);
        }
        std::panic::set_hook(Box::new(|panic| block(panic)));
        let deadline = deadline(&options);
        // On a thread of its own, since reading input that never ends would block this one.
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

async fn answer(options: &Options) -> CommandResult {
    let Some(Event { session, about }) = Event::read(std::io::stdin().lock())? else {
        return terminal::line(json!({}));
    };
    let session = Session::new(options, session)?;
    let ToolEvent { call, step_name, stage } = match about {
        About::Tool(event) => event,
        About::Turn(turn) => {
            session.follow(turn).await;
            return terminal::line(json!({}));
        }
    };
    let halt = match stage {
        Stage::Before => {
            let (_, permit, _place) = admit(&session, &call, &step_name)
                .await
                .unwrap_or_else(|denial| deny(BEFORE, &denial));
            session.expect_result(&call, &step_name, permit);
            None
        }
        Stage::BeforeSkillCommand => admit_and_record(&session, &call, &step_name)
            .await
            .unwrap_or_else(|denial| deny(BEFORE_SKILL_COMMAND, &denial)),
        Stage::After(step) => session.record(&call, &step_name, step).await?,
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

/// Gives the session's run with the permit, and a place to keep until the call has a step.
async fn admit(
    session: &Session,
    call: &ToolUse,
    step_name: &str,
) -> Result<(RunId, Permit, Option<Place>), Denial> {
    // Before the standing is read, so that each earlier call is counted in one or the other.
    let place = session.line_up(step_name);
    let (run, standing) = session.catch_up().await?;
    if let (Some(Place { ahead, .. }), Some(left @ 1..)) = (&place, standing.steps_left)
        && *ahead as u64 >= left
    {
        // Catching up may have halted the run, which matters more.
        session.gate.backend.standing(run).await?.refuse_if_stopped()?;
        return Err(Denial::no_step_left());
    }
    let permit = session.gate.admit(run, call, Some(&standing), &Host).await?;
    Ok((run, permit, place))
}

/// For a call whose result the host never reports, which still has to count.
async fn admit_and_record(
    session: &Session,
    call: &ToolUse,
    step_name: &str,
) -> Result<Option<Denial>, Denial> {
    let (run, permit, _place) = admit(session, call, step_name).await?;
    let step = step::of_permitted(call, &permit).to_json();
    Ok(session.gate.log(run, step_name, &step).await?)
}

/// By JSON and by exit code, since the host loses the JSON if its shell prints anything first.
fn deny(event: &str, denial: &Denial) -> ! {
    let mut answer = if denial.halts { stop(denial) } else { json!({}) };
    answer["hookSpecificOutput"] = json!({
        "hookEventName": event,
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
