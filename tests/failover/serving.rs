//! Any node answers any request, and the lead passes between them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use parking_lot::RwLock;

use crate::cluster::*;
use crate::link::{Cut, Link};
use crate::provider::{Provider, Say};
use crate::support::*;

pub const CHAT: &str = "/gateway/openai/v1/chat/completions";

pub fn with_provider(launch: Launch, provider: &Provider) -> Launch {
    launch
        .variable("OPENAI_BASE_URL", &provider.url)
        .variable("OPENAI_API_KEY", "sk-the-providers-own-key")
}

/// A streamed call to a provider that stalls after its first words, which have been read.
fn stalled_call(node: &Server, provider: &Provider) -> reqwest::blocking::Response {
    provider.will([Say::stall()]);
    let key = node.for_agent("support").key().to_owned();
    let messages = [json!({"role": "user", "content": key[..12]})];
    let body = json!({"model": "gpt-4o", "stream": true, "messages": messages}).to_string();
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
    let mut response = client.post(node.url() + CHAT).bearer_auth(key).body(body).send().unwrap();
    assert_eq!(response.status(), 200);
    response.read_exact(&mut [0; 8]).unwrap();
    response
}

#[test]
fn a_server_that_is_alone_is_the_leader() {
    Server::new().get("/health").ok().has(json!({"status": "ok", "role": "leader"}));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_answers_as_the_leader_does() {
    let (postgres, provider, receiver) =
        (Postgres::new(""), Provider::start(), Receiver::accepting());
    let [leader, standby] =
        [(); 2].map(|()| ready(with_provider(node(&postgres.url()), &provider)));
    assert!(is_leader(&leader));
    standby.get("/health").ok().has(json!({"role": "standby"}));

    let mut stream = Stream::open(&standby, "");
    let run = standby.run_of(supervised(json!({"approval_webhook_url": receiver.url()})));
    stream.event().has(json!({"run_id": run.id}));
    let output = "x".repeat(3 << 20);
    run.step(json!({"type": "llm_turn", "output": output})).ok();
    assert_eq!(run.get("").raw(200), run.by(&leader).get("").raw(200));
    run.post("/steps", "x".repeat(11 << 20)).refused(413, "body_too_large");
    run.by(&standby.without_key())
        .step(json!({"output": "x".repeat(100_000)}))
        .refused(401, "unauthorized");
    for (method, path) in
        [("GET", "/nowhere"), ("HEAD", "/agents"), ("PUT", "/agents"), ("GET", "/v0/x")]
    {
        let [own, forwarded] = [&leader, &standby].map(|node| {
            let mut reply = node.send(method, path, "");
            reply.headers.remove("date");
            (reply.status, reply.headers, reply.text)
        });
        assert_eq!(own, forwarded, "{method} {path}");
    }
    assert_eq!(standby.signed_in().get("/ui/runs").status, 200);

    let mut socket = TcpStream::connect(standby.url().replace("http://", "")).unwrap();
    let head =
        format!("POST {} HTTP/1.1\r\nhost: a\r\nx-reliant-key: {ADMIN_KEY}", run.path("/steps"));
    let chunks = "8\r\n{\"type\":\r\nb\r\n\"llm_turn\"}\r\n0\r\n\r\n";
    write!(socket, "{head}\r\ntransfer-encoding: chunked\r\n\r\n{chunks}").unwrap();
    assert_eq!(BufReader::new(socket).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");

    let approval = run.escalates(REFUND, refund(5));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| approval.get("?wait=30").ok());
        receiver.wait_for(1);
        approval.by(&leader).approve().ok();
        waiting.join().unwrap().has(json!({"status": "approved"}));
    });
    let asked =
        receiver.received().into_iter().filter(|hook| hook.body.contains("approval_requested"));
    assert_eq!(asked.count(), 1);

    drop(stalled_call(&standby, &provider));
    eventually("the provider's call to be cut", || {
        (provider.state.cut.load(SeqCst) == 1).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_key_cannot_take_all_of_a_standbys_connections_to_the_leader() {
    let postgres = Postgres::new("");
    let leader = ready(node(&postgres.url()));
    let standby = ready(node(&postgres.url()).set("MAX_MEMORY_BYTES", "67108864"));
    let approval = leader.run_of(supervised(json!({}))).escalates(REFUND, refund(5));
    let hog = approval.by(&standby.with_key(leader.as_role("viewer").key()));
    thread::scope(|scope| {
        let polls = Vec::from_iter((0..150).map(|_| scope.spawn(|| hog.get("?wait=40").status)));
        eventually("a refusal", || polls.iter().any(|poll| poll.is_finished()).then_some(()));
        standby.edit(json!({"kill_switch": true}));
        let _ = approval.deny();
        let statuses = Vec::from_iter(polls.into_iter().map(|poll| poll.join().unwrap()));
        assert!(statuses.contains(&200) && statuses.contains(&503), "{statuses:?}");
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_restart_fails_no_request_and_lets_a_stream_finish() {
    let (postgres, provider) = (Postgres::new(""), Provider::start());
    let nodes = [(); 3].map(|()| ready(with_provider(node(&postgres.url()), &provider)));
    let run = nodes[0].run_of(refunding(json!({})));
    // As a load balancer would, it stops sending to a node once that is no longer ready.
    let (pool, is_over) = (RwLock::new(vec![0, 1, 2]), AtomicBool::new(false));
    let steps = AtomicUsize::new(0);
    let mut call = stalled_call(&nodes[1], &provider);
    thread::scope(|scope| {
        let _stops_the_load = SetOnDrop(&is_over);
        for large in [0, 0, 0, 40_000] {
            let (nodes, run, pool, is_over, steps) = (&nodes, &run, &pool, &is_over, &steps);
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    let pick = || run.by(&nodes[*fastrand::choice(&*pool.read()).unwrap()]);
                    pick().step(json!({"type": "llm_turn", "output": "x".repeat(large)})).ok();
                    steps.fetch_add(1, SeqCst);
                    pick().allows(REFUND, refund(1));
                    thread::sleep(std::time::Duration::from_millis(10));
                }
            });
        }
        for round in 0..3 {
            let index = eventually("a leader", || nodes.iter().position(|node| is_leader(node)));
            let (leader, before) = (&nodes[index], steps.load(SeqCst));
            let stopping = scope.spawn(move || leader.terminate());
            eventually("it to say so", || (leader.get("/v0/ready").status == 503).then_some(()));
            pool.write().retain(|own| *own != index);
            if round == 0 {
                eventually("more steps", || (steps.load(SeqCst) > before + 20).then_some(()));
                assert!(is_leader(leader), "it leads until the stream has ended");
                provider.release();
                let mut rest = String::new();
                call.read_to_string(&mut rest).unwrap();
                assert!(rest.contains("[DONE]"), "{rest}");
            }
            assert!(stopping.join().unwrap().success());
            leader.start_again();
            wait_until_ready(leader);
            pool.write().push(index);
        }
    });
    run.trace().has(json!({"step_count": steps.into_inner()}));
    assert_eq!(postgres.sql("SELECT epoch, lost_epoch FROM checkrein_lease"), "4|0");
}

pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_postgres_requests_are_refused_and_streams_cut_until_it_is_back() {
    let (postgres, provider) = (Postgres::new(""), Provider::start());
    let link = Link::to(postgres.port);
    let url = format!("postgres://admin@127.0.0.1:{}/postgres", link.port);
    let lone = ready(with_provider(node(&url), &provider).set("LEASE_DURATION", "3s"));
    let run = lone.run_of(refunding(json!({})));
    let refuses = || {
        eventually("a refusal", || {
            let reply = run.try_guard(REFUND, refund(1));
            (reply.status != 200 && reply.json()["code"] == "unavailable").then_some(())
        });
        let reply = run.try_guard(REFUND, refund(1));
        reply.refused(503, "unavailable")["message"].mentions("PostgreSQL");
        assert_eq!(reply.headers["retry-after"], "1");
        assert_eq!((lone.get("/v0/ready").status, lone.get("/v0/health").status), (503, 200));
    };

    let mut call = stalled_call(&lone, &provider);
    link.cut(Cut::Requests);
    let mut rest = String::new();
    let _ = call.read_to_string(&mut rest);
    assert!(!rest.contains("[DONE]"), "{rest}");
    eventually("the provider's call to be cut", || {
        (provider.state.cut.load(SeqCst) == 1).then_some(())
    });
    refuses();
    link.mend();
    wait_until_ready(&lone);
    run.spend(5, 0.0).ok();

    postgres.crash();
    refuses();
    lone.crash();
    refuses();
    postgres.start();
    wait_until_ready(&lone);
    run.trace().has(json!({"tokens": 5}));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_its_replica_never_confirmed_is_not_acknowledged() {
    let postgres = Postgres::new("");
    let lone = ready(node(&postgres.url()));
    let run = lone.run_of(json!({}));
    postgres.configure("synchronous_standby_names = 'absent'");
    postgres.reload();
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_for_sql(&postgres, &format!("EXISTS (SELECT {waiting})"));
    thread::scope(|scope| {
        let step = scope.spawn(|| run.spend(1, 0.0));
        let cancel =
            format!("pg_cancel_backend(pid) {waiting} AND query LIKE '%INTO checkrein_log%'");
        wait_for_sql(&postgres, &cancel);
        step.join().unwrap().refused(500, "outcome_unknown");
    });
    wait_for_log(&lone, "canceling wait for synchronous replication");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_works_to_postgres_and_between_nodes() {
    let (postgres, database) = (Postgres::new(""), Certified::new("127.0.0.1"));
    postgres.sql("CREATE ROLE app LOGIN PASSWORD 'p@ss'");
    postgres.sql("CREATE DATABASE rein OWNER app");
    postgres.file("server.crt", &database.certificate);
    postgres.file("server.key", &database.key);
    let rules = "host all admin 127.0.0.1/32 trust\nhostssl all app 127.0.0.1/32 scram-sha-256\n";
    postgres.file("pg_hba.conf", rules);
    postgres.configure("ssl = on");
    postgres.reload();
    wait_for_sql(&postgres, "ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
    let with = |query: &str, authority: &Certified| {
        let url = format!("postgres://app:p%40ss@127.0.0.1:{}/rein?{query}", postgres.port);
        node(&url).file("authority.pem", &authority.authority)
    };
    let (verified, own) =
        ("sslmode=verify-full&sslrootcert=authority.pem", Certified::new("localhost"));
    assert!(with(verified, &own).refusal().contains("invalid peer certificate"));
    assert!(with("sslmode=disable", &own).refusal().contains("no encryption"));

    // The nodes dial each other by address, which their certificate does not name.
    let ask = |node: &Server, path: &str| {
        let url = node.url().replace("127.0.0.1", "localhost") + path;
        let response = own.client().get(url).bearer_auth(ADMIN_KEY).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    };
    let [_leader, standby] = [verified, "sslmode=require"].map(|query| {
        let node = with(query, &database).with_tls(&own).start();
        eventually("an answer", || (ask(&node, "/agents").0 == 200).then_some(()));
        node
    });
    assert!(ask(&standby, "/health").1.contains("standby"));
}
