//! A server whose providers are all one stand-in, and conversations with it.

use std::io::{Read, Write};
use std::net::TcpStream;

pub use crate::provider::{Provider, Say};
pub use crate::support::*;

pub const CHAT: &str = "/gateway/openai/v1/chat/completions";
pub const PROVIDER_KEY: &str = "sk-the-providers-own-key";

pub struct World {
    pub server: Server,
    pub provider: Provider,
    /// For the agent `support`.
    pub key: String,
}

impl World {
    pub fn new(agent: Value) -> Self {
        Self::configured(agent, "")
    }

    pub fn configured(agent: Value, config: &str) -> Self {
        let provider = Provider::start();
        let prices = ["test", "gpt-5-test"]
            .map(|model| format!("prices.{model} = {{ input = 2, output = 8 }}\n"));
        let mut launch = Launch::default().file("config.toml", &(prices.concat() + config));
        for name in ["OPENAI", "ANTHROPIC", "GEMINI"] {
            launch = launch.variable(&format!("{name}_BASE_URL"), &provider.url);
            launch = launch.variable(&format!("{name}_API_KEY"), PROVIDER_KEY);
        }
        let server = launch.start();
        let name = server.agent(agent)["name"].string();
        Self { key: server.for_agent(&name).key().into(), server, provider }
    }

    /// It sends its key as an SDK does.
    pub fn client(&self) -> Client {
        self.bearing(&self.key)
    }

    pub fn bearing(&self, key: &str) -> Client {
        self.server.without_key().with_header("Authorization", &format!("Bearer {key}"))
    }

    pub fn chat(&self) -> Chat<'_> {
        let request = json!({"model": "test", "max_completion_tokens": 100, "messages": []});
        Chat { world: self, client: self.client(), request, run: None }
    }

    pub fn runs(&self) -> Vec<Value> {
        self.server.get("/agent-runs?limit=200").ok()["runs"].list().to_vec()
    }

    #[track_caller]
    pub fn run_of(&self, reply: &Reply) -> Run {
        let id =
            reply.headers.get("x-checkrein-run").unwrap_or_else(|| panic!("no run: {reply:?}"));
        Run::new(&self.server, json!({"run_id": id.to_str().unwrap()}))
    }

    #[track_caller]
    pub fn only_run(&self) -> Run {
        let runs = self.runs();
        assert_eq!(runs.len(), 1, "{runs:?}");
        Run::new(&self.server, json!({"run_id": runs[0]["id"]}))
    }

    #[track_caller]
    pub fn pending_approval(&self) -> Approval {
        let look = || {
            self.server.get("/agent-approvals?status=pending").ok()["approvals"]
                .list()
                .first()
                .cloned()
        };
        let found = eventually("an approval", look);
        Run::new(&self.server, json!({"run_id": found["run_id"]})).approval(&found["id"])
    }
}

#[derive(Clone)]
pub struct Chat<'a> {
    world: &'a World,
    pub client: Client,
    pub request: Value,
    pub run: Option<Run>,
}

