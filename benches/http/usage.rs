//! What Linux says that a process uses.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;
/// How many of the times in `/proc/PID/stat` to add up.
const OWN_TIMES: usize = 2;
const WITH_ENDED_CHILDREN: usize = 4;

#[derive(Clone, Copy)]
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

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.pid).expect("a running server")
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

/// Of all its threads, in the program and in the kernel. `None` once it has ended.
pub fn cpu_seconds(pid: u32) -> Option<f64> {
    sum_of_times(pid, OWN_TIMES)
}

/// What the machine has spent on anything but this program and those that it starts, with the time
/// that a hypervisor has withheld.
pub fn cpu_seconds_of_others() -> f64 {
    let stat = fs::read_to_string("/proc/stat").expect("the machine's counters");
    // In order: user, nice, system, idle, waiting, interrupts, soft interrupts and stolen.
    let ticks = Vec::from_iter(stat.split_whitespace().skip(1).take(8).map(seconds_in));
    let busy = ticks.iter().sum::<f64>() - ticks[3] - ticks[4];
    let own = std::process::id();
    let family = descendants(own).into_iter().chain([own]);
    busy - family.filter_map(|pid| sum_of_times(pid, WITH_ENDED_CHILDREN)).sum::<f64>()
}

fn sum_of_times(pid: u32, fields: usize) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').skip(11).take(fields).map(seconds_in).sum())
}

fn seconds_in(ticks: &str) -> f64 {
    ticks.parse::<f64>().expect("ticks") / TICKS_PER_SECOND
}

/// The processes that its main thread has started, theirs, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let children = listed.split_whitespace().map(|child| child.parse().expect("a process id"));
    children.flat_map(|child| [child].into_iter().chain(descendants(child))).collect()
}

/// The usual soft limit of 1,024 is too low for thousands of connections.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a raised limit");
}
