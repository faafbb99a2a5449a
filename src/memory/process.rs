//! What the process really takes. Charges are estimates, and the allocator keeps what was freed.

use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

use super::MemoryBudget;

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
const BETWEEN_CLOSE_LOOKS: Duration = Duration::from_millis(20);

impl MemoryBudget {
    /// Keeps the whole process within the budget, so it is not for a program that embeds the engine.
    ///
    /// Past half of the budget, freed memory goes back to the system at once. Past three quarters,
    /// the excess is taken from what projects may still be charged.
    pub async fn watch_process(self) {
        let usual_delay = mimalloc::option_get(PURGE_DELAY);
        while let Some(resident) = resident_bytes() {
            self.note_resident(resident);
            let is_frugal = mimalloc::option_get(PURGE_DELAY) != usual_delay;
            if !is_frugal && resident > self.limit() / 2 {
                mimalloc::collect(true);
                mimalloc::option_set(PURGE_DELAY, 0);
            } else if is_frugal && resident < self.limit() / 4 {
                mimalloc::option_set(PURGE_DELAY, usual_delay);
            }
            let is_close = resident > self.limit() / 4;
            tokio::time::sleep(if is_close { BETWEEN_CLOSE_LOOKS } else { BETWEEN_LOOKS }).await;
        }
    }
}

/// Without the pages of files, such as the binary's own, which the system can drop.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    usize::try_from(super::machine::bytes_in(&status, "RssAnon:")?).ok()
}
