//! The command line.

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::floor::Floor;
use crate::scenarios;

/// Times Checkrein over HTTP and prints each figure beside its target.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench http --")]
pub struct Options {
    #[arg(
        value_name = "SCENARIO",
        value_parser = PossibleValuesParser::new(scenarios::ALL.iter().map(|(name, _)| name)),
        default_values = ["guard", "step", "memory"],
    )]
    pub scenarios: Vec<String>,

    /// Also time other systems, through the `measure` program in this folder
    #[arg(long, value_name = "DIR")]
    pub peers: Option<PathBuf>,

    /// How many times each system is timed
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// The length of one timing [default: 5; 120 for `sustained`, and 300 for the mix of `soak`]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub seconds: Option<u64>,

    /// How many steps or calls are stored for `history`, `search`, `migration`, `dashboard`,
    /// `fleet-replay` and `contended`; `replay`, `rules` and `facts` take up to 100,000, and
    /// `execute` as many executions
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    pub steps: u64,

    /// Load the recorded runs in this folder in place of synthetic ones
    #[arg(long, value_name = "DIR")]
    pub airline: Option<PathBuf>,

    /// For `facts`, also time this `opa` program
    #[arg(long, value_name = "PATH")]
    pub opa: Option<PathBuf>,

    /// Also time instructor, with a Python that has benches/extraction/requirements.txt
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,

    /// The Python for `sdk`, which needs aiohttp and pytest
    #[arg(long, value_name = "PATH", default_value = "python3")]
    pub sdk_python: PathBuf,

    /// Keep `scaling` to the sweeps, and `soak` to the cases, whose names contain this; `scaling`
    /// takes several, with commas between them
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub sweep: String,

    /// Decides the order of the cases in the mix of `soak`
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// Keep `scaling` to the smallest N sizes of each sweep
    #[arg(long, value_name = "N")]
    pub sizes: Option<usize>,

    /// Draw the rates of `guard`, `step` and `batch` in this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// Time this server in place of the one that cargo built
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,

    /// Settings for the server, as in config.toml, such as `workers = 1`
    #[arg(long, value_name = "TOML", default_value = "", hide_default_value = true)]
    pub config: String,

    /// For `migration`, a build that writes format 1; for `search`, one that has no index
    #[arg(long, value_name = "PATH")]
    pub earlier: Option<PathBuf>,

    /// Added by `cargo bench`.
    #[arg(long, hide = true)]
    pub bench: bool,

    /// How the benchmark starts itself as a floor.
    #[arg(long, hide = true)]
    pub serve_floor: Option<Floor>,
}

impl Options {
    pub fn seconds(&self) -> u64 {
        self.seconds.unwrap_or(5)
    }

    pub fn binary(&self) -> PathBuf {
        let path = self.binary.as_deref().unwrap_or(Path::new(env!("CARGO_BIN_EXE_checkrein")));
        path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
}
