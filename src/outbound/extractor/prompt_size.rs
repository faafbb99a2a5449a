//! How many tokens a prompt has, without its model's tokenizer.

#[derive(Clone, Copy)]
pub(super) struct PromptSize {
    /// No token is smaller than a byte.
    pub most: u64,
    /// A generous estimate, which is higher for denser text.
    pub likely: u64,
}

impl PromptSize {
    pub fn of(texts: [&str; 2]) -> Self {
        let most = texts.iter().map(|text| text.len() as u64).sum();
        Self { most, likely: texts.into_iter().map(thirds_of_tokens).sum::<u64>().div_ceil(3) }
    }
}

/// Words have over three bytes to a token. Digits, signs, capitals, rare scripts and letters that
/// spell no word can have a token each.
fn thirds_of_tokens(text: &str) -> u64 {
    let (mut thirds, mut consonants) = (0, 0_u64);
    for letter in text.chars() {
        let is_consonant = letter.is_ascii_lowercase() && !"aeiouy".contains(letter);
        consonants = if is_consonant { consonants + 1 } else { 0 };
        thirds += match letter {
            'a'..='z' | ' ' if consonants < 3 => 1,
            _ => 3 * (letter.len_utf8() as u64 - 1).max(1),
        };
    }
    thirds
}
