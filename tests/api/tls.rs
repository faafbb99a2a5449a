//! The server ending TLS itself.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[test]
fn with_a_certificate_the_server_speaks_https_and_nothing_else() {
    let own = Certified::new("127.0.0.1");
    // As an editor on Windows saves it.
    let saved = format!("\u{feff}{}", own.certificate.replace('\n', "\r\n"));
    let launch = Launch::default().with_tls(&own).file("cert.pem", &saved);
    let server = launch.set("CLIENT_TIMEOUT_SECONDS", "2").start();
    let address = server.url().strip_prefix("https://").unwrap().to_owned();
    let (mut plain, mut silent) =
        (TcpStream::connect(&address).unwrap(), TcpStream::connect(&address).unwrap());
    plain.write_all(b"GET /health HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();

    let post = |path: &str, body: Value| {
        let request = own.client().post(server.url() + path).bearer_auth(server.key());
        request.body(body.to_string()).send().unwrap()
    };
    assert_eq!(post("/agents", json!({"name": "support"})).status(), 201);
    let goal = "x".repeat(2000);
    let started = post("/agent-runs", json!({"agent": "support", "goal": goal})).text().unwrap();
    let run = serde_json::from_str::<Value>(&started).unwrap()["run_id"].string();
    let output = "y".repeat(1 << 20);
    let step = json!({"type": "llm_turn", "output": output});
    assert_eq!(post(&format!("/agent-runs/{run}/steps"), step).status(), 200);
    let trace = own.client().get(format!("{}/agent-runs/{run}", server.url()));
    assert!(trace.bearer_auth(server.key()).send().unwrap().text().unwrap().contains(&output));
    let mut local = std::process::Command::new(env!("CARGO_BIN_EXE_checkrein"));
    local.args(["agents", "list", "--key", server.key()]).current_dir(server.path("")).env_clear();
    assert!(String::from_utf8(local.output().unwrap().stdout).unwrap().contains("support"));

    for connection in [&mut plain, &mut silent] {
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut answer = Vec::new();
        let closed = connection.read_to_end(&mut answer);
        assert!(!closed.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
        assert!(!answer.starts_with(b"HTTP"));
    }
}

#[test]
fn files_that_make_no_identity_are_refused_by_name() {
    let (own, other) = (Certified::new("localhost"), Certified::new("localhost"));
    let launch = || Launch::default().with_tls(&own);
    for (launch, cause) in [
        (launch().unset("TLS_KEY_FILE"), "go together"),
        (launch().set("TLS_CERT_FILE", "missing.pem"), "missing.pem"),
        (launch().file("cert.pem", &own.key), "cert.pem holds no certificate"),
        (launch().file("key.pem", &own.certificate), "key.pem holds no unencrypted private key"),
        (launch().file("key.pem", &other.key), "not that of the first certificate"),
    ] {
        let printed = launch.refusal();
        assert!(printed.contains(cause), "{printed}");
    }
}
