//! A stdio MCP server, run as a child process.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::Server;
use super::lines::{Inlet, Outlet};
use crate::cli::guard::environment::without_keys;
use crate::cli::{CommandResult, Failure, about};
use crate::domain::json::Json;

/// For the server to exit by itself, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(5);

pub struct ChildServer {
    process: RefCell<Child>,
    output: Mutex<Inlet>,
    input: Outlet,
}

impl ChildServer {
    pub fn start(command_line: &[OsString], key: &str) -> Result<Self, Failure> {
        let (program, args) = (&command_line[0], &command_line[1..]);
        let mut command = without_keys(program, &[key])?;
        let command = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().map_err(about(Path::new(program)))?;
        let pipes = process.stdout.take().zip(process.stdin.take()).ok_or("it has no pipes")?;
        let (output, input) = (Inlet::new(pipes.0.into())?, Outlet::new(pipes.1.into())?);
        Ok(Self { process: process.into(), output: output.into(), input })
    }
}

impl Server for ChildServer {
    async fn send(&self, line: Vec<u8>, _schema: Option<&Json>) {
        self.input.send(line).await;
    }

    async fn next(&self) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.output.lock().await.next().await?)
    }

    async fn finish(&self) {
        self.input.close().await;
    }

    async fn stop(&self) -> CommandResult {
        let _ = timeout(GRACE, self.input.close()).await;
        for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
            if let Some(signal) = signal {
                kill_process(Pid::from_child(&self.process.borrow()), signal)?;
            }
            for _ in 0..GRACE.div_duration_f32(GLANCE) as u32 {
                let status = self.process.borrow_mut().try_wait()?;
                match status {
                    Some(status) if status.success() || signal.is_some() => return Ok(()),
                    Some(status) => {
                        return Err(format!("the MCP server ended with {status}").into());
                    }
                    None => sleep(GLANCE).await,
                }
            }
        }
        Err("the MCP server would not stop".into())
    }
}
