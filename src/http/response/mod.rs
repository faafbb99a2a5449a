//! Writing an answer: as JSON or CSV, whole or in pieces.

pub(super) mod csv;
pub(super) mod listing;
pub(super) mod respond;
pub(super) mod sending;
