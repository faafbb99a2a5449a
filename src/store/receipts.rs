//! Reading the answers kept under idempotency keys.

use redb::ReadableTable;
use serde::de::DeserializeOwned;

use super::tables::{Key, RECEIPTS, Rows, View};
use super::{Error, codec, format1, known_format};
use crate::domain::record::{Fingerprint, Receipt, Scope};

pub fn first_answer<Answer: DeserializeOwned>(receipt: &Receipt) -> Result<Answer, Error> {
    match receipt.format {
        Some(format) => known_format(format).and_then(|_| codec::decode(&receipt.answer)),
        None => format1::decode_answer(receipt),
    }
}

impl View {
    pub fn receipt(&self, scope: Scope, key: &Fingerprint) -> Result<Option<Receipt>, Error> {
        self.get(RECEIPTS, &Key::scope(scope).and_bytes(key))
    }

    pub fn each_receipt_key(
        &self,
        scope: Scope,
        mut each: impl FnMut(&Fingerprint),
    ) -> Result<(), Error> {
        let span = Key::scope(scope).prefix();
        let receipts = self.table(RECEIPTS.number)?;
        for row in receipts.range(span.start.0.as_slice()..span.end.0.as_slice())? {
            row?.0.value().last_chunk().into_iter().for_each(&mut each);
        }
        Ok(())
    }
}
