//! Keeping a key out of what is stored. Providers quote a wrong one back.

use crate::domain::agent::Secret;

/// A shorter key may be a word such as `none`, which honest text holds too.
const SHORTEST_UNMISTAKABLE: usize = 12;
/// How the JSON encoders of PHP, Gson and .NET each respell a character of a base64 key.
const BASE64_ESCAPES: [(char, &str); 3] = [('/', r"\/"), ('=', r"\u003d"), ('+', r"\u002B")];

fn spellings(key: Option<&Secret>) -> impl Iterator<Item = String> {
    key.into_iter().flat_map(|Secret(key)| {
        let escapes = BASE64_ESCAPES.into_iter().filter(|(plain, _)| key.contains(*plain));
        escapes.map(|(plain, escaped)| key.replace(plain, escaped)).chain([key.clone()])
    })
}

pub(super) fn unmistakable_spellings(key: Option<&Secret>) -> impl Iterator<Item = String> {
    spellings(key.filter(|key| key.0.len() >= SHORTEST_UNMISTAKABLE))
}

/// For a whole reply, the model's answer included. It leaves a short key alone.
pub(super) fn hide(key: Option<&Secret>, body: &mut String) {
    for spelling in unmistakable_spellings(key) {
        if body.contains(&spelling) {
            *body = body.replace(&spelling, "[key]");
        }
    }
}

/// For the provider's own words. Blanking a short key would let the words around it give it away.
pub(super) fn unless_quoting<'a>(key: Option<&Secret>, message: &'a str) -> &'a str {
    match spellings(key).any(|spelling| message.contains(&spelling)) {
        true => "[withheld, since it may quote the key]",
        false => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_however_a_json_encoder_spells_it() {
        let (short, long) = (Secret("a/b+c==".into()), Secret("01234a/b+c==".into()));
        for spelling in ["a/b+c==", r"a\/b+c==", r"a/b+c\u003d\u003d", r"a/b\u002Bc=="] {
            let mut body = format!(r#"{{"error": "bad key 01234{spelling}"}}"#);
            assert!(unless_quoting(Some(&short), &body).starts_with("[withheld"));
            hide(Some(&long), &mut body);
            assert_eq!(body, r#"{"error": "bad key [key]"}"#);
        }
    }
}
