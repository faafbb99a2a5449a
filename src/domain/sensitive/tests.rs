use super::ContentKind::{CardNumber, Secret};
use super::*;
use crate::domain::json::Document;

const VISA: &str = "4111111111111111";

fn masked(text: &str) -> String {
    mask_text(&ContentKind::ALL, text).into_owned()
}

/// Made here, so that the repository holds nothing that a secret scanner would flag.
fn filler(length: usize) -> String {
    "a1B2c3D4".chars().cycle().take(length).collect()
}

#[test]
fn a_card_is_found_however_it_is_grouped_and_whatever_stands_beside_it() {
    let cards = "4111111111111111,4111 1111 1111 1111,4111-1111-1111-1111,41111111 11111111,\
        4111\u{a0}1111\u{a0}1111\u{a0}1111,4222222222222,5555555555554444,2223003122003222,\
        378282246310005,3782 822463 10005,6011111111111117,3056 930902 5904,3566002020360505,\
        6200000000000005,6205 5000 0000 0000 004";
    for card in cards.split(',') {
        for around in
            ["_", "card: _.", "(_)", "卡号_。", r"a\n_\n", "n=_&", "my%20_", "_,12/26", "_, _"]
        {
            assert_eq!(masked(&around.replace('_', card)), around.replace('_', "[card_number]"));
        }
    }
    for card in [VISA, "4111 1111 1111 1111", "4111-1111-1111-1111"] {
        for around in ["_ 12/26 123", "_ 1226", "_ 123", "room 12 _", "in 2024 _", "_ _ _"] {
            assert_eq!(masked(&around.replace('_', card)), around.replace('_', "[card_number]"));
        }
    }
}

#[test]
fn other_numbers_are_not_cards() {
    let others = "4111111111111112,1111111111111117,411111111111116,94111111111111111,\
        41111111111111110000,ord_4111111111111111,4111111111111111ab,0.4111111111111111,\
        41111111-1111-1111-8111-111111111111,+4222222222222,DE89 4111 1111 1111 1111 00,\
        9400 4111 1111 1111 1111,4111 1111 1111 1111 7777 7777";
    for other in others.split(',') {
        assert_eq!(masked(other), other);
    }
}

#[test]
fn ids_times_phone_numbers_and_hashes_raise_no_alarm() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2_000 {
        let shapes = "xxxxxxxx-xxxx-4xxx-xxxx-xxxxxxxxxxxx,dddddddd-dddd-4ddd-dddd-dddddddddddd,\
            xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx,20dd-dd-dd dd:dd:dd.dddddd,20dddddddddddd,\
            17ddddddddddd,17dddddddddddddd,+dd ddd dddd dddd,+ddddddddddddd,49ddddddddddd,\
            (ddd) ddd-dddd,ddd-ddd-dddd ddd-ddd-dddd,d.dddddddddddddddd,task-xxxxxxxxxxxxxxxxxxxxxxxx";
        let fill = |letter| match letter {
            'x' => random.digit(16),
            'd' => random.digit(10),
            other => other,
        };
        let text: String = shapes.chars().map(fill).collect();
        assert_eq!(masked(&text), text);
    }
}

#[test]
fn a_secret_is_masked_whole() {
    let mut secrets: Vec<String> = [
        ("sk-", 48),
        ("sk-proj-", 120),
        ("sk-ant-api03-", 95),
        ("AIza", 35),
        ("ghp_", 36),
        ("github_pat_", 82),
        ("glpat-", 20),
        ("xoxb-1234567890-", 24),
        ("sk_live_", 24),
        ("whsec_", 32),
        ("npm_", 36),
        ("hf_", 34),
    ]
    .map(|(prefix, length)| prefix.to_owned() + &filler(length))
    .into();
    let pem = |edge| format!("-----{edge} RSA {} KEY-----", "PRIVATE");
    secrets.extend([
        format!("rel_{}", filler(32).to_lowercase()),
        format!("AKIA{}", filler(16).to_uppercase()),
        format!("SG.{}.{}", filler(22), filler(43)),
        format!("eyJ{0}.eyJ{0}.{0}", filler(30)),
        format!("{}\n{}\n{}", pem("BEGIN"), filler(64), pem("END")),
    ]);
    for secret in secrets {
        for around in ["@", "KEY=@\n", "use @.", "'@', '@'", r"a\n@", "Bearer%20@", "é@é"] {
            assert_eq!(masked(&around.replace('@', &secret)), around.replace('@', "[secret]"));
        }
    }
    for around in ["postgres://app:#@db/x", "redis://:#@db", "aws_secret_access_key = #"] {
        assert_eq!(masked(&around.replace('#', &filler(40))), around.replace('#', "[secret]"));
    }
    assert_eq!(masked(&format!("a {}\n{}", pem("BEGIN"), filler(64))), "a [secret]");
}

#[test]
fn what_only_resembles_a_secret_is_left() {
    for text in [
        "sk-learn-is-a-library-for-machine-learning",
        "http://localhost:8080/a@b http://localhost:8080?to=a@b ssh://git@host:22",
        "postgres://app:${PASSWORD}@db postgres://app:[secret]@db",
        "-----BEGIN PUBLIC KEY----- npm_config_registry hf_hub_download",
    ] {
        assert_eq!(find(Secret, text), None, "{text}");
    }
}

#[test]
fn masking_keeps_json_readable_and_the_rest_as_written() {
    let text = r#"{"VISA": [VISA, 4.111111111111111e15, 1.50], "5555555555554444" : "\ud800",
        "note": "pay \"\u0034111111111111111\"\n", "ok": true}"#;
    let expected = r#"{"[card_number] #1": ["[card_number]", "[card_number]", 1.50], "[card_number] #2" : "\ud800",
        "note": "pay \"[card_number]\"\n", "ok": true}"#;
    let json = Json::parse(&text.replace("VISA", VISA)).unwrap();
    let hidden = mask(&ContentKind::ALL, &json);
    assert_eq!(hidden.text(), expected);
    assert_eq!(mask(&[Secret], &json), json);
    assert!(find_within(CardNumber, Document::read(&json).unwrap().root()).is_some());
    assert!(find_within(CardNumber, Document::read(&hidden).unwrap().root()).is_none());
}

#[test]
fn any_text_is_masked_exactly_when_something_is_found() {
    let mut random = fastrand::Rng::with_seed(8);
    let key = format!("ghp_{}", filler(36));
    let pieces = [VISA, "4111", "1111", " ", " ", "-", "–", "é", "%", "2", "+", ".", "a", &key];
    for _ in 0..3_000 {
        let text: String =
            (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
        for kind in ContentKind::ALL {
            let once = mask_text(&[kind], &text);
            assert_eq!(once == text, find(kind, &text).is_none(), "{text}");
            assert!(kind == CardNumber || find(kind, &once).is_none(), "{text}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn nothing_in_the_airline_runs_raises_an_alarm() {
    let runs = std::fs::read_to_string("../shared/data/airline/runs.jsonl").unwrap();
    assert!(runs.lines().count() > 10);
    for run in runs.lines().map(|line| Json::parse(line).unwrap()) {
        assert_eq!(mask(&ContentKind::ALL, &run), run);
    }
}
