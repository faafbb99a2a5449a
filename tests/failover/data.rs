//! Data moving in and out, snapshots, erasure and formats.

use std::path::Path;
use std::process::Command;

use crate::cluster::*;
use crate::support::*;

const WORDS: &str = "hT5kQz8JwYd2";

#[track_caller]
pub fn checkrein(args: &[&str], folder: &Path) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_checkrein"));
    let output = command.args(args).arg("--data-dir").arg(folder).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

pub fn on_folder(launch: Launch, folder: &Path) -> Launch {
    launch.args(&["serve", "--listen", "127.0.0.1:0", "--data-dir", folder.to_str().unwrap()])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_folder_moves_in_and_a_backup_moves_out() {
    let (postgres, alone) = (Postgres::new(""), node("").start());
    let run = alone.run_of(supervised(json!({})));
    run.step(json!({"type": "llm_turn", "output": "x".repeat(3 << 20)})).ok();
    let approval = run.escalates(REFUND, refund(5));
    approval.approve().ok();
    let (trace, folder) = (run.trace(), alone.path("data"));
    alone.kill();

    let moved = ready(on_folder(node(&postgres.url()), &folder));
    let joined = ready(node(&postgres.url()));
    assert!(moved.terminate().success());
    assert!(on_folder(node(""), &folder).refusal().contains("kept in PostgreSQL"));
    assert_eq!(run.by(&joined).trace(), trace);
    assert!(is_leader(&joined));
    // Neither a move nor a failover is a restore, so the approval stands.
    approval.by(&joined).claim().ok();

    let moved = ready(on_folder(node(&postgres.url()), &folder));
    let (file, restored) = (moved.path("backup"), moved.path("restored"));
    std::fs::write(&file, moved.get("/backup").bytes).unwrap();
    checkrein(&["restore", file.to_str().unwrap()], &restored);
    let out = on_folder(node(""), &restored).start();
    assert_eq!(run.by(&out).trace(), run.by(&joined).trace());

    out.kill();
    assert!(on_folder(node(&postgres.url()), &restored).refusal().contains("it has data"));
    out.start_again();
    run.by(&out).trace();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_log_is_cut_behind_snapshots_and_erasure_reaches_every_copy() {
    let postgres = Postgres::new("");
    let launch = || node(&postgres.url()).set("POSTGRES_SNAPSHOT_BYTES", "100000").wiping_at_once();
    let [leader, standby, late] = [(); 3].map(|()| ready(launch()));
    let run = leader.run_of(json!({}));
    let erased = leader.start(json!({"subject": "customer", "goal": WORDS}));
    late.kill();
    // Each replaces the last, so the log grows and the live data does not.
    for _ in 0..60 {
        run.save(json!({"state": Vec::from_iter((0..2000).map(|_| fastrand::u64(..)))})).ok();
    }
    let both = "(SELECT frame FROM checkrein_log UNION ALL SELECT bytes FROM checkrein_snapshot_parts) AS own";
    wait_for_sql(&postgres, &format!("sum(octet_length(frame)) < 300000 FROM {both}"));
    let holds_words = format!("bool_or(position('{WORDS}' IN frame) > 0) FROM {both}");
    assert_eq!(postgres.sql(&format!("SELECT {holds_words}")), "t");
    eventually("the standby to have it", || standby.has_on_disk(WORDS).then_some(()));

    standby.delete("/subjects/customer").ok().has(json!({"runs": 1}));
    wait_for_sql(&postgres, &format!("NOT {holds_words}"));
    late.start_again();
    wait_for_log(&late, "loading a snapshot");
    for node in [&leader, &standby, &late] {
        eventually("a wipe", || (!node.has_on_disk(WORDS)).then_some(()));
    }
    let checkpoint = run.resume();
    standby.kill();
    assert!(leader.terminate().success());
    wait_until_ready(&late);
    assert_eq!(run.by(&late).resume(), checkpoint);
    erased.by(&late).get("").refused(404, "not_found");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_format_is_written_only_once_every_node_reads_it() {
    let (postgres, format) = (Postgres::new(""), checkrein::store::FORMAT);
    let lone = ready(node(&postgres.url()));
    assert!(lone.terminate().success());
    let older = format - 1;
    postgres.sql(&format!(
        "UPDATE checkrein_lease SET format = {older};
         INSERT INTO checkrein_nodes VALUES (1, 'http://older', {older}, now() + interval '1 hour')"
    ));
    lone.start_again();
    wait_for_sql(&postgres, "count(*) = 2 FROM checkrein_nodes");
    let first_seen = postgres.sql("SELECT seen_at FROM checkrein_nodes WHERE node <> 1");
    wait_for_sql(
        &postgres,
        &format!(
            "seen_at > '{first_seen}'::timestamptz + '0.5s' FROM checkrein_nodes WHERE node <> 1"
        ),
    );
    assert_eq!(postgres.sql("SELECT epoch, format FROM checkrein_lease"), format!("1|{older}"));

    postgres.sql("DELETE FROM checkrein_nodes WHERE node = 1");
    wait_until_ready(&lone);
    assert_eq!(postgres.sql("SELECT epoch, format FROM checkrein_lease"), format!("2|{format}"));

    postgres.sql("UPDATE checkrein_lease SET format = format + 1");
    assert!(node(&postgres.url()).refusal().contains("upgrade Checkrein"));
}
