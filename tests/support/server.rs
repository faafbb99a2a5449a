//! The real binary, in a folder of its own and on a port that the system picks.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, eventually};

/// How to start a server. It sees none of the test's own environment.
pub struct Launch {
    program: PathBuf,
    folder: TempDir,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Default for Launch {
    fn default() -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        Self::of(env!("CARGO_BIN_EXE_checkrein").into(), folder).set("MIN_FREE_BYTES", "0")
    }
}

impl Launch {
    /// With an admin key, and every other setting at its default.
    pub fn of(program: PathBuf, folder: TempDir) -> Self {
        Self { program, folder, args: Vec::new(), env: Vec::new() }
            .args(&["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"])
            .set("ADMIN_KEY", &format!("rel_{:032x}", fastrand::u128(..)))
    }

    /// Replaces the whole command line.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args = args.iter().map(ToString::to_string).collect();
        self
    }

    /// Sets the variable `CHECKREIN_{setting}`.
    pub fn set(self, setting: &str, value: &str) -> Self {
        let mut launch = self.unset(setting);
        launch.env.push((format!("CHECKREIN_{setting}"), value.into()));
        launch
    }

    /// Sets any variable. The last value given stands.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn unset(mut self, setting: &str) -> Self {
        self.env.retain(|(name, _)| *name != format!("CHECKREIN_{setting}"));
        self
    }

    /// Writes a file into the server's working folder.
    pub fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.path(name), text).expect("a written file");
        self
    }

    pub fn start(self) -> Server {
        let key = self.env.iter().find(|(name, _)| name == "CHECKREIN_ADMIN_KEY");
        let admin = key.map_or_else(Client::default, |(_, key)| Client::default().with_key(key));
        let server = Server { launch: self, admin, process: Mutex::new(None) };
        server.start_again();
        server
    }

    /// Starts a server that must refuse to run, and gives what it printed.
    #[track_caller]
    pub fn refusal(self) -> String {
        let status = self.spawn().exit();
        assert!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
        assert!(!self.output().contains("panicked"), "{}", self.output());
        self.output()
    }

    fn spawn(&self) -> Process {
        let log = File::options().create(true).append(true).open(self.path("stderr"));
        let child = Command::new(&self.program)
            .args(&self.args)
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(File::create(self.path("stdout")).expect("a file for stdout"))
            .stderr(log.expect("a file for stderr"))
            .spawn();
        Process(child.expect("the binary starts"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }
}

/// Dies by SIGKILL when dropped.
struct Process(Child);

impl Process {
    fn exited(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("the process's status")
    }

    #[track_caller]
    fn exit(mut self) -> ExitStatus {
        eventually("the server to exit", || self.exited())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Also a [`Client`] with the first project's admin key.
pub struct Server {
    // First, so that it is dead before its folder is removed.
    process: Mutex<Option<Process>>,
    launch: Launch,
    admin: Client,
}

impl Server {
    pub fn new() -> Self {
        Launch::default().start()
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().as_ref().expect("a running server").0.id()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&self) {
        let mut process = self.process.lock().take().expect("a running server");
        assert_eq!(process.exited(), None, "the server had died by itself");
    }

    /// SIGTERM, and the wait for it to take effect.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        let process = self.process.lock().take().expect("a running server");
        kill_process(Pid::from_child(&process.0), Signal::TERM).expect("a delivered signal");
        process.exit()
    }

    pub fn start_again(&self) {
        let mut process = self.launch.spawn();
        let url = eventually("the server to listen", || {
            assert_eq!(process.exited(), None, "the server did not start");
            let printed = self.launch.read("stdout");
            let (url, _) = printed.split_once("listening on ")?.1.split_once('\n')?;
            Some(url.to_owned())
        });
        self.admin.move_to(url);
        *self.process.lock() = Some(process);
    }

    /// `kill -9`, then a new start on the same data.
    #[track_caller]
    pub fn crash(&self) {
        self.kill();
        self.start_again();
    }

    /// A file or folder in the server's working folder. Its data is under `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.launch.path(name)
    }

    /// What the latest start wrote to standard output.
    pub fn printed(&self) -> String {
        self.launch.read("stdout")
    }

    /// What every start wrote to standard error.
    pub fn logs(&self) -> String {
        self.launch.read("stderr")
    }

    /// Whether any file in the data folder holds `text`.
    pub fn has_on_disk(&self, text: &str) -> bool {
        fn search(path: &Path, text: &str) -> bool {
            match fs::read_dir(path) {
                Ok(mut entries) => entries.any(|entry| search(&entry.unwrap().path(), text)),
                Err(_) => match fs::read(path) {
                    // The server has just deleted it.
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
                    bytes => String::from_utf8_lossy(&bytes.unwrap()).contains(text),
                },
            }
        }
        search(&self.path("data"), text)
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            eprintln!("server log:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
