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

#[test]
fn a_write_that_fails_at_any_point_of_the_migration_loses_nothing() {
    let start = disk_of(&released());
    for operation in (1..).step_by(3) {
        let disk = start.lose_power();
        disk.fail_after(operation);
        drop(recover(&disk));
        let finished = disk.operations() < operation;
        story::check(
            &open(&disk.kill_process()).unwrap_or_else(|error| panic!("{operation}: {error}")),
        );
        if finished {
            return assert!(operation > 20);
        }
    }
}

#[test]
fn a_disk_that_fills_during_the_migration_is_left_as_it_was() {
    let released = released();
    let used = released.values().map(Vec::len).sum::<usize>() as u64;
    for room in [0, 4 << 10, 256 << 10] {
        let disk = disk_of(&released);
        disk.set_capacity(used + room);
        let refusal = recover(&disk).unwrap_err().to_string();
        assert!(
            refusal.contains("migration from format 1 stopped, and no data was lost"),
            "{refusal}"
        );
        assert!(files(&disk) == released, "with {room} bytes of room");
        disk.set_capacity(u64::MAX);
        story::check(&open(&disk).unwrap());
    }
}

#[test]
fn a_damaged_log_is_refused_before_the_store_is_migrated() {
    let mut damaged = released();
    damaged.iter_mut().find(|(name, _)| name.ends_with(".log")).unwrap().1[45] ^= 1;
    let disk = disk_of(&damaged);
    assert!(recover(&disk).unwrap_err().to_string().contains("the log is damaged"));
    assert!(files(&disk) == damaged);
}
