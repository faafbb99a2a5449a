//! Reserving, topping up and reading shared budgets.

use serde_json::{Value, json};

use super::{Client, Expect, Reply, Run};

impl Run {
    pub fn try_reserve(&self, usd: f64) -> Reply {
        self.post("/reservations", json!({"cost_usd": usd}))
    }

    /// Gives the reservation's id.
    #[track_caller]
    pub fn reserve(&self, usd: f64) -> String {
        self.try_reserve(usd).created()["id"].string()
    }

    pub fn settle(&self, reservation: &str, usd: f64) -> Reply {
        self.step(json!({"type": "llm_turn", "cost_usd": usd, "reservation_id": reservation}))
    }

    pub fn hold_path(&self, reservation: &str) -> String {
        self.path(&format!("/reservations/{reservation}"))
    }

    #[track_caller]
    pub fn top_up(&self, caps: Value) -> Value {
        self.post("/budget", caps).ok()
    }
}

impl Client {
    /// The present buckets of an agent's budgets.
    #[track_caller]
    pub fn buckets(&self, agent: &str) -> Value {
        self.get(&format!("/agents/{agent}/spend")).ok()["buckets"].take()
    }

    /// The report of a replay of all of an agent's runs.
    #[track_caller]
    pub fn replay_all(&self, agent: &str, request: Value) -> Value {
        self.post(&format!("/agents/{agent}/replay"), request).ok()["report"].take()
    }
}
