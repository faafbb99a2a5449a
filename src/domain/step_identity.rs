//! What makes a step the same step when its execution is run again.

use std::io::Write;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::guard::CallKind;
use super::id::{Id, RunId};
use super::json::{Document, Json, Unreadable, write_sorted};

/// Key order, whitespace and escapes do not count; the spelling of a number does.
pub fn args_hash(args: Option<&Json>) -> Result<[u8; 32], Unreadable> {
    let Some(args) = args else { return Ok(Sha256::digest("null").into()) };
    let document = Document::read(args)?;
    let mut canonical = Vec::with_capacity(args.text().len());
    write_sorted(document.root(), &mut canonical);
    Ok(Sha256::digest(canonical).into())
}

/// Hashes its parts as text, each after its length and a colon.
pub fn step_id(
    execution: RunId,
    kind: CallKind,
    target: &str,
    args_hash: &[u8; 32],
    occurrence: u64,
) -> [u8; 32] {
    let (mut uuid, mut hash, mut digits) = (Uuid::encode_buffer(), [0; 64], [0; 20]);
    let execution = Uuid::from_u128(execution.bits()).hyphenated().encode_lower(&mut uuid);
    hex::encode_to_slice(args_hash, &mut hash).expect("two digits a byte");
    let occurrence = decimal(occurrence, &mut digits);
    let mut hasher = Sha256::new();
    for part in [execution.as_bytes(), kind.name().as_bytes(), target.as_bytes(), &hash, occurrence]
    {
        hasher.update(decimal(part.len() as u64, &mut [0; 20]));
        hasher.update(":");
        hasher.update(part);
    }
    hasher.finalize().into()
}

fn decimal(number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    let mut unused = &mut buffer[..];
    write!(unused, "{number}").expect("twenty digits hold any u64");
    let unused = unused.len();
    &buffer[..buffer.len() - unused]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hash(text: &str) -> Result<[u8; 32], String> {
        args_hash(Some(&Json::parse(text).unwrap())).map_err(|problem| problem.to_string())
    }

    fn digest(text: &str) -> Result<[u8; 32], String> {
        Ok(Sha256::digest(text).into())
    }

    #[test]
    fn a_known_step_has_its_known_id() {
        let args = hash(r#"{"unit":"kg","n":2}"#).unwrap();
        let execution = "01960000-0000-7000-8000-0000000000e1".parse().unwrap();
        assert_eq!(
            hex::encode(args),
            "5af095616893f8ae2bd07d00a841e1183e304d2bccceaf5eb609750773a222fe"
        );
        assert_eq!(
            hex::encode(step_id(execution, CallKind::Tool, "weigh", &args, 0)),
            "058363a9abbf2773f2bc859ab08821614fc32446d4283c233e92f5808c541f26"
        );
        let last = format!("36:{execution}5:local2:é64:{}20:{}", hex::encode(args), u64::MAX);
        assert_eq!(Ok(step_id(execution, CallKind::Local, "é", &args, u64::MAX)), digest(&last));
    }

    #[test]
    fn numbers_and_half_emoji_keep_steps_apart() {
        assert_eq!(hash("[2.0, 1E3, -0]"), digest("[2.0,1E3,-0]"));
        assert_ne!(hash(r#""\ud800""#), hash(r#""\ud801""#));
        assert_eq!(args_hash(None).unwrap(), hash("null").unwrap());
    }

    #[test]
    fn arguments_with_two_readings_have_no_identity() {
        assert_eq!(hash(r#"{"a":1,"a":2}"#), Err("must NOT have duplicate key 'a'".into()));
        assert!(hash(&("[".repeat(129) + &"]".repeat(129))).is_err());
    }

    #[test]
    fn any_spelling_hashes_as_the_sorted_compact_form() {
        let mut random = fastrand::Rng::with_seed(5);
        let letters: Vec<_> =
            "aB\"\\/\n\r\t\x08\x0c\x01\x7f<>&é€\u{2028}\u{2029}\u{ffff}🤖".chars().collect();
        let mut word = || -> String {
            (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect()
        };
        let escaped = |word: &str| -> String {
            word.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect()
        };
        for _ in 0..2_000 {
            let (a, b, text) = (word() + "1", word() + "2", word());
            let sent = format!(
                r#"{{ "{}": [ "{}", {{}} ], {} : {} }}"#,
                escaped(&a),
                escaped(&text),
                json!(b),
                json!(text)
            );
            let mut value: Value = sent.parse().unwrap();
            value.sort_all_objects();
            let expected = "<>&\u{2028}\u{2029}".chars().fold(value.to_string(), |text, letter| {
                text.replace(letter, &format!("\\u{:04x}", u32::from(letter)))
            });
            assert_eq!(hash(&sent), digest(&expected), "{sent}");
        }
    }
}
