//! Signs of life during long work. They go to standard error, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is cleared when dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    start(doing, "{spinner} {msg} ({elapsed})")
}

/// A spinner that also shows the bytes that it is told of.
pub fn transfer(doing: &'static str) -> ProgressBar {
    start(doing, "{spinner} {msg}: {bytes} at {bytes_per_sec} ({elapsed})")
}

fn start(doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("our templates are valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_message(doing);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_finish(ProgressFinish::AndClear)
}
