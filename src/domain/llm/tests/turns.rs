//! Whole conversations, with calls that are allowed, edited, refused and asked for again.

use super::client::{check_conversation, receive};
use super::provider::Turn;
use super::*;
use crate::domain::json::Json;
use crate::domain::usage::Bill;

fn random_turn(random: &mut fastrand::Rng, number: u64) -> Turn {
    let calls = Vec::from_iter((0..random.usize(..4)).map(|at| {
        (
            format!("tool{number}x{at}"),
            json!({"to": "§".repeat(20), "n": random.u8(..), "q": "\"}\\"}),
        )
    }));
    let texts = ["Let me see.\nOne moment, é🤖 \"{", "OK", ""];
    let text = texts[random.usize(..if calls.is_empty() { 2 } else { 3 })].into();
    Turn { number, text, calls, is_truncated: random.u8(..8) == 0 }
}

#[test]
fn a_client_gets_only_allowed_calls_and_the_provider_a_conversation_that_it_accepts() {
    let mut random = fastrand::Rng::with_seed(19);
    for way in WAYS.into_iter().cycle().take(WAYS.len() * 12) {
        let (mut history, mut kept) = (vec![way.user("Hello")], Vec::new());
        let (mut upstream, mut last, mut number) = (Vec::new(), Delivered::default(), 0);
        for round in 0..4 {
            let request = way.asking(&history);
            if round > 0 {
                let known = request.answers().next().unwrap();
                assert_eq!(known.key, last.keys[0], "{way:?}");
                let results = request.said(known.after).into_iter().filter_map(|said| match said {
                    Said::Result { call, content, .. } => Some((call, content.text().to_owned())),
                    Said::User { .. } => None,
                });
                let expected =
                    last.calls.iter().flatten().map(|call| (*call, r#"{"ok":true}"#.into()));
                assert_eq!(Vec::from_iter(results), Vec::from_iter(expected), "{way:?}");
            }
            let mut exchange = Exchange::new(request, &kept, last.measured.as_ref());
            let (mut out, mut tries) = (Vec::new(), Vec::new());
            let (turn, decisions) = loop {
                // Signatures hold only if each request begins with the one before it.
                let sent = way.entries(&exchange.begin(Some(100)));
                assert!(sent.starts_with(&upstream), "{way:?}\n{sent:#?}\n{upstream:#?}");
                check_conversation(&sent);
                upstream = sent;
                number += 1;
                let turn = random_turn(&mut random, number);
                let calls = play(&mut exchange, &turn.written(way), &mut out).unwrap();
                exchange.keep_alive(&mut out);
                assert!(
                    !contains(&out, "§") && !contains(&out, &format!("tool{number}")),
                    "{way:?}"
                );
                let (bill, stated) = (exchange.bill(), exchange.usage().unwrap());
                assert_eq!((bill.usage().input, bill.usage().output), turn.tokens(), "{way:?}");
                assert_eq!(
                    (Bill::of_json(stated.borrowed()), exchange.text()),
                    (bill, &*turn.text)
                );
                assert_eq!(calls.len(), if turn.is_truncated { 0 } else { turn.calls.len() });
                let decisions = Vec::from_iter(calls.iter().map(|_| match random.u8(..5) {
                    0 => Decision::Allow,
                    1 => Decision::Edit(Json::from(json!({"n": "edited"}))),
                    _ => refuse(),
                }));
                tries.push(turn.clone());
                if calls.is_empty() || tries.len() == 3 || decisions.iter().any(Decision::delivers)
                {
                    break (turn, decisions);
                }
                exchange.ask_again(&decisions);
            };
            last = exchange.finish(&decisions, &mut out);
            let seen = receive(way, &out);
            let delivered = turn.calls.iter().zip(&decisions).filter(|(_, one)| one.delivers());
            let expected = Vec::from_iter(delivered.map(|((name, own), decision)| {
                (
                    name.clone(),
                    decision.edit().map_or(own.clone(), |new| parse(new.text().as_bytes())),
                )
            }));
            let got =
                seen.calls.iter().map(|(_, name, arguments)| (name.clone(), arguments.clone()));
            assert_eq!(Vec::from_iter(got), expected, "{way:?}");
            for turn in &tries {
                for (at, (name, _)) in turn.calls.iter().enumerate() {
                    let is_delivered = expected.iter().any(|(delivered, _)| delivered == name);
                    assert!(
                        is_delivered || !contains(&out, name) && !contains(&out, &turn.call_id(at))
                    );
                }
            }
            assert_eq!(
                contains(&out, "§"),
                decisions.iter().any(|one| matches!(one, Decision::Allow))
            );
            assert_eq!(seen.text.contains("Over the limit."), expected.len() < decisions.len());
            assert!(seen.text.contains(&turn.text), "{way:?}");
            assert_eq!(seen.tokens, turn.tokens(), "{way:?}");
            history.extend(seen.reply(way));
            kept.append(&mut last.kept);
        }
    }
}

/// A refused call beside an allowed one, after a try that was hidden.
fn mixed(way: Way, request: Request) -> (client::Seen, Delivered) {
    let (mut exchange, mut out) = (Exchange::new(request, [], None), Vec::new());
    exchange.begin(None);
    play(&mut exchange, &Turn::new(1, "One", &[("a", json!({}))]).written(way), &mut out).unwrap();
    exchange.ask_again(&[refuse()]);
    exchange.begin(None);
    let second = Turn::new(2, "Two", &[("b", json!({})), ("c", json!({"n": 1}))]);
    play(&mut exchange, &second.written(way), &mut out).unwrap();
    let delivered = exchange.finish(&[refuse(), Decision::Allow], &mut out);
    (receive(way, &out), delivered)
}

#[test]
fn a_kept_turn_has_every_signature_and_outlasts_a_trimmed_history() {
    for way in [ANTHROPIC, ANTHROPIC.whole(), GEMINI] {
        let (seen, delivered) = mixed(way, way.asking(&[way.user("Hi"), way.user("Pay")]));
        let history = [vec![way.user("Pay")], seen.reply(way)].concat();
        let body = Exchange::new(way.asking(&history), &delivered.kept, None).begin(None);
        assert!(contains(&body, "before1") && contains(&body, "before2"), "{way:?}");
        assert_eq!(way.entries(&body).len(), 5);
        check_conversation(&way.entries(&body));
    }
}

#[test]
fn reasoning_that_a_client_drops_is_not_put_back() {
    let (mut seen, delivered) = mixed(ANTHROPIC, ANTHROPIC.asking(&[ANTHROPIC.user("Pay")]));
    seen.entries[0]["content"].as_array_mut().unwrap().retain(|block| block["type"] != "thinking");
    let history = [vec![ANTHROPIC.user("Pay")], seen.reply(ANTHROPIC)].concat();
    let body = Exchange::new(ANTHROPIC.asking(&history), &delivered.kept, None).begin(None);
    assert!(contains(&body, "Over the limit.") && !contains(&body, "signature"));
}

#[test]
fn a_stored_turn_is_continued_from_its_last_try() {
    let (seen, delivered) = mixed(RESPONSES, RESPONSES.request(json!({"input": "Pay"})));
    let result = seen.reply(RESPONSES).pop().unwrap();
    let next = RESPONSES.request(json!({"previous_response_id": seen.id, "input": [result]}));
    assert!(delivered.keys.contains(&next.stored[0].key));
    assert!(delivered.keys.contains(&next.answers().next().unwrap().key));
    let mut exchange = Exchange::new(next, &delivered.kept, delivered.measured.as_ref());
    assert!(exchange.input_bound().is_some());
    let body = parse(&exchange.begin(None));
    assert_eq!((&*seen.id, string(&body["previous_response_id"])), ("id_1", "id_2"));
    let outputs = Vec::from_iter(list(&body["input"]).iter().map(|item| string(&item["output"])));
    assert_eq!(outputs, ["Over the limit.", r#"{"ok":true}"#]);

    let thread =
        |thread| ANTHROPIC.request(json!({"thread": thread, "messages": [ANTHROPIC.user("Pay")]}));
    let (seen, delivered) = mixed(ANTHROPIC, thread(json!({"type": "create"})));
    let next = thread(json!({"type": "continue", "previous_message_id": seen.id}));
    let body = parse(&Exchange::new(next, &delivered.kept, None).begin(None));
    assert_eq!(body["thread"]["previous_message_id"], "id_2");
}

#[test]
fn an_answer_that_comes_back_as_references_is_known_and_put_back() {
    let (mut exchange, mut out) = (RESPONSES.begun(), Vec::new());
    play(&mut exchange, &Turn::new(1, "", &[("a", json!({}))]).written(RESPONSES), &mut out)
        .unwrap();
    let delivered = exchange.finish(&[refuse()], &mut out);
    let named = receive(RESPONSES, &out).entries;
    let named = named.iter().map(|item| json!({"type": "item_reference", "id": item["id"]}));
    let history = [vec![RESPONSES.user("Hello")], named.collect(), vec![RESPONSES.user("Why?")]];
    let next = RESPONSES.asking(&history.concat());
    assert_eq!(next.stored.iter().filter(|one| delivered.keys.contains(&one.key)).count(), 2);
    let mut exchange = Exchange::new(next, &delivered.kept, delivered.measured.as_ref());
    assert!(exchange.input_bound().is_some());
    let body = exchange.begin(None);
    assert!(!contains(&body, "item_reference") && contains(&body, "fc_1_0"));
    check_conversation(&RESPONSES.entries(&body));
}

#[test]
fn an_answer_is_known_after_what_clients_do_to_it() {
    let known = |way: Way, turn: &Turn, entries: &[Value]| {
        let (mut exchange, mut out) = (way.begun(), Vec::new());
        let calls = play(&mut exchange, &turn.written(way), &mut out).unwrap();
        let keys = exchange.finish(&vec![Decision::Allow; calls.len()], &mut out).keys;
        way.asking(entries).answers().any(|answer| keys.contains(&answer.key))
    };
    let (text, call) = (
        Turn::new(1, "Yes, é. Sure.\n", &[]),
        Turn::new(1, "", &[("a", json!({"x": 1.0, "y": 2}))]),
    );
    let hello = json!({"role": "user", "content": [{"type": "text", "text": "Hello", "cache_control": {}}]});
    let said = |content| json!({"role": "assistant", "content": content, "refusal": null});
    let split = json!([{"type": "text", "text": "Yes, é."}, {"type": "text", "text": "Sure."}]);
    let system = json!({"role": "system", "content": "It is noon."});
    for way in [CHAT, ANTHROPIC, RESPONSES] {
        assert!(known(
            way,
            &text,
            &[system.clone(), hello.clone(), said(split.clone()), way.user("Next")]
        ));
        assert!(!known(way, &text, &[hello.clone(), said(json!("No.")), way.user("Next")]));
        assert!(!known(way, &text, &[way.user("Other"), said(split.clone()), way.user("Next")]));
    }
    let rewritten =
        json!([{"type": "tool_use", "id": call.call_id(0), "name": "a", "input": {"z": 0}}]);
    assert!(known(ANTHROPIC, &call, &[ANTHROPIC.user("A summary"), said(rewritten)]));
    let part =
        |x| json!({"function_call": {"id": "made up", "name": "a", "args": {"y": 2, "x": x}}});
    let model = |x| [GEMINI.user("Hello"), json!({"role": "model", "parts": [part(x)]})];
    assert!(known(GEMINI, &call, &model(1)) && !known(GEMINI, &call, &model(2)));
}

#[test]
fn the_same_words_said_again_have_another_key() {
    let history =
        [CHAT.user("Yes"), json!({"role": "assistant", "content": "Sure?"}), CHAT.user("Yes")];
    let (first, both) = (CHAT.asking(&history[..1]), CHAT.asking(&history));
    assert_eq!(first.said(0)[..], both.said(0)[..1]);
    assert_ne!(first.key(), both.key());
    let last = Said::User { key: both.key(), text: "Yes".into() };
    assert_eq!(both.said(both.after_last_answer()), [last]);
}

#[test]
fn a_conversation_that_goes_on_is_bounded_by_what_was_measured() {
    let long = "word ".repeat(2_000);
    let block = |text: &str| json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    let request = |system: &str, first: Value, more: &[Value]| {
        let messages = [&[json!({"role": "user", "content": first})], more].concat();
        ANTHROPIC.request(json!({"system": system, "messages": messages}))
    };
    let mut exchange = Exchange::new(request(&long, block(&long), &[]), [], None);
    assert!(exchange.input_bound() > Some(20_000));
    exchange.begin(None);
    play(&mut exchange, &Turn::new(1, "OK", &[]).written(ANTHROPIC), &mut Vec::new()).unwrap();
    let measured = exchange.finish(&[], &mut Vec::new()).measured;
    let more = [json!({"role": "assistant", "content": "OK"}), ANTHROPIC.user(&"x".repeat(500))];
    let bound = |system: &str, first: &str| {
        Exchange::new(request(system, json!(first), &more), [], measured.as_ref())
            .input_bound()
            .unwrap()
    };
    let other = long.replace("word", "w0rd");
    assert!((612..1_000).contains(&bound(&long, &long)));
    assert!((10_612..11_000).contains(&bound(&other, &long)));
    assert!(bound(&long, &other) > 20_500);
}
