//! One server full of data, which scenarios hand on to each other since filling it takes a while.

use parking_lot::Mutex;

use super::dashboard::Pages;
use super::fleet_replay::Fleet;
use super::history;
use super::prelude::*;

/// Its server is stopped, so that it disturbs no other timing.
static SHELF: Mutex<Option<Stock>> = Mutex::new(None);

/// Removes the data when dropped.
pub struct Keeper;

impl Drop for Keeper {
    fn drop(&mut self) {
        SHELF.lock().take();
    }
}

/// Each part is loaded when it is first asked for.
pub struct Stock {
    pub server: Server,
    history_steps: Option<u64>,
    fleet: Option<Fleet>,
    pages: Option<Pages>,
}

impl Stock {
    pub fn with_history(server: Server, steps: u64) -> Self {
        Self { history_steps: Some(steps), ..Self::empty(server) }
    }

    fn empty(server: Server) -> Self {
        Self { server, history_steps: None, fleet: None, pages: None }
    }

    /// Just started, so that nothing is in its memory.
    pub fn take(options: &Options) -> Self {
        let shelved = SHELF.lock().take().inspect(|stock| _ = stock.server.start_again());
        shelved.unwrap_or_else(|| Self::empty(Server::start(options)))
    }

    pub fn put_back(self) {
        self.server.settle();
        self.server.kill();
        *SHELF.lock() = Some(self);
    }

    /// The number of its steps.
    pub fn history(&mut self, options: &Options) -> u64 {
        *self.history_steps.get_or_insert_with(|| history::load(options, &self.server))
    }

    pub fn fleet(&mut self, options: &Options) -> Fleet {
        *self.fleet.get_or_insert_with(|| Fleet::load(options, &self.server))
    }

    pub fn pages(&mut self, options: &Options) -> Pages {
        self.history(options);
        self.pages.get_or_insert_with(|| Pages::furnish(&self.server)).clone()
    }
}
