//! Settings: the file, variables and flags.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = || Launch::default().args(&SERVE).file("config.toml", r#"data_dir = "file""#);
    let variable = || file().set("DATA_DIR", "variable");
    let flag = variable().args(&[&SERVE[..], &["--data-dir", "flag"]].concat());
    let default = Launch::default().args(&SERVE);
    for (launch, used) in
        [(default, "data"), (file(), "file"), (variable(), "variable"), (flag, "flag")]
    {
        let server = launch.start();
        for folder in ["data", "file", "variable", "flag"] {
            assert_eq!(server.path(folder).exists(), folder == used, "{folder} under {used}");
        }
    }
}

#[test]
fn a_named_file_is_read_in_place_of_the_one_at_hand() {
    let server = Launch::default()
        .file("config.toml", "not toml")
        .file("named.toml", "listen = \"127.0.0.1:0\"\ndata_dir = \"named\"")
        .args(&["serve", "--config", "named.toml"]);
    // The variable keeps the server off its default port even if the file went unread.
    assert!(server.set("LISTEN", "127.0.0.1:0").start().path("named").exists());
}

#[test]
fn the_bare_command_serves_and_the_shipped_file_is_valid() {
    let launch = Launch::default().args(&[]).set("LISTEN", "127.0.0.1:0");
    let server = launch.file("config.toml", &read_file("config.toml")).start();
    server.run_of(json!({})).spend(1, 0.0).ok();
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (config, culprit) in [
        ("max_body_byte = 5", "max_body_byte"),
        ("max_body_bytes = \"big\"", "max_body_bytes"),
        ("max_memory_bytes = 512", "max_memory_bytes"),
        ("workers = -1", "workers"),
        ("timezone = \"Mars/Olympus\"", "Mars/Olympus"),
        ("log_format = \"xml\"", "xml"),
        ("[unclosed", "config.toml"),
    ] {
        json!(Launch::default().file("config.toml", config).refusal()).mentions(culprit);
    }
    let refusal = Launch::default().set("MAX_BATCH_ITEMS", "many").refusal();
    json!(refusal.to_lowercase()).mentions("max_batch_items");
    let missing = Launch::default().args(&[&SERVE[..], &["--config", "missing.toml"]].concat());
    json!(missing.refusal()).mentions("missing.toml");
}

#[test]
fn without_an_admin_key_the_first_start_makes_one_and_keeps_it_private() {
    let server = Launch::default().unset("ADMIN_KEY").start();
    let key = std::fs::read_to_string(server.path("data/admin.key")).unwrap();
    let admin = server.with_key(key.trim());
    json!(server.printed()).mentions(admin.key());
    for private in ["data", "data/admin.key"] {
        assert_eq!(server.path(private).metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    admin.agent(json!({}));
    server.crash();
    admin.get("/agents/support").ok();
    assert!(!server.logs().contains(admin.key()));
}

#[test]
fn a_second_server_cannot_take_the_first_ones_data_or_port() {
    let first = Server::new();
    let run = first.run_of(json!({}));
    let (data, address) = (first.path("data"), first.url().replace("http://", ""));
    let data = data.to_str().unwrap();
    json!(Launch::default().args(&SERVE).set("DATA_DIR", data).refusal()).mentions(data);
    json!(Launch::default().args(&["serve", "--listen", &address]).refusal()).mentions(&address);
    run.spend(1, 0.0).ok();
    first.crash();
    run.trace().has(json!({"tokens": 1}));
}
