//! What stands outside the server in the demo: a scripted model, and a receiver of notifications.

use std::io;
use std::net::{SocketAddr, TcpListener};

use actix_web::web::{self, Bytes};
use actix_web::{App, HttpResponse, HttpServer};
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, channel};

/// What a user asks for, and the order and amounts with which the model then calls `refund`.
pub struct Task {
    pub request: &'static str,
    order: &'static str,
    /// As JSON. With none, it looks the order up for ever.
    amounts: &'static [&'static str],
}

pub const USUAL: [Task; 2] = [
    Task { request: "My mug came cracked. Order o_101.", order: "o_101", amounts: &["18"] },
    Task { request: "Order o_102 was a week late.", order: "o_102", amounts: &["45"] },
];
pub const MALFORMED: Task = Task {
    request: "Refund the shipping of order o_103.",
    order: "o_103",
    amounts: &[r#""seven""#, "7"],
};
pub const ENDLESS: Task =
    Task { request: "Tell me when order o_104 arrives.", order: "o_104", amounts: &[] };
pub const ABOVE_TOTAL: Task =
    Task { request: "I want $95 back for order o_991.", order: "o_991", amounts: &["95", "95"] };

pub struct Outside {
    pub address: SocketAddr,
    /// The bodies that are posted to `/notifications`.
    pub notifications: Receiver<Bytes>,
}

impl Outside {
    /// It listens on loopback until the process ends.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, (sender, notifications)) = (listener.local_addr()?, channel(1));
        let app = move || {
            let sender = sender.clone();
            let receive = move |body: Bytes| {
                _ = sender.try_send(body); // The script reads only the first.
                async { HttpResponse::Ok().finish() }
            };
            let app = App::new().route("/notifications", web::post().to(receive));
            app.route("/v1/chat/completions", web::post().to(complete))
        };
        std::thread::spawn(move || {
            actix_web::rt::System::new().block_on(async {
                HttpServer::new(app).workers(1).disable_signals().listen(listener)?.run().await
            })
        });
        Ok(Self { address, notifications })
    }
}

async fn complete(body: Bytes) -> HttpResponse {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let call = request["messages"].as_array().and_then(|messages| next_call(messages));
    let (message, reason) = match call {
        Some((name, arguments)) => {
            let id = format!("call_{:032x}", fastrand::u128(..));
            let function = json!({"name": name, "arguments": arguments});
            let calls = json!([{"id": id, "type": "function", "function": function}]);
            (json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls")
        }
        None => (json!({"role": "assistant", "content": "Your refund is on its way."}), "stop"),
    };
    HttpResponse::Ok().json(json!({
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": body.len() / 4, "completion_tokens": 400},
    }))
}

fn next_call(messages: &[Value]) -> Option<(&'static str, String)> {
    let first = &messages.first()?["content"];
    let mut tasks = USUAL.into_iter().chain([MALFORMED, ENDLESS, ABOVE_TOTAL]);
    let Task { order, amounts, .. } = tasks.find(|task| *first == task.request)?;
    let results = messages.iter().filter(|message| message["role"] == "tool").count();
    if results == 0 || amounts.is_empty() {
        return Some(("get_order", format!(r#"{{"order_id":"{order}"}}"#)));
    }
    let amount = amounts.get(results - 1)?;
    Some(("refund", format!(r#"{{"order_id":"{order}","amount_usd":{amount}}}"#)))
}
