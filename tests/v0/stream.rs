//! Deltas, from an agent to readers of server-sent events.

use std::io::{BufRead, BufReader, Lines};

use reqwest::blocking::Response;

use crate::harness::*;

struct Reader(Lines<BufReader<Response>>);

impl Reader {
    fn open(server: &Client, execution: &Execution) -> Self {
        let http = reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE).build();
        let request = http.unwrap().get(server.url() + &execution.path("/stream"));
        let response = request.bearer_auth(server.key()).send().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert_eq!(response.headers()["cache-control"], "no-cache");
        assert_eq!(response.headers()["x-accel-buffering"], "no");
        let mut reader = Self(BufReader::new(response).lines());
        assert_eq!(reader.frame(), ": ok");
        reader
    }

    fn frame(&mut self) -> String {
        let [text, blank] = [(); 2].map(|()| self.0.next().expect("an open stream").unwrap());
        assert_eq!(blank, "");
        text
    }

    fn delta(&mut self) -> Value {
        eventually("a delta", || serde_json::from_str(self.frame().strip_prefix("data: ")?).ok())
    }
}

fn publish(attempt: &Attempt, step: &str, seq: u64, data: &str) -> Reply {
    attempt.post(&format!("/steps/{step}/stream"), json!({"seq": seq, "data": data}))
}

#[test]
fn a_stream_ends_when_its_key_expires() {
    let world = World::new(GATED);
    let (attempt, (key, _)) = (world.begin(), world.server.expiring("viewer"));
    let Reader(lines) = Reader::open(&key, &attempt);
    assert!(lines.take(4).map(Result::unwrap).count() < 4);
    key.get(&attempt.path("")).fails(401, "unauthorized");
}

#[test]
fn deltas_reach_the_executions_readers_in_order_and_are_not_kept() {
    let world = World::new("");
    let (attempt, other) = (world.begin(), world.begin());
    let step = attempt.starts("write", "{}");
    publish(&attempt, &step, 0, "too early").no_content();
    let readers = [(); 2].map(|()| Reader::open(&world.server, &attempt));
    publish(&other, &other.starts("write", "{}"), 0, "another's").no_content();
    let chunks = ["data: fleeting\n\n", &"😀".repeat(1750)];
    for (seq, data) in (1..).zip(chunks) {
        publish(&attempt, &step, seq, data).no_content();
    }
    for mut reader in readers {
        for (seq, data) in (1..).zip(chunks) {
            reader.delta().is(json!({"step_id": step, "seq": seq, "data": data}));
        }
    }
    attempt.complete(&step, 1).ok();
    assert!(!world.server.has_on_disk("fleeting"));
}

#[test]
fn a_delta_needs_an_executing_step_and_may_come_without_a_lease() {
    let world = World::new("");
    let attempt = world.begin().with(|old| old.body_only = true);
    let step = attempt.starts("write", "{}");
    let mut reader = Reader::open(&world.server, &attempt);
    publish(&attempt, &step, 0, &"x".repeat(7001)).rejects("data");
    publish(&attempt.with(|it| it.number = 2), &step, 0, "stale").fails(409, "lease_superseded");
    let packer = Agent::register(&world.server, "packer");
    publish(&attempt.by(&packer), &step, 0, "foreign").fails(403, "forbidden");

    let body = r#"{"seq": 0, "data": "bare"}"#;
    let unleased = world.presenting(&format!("sha256={}", mac(SECRET, body)));
    unleased.post(&attempt.path(&format!("/steps/{step}/stream")), body).no_content();
    reader.delta().has(json!({"data": "bare"}));
    attempt.complete(&step, 1).ok();
    publish(&attempt, &step, 1, "late").fails(409, "conflict");
}

#[test]
fn an_open_stream_does_not_hold_up_a_clean_shutdown() {
    let world = World::new("");
    let _reader = Reader::open(&world.server, &world.begin());
    assert!(world.server.terminate().success());
}
