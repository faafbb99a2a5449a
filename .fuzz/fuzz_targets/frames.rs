//! Any segment is refused untouched, or recovers to a log that takes records and recovers again.
//!
//! Random bytes would never pass a checksum, so the input describes frames, true or false, and
//! this gives them checksums that hold.

#![no_main]

use std::sync::Arc;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use wal::fake::FakeDisk;
use wal::{Disk, Error, Options, Seq};

const SEGMENT: &str = "wal-000000000001.log";

/// Mostly the truth.
fn claim(input: &mut Unstructured, truth: u64) -> Result<[u8; 8]> {
    let claimed = match input.arbitrary::<u8>()? {
        255 => u64::MAX,
        254 => input.arbitrary()?,
        253 => truth.wrapping_add_signed(input.arbitrary::<i8>()?.into()),
        _ => truth,
    };
    Ok(claimed.to_le_bytes())
}

fn forge(input: &mut Unstructured, mut file: Vec<u8>) -> Result<Vec<u8>> {
    let (salt, mut next) = (file[28..36].to_vec(), 1);
    while !input.is_empty() {
        let (mut body, count) = (Vec::new(), input.int_in_range(0..=3)?);
        for _ in 0..count {
            let length = input.int_in_range(0..=20)?;
            body.extend(claim(input, length)?);
            body.extend((0..length).map(|index| (index + next) as u8));
        }
        let (first, length) = (claim(input, next)?, claim(input, body.len() as u64)?);
        let header = [&salt[..], &first, &length, &crc32fast::hash(&body).to_le_bytes()].concat();
        let crc = crc32fast::hash(&[&(file.len() as u64).to_le_bytes()[..], &header].concat());
        file.extend([header, crc.to_le_bytes().into(), body].concat());
        next += count;
        match input.arbitrary::<u8>()? {
            255 => file.truncate(input.int_in_range(0..=file.len())?),
            254 => file.extend(input.arbitrary::<&[u8]>()?),
            253 => {
                let at = input.choose_index(file.len())?;
                file[at] ^= input.arbitrary::<u8>()?;
            }
            _ => {}
        }
    }
    Ok(file)
}

/// Gives the records that were there, after appending one more.
fn recover(disk: &FakeDisk) -> Result<Vec<(Seq, Vec<u8>)>, Error> {
    let mut records = Vec::new();
    let (log, mut writer) = wal::inspect(Arc::new(disk.clone()), Some(0))?.resume(
        Options::default(),
        |seq, record| {
            records.push((seq, record.to_vec()));
            Ok::<_, Error>(())
        },
    )?;
    log.append(b"more");
    writer.step().expect("a sound disk takes a write");
    Ok(records)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let disk = FakeDisk::new(0);
    wal::create(&(Arc::new(disk.clone()) as Arc<dyn Disk>), 0).unwrap();
    let (file, mut header) = (disk.open(SEGMENT).unwrap(), vec![0; 40]);
    file.read_at(0, &mut header).unwrap();
    let Ok(forged) = forge(&mut Unstructured::new(bytes), header) else { return };
    file.resize(0).and_then(|()| file.write_at(0, &forged)).and_then(|()| file.sync()).unwrap();

    let operations = disk.operations();
    let Ok(mut records) = recover(&disk) else {
        return assert_eq!(disk.operations(), operations, "a refusal wrote to the disk");
    };
    assert!(records.iter().map(|(seq, _)| *seq).eq(1..=records.len() as u64));
    records.push((records.len() as u64 + 1, b"more".into()));
    assert_eq!(recover(&disk.lose_power()).expect("a recovered log recovers"), records);
});
