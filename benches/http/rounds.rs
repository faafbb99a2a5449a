//! Timing systems in turn, so that a machine's drift touches them all alike, and taking medians.

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::options::Options;
use crate::table::Figure;
use crate::usage::cpu_seconds_of_others;

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// The kernel's own threads take less than this for the disk.
const MOST_OTHER_CORES: f64 = 0.2;

/// One system. Each call of `measure` starts it on fresh data and stops it again.
pub struct Contender<'a> {
    name: &'a str,
    measure: Box<dyn Fn() -> Timing + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: &'a str, measure: impl Fn() -> Timing + 'a) -> Self {
        Self { name, measure: Box::new(measure) }
    }
}

/// The medians of each contender, in the order given.
pub fn alternate<'a>(
    options: &Options,
    contenders: impl IntoIterator<Item = Contender<'a>>,
) -> Vec<(&'a str, Timing)> {
    let mut all: Vec<_> = contenders.into_iter().map(|contender| (contender, Vec::new())).collect();
    for round in 1..=options.rounds {
        for (contender, timings) in &mut all {
            let (started, before) = (Instant::now(), cpu_seconds_of_others());
            let timing = (contender.measure)();
            let other_cores = (cpu_seconds_of_others() - before) / started.elapsed().as_secs_f64();
            let timing = Timing { other_cores, ..timing };
            eprintln!("  round {round}, {}: {timing}", contender.name);
            timings.push(timing);
        }
    }
    all.iter().map(|(contender, timings)| (contender.name, Timing::median(timings))).collect()
}

/// The same for timings that one round takes together.
pub fn medians<const N: usize>(options: &Options, round: impl Fn() -> [Timing; N]) -> [Timing; N] {
    let rounds: Vec<_> = (0..options.rounds).map(|_| round()).collect();
    std::array::from_fn(|index| {
        Timing::median(&Vec::from_iter(rounds.iter().map(|all| all[index])))
    })
}

#[derive(Clone, Copy, Deserialize)]
pub struct Timing {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Socket errors, and statuses of 400 and up.
    pub errors: u64,
    #[serde(default)]
    pub answered: u64,
    /// For each request, of all the server's processes.
    #[serde(skip)]
    pub cpu_micros: Option<f64>,
    /// How much of the machine went to work outside the benchmark meanwhile.
    #[serde(skip)]
    pub other_cores: f64,
}

impl Timing {
    /// Of operations that ran one after another.
    pub fn of(durations: impl IntoIterator<Item = Duration>) -> Self {
        let millis: Vec<_> = durations.into_iter().map(|span| span.as_secs_f64() * 1e3).collect();
        Self {
            per_second: 1e3 * millis.len() as f64 / millis.iter().sum::<f64>(),
            p50_ms: median(millis.iter().copied()),
            p99_ms: quantile(0.99, millis.iter().copied()),
            errors: 0,
            answered: millis.len() as u64,
            cpu_micros: None,
            other_cores: 0.0,
        }
    }

    pub fn was_disturbed(&self) -> bool {
        self.other_cores > MOST_OTHER_CORES
    }

    /// Counts the items in each request as its rate.
    pub fn of_items(self, items: usize) -> Self {
        let cpu_micros = self.cpu_micros.map(|micros| micros / items as f64);
        Self { per_second: self.per_second * items as f64, cpu_micros, ..self }
    }

    /// Runs a program whose last line of output is a timing in JSON.
    pub fn printed_by(command: &mut Command) -> Self {
        Self::printed_by_watched(command, |_| {})
    }

    /// The same, with `watch` called on the program's process id until it ends.
    pub fn printed_by_watched(command: &mut Command, mut watch: impl FnMut(u32)) -> Self {
        let program = command.get_program().display().to_string();
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = child.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let (pid, (sender, ended)) = (child.id(), mpsc::channel());
        thread::spawn(move || sender.send(child.wait_with_output().expect("a program's output")));
        let output = loop {
            match ended.recv_timeout(BETWEEN_LOOKS) {
                Err(RecvTimeoutError::Timeout) => watch(pid),
                output => break output.expect("a program's output"),
            }
        };
        let printed = String::from_utf8_lossy(&output.stdout);
        serde_json::from_str(printed.lines().last().unwrap_or_default()).unwrap_or_else(|_| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            panic!("{program} gave no timing ({}):\n{printed}{complaint}", output.status)
        })
    }

    /// Counts are summed: a median would hide one bad round.
    fn median(rounds: &[Self]) -> Self {
        Self {
            per_second: median(rounds.iter().map(|round| round.per_second)),
            p50_ms: median(rounds.iter().map(|round| round.p50_ms)),
            p99_ms: median(rounds.iter().map(|round| round.p99_ms)),
            other_cores: median(rounds.iter().map(|round| round.other_cores)),
            errors: rounds.iter().map(|round| round.errors).sum(),
            answered: rounds.iter().map(|round| round.answered).sum(),
            cpu_micros: Option::<Vec<_>>::from_iter(rounds.iter().map(|round| round.cpu_micros))
                .map(median),
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (p50, p99) = (Figure::millis(self.p50_ms), Figure::millis(self.p99_ms));
        write!(out, "{}, p50 {p50}, p99 {p99}", Figure::per_second(self.per_second))?;
        if let Some(micros) = self.cpu_micros {
            write!(out, ", {micros:.1} µs of CPU each")?;
        }
        if self.was_disturbed() {
            write!(out, ", **beside {:.1} cores of other work**", self.other_cores)?;
        }
        if self.errors > 0 { write!(out, ", **{} errors**", self.errors) } else { Ok(()) }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(0.5, values)
}

/// Interpolates between the two nearest values.
pub fn quantile(share: f64, values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = share * (values.len() - 1) as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
