//! The migration of a format 1 folder, stopped at every point.

use checkrein::engine::Options;
use wal::Disk;
use wal::fake::FakeDisk;

use super::world::{Files, STORE, World, disk_of, files, verify};
use super::{FOLDERS, files_in, story};

fn released() -> Files {
    files_in(&FOLDERS[0].join("data"))
}

fn open(disk: &FakeDisk) -> Result<World, checkrein::store::Error> {
    World::open(disk.clone(), Options::default())
}

fn recover(disk: &FakeDisk) -> Result<(), checkrein::store::Error> {
    let disk: std::sync::Arc<dyn Disk> = std::sync::Arc::new(disk.clone());
    checkrein::store::recover(&disk, wal::Options::default(), 1 << 20).map(drop)
}

#[test]
fn a_crash_at_any_operation_of_the_migration_loses_nothing() {
    let (released, mut unmigrated) = (released(), 0);
    let start = disk_of(&released);
    for operation in 1.. {
        let mut disk = start.lose_power();
        disk.crash_after(operation);
        let finished = recover(&disk).is_ok() && !disk.is_down();
        if operation % 3 == 0 {
            // Only the process died, and the power goes during the next attempt.
            disk = disk.kill_process();
            disk.crash_after(1 + operation * 7 % 150);
            drop(recover(&disk));
        }
        let disk = disk.lose_power();
        let left = files(&disk);
        if left[STORE] == released[STORE] {
            // The released build can still open it.
            assert!(released.iter().all(|(name, bytes)| left[name] == *bytes), "{operation}");
            unmigrated += 1;
        }
        story::check(&open(&disk).unwrap_or_else(|error| panic!("{operation}: {error}")));
        if finished {
            assert!((20..operation).contains(&unmigrated), "{unmigrated} of {operation}");
            return verify(&disk).map(drop).unwrap();
        }
    }
}
