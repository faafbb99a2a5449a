//! The server under test: default settings, fresh data on a real disk.

use std::ops::Deref;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::eventually;
use super::launch::{self, Launch};
use crate::common::disk_folder;
use crate::connection::{Connection, Endpoint};
use crate::options::Options;
use crate::usage::Usage;

/// The tests' server, with what timing it takes. Also a client with the admin key.
pub struct Server(launch::Server);

impl Server {
    pub fn start(options: &Options) -> Self {
        Self::configured(options, "")
    }

    pub fn configured(options: &Options, config: &str) -> Self {
        let config = format!("{}\n{config}", options.config);
        Self(Launch::of(options.binary(), disk_folder()).file("config.toml", &config).start())
    }

    /// A node on PostgreSQL. Any but the first needs the first's admin key.
    pub fn joining(options: &Options, url: &str, key: Option<&str>) -> Self {
        let launch = Launch::of(options.binary(), disk_folder()).set("POSTGRES_URL", url);
        Self(key.into_iter().fold(launch, |launch, key| launch.set("ADMIN_KEY", key)).start())
    }

    pub fn of(binary: PathBuf) -> Self {
        Self(Launch::of(binary, disk_folder()).start())
    }

    /// Starts another build on the data of this one, which must have stopped.
    pub fn succeeded_by(&self, binary: PathBuf) -> Self {
        let data = self.path("data").canonicalize().expect("a data folder");
        let args =
            ["serve", "--listen", "127.0.0.1:0", "--data-dir", data.to_str().expect("UTF-8")];
        Self(Launch::of(binary, disk_folder()).args(&args).set("ADMIN_KEY", self.key()).start())
    }

    /// Any program that prints where it listens, as the server does.
    pub fn stand_in(program: PathBuf, args: &[&str]) -> Self {
        Self(Launch::of(program, disk_folder()).args(args).start())
    }

    /// Starts it again on the same data, and gives the time until it was ready.
    pub fn start_again(&self) -> Duration {
        let started = Instant::now();
        self.0.start_again();
        self.get("/v0/ready").raw(200);
        started.elapsed()
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.pid())
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.url().replace("http://", ""), key: self.key().into() }
    }

    pub fn connect(&self) -> Connection {
        self.endpoint().connect()
    }

    /// One series from `/metrics`, named with its labels but without the `checkrein_` prefix.
    pub fn metric(&self, series: &str) -> u64 {
        let (metrics, prefix) = (self.get("/metrics"), format!("checkrein_{series} "));
        let value = metrics.raw(200).lines().find_map(|line| line.strip_prefix(&prefix));
        value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no metric {series}"))
    }

    /// Waits until the store holds every write, so that folding disturbs no timing.
    pub fn settle(&self) {
        eventually("the fold", || (self.metric("fold_lag_records") == 0).then_some(()));
    }
}

impl Deref for Server {
    type Target = launch::Server;

    fn deref(&self) -> &launch::Server {
        &self.0
    }
}
