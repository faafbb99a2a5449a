//! Data from a later build is called that, and not damage, and nothing is written over it.

use std::sync::Arc;

use checkrein::domain::id::Id;
use checkrein::domain::record::{Change, Idempotency, Receipt, Record, Scope};
use checkrein::domain::time::Timestamp;
use checkrein::engine::Options;
use checkrein::store::{self, FORMAT, codec};
use wal::fake::FakeDisk;

use super::world::{World, files, restore, verify};

const PROJECTS: u8 = 2;
const CHUNKS: u8 = 11;

#[track_caller]
fn assert_newer<T>(result: Result<T, store::Error>) {
    let refusal = result.err().expect("a refusal").to_string();
    assert!(refusal.ends_with("upgrade Checkrein") && !refusal.contains("damage"), "{refusal}");
}

/// An encoded struct, with one more field at its end.
fn grown(encoded: &[u8]) -> Vec<u8> {
    [&[encoded[0] + 1], &encoded[1..], &[0]].concat()
}

#[test]
fn a_record_with_an_unknown_field_or_variant_stops_the_start_before_any_write() {
    let (at, change) = (Timestamp::default(), Change::Together(Vec::new()));
    let known = codec::encode(&Record { at, change, receipt: None });
    let unknown_variant = [&known[..2], &[200], &known[3..]].concat();
    for record in [grown(&known), unknown_variant] {
        let disk = World::new().lose_power();
        let recovery = wal::inspect(Arc::new(disk.clone()), Some(0)).unwrap();
        let (log, mut writer) =
            recovery.resume(wal::Options::default(), |_, _| Ok::<_, wal::Error>(())).unwrap();
        log.append(&record);
        writer.step().unwrap();

        let (disk, before) = (disk.kill_process(), files(&disk.kill_process()));
        assert_newer(World::open(disk.clone(), Options::default()));
        assert_newer(verify(&disk));
        assert!(files(&disk) == before);
    }
}

/// A backup of a run with a step, in which `change` has been made to the rows of one table.
fn backup_with(table: u8, change: impl Fn(&[u8]) -> (u8, Vec<u8>)) -> Vec<u8> {
    let world = World::new();
    world.step(world.start(), "a step").unwrap();
    let backup = world.backup().unwrap();
    let (mut changed, mut rest) = (backup[..12].to_vec(), &backup[12..]);
    while rest[0] != 0xff {
        let length = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap()) as usize;
        let (key, row) = rest[9..][..length(1) + length(5)].split_at(length(1));
        let (number, new) = if rest[0] == table { change(row) } else { (rest[0], row.to_vec()) };
        changed.extend(
            [&[number], &rest[1..5], &(new.len() as u32).to_le_bytes(), key, &new].concat(),
        );
        rest = &rest[9 + key.len() + row.len()..];
    }
    changed.push(0xff);
    changed.extend(crc32fast::hash(&changed).to_le_bytes());
    changed
}

#[test]
fn a_row_with_an_unknown_field_is_newer_in_a_backup_and_in_a_store() {
    let (backup, disk) = (backup_with(PROJECTS, |row| (PROJECTS, grown(row))), FakeDisk::new(0));
    assert_newer(store::backup::check(backup.as_slice()));
    restore(&backup, &disk).unwrap();
    assert_newer(verify(&disk));
    assert_newer(World::open(disk, Options::default()));
}

#[test]
fn a_step_with_an_unknown_field_is_newer_in_a_backup_and_in_a_store() {
    let backup = backup_with(CHUNKS, |row| {
        let (fields, previous, first_index, steps): (u8, Option<u64>, u64, Vec<u8>) =
            codec::decode(row).unwrap();
        let steps = grown(&lz4_flex::block::decompress_size_prepended(&steps).unwrap());
        (
            CHUNKS,
            codec::encode(&(
                fields,
                previous,
                first_index,
                lz4_flex::block::compress_prepend_size(&steps),
            )),
        )
    });
    assert_newer(store::backup::check(backup.as_slice()));
    let disk = FakeDisk::new(0);
    restore(&backup, &disk).unwrap();
    assert_newer(verify(&disk));
}

#[test]
fn a_backup_with_an_unknown_table_is_newer() {
    let backup = backup_with(PROJECTS, |row| (200, row.to_vec()));
    assert_newer(store::backup::check(backup.as_slice()));
    assert_newer(restore(&backup, &FakeDisk::new(0)));
}

#[test]
fn a_receipt_of_a_later_format_or_with_an_unknown_field_is_newer() {
    let idempotency = Idempotency::new(&[], &[]);
    let answer = codec::encode(&idempotency);
    for (answer, format) in [(grown(&answer), FORMAT), (answer, FORMAT + 1)] {
        let receipt =
            Receipt { scope: Scope::Run(Id::none()), idempotency, answer, format: Some(format) };
        assert_newer(store::first_answer::<Idempotency>(&receipt));
    }
}
