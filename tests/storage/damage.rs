//! Damage gives an error that names it: never a wrong answer, and never a shorter history.

use checkrein::domain::id::RunId;
use checkrein::domain::run::NewRun;
use checkrein::engine::{Options, Result};
use wal::fake::FakeDisk;

use crate::support::{Launch, Server, json};
use crate::world::{Files, STORE, World, disk_of, files, noise, restore, verify};

const PAGE: usize = 4096;
const GOAL: &str = "refund order 991";

/// A crashed data folder. Its store holds most of the runs, and several log files the rest.
struct Crashed {
    disk: FakeDisk,
    /// The folder as it was two snapshots earlier.
    older: Files,
    runs: Vec<(RunId, Vec<String>)>,
}

fn options() -> Options {
    Options { log: wal::Options { segment_bytes: 1_000, prefill: false }, ..Options::default() }
}

impl Crashed {
    fn new() -> Self {
        let (world, mut random) = (World::with(options()), fastrand::Rng::with_seed(4));
        let (mut runs, mut older) = (Vec::new(), Files::new());
        for number in 0..42 {
            let goal = Some(format!("{GOAL}, attempt {number:02}"));
            let run = world.start_as(NewRun { goal, ..NewRun::default() });
            let texts = vec![noise(&mut random, 300), noise(&mut random, 300)];
            texts.iter().for_each(|text| _ = world.step(run, text).unwrap());
            runs.push((run, texts));
            if number % 13 == 12 {
                world.snapshot();
            }
            if number == 12 {
                older = files(&world.disk);
            }
        }
        Self { disk: world.lose_power(), older, runs }
    }

    fn copy(&self) -> FakeDisk {
        self.disk.lose_power()
    }

    fn segments(&self) -> Vec<String> {
        let segments: Vec<_> = files(&self.copy()).into_keys().filter(|it| it != STORE).collect();
        assert!(segments.len() >= 3, "{segments:?}");
        segments
    }

    fn edited(&self, edit: impl FnOnce(&mut Files)) -> FakeDisk {
        let mut files = files(&self.copy());
        edit(&mut files);
        disk_of(&files)
    }

    /// Every read must be right or fail as the store's fault. Gives the first failure.
    fn read_back(&self, world: &World) -> Result<()> {
        let listed = world.runs().map(|listed| assert_eq!(listed.len(), self.runs.len()));
        let read = |(run, texts): &(RunId, Vec<String>)| {
            world.texts(*run).map(|stored| assert!(stored == *texts, "the steps of {run} changed"))
        };
        let outcomes: Vec<_> = [listed].into_iter().chain(self.runs.iter().map(read)).collect();
        for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            assert_eq!(error.code(), "store_failed", "{error}");
        }
        outcomes.into_iter().collect()
    }
}

/// A start and `verify` both refuse the folder, with these words, and leave it as it was.
#[track_caller]
fn assert_refused(disk: &FakeDisk, words: &str) {
    let before = disk.operations();
    let refusal = World::open(disk.clone(), options()).err().expect("a refusal").to_string();
    assert!(refusal.contains(words), "{refusal}");
    assert!(verify(disk).is_err());
    assert_eq!(disk.operations(), before, "the refusal wrote to the disk");
}

#[test]
fn an_undamaged_folder_verifies_untouched_and_opens_whole() {
    let crashed = Crashed::new();
    let disk = crashed.copy();
    let verified = verify(&disk).unwrap();
    assert_eq!((verified.runs, verified.steps, verified.unfolded_records), (39, 78, 9));
    assert_eq!(disk.operations(), 0);
    crashed.read_back(&World::open(disk, options()).unwrap()).unwrap();
}

#[test]
fn a_flipped_bit_in_any_synced_frame_stops_the_start_and_names_the_file() {
    let crashed = Crashed::new();
    let (intact, segments) = (files(&crashed.copy()), crashed.segments());
    for name in &segments {
        // The very last frame holds no record. It only vouches for the one before it.
        let vouch = if Some(name) == segments.last() { 32 } else { 0 };
        for offset in (0..intact[name].len() as u64 - vouch).step_by(29) {
            let disk = crashed.copy();
            disk.flip_bit(name, offset, offset as u8).unwrap();
            assert_refused(&disk, name);
        }
    }
}

#[test]
fn any_missing_segment_stops_the_start() {
    let crashed = Crashed::new();
    let segments = crashed.segments();
    for name in &segments[1..] {
        assert_refused(
            &crashed.edited(|files| _ = files.remove(name)),
            &format!("{name} is missing"),
        );
    }
    let unfolded = crashed.edited(|files| files.retain(|name, _| !segments[..2].contains(name)));
    assert_refused(&unfolded, "a log file is missing");
    assert_refused(
        &crashed.edited(|files| files.retain(|name, _| name == STORE)),
        "log is missing",
    );
}

