//! Running the program as if nothing stood between it and whoever started us.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::task::Poll;

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};

use crate::cli::Failure;

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
/// A terminal sends these to the program itself, and a second one often means "skip cleaning up".
const FROM_KEYBOARD: [Signal; 2] = [Signal::INT, Signal::QUIT];

pub enum Ended {
    Exited(ExitStatus),
    /// Why, and the code that a shell would give.
    Unstarted(String, i32),
}

impl Ended {
    pub fn code(&self) -> i32 {
        match self {
            Self::Exited(status) => {
                status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1)
            }
            Self::Unstarted(_, code) => *code,
        }
    }

    /// The summary of a run that has failed.
    pub fn failure(&self) -> Option<String> {
        match self {
            Self::Exited(status) if status.success() => None,
            Self::Exited(status) => Some(format!("The program ended with {status}.")),
            Self::Unstarted(why, _) => Some(why.clone()),
        }
    }
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From now on these signals do not end this process.
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_signals();
        let heard = PASSED_ON.into_iter().filter(|it| ignored & (1 << (it.as_raw() - 1)) == 0);
        let listen = |it: Signal| Ok((it, unix::signal(SignalKind::from_raw(it.as_raw()))?));
        heard.chain([Signal::CHILD]).map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn run(&mut self, mut command: Command) -> Result<Ended, Failure> {
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                let why = format!("{} was not started: {error}", command.get_program().display());
                return Ok(Ended::Unstarted(why, code));
            }
        };
        let has_keyboard = io::stdin().is_terminal() || io::stderr().is_terminal();
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Ended::Exited(status));
            }
            let signal = self.next().await;
            if signal != Signal::CHILD && !(has_keyboard && FROM_KEYBOARD.contains(&signal)) {
                let _ = kill_process(Pid::from_child(&child), signal); // It may have just ended.
            }
        }
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let came = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A bit for each, as under `nohup`. Listening for one would stop the program from ignoring it.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or_default()
}
