//! The work behind the HTTP layer: deciding a guard call, JSON, folding the log, and recovery.

#[path = "../common/mod.rs"]
mod common;
mod guard;
mod json;
mod records;
mod store;

use criterion::{criterion_group, criterion_main};

/// As in the server.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(
    benches,
    guard::decision,
    json::splitter,
    json::rope,
    store::fold,
    store::recovery
);
criterion_main!(benches);
