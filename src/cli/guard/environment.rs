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
        let is_ours = admin_key::VARIABLES.iter().chain(&["CHECKREIN_KEY"]).any(|it| name == *it);
        if is_ours || secrets.iter().any(|secret| value.to_string_lossy().contains(secret)) {
            command.env_remove(name);
        }
    }
    Ok(command)
}
