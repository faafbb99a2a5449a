//! Keeping our keys from a program that we start.

use std::ffi::OsStr;
use std::process::Command;

use crate::cli::Failure;
use crate::cli::server::admin_key;

/// The command lacks the variables that hold our keys, and any other that holds one of `secrets`.
pub fn without_keys(program: &OsStr, secrets: &[&str]) -> Result<Command, Failure> {
    // Keeps the program from reading our environment and memory through /proc.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        if is_ours(&name.to_string_lossy())
            || secrets.iter().any(|secret| value.to_string_lossy().contains(secret))
        {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// The server's own secrets count too, since it may have been started from the same shell.
fn is_ours(name: &str) -> bool {
    let is_secret =
        ["_KEY", "_SECRET", "_PASSWORD", "_TOKEN"].iter().any(|end| name.ends_with(end));
    admin_key::VARIABLES.contains(&name) || name.starts_with("CHECKREIN_") && is_secret
}