impl Chat<'_> {
    pub fn with(self, members: Value) -> Self {
        Self { request: merged(self.request, members), ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { client: self.client.with_header(name, value), ..self }
    }

    pub fn streamed(self, is_streamed: bool) -> Self {
        self.with(json!({"stream": is_streamed}))
    }

    pub fn messages(&mut self) -> &mut Vec<Value> {
        self.request["messages"].as_array_mut().unwrap()
    }

    pub fn user(&mut self, text: &str) -> &mut Self {
        self.messages().push(json!({"role": "user", "content": text}));
        self
    }

    /// Adds the results of the last answer's calls.
    pub fn results<const N: usize>(&mut self, results: [&str; N]) -> &mut Self {
        let calls = self.messages().last().unwrap()["tool_calls"].list().to_vec();
        assert_eq!(calls.len(), N, "{calls:?}");
        let result = |(call, text): (Value, &str)| json!({"role": "tool", "tool_call_id": call["id"], "content": text});
        self.messages().extend(calls.into_iter().zip(results).map(result));
        self
    }

    pub fn send(&self) -> Reply {
        self.client.post(CHAT, &self.request)
    }

    /// Gives the answer, and adds it to the conversation.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        let reply = self.send();
        let message = match self.request["stream"] == true {
            true => message_of_stream(reply.raw(200)),
            false => reply.ok()["choices"][0]["message"].take(),
        };
        self.run = Some(self.world.run_of(&reply));
        self.messages().push(message.clone());
        message
    }

    #[track_caller]
    pub fn say(&mut self, text: &str) -> Value {
        self.user(text).next()
    }

    pub fn run(&self) -> &Run {
        self.run.as_ref().expect("an answered turn")
    }

    /// Sends the request on a socket of its own, which the test reads as it likes.
    pub fn open(&self) -> std::io::Result<Opened> {
        let mut socket = TcpStream::connect(self.world.server.url().replace("http://", ""))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (key, body) = (&self.world.key, self.request.to_string());
        let head = format!(
            "POST {CHAT} HTTP/1.1\r\nhost: test\r\nconnection: close\r\nauthorization: Bearer {key}"
        );
        socket.write_all(
            format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        Ok(Opened { socket, text: String::new() })
    }
}

pub struct Opened {
    socket: TcpStream,
    pub text: String,
}

impl Opened {
    /// Gives whether `mark` came before the connection ended.
    pub fn read_until(&mut self, mark: &str) -> bool {
        let mut buffer = [0; 4096];
        while !self.text.contains(mark) {
            let Ok(read @ 1..) = self.socket.read(&mut buffer) else { return false };
            self.text += &String::from_utf8_lossy(&buffer[..read]);
        }
        true
    }
}

pub fn events(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect()
}

#[track_caller]
fn message_of_stream(stream: &str) -> Value {
    assert!(
        stream.trim_end().ends_with("data: [DONE]") && !stream.contains("\"error\""),
        "{stream}"
    );
    let (all, mut say) = (events(stream), Say::default());
    assert!(all.iter().all(|event| event["id"] == all[0]["id"]), "{stream}");
    for delta in all.iter().map(|event| &event["choices"][0]["delta"]) {
        if let Some(text) = delta["content"].as_str() {
            *say.text.get_or_insert_default() += text;
        }
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            if let Some(id) = call["id"].as_str() {
                say.calls.push((id.into(), call["function"]["name"].string(), String::new()));
            }
            let index = call["index"].as_u64().unwrap() as usize;
            say.calls[index].2 += call["function"]["arguments"].as_str().unwrap_or_default();
        }
    }
    say.message()
}

/// The arguments of each call in an answer.
pub fn args_in(message: &Value) -> Value {
    let calls = message["tool_calls"].as_array().into_iter().flatten();
    calls.map(|call| call["function"]["arguments"].string().parse::<Value>().unwrap()).collect()
}

pub fn kinds(run: &Run) -> Value {
    run.trace()["steps"].each("type")
}

pub fn micros(usd: &Value) -> u64 {
    (usd.as_f64().unwrap() * 1e6).round() as u64
}

/// All that a run has been charged, once no call of its is in flight.
pub fn charged_micros(run: &Run) -> u64 {
    let is_settled =
        |trace: &Value| micros(&trace["reserved"]["usd"]) + micros(&trace["presumed"]["usd"]) == 0;
    let trace = eventually("the holds to be settled", || Some(run.trace()).filter(is_settled));
    micros(&trace["usd"]) + micros(&trace["late"]["usd"])
}

/// A refusal in OpenAI's shape that clients must not repeat. Gives its message.
#[track_caller]
pub fn refusal(reply: &Reply, status: u16) -> Value {
    let mut body = reply.expect(status);
    assert_eq!(reply.headers["x-should-retry"], "false");
    body["error"]["message"].take()
}
