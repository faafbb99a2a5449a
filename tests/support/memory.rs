//! How much memory the server takes to answer. Only Linux tells.

use std::fs;

use super::{Client, Launch, Reply, Server};

/// Lists of this many items of this size are well over what reading one may take.
pub const LARGE_ITEMS: usize = 24;
const LARGE_ITEM_BYTES: usize = 2 << 20;
const MOST_GROWTH: usize = 32 << 20;

impl Launch {
    /// So that caches, the allocator's too, do not count as a request's memory.
    pub fn without_caches(self) -> Self {
        self.set("STORE_CACHE_BYTES", "1048576").variable("MIMALLOC_PURGE_DELAY", "0")
    }
}

impl Server {
    /// With all of its data in the store, and no memory to spare from earlier requests.
    pub fn restart(&self) {
        assert!(self.terminate().success());
        self.start_again();
    }

    /// Checks that the answer does not take memory in proportion to a list of large items.
    #[track_caller]
    pub fn get_in_little_memory(&self, client: &Client, path: &str) -> Reply {
        if !cfg!(target_os = "linux") {
            return client.get(path);
        }
        let file = |name| format!("/proc/{}/{name}", self.pid());
        let peak = || {
            let status = fs::read_to_string(file("status")).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
            line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
        };
        fs::write(file("clear_refs"), "5").expect("a reset peak");
        let (before, reply) = (peak(), client.get(path));
        let growth = peak().saturating_sub(before);
        assert!(growth < MOST_GROWTH, "{path} took {} MiB", growth >> 20);
        reply
    }
}

/// Large text that begins with `number`.
pub fn large_text(number: usize) -> String {
    format!("item-{number:02}-{}", "x".repeat(LARGE_ITEM_BYTES))
}
