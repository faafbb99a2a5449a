//! A real PostgreSQL server, in a folder of its own, on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    pub port: u16,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name));
    found.filter(|path| path.exists()).max().unwrap_or_else(|| name.into())
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Below the ports that the system hands out, so that none is taken during a restart.
fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(10_000..30_000));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a port")
}

impl Postgres {
    /// Running, with these lines added to its settings.
    pub fn new(settings: &str) -> Self {
        let postgres = Self::empty();
        postgres.run(
            "initdb",
            &["-D", "data", "-U", "admin", "-A", "trust", "--no-sync", "--no-locale"],
        );
        postgres.configure("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''");
        postgres.configure(settings);
        postgres.start();
        postgres
    }

    fn empty() -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        chown(folder.path(), is_root().then_some(NOBODY), None).expect("a folder of our own");
        Self { folder, port: free_port() }
    }

    /// A running copy that follows this server.
    pub fn replica(&self) -> Self {
        let (replica, port) = (Self::empty(), self.port.to_string());
        let source = ["-h", "127.0.0.1", "-p", &port, "-U", "admin"];
        let copy = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        replica.run("pg_basebackup", &[&source[..], &copy].concat());
        replica.start();
        replica
    }

    pub fn url(&self) -> String {
        format!("postgres://admin@127.0.0.1:{}/postgres", self.port)
    }

    /// It counts from the next start or reload.
    pub fn configure(&self, lines: &str) {
        let file = fs::File::options().append(true).open(self.path("postgresql.conf"));
        writeln!(file.expect("the settings"), "{lines}").expect("written settings");
    }

    pub fn reload(&self) {
        self.control(&["reload"]);
    }

    /// Writes a file that only the server may read.
    pub fn file(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::write(&path, text).expect("a written file");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("a private file");
        chown(path, is_root().then_some(NOBODY), None).expect("a file of our own");
    }

    pub fn start(&self) {
        self.control(&["start", "-l", "log", "-o", &format!("-p {}", self.port)]);
    }

    /// With no checkpoint and no goodbye, as if it had crashed.
    pub fn crash(&self) {
        self.control(&["stop", "-m", "immediate"]);
    }

    pub fn promote(&self) {
        self.control(&["promote"]);
    }

    /// What the last statement gives, with no header.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", &self.url(), "-c", sql])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    fn control(&self, args: &[&str]) {
        self.run("pg_ctl", &[&["-D", "data", "--wait"], args].concat());
    }

    #[track_caller]
    fn run(&self, name: &str, args: &[&str]) -> String {
        let output = command(name, self.folder.path()).args(args).output();
        let output =
            output.unwrap_or_else(|error| panic!("cannot run PostgreSQL's {name}: {error}"));
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let (complaint, last_lines) =
            (String::from_utf8_lossy(&output.stderr), Vec::from_iter(log.lines().rev().take(5)));
        assert!(output.status.success(), "{name} {args:?}: {complaint}\n{last_lines:#?}");
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

fn command(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(program(name));
    command.current_dir(folder).stdin(Stdio::null()).env("HOME", folder).env("PGSSLMODE", "prefer");
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let stop = ["-D", "data", "stop", "-m", "immediate"];
        let _ = command("pg_ctl", self.folder.path()).args(stop).output(); // It may have stopped.
    }
}
