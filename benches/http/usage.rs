//! What Linux says that a process uses.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    pid: u32,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        Self { pid }
    }

    /// Brings the peak down to what is resident now.
    pub fn forget_peak(&self) {
        fs::write(format!("/proc/{}/clear_refs", self.pid), "5").expect("a reset peak");
    }

    pub fn resident_bytes(&self) -> f64 {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> f64 {
        self.status_bytes("VmHWM:")
    }

    /// The share of one core that it uses over the next `span`.
    pub fn cpu_share(&self, span: Duration) -> f64 {
        let (before, started) = (self.cpu_seconds(), Instant::now());
        thread::sleep(span);
        (self.cpu_seconds() - before) / started.elapsed().as_secs_f64()
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = self.read("stat");
        let (_, after_name) = stat.rsplit_once(") ").expect("a process name");
        let user_and_system = after_name.split(' ').skip(11).take(2);
        let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().expect("ticks")).sum();
        ticks / TICKS_PER_SECOND
    }

    fn status_bytes(&self, field: &str) -> f64 {
        let status = self.read("status");
        let size = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
        size.expect("a running server").parse::<f64>().expect("a size in KiB") * 1024.0
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).expect("a file in /proc")
    }
}

/// The usual soft limit of 1,024 is too low for thousands of connections.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a raised limit");
}
