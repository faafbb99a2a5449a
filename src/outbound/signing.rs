//! The signatures on what the server sends, and on what Slack sends it.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::domain::agent::Secret;
use crate::domain::time::Timestamp;

/// Takes the secrets that Standard Webhooks' Python library takes.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) fn mac(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes any key")
}

/// Whether `claimed` is the HMAC-SHA256 of `parts`, compared in constant time.
pub fn has_mac(Secret(secret): &Secret, parts: &[&[u8]], claimed: &[u8]) -> bool {
    let mac = parts.iter().fold(mac(secret.as_bytes()), |mac, part| mac.chain_update(part));
    mac.verify_slice(claimed).is_ok()
}

/// Covers the body alone, so it does not stop a replay.
pub fn body_signature(Secret(secret): &Secret, body: &[u8]) -> String {
    let mac = mac(secret.as_bytes()).chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

/// The headers of Standard Webhooks, whose signature covers the id and the time too.
pub fn standard_headers(
    id: String,
    now: Timestamp,
    secret: Option<&Secret>,
    body: &[u8],
) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let seconds = (now.millis() / 1000).to_string();
    let signature = secret.map(|Secret(secret)| {
        let decoded = secret.strip_prefix("whsec_").and_then(|rest| LENIENT.decode(rest).ok());
        let key = decoded.as_deref().filter(|key| !key.is_empty()).unwrap_or(secret.as_bytes());
        let mac = mac(key).chain_update(format!("{id}.{seconds}.")).chain_update(body);
        ("webhook-signature", format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())))
    });
    [("webhook-id", id), ("webhook-timestamp", seconds)].into_iter().chain(signature)
}
