//! Running the binary, and reading what it prints.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PATIENCE, Server, Value, eventually};

pub trait Shell {
    /// In the server's folder, with none of the test's environment.
    fn bare(&self, args: &[&str]) -> Command;
    /// With the server's URL and admin key.
    fn command(&self, args: &[&str]) -> Command;
    fn write(&self, name: &str, text: impl AsRef<[u8]>);

    /// `line` is split at spaces.
    fn cli(&self, line: &str) -> Ended {
        run(&mut self.command(&Vec::from_iter(line.split(' '))))
    }
}

impl Shell for Server {
    fn bare(&self, args: &[&str]) -> Command {
        let mut command = checkrein(args);
        command.current_dir(self.path(""));
        command
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.bare(args);
        command.env("CHECKREIN_URL", self.url()).env("CHECKREIN_KEY", self.key());
        command
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), text).expect("a written file");
    }
}

pub fn checkrein(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_checkrein"));
    command.args(args).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

pub fn run(command: &mut Command) -> Ended {
    Running::start(command).end()
}

/// The lines that come from somewhere, as they come.
pub struct Lines(mpsc::Receiver<String>);

impl Lines {
    pub fn of<R: Read>(open: impl FnOnce() -> R + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(open()).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self(lines)
    }

    #[track_caller]
    pub fn next(&self) -> String {
        self.0.recv_timeout(PATIENCE).expect("another line")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let line = self.next();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// All that is left, once the writer has closed its end.
    pub fn rest(&self) -> String {
        std::iter::from_fn(|| self.0.recv_timeout(PATIENCE).ok()).map(|line| line + "\n").collect()
    }
}

/// Dies by SIGKILL when dropped.
pub struct Running {
    child: Child,
    input: Option<ChildStdin>,
    pub lines: Lines,
    complaints: Option<JoinHandle<String>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("the binary starts");
        let (out, err) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let complaints = Some(std::thread::spawn(|| std::io::read_to_string(err).unwrap()));
        Self { input: child.stdin.take(), child, lines: Lines::of(|| out), complaints }
    }

    /// A process that has ended need not read it.
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        let _ = self.input.as_ref().expect("an open input").write_all(bytes.as_ref());
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a delivered signal");
    }

    /// Closes its input and waits.
    pub fn end(&mut self) -> Ended {
        self.close_input();
        self.wait()
    }

    pub fn wait(&mut self) -> Ended {
        let status = eventually("the command to end", || self.child.try_wait().unwrap());
        let err = self.complaints.take().expect("one wait").join().unwrap();
        assert!(!err.contains("panicked"), "{err}");
        Ended { code: status.code(), out: self.lines.rest(), err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
#[must_use = "check its exit code"]
pub struct Ended {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0, "")
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let out = self.ok();
        serde_json::from_str(&out).unwrap_or_else(|error| panic!("{out}: {error}"))
    }

    /// Gives its output.
    #[track_caller]
    pub fn exits(self, code: i32, complaint: &str) -> String {
        assert!(self.code == Some(code) && self.err.contains(complaint), "{self:#?}");
        self.out
    }
}

pub trait Text {
    /// Contains `part`, however the two are aligned.
    fn shows(&self, part: &str) -> &Self;
}

impl Text for String {
    #[track_caller]
    fn shows(&self, part: &str) -> &Self {
        let squeezed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(squeezed(self).contains(&squeezed(part)), "wanted `{part}` in:\n{self}");
        self
    }
}
