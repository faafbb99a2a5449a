//! What the process really takes. Charges are estimates, and the allocator keeps what was freed.

use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

use super::MemoryBudget;
use super::machine::{bytes_in, mapped_limit};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
const BETWEEN_CLOSE_LOOKS: Duration = Duration::from_millis(20);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
/// What Rust gives a thread.
const STACK_BYTES: usize = 2 << 20;

impl MemoryBudget {
    /// Keeps the whole process within the budget, so it is not for a program that embeds the engine.
    ///
    /// Past half of the budget, freed memory goes back to the system at once. Past three quarters,
    /// the excess is taken from what projects may still be charged. Past all of it, bodies, answers
    /// and connections are cut back too.
    pub async fn watch_process(self) {
        let (usual_delay, mapped_limit) = (mimalloc::option_get(PURGE_DELAY), mapped_limit());
        let mut warn_from = Instant::now();
        while let Some(taken) = taken_bytes(self.limit(), mapped_limit) {
            self.note_taken(taken);
            if self.is_spent() && warn_from <= Instant::now() {
                warn_from = Instant::now() + BETWEEN_WARNINGS;
                tracing::warn!(taken, "past `max_memory_bytes`; cutting back the busiest projects");
            }
            let is_frugal = mimalloc::option_get(PURGE_DELAY) != usual_delay;
            if !is_frugal && taken > self.limit() / 2 {
                mimalloc::collect(true);
                mimalloc::option_set(PURGE_DELAY, 0);
            } else if is_frugal && taken < self.limit() / 4 {
                mimalloc::option_set(PURGE_DELAY, usual_delay);
            }
            let is_close = taken > self.limit() / 4;
            tokio::time::sleep(if is_close { BETWEEN_CLOSE_LOOKS } else { BETWEEN_LOOKS }).await;
        }
    }
}

/// How much of `limit` is taken, by whichever measure is nearer its own limit.
fn taken_bytes(limit: usize, mapped_limit: Option<u64>) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    // Without the pages of files, such as the binary's own, which the system can drop.
    let resident = usize::try_from(bytes_in(&status, "RssAnon:")?).ok()?;
    // A resource limit counts pages that were never touched too. `VmData` is no measure of those,
    // since it never falls: the allocator keeps its arenas.
    let mapped = mapped_limit.and_then(|most| {
        let mapped = allocated_bytes()? + threads_in(&status)? * STACK_BYTES;
        Some((mapped as f64 / most as f64 * limit as f64) as usize)
    });
    Some(resident.max(mapped.unwrap_or(0)))
}

fn threads_in(status: &str) -> Option<usize> {
    status.lines().find_map(|line| line.strip_prefix("Threads:"))?.trim().parse().ok()
}

/// The part of the allocator's arenas that is in use, touched or not.
fn allocated_bytes() -> Option<usize> {
    let statistics = mimalloc::stats_json()?;
    let (_, rest) = statistics.split_once("\"commit_current\":")?;
    rest.split_once(',')?.0.trim().parse().ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::alloc::Layout;

    use super::*;

    #[test]
    fn under_a_resource_limit_memory_counts_before_it_is_touched() {
        const LIMIT: usize = 64 << 30;
        let taken = || taken_bytes(LIMIT, Some(1 << 30)).unwrap();
        let (heap, before) = (mimalloc::Heap::new(), allocated_bytes().unwrap());
        assert!(!heap.alloc(Layout::array::<u8>(512 << 20).unwrap()).is_null());
        assert!(allocated_bytes().unwrap() - before >= 512 << 20);
        assert!(taken() > LIMIT / 2 && taken_bytes(LIMIT, None).unwrap() < LIMIT / 2);
    }
}
