//! `backup`, `restore`, `verify` and `export`.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use checkrein::engine::Options;
use wal::fake::FakeDisk;

use crate::support::{Expect, Launch, Run, Server, Value, eventually, json};
use crate::world::{World, restore};

/// Runs a command in the server's folder. Gives its output, or else its complaint.
pub fn checkrein(server: &Server, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_checkrein"));
    command.env_clear().env("CHECKREIN_URL", server.url()).env("CHECKREIN_KEY", server.key());
    let output = command.args(args).current_dir(server.path("")).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
fn assert_refused(server: &Server, args: &[&str], words: &str) {
    let complaint = checkrein(server, args).unwrap_err();
    assert!(complaint.contains(words), "{complaint}");
}

fn export(server: &Server, filter: &[&str]) -> Vec<Value> {
    let lines = checkrein(server, &[&["export"], filter].concat()).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_backup_taken_under_load_restores_to_one_instant() {
    let server = Server::new();
    server.agent(json!({}));
    let runs: Vec<_> = (0..6).map(|_| server.run()).collect();
    let (stop, acknowledged) = (AtomicBool::new(false), [const { AtomicUsize::new(0) }; 2]);
    // Each writer deals numbers out to three runs in turn, so any instant holds 0..n of them.
    let write = |runs: &[Run], acknowledged: &AtomicUsize| {
        for (number, run) in runs.iter().cycle().enumerate().take_while(|_| !stop.load(SeqCst)) {
            run.step(json!({"type": "llm_turn", "output": number})).ok();
            acknowledged.store(number + 1, SeqCst);
        }
    };
    let counts = || acknowledged.each_ref().map(|count| count.load(SeqCst));
    let (before, saved) = std::thread::scope(|scope| {
        runs.chunks(3).zip(&acknowledged).for_each(|it| _ = scope.spawn(move || write(it.0, it.1)));
        let before = eventually("load", || Some(counts()).filter(|it| it.iter().all(|n| *n > 50)));
        let saved = checkrein(&server, &["backup", "saved"]);
        stop.store(true, SeqCst);
        (before, saved)
    });
    saved.unwrap();
    let checked = checkrein(&server, &["verify", "saved"]).unwrap();
    let made = checkrein(&server, &["restore", "saved", "--data-dir", "restored"]).unwrap();
    let verified = checkrein(&server, &["verify", "restored"]).unwrap();

    let folder = server.path("restored");
    let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir", folder.to_str().unwrap()];
    let restored = Launch::default().args(&args).set("ADMIN_KEY", server.key()).start();
    let (exported, mut total) = (export(&restored, &[]), 0);
    for (runs, at_least) in exported.chunks(3).zip(before) {
        let steps = runs.iter().flat_map(|run| run["steps"].list());
        let mut numbers: Vec<_> = steps.map(|step| step["output"].as_u64().unwrap()).collect();
        numbers.sort_unstable();
        assert!(numbers.len() >= at_least && numbers.iter().copied().eq(0..numbers.len() as u64));
        total += numbers.len();
    }
    let history = format!("6 runs and {total} steps");
    assert_eq!(checked, format!("ok: a whole backup of {history}\n"));
    assert_eq!(made, format!("restored {history} into restored\n"));
    assert_eq!(verified, format!("ok: {history}, and 0 more records in the log\n"));
    let next_index = exported[0]["steps"].list().len();
    runs[0].by(&restored).spend(1, 0.0).ok();
    assert_eq!(runs[0].by(&restored).trace()["steps"].list().len(), next_index + 1);
}

#[test]
fn an_export_is_one_line_for_each_run_that_matches() {
    let server = Server::new();
    let (first, second) = (server.run_of(json!({})), server.run_of(json!({"name": "other"})));
    first.step("{\"type\": \"llm_turn\", \"output\": {\"on\":\n\"two lines\"}}").ok();
    second.halt();
    assert_eq!(export(&server, &[]), [first.trace(), second.trace()]);
    assert_eq!(export(&server, &["--status", "halted"]), [second.trace()]);
    assert_eq!(export(&server, &["--agent", "support"]), [first.trace()]);
    assert!(export(&server, &["--until", "2020-01-01"]).is_empty());
    assert_refused(&server, &["export", "--agent", "nobody"], "no agent `nobody`");
}

#[test]
fn no_command_overwrites_a_backup_or_touches_a_folder_in_use() {
    let server = Server::new();
    checkrein(&server, &["backup", "saved"]).unwrap();
    assert_refused(&server, &["backup", "saved"], "exists already");
    assert_refused(&server, &["backup", "other", "--key", server.as_role("viewer").key()], "403");
    assert!(!server.path("other").exists());
    for command in [&["verify"][..], &["restore", "saved"], &["serve", "--listen", "127.0.0.1:0"]] {
        assert_refused(&server, command, "another process is using the data folder");
    }
    assert!(server.terminate().success());
    assert_refused(&server, &["restore", "saved"], "not empty");
    assert!(checkrein(&server, &["verify"]).unwrap().ends_with("0 more records in the log\n"));
}

#[test]
fn a_damaged_backup_is_refused_before_any_folder_is_made() {
    let server = Server::new();
    checkrein(&server, &["backup", "saved"]).unwrap();
    let whole = std::fs::read(server.path("saved")).unwrap();
    let changed = |at: usize| [&whole[..at], &[whole[at] + 1], &whole[at + 1..]].concat();
    for (bytes, words) in [
        (changed(0), "not a Checkrein backup"),
        (changed(8), "format 2"),
        (changed(21), "fails its checksum"),
        (whole[..whole.len() - 1].to_vec(), "ends early"),
    ] {
        std::fs::write(server.path("damaged"), bytes).unwrap();
        assert_refused(&server, &["verify", "damaged"], words);
        assert_refused(&server, &["restore", "damaged", "--data-dir", "restored"], words);
        assert!(!server.path("restored").exists());
    }
}

#[test]
fn a_restore_that_is_cut_short_never_serves_as_an_empty_folder() {
    let world = World::new();
    let run = world.start();
    let backup = world.backup().unwrap();
    // Stopping within the first bytes is like never having begun.
    for length in (100..backup.len()).step_by(backup.len() / 10) {
        let disk = FakeDisk::new(0);
        restore(&backup[..length], &disk).unwrap_err();
        let refusal = World::open(disk.lose_power(), Options::default()).err().expect("a refusal");
        assert!(refusal.to_string().contains("the store is missing"), "{refusal}");
    }
    let disk = FakeDisk::new(0);
    restore(&backup, &disk).unwrap();
    World::open(disk.lose_power(), Options::default()).unwrap().run(run).unwrap();
}

#[test]
fn a_restore_keeps_the_audit_log_and_ends_every_session() {
    let server = Server::new();
    let session = server.with_header("Host", "checkrein.test").post("/sign-in", "");
    let cookie = session.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let is_signed_in = |server: &Server| {
        let browser = server.without_key().with_header("Host", "checkrein.test");
        browser.with_header("Cookie", cookie).get("/").raw(200).contains("data-session")
    };
    assert!(is_signed_in(&server));
    checkrein(&server, &["backup", "saved"]).unwrap();
    checkrein(&server, &["restore", "saved", "--data-dir", "restored"]).unwrap();
    let folder = server.path("restored");
    let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir", folder.to_str().unwrap()];
    let restored = Launch::default().args(&args).set("ADMIN_KEY", server.key()).start();
    assert!(!is_signed_in(&restored));
    let log = restored.get("/audit").ok();
    log.is(server.get("/audit").ok())["entries"][0].has(json!({"action": "session.started"}));
}
