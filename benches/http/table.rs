//! A scenario's figures beside their targets, in Markdown.

use std::fmt;

use crate::chart::{Bar, Panel};
use crate::rounds::Timing;

/// How many times more or less than its usual share of the floor a peer may reach.
const MOST_DEVIATION: f64 = 1.5;
const FLAGGED: &str = "**flagged**";

#[derive(Clone, Copy)]
pub struct Figure {
    value: f64,
    decimals: usize,
    unit: &'static str,
}

impl Figure {
    pub fn count(value: u64) -> Self {
        Self { value: value as f64, decimals: 0, unit: "" }
    }

    pub fn per_second(value: f64) -> Self {
        Self { value, decimals: 0, unit: "/s" }
    }

    pub fn millis(value: f64) -> Self {
        Self { value, decimals: if value < 10.0 { 3 } else { 1 }, unit: " ms" }
    }

    pub fn ratio(value: f64) -> Self {
        Self { value, decimals: 2, unit: "x" }
    }

    pub fn percent(share: f64) -> Self {
        Self { value: share * 100.0, decimals: 1, unit: "%" }
    }

    pub fn kilobytes(bytes: f64) -> Self {
        Self { value: bytes / 1e3, decimals: 2, unit: " KB" }
    }

    pub fn megabytes(bytes: f64) -> Self {
        Self { value: bytes / 1e6, decimals: 1, unit: " MB" }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.*}{}", self.decimals, self.value, self.unit)
    }
}

/// In the unit of the figure that it judges.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    /// The figure is only shown.
    Shown,
}

#[derive(Default)]
pub struct Table {
    rows: Vec<String>,
    /// Failed requests, of any system.
    pub errors: u64,
    /// Further tables, in columns of their own.
    appendices: Vec<String>,
    /// What this scenario offers the chart.
    pub bars: Vec<Bar>,
}

impl Table {
    pub fn show(&mut self, measure: &str, result: impl fmt::Display) {
        self.rows.push(format!("| {measure} | {result} | | |"));
    }

    pub fn judge(&mut self, measure: &str, figure: Figure, target: Target) {
        let (relation, bound, met) = match target {
            Target::AtLeast(bound) => ("at least", bound, figure.value >= bound),
            Target::AtMost(bound) => ("at most", bound, figure.value <= bound),
            Target::Under(bound) => ("under", bound, figure.value < bound),
            Target::Shown => return self.show(measure, figure),
        };
        let (unit, verdict) = (figure.unit, verdict(met));
        self.rows.push(format!("| {measure} | {figure} | {relation} {bound}{unit} | {verdict} |"));
    }

    pub fn append(&mut self, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let head = format!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
        let rows: String =
            rows.into_iter().map(|row| format!("\n| {} |", row.join(" | "))).collect();
        self.appendices.push(head + &rows);
    }

    /// Shows each contender's timing. The first is the one that the others are compared with.
    pub fn timings<'a>(&'a mut self, work: &'a str, all: &'a [(&str, Timing)]) -> Comparison<'a> {
        for (name, timing) in all {
            self.errors += timing.errors;
            self.show(&format!("{work}: {name}"), timing);
        }
        Comparison { table: self, work, all, flagged: Vec::new() }
    }
}

/// Adds a row for each rival that was timed, and passes over peers that were not.
pub struct Comparison<'a> {
    table: &'a mut Table,
    work: &'a str,
    all: &'a [(&'a str, Timing)],
    flagged: Vec<&'a str>,
}

impl<'a> Comparison<'a> {
    /// Flags each peer whose rate is far from its usual share of `floor`'s. Something other than
    /// its own work has then set its pace, so no ratio to it meets a target.
    pub fn usually(mut self, floor: &str, shares: &[(&'a str, f64)]) -> Self {
        for &(peer, usual) in shares {
            let Some((theirs, least)) = self.timing(peer).zip(self.timing(floor)) else { continue };
            let share = theirs.per_second / least.per_second;
            let is_far = !(1.0 / MOST_DEVIATION..=MOST_DEVIATION).contains(&(share / usual));
            self.flagged.extend(is_far.then_some(peer));
            let (work, flag) = (self.work, if is_far { FLAGGED } else { "" });
            let measure = format!("{work}: {peer} against {floor}");
            self.table
                .rows
                .push(format!("| {measure} | {share:.4}x | usually {usual}x | {flag} |"));
        }
        self
    }

    /// The one of them with the highest rate, if any was timed.
    pub fn fastest(&self, names: &[&str]) -> Vec<&'a str> {
        let timed = self.all.iter().filter(|(name, _)| names.contains(name));
        let fastest = timed.max_by(|a, b| a.1.per_second.total_cmp(&b.1.per_second));
        Vec::from_iter(fastest.map(|(name, _)| *name))
    }

    fn timing(&self, wanted: &str) -> Option<Timing> {
        self.all.iter().find(|(name, _)| *name == wanted).map(|(_, timing)| *timing)
    }

    pub fn charted(self, panel: Panel) -> Self {
        let bars = self.all.iter().map(|(name, timing)| Bar::new(panel, name, timing.per_second));
        self.table.bars.extend(bars);
        self
    }

    pub fn rate(self, rivals: &[&str], target: Target) -> Self {
        self.compare("rate", |timing| timing.per_second, rivals, target)
    }

    pub fn cpu(self, rivals: &[&str], target: Target) -> Self {
        self.compare("CPU time", |timing| timing.cpu_micros.unwrap_or(f64::NAN), rivals, target)
    }

    pub fn p50(self, rivals: &[&str], target: Target) -> Self {
        self.compare("p50", |timing| timing.p50_ms, rivals, target)
    }

    pub fn p99(self, rivals: &[&str], target: Target) -> Self {
        self.compare("p99", |timing| timing.p99_ms, rivals, target)
    }

    fn compare(self, what: &str, of: fn(&Timing) -> f64, rivals: &[&str], target: Target) -> Self {
        let (_, ours) = &self.all[0];
        for (name, theirs) in self.all.iter().filter(|(name, _)| rivals.contains(name)) {
            let measure = format!("{}: {what} against {name}", self.work);
            let ratio = Figure::ratio(of(ours) / of(theirs));
            match self.flagged.contains(name) || ours.was_disturbed() || theirs.was_disturbed() {
                true => self.table.rows.push(format!("| {measure} | {ratio} | | {FLAGGED} |")),
                false => self.table.judge(&measure, ratio, target),
            }
        }
        self
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| Measure | Result | Target | |\n|---|---|---|---|")?;
        self.rows.iter().try_for_each(|row| writeln!(out, "{row}"))?;
        write!(out, "| errors | {} | 0 | {} |", self.errors, verdict(self.errors == 0))?;
        self.appendices.iter().try_for_each(|table| write!(out, "\n\n{table}"))
    }
}
