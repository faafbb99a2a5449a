//! Folding and recovery on a real folder, syncs included.

use std::cell::LazyCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use checkrein::engine::Options;
use checkrein::store::{self, Durability, Fold, Recovered};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};

use crate::common::disk_folder;
use crate::records::Records;

const LIVE_RUNS: [usize; 2] = [1000, 100_000];

/// About what a busy server folds at once.
const ROUND_STEPS: usize = 40_000;

/// About the most that default settings let the log hold beyond the store.
const TAIL_STEPS: usize = 100_000;

pub fn fold(criterion: &mut Criterion) {
    let mut group = slow_group(criterion, "fold", ROUND_STEPS);
    for live_runs in LIVE_RUNS {
        let folder = disk_folder();
        // Lazy, so that a benchmark that is filtered out prepares nothing.
        let mut state = LazyCell::new(|| {
            let (records, mut recovered) = (Records::of(live_runs), recover(folder.path()));
            fold_round(&mut recovered.fold, &records.starts());
            (records, recovered)
        });
        group.bench_function(format!("{live_runs}_live_runs"), |bencher| {
            let (records, Recovered { fold, .. }) = &mut *state;
            bencher.iter_custom(|rounds| {
                (0..rounds).map(|_| fold_round(fold, &records.next_steps(ROUND_STEPS))).sum()
            });
        });
    }
}

pub fn recovery(criterion: &mut Criterion) {
    let mut group = slow_group(criterion, "recovery", TAIL_STEPS);
    for live_runs in LIVE_RUNS {
        group.bench_function(format!("{TAIL_STEPS}_steps_of_{live_runs}_live_runs"), |bencher| {
            bencher.iter_custom(|count| (0..count).map(|_| recover_tail(live_runs)).sum());
        });
    }
}

fn slow_group<'a>(
    criterion: &'a mut Criterion,
    name: &str,
    steps: usize,
) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(steps as u64));
    group.sampling_mode(SamplingMode::Flat).sample_size(10).warm_up_time(Duration::from_secs(1));
    group
}

fn recover(folder: &Path) -> Recovered {
    let disk: Arc<dyn wal::Disk> = Arc::new(wal::Folder::lock(folder).unwrap());
    let Options { log, store_cache_bytes, .. } = Options::default();
    store::recover(&disk, log, store_cache_bytes).unwrap()
}

fn fold_round(fold: &mut Fold, records: &[Vec<u8>]) -> Duration {
    let numbered = (fold.folded() + 1..).zip(records.iter().map(Vec::as_slice));
    let started = Instant::now();
    fold.round(numbered, Durability::Durable).unwrap();
    started.elapsed()
}

/// Opens a folder whose store has the runs, and whose log alone has their steps.
fn recover_tail(live_runs: usize) -> Duration {
    let folder = disk_folder();
    leave_tail(folder.path(), Records::of(live_runs));
    let started = Instant::now();
    let recovered = recover(folder.path());
    let elapsed = started.elapsed();
    assert_eq!(recovered.fold.folded(), (live_runs + TAIL_STEPS) as u64);
    elapsed
}

fn leave_tail(folder: &Path, mut records: Records) {
    let Recovered { mut fold, log, mut writer } = recover(folder);
    let starts = records.starts();
    for batch in starts.chunks(1000).chain(records.next_steps(TAIL_STEPS).chunks(1000)) {
        batch.iter().for_each(|record| _ = log.append(record));
        writer.step().unwrap();
    }
    fold_round(&mut fold, &starts);
    log.release(fold.folded()).unwrap();
}
