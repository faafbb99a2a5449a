//! One project misuses a server that has 1 GiB of memory, while another goes about its work.
//!
//! The `soak` scenario times this, and `tests/soak` runs a small version.

mod bystander;
pub mod cases;
pub mod doors;
mod hog;
pub mod upstream;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use self::bystander::Observed;
use self::cases::Case;
pub use self::hog::Hog;
use crate::connection::Endpoint;
use crate::harness::{Client, Launch};

/// The server finds the cap by itself, and ends if it passes it.
pub fn capped(binary: &Path, folder: TempDir) -> Launch {
    let script = r#"ulimit -d 1048576 && exec "$0" serve --data-dir data --listen 127.0.0.1:0"#;
    let launch = Launch::of("/bin/sh".into(), folder).file("config.toml", &upstream::config());
    launch.set("WIPE_AFTER_SECONDS", "1").args(&["-c", script, binary.to_str().expect("UTF-8")])
}

fn endpoint(client: &Client) -> Endpoint {
    Endpoint { address: client.url().replace("http://", ""), key: client.key().into() }
}

/// Runs `misuse` in the first project, beside a bystander. `size` multiplies the size of each case.
pub fn play(server: &Client, size: f64, limit: Duration, misuse: impl FnOnce(&Hog)) -> Observed {
    let is_over = AtomicBool::new(false);
    let watchers = bystander::Watchers::new(&server.new_project(), server);
    let hog = Hog::new(server, size, Instant::now() + limit);
    thread::scope(|scope| {
        let watching = scope.spawn(|| watchers.watch(&is_over));
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| misuse(&hog)));
        is_over.store(true, Relaxed);
        played.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        hog.add_to(watching.join().expect("a bystander"))
    })
}

/// Plays cases in an order that `seed` decides until time is up, one of each group at once.
pub fn mix(hog: &Hog, groups: &[&[Case]], seed: u64) {
    thread::scope(|scope| {
        for (group, number) in groups.iter().zip(0..) {
            scope.spawn(move || {
                let (mut random, mut cases) =
                    (fastrand::Rng::with_seed(seed + number), group.to_vec());
                // So that no case takes all the time.
                let turn = hog.time_left() / (2 * cases.len() as u32);
                while hog.has_time() {
                    random.shuffle(&mut cases);
                    cases.iter().for_each(|(_, case)| _ = case(&hog.for_at_most(turn)));
                }
            });
        }
    });
}
