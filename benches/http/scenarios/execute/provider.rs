//! A provider on loopback that answers at once, or under `/slow` not at all.
//!
//! Under `/calling` it answers with a tool call, and under `/mcp` it is an MCP server.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use actix_web::dev::ServerHandle;
use actix_web::rt::System;
use actix_web::web::{self, Bytes, PayloadConfig};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Endpoint;

const REPLY: &str = r#"{"id":"c","object":"chat.completion","created":1,"model":"test",
"choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant",
"content":"{\"name\":\"John Smith\",\"email\":\"john@email.com\"}"}}],
"usage":{"prompt_tokens":90,"completion_tokens":20,"total_tokens":110}}"#;

/// A tool call, for the gateway.
pub const COMPLETION: &str = r#"{"id":"c","object":"chat.completion","created":1,"model":"gpt-4o",
"choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,
"tool_calls":[{"id":"call_0123456789abcdefghijklmn","type":"function",
"function":{"name":"get_user_details","arguments":"{\"user_id\":\"u_1\"}"}}]}}],
"usage":{"prompt_tokens":3400,"completion_tokens":24,"total_tokens":3424}}"#;

pub struct Provider {
    pub endpoint: Endpoint,
    held: Arc<AtomicUsize>,
    server: ServerHandle,
}

impl Provider {
    pub fn start() -> Self {
        Self::answering(REPLY)
    }

    pub fn answering(reply: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        rustix::net::listen(&listener, 4096).expect("room for a burst of connections");
        let address = listener.local_addr().expect("an address").to_string();
        let held = Arc::new(AtomicUsize::new(0));
        let (counter, (started, handle)) = (web::Data::from(held.clone()), mpsc::channel());
        let app = move || {
            App::new()
                .app_data(counter.clone())
                .app_data(PayloadConfig::new(usize::MAX))
                .default_service(web::to(move |request, body, held| {
                    answer(request, body, held, reply)
                }))
        };
        thread::spawn(move || {
            let server = HttpServer::new(app).workers(1).disable_signals().tcp_nodelay(true);
            let server = server.listen(listener)?.run();
            started.send(server.handle()).expect("the benchmark waits");
            System::new().block_on(server)
        });
        let server = handle.recv().expect("a provider that started");
        Self { endpoint: Endpoint { address, key: String::new() }, held, server }
    }

    pub fn url(&self, speed: &str) -> String {
        format!("http://{}/{speed}/v1", self.endpoint.address)
    }

    /// How many calls to `/slow` have arrived.
    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }
}

async fn answer(
    request: HttpRequest,
    body: Bytes,
    held: web::Data<AtomicUsize>,
    reply: &'static str,
) -> HttpResponse {
    let reply = match request.path().split('/').nth(1) {
        Some("slow") => {
            held.fetch_add(1, Ordering::Relaxed);
            std::future::pending().await
        }
        Some("calling") => Bytes::from(COMPLETION),
        Some("mcp") => answer_as_mcp_server(&body).into(),
        _ => Bytes::from(reply),
    };
    HttpResponse::Ok().content_type("application/json").body(reply)
}

/// It has one tool, `file`, and needs no handshake.
fn answer_as_mcp_server(request: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Request {
        id: Value,
        method: String,
    }
    let Request { id, method } = serde_json::from_slice(request).expect("a JSON-RPC request");
    let result = match &*method {
        "tools/list" => json!({"tools": [{"name": "file", "inputSchema": {"type": "object"}}]}),
        _ => json!({"content": [{"type": "text", "text": "filed"}]}),
    };
    json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()
}

impl Drop for Provider {
    fn drop(&mut self) {
        System::new().block_on(self.server.stop(false));
    }
}
