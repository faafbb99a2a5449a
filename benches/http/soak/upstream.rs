//! Stands in for providers, MCP servers and receivers at their worst. The path chooses how.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::thread;

use parking_lot::Mutex;

/// Never answers.
pub const SILENT: &str = "silent";
/// An MCP server and a webhook receiver that do the same.
pub const SILENT_TOOLS: &str = "silent_tools";
pub const SILENT_RECEIVER: &str = "silent_receiver";
/// Streams text without end.
pub const TALKING: &str = "talking";
/// Streams a letter at a time without end, in events that the gateway passes on and does not hold.
pub const PADDING: &str = "padding";
/// An MCP server that streams notifications without end.
pub const TALKING_TOOLS: &str = "talking_tools";
/// Streams one tool call without end, all of which the gateway must hold.
pub const CALLING: &str = "calling";
pub const ALL: [&str; 7] =
    [SILENT, SILENT_TOOLS, SILENT_RECEIVER, TALKING, PADDING, TALKING_TOOLS, CALLING];

const STACK_BYTES: usize = 128 << 10;
/// A provider has a machine of its own, so its threads and buffers must leave this one to the server.
const NICENESS: i32 = 19;
const SEND_BUFFER_BYTES: usize = 256 << 10;

pub static REACHED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address");
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // Its caller may go at any time, and that is how each of these ends.
            drop(thread::Builder::new().stack_size(STACK_BYTES).spawn(|| answer(socket)));
        }
    });
    address
});

pub fn url(name: &str) -> String {
    format!("http://{}/{name}/v1", *ADDRESS)
}

pub fn config() -> String {
    let provider = |name| format!("providers.{name}.base_url = '{}'\n", url(name));
    let tools = |name| format!("mcp_servers.{name}.url = '{}'\n", url(name));
    [SILENT, TALKING, PADDING, CALLING].map(provider).concat()
        + &[SILENT_TOOLS, TALKING_TOOLS].map(tools).concat()
}

fn answer(mut socket: TcpStream) -> io::Result<()> {
    let mut start = [0; 32];
    socket.read_exact(&mut start)?;
    let is_named = |name: &&str| start.starts_with(format!("POST /{name}/").as_bytes());
    let name = ALL.into_iter().find(is_named).ok_or(io::ErrorKind::NotFound)?;
    REACHED.lock().insert(name);
    if cfg!(target_os = "linux") {
        rustix::process::nice(NICENESS)?;
    }
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES)?;
    let event =
        |delta: &str| format!("data: {{\"choices\":[{{\"index\":0,\"delta\":{delta}}}]}}\n\n");
    let call = |members: &str| event(&format!(r#"{{"tool_calls":[{{"index":0,{members}}}]}}"#));
    let words = "word ".repeat(2000);
    let (first, rest) = match name {
        TALKING => (String::new(), event(&format!(r#"{{"content":"{words}"}}"#))),
        PADDING => (String::new(), event(&format!(r#"{{"content":"a"}},"padding":"{words}""#))),
        TALKING_TOOLS => {
            let params = format!(r#"{{"level":"info","data":"{words}"}}"#);
            let note = format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{params}}}"#
            );
            (String::new(), format!("data: {note}\n\n"))
        }
        CALLING => (
            call(r#""id":"call_1","type":"function","function":{"name":"work","arguments":""}"#),
            call(&format!(r#""function":{{"arguments":"{words}"}}"#)),
        ),
        _ => return io::copy(&mut socket, &mut io::sink()).map(drop),
    };
    write!(socket, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{first}")?;
    loop {
        socket.write_all(rest.as_bytes())?;
    }
}
