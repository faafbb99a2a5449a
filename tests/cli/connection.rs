//! What all commands share: finding the server, keys, exit codes and output.

use std::process::Stdio;

use crate::shell::{Shell, Text, checkrein, run};
use crate::support::{Answer, Expect, Launch, Receiver, Server, json};

#[test]
fn beside_its_data_folder_a_command_finds_the_server_and_its_key() {
    let server = Launch::default().unset("ADMIN_KEY").start();
    run(&mut server.bare(&["keys", "list"])).ok().shows("admin");
    let by_name = server.url().replace("127.0.0.1", "localhost");
    run(&mut server.bare(&["keys", "list", "--url", &by_name])).ok().shows("admin");
}

#[test]
fn the_local_admin_key_goes_to_no_other_server() {
    let (server, other) = (Launch::default().unset("ADMIN_KEY").start(), Receiver::accepting());
    let mut command = server.bare(&["agents", "list", "--url", &other.url()]);
    run(&mut command).exits(5, "is not the server that runs on");
    run(command.env("CHECKREIN_ADMIN_KEY", "rel_local")).exits(5, "needs a key");

    // Another program has the port of a server that has died.
    server.kill();
    let address = other.url().split('/').nth(2).unwrap().to_owned();
    server.write("data/address", &address);
    run(server.bare(&["agents", "list"]).env("CHECKREIN_LISTEN", address))
        .exits(6, "no server runs");
    assert!(other.received().is_empty());
}

#[test]
fn settings_that_happen_to_lie_in_the_folder_send_a_key_to_no_other_machine() {
    let (server, other) = (Server::new(), Receiver::accepting());
    let through = |listen: String| {
        server.write("config.toml", format!("listen = '{listen}'"));
        let mut command = server.command(&["keys", "list", "--data-dir", "elsewhere"]);
        run(command.env_remove("CHECKREIN_URL"))
    };
    through(server.url().replace("http://", "")).ok().shows("admin");
    // It leads to the test's own receiver, but is not known to.
    let address = other.url().split('/').nth(2).unwrap().replace("127.0.0.1", "[::ffff:7f00:1]");
    through(address).exits(2, "pass --url");
    assert!(other.received().is_empty());
}

#[test]
fn a_key_follows_no_redirect_and_passes_no_proxy_in_the_clear() {
    let (server, elsewhere) = (Server::new(), Receiver::accepting());
    run(server.command(&["keys", "list"]).env("HTTP_PROXY", elsewhere.url())).ok();
    let moved = Receiver::scripted([Answer::Redirect(elsewhere.url())]);
    server.cli(&format!("keys list --url {}", moved.url())).exits(1, "30");
    assert!(elsewhere.received().is_empty());
}

#[test]
fn the_exit_code_says_why_a_command_failed() {
    let server = Server::new();
    server.agent(json!({}));
    let viewer = server.as_role("viewer");
    server.cli("runs list --since someday").exits(1, "`since`");
    server.cli("runs list --status sleeping").exits(2, "possible values");
    server.cli("runs list --url localhost:3100").exits(2, "must begin with http");
    server.cli("agents kill ..").exits(2, "cannot be a name");
    server.cli("agents show nobody").exits(4, "no agent `nobody`");
    server.cli("runs list --agent nobody").exits(4, "no agent `nobody`");
    server.cli(&format!("agents kill support --key {}", viewer.key())).exits(5, "role `viewer`");
    server.cli("agents list --key wrong").exits(5, "unknown");
    let broken = Receiver::scripted([Answer::Status(502)]);
    server.cli(&format!("agents list --retry-for 1 --url {}", broken.url())).exits(6, "502");
    let silent = Receiver::scripted([Answer::HangUp]);
    server
        .cli(&format!("agents list --retry-for 0 --url {}", silent.url()))
        .exits(6, "no answer from");
}

#[test]
fn a_closed_pipe_is_no_failure_and_hides_no_verdict() {
    let server = Server::new();
    let id = server.run_of(json!({})).id;
    server.write("agent.yaml", "name: new");
    for (args, code) in [
        (&["runs", "list"][..], 0),
        (&["runs", "tail", &id], 0),
        (&["export"], 0),
        (&["completions", "bash"], 0),
        (&["agents", "apply", "--check", "agent.yaml"], 3),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let ended = server.command(args).stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(ended.status.code(), Some(code), "{args:?}: {ended:?}");
    }
}

#[test]
fn a_key_is_printed_alone_works_and_can_be_revoked() {
    let server = Server::new();
    let secret = server.cli("keys create worker --role agent").ok();
    let worker = server.with_key(secret.trim_end());
    worker.get("/agents").ok();
    let listed = server.cli("keys list").ok();
    assert!(!listed.contains(worker.key()));
    let row = listed.lines().find(|row| row.ends_with("worker")).unwrap();
    server.cli(&format!("keys revoke {}", &row[..36])).ok();
    worker.get("/agents").refused(401, "unauthorized");
}

#[test]
fn a_key_is_made_for_one_agent_or_for_others_and_may_expire() {
    let server = Server::new();
    server.agent(json!({}));
    server.cli("keys create proxy --role agent --agent support --expires-at 2999-01-01").ok();
    server.cli("keys create bot --role approver --acts-for-others").ok();
    let keys = server.get("/keys").ok()["keys"].take();
    keys[0].has(json!({"acts_for_others": true, "agent": null, "expires_at": null}));
    keys[1].has(json!({"agent": "support", "expires_at": "2999-01-01T00:00:00.000Z"}));
    server.cli("keys list").ok().shows("agent support");
}

#[test]
fn health_needs_no_key_and_says_whether_the_local_server_is_ready() {
    let (server, unready) = (Server::new(), Receiver::scripted([Answer::Status(503)]));
    run(&mut server.bare(&["health"])).ok().shows("ready");
    server.kill();
    let address = unready.url().split('/').nth(2).unwrap().to_owned();
    run(server.bare(&["health"]).env("CHECKREIN_LISTEN", address)).exits(1, "not ready (503");
}

#[test]
fn completions_cover_the_commands_and_their_values() {
    for shell in ["bash", "zsh", "fish"] {
        run(&mut checkrein(&["completions", shell])).ok().shows("top-up").shows("newly_blocked");
    }
}
