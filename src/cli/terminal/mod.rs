//! Printing. Traces hold hostile text, so all that is printed has its unseen characters spelt out.

pub mod progress;
mod table;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::table::{Table, fields};
use super::CommandResult;
use super::client::Raw;
use crate::domain::visible::{escaped, escaped_except};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes bytes as they are. A closed pipe is no failure, so a check still exits with its verdict.
pub fn write(bytes: &[u8]) -> CommandResult {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => Ok(written.map_err(|error| format!("cannot write the output: {error}"))?),
    }
}

/// Whether the reader has left, so that a long listing can stop.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Exactly one line, whatever the text holds.
pub fn line(text: impl Display) -> CommandResult {
    write(format!("{}\n", escaped(&text.to_string())).as_bytes())
}

/// One line of JSON with the same meaning, since the escapes are JSON's own.
pub fn json(value: Raw) -> CommandResult {
    line(value.compact())
}

/// For people, on standard error. Further lines are indented, so none can pass for a new message.
pub fn note(text: impl Display) {
    let text = escaped_except(&text.to_string(), &['\n']).replace('\n', "\n    ");
    let _ = writeln!(io::stderr(), "{text}"); // There is nowhere left to complain.
}

/// An API time, to the second.
pub fn time(value: Raw) -> String {
    value.text().get(..19).map_or_else(|| "-".into(), |time| format!("{time}Z"))
}

/// The same, or nothing if it is absent.
pub fn time_if_any(value: Raw) -> String {
    value.present().map(time).unwrap_or_default()
}

/// "1 run", "2 runs".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
