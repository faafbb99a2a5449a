//! A disk that fills, and one that refuses a write.

use std::process::Command;

use checkrein::domain::agent::Edit;
use checkrein::engine::Options;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Expect, Launch, Server, eventually, json};
use crate::world::{AGENT, World, files, noise};

const MIB: u64 = 1 << 20;

/// Runs the calling test again from a shell that has first done `setup`. True only in there.
fn is_rerun(launcher: &[&str], setup: &str) -> bool {
    const MARK: &str = "STORAGE_TEST_RERUN";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let (folder, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let mut command = Command::new("env");
    command.args(launcher).args(["sh", "-c", &format!(r#"{setup} && exec "$@""#), "sh"]);
    command.arg(std::env::current_exe().unwrap());
    command.args([test.name().unwrap(), "--exact", "--include-ignored"]);
    let output = command.env(MARK, "1").env("TMPDIR", folder.path()).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    false
}

#[test]
fn below_the_floor_new_work_is_refused_but_the_brakes_and_reads_still_work() {
    let world = World::with(Options { min_free_bytes: 8 * MIB, ..Options::default() });
    let (run, halted) = (world.start(), world.start());
    world.step(run, "before").unwrap();
    let used: usize = files(&world.disk).values().map(Vec::len).sum();
    world.disk.set_capacity(used as u64 + 4 * MIB);
    world.snapshot();

    assert_eq!(world.step(run, "refused").unwrap_err().code(), "disk_full");
    let start = world.wait(world.engine.start_run(world.may(), AGENT, Default::default(), None));
    assert_eq!(start.unwrap_err().code(), "disk_full");
    world.wait(world.engine.halt_run(world.may(), halted, None)).unwrap();
    world.wait(world.engine.erase_run(world.may(), halted)).unwrap();
    world.edit(Edit::kill_switch(true));

    let world = world.lose_power_and_restart();
    assert_eq!(world.texts(run).unwrap(), ["before"]);
    assert_eq!(world.step(run, "refused").unwrap_err().code(), "disk_full");

    world.disk.set_capacity(u64::MAX);
    world.snapshot();
    world.step(run, "after").unwrap();
    assert_eq!(world.texts(run).unwrap(), ["before", "after"]);
    assert_eq!(world.run(run).unwrap().run.status.name(), "halted");
}

#[test]
fn erasing_runs_makes_room_until_it_is_used_again_but_never_takes_the_logs() {
    let world = World::with(Options { min_free_bytes: 32 * MIB, ..Options::default() });
    let ([first, second, run], mut random) =
        ([(); 3].map(|()| world.start()), fastrand::Rng::with_seed(1));
    let mut fill = |run| world.step(run, &noise(&mut random, 200_000));
    for old in [first, second] {
        (0..20).for_each(|_| _ = fill(old).unwrap());
        world.end(old);
    }
    let leave_free = |bytes: u64| {
        world
            .disk
            .set_capacity(files(&world.disk).values().map(Vec::len).sum::<usize>() as u64 + bytes);
        world.snapshot();
    };
    world.snapshot();
    leave_free(31 * MIB);
    assert_eq!(fill(run).unwrap_err().code(), "disk_full");

    world.wait(world.engine.erase_run(world.may(), first)).unwrap();
    world.snapshot();
    let accepted = (0..100).take_while(|_| fill(run).inspect(|_| world.snapshot()).is_ok()).count();
    assert!((3..30).contains(&accepted), "{accepted}");

    leave_free(7 * MIB);
    world.wait(world.engine.erase_run(world.may(), second)).unwrap();
    world.snapshot();
    assert_eq!(fill(run).unwrap_err().code(), "disk_full");
}

#[test]
fn after_a_failed_write_or_sync_nothing_more_is_written_or_acknowledged() {
    for operation in [1, 2] {
        let world = World::new();
        let run = world.start();
        world.disk.fail_after(operation);
        assert_eq!(world.step(run, "in doubt").unwrap_err().code(), "outcome_unknown");
        let operations = world.disk.operations();
        assert_eq!(world.step(run, "later").unwrap_err().code(), "outcome_unknown");
        assert_eq!(world.run(run).unwrap_err().code(), "outcome_unknown");
        assert_eq!(world.disk.operations(), operations);
        assert!(!world.engine.is_ready());
    }
}

#[test]
fn a_failed_write_makes_the_server_exit_non_zero_and_loses_nothing_acknowledged() {
    // With this signal ignored, a write past the limit on file sizes simply fails.
    if !is_rerun(&[], "trap '' XFSZ") {
        return;
    }
    let unlimited = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(4 * MIB), ..unlimited }).unwrap();
    let server = Server::new();
    setrlimit(Resource::Fsize, unlimited).unwrap();
    let run = server.run_of(json!({}));
    let step = json!({"type": "llm_turn", "output": noise(&mut fastrand::Rng::new(), 200_000)});
    let send =
        || server.try_send("POST", &run.path("/steps"), &step).is_ok_and(|it| it.status == 200);
    let acknowledged = (0..100).take_while(|_| send()).count();
    assert!((1..100).contains(&acknowledged));

    eventually("the exit", || server.logs().contains("storage failed").then_some(()));
    assert_eq!(server.terminate().code(), Some(1));
    server.start_again();
    let stored = run.trace()["steps"].list().len();
    assert!([acknowledged, acknowledged + 1].contains(&stored), "{stored} of {acknowledged}");
}

#[test]
#[ignore = "needs Linux with unprivileged user namespaces"]
fn a_real_disk_that_fills_gives_507_until_space_returns() {
    if !is_rerun(&["unshare", "-rm"], r#"mount -t tmpfs -o size=48m tmpfs "$TMPDIR""#) {
        return;
    }
    let server = Launch::default().set("MIN_FREE_BYTES", &(16 * MIB).to_string()).start();
    let (run, halted) = (server.run_of(json!({})), server.run());
    std::fs::write(server.path("filler"), vec![1; 36 * MIB as usize]).unwrap();
    let mut acknowledged = 0;
    let refusal = eventually("a refusal", || {
        let reply = run.spend(1, 0.0);
        acknowledged += usize::from(reply.status == 200);
        Some(reply).filter(|reply| reply.status != 200)
    });
    refusal.refused(507, "disk_full");
    halted.halt().has(json!({"status": "halted"}));
    server.edit(json!({"kill_switch": true}));
    server.crash();
    assert_eq!(run.trace()["steps"].list().len(), acknowledged);
    run.spend(1, 0.0).refused(507, "disk_full");

    std::fs::remove_file(server.path("filler")).unwrap();
    let answer = eventually("room", || Some(run.spend(1, 0.0)).filter(|reply| reply.status != 507));
    answer.ok().has(json!({"halt_reason": "kill_switch"}));
    assert_eq!(run.trace()["steps"].list().len(), acknowledged + 1);
}
