//! The protocols, between a scripted provider and a strict client.

mod answers;
mod client;
mod provider;
mod requests;
mod turns;

use serde_json::{Value, json};

use super::framing::Framing;
use super::*;

/// An API, and how its answer is framed.
#[derive(Clone, Copy, Debug)]
struct Way(Api, Framing);

const WAYS: [Way; 9] = [
    Way(Api::Chat, Framing::Events),
    Way(Api::Chat, Framing::Whole),
    Way(Api::Responses, Framing::Events),
    Way(Api::Responses, Framing::Whole),
    Way(Api::Anthropic, Framing::Events),
    Way(Api::Anthropic, Framing::Whole),
    Way(Api::Gemini, Framing::Events),
    Way(Api::Gemini, Framing::Array),
    Way(Api::Gemini, Framing::Whole),
];
const CHAT: Way = WAYS[0];
const RESPONSES: Way = WAYS[2];
const ANTHROPIC: Way = WAYS[4];
const GEMINI: Way = WAYS[6];

impl Way {
    fn whole(self) -> Self {
        Self(self.0, Framing::Whole)
    }

    fn route(self) -> Route {
        let (protocol, path) = match self {
            Self(Api::Chat, _) => (Protocol::OpenAi, "v1/chat/completions"),
            Self(Api::Responses, _) => (Protocol::OpenAi, "v1/responses"),
            Self(Api::Anthropic, _) => (Protocol::Anthropic, "v1/messages"),
            Self(_, Framing::Whole) => (Protocol::Gemini, "v1beta/models/m:generateContent"),
            _ => (Protocol::Gemini, "v1beta/models/m:streamGenerateContent"),
        };
        let is_sse = self.0 == Api::Gemini && self.1 == Framing::Events;
        Route::find(protocol, "POST", path, if is_sse { "alt=sse" } else { "" }).unwrap()
    }

    fn read(self, body: &str) -> Result<Request, Failure> {
        Request::read(&self.route(), body.as_bytes())
    }

    /// A request with these members, beside the model and the framing.
    fn request(self, mut body: Value) -> Request {
        if self.0 != Api::Gemini {
            body["model"] = json!("m");
            body["stream"] = json!(self.1 == Framing::Events);
        }
        self.read(&body.to_string()).unwrap()
    }

    fn asking(self, entries: &[Value]) -> Request {
        let mut body = json!({self.0.wire().conversation(): entries});
        if self.0 == Api::Chat {
            body["stream_options"] = json!({"include_usage": true});
        }
        self.request(body)
    }

    fn user(self, text: &str) -> Value {
        match self.0 {
            Api::Gemini => json!({"role": "user", "parts": [{"text": text}]}),
            _ => json!({"role": "user", "content": text}),
        }
    }

    /// An exchange whose first try has begun.
    fn begun(self) -> Exchange {
        let mut exchange = Exchange::new(self.asking(&[self.user("Hello")]), [], None);
        exchange.begin(Some(100));
        exchange
    }

    fn entries(self, body: &[u8]) -> Vec<Value> {
        list(&parse(body)[self.0.wire().conversation()]).to_vec()
    }
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| panic!("{}", bytes.escape_ascii()))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

fn play(exchange: &mut Exchange, answer: &[u8], out: &mut Vec<u8>) -> Result<Vec<Call>, Failure> {
    exchange.feed(answer, out)?;
    exchange.end(out)
}

fn refuse() -> Decision {
    Decision::Refuse("Over the limit.".into())
}