#[test]
fn a_store_and_a_log_from_different_times_are_refused() {
    let crashed = Crashed::new();
    let old_store =
        crashed.edited(|files| _ = files.insert(STORE.into(), crashed.older[STORE].clone()));
    assert_refused(&old_store, "older than the log");
    let old_log = crashed.edited(|files| {
        let store = files.remove_entry(STORE);
        *files = crashed.older.clone();
        files.extend(store);
    });
    assert_refused(&old_log, "older than the store");
}

#[test]
fn a_store_that_is_missing_empty_or_cut_short_is_not_taken_for_a_new_one() {
    let crashed = Crashed::new();
    assert_refused(&crashed.edited(|files| _ = files.remove(STORE)), "the store is missing");
    let cut = |size| crashed.edited(|files| files.get_mut(STORE).unwrap().truncate(size));
    assert_refused(&cut(0), "store.redb is empty");
    for size in [1, PAGE, 2 * PAGE, 10 * PAGE] {
        assert_refused(&cut(size), STORE);
    }
}

#[test]
fn a_flipped_bit_in_a_stored_value_fails_the_reads_that_need_it() {
    let crashed = Crashed::new();
    let (run, texts) = &crashed.runs[0];
    for value in [format!("{GOAL}, attempt 00"), texts[0][100..120].into()] {
        let disk = crashed.copy();
        let store = files(&disk).remove(STORE).unwrap();
        let places = store.windows(value.len()).enumerate().filter(|it| it.1 == value.as_bytes());
        places.for_each(|(at, _)| disk.flip_bit(STORE, at as u64, 0).unwrap());

        let opened = World::open(disk.clone(), options()).map_err(Into::into);
        let error = opened.and_then(|world| world.texts(*run)).unwrap_err();
        assert!(error.to_string().contains("the store is damaged at offset"), "{error}");
        assert!(verify(&disk).is_err());
    }
}

/// A byte in each page of the store that has ever been written.
fn byte_in_each_page(disk: &FakeDisk) -> Vec<u64> {
    let store = files(disk).remove(STORE).unwrap();
    let used = store.chunks(PAGE).enumerate().filter(|(_, page)| page.iter().any(|byte| *byte > 0));
    used.map(|(page, _)| (page * PAGE + page * 37 % 300) as u64).collect()
}

#[test]
fn damage_to_any_page_of_a_stopped_store_never_makes_a_run_vanish() {
    let (crashed, mut noticed) = (Crashed::new(), 0);
    for offset in byte_in_each_page(&crashed.copy()) {
        let disk = crashed.copy();
        disk.flip_bit(STORE, offset, offset as u8).unwrap();
        let verified = verify(&disk).is_ok();
        let opened = World::open(disk, options()).map_err(Into::into);
        if let Err(error) = opened.and_then(|world| crashed.read_back(&world)) {
            assert!(error.to_string().contains("damaged"), "offset {offset}: {error}");
            assert!(!verified, "`verify` missed the damage at offset {offset}");
            noticed += 1;
        }
    }
    assert!(noticed > 10, "{noticed}");
}

#[test]
fn damage_to_any_page_under_a_running_engine_never_makes_a_run_vanish() {
    let (crashed, mut noticed) = (Crashed::new(), 0);
    let open =
        || World::open(crashed.copy(), Options { store_cache_bytes: 0, ..options() }).unwrap();
    for offset in byte_in_each_page(&open().disk) {
        let world = open();
        world.disk.flip_bit(STORE, offset, offset as u8).unwrap();
        if let Err(error) = crashed.read_back(&world) {
            assert!(error.to_string().contains("damaged"), "offset {offset}: {error}");
            noticed += 1;
        }
    }
    assert!(noticed > 10, "{noticed}");
}

#[test]
fn a_log_of_a_newer_format_is_refused() {
    let crashed = Crashed::new();
    let newest = crashed.segments().pop().unwrap();
    let disk = crashed.edited(|files| files.get_mut(&newest).unwrap()[8] += 1);
    assert_refused(&disk, "log format 2, newer than this build's 1; upgrade");
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    // A backup's first row is the store's version: one byte, after 21 of headers.
    let mut backup = World::new().backup().unwrap();
    backup[21] += 1;
    let (rows, crc) = backup.split_last_chunk_mut().unwrap();
    *crc = crc32fast::hash(rows).to_le_bytes();
    let disk = FakeDisk::new(0);
    restore(&backup, &disk).unwrap_err();
    assert_refused(&disk, "the data is in format 3, but this build reads format 2; upgrade");
}

#[test]
fn the_server_exits_on_a_damaged_folder_and_says_where() {
    let server = Server::new();
    server.run_of(json!({})).spend(1, 0.0).ok();
    assert!(server.terminate().success());
    let (data, entries) = (server.path("data"), server.path("data").read_dir().unwrap());
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let newest = names.filter(|name| name.ends_with(".log")).max().unwrap();
    let mut bytes = std::fs::read(data.join(&newest)).unwrap();
    bytes[45] ^= 1;
    std::fs::write(data.join(&newest), bytes).unwrap();

    let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir", data.to_str().unwrap()];
    let refusal = Launch::default().args(&args).refusal();
    assert!(refusal.contains(&format!("the log is damaged: {newest} at offset 40")), "{refusal}");
}
