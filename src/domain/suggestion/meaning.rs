//! Guessing from a name or a value what it stands for.

const LONGEST_KEY: usize = 64;
const LONGEST_CHOICE: usize = 32;

/// The last word of a field that holds an id, in the singular.
const IDS: [&str; 15] = [
    "id",
    "uuid",
    "guid",
    "key",
    "ref",
    "sku",
    "number",
    "no",
    "code",
    "account",
    "iban",
    "email",
    "address",
    "phone",
    "recipient",
];

/// Any word of a field that holds something of one person's.
const PERSONAL: [&str; 20] = [
    "name",
    "surname",
    "firstname",
    "lastname",
    "username",
    "user",
    "customer",
    "client",
    "owner",
    "author",
    "assignee",
    "payee",
    "company",
    "to",
    "from",
    "street",
    "city",
    "password",
    "secret",
    "token",
];

/// The words of `orderId`, `order_id` or `order-ID`, in lower case.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower) = (String::new(), false);
    for letter in name.chars() {
        if follows_lower && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower = letter.is_ascii_lowercase();
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.contains(&word) || word.strip_suffix('s').is_some_and(|one| list.contains(&one))
}

pub fn names_an_id(name: &str) -> bool {
    words(name).last().is_some_and(|word| is_among(word, &IDS))
}

pub fn names_something_personal(name: &str) -> bool {
    names_an_id(name) || words(name).iter().any(|word| is_among(word, &PERSONAL))
}

/// An address, or one word of letters and digits that is not a time.
pub fn looks_like_an_id(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_time = matches!(bytes, [b'1' | b'2', _, _, _, b'-', _, _, b'-', ..]);
    let is_mixed =
        || bytes.iter().any(u8::is_ascii_digit) && bytes.iter().any(u8::is_ascii_alphabetic);
    (4..=256).contains(&bytes.len())
        && bytes.iter().all(u8::is_ascii_graphic)
        && (bytes.contains(&b'@') || (is_mixed() && !is_time))
}

/// Such as `economy` or `one-way`.
pub fn looks_like_a_choice(text: &str) -> bool {
    (1..=LONGEST_CHOICE).contains(&text.len())
        && text.bytes().all(is_in_words)
        && text.bytes().filter(u8::is_ascii_digit).count() <= 1
}

/// Whether a key is a value in its own right, as in `{"sku_1842": 2}`.
pub fn looks_like_data(key: &str) -> bool {
    key.len() > LONGEST_KEY
        || key.contains(['@', char::REPLACEMENT_CHARACTER])
        || key.bytes().filter(u8::is_ascii_digit).count() >= 3
}

/// Whether a key can be a step of a rule's path, and can stand in quotes as it is.
pub fn is_plain(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && key.bytes().all(is_in_words)
}

fn is_in_words(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_known_by_the_last_word_of_its_name() {
        for name in ["id", "order_id", "orderId", "orderID", "item-ids", "flight_number"] {
            assert!(names_an_id(name), "{name}");
        }
        for name in ["paid", "valid", "number_of_bags", "id_count", "amount", ""] {
            assert!(!names_an_id(name), "{name}");
        }
    }

    #[test]
    fn dates_words_and_sentences_are_no_ids() {
        for text in ["o_991", "#W2378156", "ann@example.com"] {
            assert!(looks_like_an_id(text), "{text}");
        }
        for text in ["2024-05-20", "2024-05-20T10:00:00Z", "economy", "12.50", "room 12b", ""] {
            assert!(!looks_like_an_id(text), "{text}");
        }
    }
}
