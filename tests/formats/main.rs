//! Every build reads what every released build wrote.
//!
//! Each released format has a folder here: `records` (the bytes of each kind of record, and what
//! they mean), a crashed `data` folder and a `backup`, all left by `story`.
//!
//! At a release, `REGENERATE_FORMAT=1 cargo test --test formats` writes the present format's
//! folder. Never do that to make a released format pass: users' disks hold the old bytes.

mod meaning;
mod migration;
mod newer;
mod story;
mod unpriced;
#[path = "../storage/world.rs"]
mod world;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use checkrein::domain::time::Timestamp;
use checkrein::domain::usage_report::{GroupBy, UsageQuery};
use checkrein::domain::zone::Zone;
use checkrein::engine::Options;
use checkrein::store::{self, FORMAT, codec, decode_record};
use wal::fake::FakeDisk;
use world::{Files, World, disk_of, restore, verify};

/// The folder of each released format, oldest first.
static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let folders: Vec<_> = (1..=FORMAT).map(|format| here.join(format!("v{format}"))).collect();
    if std::env::var_os("REGENERATE_FORMAT").is_some() {
        regenerate(folders.last().unwrap());
    }
    folders.into_iter().filter(|folder| folder.join("data").exists()).collect()
});

fn regenerate(folder: &Path) {
    let story::Remains { records, data, backup } = story::play();
    let _ = fs::remove_dir_all(folder.join("data")); // A new format has none yet.
    fs::create_dir_all(folder.join("data")).unwrap();
    let described = |bytes: &Vec<u8>| format!("{}\n{}\n", meaning(bytes), hex::encode(bytes));
    fs::write(folder.join("records"), records.iter().map(described).collect::<String>()).unwrap();
    fs::write(folder.join("backup"), backup).unwrap();
    for (name, bytes) in data {
        fs::write(folder.join("data").join(name), bytes).unwrap();
    }
}

fn meaning(bytes: &[u8]) -> String {
    serde_json::to_string(&decode_record(bytes).unwrap()).unwrap()
}

fn files_in(folder: &Path) -> Files {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    folder.read_dir().unwrap().map(read).collect()
}

#[test]
fn the_records_of_every_format_keep_their_meaning() {
    for folder in FOLDERS.iter() {
        let golden = fs::read_to_string(folder.join("records")).unwrap();
        for pair in golden.lines().collect::<Vec<_>>().chunks(2) {
            let bytes = hex::decode(pair[1]).unwrap();
            meaning::assert_kept(pair[0], &meaning(&bytes));
            let written_today = codec::encode(&decode_record(&bytes).unwrap());
            assert_eq!(meaning(&written_today), meaning(&bytes));
        }
    }
}

#[test]
fn the_data_folder_of_every_format_opens_with_all_that_it_held() {
    let today = story::play().data;
    for files in FOLDERS.iter().map(|folder| files_in(&folder.join("data"))).chain([today]) {
        let disk = disk_of(&files);
        let verified = verify(&disk).unwrap();
        assert!(verified.runs > 0 && verified.unfolded_records > 0, "{verified:?}");
        assert!(world::files(&disk) == files, "verifying changed the folder");
        story::check(&World::open(disk, Options::default()).unwrap());
    }
}

#[test]
fn the_backup_of_every_format_restores_with_all_that_it_held() {
    let today = story::play().backup;
    let released = FOLDERS.iter().map(|folder| fs::read(folder.join("backup")).unwrap());
    for backup in released.chain([today]) {
        let (contents, disk) = (store::backup::check(backup.as_slice()).unwrap(), FakeDisk::new(0));
        restore(&backup, &disk).unwrap();
        let verified = verify(&disk).unwrap();
        assert_eq!((verified.runs, verified.steps), (contents.runs, contents.steps));
        story::check(&World::open(disk, Options::default()).unwrap());
    }
}

#[test]
fn spend_from_before_the_usage_report_is_in_it() {
    let usage_in = |files: &Files| {
        let world = World::open(disk_of(files), Options::default()).unwrap();
        let query = UsageQuery {
            period: Timestamp::default()..Timestamp::MAX,
            group_by: vec![GroupBy::Subject, GroupBy::Model],
            zone: Zone::UTC,
            agent: None,
            subject: None,
            model: None,
        };
        world.all(world.engine.usage(world.may(), query)).unwrap()
    };
    let today = usage_in(&story::play().data);
    let earlier = usage_in(&files_in(&FOLDERS[0].join("data")));
    // The last is the extractions', of which one was erased before any report could count it.
    assert_eq!(earlier[..2], today[..2]);
    assert_eq!((earlier[2].1.steps, earlier[2].1.tokens, today[2].1.steps), (3, 150, 4));
}
