//! How much a model may read and write in one call. The price data does not say.

/// No limit that we choose is higher, so that one call does not hold all that is left of a cap.
const HIGHEST_CHOSEN: u64 = 32_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutputLimits {
    /// The most that it writes when it is sent no limit.
    pub longest: u64,
    /// A limit that it is known to accept.
    pub accepted: u64,
}

const UNKNOWN: OutputLimits = OutputLimits { longest: 32_768, accepted: 4_096 };

/// A part of a name, the longest answer and a limit that is accepted. The first match counts.
/// Where a family's members differ, these are its highest and its lowest.
const FAMILIES: [(&str, u64, u64); 27] = [
    ("computer-use-preview", 64_000, 1_024),
    ("gpt-3-5", 4_096, 4_096),
    ("gpt-4o-2024-05-13", 4_096, 4_096),
    ("gpt-4o", 16_384, 16_384),
    ("gpt-4-1-", 32_768, 32_768),
    ("gpt-4-", 8_192, 4_096),
    ("chat-latest", 128_000, 16_384),
    ("gpt-5-chat", 16_384, 16_384),
    ("gpt-5-pro", 272_000, 128_000),
    ("gpt-5", 128_000, 128_000),
    ("gpt-6", 128_000, 128_000),
    ("gpt-oss", 131_072, 8_192),
    ("o1-", 100_000, 32_768),
    ("o3-", 100_000, 100_000),
    ("o4-", 100_000, 100_000),
    ("claude-3-7", 128_000, 8_192),
    ("claude-3", 8_192, 4_096),
    ("claude-haiku", 128_000, 64_000),
    ("claude-sonnet", 128_000, 64_000),
    ("claude-opus", 128_000, 32_000),
    ("claude", 128_000, 4_096),
    ("gemini-1", 8_192, 8_192),
    ("gemini-2-0", 8_192, 8_192),
    ("gemini-2-5", 65_536, 65_535),
    ("gemini-3", 65_536, 65_535),
    ("gemini", 65_536, 8_192),
    ("deepseek", 65_536, 4_096),
];

/// Variants that accept less than the rest of their family.
const SHORT_VARIANTS: [&str; 5] = ["chat", "image", "tts", "audio", "realtime"];

/// A part of a name, and the most input that any model of that family takes. The first match counts.
const WINDOWS: [(&str, u64); 14] = [
    ("gpt-3-5", 16_385),
    ("gpt-4-1-", 1_047_576),
    ("gpt-4", 128_000),
    ("gpt-5-mini", 400_000),
    ("gpt-5-nano", 400_000),
    ("gpt-5", 1_050_000),
    ("gpt-oss", 131_072),
    ("o1-", 200_000),
    ("o3-", 200_000),
    ("o4-", 200_000),
    ("claude-3", 200_000),
    ("claude-haiku-4", 200_000),
    ("claude", 1_000_000),
    ("gemini-2", 1_048_576),
];
const UNKNOWN_WINDOW: u64 = 2_097_152;

/// Whether a model's name has a given part. It may have a cloud's or a router's prefix.
fn parts_of(model: &str) -> impl Fn(&str) -> bool {
    let dashed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let name = format!("-{}-", String::from_iter(model.chars().take(256).map(dashed)));
    move |part| {
        let mut starts = name.bytes().enumerate().filter(|(_, byte)| *byte == b'-');
        starts.any(|(dash, _)| name[dash + 1..].starts_with(part))
    }
}

/// An upper bound on the input of one call.
pub fn context_window(model: &str) -> u64 {
    let has = parts_of(model);
    WINDOWS.into_iter().find(|(part, _)| has(part)).map_or(UNKNOWN_WINDOW, |(_, window)| window)
}

impl OutputLimits {
    /// With a limit that we may choose by ourselves.
    pub fn of(model: &str) -> Self {
        let own = Self::known(model).unwrap_or(UNKNOWN);
        Self { accepted: own.accepted.min(HIGHEST_CHOSEN), ..own }
    }

    pub fn known(model: &str) -> Option<Self> {
        let has = parts_of(model);
        let (_, longest, accepted) = FAMILIES.into_iter().find(|(part, ..)| has(part))?;
        let most = if SHORT_VARIANTS.into_iter().any(has) { UNKNOWN.accepted } else { accepted };
        Some(Self { longest, accepted: accepted.min(most) })
    }

    /// For a model that is not known, though a user may have said what it accepts.
    pub fn unknown(accepted: Option<u64>) -> Self {
        accepted
            .map_or(UNKNOWN, |accepted| Self { longest: accepted.max(UNKNOWN.longest), accepted })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The maximums are those of LiteLLM's model list.
    #[test]
    fn a_models_real_maximum_lies_between_what_we_send_and_what_we_hold() {
        for (model, real, accepted) in [
            ("gpt-3.5-turbo", 4_096, 4_096),
            ("gpt-4", 4_096, 4_096),
            ("gpt-4-1106-preview", 4_096, 4_096),
            ("gpt-4o-2024-05-13", 4_096, 4_096),
            ("azure/GPT-4o-mini", 16_384, 16_384),
            ("ft:gpt-4.1-2025-04-14", 32_768, 32_000),
            ("gpt-5.2-chat-latest", 16_384, 4_096),
            ("gpt-5.4-mini", 128_000, 32_000),
            ("gpt-5-pro", 272_000, 32_000),
            ("o3", 100_000, 32_000),
            ("us.anthropic.claude-3-haiku-20240307-v1:0", 4_096, 4_096),
            ("claude-opus-4-1@20250805", 32_000, 32_000),
            ("models/gemini-2.5-flash", 65_536, 32_000),
            ("gemini-2.5-pro-preview-tts", 16_384, 4_096),
            ("phi-pro3-é", 4_096, 4_096),
        ] {
            let limits = OutputLimits::of(model);
            assert_eq!(limits.accepted, accepted, "{model}");
            assert!((accepted..=limits.longest).contains(&real), "{model}");
        }
    }
}
