//! Each SDK's own benchmark: a guard call through it, against the best bare client.
//!
//! It needs `npm ci` in `sdk/typescript`, and the packages of `sdk/python/requirements.txt`.

use std::process::{Command, Stdio};

use super::prelude::*;

const SDKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sdk");

pub fn run(options: &Options, table: &mut Table) {
    let (mut typescript, mut python) = (Command::new("npm"), Command::new(&options.sdk_python));
    typescript.args(["run", "--silent", "bench"]).current_dir(format!("{SDKS}/typescript"));
    python.arg(format!("{SDKS}/python/benches/guard_overhead.py"));
    for (sdk, mut command) in [("TypeScript", typescript), ("Python", python)] {
        let command = command.env("CHECKREIN_BIN", options.binary()).stderr(Stdio::inherit());
        let output =
            command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let printed = String::from_utf8_lossy(&output.stdout);
        eprint!("{printed}");
        let ratios: Vec<_> = printed.lines().filter_map(ratio).collect();
        assert!(output.status.success() && !ratios.is_empty(), "the {sdk} benchmark failed");
        for (payload, ratio) in ratios {
            table.judge(&format!("{sdk}, {payload}"), Figure::ratio(ratio), AtMost(1.2));
        }
    }
}

/// From `│ PAYLOAD │ … │ 1.02 │`, or `PAYLOAD bare … 1.02x`.
fn ratio(line: &str) -> Option<(&str, f64)> {
    let line = line.trim_matches(['│', ' ', 'x']);
    let (payload, _) = line.split_once('│').or_else(|| line.split_once(" bare "))?;
    Some((payload.trim(), line.rsplit(' ').next()?.parse().ok()?))
}
