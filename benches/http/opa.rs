//! OPA, given a rule of ours in its own language.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::connection::Endpoint;
use crate::harness::*;
use crate::peers::{Peer, free_address};
use crate::rounds::Timing;
use crate::wrk::{Load, Requests};

const DECISION: &str = "/v1/data/guard/allow";

/// `rego` defines `guard.allow`, which must hold for the input `allowed` and not for `blocked`.
pub fn time(
    program: &Path,
    rego: &str,
    [allowed, blocked]: [Value; 2],
    connections: u32,
    seconds: u64,
) -> Timing {
    let (address, folder) = (free_address(), tempfile::tempdir().expect("a folder"));
    std::fs::write(folder.path().join("guard.rego"), rego).expect("a written policy");
    let _opa = Peer::start(
        Command::new(program)
            .args(["run", "--server", "--addr", &address.to_string(), "--skip-version-check"])
            .args(["--log-level", "error", "--optimize-store-for-read-speed", "guard.rego"])
            .current_dir(folder.path()),
    );
    eventually("OPA to listen", || TcpStream::connect(address).ok());
    let endpoint = Endpoint { address: address.to_string(), key: "none".into() };
    let [allowed, blocked] = [allowed, blocked].map(|input| json!({"input": input}).to_string());
    for (body, result) in [(&allowed, true), (&blocked, false)] {
        endpoint.connect().call("POST", DECISION, body).expect(200).has(json!({"result": result}));
    }
    let requests = Requests::new([(DECISION.into(), allowed)].into_iter());
    Load::new(endpoint, &requests, connections).time(seconds)
}
