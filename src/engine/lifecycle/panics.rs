//! What a panic means. Deciding changes nothing, so a panic there fails one request. Anywhere
//! else memory may no longer match the log, and the only safe state is the one a restart reads.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use crate::engine::{Error, Result};

thread_local! {
    static DECIDING: Cell<bool> = const { Cell::new(false) };
}

/// Runs code that only reads, and turns its panic into an error.
pub(in crate::engine) fn deciding<T>(decide: impl FnOnce() -> T) -> Result<T> {
    let outer = DECIDING.replace(true);
    let decided = panic::catch_unwind(AssertUnwindSafe(decide));
    DECIDING.set(outer);
    decided.map_err(|_| Error::Panicked)
}

/// Makes every other panic end the process.
pub fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        if !DECIDING.get() {
            std::process::exit(70);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_while_deciding_is_an_error_and_leaves_the_thread_as_it_was() {
        assert!(matches!(deciding(|| panic!("a bug")), Err::<(), _>(Error::Panicked)));
        assert!(!DECIDING.get());
    }
}
