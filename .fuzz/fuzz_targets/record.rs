//! Any bytes are a record of some format or an error, and a record survives being written again.

#![no_main]

use checkrein::domain::record::Record;
use checkrein::store::{codec, decode_record};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(record) = decode_record(bytes) {
        // Compared as bytes, since a number may be NaN or have come in a longer spelling.
        let written = codec::encode(&record);
        let again: Record = codec::decode(&written).expect("what we write decodes");
        assert_eq!(codec::encode(&again), written);
    }
});
