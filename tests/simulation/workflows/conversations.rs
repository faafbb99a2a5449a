//! Taking turns as the gateway does, and what must be left of them after a crash.

use std::collections::BTreeSet;

use checkrein::domain::access::{KeyRequest, Role};
use checkrein::domain::agent::Edit;
use checkrein::domain::conversation::DeliveredCall;
use checkrein::domain::id::RunId;
use checkrein::domain::llm::{Decision, Protocol, Request, Route};
use checkrein::domain::run::LlmCall;
use checkrein::domain::step::{Report, StepKind};
use checkrein::engine::{Result, Whose};
use serde_json::{Value, json};

use super::book::{Hands, Promise};
use crate::client::Client;

const AGENT: &str = "conversing";
pub const CONVERSATIONS: usize = 4;

/// As its client has it.
#[derive(Clone, Default)]
pub struct Conversation {
    run: Option<RunId>,
    /// The id of the call in each answer.
    calls: Vec<String>,
    /// The calls that went to the provider after the first answer.
    sent: usize,
    is_waiting: bool,
}

/// Gives the key's secret.
pub async fn register(client: &Client) -> Result<String> {
    client.engine.save_agent(client.may(), AGENT.into(), Edit::default(), None).await?;
    let key = KeyRequest { agent: Some(AGENT.into()), ..KeyRequest::new(AGENT, Role::Agent) };
    Ok(client.engine.create_key(client.may(), key, None).await?.secret.unwrap().0)
}

fn answer(call: &str) -> Value {
    let call =
        json!({"id": call, "type": "function", "function": {"name": "look", "arguments": "{}"}});
    json!({"role": "assistant", "tool_calls": [call]})
}

fn request(number: usize, calls: &[String]) -> Request {
    let result = |call: &String| json!({"role": "tool", "tool_call_id": call, "content": call});
    let turns = calls.iter().flat_map(|call| [answer(call), result(call)]);
    let messages =
        [json!({"role": "user", "content": number.to_string()})].into_iter().chain(turns);
    let body = json!({"model": "house", "messages": Value::from_iter(messages)});
    let route = Route::find(Protocol::Compatible, "POST", "chat/completions", "").unwrap();
    Request::read(&route, body.to_string().as_bytes()).unwrap()
}

/// A turn that a crash cuts is taken again, as a client would.
pub async fn take_turn(hands: Hands, number: usize) -> Result<()> {
    let Conversation { run, calls, is_waiting, .. } = hands.book().conversations[number].clone();
    if is_waiting {
        return Ok(());
    }
    hands.book().conversations[number].is_waiting = true;
    let engine = &hands.client.engine;
    let caller = engine.authenticate(hands.book().gateway_key.as_bytes()).unwrap();
    let whose = if number == 0 { Whose::ClientSession("first".into()) } else { Whose::Unsaid };
    let begun =
        engine.begin_turn(engine.conversant(caller.may()?, None)?, whose, request(number, &calls));
    let (mut turn, mut exchange) = begun.await.map_err(|(_, error)| error)?;
    hands.book().expect(
        run.is_none_or(|run| run == turn.run),
        Promise::Conversation,
        (number, turn.run),
    );

    let mut held =
        turn.hold(LlmCall { input_tokens: 1, ..LlmCall::default() }, Report::default()).await?;
    held.mark_sent();
    hands.book().conversations[number].sent += usize::from(run.is_some());
    let (id, mut out) = (format!("call_{}", hands.book().next_number()), Vec::new());
    let choice = json!({"index": 0, "message": answer(&id), "finish_reason": "tool_calls"});
    exchange.begin(None);
    exchange.feed(json!({"choices": [choice]}).to_string().as_bytes(), &mut out).unwrap();
    let call = exchange.end(&mut out).unwrap().remove(0);
    turn.settle_and_guard(held, Report::default(), Vec::new()).await?;
    let delivered = exchange.finish(&[Decision::Allow], &mut out);
    let call = DeliveredCall::new(delivered.calls[0].unwrap(), call.name, call.arguments, None);
    turn.deliver(delivered, vec![call], 0).await?;

    let mut book = hands.book();
    book.note(if run.is_some() { "a conversation goes on" } else { "a conversation begins" });
    let own = &mut book.conversations[number];
    own.calls.push(id);
    (own.run, own.is_waiting) = (Some(turn.run), false);
    Ok(())
}

pub async fn complete_idle(hands: Hands) -> Result<()> {
    if hands.client.engine.complete_idle_conversations().await? > 0 {
        hands.book().note("a conversation is completed");
    }
    Ok(())
}

/// With nothing in flight.
pub async fn audit(hands: &Hands) -> Result<()> {
    for number in 0..CONVERSATIONS {
        hands.book().conversations[number].is_waiting = false;
        let Conversation { run, calls, sent, .. } = hands.book().conversations[number].clone();
        let Some(run) = run else { continue };
        let (trace, mut steps) =
            (hands.client.engine.trace(hands.client.may(), run).await?, Vec::new());
        while steps.len() < trace.run.run.trace_length as usize {
            steps.extend(hands.client.engine.steps(&trace, steps.len() as u64).await?);
        }
        let of_kind =
            |kind| steps.iter().map(|step| &step.report).filter(move |own| own.kind == kind);
        let results =
            Vec::from_iter(of_kind(StepKind::ToolCall).filter_map(|own| own.output.as_ref()));
        let distinct =
            BTreeSet::from_iter(results.iter().map(|json| json.text().trim_matches('"')));
        let holds = of_kind(StepKind::UserMessage).count() == 1
            && of_kind(StepKind::LlmTurn).count() > sent
            && distinct.len() == results.len()
            && calls.iter().rev().skip(1).all(|call| distinct.contains(&**call));
        hands.book().expect(holds, Promise::Conversation, (number, &calls, sent, &results));
    }
    Ok(())
}
